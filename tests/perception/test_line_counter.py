import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_reid.perception.line import Line
from edge_reid.perception.line_counter import LineCrossingState

VERTICAL_LINE = Line(0, 0, 0, 100)
BOX_SCALE = 50


def detect_crossings(points, line=VERTICAL_LINE):
    """Return the time and direction of each crossing by a track with one of `points` per second."""
    state = LineCrossingState(line)
    events = [state.update_position(time_s, x, y, BOX_SCALE) for time_s, (x, y) in enumerate(points)]
    events.append(state.end_track())
    return [(round(event.time_s, 2), event.direction) for event in events if event]


@pytest.mark.parametrize(
    "xs, expected",
    [
        pytest.param([-30, -10, 30], [(1.25, "in")], id="crosses in"),
        pytest.param([30, -30], [(0.5, "out")], id="crosses out"),
        pytest.param([-40, 10, -10, 10, -10, 10, 40], [(4.5, "in")], id="oscillates, then continues"),
        pytest.param([-40, 10, -10, 10, -40], [], id="oscillates, then turns back"),
        pytest.param([-40, 40, 5, -5, 5, 40], [(0.5, "in")], id="crosses, then drifts back to the line"),
        pytest.param([-40, 40, -40], [(0.5, "in"), (1.5, "out")], id="crosses twice"),
        pytest.param([-30, 10], [(0.75, "in")], id="lost just past the line"),
        pytest.param([1, -2, 40], [], id="starts on the line"),
        pytest.param([-40, *[10] * 30, 40], [(21, "in")], id="stands just past the line, so backdating is limited"),
    ],
)
def test_crossing_state_on_horizontal_path_reports_expected_crossings(xs, expected):
    assert detect_crossings([(x, 50) for x in xs]) == expected


def test_crossing_state_on_path_beyond_endpoint_ignores_that_crossing():
    assert detect_crossings([(-40, 120), (40, 120), (40, 50), (-40, 50)]) == [(2.5, "out")]


@given(st.lists(st.integers(-60, 60), max_size=30), st.floats(0, 2 * math.pi))
def test_crossing_state_at_any_angle_alternates_directions_by_endpoint_order(offsets, angle):
    xs = [-50, *(offset + 0.3 for offset in offsets), 50]
    cos = math.cos(angle)
    sin = math.sin(angle)
    points = [(x * cos - 50 * sin, x * sin + 50 * cos) for x in xs]

    directions = [direction for _, direction in detect_crossings(points, Line(0, 0, -100 * sin, 100 * cos))]
    reversed_directions = [direction for _, direction in detect_crossings(points, Line(-100 * sin, 100 * cos, 0, 0))]

    round_trip_count = len(directions) // 2
    assert directions == ["in", "out"] * round_trip_count + ["in"]
    assert reversed_directions == ["out", "in"] * round_trip_count + ["out"]
