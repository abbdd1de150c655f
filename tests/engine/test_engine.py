"""The engine behind the filters: reuse of work, seeking, concurrency and object lifetimes."""

import gc
import random
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
import torch
from helpers import core, get_samples, make_lr_clips

from vs_svsr.engine.backends.cpu.backend import CpuBackend
from vs_svsr.engine.engine import Engine
from vs_svsr.engine.models import resolve_model_path
from vs_svsr.networks.flow import FlowEstimator


def upscale_pan(length):
    return core.svsr.TransSVSR(*make_lr_clips(length=length, step=(2, 1)), 2, "fast")


@pytest.mark.parametrize("swap", [False, True])
def test_sequential_playback_encodes_and_infers_each_frame_once(many_core_threads, call_counts, swap):
    assert len(list(core.svsr.Join(*upscale_pan(60), swap=swap).frames())) == 60
    assert call_counts == {"encode": 60, "infer": 60}


def test_fast_model_estimates_flow_only_to_the_next_frame_and_the_other_eye(many_core_threads, monkeypatch):
    batch_sizes = []
    forward = FlowEstimator.forward

    def record_batch_size(self, center_pyramid, *arguments):
        batch_sizes.append(len(center_pyramid[0]))
        return forward(self, center_pyramid, *arguments)

    monkeypatch.setattr(FlowEstimator, "forward", record_batch_size)
    list(upscale_pan(20)[0].frames())
    assert batch_sizes == [2] * (19 + 20)


def test_reading_one_eye_after_the_other_does_not_infer_twice(call_counts):
    left, right = upscale_pan(25)
    list(right.frames())
    list(left.frames())
    assert call_counts["infer"] == 25


def test_seek_encodes_one_window(call_counts):
    _, right = upscale_pan(40)
    right.get_frame(20)
    right.get_frame(25)
    assert call_counts == {"encode": 10, "infer": 2}


def test_random_seeks_from_many_threads_are_bit_exact(many_core_threads):
    expected = [[get_samples(eye, n) for n in range(30)] for eye in upscale_pan(30)]
    eyes = upscale_pan(30)
    requests = [(eye, n) for eye in (0, 1) for n in range(30)] * 2
    random.Random(0).shuffle(requests)
    with ThreadPoolExecutor(16) as executor:
        futures = [executor.submit(get_samples, eyes[eye], n) for eye, n in requests]
    for (eye, n), future in zip(requests, futures, strict=True):
        assert np.array_equal(future.result(), expected[eye][n])


def test_parallel_workers_are_bit_exact_and_share_features(many_core_threads, call_counts, use_backend, monkeypatch):
    expected = [np.array(frame[0]) for frame in upscale_pan(20)[0].frames()]
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    backend = CpuBackend(torch.device("cpu"))
    use_backend(backend)
    call_counts.clear()
    assert np.array_equal([frame[0] for frame in upscale_pan(20)[0].frames(close=False)], expected)
    assert len(backend.parallel_executor._threads) == 3
    assert call_counts["encode"] == 20


def test_output_does_not_depend_on_the_frame_number():
    left, right = make_lr_clips(length=12)
    untrimmed, _ = core.svsr.TransSVSR(left, right, 2, "fast")
    trimmed, _ = core.svsr.TransSVSR(left[3:], right[3:], 2, "fast")
    assert np.array_equal(get_samples(untrimmed, 7), get_samples(trimmed, 4))


def test_filters_can_be_chained(many_core_threads):
    def build_chain():
        return core.svsr.SwiniPASSR(*core.svsr.TransSVSR(*upscale_pan(8), 2, "fast"), 2)[1]

    sequential_frames = [np.array(frame[0]) for frame in build_chain().frames()]
    assert np.array_equal(sequential_frames[5], build_chain().get_frame(5)[0])


def test_source_error_affects_only_the_windows_that_read_that_frame(many_core_threads):
    left, right = make_lr_clips(length=20)

    def fail_at_frame_10(n, f):
        if n == 10:
            raise OSError("bad sector")
        return f

    actual, _ = core.svsr.TransSVSR(left.std.ModifyFrame(left, fail_at_frame_10), right, 2, "fast")
    expected, _ = core.svsr.TransSVSR(left, right, 2, "fast")
    futures = [actual.get_frame_async(n) for n in range(20)]
    for n, future in enumerate(futures):
        if abs(n - 10) <= 3:
            assert "bad sector" in str(future.exception(60))
        else:
            assert np.array_equal(future.result(60)[0], expected.get_frame(n)[0])


def test_memory_use_does_not_grow_over_a_long_clip():
    eyes = [eye * 100 for eye in make_lr_clips(length=6, size=(64, 48))]
    _, right = core.svsr.TransSVSR(*eyes, 2, "fast")
    resident_bytes = {n: psutil.Process().memory_info().rss for n, _ in enumerate(right.frames()) if n in (200, 599)}
    assert resident_bytes[599] - resident_bytes[200] < 8e6


def test_engines_share_a_network_and_are_freed_with_their_clips(monkeypatch, tmp_path):
    path = tmp_path / "private.safetensors"
    path.write_bytes(resolve_model_path("fast", "TransSVSR").read_bytes())
    engines = []
    submit = Engine.submit

    def record_engine(self, *arguments, **options):
        engines.append(self)
        return submit(self, *arguments, **options)

    monkeypatch.setattr(Engine, "submit", record_engine)
    clips = [core.svsr.TransSVSR(*make_lr_clips(), scale, str(path))[0] for scale in (2, 4)]
    assert [clip.get_frame(0).width for clip in clips] == [96, 192]
    assert engines[0].members[0].network is engines[1].members[0].network
    references = [weakref.ref(instance) for instance in (*engines, engines[0].members[0].network)]
    engines[0].backend.submit(lambda: None).result()
    clips.clear()
    engines.clear()
    gc.collect()
    assert [reference() for reference in references] == [None] * 3
