"""The attention of streaming Trans-SVSR, which adds weighted residuals of the aligned views to the center frame.

docs/architecture.md gives the equations. Between the convolutions, a feature map is a matrix with one row per pixel,
and sums over heads and views are products with constant matrices, because torch reduces slowly along a short axis.
"""

import math
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vs_svsr.networks.base import FrameFeatures
from vs_svsr.networks.flow import warp_subpixel
from vs_svsr.networks.layers import ConvAct, flatten_spatial, make_channels_last, unflatten_spatial

VIEW_COUNT = 5  # four temporal neighbors and the other eye
HEAD_COUNT = 4
CELL_COUNT = 4  # a pixel's channels are 2×2 sub-pixel cells, each of which has all the heads
AGGREGATED_CELL_COUNT = 2 * CELL_COUNT + 2  # the center's cells, the residual sum's, and two quadrature sums
MAX_LOGIT = 9  # the sum of five exponentials must fit in fp16
NORM_EPSILON = 0.01
LOG_NORM_OFFSET = 3  # `refine` reads log(norm + NORM_EPSILON) + LOG_NORM_OFFSET
QUADRATURE_GAIN = 2  # on the input of `quadrature`; stored weights depend on it


@dataclass(frozen=True)
class View:
    """A frame that is aligned to the center frame, with the flow from the center to it, (n, 2, rows, w)."""

    frame: FrameFeatures
    flow: Tensor
    swap_eyes: bool = False
    """Whether each eye reads the other eye's features."""
    top: int = 0
    """The row of the frame at which `flow` starts."""

    def crop_rows(self, top: int, bottom: int) -> View:
        """Restrict a full-frame view to the rows `top:bottom` of the center frame."""
        return View(self.frame, self.flow[:, :, top:bottom], self.swap_eyes, top)

    def get_source_features(self) -> tuple[Tensor, int]:
        """Return features that cover all rows to which `flow` points, and the index of their first row."""
        bottom = self.top + self.flow.shape[2]
        if self.frame.is_cached:
            return self.frame.get_features(self.top, bottom)
        min_shift, max_shift = (round(float(shift)) for shift in self.flow[:, 1].aminmax())
        max_row = self.frame.height - 1
        first_row = max(min(self.top + min_shift - 1, max_row - 1), 0)
        last_row = min(max(bottom + max_shift + 1, 1), max_row)
        return self.frame.get_features(first_row, last_row + 1)

    def compute_phase_sines(self) -> Tensor:
        """Return sin(2π × flow), (n, 2, rows, w): the sine of the sub-pixel phase along x and y."""
        return (2 * math.pi * self.flow).sin_()


Views = Sequence[View | None]
"""VIEW_COUNT views. None is a missing neighbor, whose residual is zero."""


def build_head_mask(channels: int) -> Tensor:
    """Return a one-hot (views + 1, channels, (views + 1) × heads) that maps each channel to its view's head.

    The last view is the center frame.
    """
    cell_channels = channels // CELL_COUNT
    head_index = torch.arange(channels) % cell_channels // (cell_channels // HEAD_COUNT)
    view_offset = HEAD_COUNT * torch.arange(VIEW_COUNT + 1)[:, None]
    return F.one_hot(head_index + view_offset, (VIEW_COUNT + 1) * HEAD_COUNT).float()


class ViewResiduals(nn.Module):
    """Computes the difference of each aligned view from the center frame."""

    head_mask: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("head_mask", build_head_mask(channels), persistent=False)

    def forward(self, center: Tensor, views: Views) -> tuple[dict[int, Tensor], Tensor]:
        """Warp each of `views` to the center frame and subtract `center`, (pixels, c).

        Returns the residuals by view index, and their L1 norms per view and head, (pixels, (views + 1) × heads). The
        last norms are those of `center` itself.
        """
        norms = center @ self.head_mask[VIEW_COUNT]  # needs no abs(), since features come from a ReLU
        residuals = {}
        for index, view in enumerate(views):
            if view is not None:
                residuals[index] = self._compute_residual(center, view)
                norms += residuals[index].abs() @ self.head_mask[index]
        return residuals, norms

    @staticmethod
    def _compute_residual(center: Tensor, view: View) -> Tensor:
        features, features_top = view.get_source_features()
        aligned = warp_subpixel(features, view.flow, top=view.top, features_top=features_top, swap_eyes=view.swap_eyes)
        return flatten_spatial(aligned).sub_(center)


class ViewAggregation(nn.Module):
    """Computes the weighted sums of the views' residuals.

    A shift changes the phase of aliasing more than that of the image. The plain sum cancels only the in-phase part of
    the aliasing. The quadrature part has the sign of the shift's sine, so two more sums are weighted by that sine.
    """

    head_mask: Tensor
    cell_sum_matrix: Tensor
    axis_mask: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        cell_channels = channels // CELL_COUNT
        head_mask = build_head_mask(channels)[:VIEW_COUNT, :, : VIEW_COUNT * HEAD_COUNT].mT
        cell_sum_matrix = QUADRATURE_GAIN * torch.eye(cell_channels).repeat(CELL_COUNT, 2)
        self.register_buffer("head_mask", head_mask, persistent=False)
        self.register_buffer("cell_sum_matrix", cell_sum_matrix, persistent=False)
        self.register_buffer("axis_mask", torch.eye(2).repeat_interleave(cell_channels, 1), persistent=False)

    def forward(
        self, center: Tensor, views: Views, residuals: dict[int, Tensor], weights: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Sum `residuals`, each (pixels, c), with `weights`, (pixels, views × heads).

        Returns `center` concatenated with that sum, (pixels, 2c), and the quadrature sums for x and y, each summed
        over the cells, (pixels, c / 2).
        """
        residual_sum = torch.zeros_like(center)
        quadrature_sums = center.new_zeros(len(center), self.cell_sum_matrix.shape[1])
        for index, view in enumerate(views):
            if view is not None:
                weighted = residuals[index] * (weights @ self.head_mask[index])
                residual_sum += weighted
                sines = flatten_spatial(view.compute_phase_sines().to(weighted.dtype))
                quadrature_sums.addcmul_(weighted @ self.cell_sum_matrix, sines @ self.axis_mask)
        return torch.cat([center, residual_sum], 1), quadrature_sums


class Attention(nn.Module):
    """Multi-head attention from the center frame to the aligned views, at each pixel."""

    halo = 3
    head_sum_matrix: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.view_residuals = ViewResiduals(channels)
        self.view_aggregation = ViewAggregation(channels)
        self.refine = nn.Sequential(
            ConvAct((VIEW_COUNT + 1) * HEAD_COUNT, 32, relu=True), ConvAct(32, VIEW_COUNT * HEAD_COUNT, 0.1)
        )
        self.join = ConvAct(2 * channels, channels, 1.4, relu=True)
        self.quadrature = ConvAct(channels // 2, channels, 0.01)
        head_sum_matrix = torch.eye(HEAD_COUNT).repeat(VIEW_COUNT, VIEW_COUNT)
        self.register_buffer("head_sum_matrix", head_sum_matrix, persistent=False)

    def forward(self, center: Tensor, views: Views) -> Tensor:
        """Fuse `views` into the non-negative features `center`, (n, c, rows, w). The result has the same shape."""
        center_features = flatten_spatial(center)
        residuals, residual_norms = self.view_residuals(center_features, views)

        mean_norms = residual_norms * (HEAD_COUNT / center.shape[1])
        log_norms = torch.log(mean_norms + NORM_EPSILON) + LOG_NORM_OFFSET
        exp_logits = flatten_spatial(self.refine(unflatten_spatial(log_norms, center))).clamp_max(MAX_LOGIT).exp()
        weights = exp_logits / (1 + exp_logits @ self.head_sum_matrix) * VIEW_COUNT  # the center's logit is 0

        aggregated, quadrature_sums = self.view_aggregation(center_features, views, residuals, weights)
        correction = self.quadrature(unflatten_spatial(quadrature_sums, center))
        y: Tensor = self.join(unflatten_spatial(aggregated, center), correction)
        return y

    def merge_output_convolutions(self) -> ConvAct:
        """Return one convolution that replaces `join`, `quadrature` and QUADRATURE_GAIN.

        It reads the AGGREGATED_CELL_COUNT cells that the backends' kernels write to a single buffer.
        """
        merged = deepcopy(self.join)
        merged.in_channels = AGGREGATED_CELL_COUNT * merged.out_channels // CELL_COUNT
        merged.weight.data = make_channels_last(F.pad(merged.weight, (0, 0, 0, 0, 0, merged.out_channels // 2)))
        merged.weight.data[:, self.join.in_channels :] = QUADRATURE_GAIN * self.quadrature.weight
        merged.get_parameter("bias").data += self.quadrature.get_parameter("bias")
        return merged
