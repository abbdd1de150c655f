"""Properties of the timeline, on generated recordings."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vs_svsr.errors import SvsrError
from vs_svsr.media.input.time_range import format_time, parse_time
from vs_svsr.media.timeline import (
    PacketTrack,
    estimate_step,
    find_eye_offset,
    insert_midpoints,
    pair_alternating,
    pair_by_time,
    repair_timestamps,
    synchronize,
)

pytestmark = pytest.mark.filterwarnings("error")
thorough = settings(max_examples=150)

AUDIO_STEP, WRAP = 0.032, 2**33 / 90_000
steps = st.sampled_from([1001 / 24000, 1 / 25, 1 / 60])
offsets = st.sampled_from([0, 1.4, -0.2, 600, 90_000])
isolated_indices = st.sets(st.integers(1, 19), max_size=6).map(lambda numbers: sorted(5 * n for n in numbers))


def make_recording(start, frame_count, step, audio_lead=0.0, first_position=0):
    """Frame times, and audio of the same length with its position among the frames."""
    frames = start + np.arange(frame_count) * step
    audio = np.arange(start - audio_lead, frames[-1] + step, AUDIO_STEP)
    return frames, audio, first_position + np.searchsorted(frames, audio)


def make_track(timestamps, positions, is_audio=True):
    return PacketTrack(timestamps, np.full(len(timestamps), AUDIO_STEP), np.array(positions, float), is_audio)


@thorough
@given(steps, offsets, st.sets(st.integers(0, 99), max_size=95))
def test_missing_timestamps_are_recovered(step, offset, missing):
    expected = offset + np.arange(100) * step
    damaged = expected.copy()
    damaged[list(missing)] = np.nan
    actual, discontinuities = repair_timestamps(damaged, estimate_step(damaged, 1))
    assert (actual, discontinuities) == (pytest.approx(expected, abs=1e-6, rel=0), [])


@thorough
@given(steps, offsets, isolated_indices, st.sampled_from([-1e4, -1, "repeat", 1, 1e4]))
def test_only_wrong_timestamps_change(step, offset, indices, error):
    expected = offset + np.arange(100) * step
    damaged = expected.copy()
    for index in indices:
        damaged[index] = damaged[index - 1] if error == "repeat" else damaged[index] + error
    actual, [] = repair_timestamps(damaged, step)
    assert actual == pytest.approx(expected, abs=1e-6, rel=0)


@thorough
@given(st.lists(st.floats(0.005, 30), min_size=3, max_size=50), st.data())
def test_a_repeated_timestamp_leaves_a_variable_rate_alone(durations, data):
    expected = np.cumsum(durations)
    index = data.draw(st.integers(1, len(expected) - 2))
    damaged = expected.copy()
    damaged[index] = damaged[index - 1]
    actual, [] = repair_timestamps(damaged, estimate_step(damaged, 1))
    assert (np.diff(actual) > 0).all()
    assert np.count_nonzero(actual != damaged) == 1
    assert np.abs(actual - damaged).max() <= expected[index + 1] - expected[max(index - 2, 0)]


def test_decoding_times_on_reordered_frames_are_sorted():
    expected = np.arange(9) / 24
    assert repair_timestamps(expected[[0, 2, 3, 1, 5, 6, 4, 8, 7]], 1 / 24)[0].tolist() == expected.tolist()


@thorough
@given(
    st.lists(st.floats(-1e5, 1e5) | st.just(np.nan) | st.sampled_from([0.0, 0.04]), min_size=1, max_size=60),
    st.booleans(),
)
def test_any_timestamps_become_strictly_increasing(timestamps, can_jump):
    frames, [] = synchronize(np.array(timestamps), 0.04, [], can_jump=can_jump)
    assert len(frames) == len(timestamps)
    assert (np.diff(frames) > 0).all()


@thorough
@given(
    steps,
    st.lists(
        st.tuples(st.sampled_from([1.4, 1.5, 600, 4000]), st.integers(20, 90), st.floats(-0.1, 0.3)),
        min_size=2,
        max_size=4,
    ),
)
def test_joined_recordings_stay_in_sync_and_lose_nothing(step, parts):
    recordings, position = [], 0
    for start, frame_count, audio_lead in parts:
        recordings.append(make_recording(start, frame_count, step, audio_lead, position))
        position += frame_count
    frames, audio, positions = map(np.concatenate, zip(*recordings, strict=True))
    subtitle_positions = [recording[2][0] + 10 for recording in recordings]
    tracks = [make_track(audio, positions), make_track(frames[subtitle_positions], subtitle_positions, is_audio=False)]

    new_frames, [new_audio, new_subtitles] = synchronize(frames, step, tracks, can_jump=True)
    assert np.diff(new_frames).min() > step - 1e-6
    assert np.diff(new_audio).min() > AUDIO_STEP - 1e-6
    assert new_frames[-1] - new_frames[0] < len(frames) * step + 0.45 * len(parts)
    assert new_subtitles == pytest.approx(new_frames[subtitle_positions], abs=1e-6, rel=0)
    frame_shifts = np.split(new_frames - frames, np.cumsum([len(recording[0]) for recording in recordings])[:-1])
    audio_shifts = np.split(new_audio - audio, np.cumsum([len(recording[1]) for recording in recordings])[:-1])
    assert max(np.ptp(np.concatenate(shifts)) for shifts in zip(frame_shifts, audio_shifts, strict=True)) < 1e-6


@given(steps, st.floats(0.5, 3))
def test_a_33_bit_wrap_is_undone(step, seconds_before_wrap):
    frames, audio, positions = make_recording(WRAP - seconds_before_wrap, 240, step, 0.1)
    new_frames, [new_audio] = synchronize(frames % WRAP, step, [make_track(audio % WRAP, positions)], can_jump=True)
    assert np.concatenate([new_frames, new_audio]) == pytest.approx(np.concatenate([frames, audio]), abs=1e-6, rel=0)


@pytest.mark.parametrize(
    ("can_jump", "has_audio", "expected_gap"), [(True, True, 60), (False, False, 60), (True, False, 0)]
)
def test_a_long_gap_is_closed_only_if_all_streams_jump(can_jump, has_audio, expected_gap):
    frames, audio, _ = make_recording(0, 1600, 0.04)
    frames = np.delete(frames, range(50, 1550))
    tracks = [make_track(audio, np.searchsorted(frames, audio))] if has_audio else []
    assert np.diff(synchronize(frames, 0.04, tracks, can_jump=can_jump)[0]).max() == pytest.approx(expected_gap + 0.04)


@given(st.integers(1, 25), st.floats(0, 0.4))
def test_audio_that_overlaps_the_next_recording_is_dropped(overlap_count, fraction):
    frames, audio, positions = make_recording(0, 200, 0.04)
    later = audio[100 - overlap_count :] + fraction * AUDIO_STEP * (overlap_count > 1)
    if overlap_count == 1:
        later = later - 0.1 * AUDIO_STEP
    track = make_track(np.concatenate([audio[:100], later]), [*positions[:100], *positions[100 - overlap_count :]])
    new_frames, [new_audio] = synchronize(frames, 0.04, [track], can_jump=True)
    is_kept = ~np.isnan(new_audio)
    assert (new_frames.tolist(), new_audio[is_kept].tolist()) == (frames.tolist(), track.timestamps[is_kept].tolist())
    assert np.flatnonzero(~is_kept).tolist() == list(range(100 - overlap_count, 100))


@thorough
@given(steps, st.sets(st.integers(0, 59), max_size=12), st.sets(st.integers(0, 59), max_size=12))
def test_eyes_are_paired_by_time_across_gaps(step, left_gaps, right_gaps):
    numbers = [np.array(sorted(set(range(60)) - gaps)) for gaps in (left_gaps, right_gaps)]
    pairing = pair_by_time((numbers[0] * step).round(3), numbers[1] * step, step)
    expected = np.union1d(*numbers)
    assert pairing.timestamps[:-1] == pytest.approx(expected * step, abs=5.1e-4)
    for own_numbers, indices in zip(numbers, (pairing.left_indices, pairing.right_indices), strict=True):
        assert own_numbers[indices].tolist() == [
            max(own_numbers[own_numbers <= n], default=own_numbers[0]) for n in expected
        ]


@given(steps, st.floats(-0.49, 0.49))
def test_eyes_less_than_half_a_frame_apart_are_one_pair(step, phase):
    pairing = pair_by_time(np.arange(30) * step, (np.arange(30) + phase) * step, step)
    assert pairing.left_indices.tolist() == pairing.right_indices.tolist() == list(range(30))


def test_an_eye_that_ends_much_earlier_is_rejected():
    with pytest.raises(SvsrError, match=r"differ in length \(0.00 to 3.96 s and 0.00 to 1.96 s\)"):
        pair_by_time(np.arange(100) / 25, np.arange(50) / 25, 0.04)


@pytest.mark.parametrize(
    ("right", "is_same_format", "expected"),
    [
        (np.arange(2, 50) / 25, True, 0),
        (np.arange(2, 50) / 25, False, -0.08),
        (np.arange(2, 52) / 25, True, -0.08),
        (np.arange(49) / 25 + 0.021, True, -0.021),
        (np.arange(49) / 25 + 600, True, -600),
    ],
)
def test_separate_files_share_a_clock_only_if_one_lacks_its_first_frames(right, is_same_format, expected):
    assert find_eye_offset(np.arange(50) / 25, right, 0.04, is_same_format=is_same_format) == pytest.approx(expected)


@thorough
@given(steps, st.sets(st.integers(2, 77), max_size=10))
def test_dropped_alternating_frames_swap_no_eyes(step, dropped):
    numbers = np.array(sorted(set(range(80)) - dropped))
    pairing = pair_alternating((numbers * step).round(3), step)
    assert set(numbers[pairing.left_indices] % 2) == {0}
    assert set(numbers[pairing.right_indices] % 2) == {1}
    assert {*pairing.left_indices, *pairing.right_indices} == set(range(len(numbers)))
    assert pairing.timestamps[:-1] == pytest.approx(2 * step * np.unique(numbers // 2), abs=5.1e-4)


@given(st.lists(st.sampled_from([0.04, 0.04, 0.08, 0.06, 0.2]), min_size=2, max_size=30))
def test_alternating_output_of_a_variable_rate_reads_back(durations):
    pair_times = np.cumsum([0, *durations])
    frames = insert_midpoints(pair_times)[:-1]
    assert pair_alternating(frames, estimate_step(frames, 1)).timestamps[:-1] == pytest.approx(pair_times[:-1])


@given(st.integers(0, 10**8))
def test_formatted_times_parse_back(milliseconds):
    assert parse_time(format_time(milliseconds / 1000)) == pytest.approx(milliseconds / 1000, abs=1e-6)


@pytest.mark.parametrize(("text", "seconds"), [("90", 90), ("1.5s", 1.5), ("200ms", 0.2), ("5us", 5e-6), ("2:03", 123)])
def test_ffmpeg_time_forms(text, seconds):
    assert parse_time(text) == pytest.approx(seconds)


@pytest.mark.parametrize("text", ["", "-1", "1:60", "1h", "nan", "1e9", "1:2:3:4"])
def test_other_times_are_rejected(text):
    with pytest.raises(SvsrError, match="is not a time"):
        parse_time(text)
