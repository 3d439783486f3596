"""Reads Motion JPEG over HTTP and HTTPS."""

from __future__ import annotations

import http.client
import time
from contextlib import suppress
from typing import Any, Callable, Generator, Iterator

import av

from edge_reid.sources.decoding.pyav import get_pixel_aspect_ratio
from edge_reid.sources.decoding_camera import Arrival, DecodingCamera
from edge_reid.sources.network.connection import NETWORK_ERRORS, StreamError, describe_network_error
from edge_reid.sources.network.http_client import open_http_stream
from edge_reid.utils.urls import parse_url, redact_url

_READ_BYTES = 65536
_MAX_IMAGE_BYTES = 32e6
_STREAM_CONTENT_TYPES = ("multipart/", "video/x-motion-jpeg", "video/x-mjpeg")


class MjpegCamera(DecodingCamera):
    """The camera at the HTTP or HTTPS URL `address`. Its frames have no timestamps, so arrival gives their times.

    Only FFmpeg's JPEG parser and decoder receive the response, so a playlist cannot make it open another URL or a file.
    """

    def __init__(self, address: str, reconnect_timeout_s: float, should_cancel: Callable[[], bool] | None) -> None:
        self.name = redact_url(address)
        self._url = parse_url(address)
        super().__init__(reconnect_timeout_s, should_cancel)

    def _read_stream(self) -> Generator[Arrival, None, None]:
        try:
            with open_http_stream(self._url) as response:
                if not response.headers.get_content_type().startswith(_STREAM_CONTENT_TYPES):
                    raise StreamError("its response is a page, a snapshot or a playlist, not an MJPEG stream")
                codec_context = av.CodecContext.create("mjpeg", "r")
                for arrival in _decode_images(response, codec_context):
                    if self.started_at is None:
                        self.pixel_aspect_ratio = get_pixel_aspect_ratio(codec_context)
                    yield arrival
        except NETWORK_ERRORS as error:
            raise StreamError(describe_network_error(error)) from None


def _decode_images(response: http.client.HTTPResponse, codec_context: Any) -> Iterator[Arrival]:
    """Split the body at JPEG markers, because cameras' multipart boundaries and lengths are often wrong."""
    image_started_at = time.monotonic()
    image_bytes = 0
    while chunk := response.read1(_READ_BYTES):
        received_at = time.monotonic()
        yield Arrival(None, received_at)
        image_bytes += len(chunk)
        if image_bytes > _MAX_IMAGE_BYTES:
            raise StreamError(f"it sent {_MAX_IMAGE_BYTES / 1e6:g} MB without a JPEG image")
        for packet in codec_context.parse(chunk):  # the parser returns an image when the next one starts
            with suppress(av.FFmpegError):  # a damaged image, or the headers before the first image
                for video_frame in codec_context.decode(packet):
                    video_frame.pts = None
                    yield Arrival(video_frame, image_started_at)
            image_started_at = received_at
            image_bytes = 0
