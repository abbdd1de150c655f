"""Finding the black bars of an input's eyes from sampled frames, before it is indexed."""

from collections.abc import Iterator

import numpy as np
import vapoursynth as vs

from vs_svsr.layout import Axis, Layout
from vs_svsr.media.input.analysis import Luma, find_black_bars
from vs_svsr.media.input.containers import sample_frames
from vs_svsr.media.input.decoding import decode_view, get_view_path
from vs_svsr.media.input.probe import StereoInput
from vs_svsr.media.margins import Margins


def measure_black_bars(stereo: StereoInput, sample_count: int) -> Margins:
    """Return the margins of an eye that are black in both eyes of `sample_count` frames from throughout the input."""
    frames = (frame for index in range(len(stereo.views)) for frame in _sample_view(stereo, index, sample_count))
    return find_black_bars(eye for frame in frames for eye in _split_luma(frame, stereo))


def _sample_view(stereo: StereoInput, view_index: int, sample_count: int) -> Iterator[Luma]:
    video = stereo.views[view_index]
    if stereo.files.is_images or stereo.files.is_script:
        clip = decode_view(stereo, view_index, None).clip
        gray = clip.std.SetFieldBased(0).resize.Point(format=vs.GRAY8, matrix=video.color.matrix or 1, range=1)
        for n in dict.fromkeys(index * len(clip) // sample_count for index in range(sample_count)):
            yield np.array(gray.get_frame(n)[0])
        return
    for [frame] in sample_frames(get_view_path(stereo, view_index), video.stream_index, sample_count):
        luma = frame.to_ndarray(width=video.size.width, height=video.size.height, format="gray")
        visible = luma[
            video.crop.top : len(luma) - video.crop.bottom, video.crop.left : luma.shape[1] - video.crop.right
        ]
        yield np.rot90(visible, video.quarter_turns if stereo.layout is None else 0).astype(np.uint8)


def _split_luma(frame: Luma, stereo: StereoInput) -> list[Luma]:
    width, height = stereo.eye_size
    if stereo.layout is Layout.ROWS:
        return [frame[0::2][:height], frame[1::2]]
    if stereo.layout and stereo.layout.axis is not Axis.TIME:
        return [frame[:height, :width], frame[-height:, -width:]]
    return [frame]
