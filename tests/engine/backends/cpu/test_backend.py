import pytest
import torch

from vs_svsr.engine.backends.cpu.backend import PackedConv
from vs_svsr.networks.layers import ConvAct


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("relu", [False, True])
@pytest.mark.parametrize("has_skip", [False, True])
@torch.inference_mode()
def test_packed_convolution_matches_the_reference(relu, has_skip):
    reference = ConvAct(3, 5, kernel_size=4, stride=2, relu=relu).requires_grad_(False)
    reference.bias.normal_()
    x = torch.randn(2, 3, 8, 12)
    skip = torch.randn(2, 5, 4, 6) if has_skip else None
    torch.testing.assert_close(PackedConv(reference)(x, skip), reference(x, skip), atol=1e-5, rtol=0)
