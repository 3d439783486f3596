import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_reid.benchmark import statistics

JITTER = np.random.default_rng(0).lognormal(0, 0.2, 2000)


@given(st.lists(st.floats(0.001, 0.5), min_size=1, max_size=4))
def test_call_rates_sum_over_threads(periods_s):
    completion_times = [np.arange(-1, 12, period_s) for period_s in periods_s]
    rates = statistics.compute_call_rates(completion_times, np.linspace(0, 10, 11))
    assert rates == pytest.approx([sum(1 / period_s for period_s in periods_s)] * 10)


def test_median_of_jitter_is_stable():
    median = statistics.estimate_median(JITTER)
    assert median.low < 1 < median.high
    assert not statistics.is_unstable(median)


def test_median_of_a_drift_is_unstable():
    assert statistics.is_unstable(statistics.estimate_median(JITTER * np.linspace(1, 1.6, 2000)))
