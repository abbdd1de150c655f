import numpy as np
import pytest
import torch
import vapoursynth as vs
from helpers import core

from vs_svsr.engine import devices
from vs_svsr.engine.memory_plan import MAX_HALO_ROWS, MemoryPlan, plan_memory
from vs_svsr.geometry import Size
from vs_svsr.networks import checkpoint

FULL_HD = Size(1920, 1080)


def plan_for_gpu(preset, size, free_bytes, tile=None):
    network = checkpoint.build_network(checkpoint.PRESETS[preset])
    return plan_memory(
        [network], size, 2, device=torch.device("cuda"), dtype=torch.float16, free_bytes=free_bytes, tile=tile
    )


@pytest.mark.parametrize(("free_bytes", "cache_features"), [(3.3e9, False), (7.3e9, True)])
def test_1080p_fits_4_and_8_gb_gpus(free_bytes, cache_features):
    plan = plan_for_gpu("default", FULL_HD, free_bytes)
    assert plan.cache_features == cache_features
    assert 64 <= plan.tile < 1080


@pytest.mark.parametrize(("free_bytes", "cache_features"), [(3.5e9, False), (9e9, False), (12e9, True)])
def test_1080p_features_are_cached_on_a_cpu_where_memory_is_free(free_bytes, cache_features):
    network = checkpoint.build_network(checkpoint.PRESETS["default"])
    plan = plan_memory([network], FULL_HD, 2, device=torch.device("cpu"), dtype=torch.float32, free_bytes=free_bytes)
    assert plan.cache_features == cache_features


@pytest.mark.parametrize("size", [FULL_HD, Size(3840, 2160), Size(4096, 4096)], ids=str)
def test_strips_stay_within_cudnns_window_limit_on_a_large_gpu(size):
    row_count = min(plan_for_gpu("narrow", size, 140e9).tile + MAX_HALO_ROWS, size.height + 8)
    window_count = 2 * (row_count // 8) * (size.width // 8 + 1)
    assert 30_000 < window_count < 2**16


@pytest.mark.parametrize("free_bytes", np.linspace(5e9, 9e9, 9))
def test_fixing_the_chosen_tile_gives_the_same_plan(free_bytes):
    expected = plan_for_gpu("default", FULL_HD, free_bytes)
    assert plan_for_gpu("default", FULL_HD, free_bytes, tile=expected.tile) == expected


def test_reduced_plans_halve_the_tile_and_stop_caching_features():
    plan = MemoryPlan(200, extra_slots=3, parallel=True)
    reduced_plans = []
    while (plan := plan.reduce_memory()) is not None:
        reduced_plans.append(plan)
    uncached_plans = [MemoryPlan(tile, cache_features=False) for tile in (50, 25, 16)]
    assert reduced_plans == [MemoryPlan(100), MemoryPlan(50), *uncached_plans]


def test_frame_that_cannot_fit_is_rejected_when_the_filter_is_created(monkeypatch):
    monkeypatch.setattr(devices, "get_free_memory", lambda device: 2e9)
    clip = core.std.BlankClip(None, 8192, 4096, vs.GRAY8)
    with pytest.raises(vs.Error, match=r"8192×4096 at ×4 needs \d+\.\d GB"):
        core.svsr.TransSVSR(clip, clip)
