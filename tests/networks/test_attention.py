"""The streaming network's attention, against the equations in docs/architecture.md."""

import math

import torch
import torch.nn.functional as F

from vs_svsr.networks.attention import Attention, View
from vs_svsr.networks.base import FrameFeatures
from vs_svsr.networks.flow import warp_subpixel


@torch.no_grad()
def test_attention_matches_its_equations():
    attention = Attention(32)
    attention.quadrature.weight *= 100
    attention.refine[1].weight *= 100  # so that some logits are clamped
    center, *sources = torch.rand(6, 2, 32, 5, 7)
    flows = torch.randn(5, 2, 2, 5, 7)
    views = [View(FrameFeatures.from_tensor(source, []), flow) for source, flow in zip(sources, flows, strict=True)]
    views[1] = None

    aligned = [warp_subpixel(source, flow, top=0, features_top=0) for source, flow in zip(sources, flows, strict=True)]
    aligned[1] = center
    shape = 2, -1, 4, 4, 2, 5, 7  # eye, view, cell, head, channel, y, x
    residuals = (torch.stack(aligned, 1) - center[:, None]).reshape(shape)
    norms = torch.cat([residuals, center.reshape(shape)], 1).abs().mean((2, 4))
    logits = attention.refine(torch.log(norms + 0.01).flatten(1, 2) + 3).unflatten(1, (5, 4))
    assert logits.max() > 9
    weights = 5 * F.pad(logits.clamp(max=9), (0, 0, 0, 0, 0, 0, 0, 1)).softmax(1)[:, :5]
    weighted = weights[:, :, None, :, None] * residuals
    sines = torch.sin(2 * math.pi * flows)
    quadrature_sums = 2 * torch.einsum("evchdyx,veayx->eahdyx", weighted, sines).flatten(1, 3)
    joined = F.conv2d(
        torch.cat([center, weighted.sum(1).flatten(1, 3)], 1), attention.join.weight, attention.join.bias, padding=1
    )
    expected = (joined + attention.quadrature(quadrature_sums)).relu()

    torch.testing.assert_close(attention(center, views), expected, atol=1e-3, rtol=0)
