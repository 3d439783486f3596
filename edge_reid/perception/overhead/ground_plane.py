"""Fits the ground plane to a depth map with RANSAC, and converts between camera and ground coordinates."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edge_reid.sources.depth import DepthMap
from edge_reid.utils.array_types import FloatArray

MAX_TILT_DEGREES = 45.0
_MIN_VALID_PIXELS = 50
_MIN_INLIER_RATIO = 0.15  # of the whole depth map
_SAMPLE_COUNT = 1500
_HYPOTHESIS_COUNT = 200
_REFINEMENT_ITERATIONS = 4
_INLIER_TOLERANCE = 0.03  # as a fraction of a point's distance


@dataclass(frozen=True, eq=False)
class GroundPlane:
    """The plane `coefficients @ point == 1`, for points in camera coordinates.

    Ground coordinates are in metres, with x and y in the plane, z up, and the origin directly below the camera.
    """

    coefficients: FloatArray
    inlier_ratio: float = 1.0  # the fraction of the depth map that lies on the plane

    @cached_property
    def mounting_height_m(self) -> float:
        """The distance from the camera to the plane."""
        return float(1 / np.linalg.norm(self.coefficients))

    @property
    def tilt_degrees(self) -> float:
        """The angle between the optical axis and the plane's normal."""
        return math.degrees(math.acos(min(1, self.coefficients[2] * self.mounting_height_m)))

    @cached_property
    def axes(self) -> FloatArray:
        """A [3, 3] matrix whose rows are the ground's x, y and z axes in camera coordinates."""
        down = self.coefficients * self.mounting_height_m
        x_axis = np.array([1, 0, 0]) - down[0] * down
        x_axis /= np.linalg.norm(x_axis)
        return np.array([x_axis, np.cross(down, x_axis), -down])

    def to_camera_coordinates(self, ground_points: FloatArray) -> FloatArray:
        """Convert points [count, 3] from ground coordinates to camera coordinates."""
        camera_points: FloatArray = (ground_points - np.array([0, 0, self.mounting_height_m])) @ self.axes
        return camera_points

    def intersect_rays(self, rays: FloatArray) -> FloatArray:
        """Return the ground x and y [count, 2] at which `rays` meet the plane. A ray that misses ends far away."""
        directions = np.column_stack([rays, np.ones(len(rays))]) @ self.axes.T
        ground_points: FloatArray = directions[:, :2] * self.mounting_height_m / np.maximum(-directions[:, 2:], 0.2)
        return ground_points

    def compute_point_cloud(self, depth_map: DepthMap, min_height_m: float, max_height_m: float) -> FloatArray:
        """Return the ground x, y and height [3, count] of each pixel whose height is within the given range."""
        ray_x, ray_y = _compute_pixel_rays(depth_map)
        depth_m = depth_map.depth_m
        up = self.axes[2].astype(np.float32)
        height_per_depth = up[0] * ray_x + (up[1] * ray_y + up[2])[:, None]
        heights_m = depth_m * height_per_depth + np.float32(self.mounting_height_m)
        rows, columns = np.nonzero((heights_m > min_height_m) & (heights_m < max_height_m) & (depth_m > 0))
        z = depth_m[rows, columns]
        camera_points = np.array([ray_x[columns] * z, ray_y[rows] * z, z])
        return np.vstack([self.axes[:2] @ camera_points, heights_m[rows, columns]])


def fit_ground_plane(depth_map: DepthMap) -> GroundPlane | None:
    """Fit the large plane with almost no points behind it, which distinguishes the floor from tables and crowds.

    The fit is in inverse depth, in which a plane is linear and a stereo camera's noise is uniform. Return None if no
    plane has enough inliers and an acceptable tilt.
    """
    depth_m = depth_map.depth_m
    rows, columns = np.nonzero(depth_m)
    if len(rows) < max(_MIN_INLIER_RATIO * depth_m.size, _MIN_VALID_PIXELS):
        return None
    valid_fraction = len(rows) / depth_m.size

    rng = np.random.default_rng(0)
    sample_indices = rng.integers(len(rows), size=_SAMPLE_COUNT)
    rows = rows[sample_indices]
    columns = columns[sample_indices]
    ray_x, ray_y = _compute_pixel_rays(depth_map)
    rays = np.column_stack([ray_x[columns], ray_y[rows], np.ones(_SAMPLE_COUNT)])
    inverse_depths = 1 / depth_m[rows, columns]

    coefficients = _select_ransac_hypothesis(rays, inverse_depths, rng)
    if coefficients is None:
        return None
    for _ in range(_REFINEMENT_ITERATIONS):
        is_inlier = np.abs(rays @ coefficients / inverse_depths - 1) < 1.5 * _INLIER_TOLERANCE
        inlier_ratio = float(is_inlier.mean() * valid_fraction)
        if inlier_ratio < _MIN_INLIER_RATIO / 2:
            return None
        coefficients = np.linalg.lstsq(rays[is_inlier], inverse_depths[is_inlier], rcond=None)[0]
    plane = GroundPlane(coefficients, inlier_ratio)
    return plane if inlier_ratio >= _MIN_INLIER_RATIO and plane.tilt_degrees < MAX_TILT_DEGREES else None


def _select_ransac_hypothesis(
    rays: FloatArray, inverse_depths: FloatArray, rng: np.random.Generator
) -> FloatArray | None:
    """Return the coefficients of the best plane through three random samples; None if all triples are collinear."""
    triples = rng.integers(_SAMPLE_COUNT, size=(_HYPOTHESIS_COUNT, 3))
    triples = triples[np.abs(np.linalg.det(rays[triples])) > 1e-3]
    if not len(triples):
        return None
    planes = np.linalg.solve(rays[triples], inverse_depths[triples][..., None])[..., 0]
    residuals = planes @ (rays / inverse_depths[:, None]).T - 1  # relative, and positive behind the plane
    inlier_ratios = (np.abs(residuals) < _INLIER_TOLERANCE).mean(1)
    behind_ratios = (residuals > 3 * _INLIER_TOLERANCE).mean(1)
    scores = inlier_ratios - 2 * behind_ratios
    is_level = planes[:, 2] > np.linalg.norm(planes, axis=1) * math.cos(math.radians(MAX_TILT_DEGREES))
    best_plane: FloatArray = planes[np.argmax(np.where(is_level, scores, -np.inf))]
    return best_plane


def _compute_pixel_rays(depth_map: DepthMap) -> tuple[FloatArray, FloatArray]:
    """Return x/z for each column and y/z for each row."""
    fx, fy, cx, cy = depth_map.intrinsics
    height, width = depth_map.depth_m.shape
    return ((np.arange(width) - cx) / fx).astype(np.float32), ((np.arange(height) - cy) / fy).astype(np.float32)
