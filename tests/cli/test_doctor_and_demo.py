"""svsr doctor, demo and --help."""

import subprocess
import sys

import pytest
from helpers import read_video

from vs_svsr.cli.arguments import parse_job_options
from vs_svsr.cli.main import build_parser
from vs_svsr.cli.upscale import COMMAND_FLAGS
from vs_svsr.jobs.options import JobOptions


@pytest.mark.vspipe
def test_doctor_configures_vspipe(svsr, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setattr("vs_svsr.engine.devices.is_gpu_unusable", lambda: False)
    assert "runs a script that uses core.svsr" in svsr("doctor")
    assert (tmp_path / "vapoursynth/vapoursynth.toml").stat().st_size > 0


@pytest.mark.vspipe
def test_doctor_passes_and_then_names_the_remedy_for_an_unusable_gpu(svsr, monkeypatch, capsys):
    from vs_svsr.cli.main import main

    monkeypatch.setattr("vs_svsr.engine.devices.is_gpu_unusable", lambda: False)
    assert ", because " in svsr("doctor", "--link-vspipe")
    monkeypatch.setattr("vs_svsr.engine.devices.is_gpu_unusable", lambda: True)
    assert main(["doctor"]) == 1
    assert "install a CUDA build of torch" in capsys.readouterr().out


def test_demo_writes_an_upscaled_clip(svsr, tmp_path):
    svsr("demo", tmp_path / "demo.mkv", "--frames", 2)
    assert read_video(tmp_path / "demo.mkv")[0].shape == (2, 544, 1920, 3)


def test_help_imports_nothing_heavy():
    script = "import sys, vs_svsr.cli.main; print({'torch', 'av', 'numpy', 'vstools'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_a_flag_that_sets_no_option_is_an_error():
    arguments = build_parser().parse_args(["upscale", "in.mkv", "out.mkv"])
    assert parse_job_options(arguments, COMMAND_FLAGS) == JobOptions()
    arguments.sharpness = 1
    with pytest.raises(TypeError, match="sharpness"):
        parse_job_options(arguments, COMMAND_FLAGS)
