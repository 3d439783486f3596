"""Compares two timings in short alternating rounds, so that drift in the machine's speed cancels."""

from __future__ import annotations

import time
from statistics import median
from typing import Callable, NamedTuple

import numpy as np


class PairedTiming(NamedTuple):
    """Medians over all rounds. `ratio` is the median of the rounds' ratios, not the ratio of the medians."""

    candidate_s: float
    baseline_s: float
    ratio: float


def time_call(call: Callable[[], object], call_count: int = 10) -> float:
    """Return the median duration of `call`, in seconds."""
    timestamps_s = [time.perf_counter()]
    for _ in range(call_count):
        call()
        timestamps_s.append(time.perf_counter())
    return float(np.median(np.diff(timestamps_s)))


def compare_timings(
    time_candidate: Callable[[], float], time_baseline: Callable[[], float], round_count: int
) -> PairedTiming:
    """Call both functions, which return seconds, once per round. The order is swapped after each round."""
    candidate_times_s = []
    baseline_times_s = []
    for round_index in range(round_count):
        if round_index % 2:
            candidate_times_s.append(time_candidate())
            baseline_times_s.append(time_baseline())
        else:
            baseline_times_s.append(time_baseline())
            candidate_times_s.append(time_candidate())
    ratios = [candidate_s / baseline_s for candidate_s, baseline_s in zip(candidate_times_s, baseline_times_s)]
    return PairedTiming(median(candidate_times_s), median(baseline_times_s), median(ratios))
