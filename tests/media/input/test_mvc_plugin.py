"""H.264 MVC through the real mvc-source plugin, on the raw stream that SVSR_TEST_MVC_SAMPLE names."""

import os
from pathlib import Path

import numpy as np
import pytest
import vapoursynth as vs
from helpers import get_samples
from mvc_helpers import FRAME_RATE, WRITERS, read_access_units

from vs_svsr import read_stereo
from vs_svsr.media.input.discovery import InputFiles
from vs_svsr.media.input.overrides import InputOverrides
from vs_svsr.media.input.probe import probe_input
from vs_svsr.media.input.source import open_source
from vs_svsr.media.input.time_range import TimeRange

SAMPLE = os.environ.get("SVSR_TEST_MVC_SAMPLE")
pytestmark = pytest.mark.skipif(
    not SAMPLE or not hasattr(vs.core, "mvc"), reason="needs the mvc-source plugin, and SVSR_TEST_MVC_SAMPLE"
)


@pytest.fixture(scope="module")
def expected_eyes(tmp_path_factory):
    path = tmp_path_factory.mktemp("sample") / "sample.264"
    path.write_bytes(Path(SAMPLE).read_bytes())
    eyes = [vs.core.mvc.Source(path, stack=stack) for stack in ("base", "right")]
    assert not np.array_equal(*map(get_samples, eyes))
    return eyes


@pytest.mark.parametrize("name", WRITERS)
def test_read_stereo_is_bit_exact_in_each_container(expected_eyes, tmp_path, name):
    eyes = read_stereo(WRITERS[name](tmp_path / name, read_access_units(SAMPLE)))
    for eye, expected in zip(eyes, expected_eyes, strict=True):
        assert len(eye) == len(expected)
        assert all(np.array_equal(get_samples(eye, n), get_samples(expected, n)) for n in range(len(eye)))


@pytest.mark.parametrize("name", WRITERS)
def test_range_is_bit_exact_in_each_container(expected_eyes, tmp_path, name):
    length = len(expected_eyes[0])
    path = WRITERS[name](tmp_path / name, read_access_units(SAMPLE, repeat_count=2 + 300 // length))
    stereo = probe_input(InputFiles((path,)), InputOverrides())
    source = open_source(stereo, tmp_path, TimeRange(199.5 / FRAME_RATE, 204.5 / FRAME_RATE))
    for eye, expected in zip(source.eyes, expected_eyes, strict=True):
        for pair, index in zip(source.pairs, range(200, 205), strict=True):
            assert np.array_equal(get_samples(eye, pair), get_samples(expected, index % length))
