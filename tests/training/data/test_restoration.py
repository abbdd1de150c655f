"""The `restore` recipe: clean targets, degraded inputs, and its loss."""

import numpy as np
import torch
from helpers import make_panning_frames

from vs_svsr.geometry import Size
from vs_svsr.training.data import camera, degradations, synthetic_scenes
from vs_svsr.training.data.restoration import degrade_for_restoration
from vs_svsr.training.losses import compute_restoration_loss

LR_SIZE = Size(32, 24)


def test_inputs_range_from_clean_to_heavily_degraded_and_target_is_unchanged():
    original_frames = torch.tensor(make_panning_frames(size=LR_SIZE.scale_by(2))) / 255
    hr_frames = original_frames.clone()
    clean = degradations.resample_frames(hr_frames, LR_SIZE)
    rng = np.random.default_rng(0)
    inputs = torch.stack([degrade_for_restoration(rng, hr_frames, LR_SIZE) for _ in range(60)])
    rms_errors = 255 * (inputs - clean).square().flatten(1).mean(1).sqrt()
    assert torch.equal(hr_frames, original_frames)
    assert torch.equal(inputs, inputs.clamp(0, 1))
    assert rms_errors.min() == 0
    assert rms_errors.median() > 3


def test_clean_camera_adds_no_noise():
    rng = np.random.default_rng(0)
    for _ in range(20):
        frames = camera.simulate_clean_camera(rng, torch.full((5, 2, 3, 16, 16), 0.4))
        assert frames.diff(dim=-1).abs().max() < 1e-5


def test_only_restoration_scenes_have_defocused_backgrounds(photo_path, monkeypatch):
    def measure_median_gradient(is_restoration):
        source = synthetic_scenes.SyntheticSceneSource([photo_path], is_restoration=is_restoration)
        rng = np.random.default_rng(0)
        scenes = torch.stack([source.generate_sample(rng, 1, LR_SIZE, 4).hr_frames for _ in range(10)])
        return scenes.diff(n=2, dim=-1).abs().median()

    monkeypatch.setattr(synthetic_scenes, "DEFOCUS_PROBABILITY", 0)
    focused_gradients = [measure_median_gradient(is_restoration) for is_restoration in (False, True)]
    monkeypatch.setattr(synthetic_scenes, "DEFOCUS_PROBABILITY", 1)
    assert measure_median_gradient(False) > 0.8 * focused_gradients[0]
    assert measure_median_gradient(True) < 0.6 * focused_gradients[1]


def test_loss_penalizes_halos_and_color_shifts_more_than_blur_of_equal_mse():
    target = torch.full((1, 3, 16, 16), 0.25)
    target[..., 8:] = 0.75
    blur_error = torch.zeros_like(target)
    blur_error[..., 7] = 0.1
    blur_error[..., 8] = -0.1
    color_error = blur_error.square().mean().sqrt()
    blur_loss, halo_loss, color_loss = (
        compute_restoration_loss(target + error, target, 4) for error in (blur_error, -blur_error, color_error)
    )
    assert blur_loss < halo_loss < color_loss
