"""Draws a pipeline's tracks, counting lines and counts on its frames."""

from __future__ import annotations

import colorsys
from typing import Sequence, Tuple

import cv2
import numpy as np

from edge_reid.perception.crossing_detector import TrackedPerson
from edge_reid.perception.line import Line
from edge_reid.pipeline.camera import Pipeline
from edge_reid.utils.array_types import ImageArray

_Rgb = Tuple[int, int, int]

_YELLOW = (255, 220, 0)
_WHITE = (255, 255, 255)
_BLACK = (0, 0, 0)
_TRAIL_DURATION_S = 4.0
_REFERENCE_SIZE_PX = 400  # the shorter side of a frame that is drawn at scale 1
_ARROW_LENGTH_PX = 36
_HUE_STEP = 0.618  # the golden ratio's fraction, which keeps consecutive tracks' hues far apart


class Overlay:
    """Annotates successive frames of `pipeline`, with a trail behind each track."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._scale = max(1, round(min(pipeline.source.width, pipeline.source.height) / _REFERENCE_SIZE_PX))
        self._thickness_px = self._scale + 1
        self._trails: dict[int, list[tuple[float, float, float]]] = {}  # (time_s, x, y) of box centres, by track id

    def draw(self, image: ImageArray, people: Sequence[TrackedPerson], time_s: float) -> None:
        """Draw in place on `image`, the RGB frame at `time_s` in the source's resolution."""
        self._update_trails(people, time_s)
        for track_id, trail in self._trails.items():
            points = np.array(trail)[:, 1:].astype(np.int32)
            cv2.polylines(image, [points], False, _get_track_colour(track_id), self._thickness_px, cv2.LINE_AA)
        for person in people:
            left, top, right, bottom = map(round, person.box)
            colour = _get_track_colour(person.track)
            cv2.rectangle(image, (left, top), (right, bottom), colour, self._thickness_px)
            self._draw_label(image, str(person.track), left, top, colour)
        for line_name, line in self._pipeline.lines.items():
            self._draw_line(image, line, line_name)
        self._draw_counts(image)

    def _draw_counts(self, image: ImageArray) -> None:
        """Draw one row of counts per line, from the top left corner down."""
        line_counts = self._pipeline.get_line_counts()
        relative_size = 1.6 if len(line_counts) == 1 else 1
        label_height = 0
        for row_index, (line_name, counts) in enumerate(line_counts.items(), 1):
            text = f"{line_name or ''}   in {counts['in']}   out {counts['out']}".lstrip()
            label_height = self._draw_label(image, text, 0, row_index * label_height, _WHITE, relative_size)

    def _update_trails(self, people: Sequence[TrackedPerson], time_s: float) -> None:
        for person in people:
            left, top, right, bottom = person.box
            self._trails.setdefault(person.track, []).append((time_s, (left + right) / 2, (top + bottom) / 2))
        cutoff_s = time_s - _TRAIL_DURATION_S
        for track_id, trail in list(self._trails.items()):
            trail[:] = [point for point in trail if point[0] > cutoff_s]
            if not trail:
                del self._trails[track_id]

    def _draw_line(self, image: ImageArray, line: Line, line_name: str | None) -> None:
        """Draw `line`, with its name, and an arrow from its midpoint in the `in` direction."""
        start = round(line.x1), round(line.y1)
        end = round(line.x2), round(line.y2)
        cv2.line(image, start, end, _YELLOW, self._thickness_px, cv2.LINE_AA)
        middle_x = (line.x1 + line.x2) / 2
        middle_y = (line.y1 + line.y2) / 2
        length_ratio = _ARROW_LENGTH_PX * self._scale / line.length
        tip_x = round(middle_x + (line.y2 - line.y1) * length_ratio)
        tip_y = round(middle_y - (line.x2 - line.x1) * length_ratio)
        tail = round(middle_x), round(middle_y)
        cv2.arrowedLine(image, tail, (tip_x, tip_y), _YELLOW, self._thickness_px, cv2.LINE_AA, tipLength=0.35)
        self._draw_label(image, "in", tip_x + 8 * self._scale, tip_y + 8 * self._scale, _YELLOW)
        if line_name:
            self._draw_label(
                image, line_name, round((line.x1 + 3 * line.x2) / 4), round((line.y1 + 3 * line.y2) / 4), _YELLOW
            )

    def _draw_label(
        self, image: ImageArray, text: str, left: int, bottom: int, background: _Rgb, relative_size: float = 1
    ) -> int:
        """Draw black `text` on `background`, moved if it would extend outside the image. Return its height."""
        font = cv2.FONT_HERSHEY_SIMPLEX
        font_scale = 0.45 * self._scale * relative_size
        padding = 3 * self._scale
        (text_width, text_height), _ = cv2.getTextSize(text, font, font_scale, self._scale)
        width = text_width + 2 * padding
        height = text_height + 2 * padding
        bottom = max(bottom, height)
        left = max(0, min(left, image.shape[1] - width))
        cv2.rectangle(image, (left, bottom - height), (left + width, bottom), background, cv2.FILLED)
        cv2.putText(image, text, (left + padding, bottom - padding), font, font_scale, _BLACK, self._scale, cv2.LINE_AA)
        return height


def _get_track_colour(track_id: int) -> _Rgb:
    red, green, blue = (round(255 * channel) for channel in colorsys.hsv_to_rgb(track_id * _HUE_STEP % 1, 0.6, 1))
    return red, green, blue
