"""Checkpoints: one .safetensors file with a network's fp16 weights, and its config as metadata (docs/formats.md)."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor
from torch.overrides import TorchFunctionMode

from vs_svsr.errors import SvsrError
from vs_svsr.files import write_atomically
from vs_svsr.networks import migrations, streaming, swinipassr, trans_svsr
from vs_svsr.networks.base import Network
from vs_svsr.networks.config import NetworkConfig

FORMAT_VERSION = 4


@dataclass(frozen=True)
class Architecture:
    """A network class, and how checkpoints identify and describe it."""

    name: str
    network_class: Callable[[Any], Network]
    config_class: type[NetworkConfig]
    stored_fields: tuple[str, ...]
    """The keys of the `config` metadata. They are listed so that renaming a field cannot change the format."""


ARCHITECTURES = (
    Architecture(
        "trans-svsr-streaming",
        streaming.StreamingTransSVSR,
        streaming.StreamingConfig,
        ("width", "flow_width", "encoder_blocks", "reconstruction_blocks", "chained", "apart", "blocks_apart"),
    ),
    Architecture(
        "trans-svsr",
        trans_svsr.PaperTransSVSR,
        trans_svsr.TransSVSRConfig,
        ("width", "layers", "decoder", "neighbours", "transformer", "pam", "reconstruction", "flow_feed_forward"),
    ),
    Architecture(
        "swinipassr",
        swinipassr.SwiniPASSR,
        swinipassr.SwiniPASSRConfig,
        ("width", "groups", "layers", "heads", "window", "upsampler_width", "reach", "wary", "stereo"),
    ),
)
PRESETS: dict[str, NetworkConfig] = {**streaming.PRESETS, **trans_svsr.PRESETS, **swinipassr.PRESETS}


def _get_architecture(config: NetworkConfig) -> Architecture:
    return next(architecture for architecture in ARCHITECTURES if isinstance(config, architecture.config_class))


def build_network(config: NetworkConfig) -> Network:
    """Return the network that `config` describes, with random initial weights."""
    return _get_architecture(config).network_class(config)


class _MetaParameters(TorchFunctionMode):
    """Creates parameters on the meta device, and skips their initialization. Constant buffers stay on the CPU.

    `torch.device("meta")` would run operators on meta tensors, which imports torch.compile and takes seconds.
    """

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if function is torch.empty:
            return torch.empty(*args, **{**kwargs, "device": "meta"})
        tensor = args[0] if args else kwargs.get("tensor")  # `nn.init` passes it by keyword
        is_in_place = function.__name__.endswith("_") and not function.__name__.endswith("__")
        if is_in_place and isinstance(tensor, Tensor) and tensor.is_meta:
            return tensor
        return function(*args, **kwargs)


def compute_weight_shapes(config: NetworkConfig) -> dict[str, torch.Size]:
    """Return the shape of each tensor in the `state_dict` of the network for `config`, without allocating weights."""
    with _MetaParameters():
        network = build_network(config)
    return {name: tensor.shape for name, tensor in network.state_dict().items()}


def compute_checksum(weights: dict[str, Tensor]) -> str:
    """Return the hex SHA-256 of the bytes of `weights`, sorted by name. safetensors itself detects no corruption."""
    digest = hashlib.sha256()
    for name in sorted(weights):
        digest.update(weights[name].contiguous().numpy().tobytes())
    return digest.hexdigest()


def build_metadata(config: NetworkConfig, weights: dict[str, Tensor]) -> dict[str, str]:
    """Return the safetensors metadata for a checkpoint that stores `weights`."""
    architecture = _get_architecture(config)
    stored_config = {name: getattr(config, name) for name in architecture.stored_fields}
    stored_config |= migrations.RETIRED_FIELDS.get(architecture.name, {})
    return {
        "format": str(FORMAT_VERSION),
        "network": architecture.name,
        "scales": json.dumps(config.scales),
        "config": json.dumps(stored_config),
        "sha256": compute_checksum(weights),
    }


def save_checkpoint(network: Network, path: Path) -> None:
    """Write `network` to `path` atomically, with its weights rounded to fp16."""
    weights = {
        name: (tensor.half() if tensor.is_floating_point() else tensor).contiguous().cpu()
        for name, tensor in network.state_dict().items()
    }
    with write_atomically(path) as partial_path:
        partial_path.write_bytes(safetensors.torch.save(weights, build_metadata(network.config, weights)))


def load_checkpoint(path: Path) -> Network:
    """Return the network stored at `path`, in fp32 on the CPU, in evaluation mode.

    Raises `SvsrError` if the file is corrupt, is not a checkpoint, has a later format version, or has a config outside
    the limits. The network is allocated only after all of these checks.
    """
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            config = _parse_config(metadata, path)
            weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        _verify_weights(weights, metadata["sha256"])
        weights = migrations.migrate_weights(weights)
        _verify_shapes(weights, config)
        with torch.random.fork_rng(devices=[]):  # initialization must not advance the caller's generator
            network = build_network(config)
        network.load_state_dict(weights)
    except SvsrError:
        raise
    except (OSError, SafetensorError, KeyError, TypeError, ValueError, RuntimeError, ArithmeticError) as error:
        raise SvsrError(
            f"{path} is corrupt or is not a vs-svsr checkpoint; copy it again, or create one with `svsr train`."
        ) from error
    return network.eval()


def _parse_config(metadata: dict[str, str], path: Path) -> NetworkConfig:
    version = int(metadata["format"])
    if version > FORMAT_VERSION:
        raise SvsrError(
            f"{path} has checkpoint format {version}, but this release reads formats up to {FORMAT_VERSION}; "
            "upgrade vs-svsr to open it."
        )
    architecture = {architecture.name: architecture for architecture in ARCHITECTURES}[metadata["network"]]
    fields = migrations.migrate_config(architecture.name, json.loads(metadata["config"]))
    fields["scales"] = json.loads(metadata["scales"])
    for name, value in fields.items():
        if isinstance(value, list):
            fields[name] = tuple(value)
    try:
        return architecture.config_class(**fields)
    except SvsrError as error:
        raise SvsrError(f"{path} has an unsupported config: {error}") from error


def _verify_weights(weights: dict[str, Tensor], expected_checksum: str) -> None:
    if compute_checksum(weights) != expected_checksum:
        raise ValueError("the weights do not match the stored checksum")
    if not all(tensor.isfinite().all() for tensor in weights.values()):
        raise ValueError("the weights contain NaN or infinity")


def _verify_shapes(weights: dict[str, Tensor], config: NetworkConfig) -> None:
    if {name: tensor.shape for name, tensor in weights.items()} != compute_weight_shapes(config):
        raise ValueError("the tensors' names or shapes do not match the config")
