"""Coarse-to-fine optical flow, and backward warping.

A flow is an fp32 tensor (n, 2, h, w) of displacements in pixels, x and then y.
"""

from collections.abc import Callable
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vs_svsr.networks.layers import ConvAct, ResidualBlock, box_blur, clamp_input
from vs_svsr.networks.lazy_feature_map import LazyFeatureMap

FLOW_INPUT_CHANNELS = 8


def resize_flow(flow: Tensor, height: int, width: int) -> Tensor:
    """Resize `flow` bilinearly to (n, 2, height, width), and rescale its displacements to match."""
    resized = F.interpolate(flow, (height, width), mode="bilinear")
    resized[:, 0] *= width / flow.shape[3]
    resized[:, 1] *= height / flow.shape[2]
    return resized


def warp(x: Tensor, flow: Tensor) -> Tensor:
    """Sample `x`, (n, c, h, w), bilinearly at each pixel's position plus its `flow`, with replicated edges."""
    height, width = x.shape[2:]
    grid = flow.clone(memory_format=torch.contiguous_format)  # planar, since interleaving takes as long as warping
    grid[:, 0].add_(torch.arange(width, device=x.device)).mul_(2 / max(width - 1, 1))
    grid[:, 1].add_(torch.arange(height, device=x.device)[:, None]).mul_(2 / max(height - 1, 1))
    grid = grid.sub_(1).clamp_(-1, 1)  # MPS does not support padding_mode="border"
    return F.grid_sample(x.float(), grid.movedim(1, -1), align_corners=True).to(x.dtype)


@lru_cache(32)
def _get_corner_tables(width: int, device: torch.device, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Return two (4, 16) tables for the 4 bilinear corners of each of a pixel's 4 cells.

    The first gives their index offsets for each parity of the first cell. The second repeats the 4 weights per cell.
    """
    with torch.inference_mode(False):
        bits = [torch.arange(2, device=device)] * 6  # created on the device, since a CUDA graph cannot upload
        parity_y, parity_x, cell_y, cell_x, corner_y, corner_x = torch.cartesian_prod(*bits).T
        y = parity_y + cell_y + corner_y
        x = parity_x + cell_x + corner_x
        offsets = (y // 2 * width + x // 2) * 4 + y % 2 * 2 + x % 2
        return offsets.view(4, 16).int(), torch.eye(4, device=device, dtype=dtype).repeat(1, 4)


def _locate_cells(position: Tensor, start: int, length: int) -> tuple[Tensor, Tensor]:
    """Clamp `position` to the `length` pixels from `start`. Return its cell's index from `start`, and the fraction."""
    end = 2 * (start + length)
    cell_position = (2 * position).clamp_(2 * start, end - 2)
    cell = cell_position.floor().clamp_(max=max(end - 3, 0))
    return cell.int() - 2 * start, cell_position - cell


def warp_subpixel(features: Tensor, flow: Tensor, *, top: int, features_top: int, swap_eyes: bool = False) -> Tensor:
    """Warp `features`, (n, c, h, w), on a grid of twice the resolution, which preserves the sub-pixel phase.

    Each quarter of the channels is one of a pixel's 2×2 cells, in row-major order. `flow`, (n, 2, rows, w), starts at
    row `top` of the frame, and `features` at row `features_top`. With `swap_eyes`, each eye reads the other's
    features. Returns (n, c, rows, w), channels-last.
    """
    batch_size, channels, height, width = features.shape
    rows = torch.arange(top, top + flow.shape[2], device=flow.device)[:, None]
    columns = torch.arange(flow.shape[3], device=flow.device)
    y, fraction_y = _locate_cells(rows + flow[:, 1], features_top, height)
    x, fraction_x = _locate_cells(columns + flow[:, 0], 0, width)

    source_index = torch.arange(batch_size, dtype=torch.int32, device=flow.device).view(-1, 1, 1)
    if swap_eyes:
        source_index = source_index ^ 1
    corner_offsets, weight_repeater = _get_corner_tables(width, flow.device, features.dtype)
    corners = corner_offsets.index_select(0, ((y & 1) * 2 + (x & 1)).flatten())
    corners += (((source_index * height + (y >> 1)) * width + (x >> 1)) * 4).view(-1, 1)
    if min(height, width) < 2:  # out-of-range corners have zero weight, but need a valid index
        corners.clamp_(max=batch_size * height * width * 4 - 1)
    corners = corners.view(-1, 4)

    top_weight = 1 - fraction_y
    left_weight = 1 - fraction_x
    weights = torch.stack(
        [top_weight * left_weight, top_weight * fraction_x, fraction_y * left_weight, fraction_y * fraction_x]
    )
    weights = (weights.flatten(1).to(features.dtype).T @ weight_repeater).view(-1, 4)

    cells = features.permute(0, 2, 3, 1).reshape(-1, channels // 4)
    if torch.compiler.is_compiling():  # this form fuses with the next operators, and its gradient needs no sort
        warped = (cells.float()[corners] * weights[..., None]).sum(1).to(cells.dtype)
    else:
        warped = F.embedding_bag(corners, cells, per_sample_weights=weights, mode="sum")
    return warped.view(batch_size, *flow.shape[2:], channels).permute(0, 3, 1, 2)


def build_image_pyramid(image: Tensor, min_side: int) -> list[Tensor]:
    """Halve `image`, (n, c, h, w), while its shorter side stays at least `min_side`. The coarsest level is first."""
    levels = [image]
    while min(levels[0].shape[2:]) >= 2 * min_side:
        levels.insert(0, F.interpolate(levels[0], [side // 2 for side in levels[0].shape[2:]], mode="bilinear"))
    return levels


def estimate_coarse_to_fine(
    center_pyramid: list[Tensor],
    other_pyramid: list[Tensor],
    predict_update: Callable[[int, Tensor, Tensor, Tensor], Tensor],
    warp_level: Callable[[Tensor, Tensor], Tensor] = warp,
) -> list[Tensor]:
    """Return the flow from the center to the other frame at each level, coarsest first (Trans-SVSR, equations 1 and 2).

    `predict_update(level, center, warped, flow)` is the paper's Conv_k, which corrects the upsampled coarser flow.
    """
    flows = [center_pyramid[0].new_zeros(len(center_pyramid[0]), 2, 1, 1)]
    for level, (center, other) in enumerate(zip(center_pyramid, other_pyramid, strict=True)):
        flow = resize_flow(flows[-1].detach(), *center.shape[2:])
        flows.append(flow + predict_update(level, center, warp_level(other, flow), flow))
    return flows[1:]


def build_flow_step(channels: int) -> nn.Sequential:
    """Return the layers of a `FlowEstimator`, which map its input to a flow update at half the resolution."""
    return nn.Sequential(
        ConvAct(FLOW_INPUT_CHANNELS, channels, kernel_size=4, stride=2, relu=True),
        ConvAct(channels, channels, 1.4, relu=True),
        ResidualBlock(channels),
        ConvAct(channels, 2, 0.1),
    )


class FlowEstimator(nn.Module):
    """A spatial pyramid network that applies the same `step` at all levels, so that a larger frame can have more."""

    step_halo = 6

    def __init__(self, step: nn.Sequential) -> None:
        super().__init__()
        self.step = step

    def build_pyramid(self, rgb: Tensor) -> list[Tensor]:
        """Return the luma pyramid of `rgb`, (n, 3, h, w), coarsest level first.

        Local contrast is normalized, so that a change of lighting is not estimated as motion.
        """
        luma = clamp_input(0.25 * rgb[:, :1] + 0.5 * rgb[:, 1:2] + 0.25 * rgb[:, 2:])
        high_pass_levels = [level - box_blur(level) for level in build_image_pyramid(luma, 6)]
        return [level / (box_blur(level.abs()) + 0.01) for level in high_pass_levels]

    def forward(
        self, center_pyramid: list[Tensor], other_pyramid: list[Tensor], tile: int | None = None
    ) -> list[Tensor]:
        """Return the flow from the center to the other frame at each level. With `tile`, `step` runs in strips."""

        def predict_update(_level: int, center: Tensor, warped: Tensor, flow: Tensor) -> Tensor:
            height, width = center.shape[2:]
            if min(height, width) < 2:
                return torch.zeros_like(flow)

            def compute_half_resolution_rows(top: int, bottom: int) -> Tensor:
                rows = slice(2 * top, 2 * bottom if bottom < height // 2 else height)
                y: Tensor = self.step(self.build_flow_input(center[:, :, rows], warped[:, :, rows], flow[:, :, rows]))
                return y

            lazy_update = LazyFeatureMap(height // 2, compute_half_resolution_rows).add_halo(self.step_halo)
            update = lazy_update.materialize(None if tile is None else 4 * tile)  # these rows need little memory
            return F.interpolate(update.float().contiguous(), (height, width), mode="bilinear")

        return estimate_coarse_to_fine(center_pyramid, other_pyramid, predict_update, self.warp)

    def build_flow_input(self, center: Tensor, warped: Tensor, flow: Tensor) -> Tensor:
        """Return the input of `step`, (n, 8, h, w), channels-last, from two luma levels, (n, 1, h, w), and `flow`.

        Its channels are `center`, the warping error, the image gradient (2), their product as in Lucas-Kanade (2),
        and the high-pass of `flow` (2), with which `step` can smooth it.
        """
        error = warped - center
        half_mean = F.pad(torch.add(center, error, alpha=0.5), (1, 1, 1, 1), mode="replicate") / 2
        gradient_x = half_mean[..., 1:-1, 2:] - half_mean[..., 1:-1, :-2]
        gradient_y = half_mean[..., 2:, 1:-1] - half_mean[..., :-2, 1:-1]
        gradient = torch.cat([gradient_x, gradient_y], 1)
        inputs = center, error, gradient, error * gradient, flow - box_blur(flow)
        # Stacking produces channels-last twice as fast as a conversion does.
        return torch.stack([plane for tensor in inputs for plane in tensor.unbind(1)], -1).movedim(-1, 1)

    def warp(self, x: Tensor, flow: Tensor) -> Tensor:
        """Warp `x`, (n, c, h, w), by `flow`. A backend may override this with a kernel."""
        return warp(x, flow)

    def compose_flows(self, first: Tensor, second: Tensor) -> Tensor:
        """Return the flow from frame A to frame C, given `first` from A to B and `second` from B to C."""
        return self.warp(second, first).add_(first)

    def invert_flow(self, flow: Tensor) -> Tensor:
        """Approximate the inverse of `flow` by two fixed-point iterations of inverse(x) = -flow(x + inverse(x))."""
        negated = -flow
        inverse = self.warp(negated, negated)
        return self.warp(negated, inverse)
