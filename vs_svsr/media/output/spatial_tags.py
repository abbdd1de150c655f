"""Deciding where an output states its layout and projection, and writing what FFmpeg's muxers cannot."""

from collections.abc import Sequence
from pathlib import Path

import av

from vs_svsr.layout import Layout
from vs_svsr.media import matroska, mp4, spatial_boxes
from vs_svsr.media.input.probe import StereoInput
from vs_svsr.media.input.spatial_tags import read_ambisonic_box
from vs_svsr.media.output.encode import get_frame_packing_type
from vs_svsr.media.output.spec import OutputSpec
from vs_svsr.media.output.streams import StreamPlan
from vs_svsr.media.spatial import Camera, ProjectionKind

EQUIRECTANGULAR_NAMES = {ProjectionKind.HALF_SPHERE: "VR180", ProjectionKind.FULL_SPHERE: "360°"}


def is_packing_in_stream(spec: OutputSpec, muxer: str) -> bool:
    """Whether a frame-packing SEI states the layout, and so the container does not.

    FFmpeg 9.0 fails on a file that states it twice. Televisions read the SEI, and headsets the container.
    """
    if muxer == "matroska":
        return False
    if spec.layout is Layout.FRAMES:
        return av.Codec(spec.encoder.codec, "w").canonical_name in ("h264", "hevc")
    needs_st3d = spec.projection.is_spherical and spec.packing.arrangement in spatial_boxes.ST3D_MODES
    return bool(get_frame_packing_type(spec)) and not needs_st3d


def write_spatial_tags(path: Path, muxer: str, spec: OutputSpec, ambisonic_boxes: Sequence[bytes | None]) -> None:
    """Add the layout, projection and camera to the finished file at `path`, in place.

    `ambisonic_boxes` has the content of each audio track's `SA3D` box, or None. A Matroska file's video track must
    have been written with the name that `matroska.pad_track_name` returns.
    """
    if muxer == "matroska":
        matroska.write_projection(path, spec.projection)
        return
    if spec.camera:
        boxes = spatial_boxes.build_multiview_boxes(spec.camera, spec.projection)
    else:
        is_separable = isinstance(spec.layout, Layout) and spec.layout is not Layout.ANAGLYPH
        arrangement = spec.packing.arrangement if is_separable and not is_packing_in_stream(spec, muxer) else None
        boxes = spatial_boxes.build_packed_boxes(arrangement, spec.projection)
    if boxes:
        mp4.append_entry_boxes(path, mp4.VIDEO_HANDLER, 0, boxes)
    for track_index, content in enumerate(ambisonic_boxes):
        if content:
            box = mp4.build_box(spatial_boxes.AMBISONIC_BOX, content)
            mp4.append_entry_boxes(path, mp4.AUDIO_HANDLER, track_index, box)


def describe_spatial_tags(
    stereo: StereoInput, spec: OutputSpec, muxer: str | None, streams: Sequence[StreamPlan]
) -> list[str]:
    """Return the plan's line for each item of spatial metadata, kept or left out. `muxer` is None for a photo."""
    lines = []
    if spec.projection.is_spherical or stereo.overrides.projection:
        lines.append(_describe_projection(spec, muxer))
    if spec.camera:
        lines.append(_describe_camera(spec.camera, stereo.video.camera, spec))
        if stereo.video.color.is_hdr:
            lines.append("HDR is written in 8 bits, which is all that x265's MV-HEVC has, and may show banding")
    elif stereo.video.camera != Camera():
        lines.append("baseline and field of view: left out, because only --layout mv-hevc holds them")
    for plan in streams:
        if plan.kind == "audio" and not plan.omission_reason:
            with av.open(plan.path) as container:
                if read_ambisonic_box(plan.path, container.streams[plan.index]):
                    action = "left out, because only .mp4 and .mov hold it" if muxer == "matroska" else "kept"
                    lines.append(f"ambisonic tag (SA3D) of stream {plan.label}: {action}")
    return lines


def _describe_projection(spec: OutputSpec, muxer: str | None) -> str:
    projection = spec.projection
    if not projection.is_spherical:
        return f"no projection (by {projection.source})"
    text = f"{EQUIRECTANGULAR_NAMES.get(projection.kind, projection.kind)} projection (by {projection.source})"
    if muxer is None:
        return f"{text}: left out, because a photo gets no projection tag"
    if not projection.payload:
        return f"{text}: left out, because its lens calibration cannot be copied"
    text += ": tagged"
    if spec.camera and projection.kind not in spatial_boxes.VEXU_PROJECTIONS:
        text += " in sv3d alone, because Apple's vexu box cannot hold it"
    if spec.options.crop:
        text += "; the tag does not account for --crop"
    return text


def _describe_camera(camera: Camera, tagged: Camera, spec: OutputSpec) -> str:
    def name_source(flag: str, requested: float | None, tagged_value: float | None) -> str:
        if requested:
            return f"by {flag}"
        return "by its tag" if tagged_value else f"assumed; set it with {flag}"

    baseline_source = name_source("--baseline", spec.options.baseline, tagged.baseline)
    angle_source = name_source("--fov", spec.options.field_of_view, tagged.field_of_view)
    if spec.projection.is_spherical and not spec.options.field_of_view:
        angle_source = "by the projection"
    baseline = f"baseline {camera.baseline:g} mm ({baseline_source})"
    return f"{baseline}, field of view {camera.field_of_view:.4g}° ({angle_source})"
