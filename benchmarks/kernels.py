"""Measures the CPU time that each Numba kernel saves over its torch form, as a fraction of a pair's time.

One engine has every kernel, and each of the others lacks one. They take turns on one thread, in fp32, on YUV420P8. Only
the step that differs is compared, since noise in the time of a full pair would hide a small saving.
"""

import argparse
import json
import time
from collections import Counter
from contextlib import ExitStack, nullcontext
from itertools import count
from unittest import mock

import numpy as np
import torch
from stages import make_random_pair

from vs_svsr.cli.arguments import parse_size
from vs_svsr.engine import color
from vs_svsr.engine.backends.cpu import backend as cpu_backend
from vs_svsr.engine.backends.cpu import color as cpu_color
from vs_svsr.engine.backends.cpu.attention import FusedAttention
from vs_svsr.engine.backends.cpu.winograd import WinogradConv
from vs_svsr.engine.engine import Engine, get_backend
from vs_svsr.geometry import Size
from vs_svsr.networks.attention import Attention

WARMUP_PAIRS = 1
DISABLING_PATCHES = {
    "winograd": mock.patch.object(WinogradConv, "is_supported", lambda conv: False),
    "attention": mock.patch.object(cpu_backend, "Attention", type("UnusedModule", (), {})),
    "shuffle": mock.patch.object(cpu_color, "shuffle_residual", color.shuffle_residual),
    "quantize": mock.patch.object(cpu_color, "quantize_rows", color.quantize_rows),
}
STEP_FUNCTIONS = {
    "winograd": [(WinogradConv, "forward"), (cpu_backend.PackedConv, "forward")],
    "attention": [(FusedAttention, "forward"), (Attention, "forward")],
    "shuffle": [(cpu_color, "shuffle_residual")],
    "quantize": [(cpu_color, "quantize_rows")],
}


def add_timer(function, durations, key):
    """Return `function`, wrapped to add its CPU seconds to `durations[key]`."""

    def run_timed(*arguments, **keywords):
        start_time = time.process_time()
        result = function(*arguments, **keywords)
        durations[key] += time.process_time() - start_time
        return result

    return run_timed


def iter_pair_durations(disabled_kernel, model, size, scale):
    """Upscale consecutive pairs without `disabled_kernel`. Yield the CPU seconds of each pair and of its steps."""
    rng = np.random.default_rng(0)
    target = make_random_pair(size.scale_by(scale), rng)
    disabling_patch = DISABLING_PATCHES.get(disabled_kernel, nullcontext())
    get_backend.cache_clear()  # networks are cached by backend
    with disabling_patch:
        engine = Engine("TransSVSR", size, scale=scale, model=[model], device="cpu", precision="fp32")
    for first_index in count():
        durations = Counter()
        with disabling_patch, ExitStack() as timers:
            for step, functions in STEP_FUNCTIONS.items():
                for owner, name in functions:
                    timed_function = add_timer(getattr(owner, name), durations, step)
                    timers.enter_context(mock.patch.object(owner, name, timed_function))
            window = range(first_index, first_index + 2 * engine.radius + 1)
            start_time = time.process_time()
            engine.submit(window, lambda n: make_random_pair(size, rng), target)()
            durations["pair"] = time.process_time() - start_time
        yield durations


def measure_savings(model, size, scale, pair_count):
    """Return the median CPU seconds of a pair, and the median saving of each kernel as a fraction of it."""
    runs = {kernel: iter_pair_durations(kernel, model, size, scale) for kernel in [None, *DISABLING_PATCHES]}
    rounds = [{kernel: next(run) for kernel, run in runs.items()} for _ in range(WARMUP_PAIRS + pair_count)]
    timed_rounds = rounds[WARMUP_PAIRS:]
    pair_seconds = np.median([durations[None]["pair"] for durations in timed_rounds])
    metrics = {"CPU seconds per pair": round(pair_seconds, 3)}
    for kernel in DISABLING_PATCHES:
        savings = [durations[kernel][kernel] - durations[None][kernel] for durations in timed_rounds]
        metrics[kernel] = round(np.median(savings) / pair_seconds, 3)
    return metrics


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=["fast", "default"])
    parser.add_argument("--size", type=parse_size, default=Size(426, 240), help="of one input eye")
    parser.add_argument("--scale", type=int, default=4)
    parser.add_argument("--pairs", type=int, default=7, help="the number of timed pairs")
    options = parser.parse_args()
    torch.set_num_threads(1)
    for model in options.models:
        metrics = measure_savings(model, options.size, options.scale, options.pairs)
        print(json.dumps({"upscaler": model, **metrics}), flush=True)
