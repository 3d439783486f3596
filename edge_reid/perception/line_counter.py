"""Detects when a track crosses the counting line, with hysteresis."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

from edge_reid.perception.line import Line

# Distances from the line, in box scales.
_CONFIRMATION_DISTANCE = 0.35  # a person who sways or shuffles on the line stays within this
_MIN_SIDE_DISTANCE = 0.1  # enough to determine the side on which a track starts or ends
_MAX_BACKDATING_S = 10.0  # a person who stands on the line is timed at most this long before the confirmation


@dataclass(frozen=True)
class CrossingEvent:
    """The time and direction of a crossing, before it has an embedding."""

    time_s: float
    direction: Literal["in", "out"]


class LineCrossingState:
    """The state of one track relative to the line."""

    def __init__(self, line: Line) -> None:
        self._line = line
        self._confirmed_side = 0  # 1 is the `in` side, -1 the other side, and 0 unknown
        # The latest position.
        self._time_s = math.nan
        self._across_px = math.nan
        self._along_px = math.nan
        self._scaled_distance = 0.0  # `_across_px` in box scales
        # A crossing that is not yet confirmed.
        self._pending_crossing_s = math.inf
        self._is_between_endpoints = False

    def update_position(self, time_s: float, x: float, y: float, box_scale: float) -> CrossingEvent | None:
        """Move the track's centre to (x, y), in pixels, and return the crossing that this confirms, if any.

        A crossing's time is when the centre last passed over the line.
        """
        across_px, along_px = self._line.project_point(x, y)
        scaled_distance = across_px / box_scale
        if not self._confirmed_side:
            if abs(scaled_distance) >= _MIN_SIDE_DISTANCE:
                self._confirmed_side = 1 if scaled_distance > 0 else -1
        elif across_px * self._confirmed_side >= 0:
            self._pending_crossing_s = math.inf
        elif self._pending_crossing_s == math.inf:
            self._interpolate_crossing(time_s, across_px, along_px)
        self._pending_crossing_s = max(self._pending_crossing_s, time_s - _MAX_BACKDATING_S)
        self._time_s = time_s
        self._across_px = across_px
        self._along_px = along_px
        self._scaled_distance = scaled_distance
        return self._confirm_crossing(_CONFIRMATION_DISTANCE)

    def end_track(self) -> CrossingEvent | None:
        """Return the crossing of a track that was lost just past the line, if there is one."""
        return self._confirm_crossing(_MIN_SIDE_DISTANCE)

    @property
    def watermark_s(self) -> float:
        """A lower bound on the time of any crossing that this track has yet to report."""
        return min(self._pending_crossing_s, self._time_s)

    def _interpolate_crossing(self, time_s: float, across_px: float, along_px: float) -> None:
        """Find when and where the step from the previous position to this one intersects the line."""
        step_fraction = self._across_px / (self._across_px - across_px)
        self._pending_crossing_s = self._time_s + step_fraction * (time_s - self._time_s)
        intersection_px = self._along_px + step_fraction * (along_px - self._along_px)
        self._is_between_endpoints = 0 <= intersection_px <= self._line.length

    def _confirm_crossing(self, min_distance: float) -> CrossingEvent | None:
        if self._scaled_distance * self._confirmed_side > -min_distance:
            return None
        event = CrossingEvent(self._pending_crossing_s, "in" if self._confirmed_side < 0 else "out")
        self._confirmed_side = -self._confirmed_side
        self._pending_crossing_s = math.inf
        return event if self._is_between_endpoints else None
