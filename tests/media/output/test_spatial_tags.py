"""svsr upscale: projections, ambisonic audio, and the stereo layout in MP4 and QuickTime."""

import struct
import subprocess

import av
import numpy as np
import pytest
from helpers import identify_eye, make_stereo_frames, pack_side_by_side, read_video, write_video

from vs_svsr.media import matroska, mp4
from vs_svsr.media.input.discovery import InputFiles
from vs_svsr.media.input.overrides import InputOverrides
from vs_svsr.media.input.probe import probe_input
from vs_svsr.media.mp4 import VERSION_0, build_box
from vs_svsr.media.spatial_boxes import LAYOUT_BOX

SBS = pack_side_by_side(make_stereo_frames(length=4, size=(64, 64)))
SUFFIXES = [".mkv", ".mp4", ".mov"]
MESH = VERSION_0 + np.random.default_rng(0).bytes(40_000)
MESH_PROJECTION = build_box(b"prhd", struct.pack(">4x3i", 90 << 16, -5 << 16, 1)) + build_box(b"mshp", MESH)
SV3D = build_box(b"svhd", VERSION_0, b"A camera\0") + build_box(b"proj", MESH_PROJECTION)
SA3D = struct.pack(">2BI2B5I", 0, 0, 1, 0, 0, 4, 0, 1, 2, 3)
VERSION_1_XML = bytes.fromhex("ffcc8263f8554a938814587a02521fdd") + (
    b"<GSpherical:Spherical>true</GSpherical:Spherical><GSpherical:Stitched>true</GSpherical:Stitched>"
    b"<GSpherical:StitchingSoftware>a</GSpherical:StitchingSoftware>"
    b"<GSpherical:ProjectionType>equirectangular</GSpherical:ProjectionType>"
)


@pytest.fixture
def upscale(svsr, tmp_path):
    def run(path, name, *options):
        svsr("upscale", path, tmp_path / name, "--model", "fast", "--segment", 3, *options)
        return tmp_path / name

    return run


@pytest.fixture
def get_plan(svsr, tmp_path):
    return lambda path, name, *options: svsr("upscale", path, tmp_path / name, "--model", "fast", "--dry-run", *options)


def probe(path):
    return probe_input(InputFiles((path,)), InputOverrides())


def read_side_data(path):
    with av.open(path) as container:
        return container.streams.video[0].cctx.coded_side_data


def write_tagged_video(path, *boxes):
    write_video(path, SBS)
    mp4.append_entry_boxes(path, mp4.VIDEO_HANDLER, 0, b"".join([build_box(b"st3d", VERSION_0, b"\2"), *boxes]))
    return path


@pytest.mark.parametrize("suffix", [".mp4", ".mov"])
def test_a_mesh_is_copied_byte_for_byte_and_wins_over_version_1_xml(upscale, get_plan, tmp_path, suffix):
    source = write_tagged_video(tmp_path / "a.mp4", build_box(b"sv3d", SV3D), build_box(b"uuid", VERSION_1_XML))
    assert "spherical" in read_side_data(source)
    assert "mesh projection (by its tag): tagged" in get_plan(source, f"out{suffix}")
    output = upscale(source, f"out{suffix}")
    boxes = mp4.read_entry_boxes(output, 1)
    assert (boxes[b"sv3d"], boxes[b"st3d"]) == (SV3D, VERSION_0 + b"\2")
    assert "spherical" not in read_side_data(output)


def test_a_mesh_goes_into_matroska_and_back(upscale, tmp_path):
    source = write_tagged_video(tmp_path / "a.mp4", build_box(b"sv3d", SV3D))
    intermediate = upscale(source, "b.mkv")
    assert matroska.build_element(matroska.PROJECTION_PRIVATE, MESH) in intermediate.read_bytes()
    assert matroska.has_valid_checksums(intermediate)
    with av.open(intermediate) as container:
        assert "title" not in container.streams.video[0].metadata
    boxes = mp4.read_entry_boxes(upscale(intermediate, "c.mp4"), 1)
    assert mp4.parse_boxes(boxes[b"sv3d"])[b"proj"] == MESH_PROJECTION


def test_a_matroska_projection_keeps_the_track_name(upscale, tmp_path):
    source = write_video(tmp_path / "a_360_LR.mkv", SBS, setup=lambda stream: stream.metadata.update(title="Été "))
    with av.open(upscale(source, "b.mkv")) as container:
        assert container.streams.video[0].metadata["title"] == "Été "


@pytest.mark.needs("ffmpeg")
@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "aac"), ("a.mov", "pcm_s24le")])
def test_sa3d_stays_on_its_own_audio_track(upscale, get_plan, tmp_path, name, codec):
    write_video(tmp_path / "silent.mp4", SBS)
    command = (
        "ffmpeg -v error -i silent.mp4 -f lavfi -i sine=d=0.2:r=48000 -map 0 -map 1 -map 1 -map 1 "
        f"-c:v copy -c:a {codec} -ac:a:2 4 {name}"
    )
    subprocess.run(command.split(), cwd=tmp_path, check=True)
    mp4.append_entry_boxes(source := tmp_path / name, mp4.AUDIO_HANDLER, 2, build_box(b"SA3D", SA3D))
    options = "--layout-in", "sbs", "--audio", "2,3"
    for suffix in ".mp4", ".mov":
        output = upscale(source, f"out{suffix}", *options)
        assert [mp4.read_entry_boxes(output, track_id).get(b"SA3D") for track_id in (1, 2, 3)] == [None, None, SA3D]
        with av.open(output) as container:
            assert next(container.decode(audio=1)).layout.nb_channels == 4
    assert "(SA3D) of stream 3: left out, because only .mp4 and .mov" in get_plan(source, "out.mkv", *options)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(("degrees", "code", "side_bound"), [("180", 2, 2**30), ("360", 0, 0)])
def test_projection_flag_is_read_by_ffmpeg(upscale, tmp_path, degrees, code, side_bound, suffix):
    output = upscale(write_video(tmp_path / "a_sbs.mkv", SBS), f"out{suffix}", "--projection", degrees)
    assert struct.unpack("=4i5I", read_side_data(output)["spherical"]) == (
        code,
        0,
        0,
        0,
        side_bound,
        0,
        side_bound,
        0,
        0,
    )
    assert (probe(output).layout, probe(output).video.projection.kind) == ("sbs", degrees)


def test_projection_none_overrides_the_tag_and_the_name(upscale, tmp_path):
    source = write_tagged_video(tmp_path / "a_180.mp4", build_box(b"sv3d", SV3D))
    assert not probe(upscale(source, "out.mp4", "--projection", "none")).video.projection.is_spherical


@pytest.mark.parametrize(
    ("name", "options", "is_spherical"),
    [("a_LR", [], False), ("a_360p_LR", [], False), ("a_180_3dh", [], True), ("a_LR", ["--projection", "360"], True)],
)
def test_a_projection_is_neither_squeezed_nor_padded(get_plan, tmp_path, name, options, is_spherical):
    source = write_video(tmp_path / f"{name}.mp4", SBS[:, :, 16:112])
    plan = get_plan(source, "out.mp4", "--size", "256x256", *options)
    assert ("half-sbs" in plan, "padded" in plan) == (not is_spherical, not is_spherical)
    assert ("projection (by" in plan) == is_spherical


def test_the_plan_names_a_camera_and_a_lens_projection_that_are_left_out(get_plan, tmp_path):
    fisheye = build_box(b"vexu", build_box(b"proj", build_box(b"prji", VERSION_0, b"fish")))
    plan = get_plan(write_tagged_video(tmp_path / "a.mov", fisheye, build_box(b"hfov", (64_000).to_bytes(4))), "b.mov")
    assert "lens projection (by its tag): left out" in plan
    assert "baseline and field of view: left out" in plan


@pytest.mark.parametrize(
    ("name", "encoder", "layout"),
    [
        *(("out.mp4", encoder, "frames") for encoder in ("x265", "av1", "ffv1")),
        *(("out.mov", "x265", layout) for layout in ("sbs", "tb", "frames", "rows")),
        ("out.mov", "x264", "tb"),
    ],
)
def test_the_layout_is_stated_once_and_reads_back(upscale, tmp_path, name, encoder, layout):
    output = upscale(write_video(tmp_path / "a_fsbs.mkv", SBS), name, "--encoder", encoder, "--layout", layout)
    stereo = probe(output)
    assert (stereo.layout, stereo.is_right_first) == (layout, False)
    with av.open(output) as container:
        stream = container.streams.video[0]
        decoder = av.CodecContext.create(stream.cctx.name, "r")  # it does not see the container's side data
        decoder.extradata, decoder.width, decoder.height = stream.cctx.extradata, stream.cctx.width, stream.cctx.height
        frames = [frame for packet in container.demux(stream) for frame in decoder.decode(packet)]
    has_sei = frames[0].side_data.get("STEREO3D") is not None
    has_box = bool(mp4.read_entry_boxes(output, 1).keys() & {b"st3d", b"vexu", LAYOUT_BOX})
    assert has_sei != has_box
    if layout == "frames":
        assert [identify_eye(frame) for frame in read_video(output)[0]] == ["left", "right"] * 4
    if layout == "frames" and has_sei:
        assert [struct.unpack_from("=3i", frame.side_data["STEREO3D"]) for frame in frames] == [
            (3, 0, 1),
            (3, 0, 2),
        ] * 4
