"""Draws docs/before-after.png and docs/restoration.png from the demo clip, with bicubic and the default model."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

import vs_svsr
from vs_svsr.evaluation.protocol import Frames, degrade_frames, resize_bicubic
from vs_svsr.geometry import Size
from vs_svsr.jobs.demo import HEIGHT, WIDTH, draw_demo_frame
from vs_svsr.media.arrays import array_to_clip, clips_to_array

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
SCALE = 4
FRAME_COUNT = 5
CENTER_INDEX = FRAME_COUNT // 2
LABEL_HEIGHT = 28
PANEL_GAP = 8


def upscale_left_eye(lr_frames: Frames, restore: float = 0) -> np.ndarray:
    """Return the upscaled left eye of the center frame, (3, h, w)."""
    eyes = [array_to_clip(lr_frames[:, eye].__getitem__, FRAME_COUNT) for eye in (0, 1)]
    left, _ = vs_svsr.TransSVSR(*eyes, SCALE, restore=restore)
    return clips_to_array(left[CENTER_INDEX])[0, 0]


def upscale_left_eye_bicubic(lr_frames: Frames) -> np.ndarray:
    """Return the left eye of the center frame, upscaled by Pillow's bicubic filter, (3, h, w)."""
    return resize_bicubic(lr_frames[CENTER_INDEX, 0], Size(WIDTH, HEIGHT))


def save_figure(file_name: str, images_by_label: dict[str, np.ndarray], crop_box: tuple[int, int, int, int]) -> None:
    """Write a row of labeled crops of the images, each (3, h, w), to `file_name` in the docs directory."""
    left, top, right, bottom = crop_box
    panel_stride = right - left + PANEL_GAP
    figure = Image.new("RGB", (len(images_by_label) * panel_stride - PANEL_GAP, bottom - top + LABEL_HEIGHT), "white")
    for index, (label, image) in enumerate(images_by_label.items()):
        x = index * panel_stride
        figure.paste(Image.fromarray(np.moveaxis(image, 0, 2)).crop(crop_box), (x, LABEL_HEIGHT))
        ImageDraw.Draw(figure).text((x + 2, 2), label, "black", ImageFont.load_default(19))
    figure.save(DOCS_DIRECTORY / file_name, optimize=True)


if __name__ == "__main__":
    packed_frames = np.stack([draw_demo_frame(n) for n in range(FRAME_COUNT)])
    hr_frames = packed_frames.reshape(FRAME_COUNT, HEIGHT, 2, WIDTH, 3).transpose(0, 2, 4, 1, 3)

    clean_frames = degrade_frames(hr_frames, SCALE, "bicubic")
    clean_images = {"Bicubic": upscale_left_eye_bicubic(clean_frames), "vs-svsr": upscale_left_eye(clean_frames)}
    save_figure("before-after.png", clean_images, (10, 220, 450, 520))

    soft_frames = degrade_frames(hr_frames, SCALE, "soft")
    soft_images = {"Bicubic": upscale_left_eye_bicubic(soft_frames)}
    soft_images |= {f"restore={restore}": upscale_left_eye(soft_frames, restore) for restore in (0, 1)}
    save_figure("restoration.png", soft_images, (0, 230, 290, 490))
