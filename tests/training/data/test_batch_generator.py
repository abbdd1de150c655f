"""Batches of synthetic scenes, and the corruption of their views."""

import numpy as np
import torch

from vs_svsr.geometry import Size
from vs_svsr.networks.flow import warp
from vs_svsr.networks.layers import swap_eyes
from vs_svsr.training.data.batch import Batch
from vs_svsr.training.data.batch_generator import BatchGenerator
from vs_svsr.training.data.degradation_dataset import DegradationDataset
from vs_svsr.training.data.sample_cache import SampleCache
from vs_svsr.training.data.synthetic_scenes import SyntheticSceneSource
from vs_svsr.training.recipes import Stage


def make_generator(photo_path, stage):
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    dataset = DegradationDataset(SyntheticSceneSource([photo_path]), stage, 5, (2,))
    return BatchGenerator([SampleCache(dataset, rng)], rng)


def test_rendered_flow_aligns_each_view_to_center_frame(photo_path):
    generator = make_generator(photo_path, Stage(use_random_degradations=False))
    batch = Batch.concatenate([generator.generate_batch(2) for _ in range(6)])
    views = [*batch.lr_frames[[0, 1, 3, 4]], swap_eyes(batch.center_frame)]
    for view, flow in zip(views, batch.flow, strict=True):
        errors = {sign: (warp(view, sign * flow) - batch.center_frame).abs().mean() for sign in (1, -1, 0)}
        assert errors[1] < 0.7 * min(errors[-1], errors[0])


def test_corrupt_views_updates_flow_and_does_not_modify_cached_sample(photo_path):
    generator = make_generator(photo_path, Stage(patch_size=Size(8, 8)))
    sample = Batch(torch.rand(5, 2, 3, 8, 8), torch.rand(2, 3, 16, 16), torch.ones(5, 2, 2, 8, 8))
    original = Batch.concatenate([sample])
    observed_cases = set()
    for _ in range(200):
        result = generator.corrupt_views(sample)
        if torch.equal(*result.target):
            observed_cases.add("monoscopic")
            assert result.flow[-1].eq(0).all()
        elif not torch.equal(result.target, sample.target):
            observed_cases.add("unrelated eyes")
            assert result.flow[-1].isnan().all()
        elif result.flow[:-1].isnan().all():
            observed_cases.add("undetected cut")
            assert not torch.equal(result.lr_frames, sample.lr_frames)
        elif torch.equal(result.lr_frames[0], sample.center_frame):
            observed_cases.add("shot boundary")
            assert result.flow[0].eq(0).all()
    assert observed_cases == {"monoscopic", "unrelated eyes", "undetected cut", "shot boundary"}
    assert all(torch.equal(actual, expected) for actual, expected in zip(sample, original, strict=True))
