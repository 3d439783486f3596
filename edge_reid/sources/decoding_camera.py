"""The base class of live cameras whose video FFmpeg decodes."""

from __future__ import annotations

import functools
import itertools
import time
from abc import abstractmethod
from contextlib import closing
from typing import Callable, Generator, Iterator, NamedTuple, Optional

import av

from edge_reid.errors import CameraUnavailableError, EdgeReidError, OpenCancelledError
from edge_reid.sources.decoding.pyav import wrap_video_frame
from edge_reid.sources.decoding.status import SOFTWARE_DECODER_STATUS, DecoderStatus
from edge_reid.sources.live_source import CaptureEvent, LiveSource
from edge_reid.sources.network.connection import StreamError

_FIRST_FRAME_TIMEOUT_S = 60.0  # a camera that saves bandwidth can send key frames half a minute apart
_CANCEL_POLL_INTERVAL_S = 0.2
_MAX_DECLARED_FPS = 240
_RATE_WINDOW_S = 0.5
_RATE_WINDOW_LENGTH = 8
_MAX_MEASURED_FPS = 60


class Arrival(NamedTuple):
    """A decoded frame or, without `video_frame`, any other data from the camera."""

    video_frame: Optional[av.VideoFrame]
    received_at: float  # when its encoded data arrived, by the monotonic clock


class DecodingCamera(LiveSource):
    """A camera whose first frame sets its size. Later frames are scaled to that size, so that the line stays valid.

    While the constructor waits for that frame, it polls `should_cancel`, and raises OpenCancelledError if that is true.
    """

    _declared_fps = 0.0  # if the stream declares no plausible rate, the rate is measured
    _decoder_status = SOFTWARE_DECODER_STATUS

    def __init__(self, reconnect_timeout_s: float, should_cancel: Callable[[], bool] | None) -> None:
        self._should_cancel = should_cancel
        super().__init__(reconnect_timeout_s)

    def get_decoder_status(self) -> DecoderStatus:
        return self._decoder_status

    @abstractmethod
    def _read_stream(self) -> Generator[Arrival, None, None]:
        """Open the stream and yield until it ends. Raise StreamError if it fails."""

    def _connect(self) -> Generator[CaptureEvent, None, None]:
        with closing(self._read_stream()) as arrivals:
            first_arrivals = self._start_stream(arrivals)
            yield CaptureEvent(None, None, first_arrivals[0].received_at)
            deadline = time.monotonic() + _FIRST_FRAME_TIMEOUT_S
            try:
                for video_frame, received_at in itertools.chain(_drain_list(first_arrivals), arrivals):
                    if video_frame is not None:
                        deadline = received_at + _FIRST_FRAME_TIMEOUT_S
                        yield self._build_frame_event(video_frame, received_at)
                    elif received_at < deadline:
                        yield CaptureEvent(None, None)
                    else:
                        return
            except StreamError:
                return

    def _start_stream(self, arrivals: Iterator[Arrival]) -> list[Arrival]:
        """Return the first arrivals. On the first connection they are frames, which set the size and `fps`."""
        try:
            if self.started_at is None:
                return self._read_first_frames(arrivals)
            return [next(arrivals)]
        except StopIteration:
            reason = "it sends no video"
        except StreamError as error:
            reason = str(error)
        # Outside the handlers, so that the exception has no context: FFmpeg's errors contain the URL.
        raise CameraUnavailableError(f"cannot open camera {self.name}: {reason}")

    def _read_first_frames(self, arrivals: Iterator[Arrival]) -> list[Arrival]:
        video_frame, first_received_at = self._wait_for_frame(arrivals)
        try:
            self._set_size(video_frame.width, video_frame.height)
        except EdgeReidError as error:
            raise StreamError(str(error)) from None
        first_frames = [Arrival(video_frame, first_received_at)]
        if 0 < self._declared_fps <= _MAX_DECLARED_FPS:
            self.fps = self._declared_fps
            return first_frames
        duration_s = 0.0
        while duration_s < _RATE_WINDOW_S and len(first_frames) < _RATE_WINDOW_LENGTH:
            first_frames.append(Arrival(*self._wait_for_frame(arrivals)))
            duration_s = first_frames[-1].received_at - first_received_at
        self.fps = 1 / max(duration_s / (len(first_frames) - 1), 1 / _MAX_MEASURED_FPS)
        return first_frames

    def _wait_for_frame(self, arrivals: Iterator[Arrival]) -> tuple[av.VideoFrame, float]:
        next_poll_at = time.monotonic()
        deadline = next_poll_at + _FIRST_FRAME_TIMEOUT_S
        for video_frame, received_at in arrivals:
            if video_frame is not None:
                return video_frame, received_at
            if received_at > deadline:
                raise StreamError(
                    f"it sent no key frame in {_FIRST_FRAME_TIMEOUT_S:g} s: shorten its key frame interval"
                )
            if self._should_cancel and time.monotonic() >= next_poll_at:
                if self._should_cancel():
                    raise OpenCancelledError(f"opening camera {self.name} was cancelled")
                next_poll_at = time.monotonic() + _CANCEL_POLL_INTERVAL_S
        raise StreamError("its stream ended without a decodable frame")

    def _build_frame_event(self, video_frame: av.VideoFrame, received_at: float) -> CaptureEvent:
        make_frame = functools.partial(wrap_video_frame, video_frame, size=(self.width, self.height), quarter_turns=0)
        timestamp_s = None if video_frame.pts is None else video_frame.time
        return CaptureEvent(timestamp_s, make_frame, received_at)


def _drain_list(arrivals: list[Arrival]) -> Iterator[Arrival]:
    """Yield and remove each element, so that its frame is not kept for the life of the connection."""
    while arrivals:
        yield arrivals.pop(0)
