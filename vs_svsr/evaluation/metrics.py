"""Full-reference quality metrics. Unless stated otherwise, images are (..., channels, h, w) in 0..1."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from vs_svsr.networks.layers import box_blur

SSIM_WINDOW_SIZE = 7
MAX_DISPARITY = 128
GUIDED_SEARCH_RADIUS = 3


class DisparityMap(NamedTuple):
    """The result of block matching from the left eye to the right. Both tensors are (h, w)."""

    disparity: Tensor
    """The horizontal offset of each pixel's match, in pixels."""
    is_reliable: Tensor
    """True where the best match costs much less than the mean over all offsets."""


def compute_luma(rgb: Tensor) -> Tensor:
    """Return limited-range BT.601 luma, (..., 1, h, w), which is the "Y" of super-resolution papers."""
    weights = rgb.new_tensor([65.481, 128.553, 24.966]).view(3, 1, 1)
    return ((rgb * weights).sum(-3, keepdim=True) + 16) / 255


def compute_psnr(output: Tensor, target: Tensor) -> Tensor:
    """Return each image's PSNR in dB, capped at 100."""
    return -10 * (output - target).square().mean((-3, -2, -1)).clamp_min(1e-10).log10()


def compute_ssim(output: Tensor, target: Tensor) -> Tensor:
    """Return each image's SSIM with scikit-image's defaults: uniform 7×7 windows, and the mean over channels."""

    def average_windows(images: Tensor) -> Tensor:
        return images.unfold(-1, SSIM_WINDOW_SIZE, 1).mean(-1).unfold(-2, SSIM_WINDOW_SIZE, 1).mean(-1)

    c1, c2 = 0.01**2, 0.03**2
    bessel_correction = SSIM_WINDOW_SIZE**2 / (SSIM_WINDOW_SIZE**2 - 1)
    output_mean = average_windows(output)
    target_mean = average_windows(target)
    variance_sum = bessel_correction * (average_windows(output**2 + target**2) - output_mean**2 - target_mean**2)
    covariance = bessel_correction * (average_windows(output * target) - output_mean * target_mean)
    numerator = (2 * output_mean * target_mean + c1) * (2 * covariance + c2)
    denominator = (output_mean**2 + target_mean**2 + c1) * (variance_sum + c2)
    return (numerator / denominator).mean((-3, -2, -1))


def compute_flicker(output: Tensor, target: Tensor) -> Tensor:
    """Return the RMS error of the luma change between consecutive frames, in 8-bit steps. Time is dimension 0."""
    luma_error = compute_luma(output) - compute_luma(target)
    return 255 * luma_error.diff(dim=0).square().mean().sqrt()


def estimate_disparity(pair: Tensor, guide: Tensor | None = None) -> DisparityMap:
    """Match 9×9 blocks of the RGB stereo `pair`, (2, 3, h, w), with sub-pixel precision.

    With a `guide` disparity, (h, w), only offsets within `GUIDED_SEARCH_RADIUS` of it can match.
    """
    luma = compute_luma(pair)
    left, right = (luma - box_blur(luma, 15)).split(1)
    width = pair.shape[-1]
    search_radius = min(MAX_DISPARITY, width // 4)
    offset_count = 2 * search_radius + 1
    padded_right = F.pad(right, (search_radius, search_radius))

    # Track only the lowest cost and the costs at its two adjacent offsets, so no cost volume is allocated.
    best_cost = cost_before_best = cost_after_best = previous_cost = torch.full_like(left, torch.inf)
    best_offset = cost_sum = torch.zeros_like(left)
    for offset in range(offset_count):
        cost = box_blur((left - padded_right[..., offset : offset + width]).square(), 9)
        cost_after_best = torch.where(best_offset == offset - 1, cost, cost_after_best)
        is_better = cost < best_cost
        if guide is not None:
            is_better &= (guide + search_radius - offset).abs() <= GUIDED_SEARCH_RADIUS
        best_cost = torch.where(is_better, cost, best_cost)
        cost_before_best = torch.where(is_better, previous_cost, cost_before_best)
        best_offset = best_offset.masked_fill(is_better, offset)
        previous_cost = cost
        cost_sum = cost_sum + cost

    # The minimum of the parabola through the three costs.
    curvature = cost_before_best + cost_after_best - 2 * best_cost
    subpixel_offset = ((cost_before_best - cost_after_best) / (2 * curvature)).nan_to_num(0, 0, 0).clamp(-0.5, 0.5)
    disparity = best_offset - search_radius + subpixel_offset
    is_reliable = best_cost < 0.05 * cost_sum / offset_count
    return DisparityMap(disparity[0, 0], is_reliable[0, 0])


def compute_end_point_error(output_pair: Tensor, target: DisparityMap) -> Tensor:
    """Return the mean absolute error of `output_pair`'s disparity, in pixels, where `target` is reliable.

    The search is guided by `target`, because a distant false match is an error of the matcher, not of the upscaler.
    """
    output = estimate_disparity(output_pair, target.disparity)
    return (output.disparity - target.disparity).abs()[target.is_reliable].mean()
