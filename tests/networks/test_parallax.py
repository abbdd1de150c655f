"""Parallax attention and its losses, against a scalar implementation of iPASSR's equations."""

from functools import partial
from itertools import product

import torch

from vs_svsr.networks import parallax
from vs_svsr.training import losses

assert_close = partial(torch.testing.assert_close, atol=2e-5, rtol=1e-4)


def test_maps_masks_and_losses_match_their_equations():
    height, width = 2, 7
    query, key = torch.randn(2, 1, 4, height, width)
    images = torch.rand(2, 3, height, width)
    maps = parallax.compute_attention_maps(query, key)
    valid_masks = parallax.compute_valid_masks(maps)
    warped = parallax.warp_by_attention(maps, images)

    compute_photometric_loss = 0
    compute_cycle_loss = 0
    for y, eye in product(range(height), range(2)):
        scores = query[0, :, y].T @ key[0, :, y]
        expected_maps = scores.softmax(1), scores.T.softmax(1)
        assert_close(maps[eye, y], expected_maps[eye])
        cycle_map = expected_maps[eye] @ expected_maps[1 - eye]
        for x in range(width):
            expected_mask = torch.tanh(5 * sum(cycle_map[x, end] for end in range(width) if abs(end - x) <= 2))
            expected_pixel = sum(expected_maps[eye][x, j] * images[1 - eye, :, y, j] for j in range(width))
            assert_close(valid_masks[eye, 0, y, x], expected_mask)
            assert_close(warped[eye, :, y, x], expected_pixel)
            pixel = images[eye, :, y, x]
            compute_photometric_loss += expected_mask * (pixel - expected_pixel).abs().mean() / (height * width)
            compute_cycle_loss += (
                expected_mask * (pixel - images[eye, :, y] @ cycle_map[x]).abs().mean() / (height * width)
            )
    assert_close(losses.compute_photometric_loss(images, maps, valid_masks), compute_photometric_loss)
    assert_close(losses.compute_cycle_loss(images, maps, valid_masks), compute_cycle_loss)
    compute_smoothness_loss = sum(
        (m[0] - m[1]).abs().mean() + (m[:, :-1, :-1] - m[:, 1:, 1:]).abs().mean() for m in maps
    )
    assert_close(losses.compute_smoothness_loss(maps), compute_smoothness_loss)


def test_confidence_is_high_for_a_close_match_and_low_for_a_false_one():
    features, noise = torch.randn(2, 2, 16, 3, 80)
    noise_level = torch.tensor([0.3, 1.4]).repeat_interleave(40)
    confidence = parallax.compute_match_confidence(features, features + noise * noise_level)
    assert confidence[..., :30].min() > 0.99
    assert confidence[..., 50:].max() < 0.02


def test_confidence_is_one_for_flat_fp16_features():
    features = torch.ones(2, 16, 3, 1, dtype=torch.float16)
    assert parallax.compute_match_confidence(features, features).eq(1).all()
