"""Reads the packets of a video file, and determines whether its timestamps and its frame rate are usable."""

from __future__ import annotations

from collections import deque
from typing import Any, Iterator

import av

from edge_reid.sources.base import MAX_FPS

RAW_BITSTREAM_FORMATS = ("h264", "hevc", "mjpeg")
_MAX_DECLARED_FPS = 240  # a higher rate is the inverse of a time base
_MAX_PROBE_PACKETS = 250  # more than a recorder receives in one burst when it connects
_MAX_PROBE_BYTES = 64e6
_MIN_PROBE_STEPS = 3  # one outlier makes two steps


class Demuxer:
    """The packets of an open PyAV `container` that has a video stream. Attributes describe its first video stream."""

    def __init__(self, container: Any) -> None:
        self._container = container
        self._stream = container.streams.video[0]
        self.duration_s = 0.0  # the latest end time of the packets so far, including audio
        self.has_failed = False
        self._packets = self._read_packets()
        self._probed_packets: deque[av.Packet[Any]] = deque()
        self.has_timestamps = container.format.name not in RAW_BITSTREAM_FORMATS and self._probe_timestamps()

    @property
    def declared_fps(self) -> float | None:
        """The frame rate that the bitstream or the container states, or None if neither states a plausible one."""
        format_name = self._container.format.name
        if format_name == "mjpeg" or self._stream.codec_context is None:
            return None
        rates = [self._stream.codec_context.framerate]
        if format_name not in RAW_BITSTREAM_FORMATS:  # for those, FFmpeg reports a default
            rates.insert(0, self._stream.average_rate)
        return next((float(rate) for rate in rates if rate and 1 <= rate <= _MAX_DECLARED_FPS), None)

    @property
    def is_frame_rate_missing(self) -> bool:
        """Whether the file has neither usable timestamps nor a frame rate."""
        return not self.has_timestamps and self.declared_fps is None

    @property
    def audio_start_s(self) -> float | None:
        """The first timestamp of the audio, or None if there is none."""
        streams = [stream for stream in self._container.streams.audio if stream.start_time is not None]
        return min((stream.start_time * float(stream.time_base or 0) for stream in streams), default=None)

    def iter_packets(self) -> Iterator[av.Packet[Any]]:
        """Yield the packets of every stream, up to the end or the first error, which sets `has_failed`."""
        while self._probed_packets:
            yield self._probed_packets.popleft()
        yield from self._packets

    def _read_packets(self) -> Iterator[av.Packet[Any]]:
        time_bases_s = {stream.index: float(stream.time_base or 0) for stream in self._container.streams}
        try:
            for packet in self._container.demux():
                timestamp = packet.dts if packet.pts is None else packet.pts
                if timestamp is not None:
                    end_s = (timestamp + (packet.duration or 0)) * time_bases_s.get(packet.stream_index, 0)
                    self.duration_s = max(self.duration_s, end_s)
                yield packet
        except av.FFmpegError:
            self.has_failed = True
        except IndexError:  # PyAV raises it at the end of a file that has a stream which its header does not list
            pass

    def _probe_timestamps(self) -> bool:
        """Return False if the first timestamps are constant, or advance only by the ticks that a muxer adds."""
        min_step = 1 / MAX_FPS / float(self._stream.time_base or 1)
        timestamps: list[int] = []
        step_count = 0
        byte_count = 0
        for packet in self._packets:
            self._probed_packets.append(packet)
            byte_count += packet.size
            if packet.stream is self._stream and packet.size:
                timestamp = packet.dts if packet.pts is None else packet.pts
                if timestamp is None:
                    return True  # the decoder may still supply timestamps
                step_count += bool(timestamps) and abs(timestamp - timestamps[-1]) > min_step
                timestamps.append(timestamp)
            if step_count >= _MIN_PROBE_STEPS or len(timestamps) >= _MAX_PROBE_PACKETS or byte_count > _MAX_PROBE_BYTES:
                break
        return step_count >= min(_MIN_PROBE_STEPS, len(timestamps) - 1)
