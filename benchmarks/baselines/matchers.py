"""Baseline methods that pair exits with entrances. Each takes sightings in time order."""

from __future__ import annotations

from collections import deque

import lap
import numpy as np

from edge_reid import Journey, Sighting

_INFEASIBLE_COSINE = -1


def match_nearest_neighbour(sightings: list[Sighting]) -> list[Journey]:
    """Match each exit with the most similar earlier entrant, even if another exit has matched that entrant."""
    entrants, exits, cosines = _compute_cosines(sightings)
    return [
        _make_journey(entrants[row.argmax()], exit_)
        for exit_, row in zip(exits, cosines)
        if row.max() > _INFEASIBLE_COSINE
    ]


def match_hungarian(sightings: list[Sighting]) -> list[Journey]:
    """Find the one-to-one matching with the greatest sum of cosines, offline over all the sightings."""
    entrants, exits, cosines = _compute_cosines(sightings)
    _, columns, _ = lap.lapjv(1 - cosines, extend_cost=True, cost_limit=1)
    return [_make_journey(entrants[column], exit_) for exit_, column in zip(exits, columns) if column >= 0]


def match_fifo(sightings: list[Sighting]) -> list[Journey]:
    """Match each exit with the entrant who has waited longest, ignoring appearance."""
    waiting: deque[Sighting] = deque()
    journeys = []
    for sighting in sightings:
        if sighting.camera == "entrance":
            waiting.append(sighting)
        elif waiting:
            journeys.append(_make_journey(waiting.popleft(), sighting))
    return journeys


def _compute_cosines(sightings: list[Sighting]) -> tuple[list[Sighting], list[Sighting], np.ndarray]:
    """Return the entrants, the exits, and their cosines [exit_count, entrant_count]."""
    entrants = [sighting for sighting in sightings if sighting.camera == "entrance"]
    exits = [sighting for sighting in sightings if sighting.camera == "exit"]
    exit_embeddings = np.array([exit_.embedding for exit_ in exits], float)
    cosines = exit_embeddings @ np.array([entrant.embedding for entrant in entrants]).T
    is_infeasible = np.less_equal.outer([exit_.time_s for exit_ in exits], [entrant.time_s for entrant in entrants])
    cosines[is_infeasible] = _INFEASIBLE_COSINE
    return entrants, exits, cosines


def _make_journey(entrant: Sighting, exit_: Sighting) -> Journey:
    return Journey(entrant.id, exit_.id, entrant.time_s, exit_.time_s, confidence=0.0)
