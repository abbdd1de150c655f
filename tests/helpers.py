"""Clips and files for tests. The photos are scikit-image's, which no bundled model was trained on."""

from fractions import Fraction
from functools import cache
from pathlib import Path

import av
import numpy as np
import skimage.data
import vapoursynth as vs
from PIL import Image

from vs_svsr.media.arrays import array_to_clip

core = vs.core
ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests/fixtures"


@cache
def load_photo(name="astronaut"):
    """Return the scikit-image photo `name` as an RGB Pillow image. It is cached, so do not modify it."""
    return Image.fromarray(getattr(skimage.data, name)()).convert("RGB")


def make_panning_frames(name="astronaut", length=5, size=(192, 128), at=(100, 60), step=(5, 3), parallax=(10, 0)):
    """Return ground-truth stereo video, uint8 (length, eye, 3, height, width), cropped from the photo `name`.

    The left eye's crop of `size` starts at the position `at` and moves by `step` each frame. The right eye's crop is
    offset by `parallax`. All four are (x, y) in pixels.
    """

    def crop_view(t, eye):
        top_left = np.add(at, np.multiply(step, t)) + np.multiply(parallax, eye)
        return load_photo(name).crop([*top_left.tolist(), *(top_left + size).tolist()])

    return np.array([[crop_view(t, eye) for eye in (0, 1)] for t in range(length)]).transpose(0, 1, 4, 2, 3)


def resize_frames(frames, factor):
    """Resize the last two dimensions of `frames` by `factor`, with Pillow's bicubic filter."""
    height, width = (round(side * factor) for side in frames.shape[-2:])
    planes = frames.reshape(-1, *frames.shape[-2:])
    resized = [Image.fromarray(plane).resize((width, height), Image.BICUBIC) for plane in planes]
    return np.array(resized).reshape(*frames.shape[:-2], height, width)


def frames_to_clips(frames, format=None):
    """Convert (time, eye, 3, height, width) to left and right clips in `format`, RGB by default. YUV is BT.709."""
    clips = [array_to_clip(frames[:, eye].__getitem__, len(frames)) for eye in (0, 1)]
    if not format:
        return clips
    matrix = vs.MATRIX_RGB if core.get_video_format(format).color_family == vs.RGB else vs.MATRIX_BT709
    return [clip.resize.Bicubic(format=format, matrix=matrix) for clip in clips]


def make_lr_clips(format=vs.YUV420P8, **options):
    """Return left and right clips of `make_panning_frames(**options)`, downscaled by 4."""
    return frames_to_clips(resize_frames(make_panning_frames(**options), 1 / 4), format)


def get_planes(clip, n=0):
    """Return a copy of each plane of frame `n`, as a (height, width) array."""
    return [np.array(plane) for plane in clip.get_frame(n)]


def get_samples(clip, n=0):
    """Return all samples of frame `n` as one flat float64 array."""
    return np.concatenate([plane.ravel() for plane in get_planes(clip, n)]).astype(float)


def upscale_frames(frames, n=2, function="TransSVSR", **options):
    """Upscale (time, eye, 3, height, width) with a `core.svsr` filter. Return frame `n`, (eye, 3, height, width)."""
    return np.array([get_planes(eye, n) for eye in getattr(core.svsr, function)(*frames_to_clips(frames), **options)])


def compute_psnr(result, truth):
    """Return the PSNR in dB of `result` against the ground truth, both in 0..255."""
    return 10 * np.log10(255**2 / np.mean((result.astype(float) - truth) ** 2))


def make_stereo_frames(length=6, size=(48, 32)):
    """Return uint8 (length, eye, height, width, 3), with the left eye tinted red and the right eye blue."""
    hr_frames = make_panning_frames(length=length, size=(2 * size[0], 2 * size[1]), step=(1, 1))
    frames = resize_frames(hr_frames, 1 / 2).transpose(0, 1, 3, 4, 2) // 2
    frames[:, 0, ..., 0] += 120
    frames[:, 1, ..., 2] += 120
    return frames


def pack_side_by_side(frames):
    """Convert (time, eye, height, width, 3) to (time, height, 2 × width, 3), with the left eye first."""
    return np.concatenate([frames[:, 0], frames[:, 1]], 2)


def write_video(path, *tracks, codec="libx264", mode=None, times=None, pix_fmt="yuv420p", options=None, setup=None):
    """Encode each of `tracks`, uint8 RGB (time, height, width, 3), as a video stream of `path`. Return `path`.

    `mode` is the Matroska `stereo_mode` tag. `times` are timestamps in milliseconds, by default those of 25 fps.
    `options` go to the encoder, and `setup` is called with each stream before encoding starts.
    """
    with av.open(path, "w") as container:
        streams = [container.add_stream(codec, 25, options or {}) for _ in tracks]
        for stream, track in zip(streams, tracks, strict=True):
            stream.cctx.height, stream.cctx.width = track.shape[1:3]
            stream.cctx.pix_fmt = pix_fmt
            stream.cctx.time_base = Fraction(1, 1000 if times else 25)
            if mode:
                stream.metadata["stereo_mode"] = mode
            if setup:
                setup(stream)
        for n, arrays in enumerate(zip(*tracks, strict=True)):
            for stream, array in zip(streams, arrays, strict=True):
                frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(array), "rgb24")
                frame.pts = times[n] if times else n
                container.mux(stream.encode(frame))
        for stream in streams:
            container.mux(stream.encode())
    return path


def read_video(path):
    """Decode the first video stream. Return uint8 RGB (time, height, width, 3), and the timestamps in milliseconds."""
    with av.open(path) as container:
        frames = list(container.decode(video=0))
        timestamps = [round(1000 * frame.time) for frame in frames]
        return np.array([frame.to_ndarray(format="rgb24") for frame in frames]), timestamps


def identify_eye(picture):
    """Return "left" or "right" for one eye of `make_stereo_frames`, (height, width, 3), from its tint."""
    return "left" if picture[..., 0].mean() > picture[..., 2].mean() else "right"
