"""Detects that the whole process has not run for a while: it was stopped or starved, or the device was suspended."""

from __future__ import annotations

import threading
import time
from typing import NamedTuple

MAX_PAUSE_S = 0.5  # the frame buffer and the tracker bridge a shorter one
_TICK_INTERVAL_S = 0.1
_MAX_READ_DURATION_S = 0.001


class Pause(NamedTuple):
    """A period on the monotonic clock in which the process did not run. That clock omits the time of a suspend."""

    began_s: float
    ended_s: float
    is_suspend: bool


def read_suspended_time_s() -> float:
    """Return the total time for which the system has been suspended since it booted, or 0 if it does not tell."""
    if not hasattr(time, "CLOCK_BOOTTIME"):
        return 0.0
    while True:  # until no preemption separates the two clocks' readings
        boot_time_s = time.clock_gettime(time.CLOCK_BOOTTIME)
        monotonic_s = time.clock_gettime(time.CLOCK_MONOTONIC)
        if time.clock_gettime(time.CLOCK_BOOTTIME) - boot_time_s < _MAX_READ_DURATION_S:
            return boot_time_s - monotonic_s


class PauseDetector:
    """Ticks on its own thread while its context is open. Any thread may call `take_pauses`."""

    def __init__(self) -> None:
        self.has_suspended = False
        self._lock = threading.Lock()
        self._pauses: list[Pause] = []
        self._ticked_at = time.monotonic()
        self._initial_suspended_s = read_suspended_time_s()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run_loop, name="pause detector", daemon=True)

    def __enter__(self) -> PauseDetector:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._thread.join()

    def take_pauses(self) -> list[Pause]:
        """Return the pauses since the previous call, including one that the detector's thread has not yet seen."""
        with self._lock:
            self._record_tick()
            pauses = self._pauses
            self._pauses = []
        return pauses

    def _run_loop(self) -> None:
        while not self._closed.wait(_TICK_INTERVAL_S):
            with self._lock:
                self._record_tick()

    def _record_tick(self) -> None:
        now = time.monotonic()
        is_suspend = not self.has_suspended and read_suspended_time_s() - self._initial_suspended_s > MAX_PAUSE_S
        if is_suspend or now - self._ticked_at > MAX_PAUSE_S:
            self._pauses.append(Pause(self._ticked_at, now, is_suspend))
        self.has_suspended |= is_suspend
        self._ticked_at = now
