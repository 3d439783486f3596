"""Encodes images into a video file with PyAV."""

from __future__ import annotations

from fractions import Fraction
from pathlib import Path
from typing import Any, Mapping

import av
import numpy as np

from edge_reid.utils.array_types import ImageArray

_MAX_RATE_DENOMINATOR = 1001  # represents NTSC rates such as 30000/1001 exactly
_MAX_ASPECT_DENOMINATOR = 255


class StreamEncoder:
    """Encodes the images of one video stream into an open container."""

    def __init__(self, container: Any, stream: Any, time_base: Fraction, image_format: str) -> None:
        self._container = container
        self._stream = stream
        self._time_base = time_base
        self._image_format = image_format
        self._last_pts = -1
        self._has_size = False
        stream.codec_context.time_base = time_base

    @property
    def size(self) -> tuple[int, int]:
        """Width and height of the encoded frames, in pixels."""
        return self._stream.codec_context.width, self._stream.codec_context.height

    def set_size(self, width: int, height: int) -> None:
        """Set the frame size. By default it is the size of the first image."""
        self._stream.codec_context.width = width
        self._stream.codec_context.height = height
        self._has_size = True

    def write(self, image: ImageArray, time_s: float | None = None) -> None:
        """Encode `image` at `time_s`, and at least one time-base unit after the previous image."""
        if not self._has_size:
            self.set_size(image.shape[1], image.shape[0])
        pts = self._last_pts + 1
        if time_s is not None:
            pts = max(round(time_s / self._time_base), pts)
        frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), self._image_format)
        frame.pts = pts
        frame.time_base = self._time_base
        self._last_pts = pts
        self._container.mux(self._stream.encode(frame))

    def flush(self) -> None:
        """Write the frames that the encoder still buffers."""
        self._container.mux(self._stream.encode(None))


class VideoWriter:
    """Writes RGB images to a video file, by default as H.264. The suffix of `path` selects the container format.

    `fps` is the nominal rate. `size` (width, height) is rounded down to even numbers, as 4:2:0 chroma requires, and
    defaults to the size of the first image. `time_base` is the timestamp unit in seconds, by default `1 / fps`.
    """

    def __init__(
        self,
        path: Path,
        fps: float,
        encoder_options: Mapping[str, str],
        *,
        size: tuple[int, int] | None = None,
        time_base: Fraction | None = None,
        codec: str = "libx264",
        container_options: Mapping[str, str] | None = None,
    ) -> None:
        self._rate = Fraction(fps).limit_denominator(_MAX_RATE_DENOMINATOR)
        self._time_base = time_base or 1 / self._rate
        self._container: Any = av.open(f"file:{path}", "w", options=dict(container_options or {}))
        stream = self._container.add_stream(codec, self._rate, options=dict(encoder_options))
        self._main_encoder = StreamEncoder(self._container, stream, self._time_base, "rgb24")
        self._encoders = [self._main_encoder]
        if size:
            self._main_encoder.set_size(size[0] & ~1, size[1] & ~1)

    @property
    def size(self) -> tuple[int, int]:
        """Width and height that `write` expects, in pixels."""
        return self._main_encoder.size

    def add_stream(
        self, codec: str, encoder_options: Mapping[str, str], size: tuple[int, int], pixel_format: str
    ) -> StreamEncoder:
        """Add another video stream, whose images are given and stored in `pixel_format`. Call before `write`."""
        stream = self._container.add_stream(codec, self._rate, options=dict(encoder_options))
        stream.codec_context.pix_fmt = pixel_format
        encoder = StreamEncoder(self._container, stream, self._time_base, pixel_format)
        encoder.set_size(*size)
        self._encoders.append(encoder)
        return encoder

    def set_pixel_aspect_ratio(self, ratio: float) -> None:
        """Declare a pixel's displayed width over its height. Call before `write` and `write_header`."""
        sample_aspect_ratio = Fraction(ratio).limit_denominator(_MAX_ASPECT_DENOMINATOR)
        self._container.streams.video[0].codec_context.sample_aspect_ratio = sample_aspect_ratio

    def set_tag(self, name: str, value: str) -> None:
        """Set a metadata tag of the container. Call before `write`."""
        self._container.metadata[name] = value

    def write_header(self) -> None:
        """Create the file now, so that an unwritable path fails before the first image. Requires `size`."""
        self._container.start_encoding()

    def write(self, image: ImageArray, time_s: float | None = None) -> None:
        """Encode an RGB `image` [height, width, 3] at `time_s`, or one time-base unit after the previous image."""
        self._main_encoder.write(image, time_s)

    def close(self) -> None:
        """Flush the encoders and close the file."""
        try:
            for encoder in self._encoders:
                encoder.flush()
        finally:
            self._container.close()

    def __enter__(self) -> VideoWriter:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *error_details: object) -> None:
        if error_type is None:
            self.close()
        else:
            self._container.close()  # flushing a failed encoder would raise again, and hide the first error
