"""Converts one camera pair's height measurements into likelihood ratios: equation (7)."""

from __future__ import annotations

from typing import Sequence

import msgspec
import numpy as np

from edge_reid.matching.records import Sighting
from edge_reid.matching.running_stats import DecayingMoments, normal_pdf
from edge_reid.utils.array_types import FloatArray

_DEFAULT_HEIGHT_SD_M = 0.03
_MIN_HEIGHT_SD_M = 0.005

_POPULATION_PRIOR_MEAN_M = 1.7
_POPULATION_PRIOR_SD_M = 0.11
_POPULATION_PRIOR_WEIGHT = 5.0
_POPULATION_TAIL_SD_M = 0.5
_POPULATION_MEMORY = 2000.0

_BIAS_PRIOR_SD_M = 0.04  # by how much two cameras may disagree before there are matches
_BIAS_PRIOR_WEIGHT = 0.3
_BIAS_HALF_VARIANCE_MATCHES = 3  # this many matches halve the variance of the bias
_RESIDUAL_PRIOR_WEIGHT = 10.0  # in matches: the weight of the prior that the cameras report their errors correctly
_MATCH_MEMORY = 500.0

_OUTLIER_RATE = 0.03  # the fraction of uninformative heights: a hat, a stoop, a carried child


def stack_heights(sightings: Sequence[Sighting]) -> FloatArray:
    """Return [sighting_count, 2]: each height in metres and its variance. Both are NaN if there is no height."""
    heights_m = np.array([sighting.height_m for sighting in sightings], float)
    reported_sds_m = np.array([sighting.height_sd_m for sighting in sightings], float)
    sds_m = np.maximum(np.nan_to_num(reported_sds_m, nan=_DEFAULT_HEIGHT_SD_M), _MIN_HEIGHT_SD_M)
    return np.column_stack([heights_m, np.where(np.isnan(heights_m), np.nan, sds_m**2)])


class HeightModel(msgspec.Struct):
    """The population's heights, and the bias and noise between two cameras' measurements. Stored in snapshots.

    Height arguments have the layout that `stack_heights` returns.
    """

    # Heights at the later camera.
    population: DecayingMoments = msgspec.field(
        name="people", default_factory=lambda: DecayingMoments(_POPULATION_MEMORY)
    )
    # The later height minus the earlier height of each match.
    bias: DecayingMoments = msgspec.field(default_factory=lambda: DecayingMoments(_MATCH_MEMORY))
    # The same differences without the bias, in expected standard deviations.
    residuals: DecayingMoments = msgspec.field(name="errors", default_factory=lambda: DecayingMoments(_MATCH_MEMORY))

    def compute_likelihood_ratios(self, later_heights: FloatArray, earlier_heights: FloatArray) -> FloatArray:
        """Return the same-person likelihood ratios [later_count, earlier_count]. A missing height gives 1."""
        population_density = self._compute_population_density(later_heights[:, :1])
        residuals_m, variances = self._compute_residuals(later_heights, earlier_heights)
        variance_scale = self.residuals.estimate_variance(0, 1, _RESIDUAL_PRIOR_WEIGHT)
        match_density = normal_pdf(residuals_m, np.sqrt(variances * variance_scale))
        ratios: FloatArray = _OUTLIER_RATE + (1 - _OUTLIER_RATE) * match_density / (population_density + 1e-9)
        return np.nan_to_num(ratios, nan=1)

    def update(self, later_height: FloatArray, earlier_heights: FloatArray, probabilities: FloatArray) -> None:
        """Learn from one `later_height` [1, 2] and its match `probabilities` [earlier_count]."""
        self.population.update(later_height[:, 0], np.ones(1))
        has_height = ~np.isnan(earlier_heights[:, 0])
        inlier_probabilities = 1 - _OUTLIER_RATE / self.compute_likelihood_ratios(later_height, earlier_heights)[0]
        weights = (probabilities * inlier_probabilities)[has_height]
        residuals_m, variances = self._compute_residuals(later_height, earlier_heights[has_height])
        self.residuals.update(residuals_m[0] / np.sqrt(variances[0]), weights)
        self.bias.update(later_height[0, 0] - earlier_heights[has_height, 0], weights)

    def _compute_population_density(self, heights_m: FloatArray) -> FloatArray:
        mean_m = self.population.estimate_mean(_POPULATION_PRIOR_MEAN_M, _POPULATION_PRIOR_WEIGHT)
        variance = self.population.estimate_variance(mean_m, _POPULATION_PRIOR_SD_M**2, _POPULATION_PRIOR_WEIGHT)
        deviations_m = heights_m - mean_m
        return 0.9 * normal_pdf(deviations_m, np.sqrt(variance)) + 0.1 * normal_pdf(deviations_m, _POPULATION_TAIL_SD_M)

    def _compute_residuals(
        self, later_heights: FloatArray, earlier_heights: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the bias-corrected differences in metres and their variances, each [later_count, earlier_count]."""
        bias_m = self.bias.estimate_mean(0, _BIAS_PRIOR_WEIGHT)
        bias_variance = _BIAS_PRIOR_SD_M**2 / (1 + self.bias.weight / _BIAS_HALF_VARIANCE_MATCHES)
        residuals_m = later_heights[:, :1] - earlier_heights[:, 0] - bias_m
        variances = later_heights[:, 1:] + earlier_heights[:, 1] + bias_variance
        return residuals_m, variances
