"""Batched Muon against torch's."""

import pytest
import torch

from vs_svsr.training.optimizers import Muon


@pytest.mark.parametrize("shape", [(16, 72), (40, 9)])
def test_batched_muon_matches_torch_muon(shape):
    torch.manual_seed(0)
    initial_weights = torch.randn(3, *shape)
    actual = initial_weights.clone().unbind()
    expected = initial_weights.clone().unbind()
    batched_optimizer = Muon(actual)
    batched_optimizer.param_groups[0]["lr"] = 0.1
    reference_optimizer = torch.optim.Muon(expected, 0.1, weight_decay=0.02, adjust_lr_fn="match_rms_adamw")
    for step in range(4):
        for index in range(3):
            gradient = None if index == step else 10**index * torch.randn(shape)
            actual[index].grad = expected[index].grad = gradient
        batched_optimizer.step()
        reference_optimizer.step()
    update_norm = (torch.stack(expected) - initial_weights).norm()
    assert (torch.stack(actual) - torch.stack(expected)).norm() < 0.05 * update_norm
    assert batched_optimizer.state_dict()["state"][0].keys() == reference_optimizer.state_dict()["state"][0].keys()
