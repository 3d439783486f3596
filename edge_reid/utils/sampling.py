"""Selects evenly spaced items from sequences and streams."""

from __future__ import annotations

import logging
from typing import Callable, Iterable, Sequence, TypeVar

import numpy as np

from edge_reid.errors import DamagedRecordingError

log = logging.getLogger(__name__)

ItemT = TypeVar("ItemT")
SampleT = TypeVar("SampleT")


def sample_evenly(items: Sequence[ItemT], max_count: int) -> list[ItemT]:
    """Return up to `max_count` evenly spaced items, in order, starting with the first."""
    indices = np.linspace(0, len(items) - 1, min(max_count, len(items))).round().astype(int)
    return [items[index] for index in indices]


def sample_stream(items: Iterable[ItemT], transform: Callable[[ItemT], SampleT], max_count: int) -> list[SampleT]:
    """Return `transform(item)` for up to `max_count` evenly spaced items of a stream of unknown length.

    It buffers about twice `max_count` samples at most. A damaged recording is sampled up to the damage, with a warning.
    """
    samples: list[SampleT] = []
    stride = 1
    try:
        for index, item in enumerate(items):
            if index % stride == 0:
                samples.append(transform(item))
            if len(samples) > 2 * max_count:
                samples = samples[::2]
                stride *= 2
    except DamagedRecordingError as error:
        log.warning("%s", error)
    return sample_evenly(samples, max_count)
