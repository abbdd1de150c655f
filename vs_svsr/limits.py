"""The largest input that vs-svsr accepts."""

from vs_svsr.geometry import Size

MAX_EYE_SIDE = 8192
MAX_PACKED_SIZE = Size(2 * MAX_EYE_SIDE, MAX_EYE_SIDE)
"""Two of the largest eyes side by side. No image file may have more pixels than this."""
