"""Finds the crossings that two nodes under one camera name have both reported."""

import sqlalchemy as sa

from edge_reid.central.clock_steps import ClockStep
from edge_reid.central.counted_boots import BootHistory
from edge_reid.central.db.store import Store
from edge_reid.central.db.tables import sightings
from edge_reid.messaging.messages import CountOnlySighting, SightingMessage

MAX_COPY_OFFSET_S = 0.5  # between two nodes' times for one crossing
_PAIRING_WINDOW_S = 0.25  # narrower, or a crossing without a copy would be paired with the next person's
_MAX_LIVE_DELAY_S = 600.0  # older crossings are a backlog or a recording
_MAX_STALE_DURATION_S = 120.0  # after a step of the server's clock, for which a node may still use the old time
_NEW_BOOT_DURATION_S = 30.0  # after which a clone has been detected from its health reports
_MAX_TRACKED_RANGES = 8
_MAX_TRACKED_COPIES = 10_000


class CopyFinder:
    """Compares a crossing with those of concurrent boots, and of any boot that was storing crossings at its time.

    The latter covers a clone that ran too briefly to be detected. A restart never overlaps its predecessor's range.
    """

    def __init__(self, camera: str, history: BootHistory, store: Store) -> None:
        self._camera = camera
        self._history = history
        self._store = store
        self._copies: dict[tuple[int, str], int] = {}  # a copy's sequence, by the stored sighting's id and its boot

    def record_crossing(self, boot: str, time_s: float) -> bool:
        """Extend the range of `boot` to a crossing that will be stored. Return whether the history must be saved."""
        current_time_s = self._list_equivalent_times(time_s)[0]
        if abs(current_time_s - self._store.get_time_s()) > _MAX_LIVE_DELAY_S:
            return False
        ranges = self._history.crossing_ranges
        first_s, last_s = ranges.pop(boot, (current_time_s, current_time_s))
        ranges[boot] = (min(first_s, current_time_s), max(last_s, current_time_s))
        if len(ranges) > _MAX_TRACKED_RANGES:
            del ranges[next(iter(ranges))]
        return current_time_s - first_s < _NEW_BOOT_DURATION_S

    def follow_clock_step(self, step: ClockStep) -> None:
        """Move the ranges to the server's new time."""
        self._history.clock_step = step
        self._history.crossing_ranges = {
            boot: (first_s + step.size_s, last_s + step.size_s)
            for boot, (first_s, last_s) in self._history.crossing_ranges.items()
        }

    def claim_copy(self, entry: SightingMessage | CountOnlySighting, time_s: float) -> bool:
        """Return whether another node's copy of this crossing is stored. Each stored crossing explains one entry."""
        times_s = self._list_equivalent_times(time_s)
        boots = {
            boot
            for boot, (first_s, last_s) in self._history.crossing_ranges.items()
            if first_s - MAX_COPY_OFFSET_S <= times_s[0] <= last_s + MAX_COPY_OFFSET_S
        }
        if entry.boot in self._history.concurrent_boots:
            boots.update(self._history.concurrent_boots)
        boots.discard(entry.boot)
        if not boots:
            return False
        for equivalent_time_s in times_s:
            for sighting_id in self._read_nearby_ids(entry, equivalent_time_s, boots):
                if self._copies.setdefault((sighting_id, entry.boot), entry.sequence) == entry.sequence:
                    if len(self._copies) > _MAX_TRACKED_COPIES:
                        del self._copies[next(iter(self._copies))]
                    return True
        return False

    def _list_equivalent_times(self, time_s: float) -> list[float]:
        """Return `time_s` on the server's current clock and, just after a step, on its previous clock too."""
        step = self._history.clock_step
        if step is None or abs(self._store.get_time_s() - step.new_time_s) > _MAX_STALE_DURATION_S:
            return [time_s]
        if (corrected_s := step.correct_stale_time(time_s, _MAX_STALE_DURATION_S)) != time_s:
            return [corrected_s, time_s]
        return [time_s, time_s - step.size_s] if abs(step.size_s) > _MAX_STALE_DURATION_S else [time_s]

    def _read_nearby_ids(self, entry: SightingMessage | CountOnlySighting, time_s: float, boots: set[str]) -> list[int]:
        query = (
            sa.select(sightings.c.id)
            .where(
                sightings.c.camera == self._camera,
                sightings.c.time_s.between(time_s - _PAIRING_WINDOW_S, time_s + _PAIRING_WINDOW_S),
                sightings.c.boot.in_(boots),
                sightings.c.direction == entry.direction,
                sightings.c.line.is_not_distinct_from(entry.line or None),
            )
            .order_by(sa.func.abs(sightings.c.time_s - time_s))
        )
        return list(self._store.connection.scalars(query))
