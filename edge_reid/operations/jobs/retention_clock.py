"""Measures the age of history in running time, which no step of the server's clock can increase.

The table `clock_spans` lists the periods in which the leader ran and the clock advanced normally. A record has expired
only if it is old enough by the clock, and the spans that follow it add up to that age too. Time with no leader does
not count, because it cannot be told from a step.
"""

import math
import time
from typing import NamedTuple

import sqlalchemy as sa

from edge_reid.central.clock_steps import ClockStepDetector
from edge_reid.central.db.dashboard_tables import clock_spans
from edge_reid.operations.leader_election import LeaderLease

_SAVE_INTERVAL_S = 60.0
_SPAN_MARGIN_S = 3600.0  # the matcher also stores records before a span is first saved, and after it is last saved
_MAX_PROTECTED_RANGES = 50


class Expiry(NamedTuple):
    """A time has expired if it is before `cutoff_s` and in none of `protected_ranges_s`. All are Unix times."""

    cutoff_s: float
    protected_ranges_s: list[tuple[float, float]]  # the times that were recorded recently, by a clock that was behind

    def build_condition(self, column: sa.ColumnElement[float]) -> sa.ColumnElement[bool]:
        """Return the condition that the time in `column` has expired."""
        return sa.and_(column < self.cutoff_s, *(~column.between(*range_s) for range_s in self.protected_ranges_s))


class RetentionClock:
    """Maintains `clock_spans` while `lease` is held."""

    def __init__(self, lease: LeaderLease) -> None:
        self._lease = lease
        self._step_detector = ClockStepDetector()
        self._span_id: int | None = None
        self._saved_at = -math.inf

    def record_time(self, now_s: float) -> None:
        """Extend the current span to Unix time `now_s`, or start another after a step. Call it every few seconds."""
        if self._step_detector.detect_step(now_s):
            self._span_id = None
        if self._span_id is not None and time.monotonic() - self._saved_at < _SAVE_INTERVAL_S:
            return
        with self._lease.transaction() as connection:
            span_id = connection.scalar(sa.select(sa.func.max(clock_spans.c.id))) or 0
            if span_id == self._span_id:
                connection.execute(clock_spans.update().filter_by(id=span_id).values(ended_s=now_s))
            else:
                span_id += 1
                connection.execute(clock_spans.insert(), {"id": span_id, "began_s": now_s, "ended_s": now_s})
        self._span_id = span_id
        self._saved_at = time.monotonic()


def compute_expiry(connection: sa.Connection, now_s: float, lifetime_s: float) -> Expiry:
    """Return which times are at least `lifetime_s` old, both at Unix time `now_s` and in running time."""
    query = sa.select(clock_spans.c.began_s, clock_spans.c.ended_s).order_by(clock_spans.c.id.desc())
    cutoff_s = -math.inf
    remaining_s = lifetime_s
    recent_spans = []
    for began_s, ended_s in connection.execute(query).all():
        cutoff_s = ended_s - remaining_s  # the oldest span is extrapolated backwards
        remaining_s -= ended_s - began_s
        recent_spans.append((began_s - _SPAN_MARGIN_S, ended_s + _SPAN_MARGIN_S))
        if remaining_s <= 0:
            break
    cutoff_s = min(cutoff_s, now_s - lifetime_s)
    ranges_s = sorted(span for span in recent_spans[:-1] if span[0] < cutoff_s)
    return Expiry(cutoff_s, _merge_ranges(ranges_s))


def _merge_ranges(sorted_ranges: list[tuple[float, float]]) -> list[tuple[float, float]]:
    """Merge overlapping ranges, and all those beyond _MAX_PROTECTED_RANGES, which bounds the size of a query."""
    merged: list[tuple[float, float]] = []
    for start_s, end_s in sorted_ranges:
        if merged and (start_s <= merged[-1][1] or len(merged) == _MAX_PROTECTED_RANGES):
            merged[-1] = (merged[-1][0], max(merged[-1][1], end_s))
        else:
            merged.append((start_s, end_s))
    return merged
