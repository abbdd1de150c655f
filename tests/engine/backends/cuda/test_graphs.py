"""CUDA graph capture and the graph cache. The logic runs on a CPU with stubs, and again on a GPU."""

import gc
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest
import torch
import vapoursynth as vs
from helpers import core, frames_to_clips, make_panning_frames, upscale_frames

from vs_svsr.cuda_graphs import capture_graph
from vs_svsr.engine import devices, engine
from vs_svsr.engine.backends.base import Backend
from vs_svsr.engine.backends.cuda.graphs import GraphCache, GraphedFlowEstimator, run_graphed
from vs_svsr.engine.engine import Engine
from vs_svsr.networks.flow import FlowEstimator

CUDA = torch.device("cuda:0")


class GraphedBackend(Backend):
    def optimize_module(self, module, dtype):
        if isinstance(module, FlowEstimator):
            return GraphedFlowEstimator(module)
        return super().optimize_module(module, dtype)


@pytest.fixture
def graphed_backend(use_backend):
    backend = GraphedBackend(torch.device("cpu"))
    use_backend(backend)
    return backend


@pytest.fixture
def stub_capture(monkeypatch):
    """Install a context manager in place of `torch.cuda.graph`."""

    def install(context):
        monkeypatch.setattr(torch.cuda, "CUDAGraph", mock.Mock)
        monkeypatch.setattr(torch.cuda, "current_stream", mock.Mock)
        monkeypatch.setattr(torch.cuda, "graph", contextmanager(context))

    return install


def test_only_one_thread_captures_at_a_time(stub_capture):
    capturing_threads, overlap_counts = set(), []

    def capture(*_, **__):
        capturing_threads.add(threading.get_ident())
        time.sleep(0.01)
        overlap_counts.append(len(capturing_threads))
        yield
        capturing_threads.remove(threading.get_ident())

    stub_capture(capture)
    with ThreadPoolExecutor(4) as executor:
        assert all(executor.map(lambda _: capture_graph(torch.neg, [torch.ones(1)]), range(8)))
    assert overlap_counts == [1] * 8


def test_failed_capture_runs_eagerly_and_is_not_retried(stub_capture, graphed_backend):
    attempts = []

    def capture(*_, **__):
        attempts.append(1)
        yield
        raise RuntimeError("CUDA error: operation failed due to a previous error during capture")

    frames = make_panning_frames(size=(32, 24), step=(1, 1))
    with mock.patch("vs_svsr.engine.backends.cuda.graphs.run_graphed", lambda function, *inputs: function(*inputs)):
        expected = upscale_frames(frames, model="fast")
    stub_capture(capture)
    assert np.array_equal(upscale_frames(frames, model="fast"), expected)
    assert len(attempts) == 2  # the pyramid and the flow estimator, each called five times


def test_graphs_are_released_with_their_clip_while_the_network_lives(stub_graphs, graphed_backend):
    eyes = frames_to_clips(make_panning_frames(size=(32, 24), step=(1, 1)))
    kept, dropped = (core.svsr.TransSVSR(*eyes, 2, "fast")[0] for _ in range(2))
    dropped.get_frame(2)
    assert len(stub_graphs) == 2
    del dropped
    graphed_backend.submit(lambda: None).result()
    gc.collect()
    assert len(stub_graphs) == 0
    assert kept.get_frame(2).width == 64


def test_out_of_memory_releases_graphs_before_it_shrinks_strips(stub_graphs, graphed_backend, monkeypatch):
    frames = make_panning_frames(size=(24, 96), step=(1, 1))
    infer = Engine._infer_frame
    tiles = []
    expected = upscale_frames(frames, model="fast")
    gc.collect()

    def infer_without_graph_memory(self, *arguments):
        tiles.append(self.plan.tile)
        if any(self.graph_cache.graphs.values()):
            raise torch.OutOfMemoryError
        return infer(self, *arguments)

    monkeypatch.setattr(Engine, "_infer_frame", infer_without_graph_memory)
    clip = core.svsr.TransSVSR(*frames_to_clips(frames), model="fast")[0]
    assert np.array_equal(clip.get_frame(2), expected[0])
    assert (tiles, len(stub_graphs)) == ([96, 96], 0)


@pytest.mark.needs_cuda
def test_device_synchronization_during_capture_falls_back_to_eager():
    def double_and_interrupt(x):
        if torch.cuda.is_current_stream_capturing():
            with ThreadPoolExecutor(1) as executor:
                executor.submit(torch.cuda.synchronize).exception()
        return [2 * x]

    x, cache = torch.ones(4, device=CUDA), GraphCache()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()), cache.activate():
        assert run_graphed(double_and_interrupt, x)[0].tolist() == [2] * 4
        assert run_graphed(lambda x: [3 * x], x)[0].tolist() == [3] * 4
    assert [graph is not None for graph in cache.graphs.values()] == [False, True]


@pytest.mark.needs_cuda
def test_gpu_memory_is_released_with_the_clip():
    def get_reserved_bytes():
        engine.get_backend(CUDA).submit(lambda: None).result()
        gc.collect()
        devices.release_cached_memory(CUDA)
        return torch.cuda.memory_reserved()

    kept = core.svsr.TransSVSR(*frames_to_clips(make_panning_frames()), 2, "default", "cuda")[0]
    kept.get_frame(2)
    baseline = get_reserved_bytes()
    large = core.std.BlankClip(None, 960, 540, vs.YUV420P8, 5)
    dropped = core.svsr.TransSVSR(large, large, 2, "default", "cuda")[0]
    dropped.get_frame(2)
    assert get_reserved_bytes() > baseline + 5e8
    del dropped
    assert get_reserved_bytes() < baseline + 5e7
