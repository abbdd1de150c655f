"""svsr upscale: finding both eyes in each kind of input."""

from pathlib import Path

import av
import numpy as np
import pytest
from helpers import identify_eye, make_stereo_frames, pack_side_by_side, read_video, write_video
from PIL import Image

from vs_svsr.media.input.discovery import InputFiles
from vs_svsr.media.input.overrides import InputOverrides
from vs_svsr.media.input.probe import probe_input

FRAMES = make_stereo_frames()
SBS = pack_side_by_side(FRAMES)
PACKED = {
    "sbs": SBS,
    "tb": np.concatenate([FRAMES[:, 0], FRAMES[:, 1]], 1),
    "frames": FRAMES.reshape(-1, 32, 48, 3),
    "rows": FRAMES.transpose(0, 2, 1, 3, 4).reshape(6, 64, 48, 3),
}
LOSSLESS = {"codec": "ffv1", "pix_fmt": "yuv444p"}


@pytest.fixture
def upscale_and_describe(svsr, tmp_path):
    """Upscale to side by side. Return the frame count, the size, and which eye each half shows."""

    def run(*arguments):
        svsr("upscale", *arguments, tmp_path / "out.mkv", "--model", "fast", "--layout", "sbs")
        frames, _ = read_video(tmp_path / "out.mkv")
        return len(frames), frames.shape[2:0:-1], *map(identify_eye, np.split(frames[1], 2, 1))

    return run


EXPECTED_OUTPUT = 6, (192, 64), "left", "right"


@pytest.mark.parametrize(
    ("mode", "frames", "size"),
    [
        ("left_right", SBS, (192, 64)),
        ("right_left", pack_side_by_side(FRAMES[:, ::-1]), (192, 64)),
        ("top_bottom", PACKED["tb"], (192, 64)),
        ("block_lr", PACKED["frames"], (192, 64)),
        ("row_interleaved_lr", PACKED["rows"], (192, 128)),
    ],
)
def test_matroska_tags_take_precedence_over_the_name(upscale_and_describe, tmp_path, mode, frames, size):
    name = "film.mkv" if mode == "top_bottom" else "film TAB.mkv"
    assert upscale_and_describe(write_video(tmp_path / name, frames, mode=mode, **LOSSLESS)) == (
        6,
        size,
        "left",
        "right",
    )


def test_h264_frame_packing(upscale_and_describe, tmp_path):
    assert (
        upscale_and_describe(write_video(tmp_path / "a.mp4", PACKED["tb"], options={"x264-params": "frame-packing=4"}))
        == EXPECTED_OUTPUT
    )


def test_two_files_and_two_streams(upscale_and_describe, tmp_path):
    left, right = (write_video(tmp_path / f"{eye}.mp4", FRAMES[:, eye]) for eye in (0, 1))
    assert upscale_and_describe(left, "--right", right) == EXPECTED_OUTPUT
    assert (
        upscale_and_describe(
            write_video(tmp_path / "w3.avi", FRAMES[:, 0], FRAMES[:, 1], codec="mjpeg", pix_fmt="yuvj422p"),
            "--overwrite",
        )
        == EXPECTED_OUTPUT
    )


def test_numbered_frames(upscale_and_describe, tmp_path):
    for eye, name in enumerate(["LEFT", "right"]):
        (directory := tmp_path / "clip" / name).mkdir(parents=True)
        for n, frame in enumerate(FRAMES[:, eye]):
            Image.fromarray(frame).save(directory / f"f{n + 8}.png")
    assert upscale_and_describe(tmp_path / "clip") == EXPECTED_OUTPUT
    assert (
        upscale_and_describe(
            tmp_path / "clip/right/f%d.png",
            "--right",
            tmp_path / "clip/LEFT",
            "--swap",
            "--overwrite",
            "--fps",
            "30000/1001",
        )
        == EXPECTED_OUTPUT
    )
    assert read_video(tmp_path / "out.mkv")[1][:4] == [0, 33, 67, 100]


def test_a_raw_stream_with_eyes_of_odd_width(upscale_and_describe, tmp_path):
    frames = pack_side_by_side(FRAMES[:, :, :, :47])
    assert upscale_and_describe(write_video(tmp_path / "a_LRF.h264", frames)) == (6, (188, 64), "left", "right")


@pytest.mark.parametrize("kind", ["mpo", "JPS", "pair"])
@pytest.mark.parametrize("suffix", [".png", ".JPG"])
def test_photos(svsr, tmp_path, kind, suffix):
    left, right = map(Image.fromarray, FRAMES[0])
    path, options = tmp_path / f"photo.{kind}", []
    if kind == "mpo":
        left.save(path, save_all=True, append_images=[right])
    elif kind == "JPS":
        Image.fromarray(pack_side_by_side(FRAMES[:, ::-1])[0]).save(path, "JPEG")
    else:
        left.save(path := tmp_path / "l.png")
        right.save(tmp_path / "r.png")
        options = ["--right", tmp_path / "r.png"]
    svsr("upscale", path, out := tmp_path / f"out{suffix}", "--model", "fast", *options)
    image = np.asarray(Image.open(out))
    assert (image.shape, *map(identify_eye, np.split(image, 2, 1))) == ((64, 192, 3), "left", "right")


def test_a_16_bit_photo_keeps_its_depth(svsr, tmp_path):
    path = write_video(tmp_path / "deep_sbs.png", SBS[:1], codec="png", pix_fmt="rgb48be")
    svsr("upscale", path, tmp_path / "out.png", "--model", "fast")
    with av.open(tmp_path / "out.png") as result:
        image = next(result.decode(video=0)).to_ndarray(format="rgb48le")
    assert (image % 257).any()
    assert image.mean() / 257 == pytest.approx(SBS[0].mean(), abs=1)


@pytest.mark.parametrize(
    ("name", "size", "layout", "swap"),
    [
        ("Film.3D.HSBS.1080p", (96, 54), "half-sbs", False),
        ("film half-ou", (96, 54), "half-tb", False),
        ("Film.3D.Half.SBS", (96, 54), "half-sbs", False),
        ("film_LRF_Full_SBS", (96, 54), "sbs", False),
        ("film.sbs", (96, 54), "half-sbs", False),
        ("film [SBS]", (192, 54), "sbs", False),
        ("trip_180_LR", (96, 48), "sbs", False),
        ("film.TAB", (96, 108), "tb", False),
        ("film.3DTab", (96, 54), "half-tb", False),
        ("film_RLF", (192, 54), "sbs", True),
    ],
)
def test_name_and_shape_decide_the_layout(tmp_path, name, size, layout, swap):
    path = write_video(tmp_path / f"{name}.mp4", np.zeros((1, *size[::-1], 3), np.uint8))
    stereo = probe_input(InputFiles((path,)), InputOverrides())
    assert (stereo.layout, stereo.is_right_first) == (layout, swap)


def truncate_file(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 9 // 10])


def write_mvc_stream(path):
    write_video(path, SBS)
    path.write_bytes(path.read_bytes() + b"\0\0\0\1\x74\x40\x00\x41\xff\xff")


@pytest.mark.parametrize(
    ("name", "write_file", "expected_message"),
    [
        ("missing_sbs.mkv", lambda path: None, "does not exist"),
        ("empty_sbs.mkv", Path.touch, "is empty"),
        ("text_sbs.mkv", lambda path: path.write_text("hello " * 99), "not a video"),
        ("text_sbs.jpg", lambda path: path.write_text("hello"), "cannot be read"),
        ("truncated_sbs.mkv", lambda path: truncate_file(write_video(path, SBS, **LOSSLESS)), "truncated"),
        ("truncated_sbs.mp4", lambda path: truncate_file(write_video(path, SBS, options={"crf": "0"})), "truncated"),
        ("truncated_sbs.avi", lambda path: truncate_file(write_video(path, SBS, **LOSSLESS)), "truncated"),
        ("plain.mkv", lambda path: write_video(path, SBS), "--layout-in"),
        ("both.sbs.TAB.mkv", lambda path: write_video(path, SBS), "more than one"),
        ("mvc_sbs.h264", write_mvc_stream, "MVC"),
        ("makemkv.mkv", lambda path: write_video(path, SBS, mode="block_lr"), "MVC"),
        ("fields.mkv", lambda path: write_video(path, SBS, options={"flags": "+ildct"}), "rows, if each field"),
        ("board.mkv", lambda path: write_video(path, SBS, mode="checkerboard_lr"), "stereo3d"),
        ("red_sbs.mkv", lambda path: write_video(path, SBS, mode="anaglyph_cyan_red"), "anaglyph"),
    ],
)
def test_unreadable_input_is_rejected_in_one_line(svsr, tmp_path, name, write_file, expected_message):
    write_file(tmp_path / name)
    before = set(tmp_path.iterdir())
    svsr(
        "upscale",
        tmp_path / name,
        tmp_path / ("out.png" if name.endswith("jpg") else "out.mkv"),
        expected_error=expected_message,
    )
    assert set(tmp_path.iterdir()) == before
