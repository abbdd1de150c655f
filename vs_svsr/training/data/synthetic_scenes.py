"""Stereo video rendered from photos: layers that move and deform at different depths, with ground-truth flow."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from numpy.typing import ArrayLike
from PIL import Image, ImageFilter, ImageOps
from torch import Tensor

from vs_svsr.geometry import Size
from vs_svsr.images import read_image
from vs_svsr.networks.layers import box_blur
from vs_svsr.training.data import drawings
from vs_svsr.training.data.camera import simulate_camera, simulate_clean_camera
from vs_svsr.training.data.sample import GroundTruthSample, sample_log_uniform, to_float_tensor

TEXTURE_SIZE = 384  # the width and height of a layer's texture, in high-resolution pixels
DEFOCUS_PROBABILITY = 0.18  # of the background, in a scene for restoration
DEFOCUS_SIGMA_RANGE = 0.7, 3.0  # in low-resolution pixels


def build_pixel_grid(height: int, width: int) -> Tensor:
    """Return the (x, y) coordinates of each pixel's center, relative to the image's center: (height, width, 2)."""
    x = torch.arange(width) - (width - 1) / 2
    y = torch.arange(height) - (height - 1) / 2
    return torch.stack(torch.meshgrid(x, y, indexing="xy"), -1)


class DisplacementField:
    """A smooth 2-D displacement: a `translation`, a 2×2 `shear`, and a random sinusoid of the given `amplitude`."""

    def __init__(self, rng: Generator, translation: ArrayLike, shear: ArrayLike, amplitude: ArrayLike) -> None:
        self.translation = to_float_tensor(translation)
        self.shear = to_float_tensor(shear)
        self.amplitude = to_float_tensor(amplitude)
        self.wave_vector = to_float_tensor(rng.normal(0, 0.2, (2, 1)))
        self.phase = to_float_tensor(rng.uniform(0, 7, 2))

    def __call__(self, points: Tensor) -> Tensor:
        """Return the displacement at `points`. Both are (..., 2), as (x, y)."""
        sinusoid = torch.sin(points @ self.wave_vector + self.phase)
        return self.translation + points @ self.shear.T + self.amplitude * sinusoid


def _sample_speed(rng: Generator) -> float:
    """Return a layer's speed in low-resolution pixels per frame: usually slow, and sometimes zero or fast."""
    if rng.random() >= 0.94:
        return sample_log_uniform(rng, 6, 25)
    speed = sample_log_uniform(rng, 0.1, 6)
    return speed if rng.random() > 0.08 else 0.0


def _sample_velocity_field(rng: Generator, speed: float) -> DisplacementField:
    deformation = min(speed, 1)
    shear_std = deformation * sample_log_uniform(rng, 0.002, 0.05)
    shear = shear_std * (rng.normal(size=(2, 2)) + rng.normal() * np.eye(2)) / 1.4
    translation = rng.normal(0, speed, 2)
    amplitude = rng.normal(0, deformation * sample_log_uniform(rng, 0.02, 0.4), 2)
    return DisplacementField(rng, translation, shear, amplitude)


def _sample_disparity_field(rng: Generator, scene_parallax: np.ndarray) -> DisplacementField:
    x_slant = rng.normal(0, 0.04) * rng.random()
    y_slant = rng.normal(0, sample_log_uniform(rng, 0.01, 0.25))
    translation = scene_parallax + np.array([rng.normal(0, 3), 0])
    amplitude = [sample_log_uniform(rng, 0.02, 0.6), 0]
    return DisplacementField(rng, translation, np.array([[x_slant, y_slant], [0, 0]]), amplitude)


def _sample_scene_parallax(rng: Generator) -> np.ndarray:
    """Return the (x, y) offset between the eyes that all layers share. Real cameras are often misaligned in y."""
    x = rng.normal(0, 6)
    y = rng.normal(0, sample_log_uniform(rng, 0.1, 2))
    return np.array([x, y if rng.random() < 0.3 else 0])


class Layer:
    """The random motion of one texture over time and between the eyes. Distances are in low-resolution pixels."""

    def __init__(self, rng: Generator, frame_count: int, scene_parallax: np.ndarray) -> None:
        speed = _sample_speed(rng)
        self.velocity = _sample_velocity_field(rng, speed)
        self.disparity = _sample_disparity_field(rng, scene_parallax)
        self.frame_offsets = (torch.arange(frame_count) - frame_count // 2).view(-1, 1, 1, 1, 1)
        self.jitter = self.frame_offsets.abs() * to_float_tensor(rng.normal(0, 0.15 * speed, (frame_count, 1, 1, 1, 2)))
        self.eye_indices = torch.arange(2).view(2, 1, 1, 1)

    def compute_offsets(self, points: Tensor) -> Tensor:
        """Return the offsets from `points` in each frame and eye to the texture: (time, eye, h, w, 2)."""
        return self.frame_offsets * self.velocity(points) + self.jitter + self.eye_indices * self.disparity(points)

    def compute_flow(self, lr_size: Size) -> Tensor:
        """Return the flow from the center frame to each other frame, then to the other eye: (view, eye, h, w, 2)."""
        center_index = len(self.frame_offsets) // 2
        points = build_pixel_grid(*lr_size.shape)
        texture_points = points + self.eye_indices * self.disparity(points)
        # Fixed-point iteration finds where each texture point appears in the other views.
        temporal_points = stereo_points = points
        for _ in range(4):
            temporal_points = texture_points - self.compute_offsets(temporal_points)
            stereo_points = texture_points - (1 - self.eye_indices) * self.disparity(stereo_points)
        view_points = [temporal_points[:center_index], temporal_points[center_index + 1 :], stereo_points[None]]
        return torch.cat(view_points) - points

    def build_sampling_grid(self, rng: Generator, lr_size: Size, scale: int) -> Tensor:
        """Return a high-resolution grid for `grid_sample` at a random position and zoom: (time, eye, h, w, 2).

        Zooming out has no antialiasing, so the texture aliases as it would on a sensor.
        """
        width, height = lr_size.scale_by(scale)
        offsets = self.compute_offsets(build_pixel_grid(*lr_size.shape)).flatten(0, 1).permute(0, 3, 1, 2)
        offsets = F.interpolate(offsets * scale, (height, width), mode="bilinear").permute(0, 2, 3, 1)
        margins = [max(TEXTURE_SIZE - width, 0), max(TEXTURE_SIZE - height, 0)]
        origin = to_float_tensor(np.round(rng.uniform(-0.5, 0.5, 2) * margins))
        zoom = 1 if rng.random() < 0.75 else rng.uniform(1, 1.6)
        sampling_grid = (offsets + (build_pixel_grid(height, width) + origin)) * (2 * zoom / TEXTURE_SIZE)
        return sampling_grid.reshape(-1, 2, height, width, 2)


class SyntheticSceneSource:
    """A `SampleSource` that renders `photos`. The constructor raises `SvsrError` if one is unreadable.

    With `is_restoration`, scenes have no noise or sharpening, and some have a defocused background.
    """

    def __init__(self, photos: Sequence[Path], *, is_restoration: bool = False) -> None:
        self.photos = photos
        self.is_restoration = is_restoration
        # Flat or defocused photos give little training signal, so high-contrast photos are sampled more often.
        contrasts = np.array([_measure_contrast(read_image(path)) for path in photos]).clip(0.008, 0.04)
        self.probabilities = contrasts / contrasts.sum()

    def generate_sample(self, rng: Generator, frame_count: int, lr_size: Size, scale: int) -> GroundTruthSample:
        """Render a background layer and, usually, a foreground layer, then apply the camera model."""
        scene_parallax = _sample_scene_parallax(rng)
        background = Layer(rng, frame_count, scene_parallax)
        is_defocused = self.is_restoration and rng.random() < DEFOCUS_PROBABILITY
        defocus_sigma = scale * sample_log_uniform(rng, *DEFOCUS_SIGMA_RANGE) if is_defocused else 0
        texture = self.generate_texture(rng, defocus_sigma)
        frames = _render_texture(texture, background.build_sampling_grid(rng, lr_size, scale), "bicubic")
        flow = background.compute_flow(lr_size)

        if rng.random() < 0.6:
            foreground = Layer(rng, frame_count, scene_parallax)
            texture = self.generate_texture(rng)
            sampling_grid = foreground.build_sampling_grid(rng, lr_size, scale)
            alpha = _render_random_alpha(rng, texture, sampling_grid)
            frames = torch.lerp(frames, _render_texture(texture, sampling_grid, "bicubic"), alpha)
            is_foreground = alpha[frame_count // 2, :, 0, scale // 2 :: scale, scale // 2 :: scale, None] > 0.5
            flow = torch.where(is_foreground, foreground.compute_flow(lr_size), flow)
        frames = simulate_clean_camera(rng, frames) if self.is_restoration else simulate_camera(rng, frames, scale)
        return GroundTruthSample(frames, flow.movedim(-1, 2))

    def generate_texture(self, rng: Generator, defocus_sigma: float = 0) -> Tensor:
        """Return an augmented crop of a random photo: (1, 3, TEXTURE_SIZE, TEXTURE_SIZE), RGB in 0..1.

        It is blurred by a Gaussian of `defocus_sigma` texture pixels.
        """
        # Restoration overfits to drawn edges and added contrast, and then oversharpens real video.
        augmentation_rate = 0.5 if self.is_restoration else 1
        photo = read_image(self.photos[rng.choice(len(self.photos), p=self.probabilities)])
        # Large photos have little detail at the pixel level, so a larger crop is downscaled.
        crop_size = min(*photo.size, round(TEXTURE_SIZE * sample_log_uniform(rng, 1, 3)))
        x = int(rng.integers(photo.width - crop_size + 1))
        y = int(rng.integers(photo.height - crop_size + 1))
        photo = photo.crop((x, y, x + crop_size, y + crop_size))
        # Detailed textures give more training signal, so most are downscaled further, and many get shapes or contrast.
        downscale_factor = sample_log_uniform(rng, 1.15, 2) if rng.random() < 0.6 else 1
        resized_size = min(math.ceil(crop_size / downscale_factor), TEXTURE_SIZE)
        photo = _pad_to_texture_size(photo.resize((resized_size, resized_size), Image.Resampling.LANCZOS))

        random_value = rng.random()
        if random_value < 0.08 * augmentation_rate:
            photo = drawings.draw_text(rng, photo)
        elif random_value < 0.4 * augmentation_rate:
            photo = drawings.draw_shapes(rng, photo)
        if defocus_sigma:
            photo = photo.filter(ImageFilter.GaussianBlur(defocus_sigma))
        elif rng.random() < 0.15:
            photo = photo.filter(ImageFilter.GaussianBlur(sample_log_uniform(rng, 0.4, 1.3)))
        if rng.random() < 0.04:
            photo = ImageOps.grayscale(photo).convert("RGB")
        if rng.random() < 0.25:
            photo = photo.transpose(Image.Transpose.TRANSPOSE)

        pixels = _image_to_tensor(photo).to(torch.get_default_device()).contiguous()
        texture = pixels * (sample_log_uniform(rng, 0.5, 1.7) / 255)
        contrast = sample_log_uniform(rng, 1, 2.5) if rng.random() < 0.5 * augmentation_rate else 1
        return texture.mean().lerp(texture, contrast).clamp_(0, 1)[None]


def _render_texture(texture: Tensor, sampling_grid: Tensor, mode: str) -> Tensor:
    """Sample `texture`, (1, channels, h, w), at `sampling_grid`. Return (time, eye, channels, h, w)."""
    stacked_grid = sampling_grid.flatten(0, 2)[None]  # all frames and eyes, stacked vertically
    rendered = F.grid_sample(texture, stacked_grid, mode, "reflection", align_corners=False)
    return rendered.view(-1, *sampling_grid.shape[:-1]).permute(1, 2, 0, 3, 4)


def _render_random_alpha(rng: Generator, texture: Tensor, sampling_grid: Tensor) -> Tensor:
    """Return a foreground's opacity in 0..1: smooth random regions, whose edges may follow `texture`'s detail."""
    noise = to_float_tensor(rng.normal(-0.4, 1, (1, 1, 9, 9)))
    signed_mask = F.interpolate(noise, (TEXTURE_SIZE, TEXTURE_SIZE), mode="bicubic")
    if rng.random() < 0.5:
        signed_mask = signed_mask + (texture[:, 1:2] - 0.5)
    edge_sharpness = sample_log_uniform(rng, 8, 30)
    return (_render_texture(signed_mask, sampling_grid, "bilinear") * edge_sharpness).clamp_(0, 1)


def _image_to_tensor(image: Image.Image) -> Tensor:
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)


def _measure_contrast(photo: Image.Image) -> float:
    """Return the mean absolute difference between the green channel, in 0..1, and its local mean."""
    green = _image_to_tensor(photo)[None, 1:2] / 255
    return float((green - box_blur(green)).abs().mean())


def _pad_to_texture_size(photo: Image.Image) -> Image.Image:
    padding = [(0, TEXTURE_SIZE - photo.height), (0, TEXTURE_SIZE - photo.width), (0, 0)]
    return Image.fromarray(np.pad(np.asarray(photo), padding, "symmetric"))
