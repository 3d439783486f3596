"""The Local Maximal Occurrence descriptor (Liao, Hu, Zhu and Li, 2015), and its foreground-weighted variant."""

import functools

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edge_reid.models.processing import l2_normalise
from edge_reid.utils.array_types import BoolArray, FloatArray, ImageArray, IntArray

_IMAGE_SIZE = (48, 128)
_WINDOW_PX = 10
_STRIDE_PX = 5
_SCALE_COUNT = 3
_HSV_LEVEL_COUNT = 8  # per channel
_SILTP_PATTERN_COUNT = 81
_SILTP_RADII_PX = (3, 5)
_SILTP_TOLERANCE = 0.3
_RETINEX_SIGMAS_PX = (5, 20)
_RETINEX_RANGE_STDS = 2.5


def compute_lomo(crop: ImageArray, mask: BoolArray | None = None) -> FloatArray:
    """Return the 26,960-dimensional descriptor of an RGB crop.

    With a foreground `mask`, append a second descriptor in which each window is weighted by its foreground fraction.
    """
    rgb = cv2.resize(crop[..., :3], _IMAGE_SIZE, interpolation=cv2.INTER_AREA)
    hsv = cv2.cvtColor(_apply_retinex(rgb), cv2.COLOR_RGB2HSV_FULL)
    hsv_levels = (hsv // (256 // _HSV_LEVEL_COUNT)).astype(np.float32)
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY).astype(np.float32)
    foreground = None if mask is None else cv2.resize(mask.astype(np.float32), _IMAGE_SIZE)
    maxima_by_scale = []
    for _ in range(_SCALE_COUNT):
        hsv_codes = (hsv_levels @ np.array([_HSV_LEVEL_COUNT**2, _HSV_LEVEL_COUNT, 1], np.float32)).astype(np.intp)
        histograms = [_compute_window_histograms(hsv_codes, _HSV_LEVEL_COUNT**3)]
        for radius_px in _SILTP_RADII_PX:
            histograms.append(_compute_window_histograms(_compute_siltp(grey, radius_px), _SILTP_PATTERN_COUNT))
        row_maxima = [histogram.max(1) for histogram in histograms]
        if foreground is not None:
            window_weights = foreground.ravel()[_get_window_indices(*foreground.shape)].mean(2, keepdims=True)
            row_maxima += [(histogram.astype(np.float32) * window_weights).max(1) for histogram in histograms]
            foreground = _halve_resolution(foreground)
        maxima_by_scale.append(row_maxima)
        hsv_levels = np.floor(_halve_resolution(hsv_levels))
        grey = _halve_resolution(grey)
    blocks = [np.log1p(np.concatenate(maxima, dtype=np.float32).ravel()) for maxima in zip(*maxima_by_scale)]
    return np.concatenate([l2_normalise(block) for block in blocks])


def _halve_resolution(image: ImageArray) -> ImageArray:
    return cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def _apply_retinex(rgb: ImageArray) -> ImageArray:
    """Normalise the illumination by two-scale Retinex, with one gain and offset for all three channels."""
    intensities = rgb.astype(np.float32) + 1
    # Blurring at a quarter of the resolution takes a tenth of the time.
    downscaled = cv2.resize(intensities, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)
    narrow_blur, wide_blur = (cv2.GaussianBlur(downscaled, (0, 0), sigma / 4) for sigma in _RETINEX_SIGMAS_PX)
    log_ratios = np.log(intensities) - cv2.resize(np.log(narrow_blur * wide_blur) / 2, _IMAGE_SIZE)
    gain = 128 / (_RETINEX_RANGE_STDS * log_ratios.std() + 1e-3)
    stretched: ImageArray = np.clip(128 + (log_ratios - log_ratios.mean()) * gain, 0, 255)
    return stretched.astype(np.uint8)


def _compute_siltp(grey: FloatArray, radius_px: int) -> IntArray:
    """Return each pixel's scale-invariant local ternary pattern: a base-3 digit for each of four neighbours."""
    height, width = grey.shape
    padded = cv2.copyMakeBorder(grey, radius_px, radius_px, radius_px, radius_px, cv2.BORDER_REPLICATE)
    lower_bounds = (1 - _SILTP_TOLERANCE) * grey
    upper_bounds = (1 + _SILTP_TOLERANCE) * grey
    codes = np.zeros(grey.shape, np.uint8)
    for row_step, column_step in (2, 1), (1, 0), (0, 1), (1, 2):
        neighbours = padded[row_step * radius_px :, column_step * radius_px :][:height, :width]
        codes = 3 * codes + (neighbours < lower_bounds) + 2 * (neighbours > upper_bounds).view(np.uint8)
    return codes


@functools.lru_cache(_SCALE_COUNT)
def _get_window_indices(height: int, width: int) -> IntArray:
    """Return each sliding window's indices into the flattened image, as [row_count, column_count, pixel_count]."""
    indices = sliding_window_view(np.arange(height * width).reshape(height, width), (_WINDOW_PX, _WINDOW_PX))
    indices = indices[::_STRIDE_PX, ::_STRIDE_PX]
    return indices.reshape(*indices.shape[:2], -1)


def _compute_window_histograms(codes: IntArray, bin_count: int) -> IntArray:
    """Return the histogram of `codes` in each sliding window, as [row_count, column_count, bin_count]."""
    window_indices = _get_window_indices(*codes.shape)
    row_count, column_count = window_indices.shape[:2]
    window_count = row_count * column_count
    bin_offsets = bin_count * np.arange(window_count).reshape(row_count, column_count, 1)
    counts = np.bincount((codes.take(window_indices) + bin_offsets).ravel(), minlength=window_count * bin_count)
    return counts.reshape(row_count, column_count, bin_count)
