"""A random model of the artifacts of cameras and mastering.

It applies to the ground truth as well as the input, so the network learns to preserve these artifacts. Most of them
do not move with the scene, which also trains the network to limit the weight of neighboring frames.

`frames` is always RGB with shape (time, eye, 3, h, w), and each effect returns that shape.
"""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from torch import Tensor

from vs_svsr.color_matrices import BT709
from vs_svsr.geometry import Size
from vs_svsr.training.data.degradations import resample_frames
from vs_svsr.training.data.sample import sample_log_uniform, to_float_tensor

VERTICAL_DIM = -2
HORIZONTAL_DIM = -1


def simulate_camera(rng: Generator, frames: Tensor, scale: int) -> Tensor:
    """Return `frames` with a random subset of the effects, clamped to 0..1. They will be downscaled by `scale`."""
    frames = jitter_exposure(rng, frames)
    if rng.random() < 0.45:
        frames += generate_grain(rng, frames, scale)
    if rng.random() < 0.35:
        frames = simulate_demosaicing(rng, frames.clamp_(0, 1))
    if rng.random() < 0.06:
        frames = simulate_interlacing(rng, frames)
    if rng.random() < 0.3:
        frames = sharpen_edges(rng, frames.clamp_(0, 1))
    if scale == 2 and rng.random() < 0.15:  # it is not visible after downscaling by more
        frames = reduce_resolution(rng, frames.clamp_(0, 1))
    return _simulate_mastering(rng, frames)


def simulate_clean_camera(rng: Generator, frames: Tensor) -> Tensor:
    """Like `simulate_camera`, but without the noise, blur and sharpening that restoration must remove."""
    return _simulate_mastering(rng, jitter_exposure(rng, frames).clamp_(0, 1))


def _simulate_mastering(rng: Generator, frames: Tensor) -> Tensor:
    if rng.random() < 0.4:
        frames = blur_chroma(rng, frames)
    if rng.random() < 0.03:
        letterbox_rows = rng.integers(frames.shape[3] // 2)
        frames[..., :letterbox_rows, :] = 0
    return frames.clamp_(0, 1)


def compute_luma(frames: Tensor) -> Tensor:
    """Return BT.709 luma: (time, eye, 1, h, w)."""
    return (frames * to_float_tensor(BT709[0]).view(3, 1, 1)).sum(-3, keepdim=True)


def get_neighbors(samples: Tensor, dim: int, distance: int = 1) -> tuple[Tensor, Tensor]:
    """Return the values `distance` before and after each of `samples` along `dim`.

    The borders are reflected, which preserves the phase of a Bayer pattern.
    """
    length = samples.shape[dim]
    leading_padding = samples.narrow(dim, 1, distance).flip(dim)
    trailing_padding = samples.narrow(dim, length - 1 - distance, distance).flip(dim)
    padded = torch.cat([leading_padding, samples, trailing_padding], dim)
    return padded.narrow(dim, 0, length), padded.narrow(dim, 2 * distance, length)


def average_neighbors(samples: Tensor, dim: int, distance: int = 1) -> Tensor:
    """Return the mean of the values `distance` before and after each of `samples` along `dim`."""
    before, after = get_neighbors(samples, dim, distance)
    return (before + after).mul_(0.5)


def jitter_exposure(rng: Generator, frames: Tensor) -> Tensor:
    """Apply random gains: overexposure, a mismatch between the two cameras, and flicker. The result can exceed 1."""
    overexposure = sample_log_uniform(rng, 1, 2.2) if rng.random() < 0.3 else 1
    mismatch_std = sample_log_uniform(rng, 0.003, 0.1)
    eye_offsets = rng.normal(0, mismatch_std, (2, 1, 1, 1)) + rng.normal(0, mismatch_std / 2, (2, 3, 1, 1))
    frame_offsets = rng.normal(0, sample_log_uniform(rng, 0.001, 0.03), (len(frames), 1, 1, 1, 1))
    return frames * overexposure * to_float_tensor(1 + eye_offsets + frame_offsets)


def generate_grain(rng: Generator, frames: Tensor, scale: int) -> Tensor:
    """Return monochrome noise to add to `frames`: (time, eye, 1, h, w)."""
    # Downscaling removes most fine grain, and film grain is often as large as a low-resolution pixel.
    grain_size = 1 if rng.random() < 0.6 else max(rng.uniform(0.4, 1.2) * scale, 1)
    height, width = frames.shape[3:]
    noise = torch.randn(len(frames), 2, round(height / grain_size), round(width / grain_size))
    return sample_log_uniform(rng, 0.002, 0.025) * F.interpolate(noise, (height, width), mode="bicubic")[:, :, None]


def simulate_demosaicing(rng: Generator, frames: Tensor) -> Tensor:
    """Sample with a noisy Bayer sensor, then demosaic by a random method between bilinear and Hamilton–Adams."""
    height, width = frames.shape[3:]
    row_parity = (torch.arange(height) + int(rng.integers(2))) % 2
    column_parity = (torch.arange(width) + int(rng.integers(2))) % 2
    bayer_masks = (row_parity[:, None] + column_parity == torch.arange(3).view(3, 1, 1)).float()
    raw = (frames * bayer_masks).sum(-3, keepdim=True)
    raw += sample_log_uniform(rng, 0.001, 0.012) * torch.randn_like(raw)

    cross_channel_weight = min(rng.uniform(0, 1.5), 1)  # the fraction of the other channels' detail that is used

    def interpolate_green(dim: int) -> Tensor:
        return average_neighbors(raw, dim) + cross_channel_weight / 2 * (raw - average_neighbors(raw, dim, 2))

    def compute_gradient(dim: int) -> Tensor:
        before, after = get_neighbors(raw, dim)
        return (before - after).abs_()

    vertical_green = interpolate_green(VERTICAL_DIM)
    horizontal_green = interpolate_green(HORIZONTAL_DIM)
    if rng.random() < 0.6:
        is_vertical_edge = compute_gradient(VERTICAL_DIM) < compute_gradient(HORIZONTAL_DIM)
        green = torch.where(is_vertical_edge, vertical_green, horizontal_green)
    else:
        green = (vertical_green + horizontal_green) / 2
    green = torch.lerp(green, raw, bayer_masks[1])

    color_differences = (raw - cross_channel_weight * green) * bayer_masks[::2]
    for dim in (VERTICAL_DIM, HORIZONTAL_DIM):
        color_differences += average_neighbors(color_differences, dim)
    red, blue = (color_differences + cross_channel_weight * green).split(1, -3)
    return torch.cat([red, green, blue], -3)


def simulate_interlacing(rng: Generator, frames: Tensor) -> Tensor:
    """Replace one field in place, either by interpolating the other field or with the next frame's."""
    field = np.s_[..., rng.integers(2) :: 2, :]
    if rng.random() < 0.5:
        frames[field] = average_neighbors(frames, VERTICAL_DIM)[field]
    else:
        frames[field] = torch.cat([frames[1:], frames[-1:]])[field]
    return frames


def sharpen_edges(rng: Generator, frames: Tensor) -> Tensor:
    """Apply a video camera's edge enhancement in place, with a separate strength and radius for each direction."""
    luma = compute_luma(frames)
    max_strength = sample_log_uniform(rng, 0.15, 1.2)
    for dim in (VERTICAL_DIM, HORIZONTAL_DIM):
        strength = max_strength * rng.uniform(0.3, 1)
        radius = int(rng.choice([1, 1, 2]))
        frames += strength * (luma - average_neighbors(luma, dim, radius))
    return frames


def reduce_resolution(rng: Generator, frames: Tensor) -> Tensor:
    """Downscale each axis by up to 2 and upscale it again, as in an anamorphic or half-width master."""
    height, width = frames.shape[3:]
    reduced_height = round(height / rng.uniform(1, 2))
    reduced_width = round(width / rng.uniform(1, 2))
    return resample_frames(resample_frames(frames, Size(reduced_width, reduced_height)), Size(width, height))


def blur_chroma(rng: Generator, frames: Tensor) -> Tensor:
    """Subsample chroma by factors from 4:2:2 to those of analog tape, and upsample it again.

    A network that is trained without this adds false color at luma edges.
    """
    luma = compute_luma(frames)
    height, width = frames.shape[3:]
    x_factor = sample_log_uniform(rng, 2, 8)
    y_factor = (1, 2, x_factor, x_factor)[rng.integers(4)]
    subsampled_shape = max(round(height / y_factor), 1), max(round(width / x_factor), 1)
    chroma = F.interpolate((frames - luma).flatten(0, 1), subsampled_shape, mode="bicubic", antialias=True)
    chroma = F.interpolate(chroma, (height, width), mode="bilinear").view_as(frames)
    if rng.random() < 0.3:  # a chroma siting error of half a pixel
        chroma = (chroma + get_neighbors(chroma, HORIZONTAL_DIM)[rng.integers(2)]) / 2
    return luma + chroma
