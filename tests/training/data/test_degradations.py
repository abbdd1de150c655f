"""Downscaling against Pillow, and the color conversion around x264."""

import numpy as np
import torch
from helpers import make_panning_frames, resize_frames

from vs_svsr.geometry import Size
from vs_svsr.training.data import degradations


def test_default_kernel_matches_pillow_bicubic():
    frames = make_panning_frames(length=1, size=(96, 64))
    actual = 255 * degradations.resample_frames(torch.tensor(frames) / 255, Size(24, 16))
    np.testing.assert_allclose(actual, resize_frames(frames, 1 / 4), atol=1.01)  # Pillow rounds after each axis


def test_triangle_kernel_has_no_antialiasing():
    frames = torch.tensor(make_panning_frames(length=1, size=(48, 24))) / 255
    actual = degradations.resample_frames(frames, Size(16, 8), degradations.make_triangle_kernel(3))
    torch.testing.assert_close(actual, frames[..., 1::3, 1::3])


def test_matrix_gives_bt709_limited_range_code_values():
    offsets = np.array([[16], [128], [128]])
    red, green, blue = (degradations.RGB_TO_YUV + offsets).round().T.tolist()
    assert (red, green, blue) == ([63, 102, 240], [173, 42, 26], [32, 240, 118])


def test_lossless_compression_preserves_flat_color():
    frames = torch.tensor([0.8, 0.3, 0.1]).view(3, 1, 1).expand(3, 2, 3, 16, 16)
    torch.testing.assert_close(degradations.compress_frames(frames, qp="0"), frames, atol=2 / 255, rtol=0)
