"""Reading image files, and the limit on their size."""

import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image

from vs_svsr.errors import SvsrError
from vs_svsr.images import open_image, read_image
from vs_svsr.limits import MAX_PACKED_SIZE

pytestmark = pytest.mark.filterwarnings("error")


def write_png_header(path, width, height):
    """Write a PNG that declares a size but has no pixel data, so that any attempt to decode it fails."""

    def pack_chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + pack_chunk(header) + pack_chunk(b"IDAT") + pack_chunk(b"IEND"))
    return path


@pytest.mark.parametrize("size", [(16385, 8192), (20000, 10000), (100000, 100000)], ids=str)
def test_oversized_image_is_rejected_before_decoding(tmp_path, size):
    with pytest.raises(SvsrError, match=rf"large\.png is {size[0]}×{size[1]}, .*16384×8192.*; .*8192"):
        read_image(write_png_header(tmp_path / "large.png", *size))
    assert MAX_PACKED_SIZE.pixel_count == Image.MAX_IMAGE_PIXELS


@pytest.mark.parametrize(("name", "size"), [("sbs.png", (16384, 8192)), ("tb.tiff", (8192, 16384))])
def test_largest_image_decodes_without_a_warning(tmp_path, name, size):
    Image.new("1", size, 1).save(tmp_path / name)
    with open_image(tmp_path / name) as image:
        assert (image.size, image.getextrema()) == (size, (255, 255))


def test_oversized_later_page_is_rejected(tmp_path):
    Image.new("1", (8, 8)).save(tmp_path / "pages.tiff", save_all=True, append_images=[Image.new("1", (16392, 8192))])
    with pytest.raises(SvsrError, match="is 16392×8192"):
        read_image(tmp_path / "pages.tiff", 1)


def test_truncated_image_is_rejected(tmp_path):
    with pytest.raises(SvsrError, match=r"empty\.png cannot be read"):
        read_image(write_png_header(tmp_path / "empty.png", 8, 8))


def test_exif_orientation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # rotate 90° clockwise to display
    Image.fromarray(np.array([[10, 200]], np.uint8)).save(tmp_path / "rotated.png", exif=exif)
    assert np.asarray(read_image(tmp_path / "rotated.png")).tolist() == [[[10] * 3], [[200] * 3]]


def test_16_bit_grayscale_is_scaled_to_8_bits(tmp_path):
    Image.fromarray(np.array([[0, 0x8000, 0xFFFF]], np.uint16)).save(tmp_path / "gray.png")
    assert np.asarray(read_image(tmp_path / "gray.png"))[0, :, 0].tolist() == [0, 128, 255]
