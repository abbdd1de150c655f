"""The optimized backends, against the generic one. Without a GPU, the CUDA backend runs kernels.cu as C."""

from copy import deepcopy

import numpy as np
import pytest
import torch
import vapoursynth as vs
from helpers import compute_psnr
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from vs_svsr.engine import engine
from vs_svsr.engine.backends.base import Backend
from vs_svsr.engine.backends.cuda import backend as cuda
from vs_svsr.engine.memory_plan import MemoryPlan
from vs_svsr.networks.attention import VIEW_COUNT, Attention, View
from vs_svsr.networks.base import FrameFeatures
from vs_svsr.networks.layers import make_channels_last

CPU = torch.device("cpu")
REFERENCE_BACKEND = Backend(CPU)
CASES = pytest.mark.parametrize(
    ("filter_name", "model", "format", "scale", "precision", "tile"),
    [
        ("TransSVSR", "default", vs.YUV420P8, 4, "fp32", 100),
        ("TransSVSR", "fast", vs.YUV420P10, 3, "fp32", 7),
        ("TransSVSR", "fast", vs.YUV422P16, 2, "fp16", 16),
        ("TransSVSR", "default", vs.RGBS, 2, "bf16", 100),
        ("TransSVSR", "fast", vs.GRAYH, 6, "fp32", 9),
        ("SwiniPASSR", "default", vs.YUV420P8, 2, "fp16", 16),
    ],
)


@pytest.fixture(params=["numba", "kernels.cu"])
def backend(request):
    return engine.get_backend(CPU) if request.param == "numba" else request.getfixturevalue("host_cuda_backend")


@pytest.mark.parametrize("cache_features", [True, False])
@CASES
def test_output_matches_the_reference(
    monkeypatch, upscale_on_backend, backend, cache_features, filter_name, model, format, scale, precision, tile
):
    monkeypatch.setattr(engine, "plan_memory", lambda *_, **__: MemoryPlan(min(tile, 30), cache_features))
    case = filter_name, model, format, scale, precision, tile
    error = np.abs(upscale_on_backend(backend, *case) - upscale_on_backend(REFERENCE_BACKEND, *case))
    assert error.mean() < {"fp32": 0.005, "fp16": 0.05, "bf16": 0.3}[precision]
    assert error.max() < (4 if precision == "bf16" else 1.01)


@pytest.mark.parametrize("size", [(1, 5), (5, 1), (1, 1)])
def test_output_matches_the_reference_with_a_side_of_one_pixel(upscale_on_backend, backend, size):
    case = "TransSVSR", "fast", vs.GRAYH, 6, "fp32", 9, size
    assert np.abs(upscale_on_backend(backend, *case) - upscale_on_backend(REFERENCE_BACKEND, *case)).max() < 0.5


@settings(max_examples=15)
@given(
    channels=st.sampled_from([16, 48]),
    shape=st.tuples(st.integers(1, 7), st.integers(1, 7)),
    flow_magnitude=st.sampled_from([0.3, 3, 1000]),
    is_present=st.tuples(*[st.booleans()] * VIEW_COUNT),
)
@torch.inference_mode()
def test_attention_matches_the_reference_for_any_shape_and_flow(backend, channels, shape, flow_magnitude, is_present):
    torch.manual_seed(0)
    reference = Attention(channels)
    reference.quadrature.weight *= 100
    reference.quadrature.bias.normal_()
    [optimized] = backend.prepare_network(nn.Sequential(deepcopy(reference)), torch.float32)
    assert not isinstance(optimized, Attention)
    center, *sources = map(make_channels_last, torch.rand(VIEW_COUNT + 1, 2, channels, *shape))
    views = [None] * VIEW_COUNT
    for index, source in enumerate(sources):
        if is_present[index]:
            flow = flow_magnitude * torch.randn(2, 2, *shape)
            views[index] = View(FrameFeatures.from_tensor(source, []), flow, swap_eyes=index == 4)
    torch.testing.assert_close(optimized(center, views), reference(center, views), atol=2e-3, rtol=0)


@pytest.mark.needs_cuda
@pytest.mark.parametrize("has_cupy", [True, False])
@CASES
def test_gpu_output_matches_the_reference_and_is_reproducible(
    monkeypatch, upscale_on_backend, has_cupy, filter_name, model, format, scale, precision, tile
):
    expected = upscale_on_backend(REFERENCE_BACKEND, filter_name, model, format, scale, "fp32", 100)
    monkeypatch.setattr(cuda, "has_cupy", lambda: has_cupy)
    backend = cuda.CudaBackend(torch.device("cuda:0"))
    case = filter_name, model, format, scale, precision, tile
    actual = upscale_on_backend(backend, *case)
    assert compute_psnr(actual, expected) > 50
    assert np.array_equal(upscale_on_backend(backend, *case), actual)
