"""Measures how many pairs per second the host could exchange with an infinitely fast GPU, at ×4.

`python host.py FILE SECONDS` loops the side-by-side video FILE from memory, and prints the metrics as JSON. The network
is replaced by the copies that the CUDA backend makes on the host, to and from its staging buffers. The graph, scene
detection, the ring buffer and `Join` are the real ones.
"""

import json
import sys
import time
from functools import cache
from itertools import cycle
from unittest import mock

import numpy as np
import vapoursynth as vs

from vs_svsr.engine.engine import Engine

SCALE = 4
STAGING_BUFFER_COUNT = 4  # cycled, since a buffer that a GPU has just written is not in the CPU's cache
WARMUP_PAIRS = 150  # VapourSynth's caches and its pool of frames grow at first
LOOP_COUNT = 100_000


@cache
def get_staging_buffer(shape, dtype, plane_index, buffer_index):
    """Return the reusable array for one of a pair's planes. Every sample is 128."""
    return np.full(shape, 128, dtype)


def list_planes(stereo_frame):
    """Return the planes of both eyes."""
    return [plane for frame in stereo_frame for plane in frame.planes]


def replace_network_with_copies():
    """Return a context in which `Engine` only copies its input frames, and copies staging buffers to its output."""
    buffer_indices = cycle(range(STAGING_BUFFER_COUNT))

    def copy_input(engine, source):
        return [plane.copy() for plane in list_planes(source)]

    def start_download(engine, window, target):
        buffer_index = next(buffer_indices)

        def wait_for_download():
            for plane_index, plane in enumerate(list_planes(target)):
                np.copyto(plane, get_staging_buffer(plane.shape, plane.dtype, plane_index, buffer_index))

        return wait_for_download

    return mock.patch.multiple(Engine, _encode_frame=copy_input, _infer_frame=start_download)


def build_graph(file):
    """Return the upscaled loop of `file`, whose frames are decoded only once."""
    eyes = vs.core.svsr.Split(vs.core.bs.VideoSource(file))
    for eye in eyes:
        eye.std.SetVideoCache(mode=1, fixedsize=1, maxsize=len(eye))
    return vs.core.svsr.Join(*vs.core.svsr.TransSVSR(*(eye * LOOP_COUNT for eye in eyes), SCALE, "fast", "cpu"))


def measure_throughput(clip, seconds):
    """Return the pairs per second and the CPU time per pair, over about `seconds` after the warmup."""
    frames = clip.frames(close=True)
    for _ in range(WARMUP_PAIRS):
        next(frames)
    start_time = time.perf_counter()
    start_cpu_time = time.process_time()
    pair_count = 0
    while time.perf_counter() - start_time < seconds:
        next(frames)
        pair_count += 1
    metrics = {
        "pairs/s": pair_count / (time.perf_counter() - start_time),
        "CPU ms per pair": 1000 * (time.process_time() - start_cpu_time) / pair_count,
    }
    frames.close()
    return metrics


def measure_copy_milliseconds(clip, repeat_count=16):
    """Return the CPU time of one copy of a frame of `clip`, which shows the memory bandwidth that bounds the host."""
    byte_count = sum(plane.nbytes for plane in clip.get_frame(0))
    sources, targets = np.ones((2, STAGING_BUFFER_COUNT, byte_count), np.uint8)
    start_cpu_time = time.thread_time()
    for index in range(repeat_count):
        np.copyto(targets[index % STAGING_BUFFER_COUNT], sources[index % STAGING_BUFFER_COUNT])
    return 1000 * (time.thread_time() - start_cpu_time) / repeat_count


if __name__ == "__main__":
    with replace_network_with_copies():
        clip = build_graph(sys.argv[1])
        copy_milliseconds = measure_copy_milliseconds(clip)
        metrics = measure_throughput(clip, float(sys.argv[2]))
    print(json.dumps(metrics | {"CPU ms per copy": copy_milliseconds}))
