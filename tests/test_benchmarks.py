"""The parts of the benchmarks that decide what is measured."""

import importlib
from pathlib import Path

import numpy as np
import pytest
import torch
import vapoursynth as vs

CPU = torch.device("cpu")


@pytest.fixture
def import_benchmark(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    return importlib.import_module


@pytest.mark.parametrize(
    ("frame_length", "max_length", "expected"), [(960, None, 960), (240, 256, 240), (426, 256, 221), (960, 256, 252)]
)
def test_peer_tiles_are_the_fewest_equal_ones(import_benchmark, frame_length, max_length, expected):
    assert import_benchmark("peers").get_tile_length(frame_length, max_length) == expected


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", ["mlrt-ov", "mlrt-ort"])
def test_mlrt_peer_matches_its_torch_network(import_benchmark, name):
    peers = import_benchmark("peers")
    if not peers.is_peer_available(name, CPU):
        pytest.skip("needs the benchmark extra")
    rgb = vs.core.std.BlankClip(width=40, height=24, format=vs.RGBS, color=[0.2, 0.5, 0.7], length=1)
    actual = np.stack(peers.upscale_with_mlrt(rgb, 4, name, CPU).get_frame(0))
    torch.manual_seed(0)
    with torch.no_grad():
        expected = peers.Compact(4)(torch.from_numpy(np.stack(rgb.get_frame(0)))[None])[0]
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_host_case_writes_every_output_sample(import_benchmark):
    host = import_benchmark("host")
    eye = vs.core.std.BlankClip(width=32, height=24, format=vs.YUV420P8, length=3)
    with host.replace_network_with_copies():
        frame = vs.core.svsr.Join(*vs.core.svsr.TransSVSR(eye, eye, 4, "fast", "cpu")).get_frame(1)
    assert (frame.width, frame.height) == (256, 96)
    assert all((np.asarray(plane) == 128).all() for plane in frame)
