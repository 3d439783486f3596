"""Collects one track's crops and heights at each line, and embeds each crop at most once."""

from __future__ import annotations

import functools
from collections import defaultdict, deque
from typing import Callable, Collection, NamedTuple, Sequence

import numpy as np

from edge_reid.models.processing import l2_normalise
from edge_reid.perception.crop_buffer import Crop, CropBuffer
from edge_reid.perception.frontend import CropCandidate, HeightEstimate
from edge_reid.utils.array_types import FloatArray, ImageArray

_MAX_EMBEDDED_CROPS = 16  # the latest few crossings' crops

EmbedCrops = Callable[[Sequence[ImageArray]], FloatArray]


class _EmbeddedCrop(NamedTuple):
    crop: Crop
    embedding: FloatArray
    line_name: str | None  # of the crossing for which it was embedded


class TrackAppearance:
    """A crop buffer for each line that one track approaches.

    A crossing uses only crops from near its own line. If the track switches to another person between two distant
    lines, their embeddings then still differ.
    """

    def __init__(self) -> None:
        self._buffers: defaultdict[str | None, CropBuffer] = defaultdict(CropBuffer)
        self._embedded_crops: deque[_EmbeddedCrop] = deque(maxlen=_MAX_EMBEDDED_CROPS)

    def add_candidate(
        self,
        time_s: float,
        candidate: CropCandidate | None,
        height: HeightEstimate | None,
        line_names: Collection[str | None],
    ) -> None:
        """Offer a detection to the buffers of the nearby `line_names`. Its crop is extracted at most once."""
        if candidate and len(line_names) > 1:
            candidate = candidate._replace(extract_crop=functools.lru_cache(maxsize=1)(candidate.extract_crop))
        for line_name in line_names:
            self._buffers[line_name].add_candidate(time_s, candidate, height, line_names)

    def select_crops(self, line_name: str | None) -> list[Crop]:
        """Return the crops for a crossing of `line_name`, preferring those already embedded for another line."""
        reusable_crops = [
            embedded.crop
            for embedded in self._embedded_crops
            if embedded.line_name != line_name and line_name in embedded.crop.line_names
        ]
        return self._buffers[line_name].get_best_crops(reusable_crops)

    def compute_embedding(self, crops: Sequence[Crop], line_name: str | None, embedder: EmbedCrops) -> FloatArray:
        """Return the normalised mean embedding of `crops`, which `select_crops` returned for `line_name`."""
        embeddings = {embedded.crop.time_s: embedded.embedding for embedded in self._embedded_crops}
        for crop in crops:
            if crop.time_s not in embeddings:
                embeddings[crop.time_s] = embedder([crop.image])
                self._embedded_crops.append(_EmbeddedCrop(crop, embeddings[crop.time_s], line_name))
        return l2_normalise(np.sum([embeddings[crop.time_s] for crop in crops], axis=0))

    def estimate_height(self, line_name: str | None) -> HeightEstimate | None:
        """Return the person's height as measured near `line_name`, or None without measurements."""
        return self._buffers[line_name].estimate_height()
