"""All timestamp logic, as pure functions of arrays. Times are float64 seconds, and NaN marks a missing one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from vs_svsr.errors import SvsrError

type Times = NDArray[np.float64]
type Indices = NDArray[np.int64]

MAX_GLITCH_LENGTH = 32  # consecutive wrong timestamps; a longer run is a discontinuity
MAX_SQUEEZED_FRAMES = 3  # surplus frames that share the time between their neighbors
MAX_REORDER_DEPTH = 16  # the largest decoded picture buffer of H.264 and HEVC
MAX_GAP = 10.0  # in MPEG-TS and MPEG-PS, a longer gap in all streams is a discontinuity, as it is for FFmpeg
MAX_AUDIO_OVERLAP = 1.0  # audio that goes further back than this without the video has a clock of its own
MAX_INTERLEAVE_DELAY = 2.0
MAX_EYE_MISMATCH = 1.0  # how much earlier one eye may start or end than the other
ROUNDING_ERROR = 0.0015  # between two timestamps that Matroska has rounded to a millisecond


@dataclass(frozen=True)
class PacketTrack:
    """The packets of one audio or subtitle stream, in file order."""

    timestamps: Times
    durations: Times
    positions: Times
    """The number of video frames that precede each packet in the file."""
    is_audio: bool


@dataclass(frozen=True)
class Timeline:
    """The output's stereo pairs."""

    timestamps: Times
    """When each pair starts, and as a last element when the last pair ends. Strictly increasing."""
    left_indices: Indices
    right_indices: Indices

    def __len__(self) -> int:
        return len(self.left_indices)

    def find_pairs(self, start: float | None, end: float | None) -> range:
        """Return the indices of the pairs that start in [start, end)."""
        limits = np.array([start or 0.0, np.inf if end is None else end]) - ROUNDING_ERROR / 3
        first, stop = np.searchsorted(self.timestamps[:-1], limits).tolist()
        return range(first, stop)


def estimate_step(timestamps: Times, default: float) -> float:
    """Return the typical positive step between consecutive timestamps, or `default` if there is none."""
    known = np.flatnonzero(~np.isnan(timestamps))
    steps = np.diff(timestamps[known]) / np.diff(known)
    steps = steps[steps > 0]
    if not len(steps):
        return default
    median = np.quantile(steps, 0.5, method="lower")
    return float(steps[np.abs(steps - median) <= ROUNDING_ERROR].mean())


def fill_missing(timestamps: Times, step: float) -> Times:
    """Interpolate missing timestamps between their neighbors, and extrapolate by `step` where there is only one."""
    indices = np.arange(len(timestamps))
    known = np.flatnonzero(~np.isnan(timestamps))
    if not len(known):
        return np.asarray(indices * step, np.float64)
    previous = known[(np.searchsorted(known, indices, "right") - 1).clip(0)]
    following = known[np.searchsorted(known, indices).clip(max=len(known) - 1)]
    slopes = (timestamps[following] - timestamps[previous]) / np.maximum(following - previous, 1)
    is_continuous = (slopes > 0) & (slopes < MAX_GAP / MAX_GLITCH_LENGTH + step)
    filled: Times = timestamps[previous] + (indices - previous) * np.where(is_continuous, slopes, step)
    return filled


def repair_timestamps(timestamps: Times, step: float, *, is_audio: bool = False) -> tuple[Times, list[int]]:
    """Repair wrong timestamps from their neighbors, and leave all others unchanged.

    Returns the timestamps, and the indices at which they still go backward: the discontinuities. Audio may repeat
    a timestamp, since a packet can be shorter than the container's time base.
    """
    repaired = fill_missing(timestamps, step)
    if not is_audio:
        repaired = _undo_reordering(repaired, step)
    steps = np.diff(repaired)
    discontinuities: list[int] = []
    for index in (np.flatnonzero(steps < 0 if is_audio else steps <= 0) + 1).tolist():
        if repaired[index] > repaired[index - 1]:  # the previous repair covered it
            continue
        run_start = discontinuities[-1] if discontinuities else 0
        if anchors := _find_anchors(repaired, index, run_start, step, can_squeeze=not is_audio):
            before, after = anchors
            repaired[before : after + 1] = np.linspace(repaired[before], repaired[after], after - before + 1)
        else:
            discontinuities.append(index)
    return repaired, discontinuities


def _undo_reordering(timestamps: Times, step: float) -> Times:
    """A raw stream muxed without presentation times has its decoding times on its frames, in the wrong order."""
    order = np.argsort(timestamps, kind="stable")
    ordered, distances = timestamps[order], np.abs(np.argsort(order) - np.arange(len(order)))
    is_local = distances.max() <= MAX_REORDER_DEPTH and (np.abs(ordered - timestamps) <= 2 * distances * step).all()
    return ordered if is_local and (np.diff(ordered) > 0.75 * step).all() else timestamps


def _find_anchors(
    timestamps: Times, index: int, run_start: int, step: float, *, can_squeeze: bool
) -> tuple[int, int] | None:
    """The indices of the valid timestamps around the backward step at `index`, or None if the clock restarts."""
    # Each candidate is the first wrong index, the number of wrong timestamps, and the least spacing that they need.
    candidates = []
    for length in range(1, MAX_GLITCH_LENGTH + 1):
        candidates += [(index, length, step), (index - length, length, step)]
        if can_squeeze and length <= MAX_SQUEEZED_FRAMES:
            candidates.append((index, length, ROUNDING_ERROR))
    if can_squeeze:
        candidates.append((index - 1, 1, ROUNDING_ERROR))
    for first, length, spacing in candidates:
        before, after = first - 1, first + length
        if run_start <= before and after < len(timestamps):
            span = timestamps[after] - timestamps[before]
            if span >= (length + 0.5) * spacing and (length == 1 or span < MAX_GAP):
                return before, after
    return None


def synchronize(
    frame_timestamps: Times, frame_duration: float, tracks: Sequence[PacketTrack], *, can_jump: bool
) -> tuple[Times, list[Times]]:
    """Put one file's frames and packets on one continuous clock, which starts as the file's own does.

    Each discontinuity, such as a join or a 33-bit wrap, is closed by shifting every stream by the same offset.
    With `can_jump`, a long gap in all streams is a discontinuity too. Returns the frames' times, and each track's
    packet times, which are NaN for audio that the next recording overlaps.
    """
    frames, run_starts = repair_timestamps(frame_timestamps, frame_duration)
    located = [_split_track(track) for track in tracks]
    if can_jump:
        audio = [(times, track.positions) for track, (times, _) in zip(tracks, located, strict=True) if track.is_audio]
        gap_ends = (np.flatnonzero(np.diff(frames) > MAX_GAP) + 1).tolist()
        run_starts = sorted(run_starts + [index for index in gap_ends if not _has_audio_in_gap(frames, index, audio)])

    frame_runs = np.searchsorted(run_starts, np.arange(len(frames)), "right")
    track_runs = [np.searchsorted(run_starts, positions, "right") for _, positions in located]
    shifts = _measure_overlaps(frames, frame_duration, frame_runs, len(run_starts))
    for track, (times, _), runs in zip(tracks, located, track_runs, strict=True):
        if track.is_audio:
            shifts = np.maximum(shifts, _measure_overlaps(times, track.durations, runs, len(run_starts)))
    offsets = np.concatenate([[0], np.cumsum(shifts)])

    packet_times = []
    for track, (times, _), runs in zip(tracks, located, track_runs, strict=True):
        shifted = times + offsets[runs]
        packet_times.append(_remove_overlaps(shifted, track.durations) if track.is_audio else shifted)
    return frames + offsets[frame_runs], packet_times


def _split_track(track: PacketTrack) -> tuple[Times, Times]:
    """Return the repaired timestamps, and for each packet the file position that identifies its recording."""
    if not track.is_audio or not len(track.timestamps):
        return fill_missing(track.timestamps, 0.0), track.positions
    step = estimate_step(track.timestamps, float(track.durations.mean()))
    times, run_starts = repair_timestamps(track.timestamps, step, is_audio=True)
    starts = np.union1d([0, *run_starts], np.flatnonzero(np.diff(times) > MAX_GAP) + 1)
    lengths = np.diff(starts, append=len(times))
    # A run's first packets can precede its first frame in the file, so a later packet stands for the run.
    delays = np.minimum(lengths // 2, round(MAX_INTERLEAVE_DELAY / max(step, 1e-4)))
    return times, np.repeat(track.positions[starts + delays], lengths)


def _has_audio_in_gap(frames: Times, index: int, audio: Sequence[tuple[Times, Times]]) -> bool:
    """Whether any of `audio`, as timestamps and positions, continues through the gap before the frame `index`."""
    for times, positions in audio:
        first, stop = np.searchsorted(positions, [index - MAX_REORDER_DEPTH, index + MAX_REORDER_DEPTH])
        nearby = times[first:stop]
        if (
            (nearby > frames[index - 1] + MAX_INTERLEAVE_DELAY) & (nearby < frames[index] - MAX_INTERLEAVE_DELAY)
        ).any():
            return True
    return False


def _measure_overlaps(times: Times, durations: Times | float, runs: Indices, discontinuity_count: int) -> Times:
    """At each discontinuity, the end of the run before minus the start of the run after; -inf if one is empty."""
    starts = np.full(discontinuity_count + 1, np.inf)
    ends = np.full(discontinuity_count + 1, -np.inf)
    np.minimum.at(starts, runs, times)
    np.maximum.at(ends, runs, times + durations)
    return np.asarray(ends[:-1] - starts[1:])


def _remove_overlaps(times: Times, durations: Times) -> Times:
    """Resolve the backward steps that audio takes without the video."""
    steps = np.diff(times, prepend=times[:1])
    previous_durations = np.roll(durations, 1)
    times = times + np.cumsum(np.where(steps < -MAX_AUDIO_OVERLAP, previous_durations - steps, 0))
    restarts = np.where(np.diff(times, prepend=times[:1]) < 0, times, np.inf)
    next_restart = np.append(np.minimum.accumulate(restarts[::-1])[::-1][1:], np.inf)
    return np.where(times + durations / 2 > next_restart, np.nan, times)


def find_eye_offset(left: Times, right: Times, frame_duration: float, *, is_same_format: bool) -> float:
    """Return what to add to the times of a separate right-eye file to put them on the left-eye file's clock.

    The offset is 0 where the clocks agree and one eye lacks its first frames. Otherwise the first frames coincide.
    """
    difference = float(left[0] - right[0])
    is_on_grid = abs(difference - round(difference / frame_duration) * frame_duration) <= ROUNDING_ERROR
    is_shifted_copy = len(left) == len(right) and np.allclose(left, right + difference, rtol=0, atol=ROUNDING_ERROR)
    shares_clock = is_same_format and is_on_grid and abs(difference) <= MAX_EYE_MISMATCH and not is_shifted_copy
    return 0.0 if shares_clock else difference


def pair_by_time(left: Times, right: Times, frame_duration: float) -> Timeline:
    """Pair each frame with the other eye's nearest in time. Over its own gap, an eye repeats its last frame."""
    if max(abs(left[0] - right[0]), abs(left[-1] - right[-1])) > MAX_EYE_MISMATCH + frame_duration:
        spans = " and ".join(f"{eye[0]:.2f} to {eye[-1]:.2f} s" for eye in (left, right))
        raise SvsrError(f"the eyes differ in length ({spans}); trim the longer one, or give an earlier --end.")
    nearest_right = _find_nearest(right, left)
    nearest_left = _find_nearest(left, right)
    is_mutual = nearest_right[nearest_left] == np.arange(len(right))
    is_paired = is_mutual & (np.abs(left[nearest_left] - right) <= frame_duration / 2 + ROUNDING_ERROR)
    aligned_right = np.where(is_paired, left[nearest_left], right)
    timestamps = np.union1d(left, aligned_right)
    left_indices, right_indices = (
        (np.searchsorted(eye, timestamps, "right") - 1).clip(0) for eye in (left, aligned_right)
    )
    return Timeline(np.append(timestamps, timestamps[-1] + frame_duration), left_indices, right_indices)


def _find_nearest(candidates: Times, queries: Times) -> Indices:
    return np.searchsorted((candidates[:-1] + candidates[1:]) / 2, queries)


def pair_alternating(frames: Times, frame_duration: float) -> Timeline:
    """Pair the frames of one clip whose eyes alternate. A dropped frame is recognized by its gap, so no eye swaps."""
    steps = np.diff(frames) / frame_duration
    second_steps = steps[1::2]
    is_variable_rate = np.allclose(steps[::2][: len(second_steps)], second_steps, rtol=0, atol=0.25)
    is_gap = (np.abs(steps - steps.round()) < 0.25) & (steps > 1.5) & (not is_variable_rate)
    slots = np.concatenate([[0], np.cumsum(np.where(is_gap, steps.round(), 1))]).astype(np.int64)

    pair_numbers, first_frames = np.unique(slots // 2, return_index=True)
    timestamps = frames[first_frames] - slots[first_frames] % 2 * frame_duration
    eye_indices = []
    for eye in 0, 1:
        own_frames = np.flatnonzero(slots % 2 == eye)
        if not len(own_frames):
            raise SvsrError("the clip has frames of only one eye; check --layout-in.")
        latest = np.searchsorted(slots[own_frames] // 2, pair_numbers, "right") - 1
        eye_indices.append(own_frames[latest.clip(0)])
    return Timeline(np.append(timestamps, timestamps[-1] + 2 * frame_duration), *eye_indices)


def insert_midpoints(timestamps: Times, max_step: float = np.inf) -> Times:
    """Insert a time halfway through each step, or `max_step / 2` into a longer step. n times become 2n - 1."""
    midpoints = timestamps[:-1] + np.minimum(np.diff(timestamps), max_step) / 2
    return np.append(np.column_stack([timestamps[:-1], midpoints]), timestamps[-1])
