"""The power meter interface, and the thread that samples a meter."""

from __future__ import annotations

import math
import threading
import time
from dataclasses import dataclass
from typing import Callable

import numpy as np

_THREAD_TIMEOUT_S = 10


@dataclass(frozen=True)
class PowerMeter:
    """A source of power or energy readings."""

    name: str
    scope: str  # energy is comparable only between meters of one scope
    coverage: str  # the hardware that a reading includes, as text
    read: Callable[[], float]  # watts, or cumulative joules for an energy counter; raises OSError or ValueError
    is_energy_counter: bool = False
    period_s: float = 0.1
    lag_s: float = 0.0  # before a change of load shows in the readings
    close: Callable[[], None] = lambda: None


class PowerSampler:
    """Samples a meter until closed. It runs in the parent process, so it does not compete for a worker's GIL."""

    def __init__(self, meter: PowerMeter) -> None:
        self.meter = meter
        self.last_error: Exception | None = None
        self._samples: list[tuple[float, float]] = []
        self._stop_event = threading.Event()
        self._attempt_condition = threading.Condition()
        self._last_attempt_s = -math.inf
        self._thread = threading.Thread(target=self._sample_until_closed, daemon=True)
        self._thread.start()

    def _sample_until_closed(self) -> None:
        while not self._stop_event.is_set():
            start_s = time.monotonic()
            try:
                value = self.meter.read()
                if not 0 <= value < math.inf:
                    raise ValueError(f"expected a finite, non-negative reading, got {value}")
                self._samples.append((time.monotonic(), value))
            except (OSError, ValueError) as error:
                self.last_error = error
            with self._attempt_condition:
                self._last_attempt_s = time.monotonic()
                self._attempt_condition.notify_all()
            self._stop_event.wait(start_s + self.meter.period_s - time.monotonic())

    def get_mean_watts(self, start_s: float, end_s: float) -> float | None:
        """Return the mean power over a past interval of the monotonic clock, or None if its samples have a gap."""
        with self._attempt_condition:
            self._attempt_condition.wait_for(lambda: self._last_attempt_s >= end_s, _THREAD_TIMEOUT_S)
        return compute_mean_watts(self._samples[:], start_s, end_s, self.meter)

    def close(self) -> None:
        """Stop sampling, and close the meter."""
        self._stop_event.set()
        self.meter.close()
        self._thread.join(_THREAD_TIMEOUT_S)


def compute_mean_watts(
    samples: list[tuple[float, float]], start_s: float, end_s: float, meter: PowerMeter
) -> float | None:
    """Integrate (time_s, reading) samples over an interval. Return None if they do not cover it."""
    times_s, values = np.array(samples).reshape(-1, 2).T
    # Samples just outside the interval belong to another load.
    inside_mask = (times_s >= start_s) & (times_s <= end_s)
    times_s = times_s[inside_mask]
    values = values[inside_mask]
    max_gap_s = max(1.0, 4 * meter.period_s)
    if len(times_s) < 2 or np.diff([start_s, *times_s, end_s]).max() > max_gap_s:
        return None
    # A counter gives energy directly; power is integrated by the trapezoidal rule.
    joules = values[-1] - values[0] if meter.is_energy_counter else np.diff(times_s) @ (values[1:] + values[:-1]) / 2
    return float(joules / (times_s[-1] - times_s[0])) if joules > 0 else None
