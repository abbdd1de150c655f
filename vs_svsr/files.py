"""Atomic file writes and directory locks, so that a killed process or a full disk never leaves a truncated file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from filelock import FileLock, Timeout

from vs_svsr.errors import SvsrError

PARTIAL_PREFIX = ".svsr-partial-"


@contextmanager
def write_atomically(path: Path, temp_directory: Path | None = None) -> Iterator[Path]:
    """Yield a temporary path with `path`'s suffix, which replaces `path` only if the block raises no exception.

    `temp_directory` defaults to `path`'s directory, and must be on the same file system.
    """
    partial_path = (temp_directory or path.parent) / f"{PARTIAL_PREFIX}{uuid4().hex}{path.suffix}"
    try:
        yield partial_path
        with partial_path.open("rb+") as file:
            os.fsync(file.fileno())
        partial_path.replace(path)
    finally:
        partial_path.unlink(missing_ok=True)


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create `directory`, lock it, and delete stale `.svsr-partial-*` files. Raise `SvsrError` if it is locked."""
    directory.mkdir(parents=True, exist_ok=True)
    lock = FileLock(directory / ".lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise SvsrError(
            f"directory {directory} is locked by another svsr process; "
            "wait for it to exit, or choose another output path."
        ) from None
    try:
        for partial_path in directory.glob(f"{PARTIAL_PREFIX}*"):
            partial_path.unlink()
        yield
    finally:
        lock.release()
