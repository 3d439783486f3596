"""Computes the tracker's features of bounding boxes, given as [box_count, 4]: left, top, right, bottom."""

from __future__ import annotations

import numpy as np

from edge_reid.models.box_ops import compute_intersections
from edge_reid.utils.array_types import FloatArray, ImageArray

# Colour is sampled in 4 horizontal stripes from head to foot, at 3x3 points each. Positions are fractions of the box.
_SAMPLE_ROWS = np.linspace(0.08, 0.92, 12)[:, None]
_SAMPLE_COLUMNS = np.array([0.35, 0.5, 0.65])
_STRIPE_MEAN_MATRIX = np.kron(np.eye(4), np.full(9, 1 / 9 / 255))


def compute_occlusion(boxes: FloatArray) -> FloatArray:
    """Return the fraction of each box that the other boxes overlap, at most 1."""
    intersections = compute_intersections(boxes, boxes)
    areas = np.maximum(intersections.diagonal(), 1e-6)
    occlusion: FloatArray = np.minimum(intersections.sum(1) / areas - 1, 1)
    return occlusion


def compute_colour_features(image: ImageArray, boxes: FloatArray) -> FloatArray:
    """Return [box_count, 12]: the mean RGB, from 0 to 1, of four stripes. It costs a thousandth of an embedding."""
    left, top, right, bottom = boxes.T[:, :, None, None]
    rows = np.minimum((top + _SAMPLE_ROWS * (bottom - top)).astype(np.intp), image.shape[0] - 1)
    columns = np.minimum((left + _SAMPLE_COLUMNS * (right - left)).astype(np.intp), image.shape[1] - 1)
    stripe_means: FloatArray = _STRIPE_MEAN_MATRIX @ image[rows, columns].reshape(-1, 36, 3)
    return stripe_means.reshape(-1, 12)
