"""Distillation targets, and prefetching by worker processes."""

import time
from contextlib import closing

import numpy as np
import pytest
import torch

from vs_svsr.errors import SvsrError
from vs_svsr.geometry import Size
from vs_svsr.training.data.batch import Batch
from vs_svsr.training.data.degradation_dataset import DegradationDataset
from vs_svsr.training.data.sample_cache import PrefetchingSampleCache, SampleCache
from vs_svsr.training.data.synthetic_scenes import SyntheticSceneSource
from vs_svsr.training.recipes import Stage

MEMORY_BUDGET_BYTES = 100_000
TIMEOUT_SECONDS = 60


def generate_first_sample(photo_path, teacher):
    torch.manual_seed(0)
    dataset = DegradationDataset(SyntheticSceneSource([photo_path]), Stage(), 5, (4,))
    return Batch.concatenate([SampleCache(dataset, np.random.default_rng(0), teacher).get_sample(4)])


def make_prefetching_cache(photo_path):
    dataset = DegradationDataset(SyntheticSceneSource([photo_path]), Stage(patch_size=Size(8, 8)), 5, (2, 4))
    return PrefetchingSampleCache(
        dataset,
        np.random.default_rng(0),
        None,
        device=torch.device("cpu"),
        worker_count=2,
        memory_budget_bytes=MEMORY_BUDGET_BYTES,
    )


def test_teacher_output_is_blended_into_target_only(photo_path, load_fast_model):
    teacher = load_fast_model()
    original = generate_first_sample(photo_path, None)
    distilled = generate_first_sample(photo_path, teacher)
    teacher_output = teacher(original.lr_frames.unbind(), 4).detach().clamp(0, 1)
    assert torch.equal(distilled.lr_frames, original.lr_frames)
    ground_truth_weight = (distilled.target - teacher_output).norm() / (original.target - teacher_output).norm()
    assert ground_truth_weight == pytest.approx(0.25, abs=0.03)


def test_teacher_is_ignored_at_unsupported_scale(photo_path, load_fast_model):
    teacher = load_fast_model()
    teacher.scales = (2,)
    expected = generate_first_sample(photo_path, None).target
    assert torch.equal(generate_first_sample(photo_path, teacher).target, expected)


def test_workers_refresh_cache_within_memory_budget(photo_path):
    with closing(make_prefetching_cache(photo_path)) as cache:
        unique_targets = set()
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while len(unique_targets) < 20 and time.monotonic() < deadline:
            unique_targets.add(cache.get_sample(4).target.numpy().tobytes())
            time.sleep(0.01)
        assert len(unique_targets) == 20
        assert cache.get_sample(2).scale == 2
        cached_samples = [sample for samples in cache.samples_by_scale.values() for sample in samples.copy()]
        assert sum(tensor.nbytes for sample in cached_samples for tensor in sample) < MEMORY_BUDGET_BYTES


def test_worker_error_names_deleted_photo(photo_path):
    cache = make_prefetching_cache(photo_path)
    photo_path.unlink()
    deadline = time.monotonic() + TIMEOUT_SECONDS
    with pytest.raises(SvsrError, match=r"^\S+A.JPG cannot be read"):
        while time.monotonic() < deadline:
            cache.get_sample(4)
