"""Size, and integer rounding."""

import math
from fractions import Fraction

from hypothesis import example, given
from hypothesis import strategies as st

from vs_svsr.geometry import Size, ceil_div, round_down, round_up


def test_size_is_width_first_and_shape_is_height_first():
    size = Size(16, 9)
    assert (size.width, size.height, size.shape, size.pixel_count) == (16, 9, (9, 16), 144)
    assert str(size) == f"{size}" == "16×9"
    assert size.scale_by(3) == Size(48, 27)


@given(st.integers(-(10**20), 10**20), st.integers(1, 1000))
@example(0, 8)
@example(16, 8)
@example(17, 8)
def test_rounding_matches_exact_arithmetic(value, multiple):
    quotient = Fraction(value, multiple)
    assert ceil_div(value, multiple) == math.ceil(quotient)
    assert round_up(value, multiple) == math.ceil(quotient) * multiple
    assert round_down(value, multiple) == math.floor(quotient) * multiple
