"""Short runs of pairs from throughout a job's range, without indexing a long input."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import mkdtemp

from vs_svsr.jobs.plan import JobPlan
from vs_svsr.layout import Layout
from vs_svsr.media.input.decoding import Eyes
from vs_svsr.media.input.discovery import InputFiles
from vs_svsr.media.input.mvc_demuxing import write_frames_at
from vs_svsr.media.input.packets import write_excerpt
from vs_svsr.media.input.probe import StereoInput, Storage
from vs_svsr.media.input.source import open_source
from vs_svsr.media.input.time_range import TimeRange

RUN_LENGTH = 8  # pairs
MAX_INDEXED_PIXELS = 2e8  # an input with fewer is indexed completely in a moment


@dataclass(frozen=True)
class Sampling:
    """Runs of at most `RUN_LENGTH` pairs, by their time in seconds from the start of the input."""

    runs: dict[float, Eyes]
    pair_count: int
    """Of the whole job. For a long input, it is estimated from the declared duration."""


def sample_input(plan: JobPlan, count: int, directory: Path) -> Sampling:
    """Take up to `count` evenly spaced runs, keeping temporary files in `directory`."""
    stereo, time_range = plan.stereo, plan.options.time_range
    start, pair_rate = time_range.start or 0, float(stereo.pair_rate)
    duration = min(stereo.video.duration or 0, time_range.end or float("inf")) - start
    if stereo.files.is_script or duration * pair_rate * stereo.frame_size.pixel_count <= MAX_INDEXED_PIXELS:
        source = open_source(stereo, directory, time_range)
        runs = {}
        for index in _spread_runs(len(source.pairs), count):
            pairs = source.pairs[index : index + RUN_LENGTH]
            left, right = (eye[pairs.start : pairs.stop] for eye in source.eyes)
            runs[start + float(source.timestamps[index])] = left, right
        return Sampling(runs, len(source.pairs))
    pair_count = round(duration * pair_rate)
    times = [start + index / pair_rate for index in _spread_runs(pair_count, count)]
    return Sampling({time: _open_run(stereo, time, Path(mkdtemp(dir=directory))) for time in times}, pair_count)


def _spread_runs(pair_count: int, count: int) -> Iterator[int]:
    count = max(min(count, pair_count // RUN_LENGTH), 1)
    for index in range(count):
        yield max(round((index + 0.5) / count * pair_count) - RUN_LENGTH // 2, 0)


def _open_run(stereo: StereoInput, time: float, directory: Path) -> Eyes:
    excerpt = directory / "run"
    if stereo.mvc_video and write_frames_at(stereo.mvc_video.streams, time, 3 * RUN_LENGTH, excerpt):
        raw_video = replace(stereo.mvc_video, is_raw=True)
        source = open_source(replace(stereo, files=InputFiles((excerpt,)), mvc_video=raw_video), directory)
    elif stereo.storage in (Storage.PACKED, Storage.MV_HEVC) and stereo.layout is not Layout.FRAMES:
        # Both eyes are in each packet, so seeking finds them without reading what comes before.
        write_excerpt(stereo.files.path, stereo.video.stream_index, range(3 * RUN_LENGTH), excerpt, seek_time=time)
        views = tuple(replace(view, stream_index=0) for view in stereo.views)
        source = open_source(replace(stereo, files=InputFiles((excerpt,)), views=views), directory)
    else:
        source = open_source(stereo, directory, TimeRange(time, time + float(RUN_LENGTH / stereo.pair_rate)))
    left, right = (eye[source.pairs.start :][:RUN_LENGTH] for eye in source.eyes)
    return left, right
