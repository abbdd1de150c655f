"""Reading a stream's projection and camera, and the boxes that FFmpeg does not export."""

import struct
from dataclasses import replace
from pathlib import Path

from av.stream import Stream
from av.video import VideoStream

from vs_svsr.layout import SEPARABLE_LAYOUTS
from vs_svsr.media import matroska, mp4
from vs_svsr.media.input.names import LayoutHint
from vs_svsr.media.spatial import Camera, Projection, ProjectionKind
from vs_svsr.media.spatial_boxes import AMBISONIC_BOX, LAYOUT_BOX, parse_sv3d

# FFmpeg's AVSphericalProjection
EQUIRECTANGULAR, CUBEMAP, EQUIRECTANGULAR_TILE, HALF_EQUIRECTANGULAR, RECTILINEAR = range(5)


def _read_boxes(path: Path, stream: Stream) -> dict[bytes, bytes]:
    return mp4.read_entry_boxes(path, stream.id) if "mp4" in stream.container.format.name else {}


def read_projection(path: Path, stream: VideoStream) -> Projection:
    """Return the projection that the file states. FFmpeg ignores a mesh, and reports the version 1 XML beside it."""
    if "matroska" in stream.container.format.name:
        projection = matroska.read_mesh_projection(path, stream.container.streams.video.index(stream))
    else:
        projection = parse_sv3d(_read_boxes(path, stream).get(b"sv3d", b""))
    if not projection and (mapping := stream.cctx.coded_side_data.get("spherical")):
        projection = _convert_spherical_mapping(mapping)
    return replace(projection, source="its tag") if projection else Projection()


def _convert_spherical_mapping(mapping: bytes) -> Projection:
    """`mapping` is FFmpeg's AVSphericalMapping."""
    code, yaw, pitch, roll, left, top, right, bottom, padding = struct.unpack_from("=4i5I", mapping)
    if code in (EQUIRECTANGULAR, EQUIRECTANGULAR_TILE):
        projection = Projection.from_bounds(top, bottom, left, right)
    elif code == HALF_EQUIRECTANGULAR:
        projection = Projection.from_kind(ProjectionKind.HALF_SPHERE)
    elif code == CUBEMAP:
        projection = Projection(ProjectionKind.CUBE_MAP, struct.pack(">3I", 0, 0, padding))
    else:
        projection = Projection(ProjectionKind.NONE if code == RECTILINEAR else ProjectionKind.LENS)
    return replace(projection, pose=(yaw, pitch, roll))


def read_camera(stream: VideoStream) -> Camera:
    """Return the values of Apple's `vexu` and `hfov` boxes, which FFmpeg exports in its AVStereo3D."""
    fields = struct.unpack_from("=16xI4i", stream.cctx.coded_side_data.get("stereo_3d", bytes(36)))
    baseline, adjustment, adjustment_scale, angle, angle_scale = fields
    field_of_view = angle / angle_scale if angle > 0 and angle_scale else None
    return Camera(baseline / 1000 or None, field_of_view, adjustment / (adjustment_scale or 1))


def read_layout_box(path: Path, stream: VideoStream) -> LayoutHint | None:
    """Return the layout that this project's own MP4 box states, if the stream has one."""
    name = _read_boxes(path, stream).get(LAYOUT_BOX)
    return next((LayoutHint(layout) for layout in SEPARABLE_LAYOUTS if layout.encode() == name), None)


def read_ambisonic_box(path: Path, stream: Stream) -> bytes | None:
    """Return the content of the `SA3D` box, which marks an audio stream's channels as ambisonic, if it has one."""
    return _read_boxes(path, stream).get(AMBISONIC_BOX)
