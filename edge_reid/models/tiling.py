"""Tiled detection: covers a large image with a fixed-size network, so that small people are not scaled down."""

from __future__ import annotations

import math
from typing import Callable, Iterator

import numpy as np

from edge_reid.models.box_ops import Detections, Size, compute_areas, compute_intersections
from edge_reid.utils.array_types import BoolArray, FloatArray, ImageArray

_MIN_TILE_OVERLAP = 0.2  # as a fraction of the tile's side
_SEAM_MARGIN_PX = 4  # a box this close to a tile edge inside the image counts as truncated
_MIN_MATCH_IOU = 0.4  # measured within the region that both tiles cover


def detect_in_tiles(image: ImageArray, tile_size: Size, detect: Callable[[ImageArray], Detections]) -> Detections:
    """Call `detect` on overlapping tiles of at most `tile_size`, and merge the results in image coordinates."""
    height, width = image.shape[:2]
    tile_width, tile_height = tile_size
    if width <= tile_width and height <= tile_height:
        return detect(image)
    merger = _DetectionMerger()
    for top in _compute_tile_offsets(height, tile_height):
        for left in _compute_tile_offsets(width, tile_width):
            detections = detect(image[top : top + tile_height, left : left + tile_width])
            boxes = detections.boxes + np.array([left, top, left, top])
            tile_box = np.array([left, top, min(left + tile_width, width), min(top + tile_height, height)], float)
            is_seam = tile_box != (0, 0, width, height)
            is_truncated = ((np.abs(boxes - tile_box) < _SEAM_MARGIN_PX) & is_seam).any(1)
            merger.add_tile(tile_box, boxes, detections.scores, is_truncated)
    return Detections(merger.boxes, merger.scores)


def _compute_tile_offsets(image_length: int, tile_length: int) -> list[int]:
    """Return evenly spaced offsets along one axis, the last of which ends its tile at the image's edge."""
    excess_length = image_length - tile_length
    step_count = max(0, math.ceil(excess_length / (tile_length * (1 - _MIN_TILE_OVERLAP))))
    return [round(step * excess_length / max(step_count, 1)) for step in range(step_count + 1)]


class _DetectionMerger:
    """Accumulates the tiles' detections, with one box per person."""

    def __init__(self) -> None:
        self.boxes: FloatArray = np.empty((0, 4))
        self.scores: FloatArray = np.empty(0)
        self._is_truncated: BoolArray = np.empty(0, bool)
        self._regions: FloatArray = np.empty((0, 4))  # for each box, the area covered by the tiles that it came from

    def add_tile(self, tile_box: FloatArray, boxes: FloatArray, scores: FloatArray, is_truncated: BoolArray) -> None:
        """Merge one tile's detections.

        Two truncated boxes of one person are joined. Otherwise a whole box replaces a truncated or lower-scoring one.
        """
        is_new = np.ones(len(boxes), bool)
        for merged_index, index in self._match_boxes(tile_box, boxes):
            is_new[index] = False
            was_truncated = self._is_truncated[merged_index]
            if was_truncated and is_truncated[index]:
                self.boxes[merged_index] = _compute_enclosing_box(self.boxes[merged_index], boxes[index])
                self._regions[merged_index] = _compute_enclosing_box(self._regions[merged_index], tile_box)
                self.scores[merged_index] = max(self.scores[merged_index], scores[index])
            elif was_truncated or (not is_truncated[index] and scores[index] > self.scores[merged_index]):
                self.boxes[merged_index] = boxes[index]
                self._regions[merged_index] = tile_box
                self.scores[merged_index] = scores[index]
                self._is_truncated[merged_index] = False
        self.boxes = np.vstack([self.boxes, boxes[is_new]])
        self._regions = np.vstack([self._regions, np.tile(tile_box, (is_new.sum(), 1))])
        self.scores = np.append(self.scores, scores[is_new])
        self._is_truncated = np.append(self._is_truncated, is_truncated[is_new])

    def _match_boxes(self, tile_box: FloatArray, boxes: FloatArray) -> Iterator[tuple[int, int]]:
        """Greedily pair merged boxes with `boxes`, by their IoU within the region that both were detected in."""
        if not len(self.boxes) or not len(boxes):
            return
        clipped_boxes = np.clip(self.boxes, np.tile(tile_box[:2], 2), np.tile(tile_box[2:], 2))
        intersections = compute_intersections(self.boxes, boxes)
        unions = compute_areas(clipped_boxes)[:, None] + compute_intersections(self._regions, boxes) - intersections
        ious = intersections / np.maximum(unions, 1e-9)
        while ious.max() > _MIN_MATCH_IOU:
            merged_index, index = np.unravel_index(ious.argmax(), ious.shape)
            ious[merged_index] = 0
            ious[:, index] = 0
            yield int(merged_index), int(index)


def _compute_enclosing_box(box: FloatArray, other_box: FloatArray) -> FloatArray:
    return np.concatenate([np.minimum(box[:2], other_box[:2]), np.maximum(box[2:], other_box[2:])])
