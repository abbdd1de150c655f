"""Spatial metadata: how each eye maps to a sphere, and the camera that filmed it. This imports nothing heavy."""

import math
import struct
from dataclasses import dataclass, field, replace
from enum import StrEnum

QUARTER_TURN = 2**30  # an equirectangular bound is a fraction of the sphere, in 0.32 fixed point
BOUND_TOLERANCE = 2**20  # writers round a quarter differently
EQUIRECTANGULAR_BOUNDS = struct.Struct(">4x4I")  # the version and flags, then top, bottom, left and right


class ProjectionKind(StrEnum):
    """How an eye maps to the viewer's surroundings. The values are for the plan, and the first three for the flag."""

    NONE = "none"
    HALF_SPHERE = "180"
    FULL_SPHERE = "360"
    PARTIAL_SPHERE = "partial equirectangular"
    CUBE_MAP = "cube map"
    MESH = "mesh"
    LENS = "fisheye or parametric lens"


SELECTABLE_PROJECTIONS = ProjectionKind.NONE, ProjectionKind.HALF_SPHERE, ProjectionKind.FULL_SPHERE


@dataclass(frozen=True)
class Projection:
    """A projection in the terms of Spherical Video V2, which MP4 and Matroska share."""

    kind: ProjectionKind = ProjectionKind.NONE
    payload: bytes = field(default=b"", repr=False)
    """The content of the `equi`, `cbmp` or `mshp` box, which is also Matroska's ProjectionPrivate."""
    pose: tuple[int, ...] = (0, 0, 0)
    """Yaw, pitch and roll, in degrees as 16.16 fixed point."""
    sv3d: bytes = field(default=b"", repr=False, compare=False)
    """The content of the input's `sv3d` box, if it had one."""
    source: str = field(default="", compare=False)
    """What stated the projection, for the plan. It is empty if nothing did."""

    @property
    def is_spherical(self) -> bool:
        """Whether a pixel's position is an angle, so that the frame's shape says nothing and padding would distort."""
        return self.kind is not ProjectionKind.NONE

    @staticmethod
    def from_kind(kind: ProjectionKind) -> Projection:
        """Return the projection of one of `SELECTABLE_PROJECTIONS`."""
        if kind is ProjectionKind.NONE:
            return Projection()
        side_bound = QUARTER_TURN if kind is ProjectionKind.HALF_SPHERE else 0
        return Projection(kind, EQUIRECTANGULAR_BOUNDS.pack(0, 0, side_bound, side_bound))

    @staticmethod
    def from_bounds(top: int, bottom: int, left: int, right: int) -> Projection:
        """Return the equirectangular projection that lacks these fractions of the sphere, in 0.32 fixed point."""
        kind = ProjectionKind.PARTIAL_SPHERE
        if max(top, bottom, left, right) <= BOUND_TOLERANCE:
            kind = ProjectionKind.FULL_SPHERE
        elif max(top, bottom, abs(left - QUARTER_TURN), abs(right - QUARTER_TURN)) <= BOUND_TOLERANCE:
            kind = ProjectionKind.HALF_SPHERE
        return Projection(kind, EQUIRECTANGULAR_BOUNDS.pack(top, bottom, left, right))


@dataclass(frozen=True)
class Camera:
    """What Apple's players need to show stereo video at its true scale. None is unknown."""

    baseline: float | None = None
    """The distance between the lenses, in millimeters."""
    field_of_view: float | None = None
    """Horizontal, of one eye, in degrees."""
    disparity_adjustment: float = 0.0
    """The horizontal shift between the eyes that a player applies, as a fraction of an eye's width."""

    def scale_width(self, factor: float) -> Camera:
        """Return this rectilinear camera after its frame is cropped or padded to `factor` times its width."""
        field_of_view = self.field_of_view
        if field_of_view and field_of_view < 180:
            field_of_view = 2 * math.degrees(math.atan(factor * math.tan(math.radians(field_of_view / 2))))
        adjustment = min(max(self.disparity_adjustment / factor, -1), 1)
        return replace(self, field_of_view=field_of_view, disparity_adjustment=adjustment)
