"""Applies a step of the server's clock to the running queues and cameras."""

import logging
import math
from collections.abc import Collection, Mapping

from edge_reid.central.blind_intervals import record_clock_step
from edge_reid.central.boot_arbiter import BootArbiter
from edge_reid.central.clock_steps import RESYNC_DURATION_S, ClockStep
from edge_reid.central.db.store import Store
from edge_reid.central.queue_runner import QueueRunner
from edge_reid.messaging.messages import HealthReport

log = logging.getLogger(__name__)

_MAX_DELIVERY_DELAY_S = 60.0  # from an availability change to its arrival, if the node is online


class ClockStepHandler:
    """Resets the live queues after a step, and records it as a blind interval. `now` is on the monotonic clock."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._queues_by_camera: Mapping[str, Collection[QueueRunner]] = {}
        self._arbiters: Mapping[str, BootArbiter] = {}
        self._runners: Collection[QueueRunner] = ()
        self._latest_step: ClockStep | None = None
        self._resync_ends_at = -math.inf

    def set_cameras(
        self, queues_by_camera: Mapping[str, Collection[QueueRunner]], arbiters: Mapping[str, BootArbiter], now: float
    ) -> None:
        """Apply later steps to these cameras, and handle a backward step from before their queues were loaded."""
        self._queues_by_camera = queues_by_camera
        self._arbiters = arbiters
        self._runners = list(dict.fromkeys(runner for runners in queues_by_camera.values() for runner in runners))
        steps = {runner: step for runner in self._runners if (step := runner.watermarks.missed_clock_step)}
        if steps:
            self._apply_step(max(steps.values()), steps.keys(), now)
        for runner in steps:
            runner.watermarks.missed_clock_step = None

    def handle_step(self, step: ClockStep, now: float) -> None:
        """Handle a step that happened while this process ran."""
        self._apply_step(step, self._runners, now)

    def check_report(self, report: HealthReport, received_s: float, now: float) -> None:
        """Handle a forward step while no matcher ran, if the `report` of a counted boot reveals one."""
        if step := self._arbiters[report.camera].detect_missed_step(report, received_s):
            for runner in self._runners:  # each was loaded after the step, and took it for downtime
                runner.watermarks.shorten_silences(step.size_s, now)
            self.handle_step(step, now)

    def is_resynchronising(self, now: float) -> bool:
        """Return whether some nodes may not have followed the latest step yet."""
        return now < self._resync_ends_at

    def correct_stale_time(self, time_s: float, now: float) -> float:
        """Return `time_s` on the current clock, if its node has not followed the latest step yet."""
        if self._latest_step and self.is_resynchronising(now):
            return self._latest_step.correct_stale_time(time_s, _MAX_DELIVERY_DELAY_S)
        return time_s

    def _apply_step(self, step: ClockStep, runners: Collection[QueueRunner], now: float) -> None:
        """Reset those of `runners` that are live, and record a blind interval for their cameras and unassigned ones."""
        log.warning(
            "the server's clock was stepped by %+.0f s, so people who are queuing now will get no wait", step.size_s
        )
        self._latest_step = step
        self._resync_ends_at = now + RESYNC_DURATION_S
        for arbiter in self._arbiters.values():
            arbiter.discard_clock_anchor()
        live_runners = [runner for runner in runners if runner.watermarks.has_live_camera(step.old_time_s, now)]
        for runner in live_runners:
            runner.reset_after_clock_step(step.size_s, now)
        cameras = {camera for runner in live_runners for camera in runner.settings.cameras}
        cameras.update(camera for camera, queues in self._queues_by_camera.items() if not queues)
        with self._store.transaction():
            for camera in cameras:
                record_clock_step(self._store.connection, camera, step)
                self._arbiters[camera].follow_clock_step(step)
                self._arbiters[camera].save_if_changed()
                for runner in self._queues_by_camera[camera]:
                    runner.status_reporter.reload_blind_status(camera)
