"""Frozen checkpoints of every format version, against the outputs of the releases that wrote them."""

import json

import numpy as np
import pytest
import torch
from helpers import FIXTURES
from safetensors import safe_open

from vs_svsr.networks import checkpoint

CHECKPOINT_DIRECTORY = FIXTURES / "checkpoints"
NAMES = "v1-paper", "v1-streaming", "v1-swinipassr", "v2-streaming", "v3-streaming", "v4-streaming", "v4-swinipassr"


@pytest.mark.parametrize("name", NAMES)
@torch.no_grad()
def test_frozen_checkpoint_gives_its_original_output_also_after_saving(extract_checkpoint, tmp_path, name):
    frames = (torch.tensor(np.load(CHECKPOINT_DIRECTORY / "input.npy")) / 255).unbind()
    network = checkpoint.load_checkpoint(extract_checkpoint(name))
    checkpoint.save_checkpoint(network, tmp_path / "saved.safetensors")
    saved_network = checkpoint.load_checkpoint(tmp_path / "saved.safetensors")
    with np.load(CHECKPOINT_DIRECTORY / f"{name}.npz") as expected_outputs:
        for scale, expected in zip((2, 3), expected_outputs.values(), strict=True):
            actual = network(frames, scale)
            np.testing.assert_allclose(actual, expected, atol=1e-5, rtol=0)
            assert torch.equal(saved_network(frames, scale), actual)


def test_migrated_checkpoint_is_saved_as_phased(extract_checkpoint, tmp_path):
    checkpoint.save_checkpoint(checkpoint.load_checkpoint(extract_checkpoint("v2-streaming")), tmp_path / "saved")
    with safe_open(tmp_path / "saved", "pt") as file:
        assert json.loads(file.metadata()["config"])["phased"] is True
        assert not file.get_tensor("attention.quadrature.weight").any()
