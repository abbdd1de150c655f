"""What a user can request of a job. This module imports nothing heavy, so that `svsr --help` is fast."""

from dataclasses import dataclass
from pathlib import Path

from vs_svsr.media.input.overrides import InputOverrides
from vs_svsr.media.input.time_range import TimeRange
from vs_svsr.media.output.options import OutputOptions


@dataclass(frozen=True)
class NetworkOptions:
    """The filter to run, and its arguments. None lets the filter choose."""

    filter: str = "TransSVSR"
    model: tuple[str, ...] = ("default",)
    ensemble: bool = False
    precision: str | None = None
    tile: int | None = None
    restore: float = 0


@dataclass(frozen=True)
class StreamOptions:
    """Which of the other streams to keep, and from where."""

    audio: str = "all"
    subtitles: str = "all"
    streams_from: Path | None = None


@dataclass(frozen=True)
class JobOptions:
    """Everything that decides a job's output."""

    input: InputOverrides = InputOverrides()  # noqa: RUF009
    time_range: TimeRange = TimeRange()  # noqa: RUF009
    network: NetworkOptions = NetworkOptions()
    output: OutputOptions = OutputOptions()  # noqa: RUF009
    streams: StreamOptions = StreamOptions()
    segment: int = 250
    """The number of pairs in a segment."""
