"""The metrics against scikit-image, and on inputs whose values are known."""

import numpy as np
import pytest
import torch
from helpers import make_panning_frames
from skimage.color import rgb2ycbcr
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from vs_svsr.evaluation import metrics


def make_stereo_pair(parallax):
    return torch.tensor(make_panning_frames(length=1, parallax=(parallax, 0))[0]) / 255


def test_psnr_ssim_and_luma_match_scikit_image():
    output, target = make_stereo_pair(1).double()
    expected_ssim = structural_similarity(output.numpy(), target.numpy(), data_range=1, channel_axis=0)
    assert metrics.compute_ssim(output, target) == pytest.approx(expected_ssim, abs=1e-6)
    expected_psnr = peak_signal_noise_ratio(target.numpy(), output.numpy(), data_range=1)
    assert metrics.compute_psnr(output, target) == pytest.approx(expected_psnr)
    assert np.allclose(255 * metrics.compute_luma(output)[0], rgb2ycbcr(output.numpy(), channel_axis=0)[0])


def test_flicker_measures_temporal_change_and_ignores_constant_error():
    target = torch.tensor(make_panning_frames()) / 255
    assert metrics.compute_flicker(target + 0.1, target) < 1e-3
    alternating_luma_step = torch.tensor([0, 1, 0, 1, 0]).view(5, 1, 1, 1, 1) / 219
    assert metrics.compute_flicker(target + alternating_luma_step, target) == pytest.approx(1, abs=0.01)


def test_end_point_error_measures_change_in_disparity():
    target_pair = make_stereo_pair(10)
    target = metrics.estimate_disparity(target_pair)
    assert target.disparity[target.is_reliable].median() == pytest.approx(-10, abs=0.05)
    assert metrics.compute_end_point_error(target_pair, target) == 0
    assert metrics.compute_end_point_error(make_stereo_pair(12), target) == pytest.approx(2, abs=0.5)
