from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from vs_svsr.engine.backends.cpu.winograd import WinogradConv
from vs_svsr.networks.layers import ConvAct


@settings(max_examples=60)
@given(
    in_channels=st.integers(16, 50),
    out_channels=st.integers(16, 50),
    batch_size=st.integers(1, 3),
    shape=st.tuples(st.integers(1, 40), st.integers(1, 70)),
    relu=st.booleans(),
    has_skip=st.booleans(),
    memory_format=st.sampled_from([torch.channels_last, torch.contiguous_format]),
)
@torch.inference_mode()
def test_result_matches_direct_convolution(in_channels, out_channels, batch_size, shape, relu, has_skip, memory_format):
    torch.manual_seed(0)
    reference = ConvAct(in_channels, out_channels, relu=relu).requires_grad_(False)
    reference.bias.normal_()
    x = torch.randn(batch_size, in_channels, *shape).contiguous(memory_format=memory_format)
    skip = torch.randn(batch_size, out_channels, *shape).contiguous(memory_format=memory_format) if has_skip else None
    actual = WinogradConv(reference, ThreadPoolExecutor())(x, skip)
    torch.testing.assert_close(actual, reference(x, skip), atol=1e-4, rtol=0)


@pytest.mark.parametrize("thread_count", [2, 3, 100])
def test_result_is_bit_exact_for_any_thread_count(monkeypatch, thread_count):
    conv = WinogradConv(ConvAct(16, 20).requires_grad_(False), ThreadPoolExecutor(2))
    x = torch.randn(2, 16, 61, 67)
    expected = conv(x)
    monkeypatch.setattr(torch, "get_num_threads", lambda: thread_count)
    assert torch.equal(conv(x), expected)
