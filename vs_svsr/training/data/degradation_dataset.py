"""Training samples: ground truth from a source, with a randomly degraded low-resolution input."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from torch.utils.data import IterableDataset

from vs_svsr.errors import SvsrError
from vs_svsr.training.data import degradations
from vs_svsr.training.data.batch import Batch
from vs_svsr.training.data.restoration import degrade_for_restoration
from vs_svsr.training.data.sample import SampleSource
from vs_svsr.training.recipes import Stage

SCALE_PROBABILITIES = {2: 0.3, 3: 0.05, 4: 0.6, 6: 0.05}
COMPRESSION_PROBABILITY = 0.42


def sample_scale(rng: Generator, scales: Sequence[int]) -> int:
    """Return one of `scales`, in proportion to `SCALE_PROBABILITIES`."""
    weights = np.array([SCALE_PROBABILITIES[scale] for scale in scales])
    return int(rng.choice(scales, p=weights / weights.sum()))


@dataclass(frozen=True)
class DegradationDataset(IterableDataset[Batch | SvsrError]):
    """An infinite dataset that downscales and compresses the samples of `source`, as `stage` specifies."""

    source: SampleSource
    stage: Stage
    frame_count: int
    scales: Sequence[int]

    def generate_sample(self, rng: Generator, scale: int) -> Batch:
        """Return one stereo pair in fp16, with `frame_count` frames. A still is repeated."""
        patch_size = self.stage.patch_size
        ground_truth = self.source.generate_sample(rng, self.frame_count, patch_size, scale)
        hr_frames = ground_truth.hr_frames
        if self.stage.is_restoration:
            lr_frames = degrade_for_restoration(rng, hr_frames, patch_size)
        elif self.stage.use_random_degradations:
            lr_frames = degradations.resample_frames(hr_frames, patch_size, degradations.sample_kernel(rng, scale))
            if rng.random() < COMPRESSION_PROBABILITY:
                lr_frames = degradations.compress_randomly(rng, lr_frames, 8, 27)
        else:
            lr_frames = degradations.resample_frames(hr_frames, patch_size)
        flow = ground_truth.flow
        if flow is None:
            flow = torch.full((self.frame_count, 2, 2, *patch_size.shape), torch.nan)
        target = hr_frames[len(hr_frames) // 2]
        return Batch(lr_frames.half().expand(self.frame_count, -1, -1, -1, -1), target.half(), flow.half())

    def __iter__(self) -> Iterator[Batch | SvsrError]:
        """Yield samples at random scales in a DataLoader worker.

        An `SvsrError` is yielded rather than raised, because DataLoader would add a traceback to its message.
        """
        rng = np.random.default_rng(torch.initial_seed())  # DataLoader gives each worker a different seed
        try:
            while True:
                yield self.generate_sample(rng, sample_scale(rng, self.scales))
        except SvsrError as error:
            yield error
