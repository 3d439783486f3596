"""Reads RTSP streams and Video4Linux webcams with PyAV."""

from __future__ import annotations

import errno
import itertools
import ssl
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from typing import Any, Callable, Generator, Iterable, Iterator

import av
import numpy as np

from edge_reid.errors import EdgeReidError
from edge_reid.sources.decoding.decoder import open_decoder
from edge_reid.sources.decoding.pyav import get_nominal_fps, get_pixel_aspect_ratio, open_input
from edge_reid.sources.decoding_camera import Arrival, DecodingCamera
from edge_reid.sources.network.connection import (
    NETWORK_ERRORS,
    TIMEOUT_S,
    StreamError,
    describe_network_error,
    open_socket,
    split_fingerprint,
)
from edge_reid.sources.network.rtsp_client import resolve_rtsp_url
from edge_reid.sources.network.tls_tunnel import open_tunnel
from edge_reid.sources.packet_buffer import PacketBuffer, TimedPacket
from edge_reid.utils.urls import format_url, parse_url, redact_url

_BACKLOG_READ_DURATION_S = 0.2
_MAX_TRACKED_PACKETS = 64  # more than any decoder buffers
_MAX_SINGLE_THREAD_PIXELS_PER_S = 20e6  # each further decoding thread costs memory and CPU time
_RTSP_OPTIONS = {
    "allowed_media_types": "video",
    "fpsprobesize": "3",
    "analyzeduration": "1000000",  # microseconds; probing must end before the timeout even if the key frame is late
    "buffer_size": "4000000",  # bytes of UDP socket buffer, so that a key frame fits
}
_DOES_FFMPEG_VERIFY_TLS = av.library_versions["libavformat"][0] >= 63
# Errors that another transport cannot avoid.
_CONNECTION_ERRNOS = (errno.ECONNREFUSED, errno.EHOSTUNREACH, errno.ENETUNREACH)
_REQUEST_ERRORS = (av.HTTPUnauthorizedError, av.HTTPNotFoundError)
# A ZED's smallest mode, the only one that USB 2 supports. Another camera's driver selects its nearest mode.
_SIDE_BY_SIDE_OPTIONS = {"video_size": "1344x376", "framerate": "15"}


class _ContainerCamera(DecodingCamera):
    """A camera whose stream FFmpeg demultiplexes."""

    def _decode_packets(self, stream: Any, packets: Iterable[TimedPacket]) -> Iterator[Arrival]:
        """Decode `packets`, each with its arrival time. A frame gets that time, however long a decoder buffers it."""
        self._declared_fps = get_nominal_fps(stream)
        arrival_times: dict[int | None, float] = {}  # by pts
        needs_key_frame = stream.codec_context.name == "hevc"  # FFmpeg 6 decodes earlier frames against grey
        with suppress(av.FFmpegError), closing(open_decoder(stream, self.name)) as decoder:
            for packet, received_at in packets:
                yield Arrival(None, received_at)
                needs_key_frame = needs_key_frame and not packet.is_keyframe
                if needs_key_frame:
                    continue
                arrival_times[packet.pts] = received_at
                if len(arrival_times) > _MAX_TRACKED_PACKETS:
                    del arrival_times[next(iter(arrival_times))]
                with suppress(av.FFmpegError):  # decoding recovers at the next key frame
                    for video_frame in decoder.decode_packet(packet):
                        self._decoder_status = decoder.status
                        if self.started_at is None:  # the ratio is known only once the parameter sets have arrived
                            self.pixel_aspect_ratio = get_pixel_aspect_ratio(stream)
                        yield Arrival(video_frame, arrival_times.pop(video_frame.pts, received_at))


class PacketCamera(_ContainerCamera):
    """A camera that sends compressed video. While the consumer is behind, its frames wait as packets."""

    _buffers_packets = True

    def _buffer_and_decode(self, stream: Any, packets: Iterable[TimedPacket]) -> Generator[Arrival, None, None]:
        """As `_decode_packets`, but `packets` is read on another thread, which has ended when this returns."""
        codec_context = stream.codec_context
        if 0 < codec_context.width * codec_context.height * get_nominal_fps(stream) <= _MAX_SINGLE_THREAD_PIXELS_PER_S:
            codec_context.thread_count = 1
        with closing(PacketBuffer(packets, self._count_dropped_frames)) as packet_buffer:
            yield from self._decode_packets(stream, packet_buffer)

    def _count_dropped_frames(self, frame_count: int) -> None:
        self.dropped_frame_count += frame_count


class RtspCamera(PacketCamera):
    """The camera at the RTSP URL `address`, over TCP or, if that gives no data, over UDP."""

    def __init__(self, address: str, reconnect_timeout_s: float, should_cancel: Callable[[], bool] | None) -> None:
        self.name = redact_url(address)
        self._url, self._fingerprint = split_fingerprint(parse_url(address))
        super().__init__(reconnect_timeout_s, should_cancel)

    def _read_stream(self) -> Generator[Arrival, None, None]:
        with ExitStack() as resources:
            try:
                url = resolve_rtsp_url(self._url, self._fingerprint)
                transports = ("tcp",) if url.scheme == "rtsps" else ("tcp", "udp")  # UDP would not be encrypted
                if url.scheme == "rtsps" and (self._fingerprint or not _DOES_FFMPEG_VERIFY_TLS):
                    port = resources.enter_context(open_tunnel(open_socket(url, self._fingerprint)))
                    url = replace(url, scheme="rtsp", host="127.0.0.1", port=port)
            except NETWORK_ERRORS as error:
                raise StreamError(describe_network_error(error)) from None
            yield from self._read_url(format_url(url), transports)

    def _read_url(self, address: str, transports: Iterable[str]) -> Generator[Arrival, None, None]:
        options = dict(_RTSP_OPTIONS)
        if address.startswith("rtsps:") and (ca_file := ssl.get_default_verify_paths().cafile):
            options["ca_file"] = ca_file  # FFmpeg ignores SSL_CERT_FILE
        reasons = []
        for transport in transports:
            opened_at = time.monotonic()
            try:
                container = open_input(address, {**options, "rtsp_transport": transport}, "rtsp", TIMEOUT_S)
            except av.FFmpegError as error:
                reasons.append(_describe_ffmpeg_error(error))
                if error.errno in _CONNECTION_ERRNOS or isinstance(error, _REQUEST_ERRORS):
                    break
                continue
            with container:
                stream = _get_video_stream(container)
                packets = container.demux(stream)
                if backlog := _read_backlog(packets, opened_at):
                    yield from self._buffer_and_decode(stream, itertools.chain(backlog, _add_arrival_times(packets)))
                    return
            reasons.append("it sends no data")
        raise StreamError("; over UDP, ".join(dict.fromkeys(reasons)))


class Webcam(_ContainerCamera):
    """The Video4Linux camera at `device_path`. `side_by_side` selects its stereo mode."""

    def __init__(
        self, device_path: str, reconnect_timeout_s: float, side_by_side: bool, should_cancel: Callable[[], bool] | None
    ) -> None:
        self.name = device_path
        self._options = _SIDE_BY_SIDE_OPTIONS if side_by_side else {}
        super().__init__(reconnect_timeout_s, should_cancel)

    def _read_stream(self) -> Generator[Arrival, None, None]:
        try:
            container = open_input(self.name, self._options, "v4l2", TIMEOUT_S)
        except av.FFmpegError as error:
            raise StreamError(_describe_ffmpeg_error(error)) from None
        except ValueError:
            raise EdgeReidError(f"cannot open camera {self.name}: webcams require Linux (Video4Linux)") from None
        with container:
            stream = _get_video_stream(container)
            yield from self._decode_packets(stream, _add_arrival_times(container.demux(stream)))


def _describe_ffmpeg_error(error: av.FFmpegError) -> str:
    """Return the reason for `error`, whose full message contains the URL."""
    return f"timed out after {TIMEOUT_S:g} s" if isinstance(error, av.ExitError) else str(error.strerror)


def _get_video_stream(container: Any) -> Any:
    if not container.streams.video or container.streams.video[0].codec_context is None:
        raise StreamError("it sends no video that FFmpeg can decode")
    return container.streams.video[0]


def _add_arrival_times(packets: Iterator[Any]) -> Iterator[TimedPacket]:
    return ((packet, time.monotonic()) for packet in packets)


def _read_backlog(packets: Iterator[Any], opened_at: float) -> list[TimedPacket]:
    """Return the packets received so far, each with its estimated arrival time on the monotonic clock.

    FFmpeg buffers about eight packets while it probes a stream, and then returns them all at once.
    """
    backlog = []
    deadline = time.monotonic() + _BACKLOG_READ_DURATION_S
    with suppress(av.FFmpegError):
        for packet in packets:
            backlog.append(packet)
            if time.monotonic() > deadline:
                break
    if not any(packet.size for packet in backlog):
        return []
    timestamps_s = sorted(float(packet.pts * packet.time_base) for packet in backlog if packet.pts is not None)
    steps_s = np.diff(timestamps_s)
    duration_s = float(np.median(steps_s)) * (len(backlog) - 1) if len(steps_s) else 0.0  # ignores a wrong timestamp
    now = time.monotonic()
    arrival_times = np.linspace(max(now - duration_s, opened_at), now, len(backlog))
    return list(zip(backlog, arrival_times.tolist()))
