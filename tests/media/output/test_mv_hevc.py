"""svsr upscale --layout mv-hevc. The tests that encode need an x265 with multiview on PATH."""

import struct
import subprocess
import sys

import av
import numpy as np
import pytest
from helpers import compute_psnr, identify_eye, make_stereo_frames, pack_side_by_side, read_video, write_video

from vs_svsr.cli import doctor
from vs_svsr.geometry import Size
from vs_svsr.jobs import segments
from vs_svsr.media import mp4, spatial_boxes
from vs_svsr.media.bitstream import iter_nal_units
from vs_svsr.media.input.discovery import InputFiles
from vs_svsr.media.input.overrides import InputOverrides
from vs_svsr.media.input.probe import probe_input
from vs_svsr.media.output import mux, mv_hevc
from vs_svsr.media.output.options import OutputOptions, UnpackedLayout
from vs_svsr.media.output.spec import specify_output
from vs_svsr.media.spatial import Camera, Projection, ProjectionKind

SBS = pack_side_by_side(make_stereo_frames(length=12, size=(66, 48)))
TIMES = [0, 40, 90, 100, 200, 233, 400, 440, 480, 520, 560, 600]
HDR = "master-display=G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,50):max-cll=1000,400"
needs_multiview = pytest.mark.skipif(bool(mv_hevc.find_x265_problem()), reason="needs an x265 with multiview on PATH")


@pytest.fixture
def input_video(tmp_path):
    return write_video(tmp_path / "film.mkv", SBS, mode="left_right", times=TIMES, options={"crf": "5"})


@pytest.fixture
def upscale(svsr, tmp_path):
    def run(path, name, *options, **expectation):
        defaults = "--model", "fast", "--segment", 5, "--layout", "mv-hevc"
        svsr("upscale", path, tmp_path / name, *defaults, *options, **expectation)
        return tmp_path / name

    return run


def probe(path, **overrides):
    return probe_input(InputFiles((path,)), InputOverrides(**overrides))


def decode_both_views(path):
    with av.open(path) as container:
        container.streams.video[0].cctx.options = {"view_ids": "-1"}
        return list(container.decode(video=0))


@needs_multiview
@pytest.mark.parametrize("suffix", [".mov", ".mp4"])
def test_ffmpeg_and_svsr_read_both_views_of_every_segment_in_order(upscale, input_video, suffix):
    output = upscale(input_video, f"out{suffix}", "--baseline", 19.24, "--fov", 64, "--quality", 8)
    frames = decode_both_views(output)
    assert [round(1000 * frame.time) for frame in frames] == np.repeat(TIMES, 2).tolist()
    assert [struct.unpack_from("=3i", frame.side_data["STEREO3D"])[2] for frame in frames] == [1, 2] * len(TIMES)
    assert av.video.frame.PictureType.B in {frame.pict_type for frame in frames}

    expected = read_video(upscale(input_video, "lossless.mkv", "--layout", "frames", "--encoder", "ffv1"))[0]
    actual = [frame.to_ndarray(format="rgb24") for frame in frames]
    assert min(map(compute_psnr, actual, expected, strict=True)) > 36

    boxes = mp4.read_entry_boxes(output, 1)
    assert {b"hvcC", b"lhvC", b"vexu", b"hfov"} <= boxes.keys()
    assert mv_hevc.REFERENCE_DISPLAYS_SEI in boxes[b"hvcC"]
    assert probe(output).video.camera == Camera(19.24, 64)
    with av.open(output) as container:
        assert container.streams.video[0].cctx.codec_tag == "hvc1"
        nal_types = {unit[0] >> 1 for packet in container.demux() for unit in iter_nal_units(bytes(packet))}
        assert nal_types.isdisjoint(mv_hevc.PARAMETER_SET_TYPES)

    packed, timestamps = read_video(upscale(output, "packed.mkv", "--layout", "sbs"))
    assert timestamps == TIMES
    assert {tuple(map(identify_eye, np.hsplit(frame, 2))) for frame in packed} == {("left", "right")}


@needs_multiview
@pytest.mark.needs("ffmpeg")
def test_audio_color_hdr10_and_projection_are_kept(upscale, tmp_path):
    def tag_as_pq(stream):
        stream.cctx.colorspace, stream.cctx.color_primaries, stream.cctx.color_trc = 9, 9, 16

    settings = {"codec": "libx265", "pix_fmt": "yuv420p10le", "options": {"x265-params": HDR}}
    write_video(tmp_path / "silent.mp4", SBS[:6], setup=tag_as_pq, **settings)
    command = "ffmpeg -v error -i silent.mp4 -f lavfi -i sine=d=0.24 -c:v copy a_180_LR.mp4"
    subprocess.run(command.split(), cwd=tmp_path, check=True)
    output = upscale(tmp_path / "a_180_LR.mp4", "out.mov")
    for frame in decode_both_views(output):
        assert (frame.format.name, frame.colorspace, frame.color_primaries, frame.color_trc) == ("yuv420p", 9, 9, 16)
        assert struct.unpack("=2I", frame.side_data["CONTENT_LIGHT_LEVEL"]) == (1000, 400)
        assert frame.side_data["MASTERING_DISPLAY_METADATA"]
    boxes = mp4.read_entry_boxes(output, 1)
    assert (boxes[b"colr"], boxes[b"vexu"][-4:]) == (b"nclc\0\x09\0\x10\0\x09", b"hequ")
    with av.open(output) as container:
        assert container.streams.audio[0].duration * container.streams.audio[0].time_base == pytest.approx(
            0.24, abs=0.03
        )


@needs_multiview
def test_a_job_resumes_and_remakes_only_a_corrupt_segment(upscale, input_video, tmp_path, monkeypatch):
    expected = upscale(input_video, "expected.mov").read_bytes()
    write_output, write_segment, written_paths = mux.write_output, segments.write_segment, []

    def fail_to_write(*_):
        raise OSError("disk full")

    def record_segment(path, *arguments):
        written_paths.append(path)
        write_segment(path, *arguments)

    monkeypatch.setattr(mux, "write_output", fail_to_write)
    upscale(input_video, "out.mov", expected_error="disk full")
    segment = segments.get_job_directory(tmp_path / "out.mov") / "000001.mkv"
    data = segment.read_bytes()
    segment.write_bytes(data[:-500] + bytes(100) + data[-400:])
    monkeypatch.setattr(mux, "write_output", write_output)
    monkeypatch.setattr(segments, "write_segment", record_segment)
    assert upscale(input_video, "out.mov").read_bytes() == expected
    assert len(written_paths) == 1


@needs_multiview
def test_encoder_options_reach_x265_and_unknown_ones_fail_in_the_plan(upscale, input_video):
    options = "--preset", "fast", "--encoder-option", "bframes=0", "--encoder-option", "x265-params=sao=0:info=1"
    settings = set(upscale(input_video, "out.mov", *options).read_bytes().split())
    assert {b"bframes=0", b"no-sao", b"rd=2", b"crf=18.0"} <= settings
    upscale(input_video, "a.mov", "--dry-run", "--encoder-option", "sharpness=1", expected_error="--sharpness")
    upscale(input_video, "a.mov", "--dry-run", "--preset", "warp", expected_error="preset or tune unrecognized")


@needs_multiview
def test_a_batch_writes_mp4_for_a_matroska_input(upscale, input_video, tmp_path):
    (tmp_path / "in").mkdir()
    input_video.rename(tmp_path / "in/film.mkv")
    assert probe(upscale(tmp_path / "in", "out") / "film.mp4").video.is_multiview


@needs_multiview
def test_doctor_reports_a_capable_x265():
    assert "has multiview" in doctor.describe_mv_hevc_support()


@pytest.mark.skipif(sys.platform == "win32", reason="the stub is a shell script")
@pytest.mark.parametrize("problem", ["no x265 on PATH", "was built without multiview"])
def test_without_a_capable_x265_the_plan_fails_and_doctor_informs(upscale, input_video, tmp_path, monkeypatch, problem):
    monkeypatch.setenv("PATH", str(tmp_path))
    if "built" in problem:
        (tmp_path / "x265").write_text("#!/bin/sh\necho 'Syntax: x265 [options] infile [-o] outfile'\n")
        (tmp_path / "x265").chmod(0o755)
    upscale(input_video, "out.mov", expected_error=f"{problem}; build x265 with `cmake -DENABLE_MULTIVIEW=ON`")
    assert not list(tmp_path.glob(".svsr-*"))
    assert problem in dict(doctor.iter_checks())["mv-hevc"]()


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("out.mkv", [], "write .mov or .mp4"),
        ("out.mov", ["--encoder", "av1"], "--encoder av1 cannot write"),
        ("out.mov", ["--depth", 10], "more than the 8 bits"),
        ("out.mov", ["--fov", 400], "give 1 to 360 degrees"),
        ("out.mov", ["--baseline", 1e7], "give 0.001 to 4000000 mm"),
        ("out.mov", ["--layout", "sbs", "--fov", 60], "add --layout mv-hevc"),
    ],
)
def test_invalid_options_are_rejected(upscale, input_video, name, options, message):
    upscale(input_video, name, *options, expected_error=message)


def test_the_camera_comes_from_the_flags_then_the_tags_then_the_defaults(tmp_path):
    def choose_camera(stereo, input_size=None, **options):
        options = OutputOptions(layout=UnpackedLayout.MV_HEVC, **options)
        camera = specify_output(stereo, input_size or stereo.eye_size, options, ".mov").camera
        return pytest.approx((camera.baseline, camera.field_of_view, camera.disparity_adjustment), abs=0.01)

    path = write_video(tmp_path / "a_fsbs.mov", SBS)
    assert choose_camera(probe(path)) == (63, 65, 0)
    assert choose_camera(probe(path, projection=ProjectionKind.HALF_SPHERE)) == (63, 180, 0)
    mp4.append_entry_boxes(
        path, mp4.VIDEO_HANDLER, 0, spatial_boxes.build_multiview_boxes(Camera(19, 90, 0.1), Projection())
    )
    assert choose_camera(probe(path)) == (19, 90, 0.1)
    assert choose_camera(probe(path), baseline=30, field_of_view=50) == (30, 50, 0.1)
    assert choose_camera(probe(path), Size(33, 48)) == (19, 53.13, 0.2)  # cropped to half its width
    assert choose_camera(probe(path), size=Size(264, 96)) == (19, 126.87, 0.05)  # padded to twice its width
