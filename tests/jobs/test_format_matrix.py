"""Common containers and codecs: sync, color, eye order and shape. `pytest -m exhaustive` runs the whole matrix."""

import itertools

import numpy as np
import pytest
from marked_video import assert_in_sync, measure, run_ffmpeg, write_master

pytestmark = pytest.mark.needs("ffmpeg")

VIDEO_OPTIONS = {
    "h264": "-c:v libx264 -crf 12",
    "hevc": "-c:v libx265 -crf 12 -x265-params log-level=none",
    "mpeg2": "-c:v mpeg2video -q:v 2 -bf 2",
    "mpeg4": "-c:v mpeg4 -q:v 2 -bf 2",
    "mjpeg": "-c:v mjpeg -q:v 2 -pix_fmt yuvj420p",
    "wmv2": "-c:v wmv2 -q:v 2",
    "vp8": "-c:v libvpx -crf 8",
    "vp9": "-c:v libvpx-vp9 -crf 12",
    "av1": "-c:v libaom-av1 -crf 12 -cpu-used 8",
    "prores": "-c:v prores",
}
MATRIX = {
    "mkv": ("h264 hevc mpeg2 vp9 av1", "aac ac3 eac3 flac libopus libvorbis libmp3lame dca truehd pcm_s24le"),
    "mp4": ("h264 hevc mpeg4 av1", "aac ac3 libmp3lame alac libopus"),
    "mov": ("h264 prores mjpeg", "aac alac pcm_s16le pcm_s24be pcm_f32le adpcm_ima_qt"),
    "ts": ("h264 hevc mpeg2", "aac ac3 mp2 s302m"),
    "m2ts": ("h264 mpeg2", "ac3 dca pcm_bluray truehd"),
    "vob": ("mpeg2", "ac3 mp2 pcm_dvd"),
    "avi": ("mpeg4 mjpeg h264", "libmp3lame ac3 pcm_s16le pcm_u8 pcm_mulaw adpcm_ima_wav adpcm_ms"),
    "wmv": ("wmv2", "wmav2"),
    "webm": ("vp8 vp9 av1", "libopus libvorbis"),
}
QUICK_CASES = {
    ("mkv", "hevc", "libopus", "mp4"),
    ("mkv", "h264", "truehd", "mp4"),
    ("mp4", "h264", "aac", "mkv"),
    ("mov", "prores", "pcm_s24be", "mov"),
    ("ts", "h264", "aac", "mp4"),
    ("m2ts", "h264", "pcm_bluray", "mkv"),
    ("vob", "mpeg2", "ac3", "mkv"),
    ("avi", "mjpeg", "adpcm_ima_wav", "mp4"),
    ("avi", "mpeg4", "libmp3lame", "mkv"),
    ("wmv", "wmv2", "wmav2", "mkv"),
    ("webm", "vp9", "libvorbis", "mov"),
}
LOSSLESS_AUDIO = "flac", "alac", "truehd", "s302m", "pcm_s", "pcm_f", "pcm_u", "pcm_bluray", "pcm_dvd"


def list_cases():
    """Each audio codec with every output container, and with the video codecs in turn."""
    cases = set(QUICK_CASES)
    for container, (video_codecs, audio_codecs) in MATRIX.items():
        videos = itertools.cycle(video_codecs.split())
        for audio, output in itertools.product(audio_codecs.split(), ["mkv", "mp4", "mov"]):
            cases.add((container, next(videos), audio, output))
        next(videos)
    return [pytest.param(*case, marks=[] if case in QUICK_CASES else pytest.mark.exhaustive) for case in sorted(cases)]


@pytest.fixture(scope="module")
def master(tmp_path_factory):
    return write_master(tmp_path_factory.mktemp("master"))


@pytest.mark.parametrize(("container", "video", "audio", "output_suffix"), list_cases())
def test_output_matches_the_input(svsr, master, tmp_path, container, video, audio, output_suffix):
    source, output = tmp_path / f"film_fsbs.{container}", tmp_path / f"out.{output_suffix}"
    run_ffmpeg(tmp_path, f"-i {master} -vf setsar=1 {VIDEO_OPTIONS[video]} -c:a {audio} -strict -2", source)
    svsr("upscale", source, output, "--model", "fast", "--segment", 10, "--preset", "veryfast")
    actual, expected = measure(output), measure(source)
    if (container, video) in (("avi", "h264"), ("avi", "mpeg4")):
        expected.times.sort()  # AVI stores decoding times, which players give to the frames in turn
    assert actual.numbers.tolist() == [[n, n] for n in range(25)]
    assert_in_sync(actual, expected)
    assert np.abs(actual.colors - expected.colors).max() <= 6
    assert actual.display_aspect == expected.display_aspect == 4
    assert ("422" in actual.pixel_format) == (video == "prores")
    assert min(actual.times[0], actual.clicks[0]) < 0.12
    if audio.startswith(LOSSLESS_AUDIO):
        assert actual.codecs[1].startswith(LOSSLESS_AUDIO)
