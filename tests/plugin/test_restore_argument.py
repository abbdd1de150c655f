"""How `restore` finds and interpolates weights, and its errors."""

import numpy as np
import pytest
import vapoursynth as vs
from helpers import core, get_samples, make_lr_clips

import vs_svsr
from vs_svsr.engine.models import get_restoration_path, resolve_model_path
from vs_svsr.networks import checkpoint

FAST_PATH = resolve_model_path("fast", "TransSVSR")


def upscale_clip(model, **options):
    left, _ = core.svsr.TransSVSR(*make_lr_clips(vs.RGBS), 2, str(model), precision="fp32", **options)
    return get_samples(left, 2)


@pytest.fixture
def custom_path(tmp_path):
    """A copy of `fast` that has no restoration weights."""
    return FAST_PATH.copy(tmp_path / "custom.safetensors")


def test_zero_is_bit_exact_and_needs_no_restoration_weights(custom_path):
    expected = upscale_clip(custom_path)
    assert np.array_equal(upscale_clip(custom_path, restore=0), expected)
    assert np.array_equal(upscale_clip("fast", restore=0), expected)


def test_one_is_bit_exact_with_the_restoration_checkpoint():
    assert np.array_equal(upscale_clip("fast", restore=1), upscale_clip(get_restoration_path(FAST_PATH)))


def test_fraction_interpolates_a_custom_checkpoint_toward_its_restoration_weights(custom_path, tmp_path):
    network = checkpoint.load_checkpoint(custom_path).requires_grad_(False)
    head_bias = network.heads["2"].bias
    head_bias.zero_()
    checkpoint.save_checkpoint(network, custom_path)
    head_bias.fill_(1)
    checkpoint.save_checkpoint(network, tmp_path / "custom-restore.safetensors")
    head_bias.fill_(0.25)
    checkpoint.save_checkpoint(network, tmp_path / "expected.safetensors")
    assert np.array_equal(upscale_clip(custom_path, restore=0.25), upscale_clip(tmp_path / "expected.safetensors"))


def test_concurrent_filters_keep_their_own_strength():
    expected = [upscale_clip("fast", restore=restore) for restore in (0, 0.5, 1)]
    eyes = make_lr_clips(vs.RGBS)
    clips = [core.svsr.TransSVSR(*eyes, 2, "fast", precision="fp32", restore=restore)[0] for restore in (0, 0.5, 1)]
    assert np.array_equal([get_samples(clip, 2) for clip in clips], expected)
    assert len(np.unique(expected, axis=0)) == 3


@pytest.mark.parametrize("restore", [-0.1, 1.5, float("nan")])
def test_out_of_range_value_is_rejected(restore):
    with pytest.raises(vs.Error, match=f"restore={restore} is out of range"):
        upscale_clip("fast", restore=restore)


def test_wrong_type_is_rejected():
    with pytest.raises(vs.Error, match="restore='high' has type str"):
        vs_svsr.TransSVSR(*make_lr_clips(), restore="high")


def test_model_without_restoration_weights_is_rejected(custom_path):
    with pytest.raises(vs.Error, match=r"custom\.safetensors has none.*custom-restore\.safetensors"):
        upscale_clip(custom_path, restore=0.5)
    with pytest.raises(vs.Error, match=r"SwiniPASSR: restore=1\.0 requires restoration weights"):
        core.svsr.SwiniPASSR(*make_lr_clips(), restore=1)


def test_restoration_weights_of_another_architecture_are_rejected(custom_path):
    resolve_model_path("default", "SwiniPASSR").copy(get_restoration_path(custom_path))
    with pytest.raises(vs.Error, match="differs from its model in architecture or scales"):
        upscale_clip(custom_path, restore=1)
