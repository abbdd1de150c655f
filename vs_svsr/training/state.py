"""A run's progress, and the file from which it resumes. docs/formats.md specifies the stored keys."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict

import safetensors.torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from vs_svsr.errors import SvsrError
from vs_svsr.files import write_atomically

FORMAT_VERSION = 1


class HistoryRow(TypedDict):
    """The metrics at one save. These keys are stored in the training state and in `history.json`."""

    step: int
    error: float
    """The RMS training error since the previous row, in 8-bit steps."""
    validation: float
    """The network's PSNR on the validation batches, in dB."""
    bicubic: float
    """The PSNR of bicubic upscaling on the same batches, in dB."""


@dataclass
class TrainerState:
    """Everything that a run needs to resume, except its tensors."""

    stored_config: dict[str, Any]
    """The result of `TrainingConfig.to_json` when the run started."""
    stage_index: int = 0
    step: int = 0
    """The number of completed steps, over all stages."""
    seconds: float = 0
    """The time spent in those steps, which excludes validation and saving."""
    stage_start_step: int = 0
    history: list[HistoryRow] = field(default_factory=list)

    def save(self, tensors: dict[str, Tensor], path: Path) -> None:
        """Write this state and `tensors` to the safetensors file `path`, atomically."""
        progress = {
            "settings": self.stored_config,
            "stage": self.stage_index,
            "step": self.step,
            "seconds": self.seconds,
            "stage_began": self.stage_start_step,
            "history": self.history,
        }
        metadata = {"format": str(FORMAT_VERSION), "progress": json.dumps(progress)}
        host_tensors = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
        with write_atomically(path) as temp_path:
            temp_path.write_bytes(safetensors.torch.save(host_tensors, metadata))

    @classmethod
    def load(cls, path: Path) -> tuple[TrainerState, dict[str, Tensor]]:
        """Return the state and the tensors in `path`. Raise `SvsrError` if it is corrupt or has a later format."""
        try:
            with safe_open(path, "pt") as file:
                metadata = file.metadata()
                format_version = int(metadata["format"])
                if format_version <= FORMAT_VERSION:
                    tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
                    return cls._from_json(json.loads(metadata["progress"])), tensors
        except (SafetensorError, KeyError, TypeError, ValueError) as error:
            raise SvsrError(
                f"training state {path} is corrupt; train in a new --output, with --start set to the "
                "model.safetensors in the same directory."
            ) from error
        raise SvsrError(
            f"training state {path} has format version {format_version}, and this release supports up to "
            f"{FORMAT_VERSION}; upgrade vs-svsr to resume it."
        )

    @classmethod
    def _from_json(cls, progress: dict[str, Any]) -> TrainerState:
        return cls(
            stored_config=progress["settings"],
            stage_index=progress["stage"],
            step=progress["step"],
            seconds=progress["seconds"],
            stage_start_step=progress["stage_began"],
            history=progress["history"],
        )
