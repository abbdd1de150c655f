"""Visible artifacts, measured on the bundled models."""

import numpy as np
import pytest
import vapoursynth as vs
from helpers import compute_psnr, core, frames_to_clips, get_planes, make_panning_frames, resize_frames, upscale_frames
from PIL import Image, ImageDraw, ImageFont

MODELS = [
    {"function": "TransSVSR", "model": "default"},
    {"function": "TransSVSR", "model": "fast"},
    {"function": "SwiniPASSR", "model": "default"},
]
for_each_model = pytest.mark.parametrize("model", MODELS, ids=lambda model: "-".join(model.values()))
for_each_temporal_model = pytest.mark.parametrize("model", MODELS[:2], ids=lambda model: model["model"])


def measure_x4_psnr(hr_frames, **options):
    """Downscale `hr_frames` by 4, upscale the center frame, and return its PSNR."""
    return compute_psnr(upscale_frames(resize_frames(hr_frames, 1 / 4), **options), hr_frames[2])


def compute_block_rmse(actual, expected):
    """Return the RMSE of each 16×16 block of each eye."""
    squared_error = (actual.astype(float) - expected) ** 2
    return np.sqrt(squared_error.reshape(2, 3, -1, 16, squared_error.shape[-1] // 16, 16).mean((1, 3, 5)))


def make_occluded_frames():
    frames = make_panning_frames()
    occluder = make_panning_frames("chelsea", size=(48, 128), step=(0, 0))
    for t in range(5):
        frames[t, ..., 30 * t : 30 * t + 48] = occluder[t]
    return frames


def draw_on_frames(frames, draw):
    """Call `draw` with an ImageDraw of each eye of each frame. Return the resulting frames."""
    frames = frames.copy()
    for view in frames.reshape(-1, *frames.shape[2:]):
        image = Image.fromarray(view.transpose(1, 2, 0))
        draw(ImageDraw.Draw(image))
        view[:] = np.asarray(image).transpose(2, 0, 1)
    return frames


def round_to_uint8(frames):
    return frames.round().clip(0, 255).astype(np.uint8)


@for_each_temporal_model
@pytest.mark.parametrize(
    "hr_frames",
    [
        make_panning_frames(at=(10, 20), step=(61, 33)),
        make_occluded_frames(),
        np.concatenate([make_panning_frames(length=3), make_panning_frames("coffee", length=2)]),
    ],
    ids=["large motion", "occlusion", "missed cut"],
)
def test_unrelated_neighbors_cause_no_ghosting(model, hr_frames):
    lr_frames = resize_frames(hr_frames, 1 / 4)
    temporal_rmse = compute_block_rmse(upscale_frames(lr_frames, sc_threshold=1, **model), hr_frames[2])
    single_frame_rmse = compute_block_rmse(upscale_frames(lr_frames, sc_threshold=0, **model), hr_frames[2])
    assert (temporal_rmse < 1.25 * single_frame_rmse + 1.5).all()
    assert np.mean(temporal_rmse**2) < 1.03 * np.mean(single_frame_rmse**2)


@for_each_temporal_model
def test_neighbors_and_other_eye_each_raise_psnr(model):
    hr_frames = make_panning_frames()
    single_frame_psnr = measure_x4_psnr(hr_frames, sc_threshold=0, **model)
    single_eye_psnrs = [measure_x4_psnr(hr_frames[:, [eye, eye]], sc_threshold=0, **model) for eye in (0, 1)]
    assert measure_x4_psnr(hr_frames, **model) > single_frame_psnr + 0.5
    assert single_frame_psnr > np.mean(single_eye_psnrs) + 0.25


@for_each_model
@pytest.mark.parametrize(
    "parallax", [(10, 9), (-14, 0), (-10, -3), (300, 0)], ids=["vertical offset", "swapped", "both", "out of range"]
)
def test_misaligned_other_eye_does_not_lower_psnr(model, parallax):
    hr_frames = make_panning_frames(at=(20, 60), parallax=parallax, step=(0, 0))
    lr_frames = resize_frames(hr_frames, 1 / 4)
    upscaled_separately = np.array([upscale_frames(lr_frames[:, [eye, eye]], **model)[eye] for eye in (0, 1)])
    assert measure_x4_psnr(hr_frames, **model) > compute_psnr(upscaled_separately, hr_frames[2]) - 0.1


@for_each_model
@pytest.mark.parametrize(("scale", "min_gain"), [(2, 0.85), (4, 0.5)])
def test_grain_is_preserved(model, scale, min_gain):
    """Its strength is near bicubic's. At ×4, part of it is treated as aliasing and becomes finer grain."""
    clean = resize_frames(make_panning_frames("moon", size=(256, 192)), 1 / 4)
    grainy = round_to_uint8(clean + np.random.default_rng(0).normal(0, 4, (5, 2, 1, 48, 64)))
    grain = upscale_frames(grainy, scale=scale, **model).astype(float) - upscale_frames(clean, scale=scale, **model)
    bicubic_grain = resize_frames(grainy[2], scale).astype(float) - resize_frames(clean[2], scale)
    assert (grain * bicubic_grain).mean() > min_gain * (bicubic_grain**2).mean()
    assert 0.8 < grain.std() / bicubic_grain.std() < 1.4


@for_each_model
def test_blurred_chroma_gains_no_false_color(model):
    def extract_chroma(frames):
        return frames - frames.mean(-3, keepdims=True)

    sharp = make_panning_frames("coffee", at=(380, 200))
    blurred = resize_frames(resize_frames(sharp, 1 / 4), 4)
    hr_frames = round_to_uint8(sharp - extract_chroma(sharp) + extract_chroma(blurred))
    upscaled = upscale_frames(resize_frames(hr_frames, 1 / 2), scale=2, **model)
    assert compute_psnr(extract_chroma(upscaled), extract_chroma(hr_frames[2])) > 50


@for_each_model
def test_static_subtitles_over_motion_exceed_bicubic_psnr(model):
    def draw_subtitle(draw):
        draw.text((8, 80), "Who is there?", "white", ImageFont.load_default(30), stroke_width=2, stroke_fill="black")

    hr_frames = draw_on_frames(make_panning_frames(), draw_subtitle)
    lr_frames = resize_frames(hr_frames, 1 / 2)
    subtitle_rows = np.s_[..., 80:120, :]
    expected = hr_frames[2][subtitle_rows]
    model_psnr = compute_psnr(upscale_frames(lr_frames, scale=2, **model)[subtitle_rows], expected)
    bicubic_psnr = compute_psnr(resize_frames(lr_frames[2], 2)[subtitle_rows], expected)
    assert model_psnr > bicubic_psnr + 3


@for_each_model
def test_line_art_has_less_ringing_than_bicubic(model):
    def draw_lines(draw):
        draw.ellipse((40, 30, 250, 220), outline="black", width=10)
        draw.line((0, 250, 380, 9), "black", 8)

    hr_frames = resize_frames(draw_on_frames(np.full((5, 2, 3, 256, 384), 180, np.uint8), draw_lines), 1 / 2)
    lr_frames = resize_frames(hr_frames, 1 / 4)
    upscaled = upscale_frames(lr_frames, **model)
    bicubic = resize_frames(lr_frames[2], 4)
    is_background = hr_frames[2] == 180
    assert compute_psnr(upscaled, hr_frames[2]) > compute_psnr(bicubic, hr_frames[2]) + 2
    assert compute_psnr(upscaled[is_background], 180) > compute_psnr(bicubic[is_background], 180) + 2


@for_each_model
def test_black_bars_stay_black(model):
    eyes = frames_to_clips(resize_frames(make_panning_frames(), 1 / 4), vs.YUV420P8)
    letterboxed = [eye.std.AddBorders(top=12, bottom=12, color=(16, 128, 128)) for eye in eyes]
    left, _ = getattr(core.svsr, model["function"])(*letterboxed, 4, model["model"])
    luma = get_planes(left, 2)[0].astype(int)
    for rows_from_edge in luma, luma[::-1]:
        assert (rows_from_edge[:24] == 16).all()
        assert np.abs(rows_from_edge[:32] - 16).max() <= 1


@for_each_model
def test_fp16_matches_fp32_on_extreme_frames(model):
    frames = (255 * np.random.default_rng(0).integers(2, size=(5, 2, 3, 16, 24))).astype(np.uint8)
    frames[1] = 0
    frames[2, 0] = 255 * (np.indices((16, 24)).sum(0) % 2)  # a checkerboard
    frames[3] = 255

    def upscale_in_precision(precision):
        function = getattr(core.svsr, model["function"])
        eyes = function(*frames_to_clips(frames, vs.RGBS), 2, model["model"], precision=precision, sc_threshold=1)
        return np.array([get_planes(eye, 2) for eye in eyes])

    actual = upscale_in_precision("fp16")
    assert np.isfinite(actual).all()
    assert np.abs(actual - upscale_in_precision("fp32")).mean() < 0.01
