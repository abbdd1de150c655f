"""`--compile`: fused kernels for the network's submodules, and one CUDA graph for each batch shape."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from vs_svsr.cuda_graphs import CapturedGraph, capture_graph
from vs_svsr.networks.attention import Attention
from vs_svsr.networks.flow import FlowEstimator
from vs_svsr.networks.layers import ResidualBlock
from vs_svsr.networks.swin import RSTB
from vs_svsr.training.data.batch import Batch

type StepResult = tuple[Tensor, list[Tensor | None]]
"""The mean squared error, and each parameter's gradient."""


def compile_submodules(network: nn.Module) -> None:
    """Compile the repeated submodules of `network` in place.

    They are identical at every scale and depth, so they compile much faster than the complete network would.
    """
    for module in network.modules():
        if isinstance(module, Attention | ResidualBlock | FlowEstimator | RSTB):
            module.compile(dynamic=False)


class CudaGraphStep:
    """A forward and backward pass as a CUDA graph. In eager mode, launching its kernels costs more than running them.

    `forward_backward` must accumulate a batch's gradients in `network`, and return its mean squared error.
    """

    def __init__(self, forward_backward: Callable[[Batch], Tensor], network: nn.Module) -> None:
        self.forward_backward = forward_backward
        self.network = network
        self.capture_stream = torch.cuda.Stream()
        self.memory_pool = torch.cuda.graph_pool_handle()
        self.graphs: dict[tuple[torch.Size, ...], CapturedGraph[StepResult] | None] = {}

    def __call__(self, batch: Batch) -> Tensor:
        """Set the gradients for `batch`, without accumulating, and return its mean squared error.

        The next call overwrites the gradients and the returned tensor.
        """
        shapes = tuple(tensor.shape for tensor in batch)
        if shapes not in self.graphs:
            self.capture_stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.capture_stream):
                self.graphs[shapes] = capture_graph(self._compute_gradients, list(batch), self.memory_pool)
            torch.cuda.current_stream().wait_stream(self.capture_stream)
        graph = self.graphs[shapes]
        mse, gradients = self._compute_gradients(*batch) if graph is None else graph.replay(list(batch))
        for parameter, gradient in zip(self.network.parameters(), gradients, strict=True):
            parameter.grad = gradient
        return mse

    def _compute_gradients(self, *tensors: Tensor) -> StepResult:
        self.network.zero_grad()
        mse = self.forward_backward(Batch(*tensors))
        return mse, [parameter.grad for parameter in self.network.parameters()]
