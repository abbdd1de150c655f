"""The VapourSynth graph that carries out a plan: crop, upscale, resize, pad and pack."""

from typing import cast

import vapoursynth as vs

from vs_svsr.geometry import Size
from vs_svsr.jobs.plan import JobPlan
from vs_svsr.media.input.analysis import MAX_BLACK_PEAK
from vs_svsr.media.input.decoding import Eyes, crop_clip
from vs_svsr.media.margins import Margins
from vs_svsr.plugin.dispatch import FILTERS
from vs_svsr.plugin.packing import Join


def build_output_clip(plan: JobPlan, eyes: Eyes, device: str | None) -> vs.VideoNode:
    """Return the frames for the encoder, in the layout `plan.spec.packing`."""
    left, right = build_output_eyes(plan, eyes, device)
    return Join(left, right, plan.spec.packing, swap=plan.spec.is_right_first)


def build_output_eyes(plan: JobPlan, eyes: Eyes, device: str | None) -> Eyes:
    """Return the left and right eye at the output's size and format."""
    spec = plan.spec
    cropped = crop_clip(eyes[0], plan.crop), crop_clip(eyes[1], plan.crop)
    format = spec.format
    if plan.input_size.scale_by(spec.scale) != spec.content_size:  # it is resized next, and so is rounded only once
        format = format.replace(bits_per_sample=16, subsampling_w=0, subsampling_h=0)
    upscaled = _upscale_eyes(plan, cropped, format, device)
    if any(plan.bars):
        upscaled = _bypass_bars(plan, cropped, upscaled, device)
    return _fit_eye(plan, upscaled[0]), _fit_eye(plan, upscaled[1])


def _upscale_eyes(plan: JobPlan, eyes: Eyes, format: vs.VideoFormat, device: str | None) -> Eyes:
    network = plan.options.network
    left, right = FILTERS[network.filter](
        *eyes,
        plan.spec.scale,
        model=network.model,
        device=device,
        format=format,
        precision=network.precision,
        tile=network.tile,
        ensemble=network.ensemble,
        restore=network.restore,
    )
    return left, right


def _bypass_bars(plan: JobPlan, eyes: Eyes, full_frames: Eyes, device: str | None) -> Eyes:
    """Run only the area inside the bars through the network, for each pair whose bars are black.

    The bars were measured on samples. A pair with subtitles or an image in them comes from `full_frames`.
    """
    format, scale = full_frames[0].format, plan.spec.scale
    inner_eyes = _upscale_eyes(plan, (eyes[0].std.Crop(*plan.bars), eyes[1].std.Crop(*plan.bars)), format, device)
    bars = [_cut_bars(eye, plan.bars) for eye in eyes]
    luma_plane = 1 if format.color_family == vs.RGB else 0
    statistics = [bar.std.PlaneStats(plane=luma_plane) for eye_bars in bars for bar in eye_bars if bar is not None]
    black_level = 0 if plan.stereo.video.color.is_full_range else 16
    threshold = (black_level + MAX_BLACK_PEAK) << (eyes[0].format.bits_per_sample - 8)

    def assemble_eye(inner: vs.VideoNode, eye_bars: list[vs.VideoNode | None], full: vs.VideoNode) -> vs.VideoNode:
        left, right, top, bottom = (
            None if bar is None else bar.resize.Bicubic(bar.width * scale, bar.height * scale, format.id)
            for bar in eye_bars
        )
        middle = vs.core.std.StackHorizontal([part for part in (left, inner, right) if part is not None])
        stacked = vs.core.std.StackVertical([part for part in (top, middle, bottom) if part is not None])
        stacked = stacked.std.CopyFrameProps(inner)

        def select_clip(n: int, f: list[vs.VideoFrame]) -> vs.VideoNode:
            return stacked if all(cast(int, frame.props["PlaneStatsMax"]) <= threshold for frame in f) else full

        return stacked.std.FrameEval(select_clip, statistics)

    return assemble_eye(inner_eyes[0], bars[0], full_frames[0]), assemble_eye(inner_eyes[1], bars[1], full_frames[1])


def _cut_bars(eye: vs.VideoNode, bars: Margins) -> list[vs.VideoNode | None]:
    """Return the left, right, top and bottom bar, or None for each that is absent. The corners go with the rows."""
    inner_height = bars.crop(Size(eye.width, eye.height)).height
    rectangles = [
        (bars.left, inner_height, 0, bars.top),
        (bars.right, inner_height, eye.width - bars.right, bars.top),
        (eye.width, bars.top, 0, 0),
        (eye.width, bars.bottom, 0, eye.height - bars.bottom),
    ]
    return [eye.std.CropAbs(width, height, x, y) if width and height else None for width, height, x, y in rectangles]


def _fit_eye(plan: JobPlan, eye: vs.VideoNode) -> vs.VideoNode:
    spec = plan.spec
    if (eye.width, eye.height) != spec.content_size:
        if all(
            0 <= surplus <= 1
            for surplus in (eye.width - spec.content_size.width, eye.height - spec.content_size.height)
        ):
            eye = eye.std.CropAbs(*spec.content_size)  # an odd side loses a pixel, which is sharper than resampling
        eye = eye.resize.Spline36(*spec.content_size, spec.format_id, dither_type="ordered")
    if any(spec.padding):
        eye = eye.std.AddBorders(*spec.padding, color=_get_black(plan))
    return eye


def _get_black(plan: JobPlan) -> list[int]:
    format, color = plan.spec.format, plan.stereo.video.color
    if format.color_family == vs.RGB:
        return [0, 0, 0]
    is_full_range = color.is_full_range and color.format.color_family != vs.RGB  # RGB is converted to limited range
    return [level << (format.bits_per_sample - 8) for level in (0 if is_full_range else 16, 128, 128)]
