"""Optimization steps on one fixed batch."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from helpers import make_panning_frames, resize_frames

from vs_svsr.networks.checkpoint import PRESETS, build_network
from vs_svsr.training.data.batch import Batch
from vs_svsr.training.recipes import RECIPES, Stage
from vs_svsr.training.step import TrainStep

CPU = torch.device("cpu")
SMALL_PAPER_CONFIG = replace(PRESETS["paper"], width=8, layers=1, decoder=(16, 8))

# A step count, and the largest allowed MSE after it as a fraction of bicubic's. Large presets get few steps.
OVERFITTING_LIMITS = {
    "default": (20, 0.12),
    "fast": (20, 0.35),
    "paper": (8, 0.88),
    "narrow": (20, 0.72),
    "S": (6, 0.85),
    "M": (6, 0.88),
}


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


@pytest.fixture
def batch():
    hr_frames = make_panning_frames(size=(32, 32), at=(180, 80), parallax=(6, 0))
    lr_frames = torch.tensor(resize_frames(hr_frames, 1 / 4)) / 255
    return Batch(lr_frames, torch.tensor(hr_frames[2]) / 255, torch.full((5, 2, 2, 8, 8), torch.nan))


def overfit_batch(train_step, batch, learning_rate, step_count):
    """Return the MSE of each step, as a fraction of bicubic's."""
    bicubic_mse = float(F.mse_loss(batch.upscale_bicubic(), batch.target))
    return [train_step([batch], learning_rate) / bicubic_mse for _ in range(step_count)]


def flatten_parameters(network):
    return torch.cat([parameter.detach().flatten() for parameter in network.parameters()])


@pytest.mark.parametrize("preset", PRESETS)
def test_preset_starts_at_bicubic_and_overfits_one_batch(preset, batch):
    step_count, max_relative_mse = OVERFITTING_LIMITS[preset]
    train_step = TrainStep(build_network(PRESETS[preset]), Stage(use_muon=False, use_ema=False), CPU)
    relative_mses = overfit_batch(train_step, batch, 3e-4, step_count)
    assert relative_mses[0] == pytest.approx(1, abs=0.02)
    assert relative_mses[-1] < max_relative_mse


@pytest.mark.parametrize("field", ["neighbours", "transformer", "pam", "reconstruction", "flow_feed_forward"])
def test_ablation_overfits_one_batch_with_paper_recipe(field, batch):
    network = build_network(replace(SMALL_PAPER_CONFIG, **{field: False}))
    relative_mses = overfit_batch(TrainStep(network, RECIPES["trans-svsr"][0], CPU), batch, 1e-3, 40)
    assert relative_mses[-1] < 0.8

    ignores_neighbors = field == "neighbours"
    unablated_parameter_count = len(flatten_parameters(build_network(SMALL_PAPER_CONFIG)))
    assert (len(flatten_parameters(network)) == unablated_parameter_count) == ignores_neighbors
    still_output = network.eval()([batch.center_frame], 4)
    assert torch.equal(still_output, network(batch.lr_frames.unbind(), 4)) == ignores_neighbors


def test_non_finite_gradient_skips_update(batch, load_fast_model):
    train_step = TrainStep(load_fast_model(), Stage(), CPU)
    expected = flatten_parameters(train_step.network)
    train_step([replace(batch, target=torch.full_like(batch.target, torch.nan))], 1e-3)
    assert torch.equal(flatten_parameters(train_step.network), expected)
    assert train_step.optimizer.state_dict() == {}


def test_restored_step_continues_bit_exactly(batch, load_fast_model):
    original_step = TrainStep(load_fast_model(), Stage(), CPU)
    overfit_batch(original_step, batch, 1e-3, 2)
    restored_step = TrainStep(load_fast_model(), Stage(), CPU)
    restored_step.load_state_dict({key: tensor.clone() for key, tensor in original_step.state_dict().items()})
    original_step([batch], 1e-3)
    restored_step([batch], 1e-3)
    torch.testing.assert_close(restored_step.state_dict(), original_step.state_dict(), atol=0, rtol=0)
