"""Test videos whose frames carry their own numbers and whose audio has clicks, and the measurements of them."""

import subprocess
from dataclasses import dataclass
from fractions import Fraction

import av
import numpy as np
from helpers import write_video

RATE, SAMPLE_RATE, BIT_COUNT = 25, 48_000, 8
EYE_WIDTH, EYE_HEIGHT = 64, 32
EYE_COLORS = np.array([[192, 48, 64], [48, 160, 208]])
CLICK_PERIOD, FIRST_CLICK = 0.4, 0.2


def run_ffmpeg(directory, command, *arguments):
    subprocess.run(["ffmpeg", "-v", "error", "-y", *command.split(), *map(str, arguments)], cwd=directory, check=True)


def make_marked_eyes(frame_count):
    """(time, eye, height, width, 3). The top half shows the frame number in binary, and the bottom the eye's color."""
    eyes = np.empty((frame_count, 2, EYE_HEIGHT, EYE_WIDTH, 3), np.uint8)
    bits = np.arange(frame_count)[:, None] >> np.arange(BIT_COUNT) & 1
    eyes[:] = (40 + 170 * bits).repeat(EYE_WIDTH // BIT_COUNT, 1)[:, None, None, :, None]
    eyes[:, :, EYE_HEIGHT // 2 :] = EYE_COLORS[:, None, None]
    return eyes


def write_master(directory, frame_count=25):
    """Write master.mkv: lossless, side by side, with a click every `CLICK_PERIOD` seconds."""
    write_video(
        directory / "silent.mkv", np.concatenate(list(make_marked_eyes(frame_count).swapaxes(0, 1)), 2), codec="ffv1"
    )
    time = np.arange(frame_count * SAMPLE_RATE // RATE) / SAMPLE_RATE
    distance = (time - FIRST_CLICK + CLICK_PERIOD / 2) % CLICK_PERIOD - CLICK_PERIOD / 2
    clicks = 25_000 * np.exp(-((distance / 0.002) ** 2)) * np.cos(2 * np.pi * 1500 * distance)
    (directory / "clicks.raw").write_bytes(clicks.astype("<i2").tobytes())
    run_ffmpeg(
        directory, f"-i silent.mkv -f s16le -ar {SAMPLE_RATE} -i clicks.raw -c:v copy -ac 2 -c:a pcm_s16le master.mkv"
    )
    return directory / "master.mkv"


@dataclass
class Measurement:
    numbers: np.ndarray
    """(frame, eye)."""
    colors: np.ndarray
    """(frame, eye, 3)."""
    times: np.ndarray
    clicks: np.ndarray
    display_aspect: Fraction
    pixel_format: str
    codecs: list[str]


def measure(path):
    """Decode a side-by-side file."""
    numbers, colors, times, envelope = [], [], [], []
    with av.open(path) as container:
        video = container.streams.video[0]
        for frame in container.decode(video, *container.streams.audio[:1]):
            if isinstance(frame, av.VideoFrame):
                grid = frame.to_ndarray(width=6 * BIT_COUNT, height=6, format="rgb24", interpolation="POINT")
                rgb = frame.to_ndarray(format="rgb24").astype(float)
                numbers.append((grid[1, 1::3, 1].reshape(2, BIT_COUNT) > 125) @ (1 << np.arange(BIT_COUNT)))
                colors.append([rgb[frame.height * 3 // 4, frame.width * quarter // 4] for quarter in (1, 3)])
                times.append(np.nan if frame.time is None else frame.time)
            else:
                start = envelope[-1][0][-1] + 1 / frame.sample_rate if frame.time is None else frame.time
                [planar] = av.AudioResampler("fltp").resample(frame)
                envelope.append((start + np.arange(frame.samples) / frame.sample_rate, planar.to_ndarray()[0] ** 2))
        aspect = video.sample_aspect_ratio
        display_aspect = Fraction(
            video.cctx.width * (aspect.numerator or 1), video.cctx.height * (aspect.denominator or 1)
        )
        codecs = [stream.cctx.codec.canonical_name for stream in container.streams if stream.cctx]
        arrays = map(np.array, (numbers, colors, times))
        return Measurement(*arrays, find_clicks(envelope), display_aspect, video.cctx.pix_fmt, codecs)


def find_clicks(envelope):
    """The center of energy of each burst."""
    if not envelope:
        return np.array([])
    times, energies = map(np.concatenate, zip(*envelope, strict=True))
    if not energies.any():
        return np.array([])
    loud = np.flatnonzero(energies > 0.1 * energies.max())
    bursts = np.split(loud, np.flatnonzero(np.diff(loud) > 500) + 1)
    return np.array([np.average(times[burst], weights=energies[burst]) for burst in bursts])


def assert_in_sync(actual, expected, tolerance=0.002):
    """The same frames and clicks, all shifted by one offset."""
    assert actual.numbers.tolist() == expected.numbers.tolist()
    assert len(actual.clicks) == len(expected.clicks) > 0
    shifts = np.concatenate([actual.times - expected.times, actual.clicks - expected.clicks])
    assert np.nanmax(shifts) - np.nanmin(shifts) < tolerance
