"""Converts a live camera's timestamps to frame times on the local clock, which increase strictly."""

from __future__ import annotations

import statistics
from collections import deque
from typing import NamedTuple

_MIN_TIME_STEP_S = 1e-4
_MAX_SLEW_RATE = 0.02  # seconds of correction per second
_MAX_SLEW_ERROR_S = 5.0  # a larger error is corrected in one step
_MAX_RESTART_ERROR_S = 0.5  # the same limit, when the timestamps have restarted
_MIN_GAP_PERIODS = 1.99  # from this step on, a wrong timestamp could reach the next frame's
_PERIOD_WINDOW_LENGTH = 9


class _Sample(NamedTuple):
    timestamp_s: float
    arrival_s: float
    time_s: float


class CameraClock:
    """Keeps the spacing of a camera's timestamps, and slews to remove drift. `fps` is the camera's nominal rate.

    A timestamp that goes backwards, or jumps further than the arrival times do, is an outlier until the next frame
    confirms it. So one wrong timestamp changes no other frame's time.
    """

    def __init__(self, fps: float) -> None:
        self._recent_steps_s = deque([1 / fps] * 3, maxlen=_PERIOD_WINDOW_LENGTH)
        self._reference: _Sample | None = None  # the latest frame whose timestamp was accepted
        self._outlier: _Sample | None = None  # the previous frame, if its timestamp was not accepted
        self._latest_time_s = -1.0

    def convert_timestamp(self, timestamp_s: float | None, arrival_s: float) -> float:
        """Return the next frame's time, from the camera's `timestamp_s` and the local `arrival_s`."""
        reference = self._reference
        if reference is None:
            time_s = self._advance_time(arrival_s)
            self._reference = None if timestamp_s is None else _Sample(timestamp_s, arrival_s, time_s)
            return time_s
        period_s = statistics.median(self._recent_steps_s)
        accepted_time_s = (
            None if timestamp_s is None else self._predict_time(reference, timestamp_s, arrival_s, period_s)
        )
        if timestamp_s is not None and accepted_time_s is not None:
            previous_timestamp_s = max(
                sample.timestamp_s
                for sample in (reference, self._outlier)
                if sample and sample.timestamp_s < timestamp_s
            )
            self._recent_steps_s.append(min(timestamp_s - previous_timestamp_s, _MAX_SLEW_ERROR_S))
            self._reference = _Sample(timestamp_s, arrival_s, self._advance_time(accepted_time_s))
            self._outlier = None
            return self._latest_time_s
        time_s = self._latest_time_s + period_s
        if self._outlier or abs(arrival_s - time_s) > _MAX_SLEW_ERROR_S:  # the timestamps are unusable
            time_s = arrival_s
        self._outlier = _Sample(reference.timestamp_s if timestamp_s is None else timestamp_s, arrival_s, time_s)
        return self._advance_time(time_s)

    def reset_timestamps(self) -> None:
        """Discard the previous timestamps, because timestamps restart after a reconnection."""
        self._reference = None
        self._outlier = None

    def _predict_time(self, reference: _Sample, timestamp_s: float, arrival_s: float, period_s: float) -> float | None:
        """Return the time that `timestamp_s` gives, or None if it is an outlier."""
        outlier = self._outlier
        step_s = timestamp_s - reference.timestamp_s
        elapsed_s = arrival_s - reference.arrival_s
        skipped_s = period_s if outlier else 0.0
        is_regular = 0 < step_s < _MIN_GAP_PERIODS * period_s + skipped_s or 0 < step_s <= elapsed_s + period_s / 2
        is_confirmed = outlier is not None and timestamp_s > outlier.timestamp_s
        # Frames were lost, and the reference frame was delayed in the network.
        is_gap = is_confirmed and step_s > 0 and reference.time_s + step_s <= arrival_s + period_s
        if is_regular or is_gap:
            return _slew_time(reference.time_s, step_s, arrival_s, _MAX_SLEW_ERROR_S)
        if outlier and is_confirmed:
            return _slew_time(outlier.time_s, timestamp_s - outlier.timestamp_s, arrival_s, _MAX_RESTART_ERROR_S)
        return None

    def _advance_time(self, time_s: float) -> float:
        self._latest_time_s = max(time_s, self._latest_time_s + _MIN_TIME_STEP_S)
        return self._latest_time_s


def _slew_time(previous_time_s: float, step_s: float, arrival_s: float, max_error_s: float) -> float:
    """Return the time `step_s` after `previous_time_s`, corrected slightly towards `arrival_s`."""
    error_s = arrival_s - (previous_time_s + step_s)
    if abs(error_s) >= max_error_s:
        return arrival_s
    max_correction_s = _MAX_SLEW_RATE * step_s
    return previous_time_s + step_s + max(-max_correction_s, min(error_s, max_correction_s))
