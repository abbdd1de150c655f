"""The example scripts, run with the real vspipe and ffmpeg."""

import os
import shutil
import subprocess
from pathlib import Path

import av
import numpy as np
import pytest
from helpers import ROOT, identify_eye, make_stereo_frames, pack_side_by_side, read_video, write_video

EXAMPLES = ROOT / "examples"
FRAMES = make_stereo_frames()
TIMESTAMPS = [200, 240, 300, 320, 400, 440]

pytestmark = [pytest.mark.needs("ffmpeg"), pytest.mark.vspipe]


def run_batch_script(shell, script, output_directory, *inputs, **settings):
    """Run upscale.sh or upscale.ps1 with the example `script`. Return the exit status."""
    settings |= {"model": "fast"}
    arguments = [EXAMPLES / script, output_directory, *inputs]
    if shell == "sh":
        environment = os.environ | {name.upper(): str(value) for name, value in settings.items()}
        return subprocess.run(["sh", EXAMPLES / "upscale.sh", *arguments], env=environment).returncode
    if not shutil.which("pwsh"):
        pytest.skip("needs PowerShell")
    options = [argument for name, value in settings.items() for argument in (f"-{name}", value)]
    return subprocess.run(["pwsh", EXAMPLES / "upscale.ps1", *arguments, *options]).returncode


@pytest.mark.parametrize("shell", ["sh", "pwsh"])
def test_batch_script_keeps_audio_timing_and_tags(tmp_path, shell):
    def tag_as_hlg(stream):
        stream.cctx.colorspace, stream.cctx.color_primaries, stream.cctx.color_trc = 9, 9, 18

    write_video(
        tmp_path / "silent.mkv", pack_side_by_side(FRAMES), times=TIMESTAMPS, pix_fmt="yuv420p10le", setup=tag_as_hlg
    )
    input_video = tmp_path / "it's 100% $é.mkv"
    add_audio_command = "ffmpeg -v error -copyts -i silent.mkv -f lavfi -i sine=d=1 -c:v copy -c:a flac"
    subprocess.run([*add_audio_command.split(), input_video], cwd=tmp_path, check=True)

    inputs = tmp_path / "missing.mkv", input_video
    assert run_batch_script(shell, "side_by_side.vpy", tmp_path / "out", *inputs, layout="half-sbs") == 1
    [output_path] = (tmp_path / "out").iterdir()
    frames, timestamps = read_video(output_path)
    assert (output_path.name, frames.shape, timestamps) == (input_video.name, (6, 64, 192, 3), TIMESTAMPS)
    with av.open(output_path) as result:
        video, audio = result.streams
        assert (video.cctx.colorspace, video.cctx.color_primaries, video.cctx.color_trc) == (9, 9, 18)
        assert video.metadata["stereo_mode"] == "left_right"
        assert (video.sample_aspect_ratio, video.cctx.pix_fmt) == (2, "yuv420p10le")
        assert (audio.name, audio.start_time) == ("flac", 0)


@pytest.mark.parametrize("shell", ["sh", "pwsh"])
def test_two_files_script_accepts_relative_paths(tmp_path, monkeypatch, shell):
    monkeypatch.chdir(tmp_path)
    left, right = (write_video(f"{eye}.mp4", FRAMES[:, eye]) for eye in (0, 1))
    assert run_batch_script(shell, "two_files.vpy", "out", left, right=right) == 0
    assert [identify_eye(eye) for eye in np.split(read_video(tmp_path / "out/0.mkv")[0][2], 2, 1)] == ["left", "right"]


def test_mv_hevc_script_rejects_a_single_view_file(tmp_path):
    single_view_video = write_video(tmp_path / "single_view_video.mov", FRAMES[:, 0])
    result = subprocess.run(
        ["vspipe", "-a", f"input={single_view_video}", "--info", EXAMPLES / "mv_hevc.vpy"],
        capture_output=True,
        text=True,
    )
    assert "is not MV-HEVC" in result.stderr


@pytest.mark.skipif(
    "SVSR_MVHEVC" not in os.environ, reason="set SVSR_MVHEVC to a short MV-HEVC file; PyAV cannot encode one"
)
def test_mv_hevc_script_orders_the_eyes_as_the_command_does(tmp_path, svsr):
    sample = Path(os.environ["SVSR_MVHEVC"])
    assert run_batch_script("sh", "mv_hevc.vpy", tmp_path, sample) == 0
    svsr("upscale", sample, tmp_path / "command.mkv", "--model", "fast")
    script, command = (read_video(tmp_path / f"{name}.mkv")[0][0].astype(np.int16) for name in (sample.stem, "command"))
    assert np.abs(script - command).mean() < np.abs(script - np.roll(command, command.shape[1] // 2, 1)).mean() / 2
