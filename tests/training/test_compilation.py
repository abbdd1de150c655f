"""The code paths of `--compile` against eager execution."""

import numpy as np
import pytest
import torch

from vs_svsr.geometry import Size
from vs_svsr.networks.flow import warp_subpixel
from vs_svsr.training.compilation import CudaGraphStep
from vs_svsr.training.data.batch import Batch
from vs_svsr.training.data.degradation_dataset import DegradationDataset
from vs_svsr.training.data.synthetic_scenes import SyntheticSceneSource
from vs_svsr.training.recipes import Stage
from vs_svsr.training.step import TrainStep


def flatten_gradients(network):
    return torch.cat([parameter.grad.flatten() for parameter in network.parameters() if parameter.grad is not None])


@pytest.mark.needs_cuda
def test_cuda_graph_step_matches_eager_gradients(photo_path, load_fast_model):
    device = torch.device("cuda:0")
    stage = Stage(patch_size=Size(16, 16), batch_size=2)
    rng = np.random.default_rng(0)
    dataset = DegradationDataset(SyntheticSceneSource([photo_path]), stage, 5, (2, 4))
    eager_step = TrainStep(load_fast_model(), stage, device)
    graph_step = TrainStep(load_fast_model(), stage, device)
    graph_step.forward_backward = CudaGraphStep(graph_step.forward_backward, graph_step.network)
    for scale in 2, 4, 2, 4:
        with device:
            batch = Batch.concatenate([dataset.generate_sample(rng, scale) for _ in range(2)])
        assert graph_step([batch], 0) == pytest.approx(eager_step([batch], 0), rel=0.01)
        actual = flatten_gradients(graph_step.network)
        expected = flatten_gradients(eager_step.network)
        assert torch.cosine_similarity(actual, expected, 0) > 0.99


def test_compiled_warp_matches_eager_warp(monkeypatch):
    features = torch.rand(2, 16, 5, 7)
    flow = 3 * torch.randn(2, 2, 5, 7)
    expected = warp_subpixel(features, flow, top=0, features_top=0)
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: True)
    torch.testing.assert_close(warp_subpixel(features, flow, top=0, features_top=0), expected)
