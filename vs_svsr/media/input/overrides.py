"""What a user states about an input. This module imports nothing heavy, so that `svsr --help` is fast."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

from vs_svsr.layout import Layout
from vs_svsr.media.spatial import ProjectionKind


@dataclass(frozen=True)
class InputOverrides:
    """Settings that take precedence over the input's own tags and name."""

    layout: Layout | None = None
    swap: bool = False
    """The eyes are in the opposite order to the one that the input states."""
    progressive: bool = False
    """The input is wrongly tagged as interlaced."""
    frame_rate: Fraction | None = None
    """The rate of frames that have no timestamps."""
    deinterlace: Literal["field", "frame"] = "field"
    """Whether interlaced video gives one output frame for each field, or for each frame."""
    projection: ProjectionKind | None = None
