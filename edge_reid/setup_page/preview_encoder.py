"""Encodes the set-up page's live preview as JPEG images."""

from __future__ import annotations

import math
import threading
import time
from typing import Sequence

import cv2

from edge_reid.perception.crossing_detector import TrackedPerson
from edge_reid.sources.frame import Frame

_MAX_SIDE_PX = 800
_JPEG_QUALITY = 70
_MIN_ENCODE_INTERVAL_S = 0.08  # leaves CPU time for the detector
_DETECTION_HOLD_S = 1.5  # after a frame with people, frames without any are skipped for this long
_BOX_COLOUR_BGR = (255, 199, 83)


class PreviewEncoder:
    """Holds the frame to show. It is thread-safe.

    That is the camera's latest frame, except while people are being detected. Then it is the pipeline's latest frame,
    which is older, so that the bounding boxes match the image.
    """

    def __init__(self) -> None:
        self._latest: tuple[Frame, Sequence[TrackedPerson]] | None = None
        self._last_detection_s = -math.inf
        self._last_encode_s = -math.inf
        self._frame_changed = threading.Condition()

    def submit_frame(self, frame: Frame, people: Sequence[TrackedPerson] = ()) -> None:
        """Offer a frame from the camera, or one from the pipeline with its `people`."""
        with self._frame_changed:
            now_s = time.monotonic()
            if people:
                self._last_detection_s = now_s
                steps_back = self._latest and 0 < self._latest[0].time_s - frame.time_s < _DETECTION_HOLD_S
                should_show = not steps_back
            else:
                should_show = now_s - self._last_detection_s > _DETECTION_HOLD_S
            if should_show:
                self._latest = (frame, people)
                self._frame_changed.notify_all()

    def encode_next_frame(self, timeout_s: float = 3.0) -> bytes | None:
        """Wait for the next frame and return it as a JPEG, or return None after `timeout_s`."""
        time.sleep(max(0.0, self._last_encode_s + _MIN_ENCODE_INTERVAL_S - time.monotonic()))
        with self._frame_changed:
            if not (self._frame_changed.wait(timeout_s) and self._latest):
                return None
            frame, people = self._latest
            self._last_encode_s = time.monotonic()
        return _encode_jpeg(frame, people)


def _encode_jpeg(frame: Frame, people: Sequence[TrackedPerson]) -> bytes:
    area = frame.area
    scale = min(1.0, _MAX_SIDE_PX / max(area.width, area.height))
    size = (math.ceil(area.width * scale), math.ceil(area.height * scale))
    image = cv2.cvtColor(frame.to_rgb(area, size), cv2.COLOR_RGB2BGR)
    thickness = max(2, max(size) // 250)
    for person in people:
        left, top, right, bottom = (round(coordinate * scale) for coordinate in person.box)
        cv2.rectangle(image, (left, top), (right, bottom), _BOX_COLOUR_BGR, thickness)
    return cv2.imencode(".jpg", image, (cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY))[1].tobytes()
