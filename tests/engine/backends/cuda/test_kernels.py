"""Single kernels of kernels.cu, compiled as C, against the torch code that they replace."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from vs_svsr.engine.backends.cuda.kernels import KernelFlowEstimator, KernelLayerNorm
from vs_svsr.networks.flow import FlowEstimator, build_flow_step


@given(shape=st.tuples(st.integers(1, 9), st.integers(1, 9)), flow_magnitude=st.sampled_from([0.3, 3, 1000]))
def test_flow_kernels_match_the_reference_for_any_shape_and_flow(host_launcher, shape, flow_magnitude):
    torch.manual_seed(0)
    reference = FlowEstimator(build_flow_step(8))
    optimized = KernelFlowEstimator(host_launcher, reference.step, torch.float32)
    center, warped = torch.randn(2, 4, 1, *shape)
    image = torch.randn(4, 2, *shape)
    flow = flow_magnitude * image
    assert_close(optimized.warp(image, flow), reference.warp(image, flow), atol=1e-4, rtol=0)
    actual = optimized.build_flow_input(center, warped, flow)
    assert_close(actual, reference.build_flow_input(center, warped, flow), atol=1e-4 * flow_magnitude, rtol=0)


@pytest.mark.parametrize("channels", [16, 48])
@torch.inference_mode()
def test_layer_norm_kernel_matches_the_reference(host_launcher, channels):
    reference = nn.LayerNorm(channels)
    reference.weight.normal_()
    reference.bias.normal_()
    x = 30 + torch.randn(2, channels, 5, 3).permute(0, 2, 3, 1)
    x[0, 0] = 0
    assert_close(KernelLayerNorm(host_launcher, reference)(x), reference(x), atol=1e-4, rtol=0)
