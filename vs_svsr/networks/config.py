"""The base class of the networks' hyperparameters, and their validation."""

import json
from dataclasses import dataclass, field, fields
from typing import Any

from vs_svsr.errors import SvsrError

MAX_SCALE = 8
MAX_LIST_LENGTH = 16


def limit_field[T](default: T, minimum: int, maximum: int, *, allow_empty: bool = False) -> T:
    """Declare a config field whose integer, or each of whose integers, must be in `minimum`..`maximum` inclusive."""
    return field(default=default, metadata={"limits": (minimum, maximum), "allow_empty": allow_empty})


def _is_integer_in_range(value: object, minimum: int, maximum: int) -> bool:
    return type(value) is int and minimum <= value <= maximum


def _check_field(name: str, value: Any, default: Any, limits: tuple[int, int], allow_empty: bool) -> None:
    minimum, maximum = limits
    if isinstance(default, tuple):
        min_length = 0 if allow_empty else 1
        requirement = f"a list of {min_length} to {MAX_LIST_LENGTH} integers from {minimum} to {maximum}"
        is_valid = (
            isinstance(value, tuple)
            and min_length <= len(value) <= MAX_LIST_LENGTH
            and all(_is_integer_in_range(item, minimum, maximum) for item in value)
        )
    else:
        requirement = f"an integer from {minimum} to {maximum}"
        is_valid = _is_integer_in_range(value, minimum, maximum)
    if not is_valid:
        raise SvsrError(f"{name}={json.dumps(value)} is invalid; it must be {requirement}.")


@dataclass(frozen=True, kw_only=True)
class NetworkConfig:
    """A network's hyperparameters. Field names are public: checkpoints store them, and `--set` takes them.

    Construction raises `SvsrError` if a field is outside its limits, which docs/formats.md lists.
    """

    scales: tuple[int, ...]
    """The upscaling factors that have an output head."""

    def __post_init__(self) -> None:
        for config_field in fields(self):
            if config_field.metadata:
                value = getattr(self, config_field.name)
                _check_field(config_field.name, value, config_field.default, **config_field.metadata)
