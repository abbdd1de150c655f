"""Reading image files."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from vs_svsr.errors import SvsrError
from vs_svsr.geometry import Size
from vs_svsr.limits import MAX_EYE_SIDE, MAX_PACKED_SIZE

# Pillow's default limit would warn about valid stereo images. It has no setting for one call.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PACKED_SIZE.pixel_count)
_PIXEL_LIMIT_LOCK = threading.Lock()


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    """Open `path` with Pillow, without decoding it.

    Raises `SvsrError` if the image has more pixels than `MAX_PACKED_SIZE`, or if decoding fails anywhere in the block.
    """
    try:
        with _suspend_pixel_limit():
            image = Image.open(path)
        with image:
            _check_pixel_count(path, image)
            yield image
    except SvsrError:
        raise
    except (OSError, ValueError, EOFError, SyntaxError, Image.DecompressionBombError) as error:
        raise SvsrError(f"{path} cannot be read as an image; remove or replace it.") from error


def read_image(path: Path, page: int = 0) -> Image.Image:
    """Decode image number `page` of the file as 8-bit RGB, with its EXIF orientation applied."""
    with open_image(path) as image:
        with _suspend_pixel_limit():
            image.seek(page)
        _check_pixel_count(path, image)
        oriented = ImageOps.exif_transpose(image)
        if oriented.mode.startswith("I"):  # Pillow would clip 16-bit grayscale instead of scaling it
            oriented = Image.fromarray((np.asarray(oriented) >> 8).astype(np.uint8))
        return oriented.convert("RGB")


@contextmanager
def _suspend_pixel_limit() -> Iterator[None]:
    """Disable Pillow's size check while a header is read, because its error does not give the width and height."""
    with _PIXEL_LIMIT_LOCK:
        pixel_limit = Image.MAX_IMAGE_PIXELS
        Image.MAX_IMAGE_PIXELS = None
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = pixel_limit


def _check_pixel_count(path: Path, image: Image.Image) -> None:
    size = Size(*image.size)
    if size.pixel_count > MAX_PACKED_SIZE.pixel_count:
        raise SvsrError(
            f"{path} is {size}, which has more pixels than the limit of {MAX_PACKED_SIZE}; "
            f"crop or downscale it to at most {MAX_EYE_SIDE} pixels a side for each eye."
        )
