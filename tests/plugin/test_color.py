"""Color conversion compared with core.resize, and the levels and props that must be preserved."""

import numpy as np
import pytest
import torch
import vapoursynth as vs
from helpers import core, frames_to_clips, get_planes, get_samples, make_panning_frames
from hypothesis import given
from hypothesis import strategies as st

from vs_svsr.engine import color
from vs_svsr.engine.frame import ColorFormat
from vs_svsr.geometry import Size
from vs_svsr.networks.base import add_bicubic_base
from vs_svsr.plugin.color_props import ColorProps, guess_matrix

YUV_FORMATS = [
    vs.YUV420P8,
    vs.YUV420P10,
    vs.YUV422P10,
    vs.YUV444P16,
    vs.YUV411P8,
    vs.YUV440P8,
    vs.YUV444PH,
    vs.YUV420PS,
]
OTHER_FORMATS = [vs.RGB24, vs.RGB30, vs.RGBH, vs.RGBS, vs.GRAY8, vs.GRAY12, vs.GRAYS]
COLOR_TAGS = st.fixed_dictionaries(
    {"matrix": st.sampled_from([1, 4, 5, 6, 7, 8, 9]), "range": st.integers(0, 1), "chromaloc": st.integers(0, 5)}
)


def get_8_bit_step(format):
    """Return the size of one 8-bit level in `format`'s sample values."""
    return 2 ** (format.bits_per_sample - 8) if format.sample_type == vs.INTEGER else 1 / 255


def convert_clip(clip, format, tags):
    family = core.get_video_format(format).color_family
    return clip.resize.Bicubic(format=format, **({} if family == vs.RGB else tags))


@given(st.sampled_from(YUV_FORMATS), COLOR_TAGS)
def test_input_conversion_matches_resize(format, tags):
    clip = convert_clip(frames_to_clips(make_panning_frames(length=1, size=(32, 16)))[0], format, tags)
    rgb = torch.empty(3, 16, 32)
    color.convert_to_rgb(
        [torch.tensor(plane) for plane in get_planes(clip)],
        ColorProps.from_frame(clip.get_frame(0)).to_color_format(),
        rgb,
    )
    assert np.abs(rgb.numpy() - get_planes(clip.resize.Bicubic(format=vs.RGBS))).max() < 1e-4


@given(st.sampled_from(YUV_FORMATS), COLOR_TAGS, st.sampled_from([2, 3, 4, 6]))
def test_output_conversion_matches_resize(format, tags, scale):
    eyes = [convert_clip(eye, format, tags) for eye in frames_to_clips(make_panning_frames(length=1, size=(32, 16)))]
    direct, rgb = (core.svsr.TransSVSR(*eyes, scale, "fast", format=f)[0] for f in (format, vs.RGBS))
    tolerance = 1 if direct.format.sample_type == vs.INTEGER else 1e-3
    assert np.abs(get_samples(direct) - get_samples(convert_clip(rgb, format, tags))).max() <= tolerance


@pytest.mark.parametrize("scale", [2, 3, 4, 6])
def test_engine_output_matches_training_output(scale):
    torch.manual_seed(0)
    rgb = torch.rand(1, 3, 9, 11)
    residual = torch.randn(1, 3 * scale**2, 9, 11)
    actual = torch.empty(3, 9 * scale, 11 * scale)
    strip = color.Strip(rgb[0], torch.full((9, 11), 1 / 8), residual[0].permute(1, 2, 0).contiguous(), 0, 0, 9, scale)
    color.write_output_strip(strip, ColorFormat("rgb", None), actual.unbind())
    torch.testing.assert_close(actual, add_bicubic_base(rgb, residual, scale)[0], atol=1e-5, rtol=0)


@pytest.mark.parametrize("function", ["TransSVSR", "SwiniPASSR"])
@given(st.sampled_from(YUV_FORMATS + OTHER_FORMATS), COLOR_TAGS, st.tuples(*[st.integers(0, 255)] * 3))
def test_flat_color_is_preserved(function, format, tags, rgb):
    flat = convert_clip(core.std.BlankClip(None, 16, 8, vs.RGB24, 2, color=rgb), format, tags)
    result = getattr(core.svsr, function)(flat, flat, 2)[1]
    for before, after in zip(get_planes(flat), get_planes(result), strict=True):
        assert np.abs(after.astype(float) - float(before[0, 0])).max() <= get_8_bit_step(flat.format) / 100


@pytest.mark.parametrize(("matrix", "transfer"), [(9, 16), (9, 18), (14, 16), (10, 14)])
def test_hdr_and_illegal_levels_are_preserved(matrix, transfer):
    for levels in (1019, 512, 512), (4, 512, 512), (700, 64, 960):
        flat = core.std.BlankClip(None, 16, 8, vs.YUV420P10, 1, color=levels).std.SetFrameProps(
            _Matrix=matrix, _Transfer=transfer
        )
        result = core.svsr.TransSVSR(flat, flat, 2, "fast")[0]
        assert [np.unique(plane).tolist() for plane in get_planes(result)] == [[level] for level in levels]
        assert (result.get_frame(0).props["_Matrix"], result.get_frame(0).props["_Transfer"]) == (matrix, transfer)


@pytest.mark.parametrize(
    ("function", "model"), [("TransSVSR", "default"), ("TransSVSR", "fast"), ("SwiniPASSR", "default")]
)
def test_color_bars_are_preserved_up_to_the_frame_borders(function, model):
    levels = [(180, 128, 128), (168, 44, 136), (145, 147, 44), (63, 193, 204), (16, 128, 128)]
    bars = core.std.StackHorizontal([core.std.BlankClip(None, 24, 16, vs.YUV420P8, 5, color=level) for level in levels])
    for index, plane in enumerate(get_planes(getattr(core.svsr, function)(bars, bars, 2, model)[0], 2)):
        for n, (bar, level) in enumerate(zip(np.split(plane.astype(int), 5, 1), levels, strict=True)):
            margin = bar.shape[1] // 4  # excluded next to another bar, but not at the frame's border
            start = margin if n > 0 else None
            stop = -margin if n < 4 else None
            assert np.abs(bar[:, start:stop] - level[index]).max() <= 1


@pytest.mark.parametrize(("size", "matrix"), [((720, 480), 6), ((720, 576), 5), ((960, 1080), 1), ((1280, 360), 1)])
def test_untagged_matrix_is_guessed_from_one_eye(size, matrix):
    frame = core.std.BlankClip(None, *size, vs.YUV420P8).get_frame(0)
    assert ColorProps.from_frame(frame).matrix == matrix


@pytest.mark.parametrize(
    ("size", "primaries", "expected"),
    [((720, 486), None, 6), ((1024, 576), 1, 5), ((1025, 576), 2, 1), ((1024, 577), None, 1), ((720, 480), 9, 9)],
)
def test_guess_matrix_uses_size_and_primaries(size, primaries, expected):
    assert guess_matrix(Size(*size), primaries) == expected


def test_guessed_matrix_is_tagged_and_bit_depth_can_increase():
    flat = core.std.BlankClip(None, 16, 8, vs.YUV420P8, 1, color=(100, 90, 170))
    result = core.svsr.TransSVSR(flat, flat, 2, "fast", format=vs.YUV444P10)[0]
    assert result.get_frame(0).props["_Matrix"] == 6
    assert [np.unique(plane).tolist() for plane in get_planes(result)] == [[400], [360], [680]]
