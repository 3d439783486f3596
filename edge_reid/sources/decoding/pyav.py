"""Opens PyAV inputs and wraps their decoded frames as Frames, for both files and live streams."""

from __future__ import annotations

import functools
from typing import Any

import av
import numpy as np
from av.container import InputContainer

from edge_reid.sources.frame import BgrFrame, Frame, StretchedFrame, YuvFrame
from edge_reid.utils.array_types import FloatArray, ImageArray

_PLANAR_YUV_FORMATS = {"yuv420p", "yuv422p", "yuv444p", "yuvj420p", "yuvj422p", "yuvj444p"}
_AVCOL_RANGE_JPEG = 2  # FFmpeg's code for full-range values
_DEFAULT_FPS = 25
_MIN_PIXEL_ELONGATION = 1.02  # scalers' rounding leaves smaller ones, which do not affect detection
_MAX_PIXEL_ELONGATION = 4.0  # a larger one is a damaged header

# The weights of red and blue in luma. Keys are FFmpeg's AVColorSpace codes.
_BT601_LUMA_WEIGHTS = (0.299, 0.114)
_LUMA_WEIGHTS = {
    1: (0.2126, 0.0722),  # BT.709
    9: (0.2627, 0.0593),  # BT.2020
}

# Before version 19, PyAV rejects a video or a camera whose title is not UTF-8.
_METADATA_OPTIONS: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}


def open_input(
    address: str, options: dict[str, str], input_format: str | None = None, timeout_s: float | None = None
) -> InputContainer:
    """Open a file, stream or device with FFmpeg's `options`. By default FFmpeg detects `input_format`."""
    container: InputContainer = av.open(
        address, format=input_format, options=dict(options), timeout=timeout_s, **_METADATA_OPTIONS
    )
    return container


def get_quarter_turns(stream: Any, video_frame: av.VideoFrame) -> int:
    """Return the number of 90-degree anticlockwise rotations that the display matrix requests, as phones set it."""
    # PyAV 12, the last version for Python 3.8, stores the angle on the stream.
    degrees = video_frame.rotation if hasattr(video_frame, "rotation") else stream.side_data.get("DISPLAYMATRIX", 0)
    return round(degrees / 90) % 4


def get_pixel_aspect_ratio(stream: Any, quarter_turns: int = 0) -> float:
    """Return the displayed width over height of a pixel of `stream`, after `quarter_turns` of rotation.

    `stream` is a PyAV video stream, or a codec context that has decoded a frame.
    """
    codec_context = getattr(stream, "codec_context", stream)
    ratio = float(stream.sample_aspect_ratio or codec_context.sample_aspect_ratio or 1)
    if ratio <= 0 or not _MIN_PIXEL_ELONGATION <= max(ratio, 1 / ratio) <= _MAX_PIXEL_ELONGATION:
        return 1.0
    return 1 / ratio if quarter_turns % 2 else ratio


def get_nominal_fps(stream: Any) -> float:
    """Return the frame rate that `stream` declares, or FFmpeg's estimate."""
    is_raw_bitstream = stream.container.format.name in ("h264", "hevc")  # FFmpeg always reports their average as 25
    average_rate = None if is_raw_bitstream else stream.average_rate
    return float(average_rate or stream.guessed_rate or _DEFAULT_FPS)


def wrap_video_frame(
    video_frame: av.VideoFrame, index: int, time_s: float, size: tuple[int, int], quarter_turns: int
) -> Frame:
    """Return a Frame that shares the decoder's memory, rotated anticlockwise by `quarter_turns`.

    A frame that is not planar YUV, or not of `size` (width, height) before rotation, is converted first. An
    interlaced frame shows only its top field, because a moving person is at another position in the other field.
    """
    if not video_frame.interlaced_frame:
        return _wrap_rows(video_frame, index, time_s, size, quarter_turns, row_step=1)
    top_field = _wrap_rows(video_frame, index, time_s, size, quarter_turns, row_step=2)
    width, height = size
    return StretchedFrame(top_field, (height, width) if quarter_turns % 2 else size)


def _wrap_rows(
    video_frame: av.VideoFrame, index: int, time_s: float, size: tuple[int, int], quarter_turns: int, row_step: int
) -> Frame:
    if video_frame.format.is_rgb:  # PyAV versions disagree on the range that a conversion to YUV produces
        image = video_frame.reformat(*size, "bgr24").to_ndarray()[::row_step]
        return BgrFrame(index, time_s, np.rot90(image, quarter_turns))
    if video_frame.format.name not in _PLANAR_YUV_FORMATS:
        video_frame = video_frame.reformat(*size, "yuv420p")
    elif (video_frame.width, video_frame.height) != size:
        video_frame = video_frame.reformat(*size)
    planes = [get_plane_array(plane)[::row_step] for plane in video_frame.planes]
    if quarter_turns:
        planes = [np.rot90(plane, quarter_turns) for plane in planes]
    is_full_range = video_frame.color_range == _AVCOL_RANGE_JPEG or video_frame.format.name.startswith("yuvj")
    return YuvFrame(index, time_s, planes, _compute_yuv_to_rgb_matrix(int(video_frame.colorspace), is_full_range))


def get_plane_array(plane: Any) -> ImageArray:
    """Return a [height, width] view of an 8-bit PyAV plane, without copying it."""
    return np.ndarray((plane.height, plane.width), np.uint8, plane, strides=(plane.line_size, 1))


@functools.lru_cache(maxsize=None)
def _compute_yuv_to_rgb_matrix(colour_space: int, is_full_range: bool) -> FloatArray:
    """Return the [3, 4] affine transform. OpenCV supports only BT.601, which would shift colours between cameras."""
    red_weight, blue_weight = _LUMA_WEIGHTS.get(colour_space, _BT601_LUMA_WEIGHTS)
    green_weight = 1 - red_weight - blue_weight
    u_gain = 2 * (1 - blue_weight)
    v_gain = 2 * (1 - red_weight)
    matrix = np.array(
        [
            [1, 0, v_gain],
            [1, -u_gain * blue_weight / green_weight, -v_gain * red_weight / green_weight],
            [1, u_gain, 0],
        ]
    )
    black_level = 0
    if not is_full_range:
        matrix *= (255 / 219, 255 / 224, 255 / 224)
        black_level = 16
    return np.column_stack([matrix, -matrix @ (black_level, 128, 128)]).astype(np.float32)
