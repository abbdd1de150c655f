"""An opened input: its timeline, its eyes as clips, and the output times of its audio and subtitle packets."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import vapoursynth as vs

from vs_svsr.layout import Layout
from vs_svsr.media import timeline
from vs_svsr.media.input import containers, mvc, mvc_demuxing
from vs_svsr.media.input.decoding import Eyes, decode_view, decode_views, extract_eyes, get_excerpt_path, get_view_path
from vs_svsr.media.input.packets import EXCERPT_RATE, PacketIndex, index_packets, write_excerpt
from vs_svsr.media.input.probe import StereoInput, Storage
from vs_svsr.media.input.time_range import TimeRange
from vs_svsr.media.timeline import Indices, PacketTrack, Timeline, Times

CONTEXT_PAIRS = 3  # the neighbors that the network and the scene detector read beyond a range
EXCERPT_MARGIN = 2.0  # seconds
SCAN_MARGIN = 5.0


@dataclass(frozen=True)
class FileClock:
    """One file's audio and subtitle packets, at their times in the output."""

    tracks: dict[int, PacketTrack]
    audio_starts: dict[int, float]
    offset: float = 0.0
    """What is added to the file's own times before its first discontinuity, as for its chapters."""

    def shift(self, seconds: float) -> FileClock:
        """Return this clock with `seconds` added to every time."""
        tracks = {index: replace(track, timestamps=track.timestamps + seconds) for index, track in self.tracks.items()}
        starts = {index: start + seconds for index, start in self.audio_starts.items()}
        return FileClock(tracks, starts, self.offset + seconds)


@dataclass(frozen=True)
class Source:
    """The selected range of an input, on the output's clock, which starts at 0."""

    eyes: Eyes
    """The left and right eye of each pair in `frame_indices`."""
    frame_indices: Indices
    """(2, pairs): the frame of each stored eye that each pair shows. It includes neighbors of the range."""
    pairs: range
    """The selected pairs, as indices into `eyes`."""
    timestamps: Times
    """When each selected pair starts, and when the last one ends."""
    clocks: dict[Path, FileClock]


@dataclass(frozen=True)
class _TimedView:
    clip: vs.VideoNode
    times: Times
    frame_numbers: Indices
    """For each of `times`, its frame in `clip`. Frames before an excerpt are not decoded, and have 0."""
    frame_duration: float
    clock: FileClock
    format_name: str = ""

    @property
    def origin(self) -> float:
        """The time of the first frame or audible sample."""
        return min([float(self.times[0]), *self.clock.audio_starts.values()])


def open_source(
    stereo: StereoInput, directory: Path | None, time_range: TimeRange | None = None, streams_from: Path | None = None
) -> Source:
    """Index the input, keeping any files in `directory`, and build its timeline.

    `time_range` needs a `directory`. `streams_from` is another file whose first frame coincides with the input's.
    """
    time_range = time_range or TimeRange()
    if stereo.mvc_video:
        with nullcontext(directory) if directory else mvc.create_temp_directory() as stream_directory:
            views = _open_mvc_views(stereo, stereo.mvc_video, stream_directory, time_range)
    else:
        views = [_open_view(stereo, index, directory, time_range) for index in range(len(stereo.views))]
    first, last = views[0], views[-1]
    offset = 0.0
    if stereo.storage is Storage.FILES:
        is_same_format = first.format_name == last.format_name
        offset = timeline.find_eye_offset(first.times, last.times, first.frame_duration, is_same_format=is_same_format)
    clocks = {get_view_path(stereo, len(views) - 1): last.clock.shift(offset), stereo.files.path: first.clock}
    origin = min([first.origin, last.origin + offset])
    views = [replace(first, times=first.times - origin), replace(last, times=last.times + offset - origin)]
    pairing = _pair_views(stereo, views, time_range)

    pairs = pairing.find_pairs(time_range.start, time_range.end)
    if not pairs:
        duration = float(pairing.timestamps[-1])
        if time_range.end is not None and duration >= time_range.end:  # the timeline stops short of the input's end
            duration = max(duration, stereo.video.duration or 0)
        time_range.reject(stereo.files.path, duration)
    if streams_from:
        clock, first_frame_time = _read_companion_clock(streams_from, time_range)
        clocks[streams_from] = clock.shift(float(first.times[0]) - first_frame_time)
    if time_range.start:
        output_origin = origin + float(pairing.timestamps[pairs.start])
    else:
        output_origin = min([origin, *(start for clock in clocks.values() for start in clock.audio_starts.values())])

    context = slice(max(pairs.start - CONTEXT_PAIRS, 0), pairs.stop + CONTEXT_PAIRS)
    frame_indices = np.stack([pairing.left_indices[context], pairing.right_indices[context]])
    return Source(
        select_pairs(stereo, [view.clip for view in views[: len(stereo.views)]], frame_indices),
        frame_indices,
        range(pairs.start - context.start, pairs.stop - context.start),
        pairing.timestamps[pairs.start : pairs.stop + 1] + origin - output_origin,
        {path: clock.shift(-output_origin) for path, clock in clocks.items()},
    )


def reopen_eyes(stereo: StereoInput, directory: Path, frame_indices: Indices) -> Eyes:
    """Return `Source.eyes` again, in any process, from the files that `open_source` left in `directory`."""
    return select_pairs(stereo, decode_views(stereo, directory), frame_indices)


def select_pairs(stereo: StereoInput, clips: Sequence[vs.VideoNode], frame_indices: Indices) -> Eyes:
    """Return the left and right eye of each pair in `frame_indices`, from the stored views' `clips`."""
    eyes = []
    for eye, indices in zip(extract_eyes(stereo, list(clips)), frame_indices, strict=True):
        if not np.array_equal(indices, np.arange(len(eye))):
            padded = eye + eye[-1]  # SelectEvery needs a cycle of at least two frames
            eye = padded.std.SelectEvery(len(padded), indices.tolist(), modify_duration=False)
        eyes.append(eye.std.AssumeFPS(fpsnum=stereo.pair_rate.numerator, fpsden=stereo.pair_rate.denominator))
    return (eyes[1], eyes[0]) if stereo.is_right_first else (eyes[0], eyes[1])


def _pair_views(stereo: StereoInput, views: list[_TimedView], time_range: TimeRange) -> Timeline:
    """Return the timeline, whose indices are frame numbers in the clips of `extract_eyes`."""
    duration = views[0].frame_duration
    times, numbers = [], []
    for view in views:
        # Each eye's excerpt ends at a key frame of its own, so both are cut at one time.
        limit = math.inf if time_range.end is None else time_range.end + (CONTEXT_PAIRS + 1) * 2 * duration
        count = max(int(np.searchsorted(view.times, limit)), 2)
        view_times, view_numbers = view.times[:count], view.frame_numbers[:count]
        if stereo.is_field_rate:
            view_times = timeline.insert_midpoints(np.append(view_times, math.inf), duration)[:-1]
            view_numbers = np.column_stack([2 * view_numbers, 2 * view_numbers + 1]).ravel()
        times.append(view_times)
        numbers.append(view_numbers)
    if stereo.layout is Layout.FRAMES:
        pairing = timeline.pair_alternating(times[0], duration)
    else:
        pairing = timeline.pair_by_time(times[0], times[1], duration / 2 if stereo.is_field_rate else duration)
    return Timeline(pairing.timestamps, numbers[0][pairing.left_indices], numbers[1][pairing.right_indices])


def _open_view(stereo: StereoInput, view_index: int, directory: Path | None, time_range: TimeRange) -> _TimedView:
    nominal_duration = float(1 / stereo.frame_rate)
    if stereo.files.is_images or stereo.files.is_script:
        return _time_evenly(decode_view(stereo, view_index, directory).clip, nominal_duration)

    path, stream_index = get_view_path(stereo, view_index), stereo.views[view_index].stream_index
    packets = _index_range(path, stream_index, time_range)
    shown = packets.list_shown_packets()
    excerpt = _choose_excerpt(packets, nominal_duration, time_range)
    if excerpt and directory and not get_excerpt_path(directory, view_index).exists():
        write_excerpt(path, stream_index, excerpt, get_excerpt_path(directory, view_index))
    view = decode_view(stereo, view_index, directory)

    timestamps, numbers = view.timestamps, np.arange(len(view.clip))
    if excerpt:
        packet_indices = excerpt.start + timeline.fill_missing(timestamps * EXCERPT_RATE, 1).round().astype(np.int64)
        packet_indices = packet_indices.clip(excerpt.start, excerpt.stop - 1)
        numbers = numbers[packets.is_shown[packet_indices]]
        timestamps = packets.timestamps[packet_indices[numbers]]
    elif len(shown) == len(timestamps):
        # FFmpeg derives the presentation times that a file lacks, where BestSource omits or interpolates them.
        is_derived = np.isnan(timestamps) | (packets.format_name == "avi")
        timestamps = np.where(is_derived, packets.timestamps[shown], timestamps)
    if packets.format_name == "avi" and not np.isnan(timestamps).any():
        timestamps = np.sort(timestamps)  # AVI stores only decoding times, which its frames take in turn
    if np.isnan(packets.timestamps).all():  # BestSource invents a raw stream's timestamps
        timestamps = np.full(len(timestamps), np.nan)
    duration = timeline.estimate_step(timestamps, nominal_duration)
    if excerpt:
        earlier = shown[shown < excerpt.start]
        timestamps = np.concatenate([packets.timestamps[earlier], timestamps])
        numbers = np.concatenate([np.zeros_like(earlier), numbers])

    packet_count = excerpt.stop if excerpt else len(packets.timestamps)
    times, clock = _synchronize_views(packets, timestamps, duration, len(timestamps) / max(packet_count, 1))
    return _TimedView(view.clip, times, numbers, duration, clock, packets.format_name)


def _time_evenly(clip: vs.VideoNode, frame_duration: float) -> _TimedView:
    numbers = np.arange(len(clip))
    return _TimedView(clip, numbers.astype(np.float64) * frame_duration, numbers, frame_duration, FileClock({}, {}))


def _open_mvc_views(
    stereo: StereoInput, video: mvc.MvcVideo, directory: Path, time_range: TimeRange
) -> list[_TimedView]:
    path, stream_path = stereo.files.path, get_excerpt_path(directory, 0)
    nominal_duration = float(1 / stereo.frame_rate)
    if video.is_raw:
        mvc.link_raw_stream(path, stream_path)
        return [_time_evenly(clip, nominal_duration) for clip in decode_views(stereo, directory)]

    packets = mvc_demuxing.index_frames(video.streams, _index_range(path, video.streams.base_index, time_range))
    excerpt = _choose_excerpt(packets, nominal_duration, time_range)
    decoded = mvc.extract_stream(video.streams, packets, excerpt, stream_path)
    clips = decode_views(stereo, directory)
    mvc.check_frame_count(path, clips[0], len(decoded))
    shown = packets.list_shown_packets()
    earlier = shown[: np.flatnonzero(shown == decoded[0])[0]]
    timestamps = packets.timestamps[np.concatenate([earlier, decoded])]
    numbers = np.concatenate([np.zeros_like(earlier), np.arange(len(decoded))])
    duration = timeline.estimate_step(timestamps, nominal_duration)
    times, clock = _synchronize_views(packets, timestamps, duration)
    return [_TimedView(clip, times, numbers, duration, clock) for clip in clips]


def _index_range(path: Path, stream_index: int | None, time_range: TimeRange) -> PacketIndex:
    return index_packets(path, stream_index, None if time_range.end is None else time_range.end + SCAN_MARGIN)


def _synchronize_views(
    packets: PacketIndex, frame_timestamps: Times, frame_duration: float, frames_per_packet: float = 1.0
) -> tuple[Times, FileClock]:
    tracks = [replace(track, positions=track.positions * frames_per_packet) for track in packets.tracks.values()]
    times, packet_times = timeline.synchronize(frame_timestamps, frame_duration, tracks, can_jump=packets.can_jump)
    synchronized, audio_starts = {}, {}
    for (index, track), timestamps in zip(packets.tracks.items(), packet_times, strict=True):
        synchronized[index] = replace(track, timestamps=timestamps)
        if track.is_audio:
            encoder_delay = np.nan_to_num(packets.audio_starts[index] - track.timestamps[0])
            audio_starts[index] = float(np.nanmin(timestamps) + encoder_delay)
    return times, FileClock(synchronized, audio_starts)


def _choose_excerpt(packets: PacketIndex, frame_duration: float, time_range: TimeRange) -> range | None:
    """Return the whole GOPs that cover `time_range`, as packet indices, or None if most of the file is needed."""
    shown = packets.list_shown_packets()
    if time_range == TimeRange() or not packets.has_timestamps or not len(shown):
        return None
    times, clock = _synchronize_views(packets, packets.timestamps[shown], frame_duration)
    # The other eye's file may set the origin, so the margin covers either file's.
    start = min([times[0], *clock.audio_starts.values()]) + (time_range.start or 0) - EXCERPT_MARGIN
    end = times[0] + (math.inf if time_range.end is None else time_range.end) + EXCERPT_MARGIN
    first, last = np.searchsorted(times, [start, end]).clip(max=len(times) - 1)
    keyframes = np.flatnonzero(packets.is_keyframe)
    excerpt = range(
        keyframes[keyframes <= shown[first]].max(initial=0),
        keyframes[keyframes > shown[: last + 1].max()].min(initial=len(packets.timestamps)),
    )
    return None if packets.is_complete and 2 * len(excerpt) > len(packets.timestamps) else excerpt


def _read_companion_clock(path: Path, time_range: TimeRange) -> tuple[FileClock, float]:
    """Return the clock of a file that supplies only other streams, and its first frame's time, or its start."""
    with containers.open_container(path) as container:
        stream_index = next((stream.index for stream in containers.list_moving_streams(container)), None)
    packets = _index_range(path, stream_index, time_range)
    timestamps = packets.timestamps[packets.list_shown_packets()]
    if not len(timestamps):
        timestamps = np.array([min(packets.audio_starts.values(), default=0.0)])
    times, clock = _synchronize_views(packets, timestamps, timeline.estimate_step(timestamps, 1 / EXCERPT_RATE))
    return clock, float(times[0])
