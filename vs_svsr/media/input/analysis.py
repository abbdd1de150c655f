"""Measurements on sampled frames: whether the fields are two eyes, and how wide the black bars are."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from vs_svsr.media.input.containers import sample_frames
from vs_svsr.media.margins import Margins

type Luma = NDArray[np.uint8]
"""(height, width), in full range."""

FIELD_SAMPLE_COUNT = 12
MIN_COMBING = 2.0  # in 8-bit steps
MAX_BLACK_MEAN, MAX_BLACK_PEAK = 4, 24  # of a row or column, in 8-bit steps; the peak allows for compression's ringing


def has_field_sequential_eyes(path: Path, stream_index: int) -> bool:
    """Whether the two fields differ as two eyes do: far more than their own detail or motion explains.

    True interlacing combs by half of the motion between frames, and progressive video does not comb.
    """
    verdicts = []
    for frames in sample_frames(path, stream_index, FIELD_SAMPLE_COUNT, run_length=2):
        if (
            len(frames) == 2
            and frames[0].height >= 8
            and frames[0].planes[0].buffer_size == frames[1].planes[0].buffer_size
        ):
            first, second = (frame.to_ndarray(format="gray").astype(np.float32) for frame in frames)
            combing = _measure_vertical_curvature(first)
            detail = _measure_vertical_curvature(first[::2])
            if max(combing, detail) > MIN_COMBING / 4:  # a blank frame says nothing
                motion = float(np.abs(second - first).mean())
                verdicts.append(combing > max(MIN_COMBING, 1.5 * detail, 1.5 * motion))
    return 3 * sum(verdicts) >= len(verdicts) > 0


def _measure_vertical_curvature(luma: NDArray[np.float32]) -> float:
    """The mean difference between each row and the mean of the two beside it."""
    return float(np.abs(luma[1:-1] - (luma[:-2] + luma[2:]) / 2).mean())


def find_black_bars(images: Iterable[Luma]) -> Margins:
    """Return the margins that are black in every image. Images that are entirely black say nothing."""
    margins = []
    for image in images:
        columns, rows = (
            np.flatnonzero((image.mean(axis) > MAX_BLACK_MEAN) | (image.max(axis) > MAX_BLACK_PEAK)) for axis in (0, 1)
        )
        if len(columns) and len(rows):
            height, width = image.shape
            margins.append((columns[0], width - 1 - columns[-1], rows[0], height - 1 - rows[-1]))
    return Margins(*np.min(margins, 0).tolist()) if margins else Margins()
