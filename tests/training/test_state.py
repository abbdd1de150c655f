"""The stored training state: frozen files of each format version, and files that cannot be loaded."""

import json
import lzma
import shlex
from argparse import ArgumentParser
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from helpers import FIXTURES, load_photo
from safetensors import safe_open

from vs_svsr.cli import train as train_command
from vs_svsr.errors import SvsrError
from vs_svsr.training.config import Budget, RuntimeOptions
from vs_svsr.training.data.training_data import TrainingData
from vs_svsr.training.state import FORMAT_VERSION, TrainerState
from vs_svsr.training.step import TrainStep
from vs_svsr.training.trainer import Trainer


def read_metadata(path):
    with safe_open(path, "pt") as file:
        return file.metadata()


def write_metadata(path, metadata):
    tensors = safetensors.torch.load(path.read_bytes())
    path.write_bytes(safetensors.torch.save(tensors, metadata))


class FrozenRun:
    """A copy of a fixture in the working directory, where its stored command can resume it."""

    def __init__(self, fixture_directory):
        self.expected = json.loads((fixture_directory / "expected.json").read_text())
        self.expected_outputs = dict(np.load(fixture_directory / "expected.npz"))
        self.command = shlex.split(self.expected["arguments"])
        parser = ArgumentParser()
        train_command.add_arguments(parser)
        self.arguments = parser.parse_args(self.command[1:])

        self.arguments.output.mkdir()
        for name in "model.safetensors", "state.safetensors":
            (self.arguments.output / name).write_bytes(lzma.decompress((fixture_directory / f"{name}.xz").read_bytes()))
        self.state_path = self.arguments.output / "state.safetensors"

        # The state stores the absolute path that the photo had when the fixture was written.
        photo_path = Path("photo.png").resolve()
        load_photo().save(photo_path)
        metadata = read_metadata(self.state_path)
        self.progress = json.loads(metadata["progress"])
        self.progress["settings"]["data"] = [str(photo_path)]
        write_metadata(self.state_path, metadata | {"progress": json.dumps(self.progress)})

    def restore_train_step(self):
        config = train_command.build_training_config(self.arguments)
        runtime = RuntimeOptions(torch.device("cpu"))
        trainer = Trainer(config, Budget(steps=1), TrainingData(config.data_paths), self.arguments.output, runtime)
        train_step = TrainStep(trainer.network, trainer.stages[0], trainer.device)
        train_step.load_state_dict(trainer.tensors_to_restore)
        return train_step


@pytest.fixture(params=["v1-phased", "v1-unphased"])
def frozen_run(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return FrozenRun(FIXTURES / "training" / request.param)


def get_optimizer_state_by_name(train_step):
    """Return the optimizer state of each parameter that has one."""
    adam, muon = train_step.optimizer.optimizers
    states = dict(adam.state) | {weight: muon.state.get(matrix) for weight, matrix in train_step.optimizer.muon_views}
    named_parameters = train_step.network.named_parameters()
    return {name: states[parameter] for name, parameter in named_parameters if states.get(parameter)}


def test_frozen_state_loads_its_progress(frozen_run):
    state, _ = TrainerState.load(frozen_run.state_path)
    assert (state.stage_index, state.stage_start_step, state.step) == (0, 0, frozen_run.expected["step"])
    assert state.seconds == frozen_run.progress["seconds"]
    assert state.history == frozen_run.progress["history"]


def test_frozen_state_gives_expected_outputs(frozen_run):
    train_step = frozen_run.restore_train_step()
    frames = torch.tensor(np.load(FIXTURES / "checkpoints/input.npy")) / 255
    for key, network in ("network", train_step.network.eval()), ("average", train_step.ema_model):
        actual = network(frames.unbind(), 2).detach()
        torch.testing.assert_close(actual, torch.tensor(frozen_run.expected_outputs[key]), atol=1e-5, rtol=0)


def test_frozen_state_restores_optimizer_state_of_each_parameter(frozen_run):
    states = get_optimizer_state_by_name(frozen_run.restore_train_step())
    expected_norms = frozen_run.expected["optimizer_state_norms"]
    assert states.keys() == expected_norms.keys()
    for name, state in states.items():
        actual_norms = {key: float(tensor.norm()) for key, tensor in state.items()}
        assert actual_norms == pytest.approx(expected_norms[name], rel=1e-4, abs=0), name


def test_frozen_state_resumes_with_its_stored_command(frozen_run, svsr):
    step_count = frozen_run.expected["step"] + 2
    assert svsr(*frozen_run.command, "--steps", step_count, "--device", "cpu").startswith(f"{step_count} steps")

    progress = json.loads(read_metadata(frozen_run.state_path)["progress"])
    assert progress.keys() == {"settings", "stage", "step", "seconds", "stage_began", "history"}
    assert progress["settings"]["stage"] == frozen_run.progress["settings"]["stage"]
    [stored_row] = frozen_run.progress["history"]
    history = json.loads((frozen_run.arguments.output / "history.json").read_text())
    assert history == progress["history"]
    assert history[0] == stored_row
    assert history[-1].keys() == stored_row.keys()
    assert history[-1]["step"] == step_count
    states = get_optimizer_state_by_name(frozen_run.restore_train_step())
    assert states["heads.2.bias"]["step"] == step_count


def test_later_format_version_is_rejected(tmp_path):
    path = tmp_path / "state.safetensors"
    TrainerState({}).save({"tensor": torch.zeros(1)}, path)
    write_metadata(path, read_metadata(path) | {"format": str(FORMAT_VERSION + 1)})
    with pytest.raises(SvsrError, match=f"format version {FORMAT_VERSION + 1}.*upgrade"):
        TrainerState.load(path)


def test_missing_progress_key_is_reported_as_corrupt(tmp_path):
    path = tmp_path / "state.safetensors"
    TrainerState({}).save({"tensor": torch.zeros(1)}, path)
    write_metadata(path, read_metadata(path) | {"progress": json.dumps({"settings": {}})})
    with pytest.raises(SvsrError, match="is corrupt"):
        TrainerState.load(path)
