"""Compiles the kernels of kernels.cu, and launches them with arguments that are matched by name."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from vs_svsr.engine.resampling import Taps
from vs_svsr.geometry import ceil_div
from vs_svsr.networks import attention

SOURCE_PATH = Path(__file__).with_name("kernels.cu")
THREADS_PER_BLOCK = 256


@dataclass(frozen=True)
class KernelConfig:
    """The compile-time constants of kernels.cu."""

    sample_dtype: torch.dtype = torch.uint8
    """Of a frame's planes."""
    feature_dtype: torch.dtype = torch.float16
    channels: int = 64
    scale: int = 4

    def get_compiler_flags(self) -> tuple[str, ...]:
        """Return the -D flags for these constants, and for those that the kernels share with `Attention`."""
        macros = {
            "SAMPLE": str(self.sample_dtype).removeprefix("torch."),
            "FEATURE": str(self.feature_dtype).removeprefix("torch."),
            "CHANNELS": self.channels,
            "SCALE": self.scale,
            "VIEW_COUNT": attention.VIEW_COUNT,
            "HEAD_COUNT": attention.HEAD_COUNT,
            "NORM_EPSILON": attention.NORM_EPSILON,
            "LOG_NORM_OFFSET": attention.LOG_NORM_OFFSET,
            "MAX_LOGIT": attention.MAX_LOGIT,
        }
        return tuple(f"-D{name}={value}" for name, value in macros.items())


class KernelView(NamedTuple):
    """One view of a VIEWS parameter, with the fields of the struct `View` in kernels.cu."""

    flow: Tensor
    features: Tensor
    features_top: int
    features_height: int
    swap_eyes: bool


CArgument = Tensor | int | float
"""A contiguous tensor is passed as a pointer, an int or a bool as int32, and a float as fp32."""
KernelArgument = CArgument | Taps | list[KernelView]


@cache
def parse_kernel_signatures() -> dict[str, list[str]]:
    """Return each kernel's parameter names, in order. A TAPS or VIEWS macro counts as one parameter."""
    declarations = re.findall(r"^KERNEL\((\w+),(.*?)\) \{$", SOURCE_PATH.read_text("utf-8"), re.MULTILINE | re.DOTALL)
    return {name: re.findall(r"(\w+)\)?(?:,|$)", parameters) for name, parameters in declarations}


def _expand_argument(argument: KernelArgument) -> Iterator[CArgument]:
    """Yield the C arguments of one parameter, in the order of the TAPS and VIEWS macros."""
    if isinstance(argument, Taps):
        yield from (argument.index, argument.weight, argument.index.shape[1])
    elif isinstance(argument, list):
        for view in argument:
            yield from view
    else:
        yield argument


def get_data_pointer(tensor: Tensor) -> int:
    """Return the address of `tensor`, which must be contiguous."""
    assert tensor.is_contiguous()
    return tensor.data_ptr()


class KernelLauncher(ABC):
    """Runs the kernels. The tests implement it with a C compiler, so that they need no GPU."""

    def launch(self, name: str, config: KernelConfig, item_count: int, /, **arguments: KernelArgument) -> None:
        """Run the kernel `name` on `item_count` items. `arguments` must have exactly its parameters' names."""
        parameters = parse_kernel_signatures()[name]
        if arguments.keys() != set(parameters):
            raise TypeError(f"kernel {name} takes {parameters}, but got {list(arguments)}")
        c_arguments = [value for parameter in parameters for value in _expand_argument(arguments[parameter])]
        self.call_kernel(name, config, item_count, c_arguments)

    @abstractmethod
    def call_kernel(self, name: str, config: KernelConfig, item_count: int, arguments: Sequence[CArgument]) -> None:
        """Compile the kernel `name` for `config` if necessary, and call it with `arguments` in declaration order."""


@cache
def _compile_with_cupy(name: str, config: KernelConfig, _device_index: int) -> Any:
    import cupy

    instance = f"{name}<>"
    module = cupy.RawModule(
        code=SOURCE_PATH.read_text("utf-8"), options=config.get_compiler_flags(), name_expressions=[instance]
    )
    return module.get_function(instance)


def _convert_for_cupy(argument: CArgument) -> Any:
    if isinstance(argument, Tensor):
        return np.uintp(get_data_pointer(argument))
    return np.int32(argument) if isinstance(argument, int) else np.float32(argument)


class CupyLauncher(KernelLauncher):
    """Runs the kernels on a GPU, directly on torch's memory."""

    def call_kernel(self, name: str, config: KernelConfig, item_count: int, arguments: Sequence[CArgument]) -> None:
        """Queue the kernel on torch's current stream, with one thread per item."""
        import cupy

        # CuPy has its own current stream, on which a kernel would race with torch's operators.
        stream = torch.cuda.current_stream()
        with cupy.cuda.Device(stream.device_index), cupy.cuda.Stream.from_external(stream):
            kernel = _compile_with_cupy(name, config, stream.device_index)
            block_count = ceil_div(item_count, THREADS_PER_BLOCK)
            kernel((block_count,), (THREADS_PER_BLOCK,), (np.int64(item_count), *map(_convert_for_cupy, arguments)))
