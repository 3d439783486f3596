"""Encodes a crop's depth as a fourth uint8 channel: each pixel's distance behind the person's nearest part.

The encoding is independent of the camera's distance, so cameras at different heights agree. Seen from above, the
floor's relative depth is the person's height.
"""

from __future__ import annotations

import cv2
import numpy as np

from edge_reid.utils.array_types import BoolArray, FloatArray, ImageArray

DEPTH_STEP_M = 2.2 / 254  # 0 is unknown, 1 is the nearest part, and 255 is at least 2.2 m behind it
_MAX_FOREGROUND_DEPTH_M = 0.8


def append_depth_channel(colour: ImageArray, depth_m: FloatArray) -> ImageArray:
    """Return `colour` with a relative depth channel. `depth_m` covers the same view at any size, with 0 for unknown."""
    resized_m = cv2.resize(depth_m, (colour.shape[1], colour.shape[0]), interpolation=cv2.INTER_NEAREST)
    height, width = resized_m.shape
    # The nearest part is the 5th percentile of the central region, so that a few outliers do not set it.
    central_depths_m = resized_m[height // 4 : height - height // 4, width // 4 : width - width // 4]
    valid_depths_m = np.sort(central_depths_m[central_depths_m > 0])
    nearest_m = valid_depths_m[len(valid_depths_m) // 20] if len(valid_depths_m) else 0
    relative_depth = np.clip((resized_m - nearest_m) / DEPTH_STEP_M + 1.5, 1, 255).astype(np.uint8) * (resized_m > 0)
    return np.dstack([colour, relative_depth])


def compute_foreground_mask(crop: ImageArray) -> BoolArray:
    """Return which pixels of a four-channel `crop` are near enough to belong to the person."""
    relative_depth = crop[..., 3]
    mask: BoolArray = (relative_depth > 0) & (relative_depth <= _MAX_FOREGROUND_DEPTH_M / DEPTH_STEP_M)
    return mask


def concatenate_rgb_and_jet(crop: ImageArray) -> ImageArray:
    """Return an RGB image twice as wide as `crop`: its colour, then its JET-coded depth. Unknown depth is black."""
    jet = cv2.applyColorMap(np.ascontiguousarray(crop[..., 3]), cv2.COLORMAP_JET)[..., ::-1]
    return np.hstack([crop[..., :3], jet * (crop[..., 3:] > 0)])
