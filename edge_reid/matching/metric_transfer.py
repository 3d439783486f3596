"""Hypothesis transfer learning: fits a new camera pair's metric from other pairs' metrics and a few matches.

After Ahmed, Lejbølle, Panda and Roy-Chowdhury, "Camera On-boarding for Person Re-identification", 2020.
"""

from __future__ import annotations

from typing import Sequence

import numpy as np

from edge_reid.utils.array_types import FloatArray

_MAX_RELATIVE_STEP = 0.25  # the norm of the gradient step, relative to that of the initial metric
_HALF_STEP_PERSON_COUNT = 50.0  # with this many people, the step is half of its maximum
_MAX_ITERATIONS = 8
_MAX_PROJECTION_ITERATIONS = 5
_WEIGHT_ITERATIONS = 50
_TOLERANCE = 1e-2


def transfer_metric(
    source_metrics: Sequence[FloatArray],
    positive_scatter: FloatArray,
    negative_scatter: FloatArray,
    person_count: float,
) -> FloatArray:
    """Solve equation (4) for the Mahalanobis matrix M, alternating between M and the weights of `source_metrics`.

    All matrices are [dimension, dimension]. The scatters are the mean outer products of the new pair's embedding
    differences for the same person (positive) and for different people (negative), from `person_count` people.
    Their scale has no effect, so the matcher passes the within-person and total scatter of equation (3).
    Each source is scaled to unit norm. The lower bound b is the separation that their uniform mixture achieves, and
    the regularisation weight lambda falls as `person_count` grows.
    """
    sources = np.array([source.ravel() / np.linalg.norm(source) for source in source_metrics])
    gram_matrix = sources @ sources.T
    weights = np.full(len(sources), len(sources) ** -0.5)
    metric: FloatArray = (weights @ sources).reshape(positive_scatter.shape)
    min_separation = float(np.vdot(metric, negative_scatter))
    # A step size of 1 / (2 lambda) reaches the unconstrained minimum for the current weights.
    relative_step = _MAX_RELATIVE_STEP * person_count / (person_count + _HALF_STEP_PERSON_COUNT)
    gradient_step = positive_scatter * (relative_step * np.linalg.norm(metric) / _compute_safe_norm(positive_scatter))
    for _ in range(_MAX_ITERATIONS):
        unconstrained = (weights @ sources).reshape(positive_scatter.shape) - gradient_step
        metric = _project_onto_constraints(unconstrained, negative_scatter, min_separation)
        previous_weights = weights
        weights = _fit_source_weights(weights, gram_matrix, sources @ metric.ravel())
        if np.abs(weights - previous_weights).max() < _TOLERANCE:
            break
    return metric


def factorise_metric(metric: FloatArray) -> FloatArray:
    """Return the projection P for which P @ P.T is `metric` with its negative eigenvalues set to zero."""
    eigenvalues, eigenvectors = np.linalg.eigh(metric)
    projection: FloatArray = eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))
    return projection


def _project_onto_constraints(metric: FloatArray, negative_scatter: FloatArray, min_separation: float) -> FloatArray:
    """Project alternately onto tr(M negative_scatter) >= `min_separation` and the positive semidefinite cone."""
    for _ in range(_MAX_PROJECTION_ITERATIONS):
        shortfall = max(0, min_separation - np.vdot(metric, negative_scatter))
        factor = factorise_metric(metric + shortfall / _compute_safe_norm(negative_scatter) ** 2 * negative_scatter)
        metric = factor @ factor.T
        if np.vdot(metric, negative_scatter) >= (1 - _TOLERANCE) * min_separation:
            break
    return metric


def _fit_source_weights(weights: FloatArray, gram_matrix: FloatArray, inner_products: FloatArray) -> FloatArray:
    """Fit non-negative weights of norm at most 1 by projected gradient descent, starting from `weights`.

    `inner_products` [source_count] are those of the sources with the metric that their mixture should approximate.
    """
    for _ in range(_WEIGHT_ITERATIONS):
        weights = np.maximum(weights + (inner_products - gram_matrix @ weights) / len(weights), 0)
        weights /= max(1, float(np.linalg.norm(weights)))
    return weights


def _compute_safe_norm(matrix: FloatArray) -> float:
    """Return the Frobenius norm, bounded away from zero for use as a divisor."""
    return max(float(np.linalg.norm(matrix)), 1e-12)
