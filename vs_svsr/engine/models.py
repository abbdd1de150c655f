"""Resolves model names to checkpoints, and shares each loaded network between the filters that use it."""

from importlib.resources import files
from pathlib import Path
from weakref import WeakValueDictionary

import torch

from vs_svsr.engine.backends.base import Backend
from vs_svsr.errors import SvsrError
from vs_svsr.networks import checkpoint
from vs_svsr.networks.base import Network

BUNDLED_MODELS = {"TransSVSR": ("default", "fast"), "SwiniPASSR": ("default",)}

_loaded_networks: WeakValueDictionary[object, Network] = WeakValueDictionary()


def is_bundled(model: str, filter_name: str) -> bool:
    """Return whether `model` names a bundled model of the filter `filter_name`, ignoring case."""
    return model.lower() in BUNDLED_MODELS[filter_name]


def resolve_model_path(model: str, filter_name: str) -> Path:
    """Return the checkpoint for `model`, which is a bundled model's name or a path. Raise `SvsrError` if neither."""
    if is_bundled(model, filter_name):
        return Path(str(files("vs_svsr_weights") / f"{filter_name}-{model}.safetensors".lower()))
    path = Path(model).expanduser()
    if not path.is_file():
        names = ", ".join(BUNDLED_MODELS[filter_name])
        raise SvsrError(f"model={model!r} is neither a bundled model nor a file; give {names} or a checkpoint's path.")
    return path


def get_restoration_path(model_path: Path) -> Path:
    """Return the path of a checkpoint's restoration weights: NAME-restore.safetensors for NAME.safetensors."""
    return model_path.with_stem(f"{model_path.stem}-restore")


def load_model(path: Path, backend: Backend, dtype: torch.dtype, restore: float = 0) -> Network:
    """Return the checkpoint at `path`, optimized for `backend` in `dtype`. A network that is in use is shared.

    `restore`, from 0 to 1, is the fraction by which its weights are interpolated toward its restoration weights.
    Raise `SvsrError` if it is out of range, or if it is above 0 and those weights are missing or incompatible.
    """
    if not 0 <= restore <= 1:
        raise SvsrError(f"restore={restore} is out of range; give 0 (no restoration) to 1 (full restoration).")
    source_paths = [path]
    if restore > 0:
        source_paths.append(_find_restoration_weights(path, restore))
    key = tuple(map(_get_file_identity, source_paths)), restore, backend, dtype
    network = _loaded_networks.get(key)
    if network is None:
        network = checkpoint.load_checkpoint(path)
        if restore > 0:
            _interpolate_weights(network, source_paths[1], restore)
        network = backend.prepare_network(network, dtype)
        _loaded_networks[key] = network
    return network


def _find_restoration_weights(model_path: Path, restore: float) -> Path:
    restoration_path = get_restoration_path(model_path)
    if not restoration_path.is_file():
        raise SvsrError(
            f"restore={restore} requires restoration weights, and {model_path.name} has none; give restore=0, use "
            "TransSVSR's default or fast model, or train them with `svsr train --recipe restore` and save them as "
            f"{restoration_path.name} in the checkpoint's directory."
        )
    return restoration_path


def _get_file_identity(path: Path) -> tuple[Path, int, int]:
    file_status = path.stat()
    return path.resolve(), file_status.st_mtime_ns, file_status.st_size


@torch.no_grad()
def _interpolate_weights(network: Network, restoration_path: Path, fraction: float) -> None:
    """Move the parameters of `network` toward those of the checkpoint at `restoration_path`, in place."""
    restoration_network = checkpoint.load_checkpoint(restoration_path)
    if restoration_network.config != network.config:
        raise SvsrError(
            f"{restoration_path} differs from its model in architecture or scales; "
            "train it with that model as --start, and without --set or --scale."
        )
    for parameter, restoration_parameter in zip(network.parameters(), restoration_network.parameters(), strict=True):
        parameter.lerp_(restoration_parameter, fraction)
