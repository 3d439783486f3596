"""Bounding boxes and their overlaps. An array of boxes has shape [n, 4]: left, top, right and bottom."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Tuple

import numpy as np

from edge_reid.utils.array_types import FloatArray

Size = Tuple[int, int]  # width and height, in pixels


@dataclass(frozen=True)
class Detections:
    """The people detected in one image."""

    boxes: FloatArray  # [n, 4], in pixels
    scores: FloatArray  # [n], from 0 to 1


def compute_intersections(boxes: FloatArray, other_boxes: FloatArray) -> FloatArray:
    """Return the intersection area of every pair, with shape [len(boxes), len(other_boxes)]."""
    top_left = np.maximum(boxes[:, None, :2], other_boxes[:, :2])
    bottom_right = np.minimum(boxes[:, None, 2:], other_boxes[:, 2:])
    sides = np.maximum(bottom_right - top_left, 0)
    intersections: FloatArray = sides[..., 0] * sides[..., 1]
    return intersections


def compute_areas(boxes: FloatArray) -> FloatArray:
    """Return the area of each box."""
    areas: FloatArray = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    return areas


def compute_ious(boxes: FloatArray, other_boxes: FloatArray) -> FloatArray:
    """Return the intersection over union (IoU) of every pair, with shape [len(boxes), len(other_boxes)]."""
    intersections = compute_intersections(boxes, other_boxes)
    unions = compute_areas(boxes)[:, None] + compute_areas(other_boxes) - intersections
    ious: FloatArray = intersections / np.maximum(unions, 1e-9)
    return ious
