"""Split and Join."""

import numpy as np
import pytest
import vapoursynth as vs
from helpers import core, frames_to_clips, get_planes, get_samples, make_panning_frames
from hypothesis import assume, given
from hypothesis import strategies as st

import vs_svsr
from vs_svsr.layout import SEPARABLE_LAYOUTS, Layout


def get_pixel_aspect(clip):
    props = clip.get_frame(0).props
    return props.get("_SARNum", 1), props.get("_SARDen", 1)


@pytest.mark.parametrize("layout", SEPARABLE_LAYOUTS)
@given(
    st.booleans(),
    st.sampled_from([vs.YUV420P8, vs.YUV422P10, vs.RGBS, vs.GRAY16]),
    st.integers(1, 5),
    st.integers(1, 5),
)
def test_join_inverts_split(layout, swap, format, width, height):
    assume(layout != "rows" or format != vs.YUV420P8)
    clip = frames_to_clips(make_panning_frames(length=4, size=(4 * width, 4 * height)), format)[0]
    rejoined = core.svsr.Join(*core.svsr.Split(clip, layout, swap), layout, swap)
    assert (len(rejoined), rejoined.fps, get_pixel_aspect(rejoined)) == (4, clip.fps, (1, 1))
    assert all(np.array_equal(get_samples(rejoined, n), get_samples(clip, n)) for n in range(4))


@pytest.mark.parametrize(
    ("layout", "left", "right", "expected_aspect"),
    [
        ("sbs", np.s_[0, :, :4], np.s_[0, :, 4:], (1, 1)),
        ("half-sbs", np.s_[0, :, :4], np.s_[0, :, 4:], (2, 1)),
        ("tb", np.s_[0, :4], np.s_[0, 4:], (1, 1)),
        ("Half-TB", np.s_[0, :4], np.s_[0, 4:], (1, 2)),
        ("rows", np.s_[0, ::2], np.s_[0, 1::2], (1, 2)),
        ("frames", np.s_[0], np.s_[1], (1, 1)),
    ],
)
def test_split_extracts_each_eye(layout, left, right, expected_aspect):
    frames = make_panning_frames(length=2, size=(8, 8))
    for swap, expected in (False, (left, right)), (True, (right, left)):
        for eye, region in zip(core.svsr.Split(frames_to_clips(frames)[0], layout, swap), expected, strict=True):
            assert np.array_equal(get_planes(eye)[0], frames[:, 0, 0][region])
            assert get_pixel_aspect(eye) == expected_aspect


@pytest.mark.parametrize(("tagged", "expected"), [((2, 1), (2, 1)), ((32, 27), (64, 27))])
def test_split_doubles_pixel_aspect_unless_it_describes_the_eye(tagged, expected):
    clip = core.std.BlankClip().std.SetFrameProps(_SARNum=tagged[0], _SARDen=tagged[1])
    assert get_pixel_aspect(core.svsr.Split(clip, "half-sbs")[0]) == expected


@pytest.mark.parametrize("layout", [Layout.HALF_TB, "half-tb", "HALF-TB"])
def test_layout_is_an_enum_member_or_a_string_in_any_case(layout):
    left, right = vs_svsr.Split(core.std.BlankClip(width=16, height=8), layout)
    assert (left.width, left.height, get_pixel_aspect(left)) == (16, 4, (1, 2))
    joined = vs_svsr.Join(left, right, layout)
    assert (joined.width, joined.height, get_pixel_aspect(joined)) == (16, 8, (1, 1))


@pytest.mark.parametrize(
    ("size", "layout", "format", "props", "expected_matrix"),
    [
        ((1280, 536), "half-sbs", vs.YUV420P8, {}, 1),
        ((1280, 536), "sbs", vs.YUV420P8, {"_Matrix": 2}, 1),
        ((720, 960), "tb", vs.YUV420P8, {}, 1),
        ((720, 576), "rows", vs.YUV444P8, {}, 5),
        ((1280, 536), "sbs", vs.YUV420P8, {"_Matrix": 6}, 6),
        ((1280, 536), "sbs", vs.YUV420P8, {"_Primaries": 9}, None),
        ((1920, 1080), "half-sbs", vs.YUV420P8, {}, None),
        ((1280, 536), "frames", vs.YUV420P8, {}, None),
        ((1280, 536), "sbs", vs.RGB24, {}, None),
    ],
)
def test_split_tags_the_matrix_only_where_the_guess_would_change(size, layout, format, props, expected_matrix):
    clip = core.std.BlankClip(None, *size, format, 2).std.RemoveFrameProps("_Matrix").std.SetFrameProps(**props)
    assert [eye.get_frame(0).props.get("_Matrix") for eye in core.svsr.Split(clip, layout)] == [expected_matrix] * 2


def test_untagged_hd_clip_keeps_its_samples_and_matrix():
    source = frames_to_clips(make_panning_frames(length=1))[0]
    clip = source.resize.Bicubic(1280, 536, vs.YUV420P8, matrix=1).std.RemoveFrameProps("_Matrix")
    left, right = core.svsr.Split(clip, "half-sbs")
    assert np.array_equal(get_samples(core.svsr.Join(left, right, "half-sbs")), get_samples(clip))
    upscaled, _ = core.svsr.TransSVSR(*(eye.std.CropAbs(16, 16) for eye in (left, right)), 2, "fast")
    assert upscaled.get_frame(0).props["_Matrix"] == 1


@pytest.mark.parametrize("format", [vs.RGB24, vs.YUV420P8])
def test_anaglyph_shows_the_left_eye_in_red(format):
    white, black = (
        core.std.BlankClip(color=[level] * 3).resize.Point(8, 8, format, matrix=0 if format == vs.RGB24 else 1)
        for level in (255, 0)
    )
    for swap, expected in (False, (255, 0, 0)), (True, (0, 255, 255)):
        mixed = core.svsr.Join(white, black, "anaglyph", swap).resize.Point(format=vs.RGB24)
        assert [int(plane[0, 0]) for plane in get_planes(mixed)] == pytest.approx(expected, abs=2)


@pytest.mark.parametrize(
    ("layout", "expected_message"),
    [("sbs", "multiple of 4"), ("rows", "4:4:4"), ("frames", "even frame count"), ("anaglyph", "unknown")],
)
def test_split_rejects_impossible_layout(layout, expected_message):
    with pytest.raises(vs.Error, match=rf"^Split: .*{expected_message}"):
        core.svsr.Split(core.std.BlankClip(None, 10, 8, vs.YUV420P8, 3), layout)
