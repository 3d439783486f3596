"""Formatting of durations."""

import pytest

from edge_reid.utils.formatting import format_duration


@pytest.mark.parametrize(
    "seconds, expected_text",
    [(None, "-"), (99.4, "99 s"), (99.6, "1 min 40 s"), (600, "10 min"), (3600, "1 h"), (3930, "1 h 05 min")],
)
def test_format_duration_default_uses_up_to_two_units(seconds, expected_text):
    assert format_duration(seconds) == expected_text


@pytest.mark.parametrize(
    "seconds, expected_text", [(None, "-"), (119.94, "119.9 s"), (120, "2 min 00 s"), (3930, "65 min 30 s")]
)
def test_format_duration_precise_keeps_seconds(seconds, expected_text):
    assert format_duration(seconds, precise=True) == expected_text
