"""Extracts overhead crops that are aligned with the person's walking direction.

In each crop the person walks towards the top, so the orientations of the two cameras do not matter. Crops are not
masked by depth: depth edges are ragged, and benchmarks/crop_ablation.py measures no gain over a tight crop.
"""

from __future__ import annotations

import cv2
import numpy as np

from edge_reid.models.relative_depth import append_depth_channel
from edge_reid.perception.overhead.head_detector import Head
from edge_reid.sources.depth import DepthMap
from edge_reid.sources.frame import Frame, Region
from edge_reid.utils.array_types import FloatArray, ImageArray

_CROP_WIDTH = 64
_CROP_HEIGHT = 128
_BORDER_GREY_LEVEL = 128
_HALF_SIDE_M = 0.24
_SHOULDER_HEIGHT_RATIO = 0.82  # of the person's height
_UNIT_SQUARE_CORNERS = np.array([(1, -1), (1, 1), (-1, 1), (-1, -1)])  # forward and sideways


def compute_shoulder_square(head: Head, heading: tuple[float, float]) -> FloatArray:
    """Return the corners [4, 3] of a horizontal square around the shoulders, in ground coordinates.

    `heading` is a unit vector. The corners run clockwise in the crop, from the front left.
    """
    heading_x, heading_y = heading
    body_axes = np.array([[heading_x, heading_y, 0], [-heading_y, heading_x, 0]])
    centre = head.x, head.y, _SHOULDER_HEIGHT_RATIO * head.height_m
    corners: FloatArray = _UNIT_SQUARE_CORNERS @ body_axes * _HALF_SIDE_M + centre
    return corners


def compute_bounding_region(image_points: FloatArray, area: Region) -> Region:
    """Return the bounding box of `image_points` [count, 2], clipped to the frame's `area`."""
    corners = np.clip([image_points.min(0), image_points.max(0) + 2], 0, (area.right, area.bottom))
    (left, top), (right, bottom) = corners.astype(int).tolist()
    return Region(left, top, right, bottom)


def extract_aligned_crop(frame: Frame, image_corners: FloatArray) -> ImageArray:
    """Return the RGB crop of the quadrilateral `image_corners` [4, 2]."""
    region = compute_bounding_region(image_corners, frame.area)
    scale = min(1, _CROP_HEIGHT / max(region.width, region.height))
    image = frame.to_rgb(region, (max(1, round(region.width * scale)), max(1, round(region.height * scale))))
    return warp_to_crop(image, (image_corners - (region.left, region.top)) * scale, _BORDER_GREY_LEVEL)


def append_aligned_depth(crop: ImageArray, depth_map: DepthMap, camera_corners: FloatArray) -> ImageArray:
    """Return `crop` with a relative depth channel. `camera_corners` [4, 3] are its corners in camera coordinates."""
    fx, fy, cx, cy = depth_map.intrinsics
    depth_corners = camera_corners[:, :2] / camera_corners[:, 2:] * (fx, fy) + (cx, cy)
    return append_depth_channel(crop, warp_to_crop(depth_map.depth_m, depth_corners, 0, cv2.INTER_NEAREST))


def warp_to_crop(
    image: ImageArray, corners: FloatArray, border_value: int, interpolation: int = cv2.INTER_LINEAR
) -> ImageArray:
    """Warp the quadrilateral `corners` [4, 2] of `image` to the crop size, with `border_value` outside the image."""
    crop_corners = np.array([(0, 0), (_CROP_WIDTH, 0), (_CROP_WIDTH, _CROP_HEIGHT), (0, _CROP_HEIGHT)], np.float32)
    homography = cv2.getPerspectiveTransform(corners.astype(np.float32), crop_corners)
    return cv2.warpPerspective(
        image, homography, (_CROP_WIDTH, _CROP_HEIGHT), flags=interpolation, borderValue=(border_value,) * 3
    )
