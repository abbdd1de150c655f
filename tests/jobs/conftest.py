from pathlib import Path

import pytest
from helpers import read_video, write_video
from job_helpers import LOSSLESS, SBS_FRAMES

from vs_svsr.cli.main import main
from vs_svsr.jobs import segments


@pytest.fixture(scope="session")
def input_video(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("input") / "film.mkv", SBS_FRAMES, mode="left_right")


@pytest.fixture(scope="session")
def expected_frames(input_video, tmp_path_factory):
    """The output of an uninterrupted job with one segment."""
    output = tmp_path_factory.mktemp("expected") / "out.mkv"
    assert main(["upscale", str(input_video), str(output), *LOSSLESS, "--segment", "999"]) == 0
    assert list(input_video.parent.iterdir()) == [input_video]
    return read_video(output)[0]


@pytest.fixture
def made_segments(monkeypatch):
    """The indices of the segments that this process makes."""
    indices, make_segment = [], segments.make_segment

    def make_and_record(job, clip, segment_index, *arguments):
        make_segment(job, clip, segment_index, *arguments)
        indices.append(segment_index)

    monkeypatch.setattr(segments, "make_segment", make_and_record)
    return indices


@pytest.fixture
def upscale(svsr):
    """Run `svsr upscale` with the fast model, and return the output's path."""

    def run(source, output, *options, expected_error=None):
        svsr("upscale", source, output, "--model", "fast", *options, expected_error=expected_error)
        return Path(output)

    return run
