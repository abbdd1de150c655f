"""The engine's input and output: planes of samples, and their color format."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from vs_svsr.color_matrices import BT709, YCGCO, ColorMatrix


@dataclass(frozen=True)
class ColorFormat:
    """How the samples of a frame's planes encode RGB in 0..1."""

    family: Literal["rgb", "yuv", "gray"] = "rgb"
    bits: int | None = 8
    """The bit depth of integer samples, or None for floating-point ones."""
    full_range: bool = True
    matrix: ColorMatrix = BT709
    subsampling: tuple[int, int] = (1, 1)
    """Luma samples per chroma sample: (vertical, horizontal)."""
    siting: tuple[float, float] = (0.5, 0.5)
    """A chroma sample's position between its first (0) and last (1) luma samples: (vertical, horizontal)."""

    @property
    def is_subsampled(self) -> bool:
        """Whether the chroma planes are smaller than the luma plane."""
        return self.subsampling != (1, 1)

    def compute_matrix_from_rgb(self) -> NDArray[np.float64]:
        """Return the affine matrix, (planes, 4), that maps (R, G, B, 1) to each plane's sample value."""
        is_chroma = np.array([False, True, True]) & (self.family == "yuv")
        if self.bits is None:
            sample_range = np.ones(3)
            offset = np.zeros(3)
        elif self.full_range:
            sample_range = np.full(3, 2**self.bits - 1)
            offset = np.where(is_chroma, 2 ** (self.bits - 1), 0)
        else:
            chroma_range = 219 if self.matrix == YCGCO else 224
            sample_range = np.where(is_chroma, chroma_range, 219) * 2 ** (self.bits - 8)
            offset = np.where(is_chroma, 128, 16) * 2 ** (self.bits - 8)
        matrix = np.eye(3) if self.family == "rgb" else np.array(self.matrix)
        plane_count = 1 if self.family == "gray" else 3
        return np.column_stack([sample_range[:, None] * matrix, offset])[:plane_count]

    def compute_matrix_to_rgb(self) -> NDArray[np.float64]:
        """Return the affine matrix, (3, planes + 1), that maps each plane's sample value and 1 to (R, G, B)."""
        forward = self.compute_matrix_from_rgb()
        inverse = np.ones((3, 1)) / forward[0, :3].sum() if self.family == "gray" else np.linalg.inv(forward[:, :3])
        return np.column_stack([inverse, -inverse @ forward[:, 3]])


@dataclass(frozen=True)
class PlanarFrame:
    """One eye's frame in host memory: one or three 2-D arrays of uint8, uint16, float16 or float32."""

    planes: Sequence[NDArray[Any]]
    color_format: ColorFormat


StereoFrame = tuple[PlanarFrame, PlanarFrame]
"""The left and right eyes."""
