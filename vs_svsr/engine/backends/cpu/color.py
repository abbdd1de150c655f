"""Numba kernels for the output. Each public function is tested against the one of the same name in engine/color.py."""

import numpy as np
from torch import Tensor

from vs_svsr.engine.backends.cpu.jit import Array, compile_kernel
from vs_svsr.engine.backends.cpu.simd import load, store, view_as_vectors


@compile_kernel
def _shuffle_residual(output: Array, residual: Array, gain: Array, matrix_row: Array, scale: int) -> None:
    """Each vector of `output` and `residual` is one row of a pixel's sub-pixels."""
    row_count, width = gain.shape
    red_weight, green_weight, blue_weight = matrix_row[0], matrix_row[1], matrix_row[2]
    for y in range(row_count):
        for x in range(width):
            for subpixel_row in range(scale):
                index = (y * width + x) * 3 * scale + subpixel_row
                mixed = (
                    load(residual, index) * red_weight
                    + load(residual, index + scale) * green_weight
                    + load(residual, index + 2 * scale) * blue_weight
                )
                store(output, (y * scale + subpixel_row) * width + x, mixed * gain[y, x])


def shuffle_residual(residual: Tensor, gain: Tensor, matrix_row: Tensor, scale: int) -> Tensor:
    """Mix the fp32 or bf16 `residual`, (rows, w, 3 × scale²), into one plane, apply `gain`, and pixel-shuffle it."""
    output = gain.new_empty([side * scale for side in gain.shape])
    _shuffle_residual(
        view_as_vectors(output, scale), view_as_vectors(residual, scale), gain.numpy(), matrix_row.numpy(), scale
    )
    return output


@compile_kernel
def _quantize_rows(
    output: Array, row_stride: int, base: Array, hr_residual: Array, thresholds: Array, max_value: np.float32
) -> None:
    row_count, width = base.shape
    for y in range(row_count):
        row = output[y * row_stride :]
        for x in range(width):
            value = base[y, x] + hr_residual[y, x] + thresholds[y & 7, x]
            row[x] = np.int32(min(max(np.float32(0), value), max_value))


def quantize_rows(output: Tensor, base: Tensor, hr_residual: Tensor, thresholds: Tensor, max_value: int) -> None:
    """Write `base` + `hr_residual` to the integer `output`, all (rows, w), dithered and clamped to 0..`max_value`."""
    # A flat view, because Numba does not vectorize over an array with padding between its rows.
    flat_output = output.as_strided([(len(output) - 1) * output.stride(0) + output.shape[1]], [1])
    _quantize_rows(
        output=flat_output.numpy(),
        row_stride=output.stride(0),
        base=base.contiguous().numpy(),
        hr_residual=hr_residual.contiguous().numpy(),
        thresholds=thresholds.contiguous().numpy(),
        max_value=np.float32(max_value),
    )
