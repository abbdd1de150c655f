"""The paper's modules, against direct implementations of its equations."""

import math
from functools import partial
from itertools import product

import pytest
import torch
import torch.nn.functional as F

from vs_svsr.networks import trans_svsr
from vs_svsr.networks.flow import build_image_pyramid, warp

assert_close = partial(torch.testing.assert_close, atol=2e-5, rtol=1e-4)


def test_spynet_matches_equations_1_and_2():
    spynet = trans_svsr.SPyNet()
    center, other = (build_image_pyramid(image, 1) for image in torch.rand(2, 1, 3, 32, 32))
    flow = torch.zeros(1, 2, 1, 1)
    for level in range(6):
        if level > 0:
            flow = 2 * F.interpolate(flow, scale_factor=2, mode="bilinear")
        flow = flow + spynet.convs[level](torch.cat([center[level], warp(other[level], flow), flow], 1))
    assert_close(spynet(center, other)[-1], flow)


def test_positional_encoding_is_sinusoidal_in_each_axis():
    encoding = trans_svsr.compute_positional_encoding(12, torch.arange(5), torch.arange(7, 10), torch.arange(4))
    for axis, k, t, y, x in product(range(3), range(2), range(5), range(3), range(4)):
        angle = (t, y + 7, x)[axis] / 10000 ** (2 * k / 4)
        actual = encoding[4 * axis + 2 * k :, t, y, x][:2].tolist()
        assert actual == pytest.approx([math.sin(angle), math.cos(angle)], abs=1e-5)
    assert len(trans_svsr.compute_positional_encoding(64, *[torch.arange(2)] * 3)) == 64


def test_self_attention_matches_equations_3_to_6():
    attention = trans_svsr.SelfAttention(3).eval()
    x = torch.randn(1, 3, 5, 2, 2)
    query, key, value = attention.query(x), attention.key(x), attention.value(x)
    for t in range(5):
        exp_logits = torch.stack([(query[:, :, t] * key[:, :, other]).exp() for other in range(5)], 2)
        weights = attention.refine(exp_logits / exp_logits.sum(2, keepdim=True))
        expected = x[:, :, t] + sum(weights[:, :, other] * value[:, :, other] for other in range(5))
        assert_close(attention(x)[:, :, t], expected)


def test_feed_forward_matches_equations_7_and_8():
    layer = trans_svsr.FlowFeedForward(4)
    x = torch.randn(2, 4, 5, 3, 3)
    flows = torch.randn(2, 2, 5, 3, 3)
    warped = torch.stack([warp(x[:, :, t], flows[:, :, t]) for t in range(5)], 2)
    total = x + layer.residual(torch.cat([x, x, warped], 1))
    normalized = (total - total.mean(1, keepdim=True)) / (total.var(1, correction=0, keepdim=True) + 1e-5).sqrt()
    assert_close(layer(x, flows), F.leaky_relu(layer.out[1](normalized), 0.1))
