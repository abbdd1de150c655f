"""`svsr doctor` compares each GPU with the CPU, which detects a backend that computes wrong results."""

import pytest
import torch

from vs_svsr.engine import devices, engine
from vs_svsr.geometry import Size
from vs_svsr.jobs import device_check


@pytest.fixture
def cpu_as_gpu(monkeypatch):
    monkeypatch.setattr(devices, "list_gpus", lambda: ["cpu"])
    monkeypatch.setattr(devices, "describe_gpu", lambda device: "a stub")
    monkeypatch.setattr(devices, "_get_default_precision", lambda device: "fp16")
    monkeypatch.setattr("vs_svsr.engine.models.BUNDLED_MODELS", {"TransSVSR": ("fast",)})
    monkeypatch.setattr("vs_svsr.cli.doctor.check_vspipe", lambda: "a stub")
    for name, value in {"ACCURACY_SIZE": Size(32, 18), "THROUGHPUT_SIZE": Size(16, 8), "TIMED_SECONDS": 0}.items():
        monkeypatch.setattr(device_check, name, value)


def test_doctor_reports_a_gpus_psnr_and_throughput(cpu_as_gpu, svsr):
    tokens = svsr("doctor").splitlines()[-1].split()
    assert tokens[2:6] == ["TransSVSR", "fast", "in", "fp16:"]
    assert 50 < float(tokens[tokens.index("dB") - 1]) < 100
    assert float(tokens[tokens.index("pairs") - 1]) > 0


@pytest.mark.parametrize("factor", [0.0, float("nan")])
def test_doctor_fails_with_a_remedy_when_fp16_is_wrong(cpu_as_gpu, monkeypatch, capsys, factor):
    from vs_svsr.cli.main import main

    predict_mean_residual = engine.predict_mean_residual

    def corrupt_fp16(*arguments):
        return predict_mean_residual(*arguments).apply_layer(lambda x: x * factor if x.dtype == torch.float16 else x, 0)

    monkeypatch.setattr(engine, "predict_mean_residual", corrupt_fp16)
    assert main(["doctor"]) == 1
    assert "under the required 50 dB; pass --precision fp32" in capsys.readouterr().out


@pytest.mark.needs_cuda
def test_doctor_passes_on_this_gpu():
    from vs_svsr.cli import doctor

    for label, check in doctor.iter_checks():
        if label.startswith("cuda"):
            print(line := check())
            assert "dB" in line or "compute capability" in line
