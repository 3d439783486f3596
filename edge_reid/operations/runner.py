"""Runs the background jobs, each on its own thread."""

import logging
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import NamedTuple, Self

from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from edge_reid.central.db.connection import summarise_database_error
from edge_reid.central.db.fencing import LeaseLostError
from edge_reid.errors import EdgeReidError
from edge_reid.operations.context import OperationsContext
from edge_reid.operations.jobs.alerts import AlertEvaluator
from edge_reid.operations.jobs.fault_monitor import FaultMonitor
from edge_reid.operations.jobs.live_topics import LiveTopicPublisher
from edge_reid.operations.jobs.maintenance import MaintenanceJob
from edge_reid.operations.jobs.notifications import MqttNotifier, WebhookNotifier
from edge_reid.operations.leader_election import RENEW_INTERVAL_S, LeaderLease
from edge_reid.utils.rate_limited_log import RateLimitedLogger
from edge_reid.utils.urls import scrub_text

log = logging.getLogger(__name__)

SETTINGS_POLL_INTERVAL_S = 2.0
_SNAPSHOT_INTERVAL_S = 0.5
_ALERT_INTERVAL_S = 1.0
_FAULT_INTERVAL_S = 2.0
_MAINTENANCE_INTERVAL_S = 5.0
_MAINTENANCE_STEP_PAUSE_S = 0.02  # lets the matcher take SQLite's write lock between two steps
_UNEXPECTED_ERROR_PAUSE_S = 60.0
_SHUTDOWN_TIMEOUT_S = 2.0  # long enough to record that an alert in transit was delivered


class _PeriodicJob(NamedTuple):
    interval_s: float
    run: Callable[[], None]
    leader_only: bool


class JobRunner:
    """A context manager that refreshes the snapshot, takes part in the leader election and runs the leader's jobs.

    It can be entered once. It does not reload the settings, because its owner must restart it when the database or
    the broker changes.
    """

    def __init__(self, context: OperationsContext) -> None:
        self._context = context
        self._lease = LeaderLease(context.engine)
        self._maintenance = MaintenanceJob(context, self._lease)
        self._live_topics = LiveTopicPublisher(context, self._lease)
        self._jobs: list[_PeriodicJob] = []
        self._threads: list[threading.Thread] = []
        self._stop_event = threading.Event()
        self._resources = ExitStack()
        self._warnings = RateLimitedLogger()

    def add_job(self, interval_s: float, job: Callable[[], None], leader_only: bool = False) -> None:
        """Call `job` repeatedly, pausing `interval_s` between calls. Add jobs before entering the runner."""
        self._jobs.append(_PeriodicJob(interval_s, job, leader_only))

    def __enter__(self) -> Self:
        alert_evaluator = AlertEvaluator(self._context, self._lease)
        fault_monitor = FaultMonitor(self._context, self._lease)
        mqtt_notifier = MqttNotifier(self._context, self._lease)
        webhook_notifier = WebhookNotifier(self._context, self._lease)
        self.add_job(_SNAPSHOT_INTERVAL_S, self._context.refresh_snapshot)
        self.add_job(RENEW_INTERVAL_S, self._lease.renew)
        self.add_job(_ALERT_INTERVAL_S, lambda: alert_evaluator.evaluate(time.monotonic()), leader_only=True)
        self.add_job(_FAULT_INTERVAL_S, lambda: fault_monitor.update_faults(time.monotonic()), leader_only=True)
        self.add_job(_SNAPSHOT_INTERVAL_S, self._live_topics.publish_topics)
        self.add_job(_ALERT_INTERVAL_S, mqtt_notifier.publish_alerts, leader_only=True)
        self.add_job(_ALERT_INTERVAL_S, webhook_notifier.post_alerts, leader_only=True)
        self.add_job(_MAINTENANCE_INTERVAL_S, self._run_maintenance, leader_only=True)

        self._context.refresh_snapshot()
        self._lease.renew()
        self._resources.enter_context(mqtt_notifier.client)
        self._threads = [threading.Thread(target=self._repeat_job, args=[job], daemon=True) for job in self._jobs]
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._resources:
            self._stop_event.set()
            self._live_topics.close()  # before the lease is released, so that the next leader publishes last
            deadline = time.monotonic() + _SHUTDOWN_TIMEOUT_S
            for thread in self._threads:
                thread.join(max(deadline - time.monotonic(), 0))
            with suppress(SQLAlchemyError, LeaseLostError):
                self._lease.release()

    def _run_maintenance(self) -> None:
        for _ in self._maintenance.run_steps():
            if self._stop_event.wait(_MAINTENANCE_STEP_PAUSE_S):
                return

    def _repeat_job(self, job: _PeriodicJob) -> None:
        while not self._stop_event.is_set():
            try:
                if self._lease.is_held or not job.leader_only:
                    job.run()
            except LeaseLostError:
                pass
            except (EdgeReidError, SQLAlchemyError, OSError) as error:
                reason = summarise_database_error(error) if isinstance(error, DBAPIError) else str(error)
                self._warnings.warn(f"background job: {scrub_text(reason)}")
            except Exception:  # one failed run must not stop the job permanently
                lines = traceback.format_exc().splitlines()
                log.error("a background job failed\n%s", "\n".join(map(scrub_text, lines)))
                self._stop_event.wait(_UNEXPECTED_ERROR_PAUSE_S)
            self._stop_event.wait(job.interval_s)
