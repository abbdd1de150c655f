"""Caches that reuse each degraded sample, because generating one costs more than training on it."""

import threading
from collections import defaultdict, deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace

import torch
from numpy.random import Generator
from torch.utils.data import DataLoader

from vs_svsr.errors import SvsrError
from vs_svsr.networks.base import Network
from vs_svsr.networks.layers import enable_mixed_precision
from vs_svsr.training.data.batch import Batch
from vs_svsr.training.data.degradation_dataset import SCALE_PROBABILITIES, DegradationDataset

MEAN_REUSE_COUNT = 5  # without prefetching
MAX_SAMPLES_PER_SCALE = 400  # without prefetching
TEACHER_WEIGHT = 0.75
POLL_INTERVAL_SECONDS = 0.05


class SampleCache:
    """Generates samples of `dataset` on demand, and returns each one `MEAN_REUSE_COUNT` times on average."""

    def __init__(self, dataset: DegradationDataset, rng: Generator, teacher: Network | None = None) -> None:
        self.dataset = dataset
        self.rng = rng
        self.teacher = teacher
        self.samples_by_scale: dict[int, deque[Batch]] = defaultdict(lambda: deque(maxlen=MAX_SAMPLES_PER_SCALE))

    def get_sample(self, scale: int) -> Batch:
        """Return a cached or new stereo pair at `scale`. The caller must not modify it."""
        samples = self.samples_by_scale[scale]
        # A nearly empty cache generates more often; otherwise its first samples would be overrepresented.
        generate_probability = max(1 / MEAN_REUSE_COUNT, 1 - 4 * len(samples) / MAX_SAMPLES_PER_SCALE)
        if self.rng.random() >= generate_probability:
            return samples[self.rng.integers(len(samples))]
        samples.append(self._blend_teacher_output(self.dataset.generate_sample(self.rng, scale)))
        return samples[-1]

    def close(self) -> None:
        """Release the samples."""
        self.samples_by_scale.clear()

    @torch.no_grad()
    def _blend_teacher_output(self, sample: Batch) -> Batch:
        """Blend the teacher's output into the target, if there is a teacher and it supports the sample's scale.

        Most of the ground truth's detail cannot be predicted from the input, and only adds noise to the gradient.
        """
        if self.teacher is None or sample.scale not in self.teacher.scales:
            return sample
        with enable_mixed_precision(sample.target.device):
            teacher_output = self.teacher(sample.lr_frames.float().unbind(), sample.scale)
        return replace(sample, target=sample.target.lerp(teacher_output.clamp(0, 1).half(), TEACHER_WEIGHT))


class PrefetchingSampleCache(SampleCache):
    """A cache on `device` that `worker_count` processes refill continuously, so training does not wait for them.

    New samples evict the oldest, which keeps the total within `memory_budget_bytes`.
    """

    def __init__(
        self,
        dataset: DegradationDataset,
        rng: Generator,
        teacher: Network | None,
        *,
        device: torch.device,
        worker_count: int,
        memory_budget_bytes: int,
    ) -> None:
        super().__init__(dataset, rng, teacher)
        self.device = device
        self.memory_budget_bytes = memory_budget_bytes
        self.stop_event = threading.Event()
        seed_generator = torch.Generator().manual_seed(int(rng.integers(2**62)))
        loader = DataLoader(dataset, None, num_workers=worker_count, generator=seed_generator, in_order=False)
        self.prefetch_future = ThreadPoolExecutor(1, "svsr-prefetch").submit(self._prefetch_samples, iter(loader))

    def get_sample(self, scale: int) -> Batch:
        """Return a cached stereo pair at `scale`, blocking until there is one. Raise any error from a worker."""
        while True:
            if self.prefetch_future.done():
                self.prefetch_future.result()
            if samples := self.samples_by_scale.get(scale):
                return samples[self.rng.integers(len(samples))]
            wait([self.prefetch_future], POLL_INTERVAL_SECONDS)

    def close(self) -> None:
        """Stop the workers and release the samples. Raise any error from a worker."""
        self.stop_event.set()
        self.prefetch_future.result()
        super().close()

    def _prefetch_samples(self, worker_results: Iterator[Batch | SvsrError]) -> None:
        while not self.stop_event.is_set():
            sample = next(worker_results)
            if isinstance(sample, SvsrError):
                raise sample
            # Copy out of shared memory, where each tensor keeps a file descriptor open.
            is_cuda = self.device.type == "cuda"
            sample = Batch(*(tensor.pin_memory() if is_cuda else tensor.clone() for tensor in sample))
            scale = sample.scale
            if scale not in self.samples_by_scale:
                sample_bytes = sum(tensor.nbytes for tensor in sample)
                capacity = int(self.memory_budget_bytes * SCALE_PROBABILITIES[scale] / sample_bytes)
                self.samples_by_scale[scale] = deque(maxlen=max(capacity, 1))
            sample = Batch(*(tensor.to(self.device, non_blocking=True) for tensor in sample))
            self.samples_by_scale[scale].append(self._blend_teacher_output(sample))
