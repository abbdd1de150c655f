"""Traits of files that people really have: bad timestamps, mismatched eyes, odd geometry and odd streams."""

import os
import struct
import subprocess
import sys
from fractions import Fraction

import av
import numpy as np
import pytest
from helpers import read_video, write_video
from marked_video import (
    EYE_COLORS,
    assert_in_sync,
    make_marked_eyes,
    measure,
    run_ffmpeg,
    write_master,
)
from PIL import Image

from vs_svsr.cli.main import main
from vs_svsr.media import matroska

pytestmark = pytest.mark.needs("ffmpeg")
each_container = pytest.mark.parametrize("suffix", [".mkv", ".mp4"])
EYES = make_marked_eyes(16)
SBS = np.concatenate([EYES[:, 0], EYES[:, 1]], 2)


@pytest.fixture
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def master(directory):
    return write_master(directory)


@each_container
@pytest.mark.parametrize("options", ["-output_ts_offset 600", "-output_ts_offset 95442", "-muxdelay 0.1"])
def test_late_and_wrapped_timestamps_start_at_zero_in_sync(upscale, master, directory, suffix, options):
    run_ffmpeg(directory, f"-i master.mkv -c:v libx264 -c:a ac3 {options} a_fsbs.ts")
    actual = measure(upscale("a_fsbs.ts", f"out{suffix}"))
    assert_in_sync(actual, measure("a_fsbs.ts"))
    assert 0 <= actual.times[0] < 0.01


@each_container
@pytest.mark.parametrize(
    ("extension", "codecs"),
    [("ts", "-c:v libx264 -c:a ac3"), ("m2ts", "-c:v libx264 -c:a pcm_bluray"), ("vob", "-q:v 2 -c:a ac3")],
)
def test_joined_recordings_are_in_sync_on_both_sides(upscale, master, directory, suffix, extension, codecs):
    run_ffmpeg(directory, f"-i master.mkv {codecs} part.{extension}")
    (directory / f"a_fsbs.{extension}").write_bytes(2 * (directory / f"part.{extension}").read_bytes())
    part, actual = measure(f"part.{extension}"), measure(upscale(f"a_fsbs.{extension}", f"out{suffix}"))
    assert actual.numbers[:, 0].tolist() == [*range(25)] * 2
    for frames, clicks in zip(np.split(actual.times, 2), np.split(actual.clicks, 2), strict=True):
        assert clicks - frames[0] == pytest.approx(part.clicks - part.times[0], abs=0.002)
    assert actual.times[25] - actual.times[24] < 0.1


@each_container
def test_an_edit_list_is_followed(upscale, master, directory, suffix):
    run_ffmpeg(directory, "-i master.mkv -c:v libx264 -c:a aac whole.mp4")
    run_ffmpeg(directory, "-ss 0.48 -i whole.mp4 -c copy a_fsbs.mp4")
    actual = measure(upscale("a_fsbs.mp4", f"out{suffix}"))
    assert_in_sync(actual, measure("a_fsbs.mp4"))
    assert (actual.numbers[0, 0], actual.times[0]) == (12, 0)
    assert av.open(f"out{suffix}").duration / av.time_base == pytest.approx(0.52, abs=0.03)


def test_dropped_frames_in_avi_keep_their_gap(upscale, master, directory):
    run_ffmpeg(
        directory,
        "-i master.mkv -vf select=not(between(n\\,6\\,15)) -fps_mode vfr -c:v mpeg4 -q:v 2 -bf 2 a_fsbs.avi",
    )
    actual = measure(upscale("a_fsbs.avi", "out.mkv"))
    assert actual.times - actual.times[0] == pytest.approx(actual.numbers[:, 0] / 25, abs=0.002)


def test_a_repeated_timestamp_changes_no_other(upscale, directory):
    times = [0, 40, 80, 120, 121, 750, 900, 1050]
    write_video("distinct.mkv", SBS[:8], codec="ffv1", times=times)
    run_ffmpeg(directory, "-i distinct.mkv -c copy -bsf:v setts=ts=if(eq(N\\,4)\\,120\\,TS) a_fsbs.mkv")
    actual = read_video(upscale("a_fsbs.mkv", "out.mkv"))[1]
    assert actual[:4] + actual[5:] == times[:4] + times[5:]
    assert 120 < actual[4] < 750


def write_with_gaps(path, frames, dropped, **options):
    kept = [n for n in range(len(frames)) if n not in dropped]
    return write_video(path, frames[kept], times=[40 * n for n in kept], **options)


def test_eyes_with_different_gaps_are_paired_by_time(upscale, directory):
    left, right = write_with_gaps("l.mkv", EYES[:, 0], {3}), write_with_gaps("r.mkv", EYES[:, 1], {12, 13})
    numbers = measure(upscale(left, "out.mkv", "--right", right)).numbers
    assert numbers[:, 0].tolist() == [0, 1, 2, 2, *range(4, 16)]
    assert numbers[:, 1].tolist() == [*range(12), 11, 11, 14, 15]


def test_dropped_alternating_frames_swap_no_eyes(upscale, directory):
    write_with_gaps("a.mkv", EYES.reshape(-1, *EYES.shape[2:]), {3, 12}, codec="ffv1")
    actual = measure(upscale("a.mkv", "out.mkv", "--layout-in", "frames", "--layout", "sbs"))
    assert (len(actual.times), np.abs(actual.colors - EYE_COLORS).max() <= 5) == (16, True)


def test_the_right_eye_is_converted_to_the_lefts_matrix_range_and_depth(upscale, directory):
    write_video("left.mkv", EYES[:, 0], codec="ffv1")
    run_ffmpeg(
        directory,
        "-i left.mkv -vf scale=out_color_matrix=bt709:out_range=pc -pix_fmt yuv444p10le "
        "-colorspace bt709 -color_range pc right.mp4",
    )
    colors = measure(upscale("left.mkv", "out.mkv", "--right", "right.mp4")).colors
    assert np.abs(colors - EYE_COLORS[0]).max() <= 5
    run_ffmpeg(directory, "-i left.mkv -r 30 fast.mp4")
    upscale("left.mkv", "other.mkv", "--right", "fast.mp4", expected_error="have 25 and 30 frames a second")


def test_a_second_angle_or_a_thumbnail_is_not_the_right_eye(upscale, directory):
    write_video("angles.mkv", SBS, SBS[::-1], mode="left_right")
    write_video("plain.mkv", SBS)
    run_ffmpeg(
        directory, "-i plain.mkv -map 0 -map 0 -c:v:1 copy -c:v:0 mjpeg -filter:v:0 trim=end_frame=1 thumbnail_fsbs.mkv"
    )
    for name in "angles.mkv", "thumbnail_fsbs.mkv":
        actual = measure(upscale(name, "out.mkv", "--overwrite"))
        assert (actual.numbers.tolist(), actual.display_aspect) == ([[n, n] for n in range(16)], 4)


def test_untagged_video_gets_the_matrix_that_a_player_assumes_for_the_packed_frame(svsr, directory):
    run_ffmpeg(directory, "-f lavfi -i color=gray:1280x536:d=0.04 hd_HSBS.mkv")
    run_ffmpeg(directory, "-f lavfi -i color=gray:720x576:d=0.04 sd_HSBS.mkv")
    assert "BT709, limited range" in svsr("upscale", "hd_HSBS.mkv", "out.mkv", "--dry-run")
    svsr("upscale", "sd_HSBS.mkv", "out.mkv", "--model", "fast", "--crop", "0,344,0,560")
    context = av.open("out.mkv").streams.video[0].cctx
    assert (context.colorspace, context.color_primaries) == (5, 5)


@pytest.mark.parametrize("options", [["--layout-in", "rows"], []])
def test_a_field_sequential_dvd_keeps_each_eyes_color(upscale, directory, options):
    write_video(
        "rows.mkv",
        EYES[:, :, 16:].repeat(2, 2).transpose(0, 2, 1, 3, 4).reshape(16, 64, 64, 3),
        codec="ffv1",
        pix_fmt="yuv444p",
    )
    run_ffmpeg(
        directory, "-i rows.mkv -vf setfield=tff,scale=interl=1 -pix_fmt yuv420p -flags +ildct+ilme -q:v 1 dvd.vob"
    )
    actual = measure(upscale("dvd.vob", "out.mkv", "--layout", "sbs", *options))
    assert (np.abs(actual.colors - EYE_COLORS).max() <= 5, actual.pixel_format) == (True, "yuv420p")
    stream = av.open(upscale("dvd.vob", "default.mkv", *options)).streams.video[0]
    assert (stream.metadata["stereo_mode"], stream.cctx.pix_fmt) == ("top_bottom", "yuv420p")


def test_ordinary_interlacing_is_not_taken_for_two_eyes(upscale, directory):
    run_ffmpeg(
        directory, "-f lavfi -i testsrc2=128x96:r=50:d=2 -vf scroll=h=0.02,interlace -flags +ildct+ilme -q:v 2 flat.vob"
    )
    upscale("flat.vob", "out.mkv", expected_error="(rows, if each field is one eye)")


@pytest.mark.parametrize("input_aspect", [1, 2])
def test_half_side_by_side_keeps_its_pixel_aspect_in_the_bitstream_and_mp4(upscale, directory, input_aspect):
    run_ffmpeg(directory, f"-f lavfi -i testsrc2=128x72:d=0.1 -vf setsar={input_aspect} a_LR.mp4")
    mp4, mkv = (av.open(upscale("a_LR.mp4", name)).streams.video[0] for name in ("out.mp4", "out.mkv"))
    assert mp4.sample_aspect_ratio == mp4.cctx.sample_aspect_ratio == mkv.cctx.sample_aspect_ratio == input_aspect
    assert mkv.sample_aspect_ratio == 2  # Matroska's display size is one eye's
    assert av.open(upscale("out.mkv", "again.mp4")).streams.video[0].sample_aspect_ratio == input_aspect


def write_matroska_with_elements(path, frames, elements, **options):
    """Write `frames` with `elements` added to the track's Video element, which FFmpeg's muxer cannot do."""
    added = b"".join(matroska.build_element(element_id, value) for element_id, value in elements.items())

    def rewrite_elements(content):
        rewritten = b""
        for element_id, payload in matroska._parse_children(content):
            if element_id in (matroska.SEGMENT, matroska.TRACKS, matroska.TRACK_ENTRY):
                payload = rewrite_elements(payload)
            rewritten += matroska.build_element(element_id, payload + added * (element_id == matroska.VIDEO))
        return rewritten

    plain = write_video(path.with_name("plain.mkv"), frames, **options)
    without_offsets = matroska.add_color_elements(plain, b"").read()  # no index or checksum that the edit would break
    path.write_bytes(rewrite_elements(without_offsets))
    return path


def test_a_display_size_of_the_whole_frame_is_full_side_by_side(upscale, directory):
    source = write_matroska_with_elements(directory / "a.mkv", SBS[:3], {0x53B8: 1, 0x54B0: 128, 0x54BA: 32, 0x54B2: 0})
    assert av.open(source).streams.video[0].sample_aspect_ratio == 2
    assert measure(upscale(source, "out.mp4")).display_aspect == 4


def test_matroska_cropping_stays_hidden(upscale, directory):
    bordered = np.pad(SBS[:3], [(0, 0), (5, 3), (0, 0), (0, 0)], constant_values=255)
    source = write_matroska_with_elements(directory / "a_fsbs.mkv", bordered, {0x54BB: 5, 0x54AA: 3}, codec="ffv1")
    frames = read_video(upscale(source, "out.mkv"))[0]
    assert (frames.shape[1:3], frames[0, 2:20].max() < 128) == ((64, 256), True)


def test_a_change_of_frame_size_is_resized(upscale, directory):
    write_video("small.mkv", SBS)
    run_ffmpeg(directory, "-i small.mkv -c:v libx264 first.ts")
    run_ffmpeg(directory, "-i small.mkv -c:v libx264 -s 192x48 second.ts")
    (directory / "a_fsbs.ts").write_bytes(
        (directory / "first.ts").read_bytes() + (directory / "second.ts").read_bytes()
    )
    actual = measure(upscale("a_fsbs.ts", "out.mkv"))
    assert (actual.numbers[:, 1].tolist(), np.abs(actual.colors - EYE_COLORS).max() <= 6) == ([*range(16)] * 2, True)


def test_an_odd_width_loses_its_middle_column(upscale, directory):
    Image.fromarray(np.insert(SBS[0], 64, 255, axis=1)).save("odd_sbs.png")
    Image.fromarray(SBS[0]).save("even_sbs.png")
    odd, even = (np.asarray(Image.open(upscale(f"{name}_sbs.png", f"{name}.png"))) for name in ("odd", "even"))
    assert np.array_equal(odd, even)


def test_an_odd_output_size_is_still_420(upscale, directory):
    write_video("a_fsbs.mkv", SBS[:2, :, :126])
    context = av.open(upscale("a_fsbs.mkv", "out.mp4", "--scale", 3)).streams.video[0].cctx
    assert (context.width, context.height, context.pix_fmt) == (2 * 188, 96, "yuv420p")


def test_transparent_video_is_rejected_and_an_opaque_alpha_plane_is_not(upscale, directory):
    for name, alpha in ("clear", 0.5), ("opaque", 1):
        run_ffmpeg(
            directory,
            f"-f lavfi -i testsrc2=128x32:d=0.1,format=rgba,colorchannelmixer=aa={alpha} -c:v qtrle {name}_fsbs.mov",
        )
    upscale("clear_fsbs.mov", "out.mkv", expected_error="has transparent parts")
    assert len(read_video(upscale("opaque_fsbs.mov", "out.mkv"))[0]) == 3


@pytest.mark.parametrize(
    ("profile", "compatibility", "expected_error"), [(5, 0, "Dolby Vision profile 5"), (8, 1, None)]
)
def test_dolby_vision_needs_a_compatible_base_layer(upscale, directory, profile, compatibility, expected_error):
    data = bytearray(
        write_video(directory / "a_fsbs.mp4", SBS[:2], codec="libx265", pix_fmt="yuv420p10le").read_bytes()
    )
    offset = data.index(b"btrt")  # a box with 12 bytes of content, which the configuration replaces
    data[offset : offset + 16] = b"dvcC" + struct.pack(">2BHB7x", 1, 0, profile << 9 | 0b11101, compatibility << 4)
    (directory / "a_fsbs.mp4").write_bytes(data)
    assert upscale("a_fsbs.mp4", "out.mkv", expected_error=expected_error).exists() == (expected_error is None)


@each_container
def test_undecodable_empty_and_data_streams_are_left_out_and_named(master, directory, capsys, suffix):
    run_ffmpeg(
        directory,
        "-i master.mkv -map 0 -map 0:a -c:v libx264 -c:a:0 aac -c:a:1 pcm_s16le -timecode 01:00:00:00 a_fsbs.mov",
    )
    (directory / "a_fsbs.mov").write_bytes((directory / "a_fsbs.mov").read_bytes().replace(b"sowt", b"apac"))
    run_ffmpeg(directory, "-i master.mkv -map 0 -map 0:a -c:v libx264 -c:a ac3 -bsf:a:1 noise=drop=1 b_fsbs.ts")
    for name in "a_fsbs.mov", "b_fsbs.ts":
        assert main(["upscale", name, f"out{suffix}", "--model", "fast", "--overwrite"]) == 0
        actual = measure(f"out{suffix}")
        assert (len(actual.codecs), actual.clicks[0] - actual.times[0]) == (2, pytest.approx(0.2, abs=0.01))
    reasons = [line.partition("because ")[2] for line in capsys.readouterr().err.splitlines() if "left out" in line]
    assert reasons == ["FFmpeg can neither copy nor decode it", "it is a data track", "it is empty"]


@each_container
def test_lossless_audio_is_transcoded_bit_exactly(upscale, directory, suffix):
    write_video("silent.mkv", SBS)
    run_ffmpeg(
        directory,
        "-i silent.mkv -f lavfi -i anoisesrc=d=0.64 -c:v copy -ac 6 -c:a pcm_bluray -sample_fmt s32 a_fsbs.m2ts",
    )
    upscale("a_fsbs.m2ts", f"out{suffix}")
    for name in "a_fsbs.m2ts", f"out{suffix}":
        run_ffmpeg(directory, f"-i {name} -f s32le {name}.raw")
    assert (directory / f"out{suffix}.raw").read_bytes() == (directory / "a_fsbs.m2ts.raw").read_bytes()


def test_text_subtitles_are_converted_both_ways(upscale, master, directory):
    (directory / "a.srt").write_text(
        "1\n00:00:00,200 --> 00:00:00,400\nÇa <i>va</i> ?\n\n2\n00:00:00,700 --> 00:00:00,900\nOui\n\n", "utf-8"
    )
    run_ffmpeg(directory, "-i master.mkv -i a.srt -c copy a_fsbs.mkv")
    upscale(upscale("a_fsbs.mkv", "middle.mp4"), "out.mkv")
    run_ffmpeg(directory, "-i out.mkv out.srt")
    assert (directory / "out.srt").read_text("utf-8") == (directory / "a.srt").read_text("utf-8")


def test_a_muxer_failure_comes_before_any_upscaling(upscale, master, monkeypatch, made_segments):
    from vs_svsr.media.output.stream_writers import AudioCopier

    write = AudioCopier.write

    def fail_late(self, packet, time, duration):
        if time > 0.9:
            raise av.error.ArgumentError(22, "Invalid argument")
        return write(self, packet, time, duration)

    monkeypatch.setattr(AudioCopier, "write", fail_late)
    upscale(master, "out.mkv", "--layout-in", "sbs", expected_error="leave it out with --audio")
    assert made_segments == []
    assert measure(upscale(master, "out.mkv", "--layout-in", "sbs", "--audio", "none")).codecs == ["h264"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow only Unicode names")
@pytest.mark.parametrize("name", [b"caf\xe9", "фильм".encode()])
def test_names_that_the_locale_cannot_decode(directory, name):
    write_video(os.fsdecode(name + b"_fsbs.mkv"), SBS[:2])
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    subprocess.run(
        [b"svsr", b"upscale", name + b"_fsbs.mkv", name + b"/out.mp4", b"--model", b"fast"], env=environment, check=True
    )
    assert measure(os.fsdecode(name + b"/out.mp4")).display_aspect == Fraction(4)
