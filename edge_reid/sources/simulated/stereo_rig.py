"""Renders the simulated overhead view as the stereo pair of a fictional ZED, with distortion and misalignment."""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from edge_reid.sources.depth import Intrinsics
from edge_reid.sources.simulated.renderer import CAMERA_GEOMETRY, IMAGE_SIZE
from edge_reid.utils.array_types import FloatArray, ImageArray

_LEFT_INTRINSICS = Intrinsics(350.0, 350.0, 346.0, 192.0)
_RIGHT_INTRINSICS = Intrinsics(348.0, 348.0, 331.0, 183.0)
_ROTATION_VECTOR = np.array([0.006, 0.009, -0.004])

# The calibration, in OpenCV's convention.
CAMERA_MATRICES = [_LEFT_INTRINSICS.matrix, _RIGHT_INTRINSICS.matrix]
DISTORTION = np.array([-0.17, 0.026, 0, 0, 0])
ROTATION: NDArray[Any] = cv2.Rodrigues(_ROTATION_VECTOR)[0]
TRANSLATION_MM = -ROTATION @ (1000 * CAMERA_GEOMETRY.baseline_m, 0, 0)


def format_zed_calibration() -> str:
    """Return the rig's calibration as the text of a ZED .conf file."""
    k1, k2 = DISTORTION[:2]
    sections = [
        f"[{side}_CAM_VGA]\nfx={lens.fx}\nfy={lens.fy}\ncx={lens.cx}\ncy={lens.cy}\nk1={k1}\nk2={k2}\n"
        for side, lens in (("LEFT", _LEFT_INTRINSICS), ("RIGHT", _RIGHT_INTRINSICS))
    ]
    tx, ty, tz = TRANSLATION_MM
    rx, ry, rz = _ROTATION_VECTOR
    sections.append(f"[STEREO]\nBaseline={-tx}\nTY={ty}\nTZ={tz}\nRX_VGA={rx}\nCV_VGA={ry}\nRZ_VGA={rz}\n")
    return "\n".join(sections)


def map_column_to_left_view(x: float) -> int:
    """Return the left view's column for column `x` of the ideal image. It is valid near the image centre."""
    ideal = CAMERA_GEOMETRY.intrinsics
    return round(float((x - ideal.cx) * _LEFT_INTRINSICS.fx / ideal.fx + _LEFT_INTRINSICS.cx))


class SimulatedStereoRig:
    """Converts the Renderer's ideal images to stereo pairs."""

    def __init__(self) -> None:
        width, height = IMAGE_SIZE
        self._pixel_grid = np.dstack(np.meshgrid(np.arange(width), np.arange(height))).astype(np.float32)
        left_matrix, right_matrix = CAMERA_MATRICES
        self._distortion_maps = [
            self._compute_distortion_maps(left_matrix, np.eye(3)),
            self._compute_distortion_maps(right_matrix, ROTATION.T),
        ]
        noise = np.random.default_rng(0).integers(0, 40, (height // 3, width // 3), np.uint8)
        self._texture = cv2.cvtColor(cv2.resize(noise, IMAGE_SIZE), cv2.COLOR_GRAY2RGB)  # stereo matching needs texture

    def render_pair(self, image: ImageArray, true_depth_m: FloatArray) -> list[ImageArray]:
        """Return the left and right RGB views, from the ideal `image` and its depth."""
        left_image = cv2.add(image, self._texture)
        right_image = self._synthesise_right_view(left_image, true_depth_m)
        return [
            cv2.remap(view, map_x, map_y, cv2.INTER_LINEAR)
            for view, (map_x, map_y) in zip([left_image, right_image], self._distortion_maps)
        ]

    def _synthesise_right_view(self, left_image: ImageArray, true_depth_m: FloatArray) -> ImageArray:
        width, height = IMAGE_SIZE
        xs = self._pixel_grid[..., 0]
        ys = self._pixel_grid[..., 1]
        left_disparity = CAMERA_GEOMETRY.intrinsics.fx * CAMERA_GEOMETRY.baseline_m / true_depth_m
        right_columns = np.clip(np.rint(xs - left_disparity), 0, width - 1).astype(int)
        right_disparity = np.zeros(true_depth_m.shape, np.float32)
        right_disparity[np.arange(height)[:, None], right_columns] = left_disparity  # the last write is the nearest
        right_disparity[right_disparity == 0] = np.median(left_disparity[::8, ::8])
        return cv2.remap(left_image, xs + right_disparity, ys, cv2.INTER_LINEAR)

    def _compute_distortion_maps(self, matrix: FloatArray, rotation: FloatArray) -> list[ImageArray]:
        """Return the x and y in the ideal image of each pixel of one view."""
        ideal_matrix = CAMERA_GEOMETRY.intrinsics.matrix
        pixels = self._pixel_grid.reshape(-1, 1, 2)
        ideal_pixels = cv2.undistortPoints(pixels, matrix, DISTORTION, R=rotation, P=ideal_matrix)
        return list(cv2.split(ideal_pixels.reshape(self._pixel_grid.shape)))
