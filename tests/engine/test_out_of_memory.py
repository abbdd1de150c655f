"""The engine's recovery from out-of-memory errors."""

import gc

import numpy as np
import pytest
import torch
import vapoursynth as vs
from helpers import (
    compute_psnr,
    core,
    frames_to_clips,
    get_samples,
    make_panning_frames,
    make_stereo_frames,
    pack_side_by_side,
    read_video,
    upscale_frames,
    write_video,
)

from vs_svsr.engine import devices
from vs_svsr.engine.engine import Engine

CUDA = torch.device("cuda:0")


def limit_tile(monkeypatch, max_tile, error):
    infer = Engine._infer_frame

    def infer_within_limit(self, *arguments):
        if self.plan.tile > max_tile:
            raise error
        return infer(self, *arguments)

    monkeypatch.setattr(Engine, "_infer_frame", infer_within_limit)


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError(),
        MemoryError(),
        RuntimeError("MPS backend out of memory (MPS allocated: 8.9 GB, other allocations: 1 MB, max allowed: 9 GB)."),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"),
        RuntimeError("CUDA_ERROR_OUT_OF_MEMORY: out of memory"),
        RuntimeError("could not create a primitive"),
    ],
    ids=repr,
)
def test_each_librarys_out_of_memory_error_shrinks_strips(monkeypatch, error):
    frames = make_panning_frames(size=(24, 96))
    expected = upscale_frames(frames, tile=24, model="fast")
    limit_tile(monkeypatch, 24, error)
    assert np.array_equal(upscale_frames(frames, model="fast"), expected)


@pytest.mark.parametrize(
    ("error", "expected_message"),
    [
        (torch.OutOfMemoryError(), "ran out of memory with strips of 16 rows"),
        (RuntimeError("bad shape"), "bad shape"),
        (RuntimeError("could not create a primitive descriptor for a convolution"), "primitive descriptor"),
    ],
)
def test_errors_that_strips_cannot_fix_are_reported(monkeypatch, error, expected_message):
    limit_tile(monkeypatch, 0, error)
    with pytest.raises(vs.Error, match=expected_message):
        upscale_frames(make_panning_frames(size=(24, 96)), model="fast")


@pytest.mark.parametrize("options", [[], ["--tile", 96]])
def test_job_shrinks_its_strips_and_finishes(svsr, tmp_path, monkeypatch, options):
    source = write_video(tmp_path / "in.mkv", pack_side_by_side(make_stereo_frames(4, (24, 96))), mode="left_right")
    settings = "--model", "fast", "--encoder", "ffv1", "--segment", 2
    svsr("upscale", source, tmp_path / "expected.mkv", *settings, "--tile", 24)
    limit_tile(monkeypatch, 24, torch.OutOfMemoryError())
    svsr("upscale", source, tmp_path / "actual.mkv", *settings, *options)
    assert np.array_equal(read_video(tmp_path / "actual.mkv")[0], read_video(tmp_path / "expected.mkv")[0])


@pytest.mark.needs_cuda
def test_strips_shrink_when_gpu_memory_is_taken_after_planning(caplog):
    eyes = [eye.resize.Bicubic(960, 540) for eye in frames_to_clips(make_panning_frames(), vs.YUV420P8)]
    expected = get_samples(core.svsr.TransSVSR(*eyes, 2, "default", "cuda")[0], 2)
    clip = core.svsr.TransSVSR(*eyes, 2, "default", "cuda", tile=540)[0]
    gc.collect()
    devices.release_cached_memory(CUDA)
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 1.3e9) / torch.cuda.mem_get_info()[1])
    try:
        assert compute_psnr(get_samples(clip, 2), expected) > 55
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert "ran out of memory; continuing" in caplog.text
