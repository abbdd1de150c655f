"""Validating arguments when a filter is created, so that an error is not buried in a frame request's traceback."""

import inspect
import reprlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from numbers import Integral, Real
from os import PathLike

import vapoursynth as vs

from vs_svsr.errors import SvsrError
from vs_svsr.geometry import Size
from vs_svsr.limits import MAX_EYE_SIDE

SCALES = 2, 3, 4, 6
PARAMETER_TYPES: dict[str, tuple[tuple[type, ...], str]] = {
    **dict.fromkeys(["clip", "left", "right"], ((vs.VideoNode,), "a video clip")),
    **dict.fromkeys(["scale", "tile"], ((Integral,), "an integer")),
    **dict.fromkeys(["device", "precision", "layout"], ((str,), "a string")),
    **dict.fromkeys(["ensemble", "swap"], ((Integral,), "True or False")),
    **dict.fromkeys(["sc_threshold", "restore"], ((Real,), "a number")),
    "model": ((str, PathLike), "a model name, a checkpoint path, or a non-empty list of those"),
    "format": ((Integral, vs.VideoFormat), "a video format such as vs.YUV420P10"),
}


@contextmanager
def translate_errors(filter_name: str) -> Iterator[None]:
    """Convert an `SvsrError` into a `vs.Error` whose message starts with `filter_name`."""
    try:
        yield
    except SvsrError as error:
        raise vs.Error(f"{filter_name}: {error}") from None


def public_filter[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Decorate a filter so that a wrong argument type, or any `SvsrError`, raises `vs.Error` with the filter's name."""
    signature = inspect.signature(function)

    @wraps(function)
    def call_filter(*args: P.args, **kwargs: P.kwargs) -> R:
        with translate_errors(function.__name__):
            for name, value in signature.bind(*args, **kwargs).arguments.items():
                if value is not signature.parameters[name].default:
                    _check_type(name, value)
            return function(*args, **kwargs)

    return call_filter


def _check_type(name: str, value: object) -> None:
    types, description = PARAMETER_TYPES[name]
    items = value if name == "model" and isinstance(value, Sequence) and value else [value]
    if not all(isinstance(item, types) for item in items):
        raise SvsrError(f"{name}={reprlib.repr(value)} has type {type(value).__name__}; give {description}.")


def check_constant_format(clip: vs.VideoNode) -> None:
    """Raise `SvsrError` unless all frames of `clip` have the same format and size."""
    if not (clip.format.id and clip.width):
        raise SvsrError("the clip's format or size varies between frames; make both constant with core.resize.")


def check_eyes(left: vs.VideoNode, right: vs.VideoNode) -> None:
    """Raise `SvsrError` unless `left` and `right` have the same constant size and format, and the same length."""
    check_constant_format(left)
    check_constant_format(right)
    for attribute, left_value, right_value, remedy in [
        ("size", Size(left.width, left.height), Size(right.width, right.height), "crop or resize one to match"),
        ("format", left.format.name, right.format.name, "convert one with core.resize"),
        ("length", f"{len(left)} frames", f"{len(right)} frames", "trim the longer one"),
    ]:
        if left_value != right_value:
            raise SvsrError(f"the eyes differ in {attribute} (left {left_value}, right {right_value}); {remedy}.")


def check_bit_depth(format: vs.VideoFormat) -> None:
    """Raise `SvsrError` if `format` has integer samples of more than 16 bits."""
    if format.sample_type == vs.INTEGER and format.bits_per_sample > 16:
        raise SvsrError(f"format {format.name} has {format.bits_per_sample}-bit integers; use 8 to 16 bits, or float.")


def check_size(size: Size) -> None:
    """Raise `SvsrError` if either side of one eye's `size` exceeds `MAX_EYE_SIDE`."""
    if max(size) > MAX_EYE_SIDE:
        raise SvsrError(
            f"the eye size {size} has a side over {MAX_EYE_SIDE} pixels; split a packed clip first, or crop it."
        )


def check_upscale_arguments(clip: vs.VideoNode, scale: int, tile: int | None, sc_threshold: float | None) -> None:
    """Raise `SvsrError` if one eye's `clip` cannot be upscaled, or if another argument is out of range."""
    check_bit_depth(clip.format)
    if scale not in SCALES:
        raise SvsrError(f"scale={scale} is not supported; choose 2, 3, 4 or 6.")
    check_size(Size(clip.width, clip.height))
    if tile is not None and tile < 1:
        raise SvsrError(f"tile={tile} is invalid; give at least 1 row, or omit it to have it chosen from free memory.")
    if sc_threshold is not None and not 0 <= sc_threshold <= 1:
        raise SvsrError(f"sc_threshold={sc_threshold} is out of range; give 0 (every frame is a cut) to 1 (no cuts).")


def resolve_output_format(
    clip: vs.VideoNode, scale: int, requested_format: int | vs.VideoFormat | None
) -> vs.VideoFormat:
    """Return `requested_format`, or `clip`'s for None. Raise `SvsrError` if it cannot hold `clip` times `scale`."""
    try:
        format = vs.core.get_video_format(clip.format.id if requested_format is None else int(requested_format))
    except vs.Error:
        format = None
    if format is None or format.color_family == vs.UNDEFINED:
        raise SvsrError(f"format={requested_format} is not a video format; give one such as vs.YUV420P10.")
    check_bit_depth(format)
    size = Size(clip.width, clip.height).scale_by(scale)
    chroma_block = get_chroma_block_size(format)
    if size.width % chroma_block.width or size.height % chroma_block.height:
        raise SvsrError(
            f"the output size {size} is not a multiple of {chroma_block}, as format={format.name} requires; "
            "use a 4:4:4 format, or crop the clip."
        )
    return format


def get_chroma_block_size(format: vs.VideoFormat) -> Size:
    """Return the size of the block of luma samples that share one chroma sample, such as 2×2 for 4:2:0."""
    return Size(1 << format.subsampling_w, 1 << format.subsampling_h)
