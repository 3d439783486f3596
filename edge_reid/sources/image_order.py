"""Sorts the names of a directory's images into time order, whether they hold counters or timestamps."""

from __future__ import annotations

import re
from datetime import date
from pathlib import Path
from typing import Iterable, Sequence

from edge_reid.utils.images import get_natural_sort_key

_MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_MONTH_PATTERN = "|".join(f"{name}|{name[:3]}" for name in _MONTH_NAMES)
_MONTH_NAME = re.compile(rf"(?<![a-z])(?:{_MONTH_PATTERN})(?![a-z])")
_YEAR_LAST_DATE = re.compile(r"(?<![0-9])([0-9]{1,2})[-._ ]+([0-9]{1,2})[-._, ]+((?:19|20)[0-9]{2})(?![0-9])")
_TWELVE_HOUR_TIME = re.compile(r"(?<![0-9])([0-9]{1,2})((?:[-.:_]?[0-9]{2}){2}(?:[.,][0-9]+)?)[-_\s]?([ap])m(?![a-z])")
_DOTTED_NUMBERS = re.compile(r"[0-9]+(?:[.,][0-9]+)+")
_FRACTION_SEPARATOR = "\uffff"  # sorts after any text that can follow a whole second
_SHORT_NUMBER = re.compile("[0-9]{1,8}")  # too short for a Unix time


def sort_image_paths(paths: Iterable[Path]) -> list[Path]:
    """Return `paths` in the order of the numbers, dates and times in their names.

    One name can be ambiguous, as 3.10 and 01-02-2027 are, so each notation is inferred from all the names.
    """
    sorted_paths = sorted(paths)
    names = [_TWELVE_HOUR_TIME.sub(_format_24_hour_time, path.stem.lower()) for path in sorted_paths]
    keys = map(get_natural_sort_key, _pad_fractions(_rewrite_dates(names)))
    return [path for _, path in sorted(zip(keys, sorted_paths))]


def _format_24_hour_time(match: re.Match[str]) -> str:
    hour, minutes_and_seconds, meridiem = match.groups()
    return f"{int(hour) % 12 + (12 if meridiem == 'p' else 0):02}{minutes_and_seconds}"


def _format_month_number(match: re.Match[str]) -> str:
    month = next(month for month, name in enumerate(_MONTH_NAMES, 1) if name.startswith(match[0]))
    return f"-{month}-"


def _rewrite_dates(names: Sequence[str]) -> list[str]:
    """Write dates as year, month and day. Of day-first and month-first, the one that spans fewer days applies."""
    names = [_MONTH_NAME.sub(_format_month_number, name) for name in names]
    dates = {tuple(map(int, match.groups())) for match in map(_YEAR_LAST_DATE.search, names) if match}
    spans = []
    for template, month_index, day_index in (r"\3-\2-\1", 1, 0), (r"\3-\1-\2", 0, 1):
        try:
            days = [date(fields[2], fields[month_index], fields[day_index]) for fields in dates]
            spans.append((max(days) - min(days), template))
        except ValueError:  # there are no dates, or they are invalid in this order
            continue
    if not spans:
        return names
    _, template = min(spans)
    return [_YEAR_LAST_DATE.sub(template, name, count=1) for name in names]


def _split_fraction(numbers: str) -> tuple[str, str]:
    """Split dotted numbers into a whole part and a fraction. A date or a time, such as 12.30.05, has no fraction."""
    fields = re.split("[.,]", numbers)
    if len(fields) % 3 == 0:
        return numbers, ""
    return numbers[: -len(fields[-1]) - 1], fields[-1]


def _pad_fractions(names: Sequence[str]) -> Sequence[str]:
    """Pad decimal fractions to one width, so that they compare as integers. Counters, as in cam1.10, are unchanged."""
    parts = {_split_fraction(numbers) for name in names for numbers in _DOTTED_NUMBERS.findall(name)}
    whole_parts = {whole for whole, fraction in parts if fraction}
    long_fractions = [fraction for _, fraction in parts if len(fraction) > 1]
    has_leading_zero = any(fraction.startswith("0") for fraction in long_fractions)
    has_trailing_zero = any(fraction.endswith("0") for fraction in long_fractions)
    has_constant_prefix = len(whole_parts) == 1 and _SHORT_NUMBER.fullmatch(min(whole_parts))
    width = max(map(len, long_fractions), default=1)
    if (has_trailing_zero or has_constant_prefix) and not has_leading_zero:
        width = 0

    def pad_fraction(match: re.Match[str]) -> str:
        whole, fraction = _split_fraction(match[0])
        return f"{whole}{_FRACTION_SEPARATOR}{fraction.ljust(width, '0')}" if fraction else whole

    return [_DOTTED_NUMBERS.sub(pad_fraction, name) for name in names]
