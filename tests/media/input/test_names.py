"""Layout marks in file names."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vs_svsr.layout import Layout
from vs_svsr.media.input.names import LayoutHint, parse_layout_hints

SBS, TB = Layout.SBS, Layout.TB


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("film_HRL", (SBS, True, True)),
        ("film_HBT", (TB, True, True)),
        ("film_RLFull", (SBS, False, True)),
        ("film_3dh", (SBS, True, False)),
        ("film.Half.Over-Under", (TB, True, False)),
        ("Film.3D.Half-SBS.x264-RL", (SBS, True, False)),
        ("Film.2012.3D.HSBS.BT.709", (SBS, True, False)),
        ("Film.2012.3D.HSBS.DTS.5.1-TB", (SBS, True, False)),
        ("Film.2012.OU.1080p.x264-GROUP", (TB, None, False)),
        ("Film 3D (2012) [TAB] remastered", (TB, None, False)),
        ("film.3d.ou", (TB, None, False)),
        ("trip_LR_180", (SBS, None, False)),
        ("holiday_tb", (TB, None, False)),
        ("holiday-RL", (SBS, None, True)),
        ("FILM_TAB", (TB, None, False)),
    ],
)
def test_marks_are_read(name, expected):
    assert parse_layout_hints(name) == [LayoutHint(*expected)]


@pytest.mark.parametrize(
    "name",
    [
        "Guitar tab lesson",
        "guitar_tab",
        "GUITAR TAB",
        "Galaxy TAB review",
        "Holiday.BT.709",
        "Holiday 3D bt-2020",
        "Toi ou moi en 3D",
        "Pierrot le Fou",
        "Backup 2 TB",
        "Film.2012.1080p.x264-LR",
    ],
)
def test_words_units_standards_and_release_groups_are_not_marks(name):
    assert parse_layout_hints(name) == []


@given(st.text("abcdefghijklmnopqrstuvwxyzé", min_size=2), st.sampled_from(["sbs", "OU", "tab", "LRF"]))
def test_a_mark_inside_a_word_is_not_a_mark(word, mark):
    assert parse_layout_hints(f"x{word}{mark}{word}") == []
