"""CMC and mAP."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_reid.errors import EdgeReidError
from edge_reid.metrics.ranking import evaluate_ranking


@given(st.integers(0, 10**6))
def test_evaluate_ranking_random_distances_matches_full_sort(seed):
    rng = np.random.default_rng(seed)
    distances = rng.random((6, 30))
    ignore_mask = rng.random((6, 30)) < 0.2
    gallery_ids = rng.integers(5, size=30)
    query_ids = np.arange(6)
    expected_first_ranks = []
    expected_precisions = []
    for row, order in enumerate(distances.argsort(1)):
        ranked_ids = gallery_ids[order[~ignore_mask[row, order]]]
        ranks = 1 + np.flatnonzero(ranked_ids == query_ids[row])
        if len(ranks):
            expected_first_ranks.append(ranks[0])
            expected_precisions.append(np.mean(np.arange(1, len(ranks) + 1) / ranks))

    ranking = evaluate_ranking(distances, query_ids, gallery_ids, ignore_mask)
    assert ranking.first_match_ranks.tolist() == expected_first_ranks
    assert ranking.mean_ap == pytest.approx(np.mean(expected_precisions))


def test_evaluate_ranking_tied_distances_ranks_true_match_last():
    assert evaluate_ranking(np.zeros((5, 5)), np.arange(5), np.arange(5)).compute_cmc(5) == [0, 0, 0, 0, 1]


def test_evaluate_ranking_nan_distances_raises():
    with pytest.raises(EdgeReidError, match="contain NaN"):
        evaluate_ranking(np.full((2, 2), np.nan), np.arange(2), np.arange(2))
