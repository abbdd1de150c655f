"""CUDA graph capture, for inference and for training."""

import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

log = logging.getLogger("vs_svsr")

CAPTURE_LOCK = threading.Lock()
"""torch allows one capture at a time in a process. Hold this lock for any device-wide call, which would break one."""


@dataclass(frozen=True)
class CapturedGraph[T]:
    """A graph with the tensors that it reads and writes. Its memory pool is released with this object."""

    graph: torch.cuda.CUDAGraph
    static_inputs: list[Tensor]
    static_output: T

    def replay(self, inputs: Sequence[Tensor]) -> T:
        """Run the graph on `inputs`. The next replay overwrites the result."""
        torch._foreach_copy_(self.static_inputs, list(inputs))
        self.graph.replay()
        return self.static_output


def capture_graph[T](function: Callable[..., T], inputs: Sequence[Tensor], pool: Any = None) -> CapturedGraph[T] | None:
    """Capture `function(*inputs)` on the current stream, which must not be the default stream.

    Returns None if the capture fails, as it does when another library synchronizes the device meanwhile or memory is
    short. The caller then runs `function` eagerly. Graphs with the same `pool` handle share their memory.
    """
    static_inputs = [tensor.clone() for tensor in inputs]
    function(*static_inputs)  # compiling kernels and selecting cuDNN's algorithms are not allowed during a capture
    with CAPTURE_LOCK:
        graph = torch.cuda.CUDAGraph()
        try:
            with torch.cuda.graph(graph, pool, torch.cuda.current_stream(), capture_error_mode="thread_local"):
                return CapturedGraph(graph, static_inputs, function(*static_inputs))
        except RuntimeError as error:
            log.info("CUDA graph capture failed, so execution is eager: %s", error)
            return None
