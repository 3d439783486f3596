"""Part Appearance Mixture (Khan and Brémond, 2017): a Gaussian mixture for each body part of a track."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edge_reid.utils.array_types import FloatArray, IntArray

BODY_PARTS = ((0.0, 1.0), (0.0, 0.5), (0.5, 1.0))  # top and bottom, as fractions of the crop's height
_MAX_COMPONENT_COUNT = 5
_MIN_FRAMES_PER_COMPONENT = 4
_EM_ITERATION_COUNT = 10
_PRIOR_WEIGHT = 30.0  # in frames: the pooled variance of all tracks keeps a short track's from collapsing


class _GaussianMixture(NamedTuple):
    bic: float  # Bayesian information criterion
    means: FloatArray  # [component_count, dimension_count]
    variances: FloatArray  # the same shape: covariances are diagonal


class TrackMixtures:
    """The Gaussian mixtures of one body part. `tracks` holds each track's [frame_count, dimension_count] features."""

    def __init__(self, tracks: Sequence[FloatArray]) -> None:
        within_track_variances = np.concatenate([track - track.mean(0) for track in tracks]).var(0)
        prior_variance = within_track_variances.mean() or np.concatenate(tracks).var(0).mean() or 1
        prior_variances = np.full_like(within_track_variances, prior_variance)
        mixtures = [_select_mixture(track, prior_variances) for track in tracks]
        means = np.concatenate([mixture.means for mixture in mixtures], dtype=np.float32)
        variances = np.concatenate([mixture.variances for mixture in mixtures], dtype=np.float32)
        self._component_tracks = np.repeat(np.arange(len(tracks)), [len(mixture.means) for mixture in mixtures])

        # Each term of the KL divergence is a product of one factor from each Gaussian, so the divergences of all
        # pairs are a matrix product of these two arrays.
        self._moments = np.hstack([variances + means**2, means, np.ones((len(means), 1), np.float32)])
        constant_terms = (means**2 / variances - 1).sum(1, keepdims=True)
        self._precisions = np.hstack([1 / variances, -2 * means / variances, constant_terms]) / 2

    def compute_distances(self, row_tracks: IntArray, column_tracks: IntArray) -> FloatArray:
        """Return the symmetric KL divergence between the closest components of each pair of tracks.

        Both arguments are ascending track indices.
        """
        rows = np.flatnonzero(np.isin(self._component_tracks, row_tracks))
        columns = np.flatnonzero(np.isin(self._component_tracks, column_tracks))
        divergences = self._moments[rows] @ self._precisions[columns].T
        divergences = divergences + self._precisions[rows] @ self._moments[columns].T
        for axis, components, tracks in (0, rows, row_tracks), (1, columns, column_tracks):
            track_starts = np.searchsorted(self._component_tracks[components], tracks)
            divergences = np.minimum.reduceat(divergences, track_starts, axis)
        distances: FloatArray = np.maximum(divergences, 0)
        return distances


def _select_mixture(track: FloatArray, prior_variances: FloatArray) -> _GaussianMixture:
    """Return the mixture with the lowest Bayesian information criterion."""
    max_count = max(1, min(_MAX_COMPONENT_COUNT, len(track) // _MIN_FRAMES_PER_COMPONENT))
    mixtures = (_fit_mixture(track, prior_variances, count) for count in range(1, max_count + 1))
    return min(mixtures, key=lambda mixture: mixture.bic)


def _fit_mixture(track: FloatArray, prior_variances: FloatArray, component_count: int) -> _GaussianMixture:
    """Fit by expectation-maximisation, initialised with equal consecutive segments of the track."""
    frame_count, dimension_count = track.shape
    responsibilities = np.eye(component_count)[np.arange(frame_count) * component_count // frame_count]
    for _ in range(_EM_ITERATION_COUNT if component_count > 1 else 1):
        counts = responsibilities.sum(0)[:, None] + 1e-9
        means = responsibilities.T @ track / counts
        squared_errors = (track[:, None] - means) ** 2
        scatter = np.einsum("fc,fcd->cd", responsibilities, squared_errors)
        variances = (scatter + _PRIOR_WEIGHT * prior_variances) / (counts + _PRIOR_WEIGHT)

        log_joint = np.log(counts.T / frame_count) - (squared_errors / variances + np.log(variances)).sum(2) / 2
        log_likelihoods = np.logaddexp.reduce(log_joint, 1, keepdims=True)
        responsibilities = np.exp(log_joint - log_likelihoods)
    parameter_count = component_count * (2 * dimension_count + 1)
    return _GaussianMixture(parameter_count * np.log(frame_count) - 2 * log_likelihoods.sum(), means, variances)
