"""Metric learning by KISSME (Köstinger et al., 2012) and XQDA (Liao et al., 2015).

Each metric is represented as a linear projection, after which distances are Euclidean.
Features are [sample_count, dimension_count], and id arrays have one entry per sample.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from edge_reid.errors import EdgeReidError
from edge_reid.matching.metric_transfer import factorise_metric
from edge_reid.utils.array_types import FloatArray, IntArray

_KISSME_MAX_DIMENSIONS = 100
_KISSME_SAMPLES_PER_DIMENSION = 8
_XQDA_MAX_DIMENSIONS = 1024  # the variance of further components is far below the ridge, so XQDA would drop them
_XQDA_RIDGE = 0.001
_CHUNK_ROW_COUNT = 2048


@dataclass(frozen=True)
class Projection:
    """The affine map `(features - mean) @ matrix`."""

    mean: FloatArray
    matrix: FloatArray  # [input dimensions, output dimensions]

    def __call__(self, features: FloatArray) -> FloatArray:
        """Project each row of `features`."""
        return np.vstack([chunk @ self.matrix for chunk in _iter_centred_chunks(features, self.mean)])

    def append_matrix(self, matrix: FloatArray) -> Projection:
        """Return this projection followed by a multiplication by `matrix`."""
        return Projection(self.mean, self.matrix @ matrix.astype(np.float32))


def _iter_centred_chunks(features: FloatArray, mean: FloatArray) -> Iterator[FloatArray]:
    """Yield centred float32 rows in chunks, because the features may take gigabytes even in float16."""
    for start in range(0, len(features), _CHUNK_ROW_COUNT):
        yield features[start : start + _CHUNK_ROW_COUNT].astype(np.float32) - mean


def fit_pca(features: FloatArray, max_components: int) -> Projection:
    """Return the projection onto the principal components. It is exact for small inputs and randomised otherwise."""
    sample_count, dimension_count = features.shape
    mean = features.mean(0, np.float32)
    component_count = min(max_components, sample_count - 1, dimension_count)
    basis = None
    if dimension_count > min(sample_count, 2 * component_count):
        oversampling = max(component_count // 2, 300)
        basis = _sketch_row_space(features, mean, min(sample_count, component_count + oversampling))
    reduced = basis(features) if basis else features.astype(np.float32) - mean
    if not reduced.any():
        raise EdgeReidError("all training images have identical features")
    eigenvectors = np.linalg.eigh(reduced.T @ reduced)[1]
    components = eigenvectors[:, : -component_count - 1 : -1]
    return basis.append_matrix(components) if basis else Projection(mean, components)


def _sketch_row_space(features: FloatArray, mean: FloatArray, sketch_size: int) -> Projection:
    """Return the projection onto an orthonormal basis of `sketch_size` random combinations of the centred rows."""
    rng = np.random.default_rng(0)
    sketch = sum(
        chunk.T @ rng.standard_normal((len(chunk), sketch_size), np.float32)
        for chunk in _iter_centred_chunks(features, mean)
    )
    eigenvalues, eigenvectors = np.linalg.eigh(np.transpose(sketch) @ sketch)
    keep_mask = eigenvalues > 1e-6 * eigenvalues[-1]
    return Projection(mean, sketch @ (eigenvectors[:, keep_mask] / np.sqrt(eigenvalues[keep_mask])))


def compute_pair_covariances(
    features: FloatArray, person_ids: IntArray, camera_ids: IntArray
) -> tuple[FloatArray, FloatArray]:
    """Return the covariance of the differences of positive (same person) pairs, and that of negative pairs.

    Only cross-camera pairs count, unless all samples are from one camera.
    """
    features = features.astype(float)
    if np.ptp(camera_ids) == 0:
        camera_ids = np.arange(len(camera_ids))

    def sum_cross_camera_pairs(group_ids: IntArray) -> tuple[FloatArray, float]:
        scatter, pair_count = _sum_pairs_within_groups(features, group_ids)
        group_camera_ids = group_ids * len(group_ids) + camera_ids
        same_camera_scatter, same_camera_count = _sum_pairs_within_groups(features, group_camera_ids)
        return scatter - same_camera_scatter, pair_count - same_camera_count

    positive_scatter, positive_count = sum_cross_camera_pairs(np.unique(person_ids, return_inverse=True)[1])
    total_scatter, total_count = sum_cross_camera_pairs(np.zeros_like(person_ids))
    if not positive_count or positive_count == total_count:
        raise EdgeReidError("metric learning needs several people who each appear in two cameras")
    return positive_scatter / positive_count, (total_scatter - positive_scatter) / (total_count - positive_count)


def _sum_pairs_within_groups(features: FloatArray, group_ids: IntArray) -> tuple[FloatArray, float]:
    """Over all ordered pairs within groups, return half the summed outer products of differences and half the count."""
    _, group_indices, group_sizes = np.unique(group_ids, return_inverse=True, return_counts=True)
    group_starts = np.cumsum(group_sizes) - group_sizes
    group_sums = np.add.reduceat(features[np.argsort(group_indices, kind="stable")], group_starts)
    scatter = (features.T * group_sizes[group_indices]) @ features - group_sums.T @ group_sums
    return scatter, float(group_sizes @ group_sizes / 2)


def compute_kissme_matrix(positive_covariance: FloatArray, negative_covariance: FloatArray) -> FloatArray:
    """Return KISSME's Mahalanobis matrix, projected onto the positive semi-definite cone."""
    dimension_count = len(positive_covariance)
    identity = np.eye(dimension_count)
    # The ridge is needed because few pairs give singular covariances.
    ridge = 1e-3 * np.trace(positive_covariance) / dimension_count * identity + 1e-9 * identity
    factor = factorise_metric(np.linalg.inv(positive_covariance + ridge) - np.linalg.inv(negative_covariance + ridge))
    return factor @ factor.T


def fit_kissme_pca(features: FloatArray) -> Projection:
    """Return the PCA that precedes KISSME, with no more components than the sample count supports."""
    return fit_pca(features, min(_KISSME_MAX_DIMENSIONS, max(2, len(features) // _KISSME_SAMPLES_PER_DIMENSION)))


def fit_kissme(features: FloatArray, person_ids: IntArray, camera_ids: IntArray) -> Projection:
    """Learn a KISSME metric after PCA."""
    pca = fit_kissme_pca(features)
    metric = compute_kissme_matrix(*compute_pair_covariances(pca(features), person_ids, camera_ids))
    return pca.append_matrix(factorise_metric(metric))


def fit_xqda(features: FloatArray, person_ids: IntArray, camera_ids: IntArray) -> Projection:
    """Learn an XQDA metric after PCA. It keeps the directions in which negative pairs vary more than positive ones."""
    pca = fit_pca(features, _XQDA_MAX_DIMENSIONS)
    positive_covariance, negative_covariance = compute_pair_covariances(pca(features), person_ids, camera_ids)
    eigenvalues, eigenvectors = np.linalg.eigh(positive_covariance)
    whitening = eigenvectors / np.sqrt(eigenvalues + _XQDA_RIDGE)
    variance_ratios, directions = np.linalg.eigh(whitening.T @ negative_covariance @ whitening)
    keep_mask = variance_ratios >= min(1, variance_ratios[-1])
    scales = np.sqrt(np.maximum(1 - 1 / variance_ratios[keep_mask], 1e-6))
    return pca.append_matrix(whitening @ directions[:, keep_mask] * scales)


def compute_squared_distances(queries: FloatArray, gallery: FloatArray) -> FloatArray:
    """Return the squared Euclidean distances between rows, as float32 [query_count, gallery_count]."""
    queries = queries.astype(np.float32, copy=False)
    gallery = gallery.astype(np.float32, copy=False)
    distances: FloatArray = (-2 * queries) @ gallery.T
    distances += np.einsum("ij,ij->i", queries, queries)[:, None]
    distances += np.einsum("ij,ij->i", gallery, gallery)
    return np.maximum(distances, 0, out=distances)
