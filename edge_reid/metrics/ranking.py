"""Re-identification accuracy: the cumulative matching characteristic (CMC) and mean average precision (mAP)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from edge_reid.errors import EdgeReidError
from edge_reid.utils.array_types import BoolArray, FloatArray, IntArray


@dataclass(frozen=True)
class Ranking:
    """Per-query results, for the queries that have a true match in the gallery."""

    first_match_ranks: IntArray  # starting at 1
    average_precisions: FloatArray

    @property
    def mean_ap(self) -> float:
        """Mean average precision, from 0 to 1."""
        return float(self.average_precisions.mean())

    def compute_cmc(self, max_rank: int) -> list[float]:
        """Return the fraction of queries with a true match within each rank from 1 to `max_rank`."""
        return [float((self.first_match_ranks <= rank).mean()) for rank in range(1, max_rank + 1)]


def evaluate_ranking(
    distances: FloatArray, query_ids: IntArray, gallery_ids: IntArray, ignore_mask: BoolArray | None = None
) -> Ranking:
    """Compute each query's first-match rank and average precision. Ties count against the true match.

    `distances` and `ignore_mask` have shape [query_count, gallery_count]. Masked pairs are not ranked.
    For speed, only the negatives that are nearer than a query's farthest true match are sorted.
    """
    if not np.isfinite(distances.sum()):
        raise EdgeReidError(f"the method's distances of shape {distances.shape} contain NaN or infinity")
    first_match_ranks = []
    average_precisions = []
    for query_index, query_distances in enumerate(distances):
        is_positive = gallery_ids == query_ids[query_index]
        is_negative = ~is_positive
        if ignore_mask is not None:
            is_ranked = ~ignore_mask[query_index]
            is_positive &= is_ranked
            is_negative &= is_ranked
        positive_distances = np.sort(query_distances[is_positive])
        if not len(positive_distances):
            continue
        negative_distances = np.sort(query_distances[(query_distances <= positive_distances[-1]) & is_negative])
        positive_counts = np.arange(1, len(positive_distances) + 1)
        ranks = np.searchsorted(negative_distances, positive_distances, "right") + positive_counts
        first_match_ranks.append(ranks[0])
        average_precisions.append((positive_counts / ranks).mean())
    if not first_match_ranks:
        raise EdgeReidError("no query has a match in the gallery: each person needs images from two cameras")
    return Ranking(np.array(first_match_ranks), np.array(average_precisions))
