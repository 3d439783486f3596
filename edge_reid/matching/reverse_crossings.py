"""Matches an `out` crossing with the earlier `in` crossing that it reverses: equation (22)."""

from __future__ import annotations

from typing import Sequence

import numpy as np

from edge_reid.matching.records import Sighting
from edge_reid.matching.similarity import SimilarityModel, compare_sightings

# Most people who turn back do so at once, so the prior odds decay with the delay.
_IMMEDIATE_PRIOR_ODDS = 8.0
_DELAY_SCALE_S = 10.0
_MIN_NEGATIVE_DELAY_S = 120.0  # a candidate this old is a negative pair for training
_MIN_PROBABILITY = 0.5


def match_reverse_crossing(
    model: SimilarityModel, out_sighting: Sighting, in_sightings: Sequence[Sighting]
) -> Sighting | None:
    """Return the one of `in_sightings` that `out_sighting` probably reverses, or None. Also train `model` on it."""
    candidates = [
        sighting
        for sighting in in_sightings
        if sighting.camera == out_sighting.camera and sighting.time_s <= out_sighting.time_s
    ]
    if not candidates:
        return None
    delays_s = out_sighting.time_s - np.array([candidate.time_s for candidate in candidates])
    prior_odds = _IMMEDIATE_PRIOR_ODDS / (1 + delays_s / _DELAY_SCALE_S) ** 2 + 1 / len(candidates)
    similarity = compare_sightings(model, [out_sighting], candidates, is_new=np.ones(1, bool))
    odds = similarity.likelihood_ratios[0] * prior_odds
    probabilities = odds / (1 + odds.sum())
    similarity.update_model(0, probabilities, is_negative=delays_s > _MIN_NEGATIVE_DELAY_S)
    return candidates[int(odds.argmax())] if probabilities.max() > _MIN_PROBABILITY else None
