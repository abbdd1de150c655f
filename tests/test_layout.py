"""The geometry of each stereo layout."""

from fractions import Fraction

import pytest

from vs_svsr.geometry import Size
from vs_svsr.layout import SEPARABLE_LAYOUTS, Axis, Layout


def test_only_anaglyph_is_inseparable():
    assert SEPARABLE_LAYOUTS == ("sbs", "half-sbs", "tb", "half-tb", "frames", "rows")
    assert list(Layout) == [*SEPARABLE_LAYOUTS, "anaglyph"]


@pytest.mark.parametrize(
    ("name", "axis", "arrangement", "eye_size", "frames_per_pair", "stretch"),
    [
        ("sbs", Axis.HORIZONTAL, "sbs", Size(960, 1080), 1, 1),
        ("half-sbs", Axis.HORIZONTAL, "sbs", Size(960, 1080), 1, 2),
        ("tb", Axis.VERTICAL, "tb", Size(1920, 540), 1, 1),
        ("half-tb", Axis.VERTICAL, "tb", Size(1920, 540), 1, Fraction(1, 2)),
        ("rows", Axis.VERTICAL, "rows", Size(1920, 540), 1, Fraction(1, 2)),
        ("frames", Axis.TIME, "frames", Size(1920, 1080), 2, 1),
        ("anaglyph", Axis.COLOR, "anaglyph", Size(1920, 1080), 1, 1),
    ],
)
def test_layout_geometry(name, axis, arrangement, eye_size, frames_per_pair, stretch):
    layout = Layout(name)
    assert (layout.axis, layout.arrangement, layout.frames_per_pair) == (axis, arrangement, frames_per_pair)
    assert (layout.stretch, layout.is_squeezed) == (stretch, stretch != 1)
    assert layout.get_eye_size(Size(1920, 1080)) == eye_size
    assert layout.get_frame_size(eye_size) == Size(1920, 1080)


@pytest.mark.parametrize(
    ("name", "tagged_aspect", "expected"),
    [
        ("sbs", "1", "1"),
        ("sbs", "2", "2"),
        ("frames", "1/2", "1/2"),
        ("half-sbs", "1", "2"),
        ("half-sbs", "64/45", "128/45"),  # a widescreen PAL DVD
        ("half-sbs", "3/2", "3/2"),
        ("half-sbs", "1/2", "1"),
        ("half-tb", "1", "1/2"),
        ("half-tb", "2/3", "2/3"),
        ("half-tb", "2", "1"),
        ("rows", "8/9", "4/9"),  # a 4:3 NTSC DVD
    ],
)
def test_eye_aspect_is_stretched_unless_the_tag_describes_the_eye(name, tagged_aspect, expected):
    assert Layout(name).get_eye_aspect(Fraction(tagged_aspect)) == Fraction(expected)
