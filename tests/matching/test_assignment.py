import itertools

import numpy as np
import pytest

from edge_reid.matching.assignment import compute_marginals


def enumerate_marginals(odds):
    row_count, column_count = odds.shape
    weights = np.zeros_like(odds)
    total_weight = 0
    for columns in itertools.product([None, *range(column_count)], repeat=row_count):
        pairs = [(row, column) for row, column in enumerate(columns) if column is not None]
        if len({column for _, column in pairs}) == len(pairs):
            weight = np.prod([odds[pair] for pair in pairs])
            total_weight += weight
            for pair in pairs:
                weights[pair] += weight
    return weights / total_weight


def test_compute_marginals_approximates_exact_enumeration():
    odds = np.random.default_rng(0).lognormal(0, 1.5, (3, 4))
    marginals, _ = compute_marginals(odds)
    assert marginals == pytest.approx(enumerate_marginals(odds), abs=0.05)
