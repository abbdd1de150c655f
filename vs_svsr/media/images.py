"""Image files as clips, and a frame as an image file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import av
import numpy as np
import vapoursynth as vs
from numpy.typing import NDArray
from PIL import Image, ImageOps

from vs_svsr.errors import SvsrError
from vs_svsr.images import open_image, read_image
from vs_svsr.media.arrays import array_to_clip, clips_to_array

IMAGE_FORMATS = {".png": "PNG", ".pns": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".jps": "JPEG"}
"""Pillow's format for each output suffix."""
MAX_JPEG_SIDE, DEFAULT_JPEG_QUALITY = 65500, 95


def read_image_array(path: Path, page: int = 0) -> NDArray[Any]:
    """Return an image as RGB planes, (3, height, width), in uint8 or uint16."""
    if path.suffix.lower() in (".png", ".tif", ".tiff"):  # Pillow drops the low byte of 16-bit color
        with open_image(path), path.open("rb") as file, av.open(file, "r") as container:
            stream = container.streams.video[0]
            if stream.cctx.format and stream.cctx.format.components[0].bits > 8:
                return next(container.decode(stream)).to_ndarray(format="rgb48le").transpose(2, 0, 1)
    return np.asarray(read_image(path, page)).transpose(2, 0, 1)


def images_to_clip(paths: Sequence[Path], page: int = 0) -> vs.VideoNode:
    """Return an RGB clip with one frame for each file. Each is read when its frame is requested."""
    first = read_image_array(paths[0], page)

    def read_frame(n: int) -> NDArray[Any]:
        planes = read_image_array(paths[n], page) if n else first
        if (planes.shape, planes.dtype) != (first.shape, first.dtype):
            raise SvsrError(f"{paths[n]} differs in size or depth from {paths[0].name}; make the frames match.")
        return planes

    return array_to_clip(read_frame, len(paths))


def write_image(clip: vs.VideoNode, path: Path, source: Path, quality: float | None) -> None:
    """Write a one-frame RGB clip. At 8 bits, it keeps the color profile and EXIF data of the image `source`."""
    pixels = np.ascontiguousarray(clips_to_array(clip)[0, 0].transpose(1, 2, 0))
    if pixels.dtype == np.uint16:
        encoder = av.CodecContext.create("png", "w")
        encoder.width, encoder.height, encoder.pix_fmt = clip.width, clip.height, "rgb48be"
        packets = encoder.encode(av.VideoFrame.from_ndarray(pixels, "rgb48be")) + encoder.encode()
        path.write_bytes(b"".join(map(bytes, packets)))
        return
    with open_image(source) as original:
        oriented = ImageOps.exif_transpose(original)
        profile = oriented.info.get("icc_profile") if oriented.mode in ("RGB", "RGBA", "P") else None
        metadata = {"icc_profile": profile, "exif": oriented.getexif()}
    jpeg_quality = round(quality or DEFAULT_JPEG_QUALITY)
    Image.fromarray(pixels).save(
        path, IMAGE_FORMATS[path.suffix.lower()], quality=jpeg_quality, subsampling=0, **metadata
    )
