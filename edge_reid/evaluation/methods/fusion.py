"""Late fusion of several methods' [query, gallery] distance matrices (Lejbølle, Nasrollahi and Moeslund, 2018)."""

import math
from collections.abc import Sequence

import numpy as np

from edge_reid.utils.array_types import FloatArray


def fuse_by_score(distance_matrices: Sequence[FloatArray]) -> FloatArray:
    """Return the mean of the matrices, after min-max normalising each query's distances."""
    total = np.zeros_like(distance_matrices[0])
    for distances in distance_matrices:
        ranges = np.maximum(np.ptp(distances, 1, keepdims=True), 1e-12)
        total += (distances - distances.min(1, keepdims=True)) / ranges
    return total / len(distance_matrices)


def fuse_by_rank(distance_matrices: Sequence[FloatArray]) -> FloatArray:
    """Aggregate each query's rankings by Stuart's method, and return log probabilities as distances."""
    fused_distances = np.empty_like(distance_matrices[0])
    query_count, gallery_count = fused_distances.shape
    rank_ratios = np.empty((len(distance_matrices), gallery_count))
    ascending_ratios = np.linspace(0, 1, gallery_count + 1)[1:]
    for query_index in range(query_count):
        for method_ratios, distances in zip(rank_ratios, distance_matrices):
            method_ratios[distances[query_index].argsort()] = ascending_ratios
        fused_distances[query_index] = np.log(np.maximum(compute_stuart_probabilities(rank_ratios), 1e-300))
    return fused_distances


def compute_stuart_probabilities(rank_ratios: FloatArray) -> FloatArray:
    """Return each candidate's probability of ranks at least this good under random rankings.

    `rank_ratios` is [method_count, candidate_count]: each rank divided by the gallery size.
    """
    terms: list[FloatArray] = [np.ones(rank_ratios.shape[1:])]
    for ratios in np.sort(rank_ratios, axis=0)[::-1]:
        summands = [term * (-ratios) ** power / math.factorial(power) for power, term in enumerate(terms[::-1], 1)]
        terms.append(-np.sum(summands, 0))
    return math.factorial(len(rank_ratios)) * terms[-1]


FUSIONS = {"score": fuse_by_score, "rank": fuse_by_rank}
