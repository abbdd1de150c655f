"""svsr upscale: what the output is, and what it keeps."""

import struct
import subprocess
from fractions import Fraction
from unittest import mock

import av
import numpy as np
import pytest
from helpers import (
    compute_psnr,
    identify_eye,
    make_stereo_frames,
    pack_side_by_side,
    read_video,
    resize_frames,
    write_video,
)

from vs_svsr.media.input.discovery import InputFiles
from vs_svsr.media.input.overrides import InputOverrides
from vs_svsr.media.input.probe import probe_input
from vs_svsr.media.output import encode, mux
from vs_svsr.media.output.encoders import ENCODERS, Encoder
from vs_svsr.media.output.options import OutputOptions
from vs_svsr.media.output.spec import specify_output

FRAMES = make_stereo_frames(length=8, size=(64, 48))
SBS = pack_side_by_side(FRAMES)
TIMES = [700, 740, 790, 800, 900, 933, 1100, 1140]
OUTPUT_TIMES = [time - TIMES[0] for time in TIMES]
HDR = "master-display=G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,50):max-cll=1000,400"
MASTERING_DISPLAY = [0.68, 0.32, 0.265, 0.69, 0.15, 0.06, 0.3127, 0.329, 0.005, 1000]


@pytest.fixture
def upscale(svsr, tmp_path):
    def run(path, name, *options, **expectation):
        svsr("upscale", path, tmp_path / name, "--model", "fast", "--segment", 3, *options, **expectation)
        return tmp_path / name

    return run


@pytest.fixture
def input_video(tmp_path):
    return write_video(tmp_path / "film.mkv", SBS, mode="left_right", times=TIMES, options={"crf": "5"})


def open_video_stream(path):
    return av.open(path).streams.video[0]


def read_packing_tags(path):
    """The kind and the flags of each statement of the packing: the container's, then an H.264 stream's."""
    with av.open(path) as container:
        stream = container.streams.video[0]
        tags = [stream.cctx.coded_side_data.get("stereo_3d")]
        if stream.name == "h264":
            decoder = av.CodecContext.create("h264", "r")
            decoder.extradata = stream.cctx.extradata
            tags.append((decoder.decode(next(container.demux(stream))) + decoder.decode())[0].side_data.get("STEREO3D"))
        return [struct.unpack_from("=2i", data) for data in tags if data]


@pytest.mark.parametrize("suffix", [".mkv", ".mp4"])
@pytest.mark.parametrize("encoder", ["x264", "x265", "av1", "ffv1"])
def test_each_encoder_keeps_every_frame_its_time_and_the_stereo_tag(upscale, input_video, encoder, suffix):
    output = upscale(input_video, f"out{suffix}", "--encoder", encoder)
    frames, times = read_video(output)
    assert times == OUTPUT_TIMES
    assert (
        min(
            compute_psnr(a, b)
            for a, b in zip(resize_frames(np.moveaxis(frames, 3, 1), 1 / 2), np.moveaxis(SBS, 3, 1), strict=True)
        )
        > 29
    )
    assert read_packing_tags(output) == [(1, 0)]


@pytest.mark.parametrize("suffix", [".mkv", ".mp4"])
@pytest.mark.parametrize(("layout", "kind"), [("tb", 2), ("frames", 3), ("rows", 6)])
def test_x264_states_its_packing_once_and_reads_back(upscale, input_video, layout, kind, suffix):
    """FFmpeg 9 stops on a file that states it twice."""
    output = upscale(input_video, f"out{suffix}", "--layout", layout)
    assert read_packing_tags(output) == [(kind, 0)]
    assert ("stereo_3d" in open_video_stream(output).cctx.coded_side_data) == (suffix == ".mkv")
    assert probe_input(InputFiles((output,)), InputOverrides()).layout == layout
    with av.open(output) as container:
        assert sum(packet.is_keyframe for packet in container.demux()) == 3


@pytest.mark.parametrize(
    ("options", "size", "aspect", "mode", "count"),
    [
        (["--layout", "half-sbs"], (128, 96), 2, "left_right", 8),
        (["--layout", "tb", "--scale", 3], (192, 288), 1, "top_bottom", 8),
        (["--layout", "half-tb"], (128, 96), Fraction(1, 2), "top_bottom", 8),
        (["--layout", "rows"], (128, 96), Fraction(1, 2), "row_interleaved_lr", 8),
        (["--layout", "frames"], (128, 96), 1, "block_lr", 16),
        (["--layout", "anaglyph"], (128, 96), 1, "anaglyph_cyan_red", 8),
        (["--layout-in", "half-sbs"], (256, 96), 2, "left_right", 8),
        (["--layout-in", "half-sbs", "--layout", "sbs"], (512, 96), 1, "left_right", 8),
        (["--size", "320x120"], (320, 120), 1, "left_right", 8),
    ],
)
def test_layouts_and_sizes(upscale, input_video, options, size, aspect, mode, count):
    stream = open_video_stream(output := upscale(input_video, "out.mkv", *options))
    assert ((stream.cctx.width, stream.cctx.height), stream.metadata["stereo_mode"]) == (size, mode)
    assert (stream.sample_aspect_ratio, len(read_video(output)[0])) == (aspect, count)


def test_the_stated_rate_counts_alternating_frames(upscale, tmp_path):
    """FFmpeg drops frames that come faster than the header says, and those would be one eye."""
    source = write_video(tmp_path / "constant_rate_fsbs.mkv", SBS)
    alternating = upscale(source, "frames.mkv", "--layout", "frames")
    packed = upscale(alternating, "sbs.mkv", "--layout", "sbs")
    assert (
        open_video_stream(alternating).guessed_rate / 2
        == open_video_stream(packed).guessed_rate
        == open_video_stream(source).guessed_rate
    )


def test_half_side_by_side_has_one_eyes_display_size(upscale, input_video):
    header = upscale(input_video, "out.mkv", "--layout", "half-sbs").read_bytes()
    width, height = (header[header.index(identifier) + 3] for identifier in (b"\x54\xb0\x81", b"\x54\xba\x81"))
    assert Fraction(width, height) == Fraction(64, 48)


@pytest.mark.parametrize(("suffix", "first"), [(".mkv", "right"), (".mp4", "left")])
def test_the_right_eye_stays_first_only_where_the_tag_can_say_so(upscale, tmp_path, suffix, first):
    output = upscale(
        write_video(tmp_path / "in.mkv", pack_side_by_side(FRAMES[:, ::-1]), mode="right_left"), f"out{suffix}"
    )
    assert identify_eye(read_video(output)[0][0, :, :128]) == first
    assert read_packing_tags(output) == [(1, first == "right")]


@pytest.mark.parametrize(
    ("name", "encoder"), [("a.mkv", "x265"), ("a.mp4", "x264"), ("b.mp4", "av1"), ("b.mkv", "ffv1")]
)
def test_hdr_color_and_rotation_are_kept(upscale, tmp_path, name, encoder):
    def setup(stream):
        stream.cctx.colorspace, stream.cctx.color_primaries, stream.cctx.color_trc = 9, 9, 16
        stream.set_display_rotation(90)

    source = write_video(
        tmp_path / "hdr_fsbs.mp4",
        SBS,
        codec="libx265",
        pix_fmt="yuv420p10le",
        options={"x265-params": HDR},
        setup=setup,
    )
    with av.open(upscale(source, name, "--encoder", encoder)) as result:
        frame, coded = next(result.decode(video=0)), result.streams.video[0].cctx.coded_side_data
    assert (frame.format.name, frame.colorspace, frame.color_primaries, frame.color_trc) == ("yuv420p10le", 9, 9, 16)
    assert (frame.rotation, frame.width) == (90, 256)
    assert struct.unpack("=2I", coded["content_light_level"]) == (1000, 400)
    for display in coded["mastering_display_metadata"], frame.side_data["MASTERING_DISPLAY_METADATA"]:
        numbers = np.frombuffer(display, np.int32)[:20]
        assert numbers[::2] / numbers[1::2] == pytest.approx(MASTERING_DISPLAY, abs=1e-4)


@pytest.mark.parametrize("suffix", [".mkv", ".mp4"])
@pytest.mark.parametrize("encoder", ["x264", "x265", "av1"])
def test_hardware_encoders_get_hdr10_metadata_in_the_stream(upscale, tmp_path, monkeypatch, encoder, suffix):
    """A software encoder that receives no HDR parameters is the stub for a hardware encoder."""
    source = write_video(
        tmp_path / "hdr_fsbs.mp4", SBS, codec="libx265", pix_fmt="yuv420p10le", options={"x265-params": HDR}
    )
    monkeypatch.setattr(encode, "_build_hdr_parameters", lambda *_: {})
    write_output = mux.write_output

    def write_as_hardware(*arguments):
        with mock.patch.object(Encoder, "is_hardware", True):
            write_output(*arguments)

    monkeypatch.setattr(mux, "write_output", write_as_hardware)
    with av.open(upscale(source, f"out{suffix}", "--encoder", encoder)) as container:
        stream, key_frame_count = container.streams.video[0], 0
        for packet in (packet for packet in container.demux(stream) if packet.is_keyframe):
            decoder = av.CodecContext.create(stream.cctx.name, "r")  # it does not see the container's metadata
            decoder.extradata = stream.cctx.extradata
            [frame] = decoder.decode(av.Packet(bytes(packet))) + decoder.decode()
            assert struct.unpack("=2I", frame.side_data["CONTENT_LIGHT_LEVEL"]) == (1000, 400)
            numbers = np.frombuffer(frame.side_data["MASTERING_DISPLAY_METADATA"], np.int32)[:20]
            assert numbers[::2] / numbers[1::2] == pytest.approx(MASTERING_DISPLAY, abs=1e-4)
            key_frame_count += 1
    assert key_frame_count == 3


@pytest.mark.parametrize(
    ("encoder", "quality", "expected"),
    [
        ("hevc_amf", 18, {"rc": "cqp", "qp_i": "18", "qp_p": "18", "preset": "quality"}),
        ("hevc_videotoolbox", None, {"global_quality": "70"}),
        ("hevc_videotoolbox", 85, {"global_quality": "85"}),
        ("hevc_nvenc", 18, {"cq": "18", "preset": "p6"}),
    ],
)
def test_hardware_encoders_get_their_quality_options(input_video, encoder, quality, expected):
    stereo = probe_input(InputFiles((input_video,)), InputOverrides())
    spec = specify_output(stereo, stereo.eye_size, OutputOptions(encoder=encoder, quality=quality), ".mkv")
    assert encode.build_codec_options(spec, {}) == expected
    if encoder in av.codecs_available:
        options = av.CodecContext.create(ENCODERS[encoder].codec, "w").supported_options
        assert expected.keys() <= {option.name for option in [*options.generic, *options.private]}


def test_videotoolbox_rejects_a_crf_and_a_bit_rate(upscale, input_video):
    upscale(
        input_video,
        "out.mkv",
        "--encoder",
        "hevc_videotoolbox",
        "--crf",
        18,
        expected_error="has no CRF; give --quality",
    )
    upscale(
        input_video, "out.mkv", "--encoder", "hevc_videotoolbox", "--quality", 6e7, expected_error="1 (worst) to 100"
    )


@pytest.mark.parametrize("suffix", [".mkv", ".mp4"])
def test_a_vr180_projection_is_kept(upscale, input_video, suffix):
    half_sphere = struct.pack("=4i5I", 2, 0, 0, 0, 2**30, 0, 2**30, 0, 0)
    source = upscale(input_video, "vr.mkv", "--projection", "180")
    assert open_video_stream(source).cctx.coded_side_data["spherical"] == half_sphere
    coded = open_video_stream(output := upscale(source, f"out{suffix}")).cctx.coded_side_data
    assert (coded["spherical"], coded["stereo_3d"][0], len(read_packing_tags(output))) == (half_sphere, 1, 1)


def read_other_streams(path):
    with av.open(path) as container:
        streams = [s for s in container.streams if s.type != "video"]
        packets = [
            (p.stream.index, round(1000 * float(p.pts * p.time_base)), bytes(p))
            for p in container.demux(*streams)
            if p.size
        ]
        tags = [
            (s.type, s.language, s.metadata.get("title"), int(s.disposition), getattr(s, "data", None)) for s in streams
        ]
        chapters = [(float(c["start"] * c["time_base"]), c["metadata"]) for c in container.chapters()]
        return sorted(packets), tags, chapters, container.metadata.get("title")


@pytest.mark.needs("ffmpeg")
def test_other_streams_chapters_and_tags_are_copied(upscale, input_video, tmp_path):
    (tmp_path / "s.srt").write_text("1\n00:00:00,800 --> 00:00:01,000\nÇa va?\n", "utf-8")
    (tmp_path / "c.txt").write_text(";FFMETADATA1\ntitle=Film\n[CHAPTER]\nTIMEBASE=1/10\nSTART=2\nEND=9\ntitle=One\n")
    command = (
        "ffmpeg -v error -copyts -i film.mkv -f lavfi -i sine=d=1.3 -i s.srt -i c.txt -map 0 -map 1 -map 1 "
        "-map 2 -map_metadata 3 "
        "-c:v copy -c:a:0 flac -c:a:1 aac -metadata:s:a:1 language=fra -metadata:s:a:1 title=Talk "
        "-disposition:a:1 comment "
        "-disposition:s:0 forced -attach s.srt -metadata:s:t mimetype=font/ttf"
    )
    subprocess.run([*command.split(), "source.mkv"], cwd=tmp_path, check=True)
    output = upscale(source := tmp_path / "source.mkv", "out.mkv")
    assert [kind for kind, *_ in read_other_streams(output)[1]] == ["audio", "audio", "subtitle", "attachment"]
    assert read_other_streams(output) == read_other_streams(source)
    assert read_video(output)[1] == read_video(source)[1]


def test_impossible_outputs_are_rejected_before_any_work(upscale, input_video, tmp_path):
    upscale(input_video, "out.mkv", "--size", "15360x4320", expected_error="cannot encode 15360×4320")
    upscale(input_video, "out.mkv", "--preset", "warp", expected_error="--preset")
    upscale(input_video, "out.mkv", "--depth", 16, expected_error="more than x264's 10 bits")
    upscale(input_video, "out.mkv", "--encoder", "av1", "--layout", "rows", expected_error="only 4:2:0")
    upscale(input_video, "out.avi", expected_error=".mkv")
    upscale(input_video, "film.mkv", "--overwrite", expected_error="is the input")
    upscale(input_video, "out.mkv", "--model", "nothing", expected_error="'nothing'")
    assert list(tmp_path.iterdir()) == [input_video]


@pytest.mark.parametrize("name", ["a b", 'it\'s "3D"', "$HOME", "100%d", "фильм é", "-x", "a:b", "[x]*", "n" * 240])
def test_odd_names(svsr, input_video, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    input_video.rename(f"{name}.MKV")
    svsr("upscale", "--model", "fast", "--", f"{name}.MKV", f"{name}2.MP4")
    assert sorted(path.name for path in tmp_path.iterdir()) == [f"{name}.MKV", f"{name}2.MP4"]
    assert read_video(tmp_path / f"{name}2.MP4")[1] == OUTPUT_TIMES
