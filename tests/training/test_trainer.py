"""Complete runs through `svsr train`: their outputs, resuming, and invalid input."""

import errno
import json
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from helpers import load_photo

from vs_svsr.networks import checkpoint
from vs_svsr.training.state import TrainerState

SMALL_BATCH_OPTIONS = "--patch", "16x16", "--pairs", "2", "--scale", "2", "--device", "cpu"
FINE_TUNING_OPTIONS = "--start", "fast", *SMALL_BATCH_OPTIONS


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def train_command(photo_directory, output_directory):
    return "train", photo_directory, "-o", output_directory


def load_trained_model(output_directory):
    return checkpoint.load_checkpoint(output_directory / "model.safetensors")


def read_history(output_directory):
    return json.loads((output_directory / "history.json").read_text())


def test_mixed_data_produces_model_and_reports(svsr, photo_directory, footage_directory, output_directory):
    options = "-o", output_directory, "--steps", 4, "--workers", 1, *FINE_TUNING_OPTIONS
    output = svsr("train", photo_directory, footage_directory, *options)
    file_names = {path.name for path in output_directory.iterdir()}
    assert {"loss.png", "samples.png", "history.json", "state.safetensors"} < file_names
    assert load_trained_model(output_directory).scales == (2,)
    [row] = read_history(output_directory)
    assert row["validation"] > row["bicubic"] + 0.5
    assert output.startswith(f"4 steps: validation PSNR {row['validation']:.2f} dB")


def test_restore_recipe_produces_restoration_weights(
    svsr, train_command, output_directory, footage_directory, load_fast_model
):
    svsr(*train_command, "--recipe", "restore", "--start", "fast", "--steps", 2, "--patch", "16x16", "--pairs", 2)
    model_path = output_directory / "custom.safetensors"
    checkpoint.save_checkpoint(load_fast_model(), model_path)
    (output_directory / "model.safetensors").rename(output_directory / "custom-restore.safetensors")

    def evaluate_model(restore):
        json_path = output_directory / "metrics.json"
        svsr("eval", footage_directory / "stills", "--model", model_path, "--restore", restore, "--json", json_path)
        return json.loads(json_path.read_text())[-1]["psnr_rgb_both"]

    assert 0 < abs(evaluate_model(1) - evaluate_model(0)) < 0.5


def test_seed_determines_weights(svsr, photo_directory, tmp_path):
    def train_model(name, seed):
        svsr("train", photo_directory, "-o", tmp_path / name, "--steps", 2, "--seed", seed, *FINE_TUNING_OPTIONS)
        return torch.cat([parameter.flatten() for parameter in load_trained_model(tmp_path / name).parameters()])

    expected = train_model("first", seed=1)
    assert torch.equal(train_model("second", seed=1), expected)
    assert not torch.equal(train_model("third", seed=2), expected)


def test_frozen_modules_are_not_updated(svsr, train_command, output_directory, load_fast_model):
    options = "--freeze", "motion", "--freeze", "attention", "--teacher", "default", "--rate", 0.1
    svsr(*train_command, "--steps", 2, *FINE_TUNING_OPTIONS, *options)
    before = load_fast_model().state_dict()
    after = load_trained_model(output_directory).state_dict()
    changed_modules = {name.split(".")[0] for name in after if not torch.equal(before[name], after[name])}
    assert changed_modules == {"encoder", "reconstruction", "heads"}


def test_swinipassr_recipe_runs_three_stages(svsr, train_command, output_directory):
    command = *train_command, "--preset", "narrow", "--recipe", "swinipassr", "--pairs", 1, "--scale", 2
    svsr(*command, "--steps", 6)
    assert [row["step"] for row in read_history(output_directory)] == [2, 4, 6]
    assert load_trained_model(output_directory).config.stereo
    assert svsr(*command, "--steps", 7).startswith("7 steps")


def test_run_resumes_after_its_preset_has_changed(svsr, train_command, output_directory, monkeypatch):
    command = *train_command, "--preset", "fast", *SMALL_BATCH_OPTIONS
    with monkeypatch.context() as patch:
        patch.setitem(checkpoint.PRESETS, "fast", replace(checkpoint.PRESETS["fast"], chained=False, apart=()))
        svsr(*command, "--steps", 1)
    assert svsr(*command, "--steps", 2).startswith("2 steps")
    assert load_trained_model(output_directory).config.apart == ()


def test_killed_run_resumes_with_optimizer_state(svsr, train_command, output_directory):
    command = *train_command, *FINE_TUNING_OPTIONS
    state_path = output_directory / "state.safetensors"
    process_command = [sys.executable, "-m", "vs_svsr", *command, "--minutes", "5", "--save-every", "0"]
    with subprocess.Popen(process_command, stderr=subprocess.DEVNULL) as process:
        try:
            while not (output_directory / "loss.png").exists():
                assert process.poll() is None
                time.sleep(0.1)
            svsr(*command, "--steps", 1, expected_error="another svsr")
        finally:
            process.kill()

    step_count = TrainerState.load(state_path)[0].step + 2
    svsr(*command, "--steps", step_count)
    state, tensors = TrainerState.load(state_path)
    assert state.step == tensors["optimiser/0.0.step"] == step_count
    assert any("momentum" in key for key in tensors)


def test_resume_rejects_changed_settings_and_corrupt_or_missing_state(svsr, train_command, output_directory):
    command = *train_command, *FINE_TUNING_OPTIONS, "--steps", 1
    svsr(*command)
    svsr(*command, "--rate", 1, "--seed", 1, expected_error="different settings (stage, seed)")
    state_path = output_directory / "state.safetensors"
    state_path.write_bytes(state_path.read_bytes()[:999])
    svsr(*command, expected_error="is corrupt")
    state_path.unlink()
    svsr(*command, expected_error="no training state")


def test_full_disk_preserves_previous_model_and_state(svsr, train_command, output_directory, monkeypatch):
    def read_checkpoints():
        return {path.name: path.read_bytes() for path in output_directory.glob("*.safetensors")}

    def write_partially(path, content):
        path.write_text("truncated")
        raise OSError(errno.ENOSPC, "No space left on device")

    svsr(*train_command, *FINE_TUNING_OPTIONS, "--steps", 1)
    expected = read_checkpoints()
    assert len(expected) == 2
    monkeypatch.setattr(Path, "write_bytes", write_partially)
    svsr(*train_command, *FINE_TUNING_OPTIONS, "--steps", 2, expected_error="disk is full")
    assert read_checkpoints() == expected


def test_torchrun_with_two_processes(train_command, output_directory):
    torchrun = sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"
    # At this patch size, three pairs take two micro-batches, so gradient synchronization is deferred once.
    options = *FINE_TUNING_OPTIONS, "--patch", "64x48", "--pairs", "3", "--scale", "3", "--minutes", "0.03"
    command = *torchrun, "--nproc-per-node=2", "-m", "--", "vs_svsr", *train_command, *options
    subprocess.run(command, check=True, timeout=200)
    assert load_trained_model(output_directory).scales == (2, 3)
    assert TrainerState.load(output_directory / "state.safetensors")[0].seconds >= 0.03 * 60


@pytest.mark.parametrize(
    ("corrupt_data", "expected_message"),
    [
        (lambda directory: (directory / "bad.jpg").write_text("?"), "cannot be read"),
        (lambda directory: (directory / "frames/Right/9.png").unlink(), "6 left files and 5 right"),
        (lambda directory: load_photo().save(directory / "frames/Right/11.png"), "differs in size"),
        (lambda directory: load_photo().save(directory / "stills/001_R.png"), "resize one eye"),
        (lambda directory: load_photo().save(directory / "stills/002_L.png"), "no other eye"),
    ],
)
def test_invalid_data_is_rejected_before_training(
    svsr, footage_directory, output_directory, corrupt_data, expected_message
):
    corrupt_data(footage_directory)
    options = "-o", output_directory, "--steps", 1, *FINE_TUNING_OPTIONS
    svsr("train", footage_directory, *options, expected_error=expected_message)
    assert not output_directory.exists()


def test_empty_directory_is_rejected(svsr, tmp_path, output_directory):
    (tmp_path / "empty").mkdir()
    svsr("train", tmp_path / "empty", "-o", output_directory, "--steps", 1, expected_error="no images")


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ("", "--minutes or --steps"),
        ("--steps 1", "at least 384×288; remove the clip, or lower --patch"),
        ("--steps 1 --patch 9x8", "--patch 9×8 is invalid"),
        ("--steps 1 --preset huge", "--preset 'huge' is unknown"),
        ("--steps 1 --set depth=3", "--set depth=3 has an unknown name"),
        ("--steps 1 --set width=true", "--set width=true has an unknown name or the wrong type"),
        ("--steps 1 --set width=20", "multiple of 16"),
        ("--steps 1 --freeze flow", "choose from encoder, motion"),
    ],
)
def test_invalid_options_are_rejected(svsr, footage_directory, output_directory, options, expected_message):
    svsr("train", footage_directory, "-o", output_directory, *options.split(), expected_error=expected_message)
    assert not output_directory.exists()
