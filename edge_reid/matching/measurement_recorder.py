"""Runs a matcher over one recorded period, and summarises what it reports."""

from __future__ import annotations

import math
import statistics
from collections import Counter
from dataclasses import replace
from typing import Iterable, Sequence

from edge_reid.matching.matcher import Matcher
from edge_reid.matching.records import Exclusion, Journey, LaneFigures, Measurement, Sighting

_READING_INTERVAL_S = 300.0


class OfflineMatcher(Matcher):
    """Decides each exit with 25 minutes of later exits as evidence. Its `figures` are not valid."""

    _decision_lag_s = 1500.0
    _tick_s = 120.0


def build_measurement(
    in_counts: Counter[str], exclusions: Sequence[Exclusion], journeys: Iterable[Journey]
) -> Measurement:
    """Return a measurement without lanes or lines. The cameras must be "entrance" and "exit"."""
    customer_counts = in_counts - Counter(exclusion.camera for exclusion in exclusions)
    return Measurement(
        customer_counts["entrance"],
        customer_counts["exit"],
        sorted(journeys, key=lambda journey: journey.left_s),
        staff=sum((exclusion.reason, exclusion.camera) == ("staff", "exit") for exclusion in exclusions),
        duplicates=sum(exclusion.reason == "duplicate" for exclusion in exclusions),
    )


class MeasurementRecorder:
    """Builds a `Measurement` from sightings in time order, from the cameras "entrance" and "exit".

    The journeys come from an `OfflineMatcher`, and the lanes and lines from the figures of a live `Matcher`.
    """

    def __init__(self) -> None:
        self._matcher = OfflineMatcher()
        self._live_matcher = Matcher()
        self._journeys: list[Journey] = []
        self._exclusions: list[Exclusion] = []
        self._in_counts: Counter[str] = Counter()
        self._lane_readings: list[tuple[LaneFigures, ...]] = []  # one per `ok` reading
        self._next_reading_s = -math.inf
        self.sighting_count = 0

    def add_sighting(self, sighting: Sighting) -> None:
        """Match up to the time of `sighting`, after adding it. Raise RefusedSightingError if it is invalid."""
        self._matcher.add(sighting)
        self._live_matcher.add(sighting)
        self.sighting_count += 1
        self._in_counts[sighting.camera] += sighting.direction == "in"
        self._advance_matcher(sighting.time_s)
        if sighting.time_s >= self._next_reading_s:
            self._next_reading_s = sighting.time_s + _READING_INTERVAL_S
            figures = self._live_matcher.figures()
            if figures.status == "ok":
                self._lane_readings.append(figures.lanes)

    def finish_measurement(self) -> Measurement:
        """Finalise the remaining exits, and return the result."""
        self._advance_matcher(math.inf)
        measurement = build_measurement(self._in_counts, self._exclusions, self._journeys)
        return replace(measurement, lanes=self._summarise_lanes(), lines=self._live_matcher.figures().lines)

    def _advance_matcher(self, time_s: float) -> None:
        self._journeys += self._matcher.advance(time_s)
        self._exclusions += self._matcher.exclusions
        self._live_matcher.advance(time_s)

    def _summarise_lanes(self) -> tuple[LaneFigures, ...]:
        """Return each lane's medians over the readings with the most common number of lanes.

        Lanes have no identifiers, so they correspond between readings by the order of their waits.
        """
        lane_count = max(statistics.multimode(map(len, self._lane_readings)), default=0)
        readings = [
            sorted(lanes, key=lambda lane: lane.median_wait_s)
            for lanes in self._lane_readings
            if len(lanes) == lane_count
        ]
        summaries = [
            LaneFigures(
                statistics.median(lane.share for lane in history),
                statistics.median(lane.median_wait_s for lane in history),
                statistics.median(lane.predicted_wait_s for lane in history),
            )
            for history in zip(*readings)
        ]
        return tuple(sorted(summaries, key=lambda lane: -lane.share))
