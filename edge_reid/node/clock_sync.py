"""Converts times on an edge device's monotonic clock to the server's Unix time.

The device's wall clock is not used, so it may read 1970 or jump. The monotonic clock restarts whenever the device does,
and stops while it is suspended, so each boot and each resume begins a separate clock.
"""

from __future__ import annotations

import math
import time
import uuid
from pathlib import Path
from typing import Iterable, NamedTuple

from edge_reid.messaging.messages import HealthReply
from edge_reid.node.clock_drift import DriftEstimator
from edge_reid.node.pause_detection import MAX_PAUSE_S, read_suspended_time_s

_MAX_ERROR_S = 0.5  # for each of a queue's two cameras, so that a waiting time is within 1 s
_MIN_ERROR_S = -0.01  # two clocks measure the round trip, so it can come out slightly negative
_MAX_DRIFT_RATE = 1e-4  # seconds per second, for a poor oscillator
_SYNC_TIMEOUT_S = 12.0  # allows one lost reply, and limits how long a step of the server's clock can go unnoticed


class OffsetSample(NamedTuple):
    """One measurement of the difference between the server's time and a monotonic clock."""

    monotonic_s: float  # when it was measured
    offset_s: float  # add this to a monotonic time to get the server's time


class ClockRow(NamedTuple):
    """A row of the outbox's `clocks` table. The last three fields are None for a clock that was never synchronised."""

    name: str
    reading_s: float  # a lower bound on what the clock would read when the row was saved
    first_offset_s: float | None = None
    last_sample_s: float | None = None
    last_offset_s: float | None = None


def read_clock_name() -> str:
    """Return the kernel's boot id (a random id on a system that has none), and the time spent suspended if any."""
    try:
        boot_id = Path("/proc/sys/kernel/random/boot_id").read_text("ascii").strip()
    except OSError:
        boot_id = uuid.uuid4().hex
    suspended_s = read_suspended_time_s()
    return f"{boot_id}+{suspended_s:.1f}" if suspended_s > MAX_PAUSE_S else boot_id


class ClockSynchroniser:
    """Tracks the offsets of the running clock, `clock_name`, and of earlier clocks that still have outbox entries.

    Dictionaries that another thread iterates over are replaced, never modified.
    """

    def __init__(self, clock_name: str, saved_rows: Iterable[ClockRow], drift_estimator: DriftEstimator) -> None:
        rows = list(saved_rows)
        self.clock_name = clock_name
        self._drift_estimator = drift_estimator

        # A lower bound on how far each clock's reading would be ahead of the running clock's.
        same_boot_rows = (row for row in rows if row.name.partition("+")[0] == clock_name.partition("+")[0])
        saved_reading_s = max((row.reading_s for row in same_boot_rows), default=0.0)
        self._leads_s = {clock_name: 0.0, **{row.name: row.reading_s - saved_reading_s for row in rows}}

        self._first_offsets_s: dict[str, float] = {}
        self._last_samples: dict[str, OffsetSample] = {}
        for name, _, first_offset_s, last_sample_s, last_offset_s in rows:
            if first_offset_s is not None and last_sample_s is not None and last_offset_s is not None:
                self._first_offsets_s[name] = first_offset_s
                self._last_samples[name] = OffsetSample(last_sample_s, last_offset_s)

        self._first_sample_s = 0.0  # when the running clock was first synchronised
        self._initial_drift_rate = 0.0  # its estimated drift until then
        self._sample_error_s = math.inf  # the error bound of `last_sample`
        self._synchronised_at: float | None = None
        self._initial_suspended_s = read_suspended_time_s()

    @property
    def last_sample(self) -> OffsetSample | None:
        """The running clock's latest adopted sample."""
        return self._last_samples.get(self.clock_name)

    @property
    def is_synchronised(self) -> bool:
        """Whether a usable reply has arrived within _SYNC_TIMEOUT_S."""
        return self._synchronised_at is not None and time.monotonic() - self._synchronised_at < _SYNC_TIMEOUT_S

    def process_reply(self, reply: HealthReply, received_s: float) -> bool:
        """Measure the offset as NTP does, from a reply that arrived at monotonic time `received_s`.

        The error is at most half of the time in transit. Return False, and ignore the reply, if that is too large,
        or if a suspend has ended the running clock.
        """
        error_s = (received_s - reply.request_sent_s - (reply.reply_sent_s - reply.request_received_s)) / 2
        has_suspended = read_suspended_time_s() - self._initial_suspended_s > MAX_PAUSE_S
        if has_suspended or not _MIN_ERROR_S <= error_s <= _MAX_ERROR_S:
            return False
        sample = OffsetSample(received_s, reply.reply_sent_s + error_s - received_s)
        if self.clock_name not in self._first_offsets_s:
            self._first_offsets_s[self.clock_name] = sample.offset_s
            self._first_sample_s = received_s
            self._initial_drift_rate = self._drift_estimator.estimate_monotonic_drift()
        self._drift_estimator.add_sample(time.monotonic() + sample.offset_s, error_s)
        if self._should_adopt(sample, error_s):
            if self.last_sample and _has_stepped(self.last_sample, sample):
                self._first_offsets_s[self.clock_name] += sample.offset_s - self.last_sample.offset_s
            self._last_samples = {**self._last_samples, self.clock_name: sample}
            self._sample_error_s = error_s
        self._synchronised_at = received_s
        return True

    def _should_adopt(self, sample: OffsetSample, error_s: float) -> bool:
        """Return whether `sample` is more precise than the last one is by now, or contradicts it."""
        last_sample = self.last_sample
        if not last_sample:
            return True
        last_error_s = self._sample_error_s + _MAX_DRIFT_RATE * (sample.monotonic_s - last_sample.monotonic_s)
        return error_s <= last_error_s or abs(sample.offset_s - last_sample.offset_s) > error_s + last_error_s

    def to_server_time(
        self, clock_name: str, monotonic_s: float, earlier_sample: OffsetSample | None = None
    ) -> float | None:
        """Convert `monotonic_s` on clock `clock_name`. Return None if that clock was never synchronised.

        `earlier_sample` was the clock's latest sample at that time. The offset is interpolated linearly between it and
        a later sample. Without it, the offset is extrapolated back from the clock's first sample. If the server's clock
        has been stepped since, the result is on its new timeline, like everything else that is sent from then on.
        """
        if earlier_sample:
            later_sample = self._last_samples.get(clock_name)
            if later_sample and _has_stepped(earlier_sample, later_sample):
                return monotonic_s + later_sample.offset_s
            if not (later_sample and earlier_sample.monotonic_s < monotonic_s < later_sample.monotonic_s):
                return monotonic_s + earlier_sample.offset_s
            span_s = later_sample.monotonic_s - earlier_sample.monotonic_s
            fraction = (monotonic_s - earlier_sample.monotonic_s) / span_s
            return monotonic_s + earlier_sample.offset_s + fraction * (later_sample.offset_s - earlier_sample.offset_s)
        if clock_name not in self._first_offsets_s:
            return None
        drift_s = 0.0
        if clock_name == self.clock_name:
            drift_s = self._initial_drift_rate * max(self._first_sample_s - monotonic_s, 0)
        return monotonic_s + self._first_offsets_s[clock_name] - drift_s

    def estimate_readings_s(self) -> dict[str, float]:
        """Return a lower bound on what each clock would read now.

        Time without power is included once both that clock and the running one have been synchronised.
        """
        now = time.monotonic()
        running_sample = self.last_sample
        samples = self._last_samples
        readings_s = {}
        for name, lead_s in self._leads_s.items():
            if running_sample and name in samples:
                lead_s = max(lead_s, running_sample.offset_s - samples[name].offset_s)
            readings_s[name] = now + lead_s
        return readings_s

    def to_rows(self) -> list[ClockRow]:
        """Return the state to save in the `clocks` table."""
        samples = self._last_samples
        return [
            ClockRow(name, reading_s, self._first_offsets_s[name], *samples[name])
            if name in samples
            else ClockRow(name, reading_s)
            for name, reading_s in self.estimate_readings_s().items()
        ]

    def discard_earlier_clocks(self) -> None:
        """Stop tracking all but the running clock, once no outbox entry refers to the others."""
        self._leads_s = {self.clock_name: 0.0}


def _has_stepped(earlier_sample: OffsetSample, later_sample: OffsetSample) -> bool:
    """Return whether two samples differ by more than their errors and the oscillator's drift can explain."""
    span_s = later_sample.monotonic_s - earlier_sample.monotonic_s
    max_difference_s = 2 * _MAX_ERROR_S + _MAX_DRIFT_RATE * span_s
    return span_s >= 0 and abs(later_sample.offset_s - earlier_sample.offset_s) > max_difference_s
