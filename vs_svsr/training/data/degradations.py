"""Degradations from ground truth to low-resolution input: downscaling kernels, and 4:2:0 compression with x264."""

from collections.abc import Callable
from fractions import Fraction

import av
import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from torch import Tensor

from vs_svsr.color_matrices import BT709
from vs_svsr.geometry import Size

RGB_TO_YUV = np.diag([219, 224, 224]) @ np.array(BT709)
"""From RGB in 0..1 to 8-bit limited range, without the offsets."""
LUMA_OFFSET = 16
CHROMA_OFFSET = 128

type Kernel = Callable[[Tensor], Tensor]
"""Maps non-negative distances, in low-resolution pixels, to unnormalized weights."""


def evaluate_catmull_rom(x: Tensor) -> Tensor:
    """Evaluate the Catmull–Rom kernel, which is "bicubic" in the papers, MATLAB and Pillow."""
    weights = torch.where(x < 1, (1.5 * x - 2.5) * x * x + 1, ((-0.5 * x + 2.5) * x - 4) * x + 2)
    return weights.masked_fill(x >= 2, 0)


def evaluate_lanczos3(x: Tensor) -> Tensor:
    """Evaluate the Lanczos kernel with three lobes."""
    return (x.sinc() * (x / 3).sinc()).masked_fill(x >= 3, 0)


def make_triangle_kernel(scale: int, radius: float = 1) -> Kernel:
    """Return a bilinear kernel whose `radius` is in high-resolution pixels. A radius of 1 has no antialiasing."""
    return lambda x: (1 - x * scale / radius).relu()


def make_gaussian_kernel(sigma: float) -> Kernel:
    """Return a Gaussian kernel whose `sigma` is in low-resolution pixels."""
    return lambda x: (-0.5 * (x / sigma) ** 2).exp()


def sample_kernel(rng: Generator, scale: int) -> Kernel:
    """Return a random kernel for downscaling by `scale`."""
    blur_fraction = rng.random()
    choices: list[tuple[float, Kernel]] = [
        (0.66, evaluate_catmull_rom),
        (0.18, make_triangle_kernel(scale)),
        (0.08, make_triangle_kernel(scale, radius=1 + blur_fraction * (scale - 1))),
        (0.05, evaluate_lanczos3),
        (0.03, make_gaussian_kernel(sigma=0.25 + 0.25 * blur_fraction)),
    ]
    _, kernel = choices[rng.choice(len(choices), p=[probability for probability, _ in choices])]
    return kernel


def build_resampling_matrix(input_length: int, output_length: int, kernel: Kernel, device: torch.device) -> Tensor:
    """Return the weights, (output_length, input_length), that resize one axis. Downscaling widens `kernel` to match."""
    input_centers = torch.arange(input_length, device=device) + 0.5
    output_centers = torch.arange(output_length, device=device) + 0.5
    distances = (input_centers * (output_length / input_length) - output_centers[:, None]).abs()
    weights = kernel(distances * min(input_length / output_length, 1))
    return weights / weights.sum(1, keepdim=True)


def resample_frames(frames: Tensor, size: Size, kernel: Kernel = evaluate_catmull_rom) -> Tensor:
    """Resize `frames`, (..., h, w) in 0..1, to `size` with `kernel`, and quantize to 8 bits."""
    vertical = build_resampling_matrix(frames.shape[-2], size.height, kernel, frames.device)
    horizontal = build_resampling_matrix(frames.shape[-1], size.width, kernel, frames.device)
    resized = vertical @ (frames @ horizontal.T)
    return (resized * 255).round_().clamp_(0, 255) / 255


def compress_randomly(rng: Generator, frames: Tensor, min_crf: int, max_crf: int) -> Tensor:
    """Apply `compress_frames` with a random number of B-frames, and a CRF from `min_crf` to `max_crf` inclusive."""
    crf = rng.integers(min_crf, max_crf + 1)
    return compress_frames(frames, crf=str(crf), bf=str(rng.choice([0, 1, 3, 3])), preset="fast")


def compress_frames(frames: Tensor, **x264_options: str) -> Tensor:
    """Encode `frames` in 4:2:0 with the eyes side by side, and return them decoded.

    `frames` is RGB in 0..1 with shape (time, eye, 3, h, w), where h and the packed width are even.
    """
    frame_count, eye_count, _, height, width = frames.shape
    packed_width = eye_count * width
    yuv = torch.einsum("pc,techw->tphew", frames.new_tensor(RGB_TO_YUV), frames).flatten(3)
    chroma = F.interpolate(yuv[:, 1:], scale_factor=0.5, mode="bicubic", antialias=True)
    planes = torch.cat([yuv[:, 0].flatten(1) + LUMA_OFFSET, chroma.flatten(1) + CHROMA_OFFSET], 1)
    planes = planes.round().clamp(0, 255).byte().view(frame_count, -1, packed_width)

    planes = frames.new_tensor(_encode_and_decode(planes.cpu().numpy(), Size(packed_width, height), x264_options))

    chroma = planes[:, height:].reshape(frame_count, 2, height // 2, -1) - CHROMA_OFFSET
    chroma = F.interpolate(chroma, scale_factor=2, mode="bicubic")
    yuv = torch.cat([planes[:, None, :height] - LUMA_OFFSET, chroma], 1).view(frame_count, 3, height, eye_count, width)
    return torch.einsum("cp,tphew->techw", yuv.new_tensor(np.linalg.inv(RGB_TO_YUV)), yuv).clamp(0, 1)


def _encode_and_decode(planes: np.ndarray, size: Size, x264_options: dict[str, str]) -> np.ndarray:
    """Return `planes`, 8-bit yuv420p with shape (time, 1.5 × height, width), after a round trip through x264."""
    encoder = av.CodecContext.create("libx264", "w")
    encoder.width, encoder.height = size
    encoder.pix_fmt = "yuv420p"
    encoder.time_base = Fraction(1, 24)
    encoder.options = dict(x264_options)
    decoder = av.CodecContext.create("h264", "r")
    encoder.thread_count = decoder.thread_count = 1

    # None flushes a codec.
    video_frames = [av.VideoFrame.from_ndarray(frame_planes, "yuv420p") for frame_planes in planes]
    packets = [packet for frame in [*video_frames, None] for packet in encoder.encode(frame)]
    return np.stack([frame.to_ndarray() for packet in [*packets, None] for frame in decoder.decode(packet)])
