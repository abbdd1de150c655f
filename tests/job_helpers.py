"""Constants and functions that the tests of jobs share."""

import time

from helpers import make_stereo_frames, pack_side_by_side

SBS_FRAMES = pack_side_by_side(make_stereo_frames(length=60))
LOSSLESS = "--model", "fast", "--encoder", "ffv1", "--segment", "4"


def wait_until(condition, process, timeout=240):
    """Poll `condition`, failing if `process` exits first."""
    deadline = time.monotonic() + timeout
    while not condition():
        assert process.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.01)
