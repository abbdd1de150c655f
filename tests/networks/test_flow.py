"""Warping and flow arithmetic, against scalar reference implementations."""

from itertools import product

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from vs_svsr.networks.flow import FlowEstimator, build_flow_step, warp, warp_subpixel


def sample_bilinear(image, y, x):
    height, width = image.shape[-2:]
    y = min(max(y, 0), height - 1)
    x = min(max(x, 0), width - 1)
    return sum(
        max(1 - abs(y - row), 0) * max(1 - abs(x - column), 0) * image[..., row, column]
        for row, column in product(range(height), range(width))
    )


def test_warp_samples_bilinearly_with_replicated_edges():
    image = torch.rand(1, 2, 4, 5)
    flow = 2 * torch.randn(1, 2, 4, 5)
    actual = warp(image, flow)
    for y, x in product(range(4), range(5)):
        expected = sample_bilinear(image[0], y + flow[0, 1, y, x], x + flow[0, 0, y, x])
        assert_close(actual[0, :, y, x], expected, atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("swap_eyes", [False, True])
def test_warp_subpixel_samples_a_grid_of_twice_the_resolution(swap_eyes):
    features = torch.rand(2, 8, 3, 4)
    flow = torch.randn(2, 2, 3, 4)
    cell_grid = features.view(2, 2, 2, 2, 3, 4).permute(0, 3, 4, 1, 5, 2).reshape(2, 2, 6, 8)
    actual = warp_subpixel(features, flow, top=0, features_top=0, swap_eyes=swap_eyes).reshape(2, 2, 2, 2, 3, 4)
    for eye, cell_y, cell_x, y, x in product(range(2), range(2), range(2), range(3), range(4)):
        source_y = (y + flow[eye, 1, y, x]).clamp(0, 2)
        source_x = (x + flow[eye, 0, y, x]).clamp(0, 3)
        source_eye = 1 - eye if swap_eyes else eye
        expected = sample_bilinear(cell_grid[source_eye], 2 * source_y + cell_y, 2 * source_x + cell_x)
        assert_close(actual[eye, cell_y, cell_x, :, y, x], expected, atol=2e-5, rtol=1e-4)


@given(st.floats(-0.1, 0.1), st.floats(-3, 3))
def test_flow_composed_with_its_inverse_is_zero(zoom, shift):
    offsets = torch.stack(torch.meshgrid(torch.arange(48) - 23.5, torch.arange(32) - 15.5, indexing="xy"))
    flow = zoom * offsets[None] + shift
    estimator = FlowEstimator(build_flow_step(8))
    round_trip = estimator.compose_flows(flow, estimator.invert_flow(flow))
    assert round_trip[..., 8:-8, 8:-8].abs().max() < 0.01
