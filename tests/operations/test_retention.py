"""Retention under steps of the server's clock."""

import logging
import math
import time

import msgspec
import pytest
import sqlalchemy as sa

from edge_reid.central.db import tables
from edge_reid.central.db.retention_state import read_deleted_before_s
from edge_reid.operations.jobs.maintenance import MaintenanceJob
from edge_reid.operations.leader_election import LeaderLease
from edge_reid.operations.queries.time_ranges import DAY_S
from tests.dashboard.helpers import insert_journeys

KEEP_DAYS = 30
THREE_YEARS_S = 3 * 365 * DAY_S


class RetentionDriver:
    """Runs the maintenance job with injected wall and monotonic clocks."""

    def __init__(self, context, monkeypatch):
        self.context = context
        self.now_s = time.time()
        self.monotonic_s = time.monotonic()
        context.settings = msgspec.structs.replace(context.settings, keep_days=KEEP_DAYS)
        monkeypatch.setattr(context, "get_time_s", lambda: self.now_s)
        monkeypatch.setattr(time, "monotonic", lambda: self.monotonic_s)
        self.lease = LeaderLease(context.engine)
        self.lease.renew()
        self.restart_job()

    def restart_job(self):
        self.job = MaintenanceJob(self.context, self.lease)

    def run_pass(self, elapsed_s=0, step_s=0):
        """Advance the clocks, store a journey, and run the job."""
        self.now_s += elapsed_s + step_s
        self.monotonic_s += elapsed_s
        insert_journeys(self.context, "security", [(self.now_s, 100)])
        list(self.job.run_steps())

    def count_journeys(self):
        with self.context.engine.connect() as connection:
            return connection.scalar(sa.select(sa.func.count()).select_from(tables.journeys))

    def read_deleted_before_s(self):
        with self.context.engine.connect() as connection:
            return read_deleted_before_s(connection)


@pytest.fixture
def driver(context, monkeypatch):
    driver = RetentionDriver(context, monkeypatch)
    insert_journeys(context, "security", [(driver.now_s - 20 * DAY_S, 100)])
    driver.run_pass()
    return driver


@pytest.mark.parametrize("is_restarted", [False, True])
@pytest.mark.parametrize("step_s", [THREE_YEARS_S, -THREE_YEARS_S])
def test_clock_step_and_its_correction_delete_nothing(driver, step_s, is_restarted):
    for size_s in step_s, 0, -step_s, 0:
        if is_restarted:
            driver.restart_job()
        driver.run_pass(elapsed_s=3600, step_s=size_s)
    assert driver.count_journeys() == 6
    assert driver.read_deleted_before_s() == -math.inf


def test_history_expires_by_running_time_after_clock_step(driver, caplog):
    caplog.set_level(logging.INFO, "edge_reid")
    start_s = driver.now_s
    driver.run_pass(step_s=THREE_YEARS_S)
    driver.run_pass(elapsed_s=12 * DAY_S)
    assert driver.count_journeys() == 3
    assert "deleted 1 rows of journeys" in caplog.text
    assert start_s - 20 * DAY_S < driver.read_deleted_before_s() <= start_s - 18 * DAY_S
