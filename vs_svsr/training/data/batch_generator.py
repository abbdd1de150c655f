"""Assembling cached samples into batches, with augmentation and with missing or mismatched views."""

from collections.abc import Sequence

import torch
from numpy.random import Generator

from vs_svsr.training.data.batch import Batch
from vs_svsr.training.data.degradation_dataset import sample_scale
from vs_svsr.training.data.sample_cache import SampleCache

STILL_BATCH_PROBABILITY = 0.5  # a batch without neighbors forces the network to use the other eye


class BatchGenerator:
    """Generates random batches from `caches`, which are equally likely and must share a stage and scales."""

    def __init__(self, caches: Sequence[SampleCache], rng: Generator) -> None:
        self.caches = caches
        self.rng = rng
        dataset = caches[0].dataset
        self.stage = dataset.stage
        self.scales = dataset.scales
        self.frame_count = dataset.frame_count

    def generate_batch(self, batch_size: int) -> Batch:
        """Return `batch_size` stereo pairs in fp32, all at one random scale."""
        scale = sample_scale(self.rng, self.scales)
        samples = [self._get_sample(scale) for _ in range(batch_size)]
        if not self.stage.use_random_degradations:
            return self.augment_batch(Batch.concatenate(samples))
        batch = Batch.concatenate([self.corrupt_views(sample) for sample in samples])
        if self.rng.random() < STILL_BATCH_PROBABILITY:
            batch = batch.reorder_frames([self.frame_count // 2])
        return self.augment_batch(batch)

    def augment_batch(self, batch: Batch) -> Batch:
        """Apply the stage's random flips, channel permutation and transposition."""
        rng = self.rng
        if self.stage.use_flips:
            if rng.random() < 0.5:
                batch = batch.flip_horizontally()
            if rng.random() < 0.5:
                batch = batch.flip_vertically()
            if rng.random() < 0.5:
                batch = batch.reorder_frames(range(len(batch.lr_frames))[::-1])
        if self.stage.shuffle_channels:
            channel_order = rng.permutation(3).tolist()
            batch = batch.transform_images(lambda images: images[..., channel_order, :, :])
        if self.stage.is_single_image and rng.random() < 0.5:
            batch = batch.transform_images(lambda images: images.mT)
        return batch

    def corrupt_views(self, sample: Batch) -> Batch:
        """Randomly simulate a shot boundary, 2D video, an undetected cut or unrelated eyes. `sample` is unchanged."""
        has_neighbors = self.frame_count > 1
        if has_neighbors and self.rng.random() < 0.12:
            sample = self._simulate_shot_boundary(sample)
        random_value = self.rng.random()
        if random_value < 0.08:
            return self._duplicate_eye(sample)
        if random_value < 0.115 and has_neighbors:
            return self._simulate_undetected_cut(sample)
        if random_value < 0.16:
            return self._replace_right_eye(sample)
        return sample

    def _get_sample(self, scale: int) -> Batch:
        cache = self.caches[int(self.rng.integers(len(self.caches)))]
        return cache.get_sample(scale)

    def _simulate_shot_boundary(self, sample: Batch) -> Batch:
        """Replace the frames outside a random range with the center frame, as inference does."""
        center_index = self.frame_count // 2
        first_index = self.rng.integers(center_index + 1)
        last_index = center_index + self.rng.integers(center_index + 1)
        return sample.reorder_frames(
            [index if first_index <= index <= last_index else center_index for index in range(self.frame_count)]
        )

    def _duplicate_eye(self, sample: Batch) -> Batch:
        eye = sample.select_eye(int(self.rng.integers(2)))
        result = Batch.concatenate([eye, eye])
        result.flow[-1].zero_()
        return result

    def _simulate_undetected_cut(self, sample: Batch) -> Batch:
        """Replace all frames before the center frame, or all after it, with another sample's."""
        center_index = self.frame_count // 2
        result = Batch.concatenate([sample])  # a copy, because the cache still holds `sample`
        replaced = slice(center_index) if self.rng.random() < 0.5 else slice(center_index + 1, None)
        result.lr_frames[replaced] = self._get_sample(sample.scale).lr_frames[replaced]
        result.flow[:-1].fill_(torch.nan)
        return result

    def _replace_right_eye(self, sample: Batch) -> Batch:
        result = Batch.concatenate([sample.select_eye(0), self._get_sample(sample.scale).select_eye(1)])
        result.flow[-1].fill_(torch.nan)
        return result
