"""Margins around a frame, for cropping and padding."""

from typing import NamedTuple

from vs_svsr.geometry import Size


class Margins(NamedTuple):
    """Pixels at each edge, in the order of VapourSynth's `std.Crop` and `std.AddBorders`."""

    left: int = 0
    right: int = 0
    top: int = 0
    bottom: int = 0

    def __str__(self) -> str:
        return ",".join(map(str, self))

    def crop(self, size: Size) -> Size:
        """Return what remains of `size` inside these margins."""
        return Size(size.width - self.left - self.right, size.height - self.top - self.bottom)

    def rotate(self, quarter_turns: int) -> Margins:
        """Return the same margins on a frame that is rotated counterclockwise."""
        margins = self
        for _ in range(quarter_turns % 4):
            margins = Margins(left=margins.top, right=margins.bottom, top=margins.right, bottom=margins.left)
        return margins
