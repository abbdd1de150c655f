"""Memory leak and crash recovery checks that take too long for the test suite."""

import argparse
import random
import subprocess
import tempfile
import time
from pathlib import Path

import av
import psutil
import vapoursynth as vs
from run import SVSR_COMMAND, TEMP_DIRECTORY, encode_input_video, get_demo_frame

from vs_svsr.geometry import Size
from vs_svsr.training.state import TrainerState

KILL_COUNT = 20


def get_resident_megabytes():
    """Return this process's resident memory."""
    return round(psutil.Process().memory_info().rss / 1e6)


def build_upscaled_clip(loop_count=1):
    """Return 20 small frames, repeated `loop_count` times and upscaled by 2."""
    eyes = vs.core.svsr.Split(vs.core.bs.VideoSource(encode_input_video(Size(32, 24), 8, 24))[:20])
    # Looping after the source excludes VapourSynth's own cache, which may grow, from the measurement.
    return vs.core.svsr.Join(*vs.core.svsr.TransSVSR(*(eye * loop_count for eye in eyes), 2, "fast"))


def measure_memory_over_frames():
    """Print the resident memory at three points of a clip of 20,000 frames."""
    start_time = time.perf_counter()
    for n, _ in enumerate(build_upscaled_clip(1000).frames(), 1):
        if n in (200, 2000, 20000):
            print(f"frame {n}: {get_resident_megabytes()} MB after {time.perf_counter() - start_time:.0f} s")


def measure_memory_over_reloads():
    """Print the resident memory after the graph has been built 20 and 200 times."""
    for n in range(1, 201):
        build_upscaled_clip().get_frame(n % 20)
        if n in (20, 200):
            print(f"reload {n}: {get_resident_megabytes()} MB")


def run_with_kills(command, directory, pattern):
    """Kill `command` `KILL_COUNT` times, and then run it to completion.

    Each kill comes at a random time after the command writes a file in `directory` that matches the glob `pattern`.
    """

    def list_file_versions():
        return {(path, path.stat().st_mtime_ns) for path in directory.glob(pattern)}

    rng = random.Random(0)
    for _ in range(KILL_COUNT):
        old_versions = list_file_versions()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            while process.poll() is None and list_file_versions() <= old_versions:
                time.sleep(0.02)
            time.sleep(rng.uniform(0, 0.4))
            assert process.poll() is None, f"the command exited with status {process.returncode} before it was killed"
            process.kill()
    subprocess.run(command, check=True, capture_output=True)


def decode_frames(path):
    """Return the samples of each video frame in `path`, as bytes."""
    with av.open(path) as container:
        return [frame.to_ndarray().tobytes() for frame in container.decode(video=0)]


def check_upscale_after_kills():
    """Assert that a repeatedly killed `svsr upscale` is bit-exact with an uninterrupted one, and leaves no files."""
    directory = Path(tempfile.mkdtemp(dir=TEMP_DIRECTORY.name))
    input_video = encode_input_video(Size(96, 54), 8, 500)
    command = [*SVSR_COMMAND, "upscale", "--model=fast", "--encoder=ffv1", "--segment=5", input_video]
    subprocess.run([*command, directory / "expected.mkv"], check=True, capture_output=True)
    run_with_kills([*command, directory / "actual.mkv"], directory, ".svsr-*/[0-9]*.mkv")
    assert decode_frames(directory / "actual.mkv") == decode_frames(directory / "expected.mkv")
    assert len(list(directory.iterdir())) == 2
    print(f"svsr upscale: bit-exact after {KILL_COUNT} kills")


def check_training_after_kills():
    """Assert that a repeatedly killed `svsr train` runs each step exactly once."""
    step_count = 70
    directory = Path(tempfile.mkdtemp(dir=TEMP_DIRECTORY.name))
    get_demo_frame(0).resize((480, 136)).save(directory / "photo.png")
    options = "--start=fast", "--patch=16x16", "--pairs=2", "--scale=2", f"--steps={step_count}", "--save-every=0"
    command = [*SVSR_COMMAND, "train", directory / "photo.png", "-o", directory, *options]
    run_with_kills(command, directory, "state.safetensors")
    state, tensors = TrainerState.load(directory / "state.safetensors")
    assert [row["step"] for row in state.history] == list(range(1, step_count + 1))
    assert tensors["optimiser/0.0.step"] == step_count
    print(f"svsr train: each step ran exactly once after {KILL_COUNT} kills")


CHECKS = {
    "frames": measure_memory_over_frames,
    "reloads": measure_memory_over_reloads,
    "upscale_kills": check_upscale_after_kills,
    "train_kills": check_training_after_kills,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", choices=list(CHECKS), help="default: all")
    for name in parser.parse_args().checks or CHECKS:
        CHECKS[name]()
