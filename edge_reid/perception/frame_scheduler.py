"""Selects the frames that get a detection pass, from motion and walking speed."""

from __future__ import annotations

import math
from collections import deque
from typing import Sequence

from edge_reid.perception.motion import MotionGate, MotionMask
from edge_reid.perception.tracker import Track
from edge_reid.sources.frame import Frame, Region

_MAX_DISPLACEMENT = 0.4  # of a fast walker between passes, in box scales
_MAX_SPEED_SAMPLES = 64
_MIN_CHANGED_CELLS = 2

# Intervals between passes while there is motion.
_MIN_INTERVAL_S = 1 / 15
_HIGH_RATE_INTERVAL_S = 0.1
_MAX_INTERVAL_S = 0.2
# The interval without motion, which keeps the tracks of stationary people alive.
_IDLE_INTERVAL_S = 1.0
# The interval between decoded frames at which passes still keep their schedule: every second frame from 24 fps up.
_MAX_FRAME_GAP_S = 0.085


class FrameScheduler:
    """Schedules passes as often as walking speed requires while there is motion, or on every frame.

    `motion` and `is_empty` describe the frame of the latest `should_process` call.
    """

    def __init__(self, process_every_frame: bool) -> None:
        self._process_every_frame = process_every_frame
        self._motion_gate = MotionGate()
        self._speeds: deque[float] = deque(maxlen=_MAX_SPEED_SAMPLES)  # in box scales per second
        self._interval_s = _HIGH_RATE_INTERVAL_S
        self._previous_frame_s = -math.inf
        self._previous_frame_index = -1
        self._last_motion_check_s = -math.inf
        self._last_pass_s = -math.inf
        self._all_people_detected = False  # in the latest completed pass
        self._has_no_people = False
        self.max_frame_gap_s = 0.0 if process_every_frame else _MAX_FRAME_GAP_S
        self.motion: MotionMask | None = None  # None if the frame was not checked for motion, or had none
        self.is_empty = False  # the frame is unchanged since a pass that found no people

    def should_process(self, frame: Frame, region: Region, scale: float) -> bool:
        """Return whether `frame` gets a detection pass. Call it for each frame, in order.

        Only motion in `region` counts. `scale` is the factor that makes a person about 40 pixels long.
        """
        self.motion = None
        self.is_empty = False
        if not self._schedule_motion_check(frame):
            return self._process_every_frame
        mask = self._motion_gate.compute_mask(frame, scale)
        if mask and mask.count_changed_cells(region) >= _MIN_CHANGED_CELLS:
            self.motion = mask
        elif mask and self._all_people_detected and not self._process_every_frame:
            if frame.time_s < self._last_pass_s + _IDLE_INTERVAL_S:
                return False
            self.is_empty = self._has_no_people
        self._last_pass_s = frame.time_s
        if not self.is_empty:
            self._motion_gate.update_reference()
        return True

    def _schedule_motion_check(self, frame: Frame) -> bool:
        """Return whether a motion check is due at `frame`, and if so start the next interval."""
        time_s = frame.time_s
        index_step = max(1, frame.index - self._previous_frame_index)
        frame_period_s = (time_s - self._previous_frame_s) / index_step
        self._previous_frame_s = time_s
        self._previous_frame_index = frame.index
        interval_s = _MAX_INTERVAL_S if self._process_every_frame else self._interval_s
        due_s = self._last_motion_check_s + interval_s
        if time_s + 0.75 * frame_period_s < due_s:
            return False  # the next frame is early enough
        # If the decoder skipped the frame that was due, keep the schedule's phase.
        was_due_frame_skipped = index_step > 1 and 0 < time_s - due_s < _MAX_FRAME_GAP_S
        self._last_motion_check_s = due_s if was_due_frame_skipped else time_s
        return True

    def update_interval(self, time_s: float, tracks: Sequence[Track], needs_high_rate: bool) -> None:
        """Adapt the interval between passes to the speeds of `tracks` after the pass at `time_s`.

        With `needs_high_rate`, the interval during motion is at most _HIGH_RATE_INTERVAL_S.
        """
        people = [track for track in tracks if track.is_confirmed]
        detected_people = [track for track in people if track.last_detected_s == time_s]
        self._all_people_detected = len(detected_people) == len(people)
        self._has_no_people = not people
        if detected_people:
            self._speeds.append(max(math.hypot(track.vx, track.vy) / track.box_scale for track in detected_people))
            upper_quartile_speed = max(sorted(self._speeds)[len(self._speeds) * 3 // 4], 1e-3)
            max_interval_s = _HIGH_RATE_INTERVAL_S if needs_high_rate else _MAX_INTERVAL_S
            self._interval_s = max(_MIN_INTERVAL_S, min(_MAX_DISPLACEMENT / upper_quartile_speed, max_interval_s))
        elif not self._speeds:
            self._interval_s = _MAX_INTERVAL_S if self.is_empty and not needs_high_rate else _HIGH_RATE_INTERVAL_S
