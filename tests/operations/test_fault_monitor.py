"""Recording counting faults from health reports, and their effect on alerts, figures and the health check."""

import time
from contextlib import closing

import pytest

from edge_reid.central.db import tables
from edge_reid.central.db.store import Store
from edge_reid.dashboard.web.monitoring import check_health
from edge_reid.operations.jobs.alerts import AlertEvaluator
from edge_reid.operations.jobs.fault_monitor import FaultMonitor
from edge_reid.operations.leader_election import LeaderLease
from tests.central.helpers import create_ingestor, deliver_messages, make_heartbeats, make_steady_traffic
from tests.dashboard.helpers import insert_counting_fault, upsert_row, write_figures

STEP_S = 5
YEAR_S = 365 * 86400


class SimulatedSite:
    """Runs a FaultMonitor on simulated clocks. The server's clock is `now` plus `clock_offset_s`."""

    def __init__(self, context):
        self.context = context
        self.now = 0
        self.clock_offset_s = round(time.time()) - 60
        self.lease = LeaderLease(context.engine)
        self.lease.renew()
        context.get_time_s = lambda: self.now + self.clock_offset_s
        self.restart_monitor()

    def restart_monitor(self):
        self.monitor = FaultMonitor(self.context, self.lease)

    def report_for(self, duration_s, **overrides):
        """Simulate the health reports of the camera `door`, which is healthy except for `overrides`."""
        for _ in range(duration_s // STEP_S):
            self.now += STEP_S
            row = {"camera": "door", "online": True, "heard_s": self.context.get_time_s(), "fps": 25, **overrides}
            upsert_row(self.context, tables.cameras, **row)
            self.monitor.update_faults(self.now)

    def read_faults(self):
        with self.context.engine.connect() as connection:
            return connection.execute(tables.counting_faults.select().order_by("began_s")).all()


@pytest.fixture
def site(context):
    return SimulatedSite(context)


@pytest.mark.parametrize(
    "overrides, expected_cause",
    [
        ({"knocked": True}, "camera_moved"),
        ({"fps": 2.5}, "frame_rate_low"),
        ({"clone_boots": ["first", "second"]}, "camera_cloned"),
    ],
)
def test_reported_fault_raises_alert_and_degrades_status_until_it_ends(site, context, overrides, expected_cause):
    evaluator = AlertEvaluator(context, site.lease)

    def evaluate_alerts():
        for queue in context.queues:
            write_figures(context, queue, age_s=time.time() - context.get_time_s())
        evaluator.evaluate(0)
        context.refresh_snapshot()
        return context.snapshot

    site.report_for(10)
    start_s = context.get_time_s()
    site.report_for(30, **overrides)
    snapshot = evaluate_alerts()
    assert [(alert.kind, alert.subject) for alert in snapshot.overview.alerts] == [(expected_cause, "door")]
    assert [queue.status for queue in snapshot.overview.queues] == ["uncertain", "ok"]
    assert snapshot.queues["security"].median_wait_s is None
    assert any("door is miscounting" in problem for problem in check_health(snapshot, None).problems)

    site.report_for(30)
    assert evaluate_alerts().overview.alerts == []
    [fault] = site.read_faults()
    assert start_s - 20 <= fault.began_s <= start_s
    assert fault.ended_s == start_s + 30


def test_brief_low_frame_rate_is_no_fault(site):
    site.report_for(10, fps=0)
    site.report_for(30)
    site.report_for(10, fps=0)
    assert site.read_faults() == []


def test_intermittent_low_frame_rate_is_one_fault(site):
    for _ in range(6):
        site.report_for(5, fps=0)
        site.report_for(5, fps=5)
    assert [fault.ended_s for fault in site.read_faults()] == [None]


def test_fault_stays_open_across_restart_and_outage(site):
    site.report_for(10, knocked=True)
    site.restart_monitor()
    site.report_for(40, online=False)
    site.report_for(10, knocked=True)
    assert [fault.ended_s for fault in site.read_faults()] == [None]


@pytest.mark.parametrize("step_s, is_restarted", [(-3600, False), (-3600, True), (3 * YEAR_S, False)])
def test_fault_across_clock_step_marks_both_periods_and_ends(site, step_s, is_restarted):
    site.report_for(10, knocked=True)
    site.clock_offset_s += step_s
    if is_restarted:
        site.restart_monitor()
    site.report_for(10, knocked=True)
    site.report_for(35)
    first_duration_s, second_duration_s = (fault.ended_s - fault.began_s for fault in site.read_faults())
    assert 0 < first_duration_s < 60
    assert 0 < second_duration_s < 60


@pytest.mark.parametrize("ended_ago_s, expected_status", [(None, "uncertain"), (100, "uncertain"), (1000, "ok")])
def test_stored_figures_during_and_just_after_fault_are_uncertain(context, ended_ago_s, expected_status):
    insert_counting_fault(context, "exit", time.time() - 5000, ended_ago_s and time.time() - ended_ago_s)
    with closing(Store(context.settings.database)) as store:
        ingestor = create_ingestor(store)
        with store.transaction():
            ingestor.refresh_cameras(0)
        deliver_messages(ingestor, *make_steady_traffic(0, 60), *make_heartbeats(600))
    with context.engine.connect() as connection:
        assert connection.execute(tables.figures.select()).one().status == expected_status
