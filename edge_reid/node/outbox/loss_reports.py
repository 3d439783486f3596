"""Turns the gaps between the surviving rows of a damaged outbox into blind intervals."""

from __future__ import annotations

import itertools
import time
import uuid
from typing import Iterable, Iterator

from edge_reid.messaging.availability import BlindReason
from edge_reid.messaging.messages import FIRST_AVAILABILITY_SEQUENCE, AvailabilityChange, encode_message
from edge_reid.node.outbox.rows import OutboxRow


class LossReporter:
    """Creates the rows of DAMAGED intervals for a live `camera`. `clock_name` names the running monotonic clock."""

    def __init__(self, camera: str, clock_name: str) -> None:
        self._camera = camera
        self._clock_name = clock_name
        self._boot = uuid.uuid4().hex
        self._sequences = itertools.count(FIRST_AVAILABILITY_SEQUENCE)

    def insert_reports(self, survivors: Iterable[tuple[int, OutboxRow]]) -> Iterator[OutboxRow]:
        """Yield the rows of `survivors`, which are (rowid, row) pairs in rowid order, and a report for each gap.

        Rowids count from 1, so a missing one is a row that was either acknowledged or lost. Rows after the last
        survivor leave no gap, so that time is always reported. Only sightings are in time order, so they bound a gap.
        """
        previous_rowid = 0
        previous_sighting = None
        previous_change = None
        is_in_gap = False
        gap_start = None  # the sighting before the first gap since `previous_change`
        has_gap_since_change = False
        for rowid, row in survivors:
            if rowid > previous_rowid + 1:
                is_in_gap = True
                if not has_gap_since_change:
                    has_gap_since_change = True
                    gap_start = previous_sighting
            previous_rowid = rowid
            entry = row.decode_entry()
            if not isinstance(entry, AvailabilityChange):
                if is_in_gap:
                    yield self._create_report(previous_sighting, row)
                is_in_gap = False
                previous_sighting = row
            elif entry.blind_reason != BlindReason.DAMAGED:
                if has_gap_since_change and _may_end_lost_interval(entry, previous_change):
                    yield self._create_report(gap_start, row)
                has_gap_since_change = False
                previous_change = entry
            yield row
        now = time.monotonic()
        yield self._create_report(previous_sighting, OutboxRow("", 0, now, b"", self._clock_name, now, live=1))

    def _create_report(self, start: OutboxRow | None, end: OutboxRow) -> OutboxRow:
        """Return a row with the time columns of `end`, so that its time is converted in the same way."""
        change = AvailabilityChange(
            camera=self._camera,
            boot=self._boot,
            sequence=next(self._sequences),
            monotonic_s=end.steady_s,
            time_s=end.time_s,
            blind_reason=BlindReason.DAMAGED,
            duration_s=_measure_duration_s(start, end) if start else None,
        )
        row = end._replace(boot=change.boot, sequence=change.sequence, message=encode_message(change), embedded=0)
        return row.add_checksum()


def _may_end_lost_interval(change: AvailabilityChange, previous_change: AvailabilityChange | None) -> bool:
    """Return whether the change before `change` is missing, and may have begun a blind interval."""
    if change.sequence == FIRST_AVAILABILITY_SEQUENCE:  # the server backdates the start of a boot
        return False
    if previous_change is None:
        return change.blind_reason is None
    return (previous_change.boot, previous_change.sequence + 1) != (change.boot, change.sequence)


def _measure_duration_s(start: OutboxRow, end: OutboxRow) -> float | None:
    """Return the time between two rows, or None if their clocks cannot be compared."""
    if start.live and end.live and start.clock == end.clock:
        duration_s = end.steady_s - start.steady_s
    elif all(row.offset_sample or not row.live for row in (start, end)):
        duration_s = end.time_s - start.time_s
    else:
        return None
    return duration_s if duration_s >= 0 else None
