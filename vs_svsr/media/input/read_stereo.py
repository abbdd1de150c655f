"""The command's input handling, for scripts. Importing this module imports nothing heavy."""

from fractions import Fraction
from os import PathLike
from pathlib import Path
from typing import Literal

import vapoursynth as vs

from vs_svsr.errors import SvsrError
from vs_svsr.layout import SEPARABLE_LAYOUTS, Layout
from vs_svsr.media.input.discovery import resolve_input
from vs_svsr.media.input.overrides import InputOverrides
from vs_svsr.plugin.validation import translate_errors

DURATION_TOLERANCE = 0.0015  # a duration this close to the nominal one differs only by a container's rounding


def read_stereo(
    path: str | PathLike[str],
    right: str | PathLike[str] | None = None,
    *,
    layout: Layout | str | None = None,
    swap: bool = False,
    progressive: bool = False,
    deinterlace: Literal["field", "frame"] = "field",
    fps: Fraction | int | None = None,
) -> tuple[vs.VideoNode, vs.VideoNode]:
    """Open any input that `svsr upscale` reads. Returns the left and right eye, paired by time and progressive.

    Args:
        path: A video, a photo, numbered frames, or a directory of them. With `right`, the left eye.
        right: The right eye's file.
        layout: The input's layout, as for `Split`. By default, its tags decide, and then its name.
        swap: The eyes are in the opposite order to what the input states.
        progressive: The input is wrongly tagged as interlaced.
        deinterlace: Make a frame from each "field" of interlaced video, or from each "frame".
        fps: The frame rate of numbered frames and raw streams.
    """
    from vs_svsr.media.input.probe import probe_input
    from vs_svsr.media.input.source import open_source

    with translate_errors("read_stereo"):
        if layout is not None and str(layout).lower() not in SEPARABLE_LAYOUTS:
            raise SvsrError(f"layout={layout!r} is unknown; choose from {', '.join(SEPARABLE_LAYOUTS)}.")
        if deinterlace not in ("field", "frame"):
            raise SvsrError(f"deinterlace={deinterlace!r} is unknown; choose field or frame.")
        frame_rate = Fraction(fps).limit_denominator(1001) if fps else None
        overrides = InputOverrides(
            Layout(layout.lower()) if layout else None, swap, progressive, frame_rate, deinterlace
        )
        stereo = probe_input(resolve_input(Path(path), Path(right) if right else None), overrides)
        source = open_source(stereo, directory=None)
    aspect, nominal_duration = stereo.eye_aspect, 1 / stereo.pair_rate

    def set_props(n: int, f: vs.VideoFrame) -> vs.VideoFrame:
        frame, duration = f.copy(), float(source.timestamps[n + 1] - source.timestamps[n])
        frame.props["_SARNum"], frame.props["_SARDen"] = aspect.as_integer_ratio()
        if abs(duration - nominal_duration) > DURATION_TOLERANCE:
            ratio = Fraction(duration).limit_denominator(180_000)
            frame.props["_DurationNum"], frame.props["_DurationDen"] = ratio.as_integer_ratio()
        return frame

    left_eye, right_eye = (eye.std.ModifyFrame(eye, set_props) for eye in source.eyes)
    return left_eye, right_eye
