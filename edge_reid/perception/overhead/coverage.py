"""Computes the part of the counting line above which a depth camera can see heads."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from edge_reid.perception.frontend import Mounting
from edge_reid.perception.line import Line
from edge_reid.perception.overhead.ground_plane import GroundPlane
from edge_reid.sources.depth import CameraGeometry, RayWindow
from edge_reid.utils.array_types import BoolArray, FloatArray

REFERENCE_HEAD_HEIGHT_M = 1.8  # the height at which coverage is computed
_LINE_SAMPLE_COUNT = 101


@dataclass(frozen=True, eq=False)
class HeadCoverage:
    """The coverage of evenly spaced samples of a line, from its first endpoint to its second."""

    image_points: FloatArray  # [sample_count, 2], in pixels
    ground_points: FloatArray  # [sample_count, 2], in metres
    is_covered: BoolArray  # [sample_count]: both lenses see a head above the ground point

    @property
    def covered_length_m(self) -> float:
        """The total length of the covered parts of the line, on the ground."""
        sample_lengths_m = np.linalg.norm(np.gradient(self.ground_points, axis=0), axis=1)
        return float(sample_lengths_m @ self.is_covered)


def compute_head_coverage(line: Line, ground_plane: GroundPlane, geometry: CameraGeometry) -> HeadCoverage:
    """Determine where along `line` both lenses see a head at REFERENCE_HEAD_HEIGHT_M."""
    ground_points = project_line_to_ground(line, ground_plane, geometry)
    field_of_view = geometry.get_field_of_view()
    left_rays = compute_rays_at_height(ground_points, REFERENCE_HEAD_HEIGHT_M, ground_plane)
    right_rays = compute_rays_at_height(ground_points, REFERENCE_HEAD_HEIGHT_M, ground_plane, geometry.baseline_m)
    is_covered = is_inside_window(left_rays, field_of_view) & is_inside_window(right_rays, field_of_view)
    return HeadCoverage(_sample_line(line), ground_points, is_covered)


def compute_mounting(ground_plane: GroundPlane, geometry: CameraGeometry, line: Line | None) -> Mounting:
    """Return the camera's height and tilt and, if there is a `line`, the lane width that it covers."""
    lane_width_m = compute_head_coverage(line, ground_plane, geometry).covered_length_m if line else None
    return Mounting(ground_plane.mounting_height_m, ground_plane.tilt_degrees, lane_width_m)


def project_line_to_ground(line: Line, ground_plane: GroundPlane, geometry: CameraGeometry) -> FloatArray:
    """Return the ground x and y [sample_count, 2] of evenly spaced image points on `line`."""
    return ground_plane.intersect_rays(geometry.unproject_pixels(_sample_line(line)))


def compute_rays_at_height(
    ground_points: FloatArray, height_m: float, ground_plane: GroundPlane, lens_offset_m: float = 0.0
) -> FloatArray:
    """Return the rays [count, 2] to the points `height_m` above `ground_points` [count, 2].

    The rays start `lens_offset_m` to the right of the left lens.
    """
    raised_points = np.column_stack([ground_points, np.full(len(ground_points), height_m)])
    camera_points = ground_plane.to_camera_coordinates(raised_points)
    rays: FloatArray = (camera_points[:, :2] - (lens_offset_m, 0)) / np.maximum(camera_points[:, 2:], 0.05)
    return rays


def is_inside_window(rays: FloatArray, window: RayWindow) -> BoolArray:
    """Return, for each of `rays` [count, 2], whether it is strictly inside `window`."""
    return np.asarray(((rays > window[:2]) & (rays < window[2:])).all(1))


def _sample_line(line: Line) -> FloatArray:
    return np.linspace((line.x1, line.y1), (line.x2, line.y2), _LINE_SAMPLE_COUNT)
