"""Formatting of values for display, shared by the command line, the dashboard and alert messages."""

from __future__ import annotations

_MAX_SECONDS_ONLY_S = 100
_MAX_PRECISE_SECONDS_ONLY_S = 120


def format_duration(seconds: float | None, precise: bool = False) -> str:
    """Format a duration as "45 s", "8 min 20 s" or "6 h 05 min", omitting a zero second part. None gives "-".

    With `precise`, a short duration keeps a decimal ("45.3 s"), and a long one is always minutes and seconds.
    """
    if seconds is None:
        return "-"
    if precise and seconds < _MAX_PRECISE_SECONDS_ONLY_S:
        return f"{seconds:.1f} s"
    whole_seconds = round(seconds)
    if whole_seconds < _MAX_SECONDS_ONLY_S:
        return f"{whole_seconds} s"
    whole_minutes, remaining_seconds = divmod(whole_seconds, 60)
    hours, remaining_minutes = divmod(whole_minutes, 60)
    if hours and not precise:
        return f"{hours} h {remaining_minutes:02} min" if remaining_minutes else f"{hours} h"
    if remaining_seconds or precise:
        return f"{whole_minutes} min {remaining_seconds:02} s"
    return f"{whole_minutes} min"
