"""Stereo video super-resolution for VapourSynth: the functions of `core.svsr`, with types, and `read_stereo`."""

import os

from vs_svsr.layout import Layout
from vs_svsr.media.input.read_stereo import read_stereo
from vs_svsr.plugin.filters import SwiniPASSR, TransSVSR
from vs_svsr.plugin.packing import Join, Split

__all__ = ["Join", "Layout", "Split", "SwiniPASSR", "TransSVSR", "read_stereo"]

# torch reads these variables once, when it is imported.
# Each large tensor's memory is returned to Linux, and faulting it in again without huge pages costs 10% on a CPU.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
# Idle OpenMP threads would busy-wait for milliseconds, on the cores that the convolution threads need next.
os.environ.setdefault("GOMP_SPINCOUNT", "10000")
