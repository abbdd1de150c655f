"""Measuring a device's accuracy against the CPU, and its throughput, on the demo clip."""

import time
from functools import cache

import numpy as np
import vapoursynth as vs
from PIL import Image

from vs_svsr.geometry import Size
from vs_svsr.jobs import demo
from vs_svsr.media.arrays import array_to_clip, clips_to_array
from vs_svsr.plugin.dispatch import FILTERS
from vs_svsr.plugin.packing import Join, Split

FRAME_COUNT, SCALE = 5, 2
ACCURACY_SIZE, THROUGHPUT_SIZE = Size(160, 90), Size(960, 540)  # of one eye
WARMUP_PAIRS, MIN_TIMED_PAIRS, TIMED_SECONDS = 8, 8, 1.0


@cache
def _draw_frames() -> list[Image.Image]:
    return [demo.draw_demo_frame(n) for n in range(FRAME_COUNT)]


def _build_source(size: Size) -> tuple[vs.VideoNode, vs.VideoNode]:
    """Both eyes in YUV 4:2:0, with every frame cached so that timing excludes the source."""
    frames = _draw_frames()
    rgb = array_to_clip(lambda n: np.asarray(frames[n]).transpose(2, 0, 1), FRAME_COUNT)
    eyes = Split(rgb.resize.Bicubic(2 * size.width, size.height, vs.YUV420P8, matrix_s="709"))
    for eye in eyes:
        eye.std.SetVideoCache(mode=1, fixedsize=1, maxsize=FRAME_COUNT)
    return eyes


def measure_psnr(filter_name: str, model: str, device: str, precision: str) -> float:
    """PSNR in dB of a pair upscaled on `device` in `precision`, against the CPU's in fp32. It is NaN for NaN output."""
    eyes = _build_source(ACCURACY_SIZE)

    def upscale_center_pair(device: str, precision: str) -> np.ndarray:
        upscaled = FILTERS[filter_name](*eyes, SCALE, model=model, device=device, precision=precision, format=vs.RGBS)
        return clips_to_array(Join(*upscaled)[FRAME_COUNT // 2]).astype(np.float64)

    mse = np.mean((upscale_center_pair(device, precision) - upscale_center_pair("cpu", "fp32")) ** 2)
    return float(-10 * np.log10(mse + 1e-20))


def measure_throughput(filter_name: str, model: str, device: str, precision: str) -> float:
    """Pairs a second from clip to clip, at `THROUGHPUT_SIZE` and `SCALE`."""
    looped = [(eye + eye[1:-1].std.Reverse()) * 1000 for eye in _build_source(THROUGHPUT_SIZE)]
    clip = Join(*FILTERS[filter_name](*looped, SCALE, model=model, device=device, precision=precision))
    timestamps = []
    for _ in clip.frames(prefetch=4, backlog=8, close=True):
        timestamps.append(time.perf_counter())
        timed = timestamps[WARMUP_PAIRS:]
        if len(timed) > MIN_TIMED_PAIRS and timed[-1] - timed[0] > TIMED_SECONDS:
            break
    return (len(timed) - 1) / (timed[-1] - timed[0])
