"""Splitting a packed stereo clip into two eyes, and joining two eyes into one clip, without resampling."""

from collections.abc import Callable, Sequence
from fractions import Fraction

import vapoursynth as vs

from vs_svsr.errors import SvsrError
from vs_svsr.geometry import Size
from vs_svsr.layout import SEPARABLE_LAYOUTS, Axis, Layout
from vs_svsr.plugin.validation import (
    check_constant_format,
    check_eyes,
    get_chroma_block_size,
    public_filter,
    translate_errors,
)

DUBOIS_MATRIX = [
    (0.456, 0.500, 0.176, -0.043, -0.088, -0.002),
    (-0.040, -0.038, -0.016, 0.378, 0.734, -0.018),
    (-0.015, -0.021, -0.005, -0.072, -0.113, 1.226),
]
"""Dubois's least-squares red-cyan anaglyph. Rows give R, G and B from the left eye's RGB and then the right eye's."""


@public_filter
def Split(
    clip: vs.VideoNode, layout: Layout | str = Layout.SBS, *, swap: bool = False
) -> tuple[vs.VideoNode, vs.VideoNode]:
    """Return the left and right eyes of a packed clip. Squeezed eyes are tagged with their pixel aspect ratio.

    Untagged YUV gets the `_Matrix` that is guessed for the packed frame, if one eye's size would give another guess.

    Args:
        clip: A clip that holds both eyes.
        layout: "sbs", "half-sbs", "tb", "half-tb", "frames" or "rows", in any letter case.
        swap: Whether the right eye comes first in `clip`.

    Raises:
        vapoursynth.Error: `layout` is unknown, or `clip` cannot be divided into two equal eyes.
    """
    check_constant_format(clip)
    layout = _parse_layout(layout, SEPARABLE_LAYOUTS)
    eyes = _unpack_eyes(_tag_guessed_matrix(clip, layout), layout)
    first, second = (_map_pixel_aspect(eye, layout.get_eye_aspect) for eye in eyes)
    return (second, first) if swap else (first, second)


@public_filter
def Join(
    left: vs.VideoNode, right: vs.VideoNode, layout: Layout | str = Layout.SBS, *, swap: bool = False
) -> vs.VideoNode:
    """Pack both eyes into one clip. This inverts `Split`: a half layout keeps every pixel and sets the pixel aspect.

    Args:
        left: The left eye.
        right: The right eye, of the same size, format and length.
        layout: One of `Split`'s layouts, or "anaglyph" for red-cyan glasses, in any letter case.
        swap: Whether to put the right eye first.

    Raises:
        vapoursynth.Error: The eyes do not match, or `layout` is unknown or cannot hold their format.
    """
    check_eyes(left, right)
    layout = _parse_layout(layout, list(Layout))
    packed = _pack_eyes([right, left] if swap else [left, right], layout)
    if layout.is_squeezed:
        return _map_pixel_aspect(packed, lambda eye_aspect: eye_aspect / layout.stretch)
    return packed


def _parse_layout(name: str, choices: Sequence[Layout]) -> Layout:
    if name.lower() not in choices:
        raise SvsrError(f"layout={str(name)!r} is unknown; choose from {', '.join(choices)}.")
    return Layout(name.lower())


def _check_rows_have_own_chroma(format: vs.VideoFormat) -> None:
    if format.subsampling_h:
        raise SvsrError(
            f"layout='rows' is invalid for {format.name}, in which the rows of both eyes share chroma samples; "
            "convert to 4:4:4 first."
        )


def _check_even_split(clip: vs.VideoNode, layout: Layout) -> None:
    """Raise `SvsrError` unless each eye gets an integer number of chroma samples."""
    multiple = layout.get_frame_size(get_chroma_block_size(clip.format))
    for dimension, length, divisor in ("width", clip.width, multiple.width), ("height", clip.height, multiple.height):
        if length % divisor:
            remedy = f"crop the {dimension} to a multiple of {divisor}"
            if length % 2 == 0:
                remedy += ", or convert to 4:4:4"
            raise SvsrError(f"layout='{layout}' cannot halve {dimension} {length} in {clip.format.name}; {remedy}.")


def _tag_guessed_matrix(clip: vs.VideoNode, layout: Layout) -> vs.VideoNode:
    """Tag each untagged YUV frame with its guessed matrix, if splitting it would change the guess."""
    if clip.format.color_family != vs.YUV:
        return clip
    from vs_svsr.plugin.color_props import get_tagged_matrix, guess_matrix  # deferred: slow to import

    packed_size = Size(clip.width, clip.height)
    eye_size = layout.get_eye_size(packed_size)

    def update_props(n: int, f: vs.VideoFrame) -> vs.VideoFrame:
        primaries = f.props.get("_Primaries")
        matrix = guess_matrix(packed_size, primaries)
        if get_tagged_matrix(f) is not None or matrix == guess_matrix(eye_size, primaries):
            return f
        frame = f.copy()
        frame.props["_Matrix"] = int(matrix)
        return frame

    if guess_matrix(packed_size) == guess_matrix(eye_size):
        return clip
    return clip.std.ModifyFrame(clip, update_props)


def _unpack_eyes(clip: vs.VideoNode, layout: Layout) -> list[vs.VideoNode]:
    """Return the two eyes in their stored order."""
    if layout is Layout.FRAMES:
        if len(clip) % 2:
            raise SvsrError(f"layout='frames' needs an even frame count, but the clip has {len(clip)}; trim one frame.")
        return [clip.std.SelectEvery(2, eye) for eye in (0, 1)]
    if layout is Layout.ROWS:
        _check_rows_have_own_chroma(clip.format)
    _check_even_split(clip, layout)
    if layout is Layout.ROWS:
        interlaced = clip.std.SetFieldBased(vs.FIELD_TOP)
        fields = interlaced.std.SeparateFields(modify_duration=False).std.RemoveFrameProps("_Field")
        return [fields.std.SelectEvery(2, eye, modify_duration=False) for eye in (0, 1)]
    eye_size = layout.get_eye_size(Size(clip.width, clip.height))
    if layout.axis is Axis.HORIZONTAL:
        return [clip.std.Crop(right=eye_size.width), clip.std.Crop(left=eye_size.width)]
    return [clip.std.Crop(bottom=eye_size.height), clip.std.Crop(top=eye_size.height)]


def _pack_eyes(eyes: list[vs.VideoNode], layout: Layout) -> vs.VideoNode:
    """Pack two eyes in the given order."""
    std = vs.core.std
    if layout is Layout.ANAGLYPH:
        return _mix_anaglyph(*eyes)
    if layout is Layout.FRAMES:
        return std.Interleave(eyes)
    if layout is Layout.ROWS:
        _check_rows_have_own_chroma(eyes[0].format)
        woven = std.Interleave(eyes, modify_duration=False).std.RemoveFrameProps("_Field").std.DoubleWeave(tff=True)
        return woven.std.SelectEvery(2, 0, modify_duration=False).std.SetFieldBased(vs.FIELD_PROGRESSIVE)
    return std.StackHorizontal(eyes) if layout.axis is Axis.HORIZONTAL else std.StackVertical(eyes)


def _map_pixel_aspect(clip: vs.VideoNode, convert_aspect: Callable[[Fraction], Fraction]) -> vs.VideoNode:
    """Apply `convert_aspect` to each frame's `_SARNum` / `_SARDen`. A missing or zero term counts as 1."""

    def update_props(n: int, f: vs.VideoFrame) -> vs.VideoFrame:
        old_aspect = Fraction(f.props.get("_SARNum") or 1, f.props.get("_SARDen") or 1)
        new_aspect = convert_aspect(old_aspect)
        if new_aspect == old_aspect:
            return f
        frame = f.copy()
        frame.props["_SARNum"] = new_aspect.numerator
        frame.props["_SARDen"] = new_aspect.denominator
        return frame

    return clip.std.ModifyFrame(clip, update_props)


def _mix_anaglyph(left: vs.VideoNode, right: vs.VideoNode) -> vs.VideoNode:
    """Return a red-cyan anaglyph with `left`'s format and color props."""
    from vs_svsr.plugin.color_props import ColorProps  # deferred: slow to import

    if left.format.color_family == vs.GRAY:
        raise SvsrError(f"layout='anaglyph' needs color, but the eyes are {left.format.name}; convert to RGB or YUV.")

    def build_mix(n: int, f: vs.VideoFrame) -> vs.VideoNode:
        with translate_errors("Join"):
            props = ColorProps.from_frame(f)
        rgb_eyes = [eye.resize.Bicubic(format=vs.RGBS, matrix_in=props.matrix) for eye in (left, right)]
        planes = [eye.std.ShufflePlanes(plane, vs.GRAY) for eye in rgb_eyes for plane in range(3)]
        channels = [_sum_weighted_planes(planes, weights) for weights in DUBOIS_MATRIX]
        rgb = vs.core.std.ShufflePlanes(channels, [0, 0, 0], vs.RGB, rgb_eyes[0])
        return rgb.resize.Bicubic(format=left.format.id, matrix=props.matrix, range=props.range, chromaloc=props.siting)

    return left.std.FrameEval(build_mix, left, [left, right])


def _sum_weighted_planes(planes: Sequence[vs.VideoNode], weights: Sequence[float]) -> vs.VideoNode:
    """Return the weighted sum of six float planes, clamped to 0..1."""
    terms = " ".join(f"{variable} {weight} * +" for variable, weight in zip("xyzabc", weights, strict=True))
    return vs.core.std.Expr(planes, f"0 {terms} 0 max 1 min")
