"""Evaluating upscalers on ground-truth clips, by the papers' protocols."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from statistics import fmean

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageFilter
from torch import Tensor

from vs_svsr.errors import SvsrError
from vs_svsr.evaluation import metrics
from vs_svsr.geometry import Size, round_down
from vs_svsr.training.data.degradations import compress_frames, make_triangle_kernel, resample_frames
from vs_svsr.training.data.video_clips import VideoClip

LEFT_CROP_COLUMNS = 64  # the left eye's first columns, which the right eye does not see
MIN_WIDTH = LEFT_CROP_COLUMNS + 11
MIN_HEIGHT = 24
CONTEXT_FRAME_COUNT = 2  # at each end of a clip, used only as neighbors
CRF_BY_DEGRADATION = {"x264": 18, "crf30": 30, "soft": 24}
SOFT_BLUR_SIGMA = 0.5  # in low-resolution pixels
SOFT_NOISE_STD = 3  # in 8-bit steps

type Frames = NDArray[np.uint8]
"""RGB, with shape (time, eye, 3, h, w)."""
type Upscaler = Callable[[Frames, slice], Frames]
"""Takes low-resolution frames and a range of them, and returns that range upscaled."""
type MetricValues = dict[str, float]
"""Values by metric name. The names are keys in the output of `svsr eval --json`."""


def resize_bicubic(frames: Frames, size: Size) -> Frames:
    """Resize `frames` with Pillow's bicubic filter, which reproduces the papers' published baselines."""
    return _transform_planes(frames, lambda plane: plane.resize(size, Image.Resampling.BICUBIC))


def normalize_frames(frames: Frames) -> Tensor:
    """Return `frames` as an fp32 tensor in 0..1."""
    return torch.tensor(frames) / 255


def blur_frames(frames: Frames, sigma: float) -> Frames:
    """Blur `frames` with Pillow's Gaussian filter. `sigma` is in pixels."""
    return _transform_planes(frames, lambda plane: plane.filter(ImageFilter.GaussianBlur(sigma)))


def _transform_planes(frames: Frames, transform: Callable[[Image.Image], Image.Image]) -> Frames:
    planes = frames.reshape(-1, *frames.shape[-2:])
    transformed = np.stack([np.asarray(transform(Image.fromarray(plane))) for plane in planes])
    return transformed.reshape(*frames.shape[:-2], *transformed.shape[1:])


def add_luma_noise(frames: Frames, std: float) -> Frames:
    """Add Gaussian noise of `std` 8-bit steps. Each eye's content seeds its noise, so identical eyes stay identical."""
    noise_shape = len(frames), 1, *frames.shape[-2:]
    noise = [np.random.default_rng(int(eye.sum())).normal(0, std, noise_shape) for eye in frames.swapaxes(0, 1)]
    noisy_frames: Frames = (frames + np.stack(noise, 1)).round().clip(0, 255).astype(np.uint8)
    return noisy_frames


def degrade_frames(hr_frames: Frames, scale: int, degradation: str) -> Frames:
    """Downscale `hr_frames` by `scale`. `degradation` is `bicubic`, `aliased` or a key of `CRF_BY_DEGRADATION`."""
    lr_size = Size(hr_frames.shape[-1] // scale, hr_frames.shape[-2] // scale)
    if degradation == "aliased":
        return _quantize_frames(resample_frames(normalize_frames(hr_frames), lr_size, make_triangle_kernel(scale)))
    if degradation == "soft":
        lr_frames = resize_bicubic(blur_frames(hr_frames, SOFT_BLUR_SIGMA * scale), lr_size)
        lr_frames = add_luma_noise(lr_frames, SOFT_NOISE_STD)
    else:
        lr_frames = resize_bicubic(hr_frames, lr_size)
    if degradation == "bicubic":
        return lr_frames
    crf = str(CRF_BY_DEGRADATION[degradation])
    eyes = normalize_frames(lr_frames).split(1, dim=1)
    return _quantize_frames(torch.cat([compress_frames(eye, crf=crf) for eye in eyes], 1))


def _quantize_frames(frames: Tensor) -> Frames:
    return (frames * 255).round().byte().numpy()


def withhold_other_eye(upscale: Upscaler) -> Upscaler:
    """Return an upscaler that runs `upscale` once for each eye, with that eye as both inputs."""

    def upscale_eyes_separately(lr_frames: Frames, frame_range: slice) -> Frames:
        return np.stack([upscale(lr_frames[:, [eye, eye]], frame_range)[:, eye] for eye in (0, 1)], 1)

    return upscale_eyes_separately


def average_metrics(rows: Iterable[MetricValues]) -> MetricValues:
    """Return each metric's mean over the `rows` that have it."""
    values_by_name = defaultdict(list)
    for row in rows:
        for name, value in row.items():
            values_by_name[name].append(value)
    return {name: fmean(values) for name, values in values_by_name.items()}


def compute_pair_metrics(output: Tensor, target: Tensor) -> MetricValues:
    """Return PSNR and SSIM of a stereo pair, (2, 3, h, w): in RGB and Y, on both eyes and on the cropped left eye."""
    images_by_color = {"rgb": (output, target), "y": (metrics.compute_luma(output), metrics.compute_luma(target))}
    left_crop = np.s_[0, ..., LEFT_CROP_COLUMNS:]
    values = {}
    for color, (output_images, target_images) in images_by_color.items():
        for name, compute_metric in ("psnr", metrics.compute_psnr), ("ssim", metrics.compute_ssim):
            values[f"{name}_{color}_both"] = float(compute_metric(output_images, target_images).mean())
            values[f"{name}_{color}_left"] = float(compute_metric(output_images[left_crop], target_images[left_crop]))
    return values


def compute_clip_metrics(output: Tensor, target: Tensor, target_disparity: metrics.DisparityMap | None) -> MetricValues:
    """Return the metrics of a clip, (time, eye, 3, h, w) in 0..1. `target_disparity` is that of its center frame.

    A still has no `flicker`, and a clip with no reliable disparity has no `epe`.
    """
    values = average_metrics(map(compute_pair_metrics, output, target, strict=True))
    if len(target) > 1:
        values["flicker"] = float(metrics.compute_flicker(output, target))
    if target_disparity is not None and target_disparity.is_reliable.any():
        values["epe"] = float(metrics.compute_end_point_error(output[len(output) // 2], target_disparity))
    return values


@dataclass(frozen=True)
class EvaluationProtocol:
    """Which frames of a clip are evaluated, and how their low-resolution inputs are made."""

    scale: int
    degradations: tuple[str, ...] = ("bicubic",)
    max_frame_count: int = 11
    """The number of frames to read from the middle of each clip, including the context frames."""

    def check_clip_size(self, clip: VideoClip) -> None:
        """Raise `SvsrError` if `clip` is too small to evaluate."""
        min_size = Size(MIN_WIDTH + 2 * self.scale, MIN_HEIGHT)
        if clip.size.width < min_size.width or clip.size.height < min_size.height:
            raise SvsrError(
                f"{clip.name} is {clip.size}, but evaluation at ×{self.scale} with a {LEFT_CROP_COLUMNS}-column crop "
                f"requires at least {min_size}; remove the clip."
            )

    def evaluate_clip(self, clip: VideoClip, upscalers: Mapping[str, Upscaler]) -> dict[tuple[str, str], MetricValues]:
        """Return the metrics by degradation and upscaler name, starting with a baseline named `bicubic`."""
        frame_count = min(clip.length, self.max_frame_count)
        start = (clip.length - frame_count) // 2
        context_count = CONTEXT_FRAME_COUNT if frame_count > 2 * CONTEXT_FRAME_COUNT else 0
        evaluated_range = slice(context_count, frame_count - context_count)

        is_compressed = any(degradation in CRF_BY_DEGRADATION for degradation in self.degradations)
        needs_even_lr_size = frame_count > 1 or is_compressed  # for 4:2:0
        alignment = 2 * self.scale if needs_even_lr_size else self.scale
        hr_size = Size(round_down(clip.size.width, alignment), round_down(clip.size.height, alignment))
        hr_frames = clip.read(start, start + frame_count)[..., : hr_size.height, : hr_size.width]
        target = normalize_frames(hr_frames[evaluated_range])
        center_pair = target[len(target) // 2]
        is_monoscopic = torch.equal(center_pair[0], center_pair[1])
        target_disparity = None if is_monoscopic else metrics.estimate_disparity(center_pair)

        def upscale_bicubic(lr_frames: Frames, frame_range: slice) -> Frames:
            return resize_bicubic(lr_frames[frame_range], hr_size)

        results = {}
        for degradation in self.degradations:
            lr_frames = degrade_frames(hr_frames, self.scale, degradation)
            for name, upscale in {"bicubic": upscale_bicubic, **upscalers}.items():
                output = normalize_frames(upscale(lr_frames, evaluated_range))
                results[degradation, name] = compute_clip_metrics(output, target, target_disparity)
        return results
