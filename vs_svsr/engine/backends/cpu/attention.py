"""`Attention`, with the steps between its convolutions in Numba kernels.

A vector of features is one cell of one pixel. A vector of norms or logits is the heads of one view of one pixel.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from vs_svsr.engine.backends.cpu.jit import Array, compile_inline, compile_kernel
from vs_svsr.engine.backends.cpu.simd import absolute, load, reciprocal, store, sum_quarters, view_as_vectors
from vs_svsr.networks.attention import (
    AGGREGATED_CELL_COUNT,
    CELL_COUNT,
    HEAD_COUNT,
    LOG_NORM_OFFSET,
    MAX_LOGIT,
    NORM_EPSILON,
    VIEW_COUNT,
    Views,
)
from vs_svsr.networks.layers import flatten_spatial, unflatten_spatial

# LOG_NORM_OFFSET becomes a factor inside the logarithm, so that torch makes only one pass over the norms.
NORM_FACTOR = math.exp(LOG_NORM_OFFSET)
SCALED_EPSILON = np.float32(NORM_EPSILON * NORM_FACTOR)


@compile_inline
def _locate_cells(pixel: int, flow: np.float32, start: int, length: int, cell_stride: int, pixel_stride: int) -> Any:
    """Along one axis, return the offsets of the three cells that `pixel` reads, and its fraction past the first.

    The features cover `length` pixels from `start`.
    """
    start_cell = 2 * start
    end_cell = 2 * (start + length)
    position = np.float32(2) * (np.float32(pixel) + flow)
    position = min(max(np.float32(start_cell), position), np.float32(end_cell - 2))
    cell = max(min(int(position), end_cell - 3), start_cell)
    parity = cell & 1
    next_pixel = pixel_stride if length > 1 else 0
    offset = ((cell >> 1) - start) * pixel_stride + parity * cell_stride
    next_cell = next_pixel - cell_stride if parity else cell_stride
    return (offset, offset + next_cell, offset + next_pixel), position - np.float32(cell)


@compile_inline
def _interpolate_row(features: Array, row: int, columns: tuple[int, int, int], fraction_x: np.float32) -> Any:
    """Return the two cells that lie `fraction_x` past the first and second of `columns`."""
    left = load(features, row + columns[0])
    middle = load(features, row + columns[1])
    right = load(features, row + columns[2])
    return left + (middle - left) * fraction_x, middle + (right - middle) * fraction_x


@compile_inline
def _write_residual(residuals: Array, center: Array, index: int, upper: Any, lower: Any, fraction_y: np.float32) -> Any:
    """Store the residual of the cell at `index`, and return its absolute value."""
    residual = upper + (lower - upper) * fraction_y - load(center, index)
    store(residuals, index, residual)
    return absolute(residual)


@compile_kernel
def _initialize_norms(norms: Array, center: Array, norm_gain: np.float32) -> None:
    """Write the center frame's norms, and for each view those of a zero residual."""
    for pixel in range(len(center) // CELL_COUNT):
        index = CELL_COUNT * pixel
        total = load(center, index) + load(center, index + 1) + load(center, index + 2) + load(center, index + 3)
        norm = sum_quarters(total)
        for view in range(VIEW_COUNT + 1):
            gain = norm_gain if view == VIEW_COUNT else np.float32(0)
            store(norms, (VIEW_COUNT + 1) * pixel + view, norm * gain + SCALED_EPSILON)


@compile_kernel
def _compute_view_residuals(
    residuals: Array,
    norms: Array,
    center: Array,
    features: Array,
    flow: Array,
    norm_gain: np.float32,
    top: int,
    features_top: int,
    features_height: int,
    swap_eyes: bool,
) -> None:
    """Compute `ViewResiduals` for one view. `norms` starts at that view's entry."""
    batch_size, _, row_count, width = flow.shape
    for eye in range(batch_size):
        source_eye = eye ^ 1 if swap_eyes else eye
        source = source_eye * features_height * width * CELL_COUNT
        for y in range(row_count):
            for x in range(width):
                rows, fraction_y = _locate_cells(
                    top + y, flow[eye, 1, y, x], features_top, features_height, 2, width * CELL_COUNT
                )
                columns, fraction_x = _locate_cells(x, flow[eye, 0, y, x], 0, width, 1, CELL_COUNT)
                upper = _interpolate_row(features, source + rows[0], columns, fraction_x)
                middle = _interpolate_row(features, source + rows[1], columns, fraction_x)
                lower = _interpolate_row(features, source + rows[2], columns, fraction_x)

                pixel = (eye * row_count + y) * width + x
                index = CELL_COUNT * pixel
                total = _write_residual(residuals, center, index, upper[0], middle[0], fraction_y)
                total = total + _write_residual(residuals, center, index + 1, upper[1], middle[1], fraction_y)
                total = total + _write_residual(residuals, center, index + 2, middle[0], lower[0], fraction_y)
                total = total + _write_residual(residuals, center, index + 3, middle[1], lower[1], fraction_y)
                store(norms, (VIEW_COUNT + 1) * pixel, sum_quarters(total) * norm_gain + SCALED_EPSILON)


@compile_kernel
def _aggregate_views(
    aggregated: Array, center: Array, residuals: tuple[Array, ...], sines: tuple[Array, ...], exp_logits: Array
) -> None:
    """Compute the softmax over the views, and then `ViewAggregation`."""
    batch_size, _, pixels_per_eye = sines[0].shape
    for eye in range(batch_size):
        for position in range(pixels_per_eye):
            pixel = eye * pixels_per_eye + position
            denominator = load(exp_logits, VIEW_COUNT * pixel) + np.float32(1)
            for view in range(1, VIEW_COUNT):
                denominator = denominator + load(exp_logits, VIEW_COUNT * pixel + view)
            normalizer = reciprocal(denominator) * np.float32(VIEW_COUNT)

            output_index = AGGREGATED_CELL_COUNT * pixel
            zero = load(center, CELL_COUNT * pixel) * np.float32(0)
            quadrature_x = quadrature_y = zero
            for cell in range(CELL_COUNT):
                residual_sum = zero
                for view in range(VIEW_COUNT):
                    residual = load(residuals[view], CELL_COUNT * pixel + cell)
                    weighted = residual * (load(exp_logits, VIEW_COUNT * pixel + view) * normalizer)
                    residual_sum = residual_sum + weighted
                    quadrature_x = quadrature_x + weighted * sines[view][eye, 0, position]
                    quadrature_y = quadrature_y + weighted * sines[view][eye, 1, position]
                store(aggregated, output_index + cell, load(center, CELL_COUNT * pixel + cell))
                store(aggregated, output_index + CELL_COUNT + cell, residual_sum)
            store(aggregated, output_index + 2 * CELL_COUNT, quadrature_x)
            store(aggregated, output_index + 2 * CELL_COUNT + 1, quadrature_y)


class FusedAttention(nn.Module):
    """Replaces `Attention` in fp32 or bf16, given its `refine` and its merged output convolution, `join`."""

    def __init__(self, refine: nn.Module, join: nn.Module) -> None:
        super().__init__()
        self.refine = refine
        self.join = join

    def forward(self, center: Tensor, views: Views) -> Tensor:
        """Fuse `views` into the channels-last features `center`, (n, c, rows, w). The result has the same shape."""
        center_features = flatten_spatial(center)
        pixel_count, channels = center_features.shape
        cell_channels = channels // CELL_COUNT
        center_cells = view_as_vectors(center_features, cell_channels)
        norms = center.new_empty(pixel_count, (VIEW_COUNT + 1) * HEAD_COUNT)
        norm_vectors = view_as_vectors(norms, HEAD_COUNT)
        norm_gain = np.float32(NORM_FACTOR * HEAD_COUNT / channels)
        aggregated = center.new_empty(pixel_count, AGGREGATED_CELL_COUNT * cell_channels)

        _initialize_norms(norm_vectors, center_cells, norm_gain)
        residuals = []
        sines = []
        for index, view in enumerate(views):
            if view is None:
                residuals.append(view_as_vectors(torch.zeros_like(center_features), cell_channels))
                sines.append(torch.zeros(2 * pixel_count))
                continue
            residuals.append(view_as_vectors(torch.empty_like(center_features), cell_channels))
            sines.append(view.compute_phase_sines().contiguous())
            features, features_top = view.get_source_features()
            _compute_view_residuals(
                residuals=residuals[index],
                norms=norm_vectors[index:],
                center=center_cells,
                features=view_as_vectors(flatten_spatial(features), cell_channels),
                flow=view.flow.contiguous().numpy(),
                norm_gain=norm_gain,
                top=view.top,
                features_top=features_top,
                features_height=features.shape[2],
                swap_eyes=view.swap_eyes,
            )

        exp_logits = flatten_spatial(self.refine(unflatten_spatial(norms.log_(), center))).clamp_max_(MAX_LOGIT).exp_()
        _aggregate_views(
            aggregated=view_as_vectors(aggregated, cell_channels),
            center=center_cells,
            residuals=tuple(residuals),
            sines=tuple(view_sines.view(len(center), 2, -1).numpy() for view_sines in sines),
            exp_logits=view_as_vectors(exp_logits, HEAD_COUNT),
        )
        y: Tensor = self.join(unflatten_spatial(aggregated, center))
        return y
