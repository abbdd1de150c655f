import pytest
import torch
import vapoursynth as vs
from helpers import compute_psnr, core, frames_to_clips, get_samples, make_panning_frames

from vs_svsr.engine.backends.base import Backend
from vs_svsr.engine.backends.cuda import backend as cuda
from vs_svsr.engine.backends.cuda.strict_fp32 import StrictFp32
from vs_svsr.networks import checkpoint


@pytest.mark.parametrize("preset", ["fast", "narrow", "paper"])
@torch.no_grad()
def test_no_remaining_operator_can_use_tf32(tf32_matmul, operator_log, preset):
    torch.manual_seed(0)
    network = checkpoint.build_network(checkpoint.PRESETS[preset]).eval()
    frames = torch.rand(5, 2, 3, 8, 16).unbind()
    expected = network(frames, 4)
    with operator_log, StrictFp32():
        actual = network(frames, 4)
    calls = operator_log.calls
    assert {args[-1] for name, args in calls if name == "_convolution"} == {False}  # allow_tf32
    assert {args[0].dtype for name, args in calls if name in operator_log.MATRIX_OPERATORS} == {torch.float64}
    assert "convolution" not in {name for name, _ in calls}
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=0)


@pytest.mark.needs_cuda
@pytest.mark.parametrize("has_cupy", [True, False])
@pytest.mark.parametrize(("filter_name", "model"), [("TransSVSR", "fast"), ("SwiniPASSR", "default")])
def test_gpu_matches_the_cpu_although_tf32_is_allowed(
    monkeypatch, use_backend, tf32_matmul, filter_name, model, has_cupy
):
    eyes = frames_to_clips(make_panning_frames(), vs.YUV444PS)
    monkeypatch.setattr(cuda, "has_cupy", lambda: has_cupy)
    outputs = []
    for backend in Backend(torch.device("cpu")), cuda.CudaBackend(torch.device("cuda:0")):
        use_backend(backend)
        left, _ = getattr(core.svsr, filter_name)(*eyes, 2, model, backend.device.type, precision="fp32")
        outputs.append(255 * get_samples(left, 2))
    psnr = compute_psnr(*outputs)
    print(psnr)
    assert psnr > 100
