"""Ranges, scripts, deinterlacing, cropping, padding, track selection, encoder options and per-eye files."""

import errno
from unittest import mock

import av
import numpy as np
import pytest
import vapoursynth as vs
from helpers import compute_psnr, get_planes, make_stereo_frames, pack_side_by_side, read_video, write_video
from marked_video import EYE_COLORS, make_marked_eyes, measure, run_ffmpeg, write_master

import vs_svsr
from vs_svsr.engine.engine import Engine
from vs_svsr.media.input import source

pytestmark = pytest.mark.needs("ffmpeg")
SUBTITLES = "1\n00:00:01,000 --> 00:00:02,000\nEarly\n\n2\n00:00:05,900 --> 00:00:06,200\nAcross\n\n"
CHAPTERS = ";FFMETADATA1\n" + "".join(
    f"[CHAPTER]\nTIMEBASE=1/10\nSTART={start}\nEND={end}\ntitle={start}\n"
    for start, end in [(0, 30), (30, 63), (63, 100)]
)


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="module")
def film(tmp_path_factory):
    """Ten seconds, with English and French audio, subtitles and chapters."""
    directory = tmp_path_factory.mktemp("film")
    write_master(directory, frame_count=250)
    (directory / "a.srt").write_text(SUBTITLES)
    (directory / "chapters.txt").write_text(CHAPTERS)
    streams = "-map 0 -map 0:a -map 1 -map_chapters 2 -c:a:0 ac3 -c:a:1 flac -c:s copy"
    languages = "-metadata:s:a:0 language=eng -metadata:s:a:1 language=fre -metadata:s:s language=ger"
    run_ffmpeg(
        directory, f"-i master.mkv -i a.srt -i chapters.txt {streams} {languages} -c:v libx264 -g 12 film_fsbs.mkv"
    )
    return directory / "film_fsbs.mkv"


def assert_is_range(actual, whole, first_number, stop_number):
    assert actual.numbers.tolist() == [[n, n] for n in range(first_number, stop_number)]
    assert actual.times == pytest.approx(whole.times[first_number:stop_number] - whole.times[first_number], abs=0.002)
    clicks = whole.clicks - whole.times[first_number]
    assert actual.clicks == pytest.approx(clicks[(clicks > 0) & (clicks < actual.times[-1] + 0.04)], abs=0.002)


@pytest.mark.parametrize("suffix", [".mkv", ".mp4"])
def test_a_range_cuts_audio_subtitles_and_chapters(upscale, film, directory, suffix):
    output = upscale(film, f"out{suffix}", "--start", "0:06", "--end", "6720ms")
    assert_is_range(measure(output), measure(film), 150, 168)
    with av.open(output) as container:
        chapters = [
            (chapter["metadata"]["title"], float(chapter["start"] * chapter["time_base"]))
            for chapter in container.chapters()
        ]
        assert chapters == [("30", 0), ("63", pytest.approx(0.3, abs=0.01))]
        assert container.duration / av.time_base == pytest.approx(0.72, abs=0.1)
    run_ffmpeg(directory, f"-i {output} -map 0:s out.srt")
    assert (directory / "out.srt").read_text().splitlines()[1:3] == ["00:00:00,000 --> 00:00:00,200", "Across"]


@pytest.mark.parametrize(
    ("extension", "codecs"),
    [
        ("mp4", "-c:v libx265 -x265-params keyint=12:log-level=none -c:a aac"),
        ("ts", "-c:v libx264 -g 12 -c:a aac"),
        ("vob", "-q:v 2 -bf 2 -c:a ac3"),
        ("wmv", "-c:v wmv2 -q:v 2 -c:a wmav2"),
    ],
)
def test_a_range_has_the_whole_jobs_frames_and_indexes_only_an_excerpt(upscale, film, directory, extension, codecs):
    run_ffmpeg(directory, f"-i {film.with_name('master.mkv')} {codecs} a_fsbs.{extension}")
    whole, lengths, decode_view = measure(f"a_fsbs.{extension}"), [], source.decode_view

    def decode_and_record(*arguments):
        view = decode_view(*arguments)
        lengths.append(len(view.clip))
        return view

    lead = whole.times[0] - av.open(f"a_fsbs.{extension}").start_time / av.time_base
    with mock.patch.object(source, "decode_view", decode_and_record):
        output = upscale(f"a_fsbs.{extension}", "out.mkv", "--start", lead + 2.38, "--end", lead + 2.9)
    assert_is_range(measure(output), whole, 60, 73)
    assert max(lengths) < 160


def test_a_ranges_frames_are_bit_exact_with_a_longer_ones(upscale, film):
    short, long = (
        read_video(upscale(film, f"{start}.mkv", "--start", start, "--end", end, "--encoder", "ffv1"))[0]
        for start, end in ((3.2, 3.4), (3, 3.6))
    )
    assert np.array_equal(short, long[5:10])


@pytest.mark.parametrize("options", [["--start", 11], ["--start", 3, "--end", 2], ["--start", 1.01, "--end", 1.02]])
def test_an_empty_range_names_the_valid_one(upscale, film, directory, options):
    upscale(film, "out.mkv", *options, expected_error="within 0:00:00.000 to 0:00:10.0")
    assert list(directory.iterdir()) == []


SCRIPT = """import vapoursynth as vs
import settings
left, right = vs.core.svsr.Split(vs.core.bs.VideoSource({path!r}, cachemode=0)[: settings.LENGTH])
left.set_output(0)
right.set_output(1)
"""


@pytest.fixture
def script(film, directory):
    (directory / "scripts").mkdir()
    (directory / "scripts/settings.py").write_text("LENGTH = 20\n")
    (directory / "scripts/a.vpy").write_text(SCRIPT.format(path=str(film)))
    return directory / "scripts/a.vpy"


def test_a_script_takes_its_other_streams_from_a_file(upscale, film, script):
    actual = measure(
        upscale(script, "out.mkv", "--streams-from", film, "--end", 0.8, "--device", "cpu", "--device", "cpu")
    )
    assert actual.numbers.tolist() == [[n, n] for n in range(20)]
    assert actual.clicks - actual.times[0] == pytest.approx(
        measure(film).clicks[:2] - measure(film).times[0], abs=0.002
    )
    assert np.abs(actual.colors - EYE_COLORS).max() <= 6
    assert actual.codecs == ["h264", "ac3", "flac", "subrip"]


def test_an_edited_script_is_noticed(upscale, script, made_segments):
    with mock.patch("vs_svsr.media.output.mux.write_output", side_effect=OSError(errno.ENOSPC, "")):
        upscale(script, "out.mkv", expected_error="disk is full")
    text = script.read_text()
    script.write_text(text.replace("left.set", "left.std.Invert().set"))
    upscale(script, "out.mkv", expected_error="the input changed")
    script.write_text(text)
    assert (len(read_video(upscale(script, "out.mkv"))[0]), made_segments) == (20, [0])


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("x = 1\nx.std.Crop()\n", "line 2, `x.std.Crop()`: AttributeError"),
        ("x = 1\nif x\n", "line 2, `if x`: SyntaxError"),
        (
            "import vapoursynth as vs\nvs.core.std.BlankClip().std.Crop(9999)\n",
            "line 2, `vs.core.std.BlankClip().std.Crop(9999)`: Error: Crop",
        ),
        ("raise SystemExit('no input')\n", "line 1"),
        ("x = 1\n", "sets no video output 0"),
        ("import vapoursynth as vs\nvs.core.std.BlankClip().set_output()\n", "--layout-in"),
    ],
)
def test_script_errors(upscale, directory, text, expected_error):
    (directory / "a.vpy").write_text(text)
    upscale("a.vpy", "out.mkv", expected_error=expected_error)


@pytest.mark.parametrize("field_order", ["tff", "bff"])
@pytest.mark.parametrize(("mode", "expected_numbers"), [("field", range(16)), ("frame", range(0, 16, 2))])
def test_interlaced_video_is_deinterlaced(upscale, directory, field_order, mode, expected_numbers):
    gray_code = np.array([n ^ n >> 1 for n in range(16)])  # a bit that flips with each field would look static
    eyes = make_marked_eyes(16)[gray_code]
    write_video("progressive.mkv", np.concatenate([eyes[:, 0], eyes[:, 1]], 1), codec="ffv1")
    run_ffmpeg(
        directory,
        f"-i progressive.mkv -vf interlace={field_order}:lowpass=0 "
        f"-flags +ildct+ilme -x264opts {field_order}=1 -crf 5 a_FOU.mkv",
    )
    actual = measure(upscale("a_FOU.mkv", "out.mkv", "--layout", "sbs", "--deinterlace", mode))
    assert actual.numbers.tolist() == [[n, n] for n in gray_code[expected_numbers]]
    assert actual.times == pytest.approx(np.array(expected_numbers) / 25, abs=0.001)
    assert np.abs(actual.colors - EYE_COLORS).max() <= 6


def write_letterboxed(path, frames):
    return write_video(
        path, pack_side_by_side(np.pad(frames, [(0, 0), (0, 0), (26, 26), (0, 0), (0, 0)])), codec="ffv1"
    )


def test_crop_takes_margins_or_finds_the_bars(upscale):
    frames = make_stereo_frames()
    write_letterboxed("bars_fsbs.mkv", frames)
    expected = read_video(upscale(write_video("bare_fsbs.mkv", pack_side_by_side(frames), codec="ffv1"), "bare.mkv"))[0]
    for crop in "auto", "0,0,26,26":
        assert (
            compute_psnr(
                read_video(upscale("bars_fsbs.mkv", "out.mkv", "--crop", crop, "--overwrite"))[0] + 0.01, expected
            )
            > 36
        )
    assert read_video(upscale("bars_fsbs.mkv", "odd.mkv", "--crop", "1,2,3,4"))[0].shape[1:3] == (154, 180)
    upscale(
        "bars_fsbs.mkv",
        "no.mkv",
        "--crop",
        "40,8,0,0",
        expected_error="left + right under 48, and top + bottom under 84",
    )


def test_black_bars_bypass_the_network_except_where_they_hold_something(upscale, monkeypatch):
    frames = np.pad(make_stereo_frames(length=30), [(0, 0), (0, 0), (26, 26), (0, 0), (0, 0)])
    frames[29, :, 74:78, 10:30] = 255  # a subtitle in a frame that is not sampled
    write_video("a_fsbs.mkv", pack_side_by_side(frames), options={"qp": "0"})
    heights, submit = [], Engine.submit

    def submit_and_record(self, window, source, target):
        heights.append(len(target[0].planes[0]) // 2)
        return submit(self, window, source, target)

    monkeypatch.setattr(Engine, "submit", submit_and_record)
    actual = read_video(upscale("a_fsbs.mkv", "out.mkv", "--encoder", "ffv1"))[0]
    assert sorted(heights) == [52] * 29 + [84]
    monkeypatch.setattr("vs_svsr.jobs.plan.MIN_SKIPPED_FRACTION", 1)
    expected = read_video(upscale("a_fsbs.mkv", "full.mkv", "--encoder", "ffv1"))[0]
    assert np.array_equal(actual[29], expected[29])
    assert compute_psnr(actual, expected) > 50


@pytest.mark.parametrize(
    ("options", "content_size", "eye_size"),
    [
        (["--size", "256x128"], (128, 86), (128, 128)),
        (["--size", "256x64"], (96, 64), (128, 64)),
        (["--size", "160x90", "--layout", "half-sbs"], (68, 90), (80, 90)),
    ],
)
def test_size_pads_each_eye_with_black_and_has_square_pixels(upscale, options, content_size, eye_size):
    source = write_video("a_fsbs.mkv", pack_side_by_side(make_stereo_frames(2)))
    output = upscale(source, "out.mp4", *options, "--encoder", "ffv1")
    assert av.open(output).streams.video[0].sample_aspect_ratio == 1
    for eye in np.split(read_video(output)[0][0].max(2), 2, 1):
        assert (eye.shape[::-1], (eye.any(0).sum(), eye.any(1).sum())) == (eye_size, content_size)


@pytest.mark.parametrize(
    ("options", "expected_codecs"),
    [
        (["--audio", "fra"], ["flac", "subrip"]),
        (["--audio", "2,ENG", "--subtitles", "none"], ["ac3", "flac"]),
        (["--audio", "none", "--subtitles", "deu"], ["subrip"]),
    ],
)
def test_streams_are_selected_by_index_or_language(upscale, film, options, expected_codecs):
    assert measure(upscale(film, "out.mkv", "--end", 0.1, *options)).codecs[1:] == expected_codecs


def test_an_unknown_stream_names_the_valid_ones(upscale, film):
    upscale(film, "out.mkv", "--audio", "3", expected_error="1 (audio, ac3, eng), 2 (audio, flac, fre), all, none")


@pytest.mark.parametrize(
    ("encoder", "option", "expected_text"),
    [
        ("x264", "tune=grain", b"deblock=1:-2:-2"),
        ("x264", "deblock=-3:1", b"deblock=1:-3:1"),
        ("x265", "sao=0", b"no-sao"),
    ],
)
def test_encoder_options_reach_the_encoder(upscale, film, encoder, option, expected_text):
    output = upscale(film, "out.mkv", "--end", 0.1, "--encoder", encoder, "--encoder-option", option)
    assert expected_text in output.read_bytes()


@pytest.mark.parametrize("encoder", ["x264", "x265", "av1", "ffv1"])
@pytest.mark.parametrize("options", [["--encoder-option", "sharpen=1"], ["--preset", "warp"]])
def test_unknown_encoder_options_and_presets_are_rejected_before_any_work(svsr, film, directory, encoder, options):
    assert "option" in svsr("upscale", film, "out.mkv", "--encoder", encoder, *options, expected_error=encoder)
    assert list(directory.iterdir()) == []


def test_one_file_for_each_eye_reads_back(upscale, film, directory):
    upscale(film, "out.mov", "--layout", "files", "--end", 0.4)
    assert sorted(path.name for path in directory.iterdir()) == ["out_L.mov", "out_R.mov"]
    actual = measure(upscale("out_L.mov", "both.mkv", "--right", "out_R.mov"))
    assert np.abs(actual.colors - EYE_COLORS).max() <= 8
    assert (actual.numbers.tolist(), len(actual.clicks)) == ([[n, n] for n in range(10)], 1)


def test_dry_run_prints_the_plan_and_writes_nothing(svsr, film, directory):
    lines = svsr("upscale", film, "out.mp4", "--model", "fast", "--device", "cpu", "--precision", "fp32", "--dry-run")
    assert lines.splitlines()[1:] == [
        "  Layout   sbs (by its name), to sbs",
        "  Size     128×32 to 256×64; each eye 64×32, upscaled to 128×64",
        "  Frames   25 pairs a second",
        "  Color    YUV420P8 to YUV420P8, ST170_M, limited range",
        "  Model    TransSVSR fast ×2, on cpu in fp32",
        "  Encoder  x264 crf=16 preset=medium x264-params=stitchable=1:frame-packing=3",
        "  Stream   1 (audio, ac3, eng): copied",
        "  Stream   2 (audio, flac, fre): copied",
        "  Stream   3 (subtitle, subrip, ger): transcoded to mov_text",
    ]
    assert list(directory.iterdir()) == []


def test_read_stereo_gives_a_script_the_commands_eyes(directory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(directory))
    eyes = make_marked_eyes(4)
    write_video(
        "a.mkv", np.concatenate([eyes[:, 1], eyes[:, 0]], 2)[:, :, ::2], mode="right_left", times=[0, 40, 80, 200]
    )
    left, right = vs_svsr.read_stereo("a.mkv", layout="Half-SBS")
    colors = [np.array(get_planes(eye.resize.Bicubic(format=vs.RGB24)))[:, 24, 16] for eye in (left, right)]
    assert np.abs(colors - EYE_COLORS).max() <= 6
    props = left.get_frame(2).props
    assert (props["_SARNum"], props["_DurationNum"] / props["_DurationDen"]) == (2, 0.12)
    with pytest.raises(vs.Error, match=r"^read_stereo: \S+b.mkv does not exist"):
        vs_svsr.read_stereo("b.mkv")


def test_restore_changes_the_frames_and_is_part_of_the_plan(svsr, upscale, input_video, tmp_path):
    options = "--end", "0.1", "--encoder", "ffv1", "--restore"
    plain, half, full = (
        read_video(upscale(input_video, tmp_path / f"{strength}.mkv", *options, strength))[0].astype(int)
        for strength in (0, 0.5, 1)
    )
    assert 0 < abs(half - plain).mean() < abs(full - plain).mean()
    assert "restore 0.5" in svsr("upscale", input_video, tmp_path / "out.mkv", "--restore", "0.5", "--dry-run")
