"""Errors that come from the input or the machine, and not from a bug. Each is printed as one line."""

import errno
import sys

import vapoursynth as vs

from vs_svsr.errors import SvsrError

USER_ERRORS = SvsrError, vs.Error, OSError


def print_error(error: Exception) -> None:
    """Print one of `USER_ERRORS` to standard error, with its remedy."""
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        message = "the disk is full; free some space, and run the same command to resume."
    elif isinstance(error, OSError) and error.filename:
        message = f"{error.filename}: {error.strerror}; check the name and its permissions."
    else:
        # VapourSynth wraps a frame's error in a traceback, whose last line is the message.
        message = str(error).strip().rpartition("\n")[2] if isinstance(error, vs.Error) else str(error)
        message = message.removeprefix("vapoursynth.Error: ").removeprefix("vs_svsr.errors.SvsrError: ")
    print("svsr:", *message.splitlines(), file=sys.stderr)
