"""Writing and parsing spatial metadata: MP4 boxes, Matroska projections, SEI messages and file names."""

import io
import struct
import tracemalloc
from pathlib import Path

import av
import pytest
from helpers import make_stereo_frames, read_video, write_video
from hypothesis import given, settings
from hypothesis import strategies as st

from vs_svsr.media import bitstream, matroska, mp4, spatial_boxes
from vs_svsr.media.input.names import infer_projection
from vs_svsr.media.spatial import Camera, Projection, ProjectionKind

BOXES = st.dictionaries(st.binary(min_size=4, max_size=4), st.binary(max_size=40), max_size=6)
POSES = st.tuples(*[st.integers(-(2**31), 2**31 - 1)] * 3)


@pytest.fixture(scope="module")
def movie_bytes(tmp_path_factory):
    frames = make_stereo_frames(length=2)
    return write_video(tmp_path_factory.mktemp("movie") / "two.mp4", frames[:, 0], frames[:, 1]).read_bytes()


@given(BOXES, st.integers(1, 400))
def test_built_boxes_parse_back_and_a_truncated_box_is_dropped(boxes, cut_size):
    data = b"".join(mp4.build_box(*box) for box in boxes.items())
    assert mp4.parse_boxes(data) == boxes
    remaining = list(mp4.parse_boxes(data[:-cut_size]).items())
    assert remaining == list(boxes.items())[:-1][: len(remaining)]


def test_64_bit_and_open_ended_sizes_are_parsed():
    data = struct.pack(">I4sQ", 1, b"wide", 18) + b"ab" + struct.pack(">I4s", 0, b"last") + b"cde"
    assert mp4.parse_boxes(data) == {b"wide": b"ab", b"last": b"cde"}


@settings(max_examples=300)
@given(st.lists(st.tuples(st.integers(1, 1500), st.sampled_from([0, 1, 7, 128, 255])), max_size=30))
def test_boxes_of_a_corrupt_file_stay_inside_their_parents(movie_bytes, changes):
    data = bytearray(movie_bytes)
    for distance_from_end, value in changes:
        data[-distance_from_end] = value
    file = io.BytesIO(data)
    for entry in mp4.list_sample_entries(file):
        for child in entry.list_children(file):
            starts = [box.start for box in (*entry.ancestry, child)]
            ends = [box.end for box in (*entry.ancestry, child)]
            offsets = [*starts, *reversed(ends), len(data)]
            assert offsets == sorted(offsets)


@given(st.sampled_from([ProjectionKind.MESH, ProjectionKind.CUBE_MAP]), st.binary(min_size=1), POSES)
def test_sv3d_round_trips_and_is_rejected_if_truncated(kind, payload, pose):
    box = spatial_boxes.build_sv3d(Projection(kind, payload, pose))
    parsed = spatial_boxes.parse_sv3d(box[8:])
    assert parsed == Projection(kind, payload, pose)
    assert spatial_boxes.build_sv3d(parsed) == box
    assert spatial_boxes.parse_sv3d(box[8:-1]) is None


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [((0, 0, 0, 0), "360"), ((0, 0, 2**30 - 1, 2**30 - 1), "180"), ((2**29, 0, 0, 0), "partial equirectangular")],
)
def test_equirectangular_bounds_give_the_kind(bounds, expected):
    assert spatial_boxes.parse_sv3d(spatial_boxes.build_sv3d(Projection.from_bounds(*bounds))[8:]).kind == expected


def test_multiview_boxes_have_the_bytes_that_apples_encoder_writes():
    """All but `hero` are as in a file from Apple's encoder with these values."""
    expected = (
        b"\0\0\0\x72vexu\0\0\0\x52eyes\0\0\0\x0dstri\0\0\0\0\3\0\0\0\x0dhero\0\0\0\0\1"
        b"\0\0\0\x18cams\0\0\0\x10blin\0\0\0\0\0\0\x4b\x28\0\0\0\x18cmfy\0\0\0\x10dadj\0\0\0\0\0\0\0\xc8"
        b"\0\0\0\x18proj\0\0\0\x10prji\0\0\0\0rect\0\0\0\x0chfov\0\0\xfa\0"
    )
    assert spatial_boxes.build_multiview_boxes(Camera(19.24, 64, 0.02), Projection()) == expected


def test_appending_moves_the_tail_in_blocks_and_keeps_the_file_playable(movie_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr(mp4, "COPY_BLOCK_SIZE", 100)
    (path := tmp_path / "a.mp4").write_bytes(movie_bytes)
    expected_frames = read_video(path)[0]
    mp4.append_entry_boxes(path, mp4.VIDEO_HANDLER, 1, mp4.build_box(b"two ", b"2"))
    mp4.append_entry_boxes(path, mp4.VIDEO_HANDLER, 0, mp4.build_box(b"one ", b"1" * 250))
    assert (mp4.read_entry_boxes(path, 1)[b"one "], mp4.read_entry_boxes(path, 2)[b"two "]) == (b"1" * 250, b"2")
    assert (read_video(path)[0] == expected_frames).all()


def test_memory_does_not_grow_with_the_file(movie_bytes, tmp_path):
    """Both the bytes before `moov` and `moov` itself are large."""
    padding_size = 2**25
    padding = mp4.build_box(b"free", bytes(padding_size))
    movie = mp4.build_box(b"moov", mp4.parse_boxes(movie_bytes)[b"moov"], padding)
    (path := tmp_path / "large.mp4").write_bytes(padding + movie)
    tracemalloc.start()
    mp4.append_entry_boxes(path, mp4.VIDEO_HANDLER, 0, mp4.build_box(b"test", b"1"))
    boxes = mp4.read_entry_boxes(path, 1)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert boxes[b"test"] == b"1"
    assert peak_bytes < 3 * mp4.COPY_BLOCK_SIZE


@given(st.binary(min_size=1, max_size=300), st.tuples(*[st.integers(-180 << 16, 180 << 16)] * 3), st.integers(1, 400))
def test_a_matroska_mesh_round_trips_and_a_corrupt_header_does_not_raise(tmp_path, payload, pose, distance):
    def reserve_bytes(stream):
        stream.metadata["title"] = matroska.pad_track_name("", projection)

    projection = Projection(ProjectionKind.MESH, payload, pose)
    path = write_video(tmp_path / "a.mkv", make_stereo_frames(length=1)[:, 0], setup=reserve_bytes)
    matroska.write_projection(path, projection)
    assert matroska.has_valid_checksums(path)
    assert matroska.read_mesh_projection(path, 0) == projection

    data = bytearray(path.read_bytes())
    offset = max(data.index(matroska.build_element(matroska.PROJECTION_PRIVATE, payload)) - distance, 0)
    data[offset : offset + 2] = b"\0\xff"
    path.write_bytes(data)
    assert matroska.read_mesh_projection(path, 0) in (projection, None)


@pytest.mark.parametrize("is_left_eye", [True, False])
def test_an_inserted_h264_sei_names_the_eye_of_an_alternating_frame(movie_bytes, is_left_eye):
    """Only hardware encoders need it, since x264 writes its own."""
    with av.open(io.BytesIO(movie_bytes)) as container:
        decoder = container.streams.video[0].cctx
        data = bitstream.insert_alternation_sei(bytes(next(container.demux(video=0))), "h264", is_left_eye=is_left_eye)
        [frame] = decoder.decode(av.Packet(data)) + decoder.decode()
    assert struct.unpack_from("=3i", frame.side_data["STEREO3D"]) == (3, 0, 1 if is_left_eye else 2)


@pytest.mark.parametrize(
    ("expected", "names"),
    [
        ("180", "trip_180|trip_180_LR|trip_2024_180|Trip VR180|trip-180-sbs|a_180x180_3dh|trip 180°|180_LR"),
        ("360", "trip_360|trip_360_TB|Trip.360.3D.4K|trip_360vr|trip_360_1080p"),
        (None, "trip_360p|trip_640x360|trip_640_360_sbs|trip_360x640|trip_0180|trip_1800|trip_180fps|180|The 360 Club"),
        (None, "IMG_180|frame_360_sbs|take_180|part_180_LR|a_180_of_200|xbox_360|a_180_360_TB|a_180_fisheye_LR"),
    ],
)
def test_a_name_implies_a_projection_only_if_its_number_is_an_angle(expected, names):
    actual = {name: infer_projection(Path(f"{name}.mp4"), 1080) for name in names.split("|")}
    assert actual == dict.fromkeys(names.split("|"), expected)


def test_a_frame_height_a_photo_number_and_a_numbered_series_are_not_angles(tmp_path):
    assert infer_projection(tmp_path / "trip_360_sbs.mp4", 360) is None
    assert infer_projection(tmp_path / "trip_180.jpg", 1080, is_photo=True) is None
    assert infer_projection(tmp_path / "trip_180_sbs.mp4", 1080) == "180"
    (tmp_path / "trip_179_sbs.mp4").touch()
    assert infer_projection(tmp_path / "trip_180_sbs.mp4", 1080) is None
