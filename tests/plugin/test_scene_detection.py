"""Cut detection, and its effect on the upscaled frames."""

import numpy as np
import pytest
import vapoursynth as vs
from helpers import frames_to_clips, load_photo, make_panning_frames, resize_frames, upscale_frames
from PIL import Image, ImageDraw, ImageFont

from vs_svsr.plugin.scene_detection import SceneDetector

TWO_SHOTS = np.concatenate([make_panning_frames(length=3), make_panning_frames("coffee", length=3)])
FULL_WINDOW = [0, 1, 2, 3, 4]
PHOTO_NAMES = "astronaut", "coffee", "chelsea", "camera", "rocket", "coins"


def get_windows(frames, threshold=None, **props):
    """Return each frame's window of radius 2."""
    clip = frames_to_clips(frames, vs.YUV420P8)[0].std.SetFrameProps(**props)
    detector = SceneDetector(len(clip), threshold)
    return [detector.get_window(n, 2, lambda index: [clip.get_frame(index)]) for n in range(len(clip))]


def draw_letterbox(frames, bar_height):
    frames[..., :bar_height, :] = 0
    frames[..., frames.shape[-2] - bar_height :, :] = 0


@pytest.mark.parametrize("bar_height", [0, 8])
def test_output_does_not_depend_on_another_shot(bar_height):
    lr_frames = resize_frames(TWO_SHOTS, 1 / 2)
    draw_letterbox(lr_frames, bar_height)
    assert np.array_equal(upscale_frames(lr_frames, 2, model="fast"), upscale_frames(lr_frames[:3], 2, model="fast"))
    assert np.array_equal(upscale_frames(lr_frames, 3, model="fast"), upscale_frames(lr_frames[3:], 0, model="fast"))


def test_single_frame_shot_has_no_neighbors():
    frames = make_panning_frames("coffee")
    frames[2] = make_panning_frames()[0] // 2
    assert get_windows(frames)[1:4] == [[1, 0, 1, 1, 1], [2] * 5, [3, 3, 3, 4, 3]]


@pytest.mark.parametrize("bar_height", [0, 16])
def test_fast_pan_is_not_a_cut(bar_height):
    frames = make_panning_frames("coffee", at=(20, 100), step=(45, 6))
    draw_letterbox(frames, bar_height)
    assert get_windows(frames)[2] == FULL_WINDOW


@pytest.mark.parametrize("added_level", [70, 255])
def test_flash_is_not_a_cut(added_level):
    frames = make_panning_frames()
    frames[2] = (frames[2] * 1.3 + added_level).clip(0, 255)
    assert get_windows(frames)[1:3] == [[1, 0, 1, 2, 3], FULL_WINDOW]


def make_random_shots(rng, shot_count, max_step):
    """Return (3 × shot_count, 216, 384): shots of three frames, each a horizontal pan over a different photo."""
    frames = []
    for index in range(shot_count):
        photo = load_photo(PHOTO_NAMES[index % len(PHOTO_NAMES)]).convert("L").resize((640, 400))
        top = rng.integers(400 - 216)
        left = rng.integers(640 - 384 - 2 * max_step)
        step = rng.integers(max_step + 1)
        frames += [np.asarray(photo)[top : top + 216, left + t * step : left + t * step + 384] for t in range(3)]
    return np.array(frames)


def burn_in_overlays(luma_frames, captions):
    """Return RGB stereo frames with a logo, and with each frame's caption as a subtitle."""
    font = ImageFont.load_default(18)
    frames = []
    for luma, caption in zip(luma_frames, captions, strict=True):
        image = Image.fromarray(luma.round().clip(0, 255).astype(np.uint8))
        draw = ImageDraw.Draw(image)
        draw.text((330, 10), "TV 3", 230, font)
        draw.text((192, 180), caption, 255, font, "mm", align="center", stroke_width=2, stroke_fill=0)
        frames.append(np.broadcast_to(image, (2, 3, image.height, image.width)))
    return np.array(frames)


def find_cuts(frames):
    """Return the index of each frame, other than the first, that starts a shot."""
    return [n for n, window in enumerate(get_windows(frames)) if n > 0 and window[1] == n]


CAPTIONS = "Who is there? Answer me, now.\nStand and unfold yourself.", "Nobody that you would know\nor care to meet."


@pytest.mark.parametrize(("brightness", "noise", "max_missed"), [(1, 2, 0), (0.2, 1, 0), (0.04, 0, 0), (0.04, 0.5, 1)])
def test_cuts_under_static_overlays_are_found_without_false_cuts(brightness, noise, max_missed):
    rng = np.random.default_rng(0)
    scenes = make_random_shots(rng, shot_count=24, max_step=20) * brightness
    # The subtitle stays through every cut, and changes inside some shots.
    captions = [CAPTIONS[(n + 1) // 6 % 2] for n in range(len(scenes))]
    frames = burn_in_overlays(scenes + rng.normal(0, noise, scenes.shape), captions)
    actual = set(find_cuts(frames))
    expected = set(range(3, len(frames), 3))
    assert actual <= expected
    assert len(expected - actual) <= max_missed


@pytest.mark.parametrize("noise", [0, 0.5, 2])
def test_noise_on_a_dark_flat_background_is_not_a_cut(noise):
    scenes = np.random.default_rng(0).normal(6, noise, (12, 216, 384))
    assert find_cuts(burn_in_overlays(scenes, [CAPTIONS[0]] * 12)) == []


def test_fade_to_black_under_static_overlays_is_not_a_cut():
    scene = make_random_shots(np.random.default_rng(0), shot_count=1, max_step=0)[0]
    scenes = scene * np.linspace(0.2, 0, 21)[:, None, None]
    assert find_cuts(burn_in_overlays(scenes, [CAPTIONS[0]] * 21)) == []


def test_cut_between_highlights_on_black_is_found():
    """With no background to compare, the high-contrast parts decide."""
    frames = np.zeros((6, 2, 3, 216, 384), np.uint8)
    for shot, positions in enumerate(np.random.default_rng(0).integers(0, (212, 380), (2, 40, 2))):
        for y, x in positions:
            frames[3 * shot : 3 * shot + 3, ..., y : y + 4, x : x + 4] = 255
    assert find_cuts(frames) == [3]


@pytest.mark.parametrize("override", [{"_SceneChangePrev": 0}, {"threshold": 1}], ids=str)
def test_prop_or_threshold_suppresses_a_cut(override):
    assert get_windows(TWO_SHOTS, **override)[2] == FULL_WINDOW


@pytest.mark.parametrize("override", [{"_SceneChangeNext": 1}, {"_SceneChangePrev": 1}, {"threshold": 0}], ids=str)
def test_prop_or_threshold_forces_a_cut(override):
    assert get_windows(make_panning_frames(), **override)[2] == [2] * 5
