"""The protocol's choice of frames, crops and metrics, with upscalers whose errors are known."""

import numpy as np
import pytest
from helpers import compute_psnr, make_panning_frames

from vs_svsr.errors import SvsrError
from vs_svsr.evaluation.protocol import EvaluationProtocol, degrade_frames, withhold_other_eye
from vs_svsr.geometry import Size
from vs_svsr.training.data.video_clips import VideoClip

CLIP_SIZE = Size(128, 64)


def make_clip(frames):
    size = Size(frames.shape[-1], frames.shape[-2])
    return VideoClip("clip", len(frames), size, lambda start, stop: frames[start:stop])


def evaluate_output(hr_frames, output_frames):
    """Return the metrics of an upscaler that ignores its input and returns `output_frames`."""
    upscalers = {"stub": lambda lr_frames, frame_range: output_frames[frame_range]}
    return EvaluationProtocol(scale=4).evaluate_clip(make_clip(hr_frames), upscalers)["bicubic", "stub"]


def test_context_frames_are_not_evaluated():
    hr_frames = make_panning_frames(length=7, size=CLIP_SIZE)
    output_frames = hr_frames.copy()
    output_frames[[0, 1, 5, 6]] = 0
    values = evaluate_output(hr_frames, output_frames)
    assert values["psnr_rgb_both"] == pytest.approx(100)
    assert values["ssim_y_both"] == pytest.approx(1, abs=1e-4)
    assert (values["flicker"], values["epe"]) == (0, 0)


def test_left_metrics_exclude_right_eye_and_first_64_columns():
    hr_frames = make_panning_frames(length=1, size=CLIP_SIZE)
    output_frames = hr_frames ^ 1  # an error of one 8-bit step in every sample
    output_frames[:, 0, ..., 64:] = hr_frames[:, 0, ..., 64:]
    values = evaluate_output(hr_frames, output_frames)
    assert values["psnr_rgb_left"] == pytest.approx(100)
    expected_psnrs = 10 * np.log10(255**2 / np.array([0.5, 1]))
    assert values["psnr_rgb_both"] == pytest.approx(expected_psnrs.mean(), abs=0.001)


def test_epe_measures_disparity_error_of_output():
    hr_frames = make_panning_frames(length=1, parallax=(10, 0))
    output_frames = make_panning_frames(length=1, parallax=(11, 0))
    assert evaluate_output(hr_frames, output_frames)["epe"] == pytest.approx(1, abs=0.25)


def test_monoscopic_still_has_no_flicker_or_epe():
    hr_frames = make_panning_frames(length=1, size=CLIP_SIZE, parallax=(0, 0))
    assert evaluate_output(hr_frames, hr_frames).keys().isdisjoint({"flicker", "epe"})


def test_withhold_other_eye_passes_each_eye_as_both_inputs():
    def swap_eyes(lr_frames, frame_range):
        return lr_frames[frame_range, ::-1]

    frames = make_panning_frames(length=3, size=CLIP_SIZE)
    assert np.array_equal(withhold_other_eye(swap_eyes)(frames, slice(1, 3)), frames[1:])


@pytest.mark.parametrize("degradation", ["crf30", "soft"])
def test_heavy_degradation_is_reproducible_and_worse_than_x264(degradation):
    hr_frames = make_panning_frames(parallax=(0, 0))
    clean = degrade_frames(hr_frames, 2, "bicubic")
    degraded = degrade_frames(hr_frames, 2, degradation)
    assert compute_psnr(degraded, clean) < compute_psnr(degrade_frames(hr_frames, 2, "x264"), clean) - 3
    assert np.array_equal(degrade_frames(hr_frames, 2, degradation), degraded)
    assert np.array_equal(degraded[:, 0], degraded[:, 1])


@pytest.mark.parametrize("degradation", ["x264", "crf30", "soft"])
def test_still_is_cropped_to_an_even_size_for_compression(degradation):
    clip = make_clip(make_panning_frames(length=1, size=(132, 68)))
    results = EvaluationProtocol(4, (degradation,)).evaluate_clip(clip, {})
    assert results[degradation, "bicubic"]["psnr_rgb_both"] > 20


def test_small_clip_is_rejected():
    clip = make_clip(make_panning_frames(length=1, size=(82, 24)))
    with pytest.raises(SvsrError, match=r"clip is 82×24.*at least 83×24"):
        EvaluationProtocol(scale=4).check_clip_size(clip)
