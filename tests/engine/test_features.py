import numpy as np
from helpers import make_panning_frames, upscale_frames

from vs_svsr.engine import engine
from vs_svsr.engine.memory_plan import MemoryPlan


def test_recomputed_features_are_bit_exact_with_cached_ones(monkeypatch):
    frames = make_panning_frames(size=(40, 120), step=(2, 14), parallax=(5, 3))
    expected = upscale_frames(frames, tile=16, scale=2)
    monkeypatch.setattr(engine, "plan_memory", lambda *_, **__: MemoryPlan(16, cache_features=False))
    assert np.array_equal(upscale_frames(frames, tile=16, scale=2), expected)
