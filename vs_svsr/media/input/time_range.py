"""The part of an input that `--start` and `--end` select."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from vs_svsr.errors import SvsrError

_CLOCK_TIME = re.compile(r"(?:(\d+):)?([0-5]?\d):([0-5]?\d(?:\.\d*)?)")
_SECONDS = re.compile(r"(\d+(?:\.\d*)?|\.\d+)(s|ms|us)?")
_UNITS = {None: 1, "s": 1, "ms": 1e-3, "us": 1e-6}


def parse_time(text: str) -> float:
    """Parse a time as FFmpeg writes it, `[HH:]MM:SS[.m]` or `S[.m][s|ms|us]`, into seconds."""
    if match := _CLOCK_TIME.fullmatch(text):
        return 3600 * int(match[1] or 0) + 60 * int(match[2]) + float(match[3])
    if match := _SECONDS.fullmatch(text):
        return float(match[1]) * _UNITS[match[2]]
    raise SvsrError(f"{text!r} is not a time; give one such as 90, 1.5, 200ms, 12:30 or 1:02:03.5.")


def format_time(seconds: float) -> str:
    """Format `seconds` as H:MM:SS.mmm, which `parse_time` reads."""
    minutes, milliseconds = divmod(round(1000 * seconds), 60_000)
    return f"{minutes // 60}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"


@dataclass(frozen=True)
class TimeRange:
    """Seconds from the start of the input. None is its start, or its end."""

    start: float | None = None
    end: float | None = None

    def __str__(self) -> str:
        return f"{format_time(self.start or 0)} to {'the end' if self.end is None else format_time(self.end)}"

    def reject(self, path: Path, duration: float) -> NoReturn:
        """Raise the error for a range that contains no frame of `path`."""
        raise SvsrError(
            f"the range {self} contains no frame of {path}; "
            f"give --start before --end, both within 0:00:00.000 to {format_time(duration)}."
        )
