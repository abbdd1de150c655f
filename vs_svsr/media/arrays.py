"""Converting between RGB arrays and clips."""

from collections.abc import Callable
from typing import Any

import numpy as np
import vapoursynth as vs
from numpy.typing import NDArray

from vs_svsr.plugin.color_props import ColorProps


def array_to_clip(read_frame: Callable[[int], NDArray[Any]], length: int) -> vs.VideoNode:
    """Return an RGB clip of `length` frames. `read_frame(n)` returns frame n as (3, height, width), uint8 or uint16."""
    first = read_frame(0)
    format = vs.RGB24 if first.dtype == np.uint8 else vs.RGB48
    blank = vs.core.std.BlankClip(None, first.shape[2], first.shape[1], format, length)

    def fill_frame(n: int, f: vs.VideoFrame) -> vs.VideoFrame:
        frame = f.copy()
        for plane, samples in enumerate(read_frame(n)):
            np.copyto(np.asarray(frame[plane]), samples)
        return frame

    return blank.std.ModifyFrame(blank, fill_frame)


def convert_to_rgb(clip: vs.VideoNode, format: int = vs.RGB24) -> vs.VideoNode:
    """Convert to the RGB `format`, with the matrix that the filters would assume if the clip is untagged."""
    return clip.resize.Bicubic(format=format, matrix_in=ColorProps.from_frame(clip.get_frame(0)).matrix)


def clips_to_array(*clips: vs.VideoNode) -> NDArray[Any]:
    """Render RGB clips of one size and length into an array of shape (time, clip, 3, height, width)."""
    interleaved = vs.core.std.Interleave(clips)
    frames = np.stack([np.stack([np.asarray(frame[plane]) for plane in range(3)]) for frame in interleaved.frames()])
    return frames.reshape(-1, len(clips), *frames.shape[1:])
