"""Real stereo videos and stills, as a source of ground-truth samples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray

from vs_svsr.errors import SvsrError
from vs_svsr.geometry import Size
from vs_svsr.training.data.sample import GroundTruthSample

CROPS_PER_WINDOW = 12  # decoding a window of frames costs more than training on one crop


@dataclass(frozen=True)
class VideoClip:
    """A stereo video, or a stereo still as a clip of one frame."""

    name: str
    length: int
    """The number of frames."""
    size: Size
    """The size of one eye."""
    read: Callable[[int, int], NDArray[np.uint8]]
    """Returns the frames from a start index up to a stop index, as RGB: (time, eye, 3, h, w)."""


class VideoClipSource:
    """A `SampleSource` of random crops of `clips`, with no ground-truth flow.

    The constructor raises `SvsrError` if a clip is smaller than `max_patch_size` times `max_scale`.
    """

    def __init__(self, clips: Sequence[VideoClip], max_patch_size: Size, max_scale: int) -> None:
        min_size = max_patch_size.scale_by(max_scale)
        for clip in clips:
            if clip.size.width < min_size.width or clip.size.height < min_size.height:
                raise SvsrError(
                    f"{clip.name} is {clip.size}, but {max_patch_size} patches at ×{max_scale} require at least "
                    f"{min_size}; remove the clip, or lower --patch or --scale."
                )
        self.clips = clips
        weights = np.sqrt([clip.length for clip in clips])
        self.probabilities = weights / weights.sum()
        self.window: NDArray[np.uint8] = np.empty(0, np.uint8)
        self.remaining_crop_count = 0

    def generate_sample(self, rng: Generator, frame_count: int, lr_size: Size, scale: int) -> GroundTruthSample:
        """Return a random crop of `frame_count` consecutive frames, or of one frame if the clip has fewer."""
        if self.remaining_crop_count == 0:
            self.window = self._read_random_window(rng, frame_count)
            self.remaining_crop_count = CROPS_PER_WINDOW
        self.remaining_crop_count -= 1
        width, height = lr_size.scale_by(scale)
        y = rng.integers(self.window.shape[3] - height + 1)
        x = rng.integers(self.window.shape[4] - width + 1)
        return GroundTruthSample(torch.tensor(self.window[..., y : y + height, x : x + width]) / 255)

    def _read_random_window(self, rng: Generator, frame_count: int) -> NDArray[np.uint8]:
        clip = self.clips[rng.choice(len(self.clips), p=self.probabilities)]
        window_length = frame_count if clip.length >= frame_count else 1
        start = int(rng.integers(clip.length - window_length + 1))
        return clip.read(start, start + window_length)
