"""Re-ranking with k-reciprocal encoding (Zhong, Zheng, Cao and Li, 2017)."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from edge_reid.utils.array_types import FloatArray, IntArray

_NEIGHBOUR_COUNT = 20  # the paper's k1
_QUERY_EXPANSION_COUNT = 6  # k2
_ORIGINAL_DISTANCE_WEIGHT = 0.3  # lambda
_CHUNK_ROW_COUNT = 1024


def rerank_distances(
    compute_distances: Callable[[IntArray, IntArray], FloatArray], item_count: int, queries: IntArray, gallery: IntArray
) -> FloatArray:
    """Return the [query, gallery] weighted sum of the original and the Jaccard distances.

    `compute_distances` returns the squared distances between two arrays of indices below `item_count`.
    The encodings are sparse and the distances are computed in chunks, so the full matrix is never in memory.
    """
    items = np.arange(item_count)
    chunk_starts = range(0, item_count, _CHUNK_ROW_COUNT)
    chunks = [slice(start, min(start + _CHUNK_ROW_COUNT, item_count)) for start in chunk_starts]

    def compute_normalised_distances(chunk: slice) -> FloatArray:
        distances = compute_distances(items[chunk], items)
        distances /= np.maximum(distances.max(1, keepdims=True), 1e-12)
        return distances

    neighbours = np.vstack([_find_neighbours(compute_normalised_distances(chunk), chunk.start) for chunk in chunks])
    encodings = _find_expanded_reciprocal_sets(neighbours)

    # Weight each set's members by a Gaussian kernel, and collect the original distances in the same pass.
    final_distances = np.empty((len(queries), len(gallery)), np.float32)
    for chunk in chunks:
        distances = compute_normalised_distances(chunk)
        members = encodings[chunk].tocoo()
        weights = np.exp(-distances[members.row, members.col])
        weights /= np.bincount(members.row, weights)[members.row]
        encodings.data[encodings.indptr[chunk.start] : encodings.indptr[chunk.stop]] = weights
        is_in_chunk = (chunk.start <= queries) & (queries < chunk.stop)
        original_distances = distances[queries[is_in_chunk] - chunk.start][:, gallery]
        final_distances[is_in_chunk] = _ORIGINAL_DISTANCE_WEIGHT * original_distances

    # Local query expansion averages each item's encoding with those of its nearest neighbours.
    expansion = _build_adjacency_matrix(neighbours[:, :_QUERY_EXPANSION_COUNT])
    encodings = expansion @ encodings / min(_QUERY_EXPANSION_COUNT, item_count)

    inverted_index = encodings[gallery].T.tocsr()
    for row, query in enumerate(queries):
        entries = slice(encodings.indptr[query], encodings.indptr[query + 1])
        postings = inverted_index[encodings.indices[entries]].tocoo()
        minima = np.minimum(postings.data, encodings.data[entries][postings.row])
        intersections = np.bincount(postings.col, minima, len(gallery))
        jaccard_distances = 1 - intersections / (2 - intersections)
        final_distances[row] += (1 - _ORIGINAL_DISTANCE_WEIGHT) * jaccard_distances
    return final_distances


def _find_neighbours(distances: FloatArray, first_item: int) -> IntArray:
    """Return each row's nearest items in order, starting with itself. Row 0 is item `first_item`."""
    rows = np.arange(len(distances))
    distances[rows, first_item + rows] = -1
    neighbour_count = min(_NEIGHBOUR_COUNT, distances.shape[1] - 1)
    neighbours = np.argpartition(distances, neighbour_count)[:, : neighbour_count + 1]
    order = np.take_along_axis(distances, neighbours, 1).argsort(1)
    return np.take_along_axis(neighbours, order, 1)


def _find_expanded_reciprocal_sets(neighbours: IntArray) -> sparse.csr_array:
    """Return each item's k-reciprocal set, joined by each member's k/2-reciprocal set that mostly lies within it."""
    reciprocal_sets = _find_reciprocal_sets(neighbours)
    half_sets = _find_reciprocal_sets(neighbours[:, : round(_NEIGHBOUR_COUNT / 2) + 1])
    overlaps = (reciprocal_sets @ half_sets.T).multiply(reciprocal_sets).tocoo()
    is_joined = overlaps.data > 2 / 3 * half_sets.sum(1)[overlaps.col]
    joined_members = sparse.csr_array((is_joined.astype(float), (overlaps.row, overlaps.col)), overlaps.shape)
    expanded_sets = (reciprocal_sets + joined_members @ half_sets).tocsr()
    expanded_sets.eliminate_zeros()
    return expanded_sets


def _find_reciprocal_sets(neighbours: IntArray) -> sparse.csr_array:
    adjacency = _build_adjacency_matrix(neighbours)
    return adjacency.multiply(adjacency.T).tocsr()


def _build_adjacency_matrix(neighbours: IntArray) -> sparse.csr_array:
    item_count, neighbour_count = neighbours.shape
    row_offsets = np.arange(item_count + 1) * neighbour_count
    return sparse.csr_array((np.ones(neighbours.size), neighbours.ravel(), row_offsets), (item_count, item_count))
