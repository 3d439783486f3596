import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_reid.cli.start_times import parse_start_times
from edge_reid.errors import EdgeReidError


@pytest.mark.parametrize(
    ("entrance_text", "exit_text", "expected_offset_s"),
    [
        (None, None, 0),
        (None, "-2.5", -2.5),
        ("8:00:00", "08:01:00.5", 60.5),
        ("23:59:30", "00:00:30", 60),
        ("2027-01-31T08:00:00Z", "2027-01-31 09:05:00+01:00", 300),
    ],
)
def test_parse_start_times_in_each_format_gives_offset(entrance_text, exit_text, expected_offset_s):
    entrance_s, exit_s = parse_start_times(entrance_text, exit_text)
    assert exit_s - entrance_s == expected_offset_s


@pytest.mark.parametrize(
    ("entrance_text", "exit_text"), [("08:00:00", None), ("08:00", "08:05"), ("01/02/2027 08:00", "0"), ("nan", "0")]
)
def test_parse_start_times_with_ambiguous_text_names_the_option(entrance_text, exit_text):
    with pytest.raises(EdgeReidError, match="--entrance-start"):
        parse_start_times(entrance_text, exit_text)


@given(st.text("0123456789-+:.TZ e", max_size=26))
def test_parse_start_times_with_arbitrary_text_gives_time_or_user_error(text):
    try:
        entrance_s, exit_s = parse_start_times(text, text)
    except EdgeReidError as error:
        assert "--entrance-start" in str(error)
    else:
        assert entrance_s == exit_s
