"""Converts a recording's timestamps to frame times, which increase strictly.

A single outlier changes the time of no other frame. A jump that later timestamps confirm is a gap if it is forward, and
a discontinuity, such as the start of a concatenated file, if it is backward.
"""

from __future__ import annotations

import itertools
import math
from collections import deque
from typing import Iterable, Iterator, Sequence, TypeVar

_MIN_TIME_STEP_S = 1e-4
_MIN_RELATIVE_TIME_STEP = 1e-15  # a few units in the last place of a float
_LOOKAHEAD_COUNT = 3
_MAX_JITTER_S = 1.0  # a larger step, in either direction, is a jump
_MIN_JUMP_STEPS = 3  # at a low frame rate, a jump is also this many ordinary steps long
_CATCH_UP_RATE = 0.25  # frame periods per frame, while timestamps are behind the latest frame time
_MAX_START_DELAY_S = 60.0  # from the start of a file's audio to that of its video
_MIN_START_DELAY_S = 0.5  # encoders' delays are shorter

T = TypeVar("T")


def assign_frame_times(
    frames: Iterable[tuple[float | None, T]], fps: float, audio_start_s: float | None = None
) -> Iterator[tuple[float, T]]:
    """Replace each timestamp of a recording's (timestamp_s, frame) pairs with the time since the recording's start.

    `fps` is the nominal rate, which times the frames whose timestamp is None, repeated or an outlier. `audio_start_s`
    is the first timestamp of the recording's audio, which is its start if the video begins later.
    """
    clock = _RecordingClock(fps, audio_start_s)
    remaining_frames = iter(frames)
    window = deque(itertools.islice(remaining_frames, _LOOKAHEAD_COUNT + 1))
    while window:
        timestamp_s, frame = window.popleft()
        yield clock.convert_timestamp(timestamp_s, [next_s for next_s, _ in window if next_s is not None]), frame
        window.extend(itertools.islice(remaining_frames, 1))


class _RecordingClock:
    """The state of `assign_frame_times`. `following_s` are the timestamps of the next few frames."""

    def __init__(self, fps: float, audio_start_s: float | None) -> None:
        self._period_s = 1 / fps
        self._audio_start_s = audio_start_s
        self._origin_s: float | None = None  # the timestamp of time 0
        self._accepted_s = math.inf  # the latest timestamp that was not an outlier
        self._accepted_step_s = 0.0
        self._latest_time_s = -self._period_s

    def convert_timestamp(self, timestamp_s: float | None, following_s: Sequence[float]) -> float:
        """Return the next frame's time."""
        if timestamp_s is None or not self._accept_timestamp(timestamp_s, following_s):
            time_s = self._interpolate_time(self._period_s, following_s)
        else:
            assert self._origin_s is not None
            time_s = timestamp_s - self._origin_s
            if time_s <= self._latest_time_s:
                time_s = self._interpolate_time(_CATCH_UP_RATE * self._period_s, following_s)
        min_step_s = max(_MIN_TIME_STEP_S, self._latest_time_s * _MIN_RELATIVE_TIME_STEP)
        self._latest_time_s = max(time_s, self._latest_time_s + min_step_s)
        return self._latest_time_s

    def _accept_timestamp(self, timestamp_s: float, following_s: Sequence[float]) -> bool:
        """Return whether `timestamp_s` is valid, and if so record it. A discontinuity moves the origin."""
        step_s = timestamp_s - self._accepted_s
        if step_s > 0:
            if self._is_forward_outlier(timestamp_s, following_s):
                return False
            self._accepted_step_s = step_s
        elif step_s == 0 or (following_s and following_s[0] > self._accepted_s):
            return False
        elif step_s < -_MAX_JITTER_S:
            if self._is_initial_outlier(timestamp_s, following_s):
                return False
            self._move_origin(timestamp_s)
        self._accepted_s = timestamp_s
        return True

    def _is_forward_outlier(self, timestamp_s: float, following_s: Sequence[float]) -> bool:
        """Return whether the following timestamps contradict `timestamp_s`, or fail to confirm its jump."""
        is_repeated = all(next_s == timestamp_s for next_s in following_s[:2])  # as by a clock that counts seconds
        if not is_repeated and self._accepted_s < following_s[0] <= timestamp_s:
            # This timestamp is too late or the next is too early: the outlier is further from the nominal rate.
            neighbours = [(-1, self._accepted_s), *((2, next_s) for next_s in following_s[1:2])]
            error_s = self._compute_error_s(0, timestamp_s, neighbours)
            return error_s > self._compute_error_s(1, following_s[0], neighbours)
        if not self._is_jump(timestamp_s - self._accepted_s, self._accepted_step_s):
            return False
        confirmation_count = sum(next_s >= timestamp_s for next_s in following_s)
        return not following_s or confirmation_count < len(following_s) / 2

    def _is_initial_outlier(self, timestamp_s: float, following_s: Sequence[float]) -> bool:
        """Return whether `timestamp_s`, the first of a recording or after a discontinuity, is an outlier."""
        steps_s = [later_s - earlier_s for earlier_s, later_s in zip(following_s, following_s[1:])]
        if not steps_s or min(steps_s) <= 0:
            return False  # any outlier is a later timestamp
        if following_s[0] > timestamp_s:
            return self._is_jump(following_s[0] - timestamp_s, min(steps_s))
        neighbours = [(2, following_s[1])]
        return self._compute_error_s(0, timestamp_s, neighbours) > self._compute_error_s(1, following_s[0], neighbours)

    def _is_jump(self, step_s: float, adjacent_step_s: float) -> bool:
        return step_s > max(_MAX_JITTER_S, _MIN_JUMP_STEPS * max(self._period_s, adjacent_step_s))

    def _compute_error_s(self, index: int, timestamp_s: float, neighbours: Sequence[tuple[int, float]]) -> float:
        """Return the least distance from `timestamp_s` to what a neighbour's (index, timestamp) predicts at `index`."""
        return min(
            abs(neighbour_s + (index - neighbour_index) * self._period_s - timestamp_s)
            for neighbour_index, neighbour_s in neighbours
        )

    def _move_origin(self, timestamp_s: float) -> None:
        """Make `timestamp_s` the time one frame period after the latest frame."""
        origin_s = timestamp_s - (self._latest_time_s + self._period_s)
        audio_start_s = self._audio_start_s if self._origin_s is None else None
        if audio_start_s is not None and _MIN_START_DELAY_S < origin_s - audio_start_s <= _MAX_START_DELAY_S:
            origin_s = audio_start_s
        self._origin_s = origin_s

    def _interpolate_time(self, step_s: float, following_s: Sequence[float]) -> float:
        """Return the time `step_s` after the latest frame, or less if a following frame's time requires that."""
        if self._origin_s is not None:
            for frame_count, next_s in enumerate(following_s, 2):
                interval_s = next_s - self._origin_s - self._latest_time_s
                if interval_s > 0 and next_s > self._accepted_s:
                    return self._latest_time_s + min(step_s, interval_s / frame_count)
        return self._latest_time_s + step_s
