"""The assessment of a camera's health from its row."""

from types import SimpleNamespace

import pytest

from edge_reid.central.camera_health import CameraState, assess_camera
from edge_reid.central.db import tables

NOW_S = 1.8e9
DAY_S = 86400


def make_row(**overrides):
    empty_row = dict.fromkeys(tables.cameras.c.keys())
    return SimpleNamespace(**{**empty_row, "camera": "door", "online": True, "heard_s": NOW_S, **overrides})


@pytest.mark.parametrize(
    "overrides",
    [{}, {"heard_s": NOW_S - 29}, {"fps": 4.9}, {"certificate_expires_s": NOW_S + 91 * DAY_S}],
    ids=["default", "row-not-yet-rewritten", "nominal-minimum-fps", "distant-expiry"],
)
def test_assess_camera_within_thresholds_is_healthy(overrides):
    assert assess_camera(make_row(**overrides), NOW_S) == (CameraState.HEALTHY, [])


@pytest.mark.parametrize(
    "overrides, expected_state, expected_text",
    [
        ({"online": False}, CameraState.OFFLINE, "not responding"),
        ({"heard_s": NOW_S - 31}, CameraState.OFFLINE, "not responding"),
        ({"blind": "dark", "fps": 0}, CameraState.BLIND, "dark"),
        ({"trouble": "no such engine"}, CameraState.DEGRADED, "no such engine"),
        ({"knocked": True}, CameraState.DEGRADED, "moved"),
        ({"fps": 3.9}, CameraState.DEGRADED, "frame rate"),
        ({"fps": 6, "gap_fraction": 0.9}, CameraState.DEGRADED, "frame rate"),
        ({"clone_boots": ["a", "b"]}, CameraState.DEGRADED, "Several nodes"),
        ({"heard_s": NOW_S + 3600}, CameraState.OFFLINE, "not responding"),
        ({"certificate_expires_s": NOW_S + 60}, CameraState.DEGRADED, "within a day"),
        ({"temperature_c": 80}, CameraState.DEGRADED, "hot"),
        ({"backlog": 51}, CameraState.DEGRADED, "backlog"),
        ({"clock_offset_s": -61}, CameraState.DEGRADED, "clock"),
        ({"certificate_expires_s": NOW_S + 75 * DAY_S}, CameraState.DEGRADED, "expires in 75 days"),
        ({"certificate_expires_s": NOW_S - 1}, CameraState.DEGRADED, "has expired"),
    ],
)
def test_assess_camera_beyond_threshold_reports_one_problem(overrides, expected_state, expected_text):
    state, [problem] = assess_camera(make_row(**overrides), NOW_S)
    assert state is expected_state
    assert expected_text in problem.description


def test_assess_camera_with_url_in_error_omits_its_secrets():
    _, [problem] = assess_camera(make_row(trouble="cannot open rtsp://u:hunter2@cam/hunter2"), NOW_S)
    assert "cannot open" in problem.description
    assert "hunter2" not in problem.description


@pytest.mark.parametrize("row", [None, make_row(online=False)], ids=["never-connected", "offline"])
def test_assess_camera_without_matcher_advises_starting_one(row):
    _, [problem] = assess_camera(row, NOW_S, has_matcher=False)
    assert "edge-reid matcher" in problem.advice
