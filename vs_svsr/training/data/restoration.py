"""The degradations of the `restore` recipe. They apply to the input alone, so the network learns to remove them.

`frames` is always RGB in 0..1 with shape (time, eye, 3, h, w).
"""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from vs_svsr.geometry import Size
from vs_svsr.training.data import camera, degradations
from vs_svsr.training.data.sample import sample_log_uniform

CLEAN_PROBABILITY = 0.14  # without clean inputs, the network oversharpens video that needs no restoration
BLUR_PROBABILITY = 0.65
BLUR_SIGMA_RANGE = 0.35, 0.8  # in low-resolution pixels; wider blur is treated as defocus and preserved
CRF_RANGE = 16, 35


def degrade_for_restoration(rng: Generator, frames: Tensor, lr_size: Size) -> Tensor:
    """Downscale `frames` to `lr_size`, with a random subset of blur, noise, edge enhancement and compression."""
    scale = frames.shape[-1] // lr_size.width
    is_clean = rng.random() < CLEAN_PROBABILITY
    if not is_clean and rng.random() < BLUR_PROBABILITY:
        frames = _downscale_with_blur(rng, frames, lr_size)
    else:
        frames = degradations.resample_frames(frames, lr_size, degradations.sample_kernel(rng, scale))
    if is_clean:
        return frames
    if rng.random() < 0.5:
        frames += camera.generate_grain(rng, frames, 2)
        frames += sample_log_uniform(rng, 0.001, 0.015) * torch.randn_like(frames)
    if rng.random() < 0.1:
        frames = camera.sharpen_edges(rng, frames)
    frames = frames.clamp_(0, 1)
    if rng.random() < 0.92:
        frames = degradations.compress_randomly(rng, frames, *CRF_RANGE)
    return frames


def _downscale_with_blur(rng: Generator, frames: Tensor, lr_size: Size) -> Tensor:
    """Downscale with a Gaussian kernel whose width differs slightly between the axes."""
    x_sigma, y_sigma = (rng.uniform(*BLUR_SIGMA_RANGE) * np.exp(rng.normal(0, 0.1, 2))).tolist()
    horizontal = degradations.build_resampling_matrix(
        frames.shape[-1], lr_size.width, degradations.make_gaussian_kernel(x_sigma), frames.device
    )
    vertical = degradations.build_resampling_matrix(
        frames.shape[-2], lr_size.height, degradations.make_gaussian_kernel(y_sigma), frames.device
    )
    return vertical @ (frames @ horizontal.T)
