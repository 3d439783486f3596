import numpy as np
import pytest

from edge_reid.sources.camera_clock import CameraClock


def test_camera_clock_with_jitter_drift_and_jump_keeps_frame_spacing():
    true_times_s = np.arange(20_000) / 10
    arrivals_s = true_times_s + np.random.default_rng(0).uniform(0, 0.3, len(true_times_s))
    timestamps_s = true_times_s * 1.001
    timestamps_s[true_times_s > 1000] -= 9000
    clock = CameraClock(fps=10)

    times_s = np.array([clock.convert_timestamp(*sample) for sample in zip(timestamps_s, arrivals_s)])

    assert np.abs(times_s - true_times_s).max() < 0.35
    assert np.diff(times_s).min() > 0
    assert np.percentile(np.abs(np.diff(times_s) - 0.1), 99) < 0.003


def convert_timestamps(timestamps_s, arrivals_s):
    clock = CameraClock(fps=10)
    return np.array([clock.convert_timestamp(*sample) for sample in zip(timestamps_s, arrivals_s)])


@pytest.mark.parametrize("error_s", [None, -3000, -3, -0.3, -0.1, -0.05, 0.05, 0.1, 0.15, 0.3, 3, 3000])
@pytest.mark.parametrize("wrong_index", [1, 2, 30])
def test_camera_clock_with_one_wrong_timestamp_changes_no_other_time(error_s, wrong_index):
    true_times_s = np.arange(60) / 10
    arrivals_s = true_times_s + np.random.default_rng(wrong_index).uniform(0, 0.04, len(true_times_s))
    timestamps_s = true_times_s.tolist()
    timestamps_s[wrong_index] = None if error_s is None else timestamps_s[wrong_index] + error_s

    differences_s = convert_timestamps(timestamps_s, arrivals_s) - convert_timestamps(true_times_s, arrivals_s)

    assert np.abs(np.delete(differences_s, wrong_index)).max() < 0.005  # the slew of about two frames


def test_camera_clock_with_lost_frames_keeps_gap():
    times_s = np.delete(np.arange(60) / 10, range(20, 45))
    assert convert_timestamps(times_s, times_s) == pytest.approx(times_s)


def test_camera_clock_with_delayed_burst_keeps_spacing():
    times_s = np.arange(60) / 10
    arrivals_s = np.where((times_s > 2) & (times_s < 4), 4, times_s)
    assert convert_timestamps(times_s, arrivals_s) == pytest.approx(times_s, abs=0.05)


@pytest.mark.parametrize("seed", range(20))
def test_camera_clock_with_random_timestamps_increases_and_follows_arrivals(seed):
    generator = np.random.default_rng(seed)
    arrivals_s = np.arange(300) / 10
    errors_s = generator.choice([0, 1, 1e4], 300) * generator.normal(size=300)
    timestamps_s = arrivals_s + (errors_s.cumsum() if seed % 2 else errors_s)

    times_s = convert_timestamps(timestamps_s, arrivals_s)

    assert np.diff(times_s).min() > 0
    assert np.abs(times_s - arrivals_s).max() <= 5
