"""The gains and the visible artifacts of the bundled restoration weights."""

import numpy as np
import pytest
import torch
import vapoursynth as vs
from helpers import compute_psnr, core, frames_to_clips, get_planes, make_panning_frames, resize_frames, upscale_frames

from vs_svsr.evaluation.metrics import compute_flicker
from vs_svsr.evaluation.protocol import blur_frames, degrade_frames
from vs_svsr.media.arrays import clips_to_array

pytestmark = pytest.mark.parametrize("model", ["default", "fast"])
for_main_scales = pytest.mark.parametrize("scale", [2, 4])


def measure_gradient_rms(frames):
    """Return the RMS difference between adjacent pixels, which sharpening raises."""
    return np.sqrt(sum(np.mean(np.diff(frames.astype(float), axis=axis) ** 2) for axis in (-2, -1)))


@pytest.mark.parametrize("scale", [2, 3, 4, 6])
def test_half_and_full_strength_raise_psnr_of_soft_video(model, scale):
    hr_frames = make_panning_frames(size=(240, 192))
    lr_frames = degrade_frames(hr_frames, scale, "soft")
    unrestored_psnr, halfway_psnr, restored_psnr = (
        compute_psnr(upscale_frames(lr_frames, scale=scale, model=model, restore=restore), hr_frames[2])
        for restore in (0, 0.5, 1)
    )
    assert halfway_psnr > unrestored_psnr + 0.15
    assert restored_psnr > unrestored_psnr + 0.15


@for_main_scales
@pytest.mark.parametrize("degradation", ["bicubic", "soft"])
def test_defocused_background_stays_defocused(model, scale, degradation):
    hr_frames = blur_frames(make_panning_frames(size=(64 * scale, 48 * scale)), 1.5 * scale)
    foreground_width = 20 * scale
    hr_frames[..., :foreground_width] = make_panning_frames("chelsea", size=(foreground_width, 48 * scale))
    restored = upscale_frames(degrade_frames(hr_frames, scale, degradation), scale=scale, model=model, restore=1)
    background = np.s_[..., foreground_width + 4 * scale :]
    assert measure_gradient_rms(restored[background]) < 1.1 * measure_gradient_rms(hr_frames[2][background])


@for_main_scales
@pytest.mark.parametrize("degradation", ["bicubic", "soft"])
def test_edges_have_no_halos(model, scale, degradation):
    """The overshoot on either side of a disk's edge is under 5% of its contrast. Bicubic upscaling gives up to 4%."""
    dark_level, light_level = 60, 190
    y, x = np.mgrid[: 48 * scale, : 48 * scale]
    distances = np.array([np.hypot(x - 23 * scale - 0.7 * t, y - 24 * scale) for t in range(5)])
    disks = np.interp(distances, [15 * scale, 15 * scale + 1], [dark_level, light_level]).round().astype(np.uint8)
    hr_frames = np.tile(disks[:, None, None], (1, 2, 3, 1, 1))
    restored = upscale_frames(degrade_frames(hr_frames, scale, degradation), scale=scale, model=model, restore=1)
    ring_indices = distances[2].astype(int).ravel()
    radial_profile = np.bincount(ring_indices, restored.mean((0, 1)).ravel()) / np.bincount(ring_indices)
    max_overshoot = 0.05 * (light_level - dark_level)
    assert radial_profile.min() > dark_level - max_overshoot
    assert radial_profile.max() < light_level + max_overshoot


@for_main_scales
@pytest.mark.parametrize("photo", ["astronaut", "coffee"])
def test_mean_color_shifts_by_less_than_one_step(model, scale, photo):
    lr_frames = degrade_frames(make_panning_frames(photo), scale, "soft")
    restored = upscale_frames(lr_frames, scale=scale, model=model, restore=1)
    np.testing.assert_allclose(restored.mean((0, 2, 3)), lr_frames[2].mean((0, 2, 3)), atol=1)


@for_main_scales
@pytest.mark.parametrize(("step", "max_increase"), [((0, 0), 0.05), ((5, 3), 0)], ids=["static", "panning"])
def test_no_visible_flicker_is_added(model, scale, step, max_increase):
    """In a static scene, sharpening also amplifies the remaining noise. `max_increase` is in 8-bit steps."""
    hr_frames = make_panning_frames(length=7, step=step)
    eyes = frames_to_clips(degrade_frames(hr_frames, scale, "soft"))

    def measure_flicker(restore):
        left, right = core.svsr.TransSVSR(*eyes, scale, model, restore=restore)
        output = clips_to_array(left[2:5], right[2:5])
        return compute_flicker(torch.tensor(output) / 255, torch.tensor(hr_frames[2:5]) / 255)

    assert measure_flicker(1) <= measure_flicker(0) + max_increase


@pytest.mark.parametrize("restore", [0.5, 1])
def test_flat_color_is_exact_next_to_detail(model, restore):
    color = 81, 90, 240
    eyes = frames_to_clips(resize_frames(make_panning_frames(), 1 / 4), vs.YUV444P8)
    bordered_eyes = [eye.std.AddBorders(top=12, color=color) for eye in eyes]
    left, _ = core.svsr.TransSVSR(*bordered_eyes, 4, model, restore=restore)
    for plane, expected in zip(get_planes(left, 2), color, strict=True):
        assert (plane[:32] == expected).all()
