"""Maps between a source's stored pixels, which users see in lines and boxes, and the square pixels of perception."""

from __future__ import annotations

from dataclasses import replace
from typing import Sequence

from edge_reid.perception.crossing_detector import TrackedPerson
from edge_reid.perception.line import Line
from edge_reid.sources.base import Source
from edge_reid.sources.frame import Frame, Region, StretchedFrame


class SquarePixelFrame(StretchedFrame):
    """A frame in square pixels, whose `parent` is the source's frame."""


class SquarePixelMapping:
    """Enlarges one axis of `source` so that its pixels are square. If they already are, it changes nothing."""

    def __init__(self, source: Source) -> None:
        ratio = source.pixel_aspect_ratio
        self.area = Region(0, 0, round(source.width * max(ratio, 1)), round(source.height / min(ratio, 1)))
        self._scale_x = self.area.width / source.width
        self._scale_y = self.area.height / source.height
        self._is_identity = ratio == 1

    def stretch_frame(self, frame: Frame) -> Frame:
        """Return a source's `frame` in square pixels."""
        return frame if self._is_identity else SquarePixelFrame(frame, (self.area.width, self.area.height))

    def stretch_line(self, line: Line) -> Line:
        """Return `line`, which is in stored pixels, in square pixels."""
        return Line(line.x1 * self._scale_x, line.y1 * self._scale_y, line.x2 * self._scale_x, line.y2 * self._scale_y)

    def restore_boxes(self, people: Sequence[TrackedPerson]) -> Sequence[TrackedPerson]:
        """Return `people`, whose boxes are in square pixels, with boxes in stored pixels."""
        return people if self._is_identity else [self._restore_box(person) for person in people]

    def _restore_box(self, person: TrackedPerson) -> TrackedPerson:
        left, top, right, bottom = person.box
        box = left / self._scale_x, top / self._scale_y, right / self._scale_x, bottom / self._scale_y
        return replace(person, box=box)
