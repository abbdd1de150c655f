"""H.264 MVC input, with a stub for the plugin. `test_mvc_plugin.py` uses the real one."""

import pickle
import tempfile
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import pytest
import vapoursynth as vs
from mvc_helpers import (
    FRAME_RATE,
    SAMPLE_RATE,
    WRITERS,
    identify_frames,
    make_access_units,
    mux_base_view,
    mux_dependent_view,
    open_stub_source,
    write_matroska,
    write_raw,
    write_shared_pid,
    write_ssif,
)

from vs_svsr import read_stereo
from vs_svsr.errors import SvsrError
from vs_svsr.files import lock_directory
from vs_svsr.jobs import sampling
from vs_svsr.media import h264
from vs_svsr.media.bitstream import iter_nal_units
from vs_svsr.media.input import containers, mvc, mvc_demuxing
from vs_svsr.media.input.decoding import decode_views, get_excerpt_path
from vs_svsr.media.input.discovery import InputFiles
from vs_svsr.media.input.overrides import InputOverrides
from vs_svsr.media.input.probe import probe_input
from vs_svsr.media.input.source import open_source, reopen_eyes
from vs_svsr.media.input.time_range import TimeRange

CONTAINER_NAMES = [name for name in WRITERS if name != "raw.264"]
FAST_OPTIONS = "--model", "fast", "--encoder", "ffv1"


@pytest.fixture(scope="module")
def access_units():
    return make_access_units()


@pytest.fixture(scope="module")
def inputs(tmp_path_factory, access_units):
    directory = tmp_path_factory.mktemp("inputs")
    return {name: write_file(directory / name, access_units) for name, write_file in WRITERS.items()}


@pytest.fixture
def stub_plugin(monkeypatch):
    monkeypatch.setattr(mvc, "get_source_filter", lambda path: open_stub_source)


@pytest.fixture
def temp_root(tmp_path, monkeypatch):
    root = tmp_path / "temp"
    root.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(root))
    return root


def probe_path(path):
    return probe_input(InputFiles((path,)), InputOverrides())


def list_slices(units):
    return [unit for unit in units if h264.get_nal_type(unit) in (h264.SLICE, h264.IDR_SLICE, h264.DEPENDENT_SLICE)]


def check_eyes(eyes, frame_indices, view_order=(0, 1)):
    for eye, view_index in zip(eyes, view_order, strict=True):
        assert identify_frames(eye) == [(view_index, index) for index in frame_indices]


@pytest.mark.parametrize("name", CONTAINER_NAMES)
def test_demuxing_keeps_every_slice_with_its_frame_and_time(inputs, access_units, name):
    with mvc_demuxing.open_frames(mvc.find_mvc_video(inputs[name]).streams) as frames:
        frames = list(frames)
    assert [list_slices(frame.units) for frame in frames] == [list_slices(a.base + a.dependent) for a in access_units]
    assert [round((frame.time - frames[0].time) * FRAME_RATE) for frame in frames] == [a.index for a in access_units]
    assert [frame.is_keyframe for frame in frames] == [a.is_keyframe for a in access_units]
    assert {h264.SPS, h264.SUBSET_SPS, h264.PPS} <= set(map(h264.get_nal_type, frames[0].units))


def test_ssif_whose_extents_exceed_ffmpegs_probe_size_and_packet_size(tmp_path, access_units):
    padded = [replace(a, dependent=[*a.dependent[:-1], a.dependent[-1] + b"A" * 300_000]) for a in access_units[:24]]
    video = mvc.find_mvc_video(write_ssif(tmp_path / "disc.ssif", padded, extent_count=1))
    with mvc_demuxing.open_frames(video.streams) as frames:
        assert [frame.units[-1] for frame in frames] == [a.dependent[-1] for a in padded]


def test_other_readers_do_not_buffer_the_dependent_view(tmp_path, access_units):
    """FFmpeg's parser would return all of the stream as one packet."""
    padded = [replace(a, base=[*a.base, b"\x0c" + b"\xff" * 100_000]) for a in access_units]
    with containers.open_container(write_ssif(tmp_path / "disc.ssif", padded, extent_count=20)) as container:
        [dependent] = containers.list_dependent_streams(container)
        size = sum(packet.size for packet in container.demux(dependent))
    assert size < sum(len(unit) for a in padded for unit in a.dependent) / 2


def test_lost_packet_of_either_view_does_not_shift_the_other():
    def make_packets(view, times):
        return iter([mvc_demuxing.NalPacket([f"{view}{time}".encode()], time, time) for time in times])

    merged = mvc_demuxing.merge_views(make_packets("b", [5, 6, 8, 9, 1]), make_packets("d", [3, 4, 5, 7, 8, 9, 1]))
    assert [b"".join(packet.units) for packet in merged] == [b"b5d5", b"b6", b"b8d8", b"b9d9", b"b1d1"]


@pytest.mark.parametrize("x264_params", ["", "tff=1", "tff=1:bframes=0"])
def test_sps_and_slice_header_of_frame_pictures(x264_params):
    units = make_access_units(2, x264_params)[0].base
    sequence = h264.parse_sps(units[0])
    assert sequence.is_frame_only == ("tff" not in x264_params)
    assert h264.parse_field(units[-1], sequence) is None


@pytest.mark.parametrize("is_frame_only", [False, True])
def test_sps_with_scaling_lists_and_an_order_count_cycle(is_frame_only):
    bits = "1" + "010" + "11" + "0"  # the ID, 4:2:0, 8 bits, no transform bypass
    bits += "1" + "1" + "1" * 16 + "1" + "000010001" + "0" * 4 + "1" + "1" * 64 + "0"  # the second list ends at once
    bits += "00100" + "010" + "0" + "11" + "011" + "010" * 2  # 7 bits of frame_num; order count type 1, cycle of 2
    bits += "010" + "0" + "00101" * 2 + str(int(is_frame_only))
    unit = bytes([0x67, 100, 0, 41]) + int(bits.ljust(160, str(int(not is_frame_only))), 2).to_bytes(20)
    assert h264.parse_sps(unit) == h264.SequenceInfo(7, is_frame_only)


@pytest.mark.parametrize(("x264_params", "is_bottom_field_first"), [("tff=1", False), ("bff=1", True)])
def test_interlaced_views_keep_their_field_order(tmp_path, stub_plugin, x264_params, is_bottom_field_first):
    stereo = probe_path(write_ssif(tmp_path / "disc.ssif", make_access_units(10, x264_params)))
    assert [len(eye) for eye in open_source(stereo, tmp_path).eyes] == [20, 20]
    for view in decode_views(stereo, tmp_path):
        assert view.get_frame(0).props["_FieldBased"] == (vs.FIELD_BOTTOM if is_bottom_field_first else vs.FIELD_TOP)


def test_two_fields_are_one_frame():
    def build_field(frame_number, is_bottom):
        """first_mb_in_slice, slice_type and the PPS ID are 0; then frame_num, field_pic_flag and bottom_field_flag."""
        bits = f"111{frame_number:0{sequence.frame_number_bits}b}1{is_bottom}".ljust(24, "1")
        return b"\x41" + int(bits, 2).to_bytes(3)

    sps = make_access_units(2, "tff=1")[0].base[0]
    sequence = h264.parse_sps(sps)
    fields = [(0, 0), (0, 1), (1, 0), (1, 1), (1, 0), (1, 1), (2, 0), (3, 1), (3, 0)]
    packets = [mvc_demuxing.NalPacket([build_field(*field)], time, time) for time, field in enumerate(fields)]
    frames = mvc_demuxing.group_frames(packets, [sps], is_annex_b=True)
    assert [(frame.time, frame.parsed_packet_count) for frame in frames] == [(0, 2), (2, 2), (4, 2), (6, 1), (7, 2)]


@pytest.mark.parametrize("name", WRITERS)
def test_read_stereo_returns_both_views_and_leaves_no_file(inputs, stub_plugin, temp_root, name):
    check_eyes(read_stereo(inputs[name]), range(200))
    assert list(temp_root.iterdir()) == []
    assert set(inputs[name].parent.iterdir()) == set(inputs.values())


def test_temp_directory_is_deleted_after_an_error_or_a_kill_but_not_in_use(temp_root):
    stale, active = (temp_root / f"{mvc.TEMP_PREFIX}{name}" for name in ("stale", "active"))
    stale.mkdir()
    (stale / "excerpt-0").touch()
    with lock_directory(active), pytest.raises(KeyboardInterrupt), mvc.create_temp_directory() as directory:
        (directory / "excerpt-0").touch()
        raise KeyboardInterrupt
    assert list(temp_root.iterdir()) == [active]


@pytest.mark.parametrize(
    ("mode", "swap", "view_order"), [(None, False, (0, 1)), ("block_rl", False, (1, 0)), ("block_rl", True, (0, 1))]
)
def test_stereo_mode_gives_the_base_views_eye(tmp_path, access_units, stub_plugin, mode, swap, view_order):
    path = write_matroska(tmp_path / "film.mkv", access_units[:10], mode)
    check_eyes(read_stereo(path, swap=swap), range(10), view_order)


@pytest.mark.parametrize("name", WRITERS)
def test_range_is_demuxed_alone_and_reopened_from_the_job_directory(inputs, stub_plugin, tmp_path, name):
    stereo = probe_path(inputs[name])
    source = open_source(stereo, tmp_path, TimeRange(7.01, 7.21))
    check_eyes([eye[source.pairs.start : source.pairs.stop] for eye in source.eyes], range(176, 181))
    stream_path = get_excerpt_path(tmp_path, 0)
    if name != "raw.264":
        assert sum(map(h264.is_picture_start, iter_nal_units(stream_path.read_bytes(), None))) <= 200 - 118

    modification_time = stream_path.stat().st_mtime_ns
    check_eyes(reopen_eyes(pickle.loads(pickle.dumps(stereo)), tmp_path, source.frame_indices), range(173, 184))
    resumed = open_source(stereo, tmp_path, TimeRange(7.01, 7.21))
    assert np.array_equal(resumed.frame_indices, source.frame_indices)
    assert stream_path.stat().st_mtime_ns == modification_time


def test_raw_stream_is_copied_where_links_are_not_supported(inputs, stub_plugin, monkeypatch):
    def reject_link(*arguments):
        raise OSError

    monkeypatch.setattr(Path, "symlink_to", reject_link)
    check_eyes(read_stereo(inputs["raw.264"]), range(200))


def test_recording_that_starts_within_an_open_gop(tmp_path, access_units, stub_plugin):
    headers = access_units[0]
    cut = [
        replace(a, base=headers.base[:2] + a.base, dependent=headers.dependent[:1] + a.dependent)
        for a in access_units[:40]
    ]
    path = write_shared_pid(tmp_path / "cut.m2ts", cut)
    path.write_bytes(path.read_bytes()[192 * 25 :])
    check_eyes(read_stereo(path), range(12, 40))


@pytest.mark.parametrize("name", CONTAINER_NAMES)
def test_upscale_keeps_frames_and_audio_in_sync(inputs, stub_plugin, svsr, tmp_path, name):
    output = tmp_path / "out.mkv"
    arguments = "upscale", inputs[name], output, *FAST_OPTIONS, "--start", "4.8", "--end", "5.2", "--segment", "4"
    plan = svsr(*arguments, "--dry-run")
    assert "H.264 MVC" in plan
    assert "left out" not in plan
    svsr(*arguments)
    with av.open(output) as container:
        frames = list(container.decode(video=0))
    assert np.diff([frame.time for frame in frames]) == pytest.approx([0.04] * 9, abs=0.002)
    planes = np.array([frame.to_ndarray(format="yuv444p") for frame in frames])
    assert planes[:, 0].mean((1, 2)) == pytest.approx(16 + np.arange(120, 130), abs=0.9)
    assert [view.mean() for view in np.split(planes[:, 1], 2, -1)] == pytest.approx([96, 160], abs=2)
    with av.open(output) as container:
        onset = next(
            frame.time + np.argmax(is_loud) / SAMPLE_RATE
            for frame in container.decode(audio=0)
            if (is_loud := frame.to_ndarray()[0] > 0.2).any()
        )
    assert onset - frames[0].time == pytest.approx(0.2, abs=0.01)  # the input's onset is at frame 125
    assert list(tmp_path.iterdir()) == [output]


@pytest.mark.parametrize("name", ["private.mkv", "disc.ssif"])
def test_compare_seeks_in_a_long_input(inputs, stub_plugin, svsr, tmp_path, monkeypatch, name):
    runs = []

    def open_and_record(*arguments, **options):
        source = open_source(*arguments, **options)
        runs.append([identify_frames(eye) for eye in source.eyes])
        return source

    monkeypatch.setattr(sampling, "MAX_INDEXED_PIXELS", 0)
    monkeypatch.setattr(sampling, "open_source", open_and_record)
    monkeypatch.chdir(tmp_path)
    svsr("compare", inputs[name], "--model", "fast", "--samples", "2")
    for (left, right), expected_index in zip(runs, (46, 146), strict=True):
        assert left == [(0, index) for _, index in right]
        assert abs(left[0][1] - expected_index) <= 12 + 2  # a GOP, and MPEG-TS seeks by decoding time
        assert len(left) <= 24


def test_missing_plugin_is_reported_before_any_work(inputs, svsr, tmp_path):
    if hasattr(vs.core, "mvc"):
        pytest.skip("the plugin is installed")
    for path in inputs.values():
        svsr("upscale", path, tmp_path / "out.mkv", expected_error=mvc.PLUGIN_URL)
    assert list(tmp_path.iterdir()) == []


def remove_dependent_slices(access_units):
    return [replace(a, dependent=a.dependent[:-1]) for a in access_units]


@pytest.mark.parametrize("name", WRITERS)
def test_base_view_that_is_only_tagged_as_mvc_is_rejected(access_units, stub_plugin, svsr, tmp_path, name):
    path = WRITERS[name](tmp_path / f"sbs_{name}", remove_dependent_slices(access_units[:10]))
    svsr("upscale", path, tmp_path / "out.mkv", expected_error="holds only the base view")


def test_tagged_base_view_can_be_one_eye(access_units, tmp_path):
    path = write_matroska(tmp_path / "left.mkv", remove_dependent_slices(access_units[:10]))
    check_eyes(read_stereo(path, path), range(10), (0, 0))


def test_dependent_view_alone_is_rejected(access_units, svsr, tmp_path):
    base, dependent = tmp_path / "00000.m2ts", tmp_path / "00001.m2ts"
    base.write_bytes(mux_base_view(access_units[:10]))
    dependent.write_bytes(mux_dependent_view(access_units[:10]))
    svsr("upscale", dependent, tmp_path / "out.mkv", expected_error=".ssif")
    svsr("upscale", base, tmp_path / "out.mkv", "--right", dependent, expected_error=".ssif")


def test_layout_override_is_rejected(inputs, svsr, tmp_path):
    arguments = inputs["private.mkv"], tmp_path / "out.mkv", "--layout-in", "frames"
    svsr("upscale", *arguments, expected_error="holds both eyes")


def test_frames_without_the_dependent_view_are_reported(access_units, stub_plugin, tmp_path, caplog):
    path = write_ssif(tmp_path / "disc.ssif", access_units[:10] + remove_dependent_slices(access_units[10:40]))
    read_stereo(path)
    assert "lacks the dependent view in 30 of 40 frames" in caplog.text


def test_two_dimensional_result_of_the_plugin_is_rejected(access_units, tmp_path, monkeypatch):
    monkeypatch.setattr(mvc, "get_source_filter", lambda path: lambda source, stack: vs.core.std.BlankClip(width=64))
    with pytest.raises(SvsrError, match="no dependent view"):
        open_source(probe_path(write_raw(tmp_path / "film.264", access_units[:10])), tmp_path)
