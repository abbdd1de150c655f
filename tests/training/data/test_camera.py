"""The camera model's effects do not shift colors or positions."""

from itertools import product

import numpy as np
import pytest
import torch
from helpers import make_panning_frames
from hypothesis import given
from hypothesis import strategies as st

from vs_svsr.training.data import camera


@given(st.integers(0, 2**32), st.tuples(*[st.floats(0.1, 0.9)] * 3))
def test_effects_preserve_flat_color(seed, color):
    rng = np.random.default_rng(seed)
    flat_frames = torch.tensor(color).view(3, 1, 1).expand(1, 2, 3, 32, 32)
    for apply_effect in camera.sharpen_edges, camera.blur_chroma:
        torch.testing.assert_close(apply_effect(rng, flat_frames.clone()), flat_frames)
    noise = camera.simulate_demosaicing(rng, flat_frames) - flat_frames
    assert noise.mean((0, 1, 3, 4)).abs().max() < 0.004
    assert noise.std() < 0.02


@pytest.mark.parametrize("seed", range(6))
def test_demosaicing_does_not_shift_image(seed):
    frames = torch.tensor(make_panning_frames(length=1)) / 255
    output = camera.simulate_demosaicing(np.random.default_rng(seed), frames)
    errors = {shift: (output - frames.roll(shift, (-2, -1))).abs().mean() for shift in product((-1, 0, 1), repeat=2)}
    assert min(errors, key=errors.get) == (0, 0)
