"""Detects heads in a map of height above the ground plane.

A head is a local maximum whose top is small and round, above something wider. Trolleys and suitcases have broad flat
tops, handles and belts are long and thin, posts have no shoulders, and shadows have no height.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from edge_reid.perception.overhead.ground_plane import GroundPlane
from edge_reid.sources.depth import DepthMap
from edge_reid.utils.array_types import FloatArray

MIN_HEAD_HEIGHT_M = 0.88
_MAX_HEAD_HEIGHT_M = 2.2
MAX_LUGGAGE_HEIGHT_M = 1.4

# The height map.
_CELL_SIZE_M = 0.04
_MIN_POINT_HEIGHT_M = 0.45  # a small child's shoulders
_MAX_GROUND_DISTANCE_M = 6.0
_HOLE_FILLING_KERNEL = np.ones((3, 3), np.uint8)
_LOCAL_MAXIMUM_KERNEL = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5))

# The patch of cells around a peak from which its shape is classified.
_PATCH_RADIUS = 7
_PATCH_SPAN = slice(-_PATCH_RADIUS, _PATCH_RADIUS + 1)
_PATCH_OFFSETS_M = np.mgrid[_PATCH_SPAN, _PATCH_SPAN].reshape(2, -1) * _CELL_SIZE_M  # y and x of each cell
_PATCH_DISC = (np.hypot(*_PATCH_OFFSETS_M) <= (_PATCH_RADIUS + 0.3) * _CELL_SIZE_M).reshape(2 * _PATCH_RADIUS + 1, -1)

# The top of a head: the connected cells whose height is close to the peak's. Its standard deviations along its
# principal axes are 0.04 to 0.09 m.
_TOP_THICKNESS_M = 0.1
_MIN_TOP_MINOR_SD_M = 0.028
_MAX_TOP_MAJOR_SD_M = 0.1

_MIN_SHOULDER_HEIGHT_RATIO = 0.62  # of the peak's height
_MIN_SHOULDER_AREA_M2 = 0.03
_MAX_SHOULDER_OFFSET_M = 0.08  # applies at luggage height, because a suitcase is beside its handle

# Non-maximum suppression.
_MIN_HEAD_SEPARATION_M = 0.2
_BODY_RADIUS_M = 0.34
_MAX_BODY_PART_DROP_M = 0.5  # below the head

_CROWN_RADIUS_M = 0.06  # the points this close to a head's centre give its height
_CROWN_MEDIAN_BIAS_M = 0.012  # their median is this far below the top, because a head is curved


@dataclass(frozen=True)
class Head:
    """A detected head, in ground coordinates."""

    x: float  # in metres
    y: float
    height_m: float
    is_confident: bool  # a low-confidence head can continue a track, but cannot start one


def detect_heads(depth_map: DepthMap, ground_plane: GroundPlane) -> list[Head]:
    """Return the heads in `depth_map`, from the highest peak to the lowest."""
    if min(depth_map.depth_m.shape) < 3:
        return []
    filtered_depth_m: NDArray[Any] = cv2.medianBlur(depth_map.depth_m, 3)  # removes speckles and small holes
    filtered_map = DepthMap(filtered_depth_m, depth_map.intrinsics)
    points = ground_plane.compute_point_cloud(filtered_map, _MIN_POINT_HEIGHT_M, _MAX_HEAD_HEIGHT_M)
    points = points[:, np.abs(points[:2]).max(0, initial=0) < _MAX_GROUND_DISTANCE_M]
    if not points.size or points[2].max() < MIN_HEAD_HEIGHT_M:
        return []

    height_map, origin = _build_height_map(points)
    smoothed_map = cv2.blur(height_map, (3, 3))
    is_local_maximum = smoothed_map >= cv2.dilate(smoothed_map, _LOCAL_MAXIMUM_KERNEL)
    rows, columns = np.nonzero(is_local_maximum & (smoothed_map > MIN_HEAD_HEIGHT_M - 0.08))

    heads: list[Head] = []
    for peak_index in np.argsort(-smoothed_map[rows, columns]).tolist():
        row = rows[peak_index]
        column = columns[peak_index]
        x = origin[0] + column * _CELL_SIZE_M
        y = origin[1] + row * _CELL_SIZE_M
        peak_height_m = float(smoothed_map[row, column])
        if any(_is_body_part(head, x, y, peak_height_m) for head in heads):
            continue
        patch = height_map[
            row - _PATCH_RADIUS : row + _PATCH_RADIUS + 1, column - _PATCH_RADIUS : column + _PATCH_RADIUS + 1
        ]
        if head := _classify_peak(patch, x, y, peak_height_m, points):
            heads.append(head)
    return heads


def _build_height_map(points: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the maximum height in each ground cell, padded for patches, and the ground x and y of cell (0, 0)."""
    cells = np.rint(points[:2] / _CELL_SIZE_M).astype(np.intp)
    first_cell = cells.min(1) - _PATCH_RADIUS - 1
    cells -= first_cell[:, None]
    column_count, row_count = cells.max(1) + _PATCH_RADIUS + 2
    height_map = np.zeros((row_count, column_count), np.float32)
    np.maximum.at(height_map.ravel(), cells[1] * column_count + cells[0], points[2].astype(np.float32))
    closed_map = cv2.morphologyEx(height_map, cv2.MORPH_CLOSE, _HOLE_FILLING_KERNEL)
    return np.where(height_map > 0, height_map, closed_map), first_cell * _CELL_SIZE_M


def _is_body_part(head: Head, x: float, y: float, peak_height_m: float) -> bool:
    """Return whether a peak is the shoulder, hood or rucksack of `head`. An adjacent child is lower than those."""
    distance_m = np.hypot(head.x - x, head.y - y)
    if distance_m < _MIN_HEAD_SEPARATION_M:
        return True
    return bool(distance_m < _BODY_RADIUS_M and head.height_m - peak_height_m < _MAX_BODY_PART_DROP_M)


def _classify_peak(patch: FloatArray, x: float, y: float, peak_height_m: float, points: FloatArray) -> Head | None:
    """Return the head at a peak, or None. `patch` is the square of the height map that is centred on the peak."""
    is_near_peak_height = (np.abs(patch - peak_height_m) < _TOP_THICKNESS_M) & _PATCH_DISC
    _, labels = cv2.connectedComponents(is_near_peak_height.view(np.uint8), connectivity=4)
    top_label = labels[_PATCH_RADIUS, _PATCH_RADIUS]
    if not top_label:
        return None
    top_offsets = _PATCH_OFFSETS_M[:, (labels == top_label).ravel()]
    centre_y, centre_x = top_offsets.mean(1)
    major_sd_m, minor_sd_m = _compute_principal_sds(top_offsets[1] - centre_x, top_offsets[0] - centre_y)

    is_below_top = patch <= peak_height_m - _TOP_THICKNESS_M
    is_shoulder = (is_below_top & (patch > _MIN_SHOULDER_HEIGHT_RATIO * peak_height_m) & _PATCH_DISC).ravel()
    has_head_shape = (
        minor_sd_m > _MIN_TOP_MINOR_SD_M
        and major_sd_m < _MAX_TOP_MAJOR_SD_M
        and is_shoulder.sum() * _CELL_SIZE_M**2 > _MIN_SHOULDER_AREA_M2
    )

    x += centre_x
    y += centre_y
    height_m = _measure_crown_height(points, x, y, peak_height_m)
    if height_m > MAX_LUGGAGE_HEIGHT_M:
        return Head(x, y, height_m, is_confident=bool(has_head_shape))
    if not has_head_shape or height_m < MIN_HEAD_HEIGHT_M:
        return None
    shoulder_offset_m = math.dist(_PATCH_OFFSETS_M[:, is_shoulder].mean(1), (centre_y, centre_x))
    return Head(x, y, height_m, is_confident=True) if shoulder_offset_m < _MAX_SHOULDER_OFFSET_M else None


def _compute_principal_sds(dx: FloatArray, dy: FloatArray) -> tuple[float, float]:
    """Return the standard deviations of centred 2D points along their major and minor axes."""
    variance_x = float(dx @ dx) / len(dx)
    variance_y = float(dy @ dy) / len(dx)
    covariance = float(dx @ dy) / len(dx)
    eigenvalue_mean = (variance_x + variance_y) / 2
    eigenvalue_offset = math.hypot((variance_x - variance_y) / 2, covariance)
    return math.sqrt(eigenvalue_mean + eigenvalue_offset), math.sqrt(max(eigenvalue_mean - eigenvalue_offset, 0))


def _measure_crown_height(points: FloatArray, x: float, y: float, peak_height_m: float) -> float:
    """Return the height of the head at (x, y) from the point cloud, which is finer than the height map."""
    is_near_centre = (points[0] - x) ** 2 + (points[1] - y) ** 2 < _CROWN_RADIUS_M**2
    crown_heights_m = points[2, is_near_centre & (np.abs(points[2] - peak_height_m) < _TOP_THICKNESS_M)]
    if not len(crown_heights_m):
        return peak_height_m
    return float(np.sort(crown_heights_m)[len(crown_heights_m) // 2]) + _CROWN_MEDIAN_BIAS_M
