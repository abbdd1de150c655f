import pytest
import torch

from vs_svsr.engine.backends.cuda.backend import FusedConv
from vs_svsr.networks.layers import ResidualBlock, make_channels_last
from vs_svsr.networks.trans_svsr import ChannelNorm


@pytest.mark.needs_cuda
def test_fused_convolutions_match_the_reference():
    block = ResidualBlock(64).to("cuda", torch.float16, memory_format=torch.channels_last).requires_grad_(False)
    x = make_channels_last(torch.rand(2, 64, 40, 56, device="cuda").half())
    torch.full_like(x, torch.nan)  # leaves NaN in the next output's memory, which cuDNN must not read
    actual = FusedConv(block.second)(FusedConv(block.first)(x), x)
    torch.testing.assert_close(actual, block(x), atol=5e-3, rtol=0)


def test_fused_convolution_arguments_match_torchs_signatures():
    block = ResidualBlock(8).requires_grad_(False)
    x = torch.rand(2, 8, 4, 4)
    for skip in None, x:
        # The dispatcher looks for a CPU implementation only after it has accepted the arguments.
        with pytest.raises(NotImplementedError, match=r"cudnn_convolution_(add_)?relu.*'CPU' backend"):
            FusedConv(block.second)(x, skip)


@torch.inference_mode()
def test_channels_first_layer_norm_keeps_its_result(host_cuda_backend):
    norm = ChannelNorm(32)
    x = torch.randn(2, 32, 5, 3, 16)
    torch.testing.assert_close(host_cuda_backend.optimize_module(norm, torch.float32)(x), norm(x))
