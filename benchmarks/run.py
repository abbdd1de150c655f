"""Time the filters, the command and the peers on the same clips, for both eyes, from YUV to YUV.

Prints one JSON object for each measurement. With no options it runs every case, which takes hours on a CPU.
The vs-mlrt peers need the `benchmark` extra, and `mlrt-trt` also the `benchmark-tensorrt` extra.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import cache
from itertools import product
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import av
import psutil
import stages
from case import BUNDLED_UPSCALERS, TAIL_PAIRS, WARMUP_PAIRS
from peers import PEERS, is_peer_available, list_peer_options

from vs_svsr.cli.arguments import parse_size
from vs_svsr.engine.devices import choose_device, choose_precision
from vs_svsr.geometry import Size
from vs_svsr.jobs.demo import draw_demo_frame

CASE_SCRIPT = Path(__file__).with_name("case.py")
HOST_SCRIPT = Path(__file__).with_name("host.py")
TEMP_DIRECTORY = tempfile.TemporaryDirectory()
SVSR_COMMAND = sys.executable, "-m", "vs_svsr"
PEER_FLOPS_PER_PIXEL = 1e6  # an estimate, used only to choose a clip's length
HOST_EYE_SIZE = Size(960, 540)  # 4K at ×4
DEFAULT_EYE_SIZES = [Size(320, 180), Size(960, 540), Size(1920, 1080), Size(714, 402)]

get_demo_frame = cache(draw_demo_frame)


class ProcessResult(NamedTuple):
    """A finished process's standard output, wall time, and peak resident memory including its children."""

    stdout: str
    seconds: float
    peak_gb: float


@cache
def encode_input_video(eye_size, bit_depth, frame_count):
    """Encode the demo scene, looping forward and backward, as full side-by-side 4:2:0. Return the file's path."""
    path = Path(TEMP_DIRECTORY.name, f"{eye_size.width}x{eye_size.height}-{bit_depth}-{frame_count}_fsbs.mkv")
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 24, {"crf": "16", "preset": "veryfast"})
        stream.cctx.width = 2 * eye_size.width
        stream.cctx.height = eye_size.height
        stream.cctx.pix_fmt = "yuv420p" if bit_depth == 8 else "yuv420p10le"
        for n in range(frame_count):
            container.mux(stream.encode(av.VideoFrame.from_image(get_demo_frame(abs(n % 24 - 12)))))
        container.mux(stream.encode())
    return str(path)


def run_process(*command):
    """Run `command` and return its `ProcessResult`. Raise `SubprocessError` with its stderr if it fails."""
    start_time = time.perf_counter()
    peak_bytes = 0
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        process = psutil.Popen([str(argument) for argument in command], stdout=stdout, stderr=stderr)
        while process.poll() is None:
            with suppress(psutil.Error):
                resident_bytes = sum(member.memory_info().rss for member in [process, *process.children()])
                peak_bytes = max(peak_bytes, resident_bytes)
            time.sleep(0.03)
        seconds = time.perf_counter() - start_time
        if process.returncode:
            stderr.seek(0)
            raise subprocess.SubprocessError(stderr.read())
        stdout.seek(0)
        return ProcessResult(stdout.read(), seconds, peak_bytes / 1e9)


def measure_core(case):
    """Return the metrics of case.py, which calls `core.svsr` directly, and its peak memory."""
    result = run_process(sys.executable, CASE_SCRIPT, json.dumps(case))
    return json.loads(result.stdout) | {"peak GB": result.peak_gb}


def build_command(interface, case):
    """Return the command line that runs `case` through `interface`, which is "vspipe" or "command"."""
    if interface == "vspipe":
        return ["vspipe", "-a", f"case={json.dumps(case)}", CASE_SCRIPT, "--"]
    filter_name, model = BUNDLED_UPSCALERS[case["upscaler"]]
    options = [f"--filter={filter_name}", f"--model={model}", "--preset=ultrafast", "--overwrite"]
    options += [f"--{name}={case[name]}" for name in ("scale", "device", "precision")]
    return [*SVSR_COMMAND, "upscale", case["file"], Path(TEMP_DIRECTORY.name, "out.mkv"), *options]


def measure_program(interface, case, short_file, extra_pair_count):
    """Return the throughput over the pairs that `case`'s file has beyond `short_file`, which excludes startup."""
    short_run = run_process(*build_command(interface, case | {"file": short_file}))
    long_run = run_process(*build_command(interface, case))
    return {"pairs/s": extra_pair_count / (long_run.seconds - short_run.seconds), "peak GB": long_run.peak_gb}


def measure_throughputs(options, device):
    """Yield the throughput of each combination of size, scale, bit depth, upscaler and interface."""
    precision = choose_precision(options.precision, device)
    convolution_flops = stages.measure_convolution_flops(device, precision)
    yield {"measurement": "bare convolutions", "GFLOP/s": convolution_flops / 1e9}
    for size, scale, bits, upscaler in product(options.sizes, options.scales, options.bits, options.upscalers):
        if upscaler in PEERS:
            flops_per_pixel = PEER_FLOPS_PER_PIXEL
        else:
            flops_per_pixel = stages.count_flops_per_pixel(*BUNDLED_UPSCALERS[upscaler], scale)
        ideal_pair_seconds = 2 * size.pixel_count * flops_per_pixel / convolution_flops
        expected_pair_count = options.seconds / (2 * ideal_pair_seconds)
        pair_count = options.pairs or min(max(4 * round(expected_pair_count / 4), 4), 400)
        case = {
            "file": encode_input_video(size, bits, options.warmup + pair_count + TAIL_PAIRS),
            "upscaler": upscaler,
            "scale": scale,
            "device": str(device),
            "precision": precision,
            "gpu_memory_gb": options.card,
        }
        label = {"upscaler": upscaler, "size": f"{size.width}x{size.height}", "scale": scale, "bits": bits}
        if upscaler in PEERS:
            yield measure_peer(case, label, device, options)
            continue
        for interface in options.through:
            if interface == "core":
                metrics = measure_core(case | {"warmup_pairs": options.warmup})
            else:
                short_file = encode_input_video(size, bits, options.warmup + TAIL_PAIRS)
                metrics = measure_program(interface, case, short_file, pair_count)
            efficiency = metrics["pairs/s"] * ideal_pair_seconds
            yield {"measurement": interface, **label, **metrics, "relative to bare convolutions": efficiency}


def measure_peer(case, label, device, options):
    """Return a peer's throughput with the fastest of `options.settings`, or else of its own option sets."""
    name = case["upscaler"]
    if not is_peer_available(name, device):
        return {"measurement": f"skipped: not installed, or does not run on {device.type}", **label}
    rows = []
    for peer_options in options.settings or list_peer_options(name, device):
        metrics = measure_core(case | {"peer_options": peer_options, "warmup_pairs": options.warmup})
        print(f"{name} with {json.dumps(peer_options)}: {metrics['pairs/s']:.3g} pairs/s", file=sys.stderr)
        rows.append({"measurement": "core", **label, **peer_options, **metrics})
    return max(rows, key=lambda row: row["pairs/s"])


def measure_host(options, device):
    """Yield the throughput at 4K output with the network replaced by copies, for each bit depth."""
    for bits in options.bits:
        file = encode_input_video(HOST_EYE_SIZE, bits, 24)
        result = run_process(sys.executable, HOST_SCRIPT, file, options.seconds)
        yield {"measurement": "host", "bits": bits, **json.loads(result.stdout), "peak GB": result.peak_gb}


def measure_latencies(options, device):
    """Yield the first-frame and seek latencies, without and with cached kernels, and the startup times."""
    for upscaler in BUNDLED_UPSCALERS.keys() & options.upscalers:
        file = encode_input_video(Size(320, 180), 8, 16)
        case = {"file": file, "upscaler": upscaler, "scale": 4, "device": str(device), "latency": True}
        with mock.patch.dict(os.environ, NUMBA_CACHE_DIR=str(Path(TEMP_DIRECTORY.name, f"numba-{upscaler}"))):
            for measurement in "latency with kernel compilation", "latency":
                yield {"measurement": measurement, "upscaler": upscaler, **measure_core(case)}
    script = "import time, vapoursynth as vs; t = time.perf_counter(); vs.core.std; print(time.perf_counter() - t)"
    yield {"measurement": "core startup", "seconds": float(run_process(sys.executable, "-c", script).stdout)}
    yield {"measurement": "svsr --help", "seconds": run_process(*SVSR_COMMAND, "--help").seconds}


def measure_profiles(options, device):
    """Yield the fraction of a pair's time in each category of operator, at the first size and ×4."""
    for upscaler in BUNDLED_UPSCALERS.keys() & options.upscalers:
        fractions = stages.profile_time_fractions(*BUNDLED_UPSCALERS[upscaler], options.sizes[0], 4, device)
        yield {"measurement": "time fractions", "upscaler": upscaler, **fractions}


def measure_training(options, device):
    """Yield the time of one training step, and of one evaluation."""
    from vs_svsr.training.state import TrainerState

    step_count = 8
    photo_directory = Path(TEMP_DIRECTORY.name, "photos")
    photo_directory.mkdir()
    get_demo_frame(0).crop((0, 100, 384, 484)).save(photo_directory / "street.jpg")
    for model in {"fast", "default"} & set(options.upscalers):
        output_directory = Path(TEMP_DIRECTORY.name, model)
        train_options = "-o", output_directory, "--start", model, "--steps", step_count, "--device", device
        run_process(*SVSR_COMMAND, "train", photo_directory, *train_options)
        state, _ = TrainerState.load(output_directory / "state.safetensors")
        yield {"measurement": "training step", "upscaler": model, "seconds": state.seconds / step_count}
        file = encode_input_video(Size(960, 540), 8, 7)
        seconds = run_process(*SVSR_COMMAND, "eval", file, "--model", model, "--device", device).seconds
        yield {"measurement": "svsr eval, seven 960x540 pairs", "upscaler": model, "seconds": seconds}


PARTS = {
    "rates": measure_throughputs,
    "host": measure_host,
    "latencies": measure_latencies,
    "profiles": measure_profiles,
    "training": measure_training,
}


def parse_options():
    """Parse the command line. Each list option defaults to all of its choices."""
    parser = argparse.ArgumentParser(description=__doc__)
    choices_by_flag = {
        "--parts": list(PARTS),
        "--upscalers": [*BUNDLED_UPSCALERS, *PEERS],
        "--through": ["core", "vspipe", "command"],
    }
    for flag, choices in choices_by_flag.items():
        parser.add_argument(flag, nargs="+", choices=choices, default=choices)
    parser.add_argument("--sizes", nargs="+", type=parse_size, default=DEFAULT_EYE_SIZES, help="of one input eye")
    parser.add_argument("--scales", nargs="+", type=int, default=[2, 4])
    parser.add_argument("--bits", nargs="+", type=int, choices=[8, 10], default=[8, 10])
    parser.add_argument("--seconds", type=float, default=10, help="the approximate duration of each timing")
    parser.add_argument("--pairs", type=int, help="the number of timed pairs, in place of --seconds")
    parser.add_argument("--warmup", type=int, default=WARMUP_PAIRS, help="the untimed pairs before them, at least 1")
    parser.add_argument("--settings", nargs="+", type=json.loads, help="the peers' options as JSON (default: try all)")
    parser.add_argument("--card", type=float, metavar="GB", help="emulate a GPU with this much memory")
    parser.add_argument("--device")
    parser.add_argument("--precision", help="for the throughput of both the bundled models and the peers")
    return parser.parse_args()


if __name__ == "__main__":
    options = parse_options()
    for part in options.parts:
        for row in PARTS[part](options, choose_device(options.device)):
            rounded = {key: float(f"{value:.3g}") if isinstance(value, float) else value for key, value in row.items()}
            print(json.dumps(rounded), flush=True)
