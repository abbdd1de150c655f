"""A run's configuration: what is fixed when it starts, its budget, and its hardware options."""

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from vs_svsr.errors import SvsrError
from vs_svsr.geometry import Size
from vs_svsr.networks import checkpoint
from vs_svsr.networks.base import Network
from vs_svsr.networks.streaming import StreamingConfig
from vs_svsr.training.recipes import RECIPES, Stage
from vs_svsr.training.state import TrainerState
from vs_svsr.training.weight_transfer import transfer_weights

log = logging.getLogger("vs_svsr")


@dataclass(frozen=True)
class StageOverrides:
    """Values that replace those of every stage of a recipe. None keeps the recipe's value."""

    learning_rate: float | None = None
    batch_size: int | None = None
    patch_size: Size | None = None
    frozen_modules: Sequence[str] | None = None

    def apply_to(self, stage: Stage) -> Stage:
        """Return a copy of `stage` with these values."""
        return replace(stage, **{name: value for name, value in vars(self).items() if value is not None})

    def to_json(self) -> dict[str, Any]:
        """Return the values that are set, under their keys in a stored training state."""
        stored_values = {
            "rate": self.learning_rate,
            "pairs": self.batch_size,
            "patch": None if self.patch_size is None else self.patch_size.shape,
            "frozen": self.frozen_modules,
        }
        return {key: value for key, value in stored_values.items() if value is not None}


@dataclass(frozen=True)
class TrainingConfig:
    """The settings that a resumed run must not change. Paths are absolute."""

    data_paths: Sequence[Path]
    preset: str = "default"
    """The network to train from scratch, if `start_checkpoint` is None."""
    start_checkpoint: Path | None = None
    network_overrides: dict[str, Any] = field(default_factory=dict)
    """Values that replace fields of the network's config."""
    recipe: str = "svsr"
    stage_overrides: StageOverrides = field(default_factory=StageOverrides)
    seed: int = 0
    teacher_checkpoint: Path | None = None
    """A larger network to distill: its output is blended into the target."""

    def to_json(self) -> dict[str, Any]:
        """Return these settings as a stored training state has them: under its keys, with lists for tuples."""
        stored_config = {
            "data": [str(path) for path in self.data_paths],
            "preset": self.preset,
            "start": None if self.start_checkpoint is None else str(self.start_checkpoint),
            "network": self.network_overrides,
            "recipe": self.recipe,
            "stage": self.stage_overrides.to_json(),
            "seed": self.seed,
            "teacher": None if self.teacher_checkpoint is None else str(self.teacher_checkpoint),
        }
        return dict(json.loads(json.dumps(stored_config)))

    def build_stages(self) -> list[Stage]:
        """Return the recipe's stages, with `stage_overrides` applied."""
        return [self.stage_overrides.apply_to(stage) for stage in RECIPES[self.recipe]]

    def build_initial_network(self) -> Network:
        """Seed torch's global generator, and return the network for the first step.

        Raise `SvsrError` if one of `network_overrides` has an unknown name, the wrong type or an invalid value.
        """
        torch.manual_seed(self.seed)
        if self.start_checkpoint is None:
            start_network = None
            network_config = checkpoint.PRESETS[self.preset]
        else:
            start_network = checkpoint.load_checkpoint(self.start_checkpoint)
            network_config = start_network.config
        overrides = dict(self.network_overrides)
        if isinstance(network_config, StreamingConfig) and isinstance(overrides.get("phased"), bool):
            is_phased = overrides.pop("phased")
            if not is_phased:
                log.warning("--set phased=false has no effect; the network always uses the sub-pixel phase.")
        for name, value in overrides.items():
            if type(getattr(network_config, name, None)) is not type(value):
                fields = ", ".join(f"{key}={json.dumps(default)}" for key, default in vars(network_config).items())
                raise SvsrError(
                    f"--set {name}={json.dumps(value)} has an unknown name or the wrong type; "
                    f"this network's config fields are {fields}."
                )
        return transfer_weights(start_network, replace(network_config, **overrides))


@dataclass(frozen=True)
class Budget:
    """When a run stops: at the first limit that it reaches. A resumed run may change it."""

    steps: int | None = None
    minutes: float | None = None

    def get_fraction_used(self, state: TrainerState) -> float:
        """Return the larger of the fractions of `steps` and of `minutes` that `state` has used. It can exceed 1."""
        step_fraction = state.step / self.steps if self.steps else 0
        time_fraction = state.seconds / (60 * self.minutes) if self.minutes else 0
        return max(step_fraction, time_fraction)


@dataclass(frozen=True)
class RuntimeOptions:
    """How a run uses the machine. A resumed run may change it."""

    device: torch.device
    worker_count: int = 0
    """The number of processes that render synthetic scenes. With 0, the training process renders them."""
    cache_budget_bytes: int = 0
    """The memory on `device` for the samples that those processes render."""
    use_compile: bool = False
    save_interval_seconds: float = 60
