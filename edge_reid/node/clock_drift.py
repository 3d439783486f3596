"""Estimates the drift of the device's oscillator against the server, and saves it for a start without the server."""

from __future__ import annotations

import statistics
import time
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from edge_reid.errors import EdgeReidError
from edge_reid.node.state_files import read_state_file, write_state_file

_RATE_TOLERANCE = 2e-6  # the precision of a measured rate, and the change at which the rate is saved again
_MAX_PLAUSIBLE_RATE = 3e-4  # more means that the clock was stepped or suspended
_MIN_INTERVAL_S = 600.0

# The estimate is the median of several rates, because the server's own clock may be stepped during one of them.
_MIN_RATE_COUNT = 3
_MAX_RATE_COUNT = 9


class _Sample(NamedTuple):
    raw_s: float
    server_time_s: float
    error_s: float


def read_raw_clock_s() -> float:
    """Return the oscillator's time since boot. `time.monotonic` is this clock, as slewed by any NTP client."""
    return time.clock_gettime(time.CLOCK_MONOTONIC_RAW)


class DriftEstimator:
    """Measures the seconds that the oscillator loses per second, and keeps that rate as text in `path`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._measured_rates: deque[float] = deque(maxlen=_MAX_RATE_COUNT)
        self._interval_start: _Sample | None = None
        self._rate: float | None = None
        with suppress(ValueError):
            saved_rate = float(read_state_file(path) or b"")
            if abs(saved_rate) < _MAX_PLAUSIBLE_RATE:
                self._rate = saved_rate

    def estimate_monotonic_drift(self) -> float:
        """Return the seconds that the monotonic clock has lost per second since boot, or 0 if that is unknown."""
        if self._rate is None:
            return 0.0
        drift_rate = read_raw_clock_s() * (1 + self._rate) / time.monotonic() - 1
        return drift_rate if abs(drift_rate) < _MAX_PLAUSIBLE_RATE else 0.0

    def add_sample(self, server_time_s: float, error_s: float) -> None:
        """Record that the server's time is now `server_time_s`, to within `error_s`."""
        sample = _Sample(read_raw_clock_s(), server_time_s, max(error_s, 0))
        # A much more precise sample restarts the interval, which then need not be as long.
        if not self._interval_start or 4 * sample.error_s < self._interval_start.error_s:
            self._interval_start = sample
        start = self._interval_start
        interval_s = sample.raw_s - start.raw_s
        if interval_s >= max(_MIN_INTERVAL_S, (sample.error_s + start.error_s) / _RATE_TOLERANCE):
            rate = (server_time_s - start.server_time_s) / interval_s - 1
            self._interval_start = sample
            if abs(rate) < _MAX_PLAUSIBLE_RATE:
                self._measured_rates.append(rate)
                self._update_rate()

    def _update_rate(self) -> None:
        if len(self._measured_rates) < _MIN_RATE_COUNT:
            return
        rate = statistics.median(self._measured_rates)
        if self._rate is None or abs(rate - self._rate) > _RATE_TOLERANCE:
            self._rate = rate
            with suppress(EdgeReidError):  # a full disk, which the publisher reports
                write_state_file(self._path, b"%.9f" % rate)
