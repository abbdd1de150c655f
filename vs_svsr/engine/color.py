"""Conversion from planes to RGB and back, in torch: the reference for the backends' kernels."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor

from vs_svsr.engine.frame import ColorFormat
from vs_svsr.engine.resampling import HORIZONTAL, VERTICAL, OutputTaps, get_chroma_upsampling_taps, get_output_taps
from vs_svsr.geometry import ceil_div

MAX_SAMPLE_VALUE = 1e4  # a float sample of greater magnitude is replaced by 0, as NaN is
BAYER_SIZE = 8


@lru_cache(64)
def get_matrix_to_rgb(color_format: ColorFormat, device: torch.device) -> Tensor:
    """Return the fp32 affine matrix, (3, planes + 1), from the samples of `color_format` to RGB."""
    return torch.tensor(color_format.compute_matrix_to_rgb(), dtype=torch.float32).to(device).contiguous()


@lru_cache(64)
def get_matrix_from_rgb(color_format: ColorFormat, device: torch.device) -> Tensor:
    """Return the fp32 affine matrix, (planes, 4), from RGB to the samples of `color_format`."""
    return torch.tensor(color_format.compute_matrix_from_rgb(), dtype=torch.float32).to(device).contiguous()


@lru_cache(8)
def get_bayer_matrix(device: torch.device) -> Tensor:
    """Return 8×8 dither thresholds in 0..1. Ordered dither is the same in each frame, and preserves integer values."""
    order = torch.zeros(1, 1)
    while len(order) < BAYER_SIZE:
        order = torch.cat([torch.cat([4 * order + a, 4 * order + b], 1) for a, b in ((0, 2), (3, 1))])
    return ((order + 0.5) / BAYER_SIZE**2).to(device)


def mix_channels(weights: Tensor, channels: Sequence[Tensor]) -> Tensor:
    """Return the weighted sum of `channels` in fp32. A matrix product would follow torch's global matmul precision."""
    total = channels[0].float() * weights[0]
    for index in range(1, len(channels)):
        total.addcmul_(channels[index], weights[index])
    return total


def get_chroma_halo(color_format: ColorFormat, scale: int) -> int:
    """Return the number of low-resolution rows that vertical chroma subsampling reads above and below a strip."""
    factor = color_format.subsampling[VERTICAL]
    return 0 if factor == 1 else ceil_div(3 * factor, scale)


def convert_to_rgb(planes: Sequence[Tensor], color_format: ColorFormat, rgb: Tensor) -> None:
    """Convert `planes` into the fp32 tensor `rgb`, (3, h, w). Super-whites and out-of-gamut colors are not clipped."""
    _, height, width = rgb.shape
    samples = [plane.float() for plane in planes]
    if color_format.bits is None:
        samples = [torch.where(plane.abs() <= MAX_SAMPLE_VALUE, plane, 0) for plane in samples]
    if color_format.is_subsampled:
        vertical = get_chroma_upsampling_taps(height, color_format, VERTICAL, rgb.device)
        horizontal = get_chroma_upsampling_taps(width, color_format, HORIZONTAL, rgb.device)
        samples[1:] = [vertical.resample_vertical(horizontal.resample_horizontal(plane)) for plane in samples[1:]]
    for channel, weights in zip(rgb, get_matrix_to_rgb(color_format, rgb.device), strict=True):
        torch.add(mix_channels(weights, samples), weights[-1], out=channel)


@dataclass(frozen=True)
class Strip:
    """The network's output for the low-resolution rows `top:bottom` of one eye."""

    rgb: Tensor
    """The full low-resolution frame, fp32, (3, h, w)."""
    gain: Tensor
    """The factor on the residual for the full frame, fp32, (h, w)."""
    residual: Tensor
    """Contiguous, (rows, w, 3 × scale²). It starts at `residual_top`, and covers the strip and the chroma halo."""
    residual_top: int
    top: int
    bottom: int
    scale: int


@dataclass(frozen=True)
class PlaneStrip:
    """The rows of one output plane that a `Strip` produces."""

    output: Tensor
    """A view of those rows."""
    top: int
    """The index of the first of them in the plane."""
    is_subsampled: bool
    matrix_row: Tensor
    """The weights of R, G and B, and the offset."""
    vertical_taps: OutputTaps
    horizontal_taps: OutputTaps


def iter_plane_strips(strip: Strip, color_format: ColorFormat, planes: Sequence[Tensor]) -> Iterator[PlaneStrip]:
    """Yield the part of each of the output `planes` that `strip` produces, unless it is empty."""
    device, scale = strip.rgb.device, strip.scale
    _, height, width = strip.rgb.shape
    siting_y, siting_x = color_format.siting
    for index, (plane, matrix_row) in enumerate(zip(planes, get_matrix_from_rgb(color_format, device), strict=True)):
        is_subsampled = index > 0 and color_format.is_subsampled
        factor_y, factor_x = color_format.subsampling if is_subsampled else (1, 1)
        top = strip.top * scale // factor_y
        bottom = strip.bottom * scale // factor_y
        if bottom > top:
            plane_taps = get_output_taps(height, scale, factor_y, siting_y, device)
            vertical_taps = OutputTaps(
                base=plane_taps.base.slice_outputs(top, bottom),
                residual=plane_taps.residual.slice_outputs(top, bottom, input_start=strip.residual_top * scale),
            )
            horizontal_taps = get_output_taps(width, scale, factor_x, siting_x, device)
            yield PlaneStrip(plane[top:bottom], top, is_subsampled, matrix_row, vertical_taps, horizontal_taps)


def shuffle_residual(residual: Tensor, gain: Tensor, matrix_row: Tensor, scale: int) -> Tensor:
    """Mix the RGB `residual`, (rows, w, 3 × scale²), into one plane, multiply by `gain`, (rows, w), and pixel-shuffle.

    Returns fp32, (rows × scale, w × scale).
    """
    row_count, width = gain.shape
    subpixels = mix_channels(matrix_row, residual.view(row_count, width, 3, -1).unbind(2)) * gain[..., None]
    return subpixels.view(row_count, width, scale, scale).transpose(1, 2).reshape(row_count * scale, width * scale)


def quantize_rows(output: Tensor, base: Tensor, hr_residual: Tensor, thresholds: Tensor, max_value: int) -> None:
    """Write `base` + `hr_residual` to the integer `output`, all (rows, w), dithered and clamped to 0..`max_value`.

    `thresholds`, (8, w), repeats vertically.
    """
    values = base + hr_residual + thresholds.repeat(ceil_div(len(output), BAYER_SIZE), 1)[: len(output)]
    output.copy_(values.clamp_(0, max_value).int())


def write_output_strip(
    strip: Strip,
    color_format: ColorFormat,
    planes: Sequence[Tensor],
    shuffle: Callable[[Tensor, Tensor, Tensor, int], Tensor] = shuffle_residual,
    quantize: Callable[[Tensor, Tensor, Tensor, Tensor, int], None] = quantize_rows,
) -> None:
    """Write `strip` to the output `planes`: color matrix, pixel shuffle, bicubic base, subsampling and quantization.

    All steps but the last are linear, so the matrix is applied first, at low resolution. A backend may pass kernels
    as `shuffle` and `quantize`.
    """
    scale = strip.scale
    gain = strip.gain[strip.residual_top : strip.residual_top + len(strip.residual)]
    base_halo = 2 + get_chroma_halo(color_format, scale)
    base_top = max(strip.top - base_halo, 0)
    lr_channels = strip.rgb[:, base_top : strip.bottom + base_halo].unbind()

    for plane in iter_plane_strips(strip, color_format, planes):
        row_count, width = plane.output.shape
        lr_plane = mix_channels(plane.matrix_row, lr_channels) + plane.matrix_row[3]
        base = plane.horizontal_taps.base.resample_horizontal(lr_plane)
        base = plane.vertical_taps.base.slice_outputs(0, row_count, input_start=base_top).resample_vertical(base)

        hr_residual = shuffle(strip.residual, gain, plane.matrix_row, scale)
        if plane.is_subsampled:
            hr_residual = plane.vertical_taps.residual.resample_vertical(hr_residual)
            hr_residual = plane.horizontal_taps.residual.resample_horizontal(hr_residual)
        else:
            hr_residual = hr_residual[plane.top - strip.residual_top * scale :][:row_count]

        if color_format.bits is None:
            plane.output.copy_(base + hr_residual)
        else:
            bayer_matrix = get_bayer_matrix(gain.device).roll(-plane.top, 0)
            thresholds = bayer_matrix.repeat(1, ceil_div(width, BAYER_SIZE))[:, :width]
            quantize(plane.output, base, hr_residual, thresholds, 2**color_format.bits - 1)
