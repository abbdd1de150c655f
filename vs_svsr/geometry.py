"""Frame sizes, and integer rounding."""

from typing import NamedTuple


class Size(NamedTuple):
    """A width and a height in pixels."""

    width: int
    height: int

    def __str__(self) -> str:
        return f"{self.width}×{self.height}"

    @property
    def pixel_count(self) -> int:
        """Width times height."""
        return self.width * self.height

    @property
    def shape(self) -> tuple[int, int]:
        """(height, width), the order of a tensor's last two dimensions."""
        return self.height, self.width

    def scale_by(self, factor: int) -> Size:
        """Return this size with both sides multiplied by `factor`."""
        return Size(self.width * factor, self.height * factor)


def ceil_div(dividend: int, divisor: int) -> int:
    """Divide, rounding up."""
    return (dividend + divisor - 1) // divisor


def round_up(value: int, multiple: int) -> int:
    """Return the smallest multiple of `multiple` that is at least `value`."""
    return ceil_div(value, multiple) * multiple


def round_down(value: int, multiple: int) -> int:
    """Return the largest multiple of `multiple` that is at most `value`."""
    return value // multiple * multiple
