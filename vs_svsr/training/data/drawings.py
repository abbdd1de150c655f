"""Synthetic content that photo collections lack: text, subtitles, line art and hard-edged shapes."""

import string

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFont

from vs_svsr.training.data.sample import sample_log_uniform

OVERSAMPLING = 2
CHARACTERS = list(4 * string.ascii_lowercase + string.ascii_uppercase + string.digits + 24 * " " + ".,!?'-")

type Color = tuple[int, ...]


def draw_text(rng: Generator, photo: Image.Image) -> Image.Image:
    """Return an image of `photo`'s size: either outlined subtitles over it, or text on a solid background."""
    canvas = _create_canvas(photo)
    draw = ImageDraw.Draw(canvas)
    has_solid_background = rng.random() < 0.5
    background_color = _sample_color(rng, photo)
    if has_solid_background:
        draw.rectangle((0, 0, *canvas.size), background_color)
        text_color = stroke_color = _sample_color(rng, photo, contrast_with=background_color)
        max_stroke_fraction, max_line_spacing = 0.04, 1.5
    else:
        text_color = (255, 255, int(rng.choice([255, 255, 0])))
        stroke_color = (0, 0, 0)
        max_stroke_fraction, max_line_spacing = 0.08, 3

    y = 0.0
    while y < canvas.height:
        font_size = OVERSAMPLING * sample_log_uniform(rng, 12, 64)
        text = "".join(rng.choice(CHARACTERS, int(2.5 * canvas.width / font_size)))
        stroke_width = font_size * rng.uniform(0, max_stroke_fraction)
        font = ImageFont.load_default(font_size)
        draw.text((0, y), text, text_color, font, stroke_width=stroke_width, stroke_fill=stroke_color)
        y += font_size * rng.uniform(1.1, max_line_spacing)
    return canvas.resize(photo.size, Image.Resampling.LANCZOS)


def draw_shapes(rng: Generator, photo: Image.Image) -> Image.Image:
    """Return `photo` overlaid with polygons and ellipses in its own colors. With outlines, they resemble line art."""
    canvas = _create_canvas(photo)
    draw = ImageDraw.Draw(canvas)
    has_outlines = rng.random() < 0.4
    for _ in range(int(sample_log_uniform(rng, 20, 200))):
        center = rng.uniform(0, canvas.size)
        color = _sample_color(rng, photo)
        length = canvas.width * sample_log_uniform(rng, 0.02, 0.4)
        thickness = canvas.width * sample_log_uniform(rng, 0.002, 0.1)
        angle = _sample_angle(rng)
        length_axis = np.array([np.cos(angle), np.sin(angle)])
        thickness_axis = np.array([-np.sin(angle), np.cos(angle)])
        vertex_count = int(rng.choice([4, 4, 3, 40]))
        vertex_angles = np.linspace(0, 2 * np.pi, vertex_count, endpoint=False)[:, None] + np.pi / 4
        vertices = center + length * np.cos(vertex_angles) * length_axis
        vertices += thickness * np.sin(vertex_angles) * thickness_axis
        outline_width = int(rng.integers(2, 7))
        copy_spacing = thickness * rng.uniform(2.5, 5)
        copy_count = rng.integers(2, 9) if rng.random() < 0.15 else 1
        for copy_index in range(copy_count):
            points = [(x, y) for x, y in vertices + copy_index * copy_spacing * thickness_axis]
            draw.polygon(points, color)
            if has_outlines:
                draw.line([*points, points[0]], (16, 16, 16), outline_width, joint="curve")
    drawing = canvas.resize(photo.size, Image.Resampling.LANCZOS)
    return drawing if has_outlines else Image.blend(drawing, photo, rng.uniform(0, 0.3))


def _create_canvas(photo: Image.Image) -> Image.Image:
    """Return `photo` upscaled by `OVERSAMPLING`, so that what is drawn on it is antialiased by downscaling."""
    return photo.resize((OVERSAMPLING * photo.width, OVERSAMPLING * photo.height), Image.Resampling.BICUBIC)


def _sample_angle(rng: Generator) -> float:
    """Return an angle in radians: either uniform, or near horizontal or vertical."""
    if rng.random() < 0.5:
        return rng.uniform(0, np.pi)
    return float(np.pi / 2 * rng.integers(2) + rng.normal(0, 0.08))


def _sample_color(rng: Generator, photo: Image.Image, contrast_with: Color | None = None) -> Color:
    """Return a random pixel's color at a random brightness: light if `contrast_with` is dark, and vice versa."""
    color = np.array(photo.getpixel((int(rng.integers(photo.width)), int(rng.integers(photo.height)))), float)
    color *= sample_log_uniform(rng, 0.4, 2)
    if contrast_with is not None:
        color *= 0.3
        if sum(contrast_with) < 3 * 128:
            color += 180
    return tuple(int(value) for value in color.clip(0, 255))
