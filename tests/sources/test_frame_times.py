"""The times that assign_frame_times gives to a recording's frames."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_reid.sources.timestamps import assign_frame_times

FPS = 10
TIMES_S = np.arange(30) / FPS
OUTLIER_ERRORS_S = [sign * error_s for sign in (1, -1) for error_s in (0.03, 0.1, 0.16, 0.2, 0.5, 1.5, 2983, 1e10)]


def assign_times(timestamps_s, **options):
    frames = ((timestamp_s, None) for timestamp_s in timestamps_s)
    return np.array([time_s for time_s, _ in assign_frame_times(frames, FPS, **options)])


def assert_outlier_changes_no_other_time(timestamps_s, expected_s, index, error_s):
    timestamps_s = timestamps_s.copy()
    timestamps_s[index] += error_s
    times_s = assign_times(timestamps_s)
    assert np.delete(times_s, index) == pytest.approx(np.delete(expected_s, index), abs=1e-3), (index, error_s)


@pytest.mark.parametrize("error_s", OUTLIER_ERRORS_S)
def test_outlier_after_first_frame_changes_no_other_time(error_s):
    for index in range(1, len(TIMES_S)):
        assert_outlier_changes_no_other_time(TIMES_S + 500, TIMES_S, index, error_s)


@pytest.mark.parametrize("error_s", [0.16, 0.5, 1.5, 2983, 1e10, -1.5, -2983, -1e10])
@pytest.mark.parametrize("index", [0, -1])
def test_outlier_in_first_or_last_frame_is_replaced(index, error_s):
    timestamps_s = TIMES_S + 500
    timestamps_s[index] += error_s if index == 0 else 10 * error_s
    assert assign_times(timestamps_s) == pytest.approx(TIMES_S, abs=1e-3)


@pytest.mark.parametrize("error_s", [20, -20, 2983, -2983])
def test_outlier_near_gap_changes_no_other_time(error_s):
    expected_s = TIMES_S + 600 * (TIMES_S > 1.45)
    for index in range(len(TIMES_S)):
        assert_outlier_changes_no_other_time(expected_s, expected_s, index, error_s)


@pytest.mark.parametrize("error_s", [2983, -2983])
def test_outlier_near_discontinuity_changes_no_other_time(error_s):
    for index in range(len(TIMES_S)):
        assert_outlier_changes_no_other_time(TIMES_S - 600 * (TIMES_S > 1.45), TIMES_S, index, error_s)


def test_two_consecutive_outliers_change_no_other_time():
    timestamps_s = TIMES_S.copy()
    timestamps_s[10:12] += 2983
    assert assign_times(timestamps_s) == pytest.approx(TIMES_S)


def test_time_lapse_with_wrong_nominal_rate_keeps_its_times():
    assert assign_times(TIMES_S * 100) == pytest.approx(TIMES_S * 100)


def test_timestamps_in_whole_seconds_give_nominal_spacing():
    assert assign_times(np.floor(TIMES_S)) == pytest.approx(TIMES_S)


def test_constant_timestamps_in_part_of_recording_give_nominal_spacing():
    assert assign_times(np.minimum(TIMES_S, 0.5)) == pytest.approx(TIMES_S)


@pytest.mark.parametrize(("audio_start_s", "expected_start_s"), [(98.5, 1.5), (99.95, 0), (101, 0), (0, 0)])
def test_audio_that_starts_seconds_earlier_defines_start(audio_start_s, expected_start_s):
    assert assign_times(TIMES_S + 100, audio_start_s=audio_start_s) == pytest.approx(TIMES_S + expected_start_s)


@given(st.lists(st.one_of(st.floats(0.001, 0.9), st.floats(1, 1e5)), max_size=30))
def test_variable_frame_rate_with_gaps_keeps_its_times(steps_s):
    expected_s = np.cumsum([0, 0.1, *steps_s, 0.1])
    assert assign_times(expected_s + 500) == pytest.approx(expected_s)


@given(st.lists(st.one_of(st.none(), st.floats(-3, 3), st.integers(-3, 3), st.floats(-1e18, 1e18)), max_size=40))
def test_arbitrary_timestamps_give_finite_increasing_times(timestamps_s):
    times_s = assign_times(timestamps_s)
    assert len(times_s) == len(timestamps_s)
    assert np.isfinite(times_s).all()
    assert (times_s >= 0).all()
    assert (np.diff(times_s) > 0).all()
