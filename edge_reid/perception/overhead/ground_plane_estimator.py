"""Estimates the ground plane over time from periodic fits, and diagnoses failed fits."""

from __future__ import annotations

from collections import deque

import numpy as np

from edge_reid.perception.overhead.ground_plane import MAX_TILT_DEGREES, GroundPlane, fit_ground_plane
from edge_reid.sources.depth import CameraGeometry, DepthFrame

_MIN_MOUNTING_HEIGHT_M = 2.1
_MAX_MOUNTING_HEIGHT_M = 8.0
_INITIAL_HEAD_DISTANCE_M = 1.8  # selects the depth resolution while the ground plane is unknown
_MIN_UNSWAPPED_INLIER_RATIO = 0.3  # more than a swapped stereo pair reaches by chance

_FIT_HISTORY_LENGTH = 7
_MIN_RELATIVE_INLIER_RATIO = 0.8  # of the best fit in the history, for a fit to enter the median
_INITIAL_FIT_INTERVAL_S = 0.4  # until the history is full; it backs off after failures
_MAX_RETRY_INTERVAL_S = 3.0
_STEADY_FIT_INTERVAL_S = 20.0

# The number of consecutive failures after which an error is persistent.
_MAX_INITIAL_FAILURES = 10
_MAX_FAILURES = 3  # once there is an estimate


def fit_frame_ground_plane(frame: DepthFrame, geometry: CameraGeometry) -> GroundPlane | str:
    """Return the ground plane in `frame`, or an error message with the cause and the fix."""
    if blank_image_name := frame.find_blank_image():
        return f"{blank_image_name} is blank: check that the lens is not covered and the room is lit"
    plane = fit_ground_plane(frame.get_depth(geometry.get_field_of_view(), _INITIAL_HEAD_DISTANCE_M))
    is_confident = (
        plane is not None
        and plane.inlier_ratio > _MIN_UNSWAPPED_INLIER_RATIO
        and plane.mounting_height_m >= _MIN_MOUNTING_HEIGHT_M
    )
    if not is_confident and frame.are_views_swapped():
        return "left and right are swapped: stereo matching finds more depth with the views exchanged"
    if plane is None:
        return f"no floor is visible: point the camera down, within {MAX_TILT_DEGREES:g} degrees, at lit, open floor"
    if not _MIN_MOUNTING_HEIGHT_M <= plane.mounting_height_m <= _MAX_MOUNTING_HEIGHT_M:
        return (
            f"no floor is visible: the farthest surface is {plane.mounting_height_m:.1f} m away, "
            f"but the mounting height must be {_MIN_MOUNTING_HEIGHT_M:g} to {_MAX_MOUNTING_HEIGHT_M:g} m"
        )
    return plane


class GroundPlaneEstimator:
    """Takes the median of the latest good fits, so that the estimate ignores crowds but follows a moved camera."""

    def __init__(self) -> None:
        self.ground_plane: GroundPlane | None = None
        self.last_error = "the source has no frames"  # why the latest fit failed; empty if it succeeded
        self._fits: deque[GroundPlane] = deque(maxlen=_FIT_HISTORY_LENGTH)
        self._next_fit_s = 0.0
        self._consecutive_failures = 0

    @property
    def persistent_error(self) -> str:
        """`last_error` after several consecutive failures; otherwise empty."""
        max_failures = _MAX_FAILURES if self.ground_plane else _MAX_INITIAL_FAILURES
        return self.last_error if self._consecutive_failures >= max_failures else ""

    def schedule_fit(self, time_s: float) -> bool:
        """Return whether a fit is due at `time_s`, and if so schedule the next one."""
        if time_s < self._next_fit_s:
            return False
        if len(self._fits) == _FIT_HISTORY_LENGTH:
            interval_s = _STEADY_FIT_INTERVAL_S
        else:
            backoff_factor = 1.1 ** min(self._consecutive_failures, 30)
            interval_s = min(_INITIAL_FIT_INTERVAL_S * backoff_factor, _MAX_RETRY_INTERVAL_S)
        self._next_fit_s = time_s + interval_s
        return True

    def add_fit(self, result: GroundPlane | str) -> None:
        """Update the estimate with a result of `fit_frame_ground_plane`."""
        if isinstance(result, str):
            self.last_error = result
            self._consecutive_failures += 1
            return
        self.last_error = ""
        self._consecutive_failures = 0
        self._fits.append(result)
        min_inlier_ratio = _MIN_RELATIVE_INLIER_RATIO * max(fit.inlier_ratio for fit in self._fits)
        coefficients = [fit.coefficients for fit in self._fits if fit.inlier_ratio >= min_inlier_ratio]
        self.ground_plane = GroundPlane(np.median(coefficients, axis=0))
