"""Profiles the inference of one pair, and measures the convolution throughput that bounds it on the same device."""

import time
from collections import Counter
from unittest import mock

import numpy as np
import torch
import torch.nn.functional as F
from torch.profiler import DeviceType, record_function
from torch.utils.flop_counter import FlopCounterMode

from vs_svsr.engine import devices, models
from vs_svsr.engine.backends.cpu.winograd import WinogradConv
from vs_svsr.engine.backends.cuda.launcher import parse_kernel_signatures
from vs_svsr.engine.engine import Engine, Slot
from vs_svsr.engine.frame import ColorFormat, PlanarFrame
from vs_svsr.geometry import Size
from vs_svsr.networks import checkpoint

# An operator belongs to the first category that has a substring of its name.
CATEGORIES = {
    "convolutions": ("conv", "fprop"),
    "transfers": ("Memcpy HtoD", "Memcpy DtoH"),
    "warping and resampling": ("embedding_bag", "grid_sampler", "upsample", "index_select"),
    "attention products": ("mm", "attention", "softmax"),
    "copies": ("copy_", "cat", "fill_"),
    "other Numba kernels and Python": ("outside torch",),
}
CUPY_KERNEL_PREFIXES = tuple(f"void {name}<" for name in parse_kernel_signatures())
YUV420P8 = ColorFormat("yuv", 8, full_range=False, subsampling=(2, 2))


def measure_convolution_flops(device, precision):
    """Return the FLOP/s of torch's 64-channel 3×3 convolution, at an input size that suits `device`."""
    dtype = devices.PRECISIONS[devices.choose_precision(precision, device)]
    size = Size(480, 64) if device.type == "cpu" else Size(960, 540)
    x = torch.randn(2, 64, *size.shape).to(device, dtype, memory_format=torch.channels_last)
    weight = torch.randn(64, 64, 3, 3).to(device, dtype, memory_format=torch.channels_last)

    def measure_seconds(repeat_count=20):
        start_time = time.perf_counter()
        results = [F.conv2d(x, weight, padding=1)[0, 0, 0, 0].clone() for _ in range(repeat_count)]
        results[-1].item()  # waits for the device
        return (time.perf_counter() - start_time) / repeat_count

    return 2 * 9 * 64 * x.numel() / min(measure_seconds() for _ in range(5))


@torch.no_grad()
def count_flops_per_pixel(filter_name, model, scale):
    """Return the FLOPs per input pixel of one eye in sequential playback, where windows share features and flows."""
    network = checkpoint.load_checkpoint(models.resolve_model_path(model, filter_name))
    *frames, newest = torch.rand(2 * network.radius + 2, 2, 3, 64, 64)
    window = [network.extract_frame_features(frame) for frame in frames]
    network.predict_residual(window, scale).materialize()
    with FlopCounterMode(display=False) as counter:
        network.predict_residual([*window[1:], network.extract_frame_features(newest)], scale).materialize()
    return counter.get_total_flops() / (2 * 64 * 64)


def make_random_pair(size, rng):
    """Return a stereo frame of YUV420P8 noise, whose eyes have `size`."""
    chroma_shape = size.height // 2, size.width // 2
    shapes = size.shape, chroma_shape, chroma_shape
    return [
        PlanarFrame([rng.integers(256, size=shape, dtype=np.uint8) for shape in shapes], YUV420P8) for _ in range(2)
    ]


def categorize_operator(name):
    """Return the key of CATEGORIES for the profiler event called `name`, or "other"."""
    for category, substrings in CATEGORIES.items():
        if any(substring in name for substring in substrings):
            return category
    return "other"


def profile_time_fractions(filter_name, model, size, scale, device):
    """Return the fraction of one pair's inference time in each category of operator, for eyes of `size`."""
    size = Size(*size)
    rng = np.random.default_rng(0)
    engine = Engine(filter_name, size, scale=scale, model=[model], device=str(device))
    slots = [Slot(make_random_pair(size, rng)) for _ in range(2 * engine.radius + 2)]
    target = make_random_pair(size.scale_by(scale), rng)

    def infer_pair(window):
        wait_for_download = engine._infer_with_oom_retry(window, target)
        wait_for_download()

    def profile_second_pair():
        infer_pair(slots[:-1])
        with (
            mock.patch.object(WinogradConv, "forward", record_function("winograd_conv")(WinogradConv.forward)),
            torch.profiler.profile() as profiler,
            record_function("outside torch"),
        ):
            infer_pair(slots[1:])
        return profiler.key_averages()

    with torch.profiler.profile():  # the profiler must first start on the main thread
        pass
    durations = Counter()
    for event in engine.backend.submit(profile_second_pair, parallel=True).result():
        category = "CuPy kernels" if event.key.startswith(CUPY_KERNEL_PREFIXES) else categorize_operator(event.key)
        if device.type == "cpu":
            durations[category] += event.self_cpu_time_total
        elif event.device_type == DeviceType.CUDA and not event.is_user_annotation:
            durations[category] += event.self_device_time_total
    return {category: round(duration / durations.total(), 2) for category, duration in durations.most_common()}
