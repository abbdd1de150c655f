from itertools import product

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from vs_svsr.networks.checkpoint import PRESETS
from vs_svsr.networks.swin import STL


@pytest.mark.parametrize(("shifted", "shift"), [(False, 0), (True, 2)])
def test_window_attention_matches_its_equation(shifted, shift):
    layer = STL(channels=6, head_count=2, window_size=4, shifted=shifted)
    torch.nn.init.normal_(layer.attention.bias)
    features = torch.randn(1, 6, 7, 6)
    query, key, value = layer.attention.qkv(features[0]).view(6, 7, 3, 2, 3).unbind(2)
    actual = layer.attend_in_windows(features)

    def locate_window(y, x):
        return (y + shift) // 4, (x + shift) // 4

    pixels = list(product(range(6), range(7)))
    for y, x in pixels:
        window = [pixel for pixel in pixels if locate_window(*pixel) == locate_window(y, x)]
        logits = [
            (query[y, x] * key[j, i]).sum(1) / 3**0.5 + layer.attention.bias[:, (y - j + 3) * 7 + x - i + 3]
            for j, i in window
        ]
        weights = torch.stack(logits).softmax(0)
        heads = sum(weight[:, None] * value[pixel] for weight, pixel in zip(weights, window, strict=True))
        torch.testing.assert_close(actual[0, y, x], layer.attention.project(heads.flatten()), atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("preset", ["narrow", "S", "M"])
def test_window_attention_runs_on_torchs_fused_kernel(preset):
    config = PRESETS[preset]
    layer = STL(config.width, config.heads, config.window, shifted=True).requires_grad_(False)
    features = torch.randn(1, 12, 12, config.width)
    with sdpa_kernel(SDPBackend.MATH):
        expected = layer(features)
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        torch.testing.assert_close(layer(features), expected, atol=2e-5, rtol=1e-4)
