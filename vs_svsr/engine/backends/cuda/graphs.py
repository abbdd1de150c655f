"""Flow estimation as CUDA graphs. A pyramid is hundreds of small kernels, so launch overhead dominates it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor, nn

from vs_svsr.cuda_graphs import CapturedGraph, capture_graph
from vs_svsr.networks.attention import VIEW_COUNT
from vs_svsr.networks.flow import FlowEstimator

TensorFunction = Callable[..., list[Tensor]]


class GraphCache:
    """One clip's graphs, by function and input shape. Clips share networks, so a network must not own graph memory."""

    def __init__(self) -> None:
        self.is_enabled = True
        self.graphs: dict[object, CapturedGraph[list[Tensor]] | None] = {}

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Make this the cache that `run_graphed` uses on the calling thread."""
        token = _active_cache.set(self)
        try:
            yield
        finally:
            _active_cache.reset(token)

    def disable(self) -> None:
        """Release every graph, and capture no more."""
        self.is_enabled = False
        self.graphs.clear()


_active_cache: ContextVar[GraphCache | None] = ContextVar("active_graph_cache", default=None)


def run_graphed(function: TensorFunction, *inputs: Tensor) -> list[Tensor]:
    """Call `function` through a graph of the active cache, or else eagerly. The next call may overwrite the result."""
    cache = _active_cache.get()
    if cache is None or not cache.is_enabled:
        return function(*inputs)
    key = function, inputs[-1].shape
    if key not in cache.graphs:
        # A capture creates tensors that torch's generator keeps. As inference tensors, they would break other graphs.
        with torch.inference_mode(False), torch.no_grad():
            cache.graphs[key] = capture_graph(function, inputs)
    graph = cache.graphs[key]
    return function(*inputs) if graph is None else graph.replay(inputs)


class GraphedFlowEstimator(nn.Module):
    """Wraps `estimator`, and runs its pyramid construction and its estimation as CUDA graphs."""

    def __init__(self, estimator: FlowEstimator) -> None:
        super().__init__()
        self.estimator = estimator
        self.compose_flows = estimator.compose_flows
        self.invert_flow = estimator.invert_flow

    def build_pyramid(self, rgb: Tensor) -> list[Tensor]:
        """Return the luma pyramid of `rgb`, (n, 3, h, w), copied out of the graph's memory."""
        return [level.clone() for level in run_graphed(self.estimator.build_pyramid, rgb)]

    def forward(
        self, center_pyramid: list[Tensor], other_pyramid: list[Tensor], tile: int | None = None
    ) -> list[Tensor]:
        """Return the flow at each level. The next call may overwrite the result."""
        # Strips mean that memory is short, and other batch sizes occur only at the ends of a shot.
        if tile is None and len(center_pyramid[0]) in (2, 2 * VIEW_COUNT):
            return run_graphed(self._estimate_flows, *center_pyramid, *other_pyramid)
        flows: list[Tensor] = self.estimator(center_pyramid, other_pyramid, tile)
        return flows

    def _estimate_flows(self, *levels: Tensor) -> list[Tensor]:
        level_count = len(levels) // 2
        flows: list[Tensor] = self.estimator(levels[:level_count], levels[level_count:])
        return flows
