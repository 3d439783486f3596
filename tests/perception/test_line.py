import math

from hypothesis import given
from hypothesis import strategies as st

from edge_reid.errors import EdgeReidError
from edge_reid.perception.line import Line


@given(st.text("0123456789,.-e naif", max_size=20))
def test_parse_any_text_returns_valid_line_or_raises_edge_reid_error(text):
    try:
        assert 8 <= Line.parse(text).length < math.inf
    except EdgeReidError as error:
        assert str(error).startswith("line ")
