"""The generic backend, in plain torch. MPS uses it directly, and the CPU and CUDA backends override parts of it."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from vs_svsr.engine import color
from vs_svsr.engine.frame import ColorFormat
from vs_svsr.networks.layers import to_channels_last

HostPlanes = Sequence[NDArray[Any]]


class Backend:
    """The worker threads of one device, and its implementation of the engine's steps."""

    worker_count = 1
    """The number of pairs that it can infer concurrently."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        # Dedicated threads serialize all filters on the device, and isolate torch's thread-local state.
        self.serial_executor = ThreadPoolExecutor(1, f"svsr-{device}")
        self.parallel_executor = self.serial_executor

    def submit[T](self, task: Callable[[], T], *, parallel: bool = False) -> Future[T]:
        """Run `task` in inference mode on a worker thread. With `parallel`, other tasks may run concurrently."""
        # The task's frames must be released before its future completes, since the core may be freed right after.
        pending_tasks = [task]

        def run_task() -> T:
            with torch.inference_mode(), self.use_stream():
                return pending_tasks.pop()()

        executor = self.parallel_executor if parallel else self.serial_executor
        return executor.submit(run_task)

    def use_stream(self) -> AbstractContextManager[object]:
        """Return a context in which operators run on this backend's stream, if it has one."""
        return nullcontext()

    def enforce_precision(self, dtype: torch.dtype) -> AbstractContextManager[object]:
        """Return a context in which torch's global flags cannot lower the precision below `dtype`."""
        return nullcontext()

    def prepare_network[M: nn.Module](self, network: M, dtype: torch.dtype) -> M:
        """Move `network` to the device in `dtype` and optimize its submodules, in place. It can then only infer."""
        network = to_channels_last(network.requires_grad_(False).to(self.device, dtype))
        self.optimize_module(network, dtype)
        return network

    def optimize_module(self, module: nn.Module, dtype: torch.dtype) -> nn.Module:
        """Return a faster equivalent of `module` for this device, or else `module` with its children optimized."""
        for name, child in list(module.named_children()):
            setattr(module, name, self.optimize_module(child, dtype))
        return module

    def upload_planes(self, planes: HostPlanes) -> list[Tensor]:
        """Copy `planes` to contiguous tensors of the same dtype on the device."""
        return [torch.tensor(plane, device=self.device) for plane in planes]

    def convert_to_rgb(self, planes: Sequence[Tensor], color_format: ColorFormat, rgb: Tensor) -> None:
        """Convert the uploaded `planes` into the fp32 tensor `rgb`, (3, h, w)."""
        color.convert_to_rgb(planes, color_format, rgb)

    def allocate_output_planes(self, targets: HostPlanes) -> list[Tensor]:
        """Return uninitialized device planes with the shapes and dtypes of `targets`."""
        return [torch.empty_like(torch.from_numpy(target), device=self.device) for target in targets]

    def write_output_strip(self, strip: color.Strip, color_format: ColorFormat, planes: Sequence[Tensor]) -> None:
        """Convert `strip` to `color_format`, and write it to its rows of the output `planes`."""
        color.write_output_strip(strip, color_format, planes)

    def start_download(self, planes: Sequence[Tensor], targets: HostPlanes) -> Callable[[], None]:
        """Start to copy the output `planes` to `targets`. The returned function completes the copy, on any thread."""
        for plane, target in zip(planes, targets, strict=True):
            torch.from_numpy(target).copy_(plane)
        return lambda: None
