"""Detects steps of the server's clock, by comparing it with its own monotonic clock or a node's."""

import time
from typing import NamedTuple

MAX_IGNORED_STEP_S = 2.0  # a larger step would corrupt the waits that span it
RESYNC_DURATION_S = 15.0  # the time that the nodes need to follow a step
_MAX_REPORT_DELAY_S = 5.0
_MAX_DRIFT = 2e-4  # of an oscillator


class ClockStep(NamedTuple):
    """The server's Unix time immediately before and after a step."""

    old_time_s: float
    new_time_s: float

    @property
    def size_s(self) -> float:
        """The size of the step, which is negative for a backward one."""
        return self.new_time_s - self.old_time_s

    def correct_stale_time(self, time_s: float, tolerance_s: float) -> float:
        """Return `time_s` on the new clock, if it is within `tolerance_s` of the old time and not of the new."""
        is_stale = abs(time_s - self.old_time_s) < tolerance_s < abs(time_s - self.new_time_s)
        return time_s + self.size_s if is_stale else time_s


class ClockAnchor(NamedTuple):
    """The server's Unix time `time_s`, when the monotonic clock of a node's `boot` read `monotonic_s`."""

    boot: str
    monotonic_s: float
    time_s: float

    def measure_shift_s(self, later: ClockAnchor) -> float:
        """Return how much further the server's clock has advanced than the node's, up to `later`."""
        return (later.time_s - self.time_s) - (later.monotonic_s - self.monotonic_s)

    def find_forward_step(self, later: ClockAnchor) -> ClockStep | None:
        """Return the step of the server's clock up to `later`, if neither a delay nor the node's drift explains it."""
        shift_s = self.measure_shift_s(later)
        max_error_s = _MAX_REPORT_DELAY_S + _MAX_DRIFT * (later.monotonic_s - self.monotonic_s)
        is_step = later.boot == self.boot and shift_s > max_error_s
        return ClockStep(later.time_s - shift_s, later.time_s) if is_step else None


class ClockStepDetector:
    """Compares each reading of the server's clock with the previous one."""

    def __init__(self) -> None:
        self._offset_s: float | None = None  # server time minus monotonic time

    def detect_step(self, time_s: float) -> ClockStep | None:
        """Return the step since the previous call, if any. `time_s` is the server's current Unix time."""
        previous_offset_s = self._offset_s
        self._offset_s = time_s - time.monotonic()
        if previous_offset_s is None or abs(self._offset_s - previous_offset_s) <= MAX_IGNORED_STEP_S:
            return None
        return ClockStep(time_s - (self._offset_s - previous_offset_s), time_s)
