"""Stopping and resuming jobs, of this format and of earlier ones."""

import errno
import lzma
import shutil
import signal
import subprocess
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from helpers import FIXTURES, compute_psnr, read_video, write_video
from hypothesis import given
from hypothesis import strategies as st
from job_helpers import LOSSLESS, SBS_FRAMES, wait_until

from vs_svsr.errors import SvsrError
from vs_svsr.jobs.manifest import Manifest
from vs_svsr.jobs.options import JobOptions
from vs_svsr.jobs.segments import get_job_directory
from vs_svsr.media import matroska


def stop_before_muxing(svsr, *command):
    with mock.patch("vs_svsr.media.output.mux.write_output", side_effect=OSError(errno.ENOSPC, "")):
        svsr(*command, expected_error="disk is full")


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_job_resumes_to_the_same_frames(
    svsr, input_video, expected_frames, tmp_path, stop_signal, made_segments
):
    output = tmp_path / "out.mkv"
    with subprocess.Popen(
        ["svsr", "upscale", input_video, output, *LOSSLESS],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        wait_until((get_job_directory(output) / "000001.mkv").exists, process)
        process.send_signal(stop_signal)
        messages = process.communicate(timeout=60)[1]
    assert "Traceback" not in messages
    assert "leaked" not in messages
    assert process.returncode == (130 if stop_signal == signal.SIGINT else -stop_signal)
    assert not output.exists()
    svsr("upscale", input_video, output, *LOSSLESS)
    assert min(made_segments) >= 2
    assert np.array_equal(read_video(output)[0], expected_frames)
    assert list(tmp_path.iterdir()) == [output]


def test_changes_are_rejected_and_corrupt_segments_are_made_again(
    svsr, input_video, expected_frames, tmp_path, made_segments
):
    source, output = shutil.copy(input_video, tmp_path), tmp_path / "out.mkv"
    command = "upscale", source, output, *LOSSLESS
    stop_before_muxing(svsr, *command)
    svsr(*command, "--scale", 3, expected_error="the scale changed")
    svsr(*command, "--crop", "2,2,0,0", expected_error="the crop changed")
    write_video(source, SBS_FRAMES[::-1], mode="left_right")
    svsr(*command, expected_error="the input changed")

    shutil.copy(input_video, source)
    (get_job_directory(output) / "000003.mkv").write_bytes(b"corrupt")
    with (get_job_directory(output) / "000005.mkv").open("r+b") as segment:
        segment.seek(5000)
        segment.write(bytes(1000))
    made_segments.clear()
    svsr(*command)
    assert made_segments == [3, 5]
    assert np.array_equal(read_video(output)[0], expected_frames)
    svsr(*command, expected_error="--overwrite")


SEGMENT = next(FIXTURES.glob("jobs/v1-bundled/.svsr-*/000000.mkv")).read_bytes()


@given(st.integers(60, len(SEGMENT) - 1), st.integers(1, 1000), st.booleans())
def test_zeroed_or_truncated_segments_fail_their_checksums(tmp_path, offset, length, is_truncated):
    path = tmp_path / "segment.mkv"
    path.write_bytes(SEGMENT)
    assert matroska.has_valid_checksums(path)
    changed = (
        SEGMENT[:offset]
        if is_truncated
        else (SEGMENT[:offset] + bytes(length) + SEGMENT[offset + length :])[: len(SEGMENT)]
    )
    path.write_bytes(changed)
    assert matroska.has_valid_checksums(path) == (changed == SEGMENT)


@pytest.fixture
def copy_frozen_job(tmp_path, monkeypatch):
    """Copy a job from tests/fixtures into the working directory, and return its command line."""

    def copy(name):
        monkeypatch.chdir(tmp_path)
        shutil.copytree(FIXTURES / "jobs" / name, tmp_path, dirs_exist_ok=True)
        shutil.copy(FIXTURES / "jobs/input.mkv", tmp_path)
        checkpoint = (FIXTURES / "checkpoints/v1-streaming.safetensors.xz").read_bytes()
        Path("model.safetensors").write_bytes(lzma.decompress(checkpoint))
        return Path("arguments.txt").read_text().split()

    return copy


@pytest.mark.parametrize("name", ["v1-bundled", "v1-custom", "v2-bundled", "v2-custom", "v3-bundled"])
def test_frozen_jobs_resume_and_keep_their_segments(svsr, copy_frozen_job, made_segments, name):
    command = copy_frozen_job(name)
    svsr(*command, "--model", "default", expected_error="the model changed")
    svsr(*command)
    (actual, actual_times), (expected, expected_times) = read_video(command[2]), read_video("expected.mkv")
    assert (made_segments, actual_times) == ([2], expected_times)
    assert np.array_equal(actual[:6], expected[:6])
    assert compute_psnr(actual[6:] + 0.01, expected[6:]) > (25 if name.endswith("bundled") else 40)


def test_old_segments_that_would_now_differ_are_made_again(svsr, copy_frozen_job, made_segments, capsys):
    from vs_svsr.cli.main import main

    command = copy_frozen_job("v2-bundled")
    # The stored segments are 8-bit, so they stand for any whose headers the current plan would not write.
    [manifest] = Path().glob(".svsr-*/job.json")
    manifest.write_text(manifest.read_text().replace('"depth": null', '"depth": 10'))
    assert main([*command, "--depth", "10"]) == 0
    assert "0 of 3 segments are finished; 2 are made again, because the size, pixel format" in capsys.readouterr().err
    assert made_segments == [0, 1, 2]


MANIFEST = next(FIXTURES.glob("jobs/v2-bundled/.svsr-*/job.json")).read_bytes()
PLAN = mock.Mock(options=JobOptions())


def test_a_later_format_is_rejected(tmp_path):
    (tmp_path / "job.json").write_bytes(MANIFEST.replace(b'"format": 2', b'"format": 4'))
    with pytest.raises(SvsrError, match="later vs-svsr"):
        Manifest.load(tmp_path, PLAN)


@given(
    st.binary()
    | st.integers(0, len(MANIFEST) - 1).map(lambda length: MANIFEST[:length])
    | st.sampled_from([b"[]", b"1", b'{"format": 1}'])
)
def test_a_corrupt_manifest_is_rejected(tmp_path, content):
    (tmp_path / "job.json").write_bytes(content)
    with pytest.raises(SvsrError, match="--restart"):
        Manifest.load(tmp_path, PLAN)
