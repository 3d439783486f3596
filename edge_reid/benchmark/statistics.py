"""Confidence intervals for timings, by the method of batch means, since consecutive samples are correlated."""

from __future__ import annotations

from typing import Sequence, SupportsFloat

import numpy as np

from edge_reid.benchmark.results import Case, Estimate
from edge_reid.utils.array_types import FloatArray

BLOCK_COUNT = 10
_STUDENT_T_95 = (12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26)  # for 2 to 10 blocks
_MAX_RELATIVE_HALF_WIDTH = 0.05


def estimate_interval(value: float, block_values: Sequence[float]) -> Estimate:
    """Return `value` with the 95% interval given by the same statistic over consecutive blocks."""
    if len(block_values) < 2:
        return Estimate(round_significant(value))
    t_value = _STUDENT_T_95[min(len(block_values), BLOCK_COUNT) - 2]
    half_width = t_value * float(np.std(block_values, ddof=1)) / len(block_values) ** 0.5
    return Estimate(*map(round_significant, (value, max(0, value - half_width), value + half_width)))


def estimate_median(samples: FloatArray) -> Estimate:
    """Return the median of `samples`, which are in time order, with its 95% interval."""
    blocks = np.array_split(samples, min(BLOCK_COUNT, len(samples)))
    return estimate_interval(float(np.median(samples)), [float(np.median(block)) for block in blocks])


def compute_call_rates(completion_times: Sequence[FloatArray], edges: FloatArray) -> FloatArray:
    """Return the calls per second between consecutive `edges`, summed over each thread's `completion_times`."""
    completed_counts = sum(np.interp(edges, times, np.arange(len(times))) for times in completion_times)
    rates: FloatArray = np.diff(completed_counts) / np.diff(edges)
    return rates


def is_unstable(estimate: Estimate) -> bool:
    """Return whether the interval's half-width exceeds 5% of the value."""
    return estimate.high is not None and estimate.high - estimate.value > _MAX_RELATIVE_HALF_WIDTH * estimate.value


def list_instability_warnings(case: Case) -> list[str]:
    """List a warning for the case's latency and for its throughput, if they are unstable."""
    estimates = {"latency": case.latency_ms.p50 if case.latency_ms else None, "throughput": case.fps}
    return [
        f"unstable {quantity} (±{estimate.high / estimate.value - 1:.0%})"
        for quantity, estimate in estimates.items()
        if estimate and estimate.high and estimate.value and is_unstable(estimate)
    ]


def round_significant(value: SupportsFloat) -> float:
    """Round to five significant figures."""
    return float(f"{float(value):.5g}")
