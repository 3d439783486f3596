"""Replays sightings through a matcher in simulated time, and scores its live figures."""

from __future__ import annotations

import itertools

import numpy as np

from benchmarks.support.queue_simulation import Visits
from edge_reid import Figures, Journey, Matcher, Sighting
from edge_reid.matching.queue_statistics import DECISION_LAG_S, DEFAULT_TARGET_S
from edge_reid.matching.traffic_window import STATISTICS_WINDOW_S

_MIN_SAMPLE_SIZE = 20  # people; with fewer, a fraction or a relative error is mostly noise


def replay_sightings(
    sightings: list[Sighting], interval_s: float = 300, matcher: Matcher | None = None
) -> tuple[list[Journey], list[Figures]]:
    """Return the journeys, and the figures at each multiple of `interval_s`. `sightings` are in time order."""
    matcher = matcher or Matcher()
    groups = itertools.groupby(sightings, lambda sighting: int(sighting.time_s // interval_s))
    batches = {index: list(batch) for index, batch in groups}
    journeys = []
    history = []
    for index in range(min(batches), max(batches) + 1):
        for sighting in batches.get(index, ()):
            matcher.add(sighting)
        journeys += matcher.advance((index + 1) * interval_s)
        history.append(matcher.figures())
    return journeys + matcher.finish(), history


def compute_prediction_error(visits: Visits, history: list[Figures]) -> float:
    """Return the predictions' mean relative error, against the median wait of those who joined within a minute."""
    errors = []
    for figures in history:
        assert figures.time_s is not None
        waits_s = visits.get_waits_s(figures.time_s - 60, figures.time_s + 60, by_entry=True)
        if figures.predicted_wait_s is not None and len(waits_s) >= 3:
            errors.append(abs(figures.predicted_wait_s / np.median(waits_s) - 1))
    return float(np.mean(errors))


def score_figures(visits: Visits, history: list[Figures]) -> dict[str, float]:
    """Return the figures' mean errors and interval coverage, against everyone who left, whether detected or not.

    `availability` is the fraction of the busy time during which the status is `ok`.
    """
    wait_scores = []
    waiting_errors = []
    busy_count = 0
    for figures in history:
        assert figures.time_s is not None
        waiting_count = visits.count_waiting(figures.time_s)
        if waiting_count >= _MIN_SAMPLE_SIZE:
            waiting_errors.append(abs((figures.waiting or 0) / waiting_count - 1))
        window_end_s = figures.time_s - DECISION_LAG_S
        waits_s = visits.get_waits_s(window_end_s - STATISTICS_WINDOW_S, window_end_s)
        if len(waits_s) >= _MIN_SAMPLE_SIZE:
            busy_count += 1
            if figures.status == "ok":
                wait_scores.append(_score_waits(figures, waits_s))
    return {
        **{key: float(np.mean([scores[key] for scores in wait_scores])) for key in wait_scores[0]},
        "waiting_error": float(np.mean(waiting_errors)),
        "availability": len(wait_scores) / busy_count,
    }


def _score_waits(figures: Figures, true_waits_s: np.ndarray) -> dict[str, float]:
    assert figures.under_target is not None
    median_s, p90_s = np.percentile(true_waits_s, [50, 90])
    return {
        "under_target_error": abs(figures.under_target - np.mean(true_waits_s <= DEFAULT_TARGET_S)),
        "p90_error": abs(figures.p90_wait_s / p90_s - 1),
        "median_coverage": figures.median_low_s <= median_s <= figures.median_high_s,
        "p90_coverage": figures.p90_low_s <= p90_s <= figures.p90_high_s,
    }
