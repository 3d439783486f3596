"""Validates, de-duplicates and normalises the sightings that are added to a matcher."""

from __future__ import annotations

import heapq
import math
from collections import Counter, defaultdict
from dataclasses import replace
from typing import Sequence

import numpy as np

from edge_reid.errors import EdgeReidError
from edge_reid.matching.records import Sighting

MAX_FUTURE_OFFSET_S = 366 * 86400.0  # for callers that have a current time to compare a sighting's time with
MAX_TIME_S = 1e11  # the year 5138; a Unix time in milliseconds exceeds it
_MAX_HEIGHT_M = 3
_MAX_LENGTH_VOTES = 100  # about this many of a space's latest sightings decide its embedding length


class RefusedSightingError(EdgeReidError):
    """A sighting is invalid and was not added.

    `reason` is a key for counting, such as camera, time, future, embedding, length, height or direction. `why`
    describes the invalid value.
    """

    def __init__(self, sighting: object, reason: str, why: str) -> None:
        super().__init__(f"sighting {sighting} was refused: {why}")
        self.reason = reason
        self.why = why


class SightingValidator:
    """Accepts each valid sighting from `cameras` once, and counts the invalid ones by reason."""

    def __init__(self, cameras: Sequence[str]) -> None:
        self._cameras = cameras
        self._length_votes: dict[str, dict[int, int]] = defaultdict(dict)  # by embedding space, then length
        self._accepted_ids: set[int] = set()
        self._expiry_heap: list[tuple[float, int]] = []  # (time_s, id) of each accepted id
        self.refusal_counts: Counter[str] = Counter()

    def accept_new(self, sighting: Sighting) -> Sighting | None:
        """Return `sighting` with a unit embedding, or None for a duplicate. Raise RefusedSightingError if invalid."""
        if sighting.id in self._accepted_ids:
            return None
        if violation := self._find_violation(sighting):
            reason, description = violation
            self.refusal_counts[reason] += 1
            raise RefusedSightingError(sighting.id, reason, description)
        return self._register_sighting(sighting)

    def accept_restored(self, sighting: Sighting) -> Sighting:
        """Return `sighting`, which was validated before a restart, with a unit embedding."""
        self._vote_for_length(sighting.space, len(sighting.embedding))
        return self._register_sighting(sighting)

    def expire_ids(self, before_s: float) -> None:
        """Stop detecting duplicates of the sightings whose time is before `before_s`."""
        while self._expiry_heap and self._expiry_heap[0][0] < before_s:
            _, sighting_id = heapq.heappop(self._expiry_heap)
            self._accepted_ids.discard(sighting_id)

    def _register_sighting(self, sighting: Sighting) -> Sighting:
        self._accepted_ids.add(sighting.id)
        heapq.heappush(self._expiry_heap, (sighting.time_s, sighting.id))
        embedding = np.asarray(sighting.embedding, float)
        return replace(sighting, embedding=(embedding / np.linalg.norm(embedding)).astype(np.float32))

    def _find_violation(self, sighting: Sighting) -> tuple[str, str] | None:
        """Return the reason and the description of the first invalid field, or None if all are valid."""
        if sighting.camera not in self._cameras:
            return "camera", f"camera must be one of {', '.join(self._cameras)}, got {sighting.camera!r}"
        if sighting.direction not in ("in", "out"):
            return "direction", f"direction must be 'in' or 'out', got {sighting.direction!r}"
        if not abs(sighting.time_s) <= MAX_TIME_S:
            return "time", f"time_s must be within {MAX_TIME_S:g} seconds of 0, got {sighting.time_s:g}"
        for field_name, value_m in ("height_m", sighting.height_m), ("height_sd_m", sighting.height_sd_m):
            if value_m is not None and not 0 <= value_m <= _MAX_HEIGHT_M:
                return "height", f"{field_name} must be in [0, {_MAX_HEIGHT_M}], got {value_m:g}"
        embedding = np.asarray(sighting.embedding, float)
        if embedding.ndim != 1 or not 0 < np.linalg.norm(embedding) < math.inf:
            return "embedding", f"embedding of shape {embedding.shape} must be a finite, non-zero vector"
        expected_length = self._vote_for_length(sighting.space, len(embedding))
        if len(embedding) != expected_length:
            return "length", f"embedding has length {len(embedding)}, expected {expected_length} for its space"
        return None

    def _vote_for_length(self, space: str, length: int) -> int:
        """Count one embedding of `length` and return the most common length in `space`.

        With a majority vote, one invalid first sighting cannot cause all later ones to be refused.
        """
        votes = self._length_votes[space]
        votes[length] = votes.get(length, 0) + 1
        if sum(votes.values()) > _MAX_LENGTH_VOTES:
            votes = {candidate: count // 2 for candidate, count in votes.items() if count > 1}
            self._length_votes[space] = votes
        return max([length, *votes], key=lambda candidate: votes.get(candidate, 0))
