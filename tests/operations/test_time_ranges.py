"""Parsing of time ranges, and their steps across daylight saving changes."""

from datetime import date, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from zoneinfo import ZoneInfo

from edge_reid.operations.queries.time_ranges import BadRequestError, TimeRange

NOW_S = 1_800_000_000  # 15 January 2027, 08:00 UTC
ZONE_NAMES = [
    "UTC",
    "Europe/Berlin",
    "America/Santiago",
    "Australia/Lord_Howe",
    "Asia/Kathmandu",
    "America/St_Johns",
    "Pacific/Kiritimati",
]


def parse_range(start_text, end_text, zone_name="Europe/Berlin"):
    return TimeRange.parse(start_text, end_text, ZoneInfo(zone_name), NOW_S)


@pytest.mark.parametrize(
    "zone_name, day, hour_count",
    [
        ("Europe/Berlin", "2026-03-29", 23),
        ("Europe/Berlin", "2026-10-25", 25),
        ("America/Santiago", "2026-09-06", 23),  # midnight is skipped
        ("America/Havana", "2026-11-01", 25),  # midnight is repeated
        ("Australia/Lord_Howe", "2026-04-05", 24.5),
    ],
)
def test_time_range_on_daylight_saving_change_follows_local_hours(zone_name, day, hour_count):
    time_range = parse_range(day, day, zone_name)
    edge_minutes = [time_range.to_local_time(edge_s).minute for edge_s in time_range.compute_edges("hour")]
    assert time_range.days == [date.fromisoformat(day)]
    assert time_range.end_s - time_range.start_s == hour_count * 3600
    assert edge_minutes == [0] * (int(hour_count) + 1)


@given(st.sampled_from(ZONE_NAMES), st.dates(date(2000, 1, 1), date(2040, 1, 1)), st.integers(1, 21))
def test_compute_edges_in_any_zone_tiles_range_with_nested_steps(zone_name, first_day, day_count):
    last_day = first_day + timedelta(day_count - 1)
    time_range = parse_range(str(first_day), str(last_day), zone_name)
    quarter_edges_s = time_range.compute_edges("15min")
    day_edges_s = time_range.compute_edges("day")
    assert set(day_edges_s) <= set(quarter_edges_s)
    assert set(time_range.compute_edges("hour")) <= set(quarter_edges_s)
    assert len(day_edges_s) == day_count + 1
    assert (np.diff(quarter_edges_s) == 900).all()
    assert (quarter_edges_s[0], quarter_edges_s[-1]) == (time_range.start_s, time_range.end_s)


@pytest.mark.parametrize(
    "bounds, explicit_bounds",
    [
        ((None, None), ("2027-01-15", "2027-01-15")),
        (("2027-01-15", None), ("2027-01-15", "2027-01-15")),
        ((None, "2026-02"), ("2026-02-01", "2026-02-28")),
        ((None, "2026-06-01T12:00"), ("2026-06-01", "2026-06-01T10:00:00Z")),
    ],
)
def test_parse_omitted_bound_takes_default(bounds, explicit_bounds):
    assert parse_range(*bounds) == parse_range(*explicit_bounds)


def test_parse_offset_with_space_for_plus_selects_repeated_hour():
    winter_start_s = parse_range("2026-10-25T02:30 01:00", None).start_s
    summer_start_s = parse_range("2026-10-25T02:30+02:00", None).start_s
    assert winter_start_s - summer_start_s == 3600


@pytest.mark.parametrize(
    "start_text, end_text, expected_error",
    [
        ("01/02/2027", None, "`from` is '01/02/2027': write it as"),
        ("2026-02-30", None, "day"),
        (None, "2026-13", "`to` is .*month"),
        ("2026-02-02", "2026-02-01", "must come before"),
        ("2000-01-01", None, "3660 days"),
        ("0001-01-01", None, "year must be"),
        ("2026-03-29T02:30", None, "clocks .* change"),
        ("2026-10-25T02:30", None, "clocks .* change"),
    ],
)
def test_parse_invalid_range_reports_cause(start_text, end_text, expected_error):
    with pytest.raises(BadRequestError, match=expected_error):
        parse_range(start_text, end_text)


@given(st.text("0123456789-:TZ+. ", max_size=8), st.sampled_from(["", "2026-", "2026-03-29", "2199-12-31T23:59"]))
def test_parse_arbitrary_text_returns_range_or_raises_bad_request(suffix, prefix):
    try:
        time_range = parse_range(None, prefix + suffix)
    except BadRequestError:
        return
    time_range.check_step_count(time_range.default_step)
    assert len(time_range.compute_edges(time_range.default_step)) >= 2
