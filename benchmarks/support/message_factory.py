"""Deterministic embeddings and sighting messages, for benchmarks and tests."""

from __future__ import annotations

from typing import Literal

import numpy as np

from edge_reid.messaging.messages import SightingMessage, pack_embedding
from edge_reid.utils.array_types import FloatArray

QUEUE_CONFIG = '[queues.security]\nentrances = ["entrance"]\nexits = ["exit"]\n'  # for a matcher's TOML file
_EMBEDDING_SIZE = 256


def make_embedding(person: int, noise: float = 0.0, seed: int = 0) -> FloatArray:
    """Return `person`'s unit-length embedding. `noise` is relative to the signal, and `seed` selects its sample."""
    vector = np.random.default_rng(person).normal(size=_EMBEDDING_SIZE)
    vector += noise * np.random.default_rng([person, seed, 1]).normal(size=_EMBEDDING_SIZE)
    return vector / np.linalg.norm(vector)


def make_sighting(
    camera: str = "entrance",
    sequence: int = 0,
    time_s: float = 1.0,
    person: int = 1,
    direction: Literal["in", "out"] = "in",
    boot: str = "boot",
) -> SightingMessage:
    """Return a sighting of `person` whose monotonic time and Unix time are both `time_s`."""
    embedding = pack_embedding(make_embedding(person))
    return SightingMessage(camera, boot, sequence, time_s, time_s, direction, "space", embedding)
