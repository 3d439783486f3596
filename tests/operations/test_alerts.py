"""Raising and clearing alerts."""

import itertools
import time

import pytest

from edge_reid.central.db.dashboard_tables import alerts
from edge_reid.operations.jobs.alerts import AlertEvaluator
from edge_reid.operations.leader_election import LeaderLease
from tests.dashboard.helpers import insert_journeys, write_camera_status, write_figures, write_watermark

STEP_S = 30
OPEN = "open"
CLEARED = "cleared"


@pytest.fixture
def evaluate_for(context):
    """A function that evaluates alerts for a simulated duration, and returns each alert's kind and state."""
    lease = LeaderLease(context.engine)
    lease.renew()
    evaluator = AlertEvaluator(context, lease)
    simulated_clock = itertools.count(0, STEP_S)
    for camera in "door", "desks":
        write_camera_status(context, camera)
    write_figures(context, "security")

    def evaluate_for(duration_s):
        for _ in range(duration_s // STEP_S + 1):
            evaluator.evaluate(next(simulated_clock))
        with context.engine.connect() as connection:
            rows = connection.execute(alerts.select().order_by(alerts.c.id)).all()
        return [(row.kind, OPEN if row.cleared_s is None else CLEARED) for row in rows]

    return evaluate_for


def test_target_alert_with_wait_near_target_is_raised_and_cleared_once(context, evaluate_for):
    for median_wait_s in 700, 500:  # over the target of 600 s for less than `after_s`
        write_figures(context, "security", median_wait_s)
        assert evaluate_for(30) == []

    steps = [(610, "ok"), (590, "ok"), (620, "ok"), (0, "uncertain"), (0, "blind"), (900, "stalled")]
    for median_wait_s, status in steps:
        write_figures(context, "security", median_wait_s, status)
        assert evaluate_for(90) == [("target_exceeded", OPEN)]

    write_figures(context, "security", 400)
    assert evaluate_for(150) == [("target_exceeded", CLEARED)]


def test_camera_alert_stays_open_from_blind_to_offline_until_healthy(context, evaluate_for):
    write_camera_status(context, "door", blind="dark")
    assert evaluate_for(60) == [("camera_blind", OPEN)]
    write_camera_status(context, "door", online=False)
    assert evaluate_for(60) == [("camera_blind", OPEN)]
    write_camera_status(context, "door")
    assert evaluate_for(60) == [("camera_blind", CLEARED)]


def test_match_rate_alert_is_open_until_rate_recovers(context, evaluate_for):
    now_s = time.time()
    write_watermark(context, "security", now_s)
    insert_journeys(context, "security", [(now_s - 200 - index, 100) for index in range(25)], matched=False)
    assert evaluate_for(60) == [("match_rate_collapsed", OPEN)]
    insert_journeys(context, "security", [(now_s - 300 - index, 100) for index in range(25)])
    assert evaluate_for(60) == [("match_rate_collapsed", CLEARED)]


def test_alert_cleared_after_backward_clock_step_has_no_negative_duration(context, evaluate_for):
    write_camera_status(context, "door", blind="dark")
    evaluate_for(60)
    raised_s = time.time() + 3600
    with context.engine.begin() as connection:
        connection.execute(alerts.update().values(raised_s=raised_s))
    write_camera_status(context, "door")
    assert evaluate_for(60) == [("camera_blind", CLEARED)]
    with context.engine.connect() as connection:
        assert connection.execute(alerts.select()).one().cleared_s == raised_s
