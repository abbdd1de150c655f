"""Atomic writes and directory locks."""

import subprocess
import sys

import pytest

from vs_svsr.errors import SvsrError
from vs_svsr.files import PARTIAL_PREFIX, lock_directory, write_atomically


def test_file_is_replaced_only_when_the_block_ends(tmp_path):
    path = tmp_path / "video.mkv"
    path.write_text("old")
    with write_atomically(path) as partial_path:
        partial_path.write_text("new")
        assert (partial_path.parent, partial_path.suffix) == (tmp_path, ".mkv")
        assert path.read_text() == "old"
    assert path.read_text() == "new"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("error_type", [OSError, KeyboardInterrupt])
def test_failed_write_keeps_the_old_file_and_removes_the_partial_file(tmp_path, error_type):
    path = tmp_path / "video.mkv"
    path.write_text("old")
    with pytest.raises(error_type), write_atomically(path) as partial_path:
        partial_path.write_text("truncated")
        raise error_type
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_partial_file_is_written_in_the_temp_directory(tmp_path):
    temp_directory = tmp_path / "job"
    temp_directory.mkdir()
    with write_atomically(tmp_path / "video.mkv", temp_directory) as partial_path:
        partial_path.write_text("new")
        assert list(temp_directory.iterdir()) == [partial_path]
    assert (tmp_path / "video.mkv").read_text() == "new"


def test_lock_is_exclusive_and_is_released_after_an_error(tmp_path):
    directory = tmp_path / "new" / "job"
    partial_path = directory / f"{PARTIAL_PREFIX}active"
    with pytest.raises(RuntimeError), lock_directory(directory):
        partial_path.touch()
        with pytest.raises(SvsrError, match="job is locked by another svsr process"), lock_directory(directory):
            pass
        assert partial_path.exists()
        raise RuntimeError
    with lock_directory(directory):
        assert not partial_path.exists()


def test_crashed_process_leaves_no_lock_and_its_partial_file_is_deleted(tmp_path):
    script = """
import os, pathlib, sys
from vs_svsr.files import lock_directory, write_atomically
directory = pathlib.Path(sys.argv[1])
with lock_directory(directory), write_atomically(directory / "1.mkv") as partial_path:
    partial_path.write_text("truncated")
    os._exit(0)
"""
    (tmp_path / "0.mkv").write_text("complete")
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
    assert len(list(tmp_path.glob(f"{PARTIAL_PREFIX}*"))) == 1
    with lock_directory(tmp_path):
        assert sorted(path.name for path in tmp_path.iterdir()) == [".lock", "0.mkv"]
