"""What a user requests of the output. This module imports nothing heavy, so that `svsr --help` is fast."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Literal

from vs_svsr.geometry import Size
from vs_svsr.layout import Layout
from vs_svsr.media.margins import Margins


class UnpackedLayout(StrEnum):
    """The values of `--layout` that do not pack both eyes into one clip."""

    FILES = "files"
    MV_HEVC = "mv-hevc"


@dataclass(frozen=True)
class OutputOptions:
    """The options that decide the output's video. None lets the plan choose."""

    scale: int | None = None
    size: Size | None = None
    """Of the whole output frame."""
    layout: Layout | UnpackedLayout | None = None
    crop: Margins | Literal["auto"] | None = None
    """Of each input eye."""
    encoder: str | None = None
    quality: float | None = None
    preset: str | None = None
    depth: int | None = None
    encoder_options: tuple[tuple[str, str], ...] = ()
    baseline: float | None = None
    """The distance between the camera's lenses, in millimeters, for MV-HEVC."""
    field_of_view: float | None = None
    """Of one input eye, horizontally, in degrees, for MV-HEVC."""


def choose_video_suffix(options: OutputOptions) -> str:
    """Return the suffix of a video output that the user does not name."""
    return ".mp4" if options.layout is UnpackedLayout.MV_HEVC else ".mkv"


def list_output_paths(output: Path, options: OutputOptions) -> list[Path]:
    """Return the files that a job with the OUTPUT argument `output` writes."""
    if options.layout is UnpackedLayout.FILES:
        return [output.with_stem(f"{output.stem}_{eye}") for eye in "LR"]
    return [output]
