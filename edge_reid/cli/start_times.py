"""Parses the --entrance-start and --exit-start options."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import datetime
from enum import Enum

from edge_reid.errors import EdgeReidError

_DAY_S = 86400
_SECONDS_PATTERN = r"[-+]?[0-9]{1,10}(\.[0-9]+)?"
_TIME_OF_DAY_PATTERN = r"([01]?[0-9]|2[0-3]):([0-5][0-9]):([0-5][0-9](?:\.[0-9]+)?)"


class _TimeFormat(Enum):
    SECONDS = "seconds"
    TIME_OF_DAY = "a time of day"
    DATE_AND_TIME = "a date and time"


def parse_start_times(entrance_text: str | None, exit_text: str | None) -> tuple[float, float]:
    """Return both recordings' start times in seconds on one clock.

    A missing value is 0 seconds, so the other value must then be in seconds too.
    """
    entrance_format, entrance_s = _parse_start_time("--entrance-start", entrance_text)
    exit_format, exit_s = _parse_start_time("--exit-start", exit_text)
    if entrance_format is not exit_format:
        raise EdgeReidError(
            "--entrance-start and --exit-start must have the same format, "
            f"got {entrance_format.value} and {exit_format.value}"
        )
    spans_midnight = entrance_format is _TimeFormat.TIME_OF_DAY and abs(exit_s - entrance_s) > _DAY_S / 2
    if not spans_midnight:
        return entrance_s, exit_s
    if exit_s < entrance_s:
        return entrance_s, exit_s + _DAY_S
    return entrance_s + _DAY_S, exit_s


def _parse_start_time(option_name: str, text: str | None) -> tuple[_TimeFormat, float]:
    text = (text or "0").strip()
    if re.fullmatch(_SECONDS_PATTERN, text):
        return _TimeFormat.SECONDS, float(text)
    if match := re.fullmatch(_TIME_OF_DAY_PATTERN, text):
        hours, minutes, seconds = match.groups()
        return _TimeFormat.TIME_OF_DAY, int(hours) * 3600 + int(minutes) * 60 + float(seconds)
    if ":" in text:
        with suppress(ValueError, OverflowError):
            return _TimeFormat.DATE_AND_TIME, datetime.fromisoformat(text.upper().replace("Z", "+00:00")).timestamp()
    raise EdgeReidError(
        f"{option_name} must be seconds (12.5), HH:MM:SS, or a date and time (2027-01-31T08:00:00), got {text!r}"
    )
