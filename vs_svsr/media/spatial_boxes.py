"""The MP4 boxes for stereo and spherical video: Google's `st3d`, `sv3d` and `SA3D`, and Apple's `vexu` and `hfov`."""

import struct
from dataclasses import replace
from uuid import UUID

from vs_svsr.layout import Layout
from vs_svsr.media.mp4 import VERSION_0, build_box, parse_boxes
from vs_svsr.media.spatial import EQUIRECTANGULAR_BOUNDS, Camera, Projection, ProjectionKind

AMBISONIC_BOX = b"SA3D"
LAYOUT_BOX = UUID("8f0c6b1e-5d3a-4c79-9b42-7e1a53d6c0f4").bytes
"""This project's own `uuid` box, which holds a layout's name where no standard box or SEI message can."""
ST3D_MODES = {Layout.TB: 1, Layout.SBS: 2}
VEXU_PACKINGS = {Layout.TB: b"over", Layout.SBS: b"side"}
VEXU_PROJECTIONS = {
    ProjectionKind.NONE: b"rect",
    ProjectionKind.HALF_SPHERE: b"hequ",
    ProjectionKind.FULL_SPHERE: b"equi",
}
SV3D_PROJECTIONS = {ProjectionKind.CUBE_MAP: b"cbmp", ProjectionKind.MESH: b"mshp"}  # the others are `equi`
POSE = struct.Struct(">4x3i")
HAS_BOTH_EYES, LEFT_HERO_EYE = b"\3", b"\1"


def parse_sv3d(content: bytes) -> Projection | None:
    """Return the projection in the content of an `sv3d` box, or None if it holds no valid one."""
    boxes = parse_boxes(parse_boxes(content).get(b"proj", b""))
    if len(boxes.get(b"prhd", b"")) < POSE.size:
        return None
    pose = POSE.unpack_from(boxes[b"prhd"])
    for kind, box_type in SV3D_PROJECTIONS.items():
        if boxes.get(box_type):
            return Projection(kind, boxes[box_type], pose, content)
    if len(boxes.get(b"equi", b"")) < EQUIRECTANGULAR_BOUNDS.size:
        return None
    return replace(Projection.from_bounds(*EQUIRECTANGULAR_BOUNDS.unpack_from(boxes[b"equi"])), pose=pose, sv3d=content)


def build_sv3d(projection: Projection) -> bytes:
    """Return the `sv3d` box, which is the input's own if it had one, or nothing if `projection` has no such form."""
    if projection.sv3d:
        return build_box(b"sv3d", projection.sv3d)
    if not projection.payload:
        return b""
    pose = build_box(b"prhd", POSE.pack(*projection.pose))
    mapping = build_box(SV3D_PROJECTIONS.get(projection.kind, b"equi"), projection.payload)
    return build_box(b"sv3d", build_box(b"svhd", VERSION_0, b"\0"), build_box(b"proj", pose, mapping))


def _build_vexu_projection(projection: Projection) -> bytes:
    code = VEXU_PROJECTIONS.get(projection.kind)
    return build_box(b"proj", build_box(b"prji", VERSION_0, code)) if code else b""


def build_packed_boxes(arrangement: Layout | None, projection: Projection) -> bytes:
    """Return the boxes of a track with one layer. `arrangement` is None if the container is not to state one."""
    stereo = eyes = packing = b""
    if arrangement in ST3D_MODES:
        stereo = build_box(b"st3d", VERSION_0, bytes([ST3D_MODES[arrangement]]))
        eyes = build_box(b"eyes", build_box(b"stri", VERSION_0, HAS_BOTH_EYES))
        packing = build_box(b"pack", build_box(b"pkin", VERSION_0, VEXU_PACKINGS[arrangement]))
    elif arrangement:
        stereo = build_box(b"uuid", LAYOUT_BOX, arrangement.encode())
    vexu_content = eyes + (_build_vexu_projection(projection) if projection.is_spherical else b"") + packing
    # FFmpeg rejects an `st3d` after a `vexu`, and takes the last projection, of which only `sv3d` has a pose.
    return stereo + (build_box(b"vexu", vexu_content) if vexu_content else b"") + build_sv3d(projection)


def build_multiview_boxes(camera: Camera, projection: Projection) -> bytes:
    """Return the boxes of an MV-HEVC track whose base layer is the left eye. `camera` must be complete."""
    assert camera.baseline
    assert camera.field_of_view
    baseline = struct.pack(">I", round(1000 * camera.baseline))
    adjustment = struct.pack(">i", round(10_000 * camera.disparity_adjustment))
    eyes = build_box(
        b"eyes",
        build_box(b"stri", VERSION_0, HAS_BOTH_EYES),
        build_box(b"hero", VERSION_0, LEFT_HERO_EYE),
        build_box(b"cams", build_box(b"blin", VERSION_0, baseline)),
        build_box(b"cmfy", build_box(b"dadj", VERSION_0, adjustment)),
    )
    field_of_view = build_box(b"hfov", struct.pack(">I", round(1000 * camera.field_of_view)))
    return build_sv3d(projection) + build_box(b"vexu", eyes, _build_vexu_projection(projection)) + field_of_view
