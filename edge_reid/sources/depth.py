"""Frames with depth, and the camera geometry that relates depth to the colour image.

Camera coordinates are in metres, in the depth camera's axes: x right, y down and z forward. A ray is a point's
normalised image coordinates, (x/z, y/z).
"""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any, Callable, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from edge_reid.sources.frame import Frame, Region
from edge_reid.utils.array_types import FloatArray, ImageArray

_SAMPLE_SPACING_M = 0.018  # the spacing of depth samples that resolves the shape of a head
_BLANK_TEST_SIZE = (64, 48)
_MIN_CONTRAST = 10  # in grey levels, between the 2nd and the 98th percentile


class RayWindow(NamedTuple):
    """A rectangle in normalised image coordinates."""

    left: float
    top: float
    right: float
    bottom: float


class Intrinsics(NamedTuple):
    """The focal lengths and the principal point of a pinhole camera, in pixels."""

    fx: float
    fy: float
    cx: float
    cy: float

    @property
    def matrix(self) -> FloatArray:
        """The [3, 3] camera matrix."""
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]])


@dataclass(frozen=True, eq=False)
class CameraGeometry:
    """The camera model of the colour image. The colour and depth cameras have the same optical centre."""

    intrinsics: Intrinsics
    size: tuple[int, int]  # width and height
    baseline_m: float  # to the right lens; a point has depth only if that lens also sees it
    distortion: FloatArray = field(default_factory=lambda: np.zeros(5))  # OpenCV's coefficients
    rotation: FloatArray = field(default_factory=lambda: np.eye(3))  # from the colour camera's axes to the depth's

    def project_points(self, points: FloatArray) -> FloatArray:
        """Return the colour image's pixels [count, 2] for `points` [count, 3] in camera coordinates."""
        zeros = np.zeros(3)
        matrix = self.intrinsics.matrix
        pixels: NDArray[Any] = cv2.projectPoints(points @ self.rotation, zeros, zeros, matrix, self.distortion)[0]
        return pixels[:, 0]

    def unproject_pixels(self, pixels: FloatArray) -> FloatArray:
        """Return the rays [count, 2] through the colour image's `pixels` [count, 2]."""
        pixels = np.asarray(pixels, float)[:, None]
        rays: NDArray[Any] = cv2.undistortPoints(pixels, self.intrinsics.matrix, self.distortion, R=self.rotation)
        return rays.reshape(-1, 2)

    def get_field_of_view(self) -> RayWindow:
        """Return the window of the colour image, measured at the midpoint of each edge."""
        width, height = self.size
        edge_midpoints = np.array([(0, height / 2), (width / 2, 0), (width, height / 2), (width / 2, height)])
        left, top, right, bottom = self.unproject_pixels(edge_midpoints)
        return RayWindow(left[0], top[1], right[0], bottom[1])


@dataclass(frozen=True, eq=False)
class DepthMap:
    """An undistorted depth image and its intrinsics."""

    depth_m: FloatArray  # z as float32 [height, width]; 0 where it is unknown
    intrinsics: Intrinsics

    def crop_to_window(self, window: RayWindow, distance_m: float) -> DepthMap:
        """Return the part inside `window`, subsampled to the resolution that heads at `distance_m` need."""
        fx, fy, cx, cy = self.intrinsics
        step = max(1, round(_SAMPLE_SPACING_M * fx / distance_m))
        left = max(0, round(window.left * fx + cx))
        top = max(0, round(window.top * fy + cy))
        right = max(0, round(window.right * fx + cx))
        bottom = max(0, round(window.bottom * fy + cy))
        intrinsics = Intrinsics(fx / step, fy / step, (cx - left) / step, (cy - top) / step)
        return DepthMap(self.depth_m[top:bottom:step, left:right:step], intrinsics)


class DepthFrame(Frame):
    """A colour frame with depth that is computed lazily, only for the requested window."""

    def __init__(self, colour_frame: Frame) -> None:
        super().__init__(colour_frame.index, colour_frame.time_s, colour_frame.area.width, colour_frame.area.height)
        self._colour_frame = colour_frame

    def to_rgb(self, region: Region, size: tuple[int, int]) -> ImageArray:
        return self._colour_frame.to_rgb(region, size)

    def to_grey(self, region: Region, size: tuple[int, int]) -> ImageArray:
        return self._colour_frame.to_grey(region, size)

    @abstractmethod
    def get_full_depth(self) -> DepthMap:
        """Return the depth of the whole frame, with the same size and intrinsics in every frame."""

    def get_depth(self, window: RayWindow, distance_m: float) -> DepthMap:
        """Return the depth in `window`, with enough resolution and range for heads at about `distance_m` and beyond."""
        return self.get_full_depth().crop_to_window(window, distance_m)

    def find_blank_image(self) -> str | None:
        """Return the name of a blank image, for messages, or None. Stereo matching turns one into a false plane."""
        return "the image" if is_blank(self) else None

    def are_views_swapped(self) -> bool:
        """Return whether the left and right views appear to be swapped. This test is slow."""
        return False


class RgbdFrame(DepthFrame):
    """A frame whose full depth map comes from the function `load_depth`."""

    def __init__(self, colour_frame: Frame, load_depth: Callable[[], DepthMap]) -> None:
        super().__init__(colour_frame)
        self._load_depth = load_depth

    def get_full_depth(self) -> DepthMap:
        return self._load_depth()


def is_blank(frame: Frame) -> bool:
    """Return whether `frame` has almost no contrast."""
    thumbnail = frame.to_grey(frame.area, _BLANK_TEST_SIZE)
    return bool(np.ptp(np.percentile(thumbnail, [2, 98])) < _MIN_CONTRAST)
