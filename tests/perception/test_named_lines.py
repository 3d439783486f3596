import re
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_reid import EdgeReidError, Line
from edge_reid.perception.named_lines import MAX_LINE_COUNT, normalise_lines, parse_lines


def test_parse_lines_with_names_keeps_their_order():
    lines = parse_lines(["door=9,0,9,90", "Desk_1-a=0,5,80,5"])
    assert list(lines.items()) == [("door", Line(9, 0, 9, 90)), ("Desk_1-a", Line(0, 5, 80, 5))]


def test_parse_lines_with_one_unnamed_line_gives_no_name():
    assert parse_lines(["9,0,9,90"]) == {None: Line(9, 0, 9, 90)}


def test_parse_lines_at_limits_accepts_every_line():
    assert len(parse_lines(f"{index:032}=9,0,9,90" for index in range(MAX_LINE_COUNT))) == MAX_LINE_COUNT


@pytest.mark.parametrize(
    ("texts", "expected_message"),
    [
        (["door=9,0,9,90", "door=8,0,8,90"], "two lines are named door"),
        (["door=9,0,9,90", "8,0,8,90"], "line 8,0,8,90 has no name"),
        (["door=9,0,9"], "'door': line '9,0,9' must be four numbers"),
        ([f"desk{index}=9,0,9,90" for index in range(17)], "at most 16 lines, got 17"),
        *(([f"{name}=9,0,9,90"], f"name {name!r} must be") for name in ("", "a/b", "a b", "a=b", "é", "a\n", "a" * 33)),
    ],
)
def test_parse_lines_with_invalid_line_names_it(texts, expected_message):
    with pytest.raises(EdgeReidError, match=re.escape(expected_message)):
        parse_lines(texts)


@pytest.mark.parametrize("lines", [[Line(9, 0, 9, 90)], {"door": (9, 0, 9, 90)}, {1: Line(9, 0, 9, 90)}])
def test_normalise_lines_with_wrong_type_raises_error(lines):
    with pytest.raises(EdgeReidError, match="must be"):
        normalise_lines(lines)


@given(st.lists(st.tuples(st.text("a=/,+#\n", max_size=3), st.sampled_from(["=9,0,9,90", "9,0,9,90", "=nan,0,0,0"]))))
def test_parse_lines_with_arbitrary_text_gives_safe_names_or_user_error(parts):
    with suppress(EdgeReidError):
        assert set(parse_lines(map("".join, parts))) <= {None, "a", "aa", "aaa"}
