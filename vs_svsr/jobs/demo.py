"""The demo clip: a drawn stereo street, with the small text and thin lines that show what an upscaler recovers."""

import random
from functools import cache

from PIL import Image, ImageDraw, ImageFont

WIDTH, HEIGHT = 960, 544  # of one eye
OVERSAMPLING = 3  # so that a layer can move by a fraction of a pixel
SHOP_NAMES = "BAKERY", "Books & Maps", "HOTEL 24", "Stereo Cinema", "FLOWERS", "Optician", "CAFE"


class _Canvas:
    """An oversampled RGBA layer, two eyes wide, that is drawn on in output pixels."""

    def __init__(self, background: tuple[int, ...]) -> None:
        self.image = Image.new("RGBA", (2 * OVERSAMPLING * WIDTH, OVERSAMPLING * HEIGHT), background)
        self.draw = ImageDraw.Draw(self.image)

    def draw_box(self, x: float, y: float, width: float, height: float, color: tuple[int, ...] | str) -> None:
        self.draw.rectangle([OVERSAMPLING * edge for edge in (x, y, x + width, y + height)], color)

    def draw_line(self, *coordinates: float, width: int, color: str) -> None:
        self.draw.line([OVERSAMPLING * value for value in coordinates], color, OVERSAMPLING * width)

    def draw_text(self, x: float, y: float, text: str, font_size: int, color: str) -> None:
        font = ImageFont.load_default(OVERSAMPLING * font_size)
        self.draw.text((OVERSAMPLING * x, OVERSAMPLING * y), text, color, font, "mm", stroke_width=font_size / 16)


@cache
def _draw_street() -> Image.Image:
    rng, canvas = random.Random(3), _Canvas((150, 196, 232, 255))
    for index, x in enumerate(range(0, 2 * WIDTH, 230)):
        top = rng.randint(30, 130)
        wall_color = tuple(rng.randint(*limits) for limits in ((140, 225), (110, 190), (90, 160)))
        canvas.draw_box(x, top, 226, HEIGHT, wall_color)
        for y in range(top + 20, 270, 66):
            for window_x in range(x + 20, x + 200, 52):
                canvas.draw_box(window_x, y, 32, 46, "ivory")
                for pane in range(4):
                    canvas.draw_box(window_x + 3 + 14 * (pane % 2), y + 3 + 21 * (pane // 2), 11, 18, (40, 60, 85))
        canvas.draw_box(x + 10, 325, 206, 70, rng.choice(["darkred", "navy", "darkgreen"]))
        canvas.draw_text(x + 113, 348, SHOP_NAMES[index % len(SHOP_NAMES)], 28, "white")
        canvas.draw_text(x + 113, 379, f"Open daily from {rng.randint(6, 11)}", 18, "khaki")
    return canvas.image


@cache
def _draw_fence() -> Image.Image:
    canvas = _Canvas((0, 0, 0, 0))
    for x in range(0, 2 * WIDTH, 34):
        for slant in -34, 34:
            canvas.draw_line(x, 450, x + slant, HEIGHT, width=3, color="#202428")
    canvas.draw_line(0, 450, 2 * WIDTH, 450, width=7, color="#202428")
    return canvas.image


def draw_demo_frame(n: int) -> Image.Image:
    """Return frame `n`, side by side. The camera drifts, and the fence is nearer than the street."""
    frame = Image.new("RGB", (2 * WIDTH, HEIGHT))
    for eye in 0, 1:
        for layer, speed, disparity in (_draw_street(), 4, 7), (_draw_fence(), 9, 55):
            x, y = speed * n + disparity * eye, abs(4 * n % 48 - 24) - 24
            window = layer.crop((x, y + 24, x + OVERSAMPLING * WIDTH, y + OVERSAMPLING * HEIGHT))
            view = window.resize((WIDTH, HEIGHT), Image.Resampling.BOX)
            frame.paste(view, (eye * WIDTH, 0), view)
    return frame
