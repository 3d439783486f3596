"""Computes depth from a calibrated stereo pair with OpenCV's semi-global block matching (SGBM)."""

from __future__ import annotations

import functools
import math
from pathlib import Path
from typing import Generator, Iterator

import cv2
import numpy as np

from edge_reid.errors import DamagedRecordingError, EdgeReidError
from edge_reid.sources.base import Source
from edge_reid.sources.calibration import StereoCalibration, read_calibration
from edge_reid.sources.decoding.status import DecoderStatus
from edge_reid.sources.depth import CameraGeometry, DepthFrame, DepthMap, Intrinsics, RayWindow, is_blank
from edge_reid.sources.frame import Frame, Region, SubFrame
from edge_reid.utils.array_types import BoolArray, FloatArray, ImageArray

_TARGET_HEAD_DISPARITY_PX = 18  # views are downscaled to this disparity, which measures a head's depth to about 1%
_DEFAULT_HEAD_DISTANCE_M = 1.8  # for a full depth map, which must suit any mounting height
_MIN_DEPTH_M = 0.5
_HEAD_DISTANCE_MARGIN_M = 0.35  # the search range extends this much closer than the requested distance
_BLOCK_SIZE = 5
_SUBPIXEL_STEPS = 16  # SGBM returns fixed-point disparities
_TEXTURE_KERNEL = np.ones((7, 7), np.uint8)
_MAX_TEXTURELESS_CONTRAST = 3  # in grey levels, within _TEXTURE_KERNEL
_MIN_SWAPPED_MATCH_RATIO = 1.3
_MIN_SIDE_BY_SIDE_ASPECT_RATIO = 2.2


class StereoMatcher:
    """Rectifies and matches any window of a stereo pair, at any scale. Each view has `size` (width, height)."""

    def __init__(self, calibration: StereoCalibration, size: tuple[int, int]) -> None:
        left_lens = calibration.left_matrix, calibration.left_distortion
        right_lens = calibration.right_matrix, calibration.right_distortion
        self._lenses = left_lens, right_lens
        self._rectifying_rotations = cv2.stereoRectify(
            *left_lens, *right_lens, size, calibration.rotation, calibration.translation_m
        )[:2]
        (fx, _, cx), (_, fy, cy), _ = calibration.left_matrix.tolist()
        self.geometry = CameraGeometry(
            intrinsics=Intrinsics(fx, fy, cx, cy),
            size=size,
            baseline_m=float(np.linalg.norm(calibration.translation_m)),
            distortion=calibration.left_distortion,
            rotation=np.asarray(self._rectifying_rotations[0], np.float64),
        )
        self._get_rectification_maps = functools.lru_cache(8)(self._compute_rectification_maps)

    def compute_depth(
        self, views: tuple[Frame, Frame], window: RayWindow, distance_m: float, min_depth_m: float
    ) -> DepthMap:
        """Return the depth in `window` from the left and right `views`.

        The resolution suits heads at `distance_m`, and the disparity range covers depths from `min_depth_m`.
        """
        geometry = self.geometry
        downscale_factor = self._select_downscale_factor(distance_m)
        focal_px = geometry.intrinsics.fx / downscale_factor
        disparity_count = 16 * math.ceil(focal_px * geometry.baseline_m / min_depth_m / 16)
        left, top, right, bottom = (8 * round(coordinate * focal_px / 8) for coordinate in window)
        if right <= left or bottom <= top:
            return DepthMap(np.zeros((0, 0), np.float32), geometry.intrinsics)

        # SGBM gives no result for its first `disparity_count` columns, so the region extends further left.
        region = Region(left - disparity_count, top, right, bottom)
        scaled_size = round(geometry.size[0] / downscale_factor), round(geometry.size[1] / downscale_factor)
        maps, is_in_left_view = self._get_rectification_maps(focal_px, region, scaled_size)
        left_image, right_image = (
            cv2.remap(view.to_grey(view.area, scaled_size), *view_maps, cv2.INTER_LINEAR)
            for view, view_maps in zip(views, maps)
        )
        fixed_point_disparity = _compute_disparity(left_image, right_image, disparity_count)[:, disparity_count:]
        depth_m = np.float32(_SUBPIXEL_STEPS * focal_px * geometry.baseline_m) / np.maximum(fixed_point_disparity, 1)

        # SGBM returns false depth in textureless areas, such as glare.
        local_contrast = cv2.morphologyEx(left_image[:, disparity_count:], cv2.MORPH_GRADIENT, _TEXTURE_KERNEL)
        is_valid = (
            (fixed_point_disparity >= _SUBPIXEL_STEPS)
            & is_in_left_view[:, disparity_count:]
            & (local_contrast > _MAX_TEXTURELESS_CONTRAST)
        )
        return DepthMap(depth_m * is_valid, Intrinsics(focal_px, focal_px, -left, -top))

    def _select_downscale_factor(self, distance_m: float) -> float:
        """Return the multiple of 0.5, at least 1, that gives about the target disparity at `distance_m`."""
        disparity_px = self.geometry.intrinsics.fx * self.geometry.baseline_m / distance_m
        return max(1, round(2 * disparity_px / _TARGET_HEAD_DISPARITY_PX) / 2)

    def _compute_rectification_maps(
        self, focal_px: float, region: Region, scaled_size: tuple[int, int]
    ) -> tuple[list[tuple[ImageArray, ImageArray]], BoolArray]:
        """Return each view's maps from the rectified `region` to the view at `scaled_size`.

        Also return the mask of the rectified pixels that are inside the left view.
        """
        scale_x = scaled_size[0] / self.geometry.size[0]
        scale_y = scaled_size[1] / self.geometry.size[1]
        scaling = np.array([[scale_x, 0, (scale_x - 1) / 2], [0, scale_y, (scale_y - 1) / 2], [0, 0, 1]])
        rectified_matrix = Intrinsics(focal_px, focal_px, -region.left, -region.top).matrix
        maps = [
            cv2.initUndistortRectifyMap(
                scaling @ matrix, distortion, rotation, rectified_matrix, (region.width, region.height), cv2.CV_16SC2
            )
            for (matrix, distortion), rotation in zip(self._lenses, self._rectifying_rotations)
        ]
        is_in_left_view = cv2.remap(np.ones(scaled_size[::-1], np.uint8), *maps[0], cv2.INTER_NEAREST) > 0
        return maps, is_in_left_view


def _compute_disparity(left_image: ImageArray, right_image: ImageArray, disparity_count: int) -> FloatArray:
    """Return the disparity of each pixel of the rectified `left_image`, in units of 1 / _SUBPIXEL_STEPS pixel."""
    sgbm = cv2.StereoSGBM.create(
        numDisparities=disparity_count,
        blockSize=_BLOCK_SIZE,
        P1=8 * _BLOCK_SIZE**2,
        P2=32 * _BLOCK_SIZE**2,
        disp12MaxDiff=1,
        uniquenessRatio=10,
        speckleWindowSize=50,
        speckleRange=1,
        mode=cv2.STEREO_SGBM_MODE_SGBM_3WAY,
    )
    return sgbm.compute(left_image, right_image).astype(np.float32)


class StereoFrame(DepthFrame):
    """A stereo pair. Its colour image is the left view, before rectification."""

    def __init__(self, left: Frame, right: Frame, matcher: StereoMatcher) -> None:
        super().__init__(left)
        self._views = left, right
        self._matcher = matcher

    def get_full_depth(self) -> DepthMap:
        window = self._matcher.geometry.get_field_of_view()
        return self._matcher.compute_depth(self._views, window, _DEFAULT_HEAD_DISTANCE_M, _MIN_DEPTH_M)

    def get_depth(self, window: RayWindow, distance_m: float) -> DepthMap:
        min_depth_m = max(_MIN_DEPTH_M, distance_m - _HEAD_DISTANCE_MARGIN_M)
        depth_map = self._matcher.compute_depth(self._views, window, distance_m, min_depth_m)
        return depth_map.crop_to_window(window, distance_m)

    def find_blank_image(self) -> str | None:
        for side, view in zip(("left", "right"), self._views):
            if is_blank(view):
                return f"the {side} image"
        return None

    def are_views_swapped(self) -> bool:
        left, right = self._views
        match_count = self._count_matched_pixels(left, right)
        return self._count_matched_pixels(right, left) > _MIN_SWAPPED_MATCH_RATIO * match_count

    def _count_matched_pixels(self, left: Frame, right: Frame) -> int:
        window = self._matcher.geometry.get_field_of_view()
        return int(np.count_nonzero(self._matcher.compute_depth((left, right), window, 1, 1).depth_m))


class StereoSource(Source):
    """A stereo pair from two recordings or, without `right`, from one source with side-by-side views, such as a ZED."""

    def __init__(self, left: Source, right: Source | None, calibration_path: Path) -> None:
        self._left = left
        self._right = right
        self.name = left.name
        self.fps = left.fps
        self.frame_count = left.frame_count
        self.started_at = left.started_at
        if right and (left.width, left.height) != (right.width, right.height):
            raise EdgeReidError(
                f"{left.name} is {left.width}x{left.height} but {right.name} is {right.width}x{right.height}: "
                "both views must have the same size"
            )
        if not right and left.width < _MIN_SIDE_BY_SIDE_ASPECT_RATIO * left.height:
            raise EdgeReidError(
                f"{left.name} is {left.width}x{left.height}, too narrow to contain two views side by side: "
                "give the right camera's video too"
            )
        self._set_size(left.width if right else left.width // 2, left.height)
        size = self.width, self.height
        self._matcher = StereoMatcher(read_calibration(calibration_path, size), size)
        self.geometry = self._matcher.geometry

    def frames(self) -> Generator[Frame, None, None]:
        pairs = self._pair_frames_by_time(self._right) if self._right else self._split_side_by_side_frames()
        for left, right in pairs:
            self.dropped_frame_count = self._left.dropped_frame_count
            yield StereoFrame(left, right, self._matcher)

    def stop(self) -> None:
        super().stop()
        self._left.stop()

    def get_decoder_status(self) -> DecoderStatus | None:
        return self._left.get_decoder_status()

    def get_last_activity_time(self) -> float:
        return self._left.get_last_activity_time()

    def close(self) -> None:
        self._left.close()
        if self._right:
            self._right.close()

    def _split_side_by_side_frames(self) -> Iterator[tuple[Frame, Frame]]:
        left_region = Region(0, 0, self.width, self.height)
        right_region = Region(self.width, 0, 2 * self.width, self.height)
        for frame in self._left.frames():
            yield SubFrame(frame, left_region), SubFrame(frame, right_region)

    def _pair_frames_by_time(self, right_source: Source) -> Iterator[tuple[Frame, Frame]]:
        """Pair frames within half a frame period, so that a dropped frame does not shift the later pairs."""
        left_frames = self._left.frames()
        right_frames = right_source.frames()
        left = next(left_frames, None)
        right = next(right_frames, None)
        last_pair_time_s = 0.0
        while left and right:
            offset_in_frames = (left.time_s - right.time_s) * self.fps
            if abs(offset_in_frames) <= 0.5:
                last_pair_time_s = left.time_s
                yield left, right
            if offset_in_frames <= 0.5:
                left = next(left_frames, None)
            if offset_in_frames >= -0.5:
                right = next(right_frames, None)
        if self.stopped or not (left or right):
            return
        # One surplus frame is accepted, because cameras that are stopped together can differ by their last frame.
        if next(left_frames if left else right_frames, None):
            longer, shorter = (self._left, right_source) if left else (right_source, self._left)
            raise DamagedRecordingError(
                f"the streams are of unequal length: {shorter.name} ends at {last_pair_time_s:.1f} s, "
                f"before {longer.name}, and results end there"
            )
