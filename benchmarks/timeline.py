"""Seconds to build the timeline of a two-hour film, and of one ten times as long.

The film has a missing timestamp in every third frame, a repeated one and a dropped frame every 1,000 frames, a
discontinuity every 20,000, two audio tracks, and a right eye with gaps of its own.
"""

import time

import numpy as np

from vs_svsr.media import timeline

FRAME_DURATION, AUDIO_DURATION, RECORDING_LENGTH = 1001 / 24000, 0.032, 20_000


def make_frames(frame_count: int, dropped_index: int) -> np.ndarray:
    """Return one eye's damaged timestamps."""
    timestamps = np.arange(frame_count) % RECORDING_LENGTH * FRAME_DURATION
    timestamps[101::1000] = timestamps[100::1000]
    is_missing = np.arange(frame_count) % 1000 % 3 == 0
    is_missing[0::RECORDING_LENGTH] = is_missing[RECORDING_LENGTH - 1 :: RECORDING_LENGTH] = False
    return np.delete(np.where(is_missing, np.nan, timestamps), np.s_[dropped_index::1000])


def measure_seconds(frame_count: int) -> float:
    """Return the time to repair, synchronize and pair both eyes."""
    eyes = make_frames(frame_count, 500), make_frames(frame_count, 700)
    audio_times = np.arange(0, frame_count * FRAME_DURATION, AUDIO_DURATION)
    audio = timeline.PacketTrack(
        audio_times % (RECORDING_LENGTH * FRAME_DURATION),
        np.full(len(audio_times), AUDIO_DURATION),
        audio_times / FRAME_DURATION * len(eyes[0]) / frame_count,
        is_audio=True,
    )
    start_time = time.perf_counter()
    step = timeline.estimate_step(eyes[0], 1)
    left, right = (timeline.synchronize(eye, step, [audio, audio], can_jump=True)[0] for eye in eyes)
    assert len(timeline.pair_by_time(left, right, step)) == frame_count
    return time.perf_counter() - start_time


if __name__ == "__main__":
    for count in 170_000, 1_700_000:
        print(f"{count:>9,} frames: {min(measure_seconds(count) for _ in range(3)):.2f} s")
