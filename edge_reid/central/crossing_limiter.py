"""Limits each camera's crossing rate, so that one camera cannot take the other queues' CPU time."""

from collections import Counter

from edge_reid.matching.records import Sighting

MAX_CROSSINGS_PER_S = 30
_WINDOW_S = 20.0


class CrossingRateLimiter:
    """A fixed-window rate limiter for each camera, on the sightings' own timestamps."""

    def __init__(self) -> None:
        self._counts: Counter[tuple[str, float]] = Counter()  # by camera and window index

    def is_exhausted(self, sighting: Sighting) -> bool:
        """Return whether the window that contains `sighting` has reached the limit."""
        return self._counts[sighting.camera, sighting.time_s // _WINDOW_S] >= MAX_CROSSINGS_PER_S * _WINDOW_S

    def count_sighting(self, sighting: Sighting) -> None:
        """Count `sighting` against its window."""
        self._counts[sighting.camera, sighting.time_s // _WINDOW_S] += 1

    def discard_windows_before(self, time_s: float) -> None:
        """Forget the windows that ended by `time_s`."""
        last_ended_index = time_s / _WINDOW_S - 1
        self._counts = Counter(
            {(camera, index): count for (camera, index), count in self._counts.items() if index > last_ended_index}
        )
