"""Converts a noisy wait prediction to the stable text of a passenger-facing sign."""

import math

from edge_reid.central.operations_settings import SignSettings

_FINE_STEP_MINUTES = 5
_COARSE_STEP_MINUTES = 10
_COARSE_FROM_MINUTES = 30
_DEBOUNCE_S = 30.0

# Hysteresis: the prediction must pass the midpoint between two steps by the larger of these two margins.
_MIN_MARGIN_MINUTES = 1.25
_MARGIN_FRACTION = 0.08  # of the prediction

# A reading is a number of minutes, one of these two values, or None for a blank sign. They sort by length of wait.
_NO_WAIT = 0
_UNDER_ONE_STEP = 1


class DebouncedSign:
    """One queue's sign, with hysteresis and debouncing.

    It blanks immediately. Any other change, after the first text, waits until the reading has differed from the
    displayed one in the same direction for 30 s.
    """

    def __init__(self, settings: SignSettings) -> None:
        self._settings = settings
        self._displayed: int | None = None
        self._has_displayed = False
        self._pending_direction: int | None = None
        self._pending_since_s = -math.inf

    def update(self, status: str, predicted_wait_s: float | None, monotonic_s: float) -> tuple[str, int | None]:
        """Take the queue's status and prediction, and return the text to display and its number of minutes."""
        reading = self._compute_reading(status, predicted_wait_s)
        if reading is None or reading == self._displayed or not self._has_displayed:
            self._display_reading(reading)
        else:
            direction = self._get_direction(reading)
            if direction != self._pending_direction:
                self._pending_direction = direction
                self._pending_since_s = monotonic_s
            elif monotonic_s - self._pending_since_s >= _DEBOUNCE_S:
                self._display_reading(reading)
        return self._format_text()

    def _compute_reading(self, status: str, predicted_wait_s: float | None) -> int | None:
        if status == "empty":
            return _NO_WAIT
        # A stalled queue is not displayed: it gives only a lower bound, and a covered lens has the same symptom.
        if status != "ok" or predicted_wait_s is None:
            return None
        return self._round_minutes(predicted_wait_s / 60)

    def _round_minutes(self, minutes: float) -> int:
        """Return the nearest step, or the displayed one if `minutes` is within the hysteresis margin of it."""
        step = _FINE_STEP_MINUTES if minutes < _COARSE_FROM_MINUTES else _COARSE_STEP_MINUTES
        tolerance = step / 2 + max(_MIN_MARGIN_MINUTES, _MARGIN_FRACTION * minutes)
        displayed = self._displayed
        if displayed is not None and displayed >= _FINE_STEP_MINUTES and abs(minutes - displayed) <= tolerance:
            return displayed
        margin = 0 if displayed == _UNDER_ONE_STEP else _MIN_MARGIN_MINUTES
        if minutes < _FINE_STEP_MINUTES - margin:
            return _UNDER_ONE_STEP
        return step * round(minutes / step)

    def _get_direction(self, reading: int) -> int:
        """Return 1 if `reading` is longer than the displayed wait, -1 if it is shorter, and 0 if the sign is blank."""
        if self._displayed is None:
            return 0
        return 1 if reading > self._displayed else -1

    def _display_reading(self, reading: int | None) -> None:
        self._displayed = reading
        self._pending_direction = None
        if reading is not None:
            self._has_displayed = True

    def _format_text(self) -> tuple[str, int | None]:
        if self._displayed is None:
            return "", None
        if self._displayed == _NO_WAIT:
            return self._settings.empty, 0
        if self._displayed == _UNDER_ONE_STEP:
            return self._settings.under.replace("{minutes}", str(_FINE_STEP_MINUTES)), _FINE_STEP_MINUTES
        return self._settings.about.replace("{minutes}", str(self._displayed)), self._displayed
