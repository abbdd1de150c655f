"""Resampling along one axis, as tables of filter taps that torch and the CUDA kernels both read."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from vs_svsr.engine.frame import ColorFormat

VERTICAL, HORIZONTAL = 0, 1  # indices into `ColorFormat.subsampling` and `siting`
CATMULL_ROM_SHARPNESS = 0.5  # as in `core.resize.Bicubic`
TORCH_BICUBIC_SHARPNESS = 0.75


@dataclass(frozen=True)
class Taps:
    """A resampling filter: output[i] is the sum over k of weight[i, k] × input[index[i, k]]."""

    index: Tensor
    """int32, (outputs, taps)."""
    weight: Tensor
    """fp32, (outputs, taps)."""

    def slice_outputs(self, start: int, stop: int, input_start: int = 0) -> Taps:
        """Return the taps of the outputs `start:stop`, for an input that is cropped to begin at `input_start`."""
        index = self.index[start:stop]
        return Taps(index - input_start if input_start else index, self.weight[start:stop])

    def resample_vertical(self, plane: Tensor) -> Tensor:
        """Resample the fp32 `plane`, (inputs, w), to (outputs, w). Summing full rows is a CPU's fastest gather."""
        return F.embedding_bag(self.index, plane.contiguous(), per_sample_weights=self.weight, mode="sum")

    def resample_horizontal(self, plane: Tensor) -> Tensor:
        """Resample the fp32 `plane`, (h, inputs), to (h, outputs)."""
        return self.resample_vertical(plane.T).T


class OutputTaps(NamedTuple):
    """The filters that produce one axis of an output plane."""

    base: Taps
    """From the low-resolution frame: bicubic upscaling, followed by any chroma subsampling."""
    residual: Taps
    """From the high-resolution residual: any chroma subsampling."""


class _HostTaps(NamedTuple):
    """`Taps` in float64, for composing them without rounding error."""

    indices: NDArray[np.int64]
    weights: NDArray[np.float64]

    def to_device(self, device: torch.device) -> Taps:
        return Taps(
            torch.tensor(self.indices, dtype=torch.int32, device=device),
            torch.tensor(self.weights, dtype=torch.float32, device=device),
        )


def _build_identity_taps(length: int) -> _HostTaps:
    return _HostTaps(np.arange(length)[:, None], np.ones((length, 1)))


def _build_cubic_taps(
    centers: NDArray[np.float64], input_length: int, *, sharpness: float, mirror: bool, stretch: int = 1
) -> _HostTaps:
    """Return Keys' cubic at each of `centers`, widened by `stretch`. Edges are mirrored, or else replicated."""
    indices = np.floor(centers).astype(np.int64)[:, None] + np.arange(1 - 2 * stretch, 1 + 2 * stretch)
    x = np.abs(indices - centers[:, None]) / stretch
    a = -sharpness
    inner_weights = ((a + 2) * x - a - 3) * x * x + 1
    outer_weights = a * (((x - 5) * x + 8) * x - 4)
    weights = np.select([x < 1, x < 2], [inner_weights, outer_weights], 0)
    if mirror:
        indices = np.minimum(indices % (2 * input_length), (-1 - indices) % (2 * input_length))
    return _HostTaps(indices.clip(0, input_length - 1), weights / weights.sum(1, keepdims=True))


def _compose_taps(first: _HostTaps, second: _HostTaps) -> _HostTaps:
    """Return the filter that is equal to `first` followed by `second`, with one tap per input sample."""
    output_length = len(second.indices)
    indices = first.indices[second.indices].reshape(output_length, -1)
    weights = (first.weights[second.indices] * second.weights[..., None]).reshape(indices.shape)
    first_index = indices.min(1, keepdims=True)
    last_index = indices.max(1, keepdims=True)
    tap_count = (last_index - first_index).max() + 1
    merged_weights = np.zeros((output_length, tap_count))
    np.add.at(merged_weights, (np.arange(output_length)[:, None], indices - first_index), weights)
    return _HostTaps(np.minimum(first_index + np.arange(tap_count), last_index), merged_weights)


@lru_cache(64)
def get_chroma_upsampling_taps(luma_length: int, color_format: ColorFormat, axis: int, device: torch.device) -> Taps:
    """Return the filter from chroma to `luma_length` samples along `axis`. It matches `core.resize.Bicubic`."""
    factor = color_format.subsampling[axis]
    if factor == 1:
        return _build_identity_taps(luma_length).to_device(device)
    centers = (np.arange(luma_length) - color_format.siting[axis] * (factor - 1)) / factor
    taps = _build_cubic_taps(centers, luma_length // factor, sharpness=CATMULL_ROM_SHARPNESS, mirror=True)
    return taps.to_device(device)


@lru_cache(64)
def get_output_taps(lr_length: int, scale: int, factor: int, siting: float, device: torch.device) -> OutputTaps:
    """Return the filters for an axis of `lr_length` pixels that is upscaled by `scale` and subsampled by `factor`."""
    hr_length = lr_length * scale
    centers = (np.arange(hr_length) + 0.5) / scale - 0.5
    upscale = _build_cubic_taps(centers, lr_length, sharpness=TORCH_BICUBIC_SHARPNESS, mirror=False)
    if factor == 1:
        subsample = _build_identity_taps(hr_length)
    else:
        centers = np.arange(hr_length // factor, dtype=np.float64) * factor + siting * (factor - 1)
        subsample = _build_cubic_taps(centers, hr_length, sharpness=CATMULL_ROM_SHARPNESS, mirror=True, stretch=factor)
    return OutputTaps(_compose_taps(upscale, subsample).to_device(device), subsample.to_device(device))
