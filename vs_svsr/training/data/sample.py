"""The interface of a source of ground-truth samples, and helpers for generating random ones."""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import ArrayLike
from torch import Tensor

from vs_svsr.geometry import Size


@dataclass(frozen=True)
class GroundTruthSample:
    """Consecutive high-resolution stereo frames, before any degradation."""

    hr_frames: Tensor
    """(time, eye, 3, h × scale, w × scale), RGB in 0..1."""
    flow: Tensor | None = None
    """(view, eye, 2, h, w), as (x, y) in low-resolution pixels, or None if unknown.

    The flow is from the center frame to each view: the other frames in order, then the other eye.
    """


class SampleSource(Protocol):
    """A source of random ground-truth samples."""

    def generate_sample(self, rng: Generator, frame_count: int, lr_size: Size, scale: int) -> GroundTruthSample:
        """Return `frame_count` frames of `lr_size` times `scale`. A sample from a still has only one frame."""


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    """Return a random value from `low` to `high` whose logarithm is uniformly distributed."""
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def to_float_tensor(values: ArrayLike) -> Tensor:
    """Return `values` as an fp32 tensor on torch's default device."""
    return torch.tensor(np.asarray(values, np.float32))
