"""Collects the best crops and the height measurements of one person near the line."""

from __future__ import annotations

import math
from collections import deque
from dataclasses import dataclass
from typing import Collection, Sequence

import numpy as np

from edge_reid.perception.frontend import CropCandidate, HeightEstimate
from edge_reid.utils.array_types import ImageArray

_MAX_CROPS = 4
_MIN_CROP_INTERVAL_S = 0.35  # about half a stride, so that poses differ
_PRIORITY_HALF_LIFE_S = 10.0  # an old crop is more likely to show another person, from before an identity switch
_MIN_REPLACEMENT_GAIN = 1.1  # the quality ratio at which a candidate replaces a crop
_MIN_RELATIVE_QUALITY = 0.5  # of the best crop, for a crop to be embedded
_MAX_HEIGHT_SAMPLES = 60
_POSTURE_SD_M = 0.015  # posture differs between two cameras, whatever the sample count
_HEIGHT_CORRELATION_LENGTH = 2  # in samples: the errors of successive detection passes are correlated


@dataclass(frozen=True)
class Crop:
    """A person's image from the frame at `time_s`."""

    time_s: float
    priority: float  # log2 of the quality, plus a term that grows with time, so that older crops decay
    image: ImageArray
    line_names: Collection[str | None]  # the lines near which it was taken


class CropBuffer:
    """Keeps up to _MAX_CROPS high-quality crops of one track, spread in time, and its latest heights."""

    def __init__(self) -> None:
        self._crops: list[Crop] = []
        self._heights: deque[HeightEstimate] = deque(maxlen=_MAX_HEIGHT_SAMPLES)

    def add_candidate(
        self,
        time_s: float,
        candidate: CropCandidate | None,
        height: HeightEstimate | None,
        line_names: Collection[str | None] = (),
    ) -> None:
        """Record `height`, and extract the candidate's crop if it improves the buffer."""
        if height:
            self._heights.append(height)
        if candidate is None:
            return
        priority = math.log2(candidate.quality) + time_s / _PRIORITY_HALF_LIFE_S
        crop_to_evict = self._select_crop_to_evict(time_s)
        if crop_to_evict:
            if priority < crop_to_evict.priority + math.log2(_MIN_REPLACEMENT_GAIN):
                return
            self._crops = [crop for crop in self._crops if crop is not crop_to_evict]
        self._crops.append(Crop(time_s, priority, candidate.extract_crop(), line_names))

    def _select_crop_to_evict(self, time_s: float) -> Crop | None:
        """Return the crop that a new crop at `time_s` would replace, or None if it can be appended."""
        if self._crops and time_s - self._crops[-1].time_s < _MIN_CROP_INTERVAL_S:
            return self._crops[-1]
        if len(self._crops) == _MAX_CROPS:
            return min(self._crops, key=lambda crop: crop.priority)
        return None

    def get_best_crops(self, preferred_crops: Sequence[Crop] = ()) -> list[Crop]:
        """Return the crops to embed, oldest first. Any `preferred_crops` of sufficient quality replace its own."""
        max_priority = max((crop.priority for crop in self._crops), default=0)
        min_priority = max_priority + math.log2(_MIN_RELATIVE_QUALITY)
        crop_count = sum(crop.priority >= min_priority for crop in self._crops)
        crops_by_time: dict[float, Crop] = {}
        for crops in preferred_crops, self._crops:
            for crop in sorted(crops, key=lambda crop: -crop.priority):
                if crop.priority >= min_priority and len(crops_by_time) < crop_count:
                    crops_by_time.setdefault(crop.time_s, crop)
        return sorted(crops_by_time.values(), key=lambda crop: crop.time_s)

    def estimate_height(self) -> HeightEstimate | None:
        """Return the mean height without outliers, such as a raised hand or a shoulder. None without samples."""
        if not self._heights:
            return None
        heights_m, sds_m = np.array(self._heights).T
        median_m = np.sort(heights_m)[len(heights_m) // 2]
        is_inlier = np.abs(heights_m - median_m) <= 3 * sds_m + 0.03
        heights_m = heights_m[is_inlier]
        sds_m = sds_m[is_inlier]
        effective_sample_count = max(1, len(heights_m) / _HEIGHT_CORRELATION_LENGTH)
        variance = max(heights_m.var(), (sds_m**2).mean()) / effective_sample_count
        return HeightEstimate(float(heights_m.mean()), math.sqrt(variance + _POSTURE_SD_M**2))
