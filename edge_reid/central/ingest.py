"""Decodes and stores the nodes' messages, passes them to their queues, and builds the replies."""

import math
import time
from collections import defaultdict, deque
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, tzinfo
from itertools import batched
from typing import NamedTuple

from msgspec.structs import replace

from edge_reid.central.blind_intervals import record_availability_change
from edge_reid.central.boot_arbiter import BootArbiter, Verdict
from edge_reid.central.camera_lines import LineDirectory
from edge_reid.central.camera_status import CameraStatusTracker
from edge_reid.central.clock_step_handler import ClockStepHandler
from edge_reid.central.clock_steps import ClockStepDetector
from edge_reid.central.counted_boots import read_boot_histories
from edge_reid.central.counting_faults import FAULT_TEXTS, read_effective_faults, record_fault_period
from edge_reid.central.db import repository, tables
from edge_reid.central.db.rows import build_untimed_row
from edge_reid.central.db.store import Store
from edge_reid.central.db.write_buffer import Row
from edge_reid.central.queue_runner import QueueRunner
from edge_reid.central.settings import QueueSettings
from edge_reid.matching.validation import MAX_FUTURE_OFFSET_S, RefusedSightingError
from edge_reid.messaging.line_fields import merge_line_fields
from edge_reid.messaging.messages import (
    MAX_ACKNOWLEDGED_KEYS,
    Acknowledgement,
    AvailabilityChange,
    CountOnlySighting,
    HealthReply,
    HealthReport,
    Heartbeat,
    LastWill,
    MalformedMessageError,
    NodeMessage,
    OutboxEntry,
    ServerMessage,
    SightingMessage,
    decode_message,
)
from edge_reid.messaging.tls import CertificateExpiryMonitor
from edge_reid.utils.rate_limited_log import RateLimitedLogger

_FUTURE_TOLERANCE_S = 86400.0
_MIN_NONZERO_TIME_S = 1e-9

type Reply = tuple[str, ServerMessage]  # the destination camera and the message


class ReceivedMessage(NamedTuple):
    """An undecoded MQTT message."""

    camera: str  # from the topic
    payload: bytes
    received_at: float  # on the monotonic clock


class MessageIngestor:
    """Resumes from the contents of the store. Every `now` is on the monotonic clock.

    After any exception its state is ahead of the store, so it must be discarded and constructed again. Pass
    the same `step_detector` each time, so that a step of the clock during an outage of the database is detected.
    """

    def __init__(
        self,
        store: Store,
        expiry_monitor: CertificateExpiryMonitor | None = None,
        step_detector: ClockStepDetector | None = None,
    ) -> None:
        self._store = store
        self._warnings = RateLimitedLogger()
        self._lines = LineDirectory()
        self._camera_statuses = CameraStatusTracker(store, self._lines, expiry_monitor or CertificateExpiryMonitor())
        self._queues: deque[QueueRunner] = deque()  # in round-robin order
        self._queues_by_camera: dict[str, list[QueueRunner]] = {}
        self._arbiters: dict[str, BootArbiter] = {}
        self._step_detector = step_detector or ClockStepDetector()
        self._clock_steps = ClockStepHandler(store)

    def set_queues(
        self,
        queues: Mapping[str, QueueSettings],
        now: float,
        unassigned_cameras: Collection[str] = (),
        zone: tzinfo = UTC,
    ) -> None:
        """Run exactly these queues, and also accept messages from `unassigned_cameras`, which are in no queue.

        The exits' schedules are in the time zone `zone`.
        """
        step = self._step_detector.detect_step(self._store.get_time_s())
        runners = {
            runner.name: runner
            for runner in self._queues
            if runner.name in queues and runner.apply_settings(queues[runner.name])
        }
        for runner in self._queues:
            if runner.name not in runners:
                runner.save_state(now)
        self._store.flush_writes()
        if queues or unassigned_cameras:
            with self._store.transaction():
                self._lines.load_rows(self._store.connection)
        for name in queues.keys() - runners.keys():
            with self._store.transaction():
                runners[name] = QueueRunner(name, queues[name], self._store, self._lines, now)
        self._queues = deque(runners.values())
        self._queues_by_camera = {camera: [] for camera in unassigned_cameras}
        for runner in self._queues:
            runner.zone = zone
            for camera in runner.settings.cameras:
                self._queues_by_camera.setdefault(camera, []).append(runner)
        self._camera_statuses.set_cameras(self._queues_by_camera, now)
        self._camera_statuses.set_references([reference for queue in queues.values() for reference in queue.references])
        self._load_arbiters(now)
        # A queue that has just been loaded finds a backward step itself, and is then no longer live at the old time.
        self._clock_steps.set_cameras(self._queues_by_camera, self._arbiters, now)
        if step:
            self._clock_steps.handle_step(step, now)

    def process_batch(self, batch: Sequence[ReceivedMessage], now: float) -> list[Reply]:
        """Commit a batch of messages, and then return the replies to send."""
        if step := self._step_detector.detect_step(self._store.get_time_s()):
            self._clock_steps.handle_step(step, now)
        decoded = [
            (message, received.received_at) for received in batch if (message := self._decode_received(received))
        ]
        messages = [message for message, _ in decoded]
        cameras = {message.camera for message in messages}
        for message in messages:
            self._arbiters[message.camera].observe_message(message, now)
        self._select_counted_boots(cameras, now)
        for message, received_at in decoded:  # first, because a report decides which queues receive the sightings
            if isinstance(message, HealthReport) and self._arbiters[message.camera].is_counted(message.boot):
                segments = merge_line_fields(message.line, message.lines)
                self._buffer_line_rows(self._lines.set_segments(message.camera, segments))
                self._clock_steps.check_report(message, self._to_server_time_s(received_at), now)
        entries = [
            message
            for message in messages
            if isinstance(message, (SightingMessage, CountOnlySighting, AvailabilityChange))
        ]
        if entries:
            with self._store.transaction():
                entries = self._arbitrate_and_store(entries, now)
        finished_boots = {}
        for message in messages:
            is_status = isinstance(message, (Heartbeat, HealthReport, LastWill))
            if is_status and not self._arbiters[message.camera].is_counted(message.boot):
                continue
            self._camera_statuses.handle_message(message, now)
            if isinstance(message, Heartbeat) and self._handle_heartbeat(message, now):
                finished_boots[message.camera] = message.boot
            elif isinstance(message, LastWill):
                for runner in self._queues_by_camera[message.camera]:
                    runner.watermarks.handle_last_will(message.camera, message.boot)
        for camera in cameras:
            self._arbiters[camera].save_if_changed()
        self._store.flush_writes()

        acknowledgements = _build_acknowledgements(entries, finished_boots)
        health_replies: list[Reply] = [
            (message.camera, self._build_health_reply(message, received_at))
            for message, received_at in decoded
            if isinstance(message, HealthReport)
        ]
        return health_replies + acknowledgements

    def advance_queues(self, now: float, time_budget_s: float = math.inf) -> bool:
        """Match the queues in round-robin order, and return whether all of them reached their watermarks.

        It stops after about `time_budget_s`, so that matching does not delay the storing of messages.
        """
        deadline = time.monotonic() + time_budget_s
        is_caught_up = True
        for _ in range(len(self._queues)):
            if time.monotonic() > deadline:
                is_caught_up = False
                break
            runner = self._queues[0]
            self._queues.rotate(-1)
            if not runner.advance(now, deadline):
                is_caught_up = False
                break
        self._store.flush_writes()
        return is_caught_up

    def refresh_cameras(self, now: float) -> None:
        """Save the cameras' statuses and reload their configurations. Call it in a transaction, every few seconds."""
        for camera, arbiter in self._arbiters.items():
            self._camera_statuses.set_clone_boots(camera, arbiter.list_clone_boots(now))
        self._camera_statuses.refresh_statuses(now)
        time_s = self._store.get_time_s()
        faults = read_effective_faults(self._store.connection, time_s)
        for runner in self._queues:
            references = runner.settings.list_open_references(time_s, runner.zone)
            runner.status_reporter.has_counting_fault = any(
                fault.select_affected(references, self._lines) for fault in faults
            )

    def _load_arbiters(self, now: float) -> None:
        cameras = self._queues_by_camera.keys()
        self._arbiters = {camera: arbiter for camera, arbiter in self._arbiters.items() if camera in cameras}
        if new_cameras := cameras - self._arbiters.keys():
            with self._store.transaction():
                for camera, history in read_boot_histories(self._store.connection, new_cameras).items():
                    self._arbiters[camera] = BootArbiter(camera, history, self._store, now)

    def _select_counted_boots(self, cameras: Collection[str], now: float) -> None:
        for camera in cameras:
            if self._arbiters[camera].select_boot(now):
                with self._store.transaction():
                    self._arbiters[camera].apply_takeover()
                    self._arbiters[camera].save_if_changed()
                    self._reload_blind_status(camera)

    def _arbitrate_and_store(self, entries: Sequence[OutboxEntry], now: float) -> list[OutboxEntry]:
        """Store the entries that are not a clone's copies, and return those that can be acknowledged."""
        acknowledged = []
        # Each boot's entries are stored before the next boot's are judged, since those may be copies of them.
        entries_by_boot = defaultdict(list)
        for entry in entries:
            entries_by_boot[entry.camera, entry.boot].append(entry)
        accepted: list[OutboxEntry] = []
        accepted_cameras: set[str] = set()
        for (camera, _), boot_entries in entries_by_boot.items():
            if camera in accepted_cameras:
                self._store_entries(accepted, now)
                accepted = []
                accepted_cameras = set()
            accepted_cameras.add(camera)
            for entry in boot_entries:
                verdict = self._arbiters[camera].judge_entry(entry)
                if verdict is Verdict.STORE:
                    accepted.append(entry)
                if verdict is not Verdict.DEFER:
                    acknowledged.append(entry)
        self._store_entries(accepted, now)
        return acknowledged

    def _decode_received(self, received: ReceivedMessage) -> NodeMessage | None:
        """Return the validated message, or None if it must be ignored."""
        if received.camera not in self._queues_by_camera:  # its queue has just moved to another matcher
            return None
        try:
            message = decode_message(received.payload)
            if isinstance(message, (Acknowledgement, HealthReply)):
                raise MalformedMessageError(f"only the matcher sends {type(message).__name__} messages")
            if message.camera != received.camera:
                raise MalformedMessageError(f"its camera field is {message.camera}, which differs from its topic")
        except MalformedMessageError as error:
            self._store.writes.buffer_refusal(received.camera, "malformed")
            self._warnings.warn(f"ignored a malformed message from camera {received.camera}: {error}")
            return None
        # PostgreSQL rejects a whole batch if a trigger's division of one time underflows.
        is_tiny = isinstance(message, (SightingMessage, CountOnlySighting)) and _is_tiny_time(message.time_s)
        return replace(message, time_s=0.0) if is_tiny else message

    def _store_entries(self, entries: Sequence[OutboxEntry], now: float) -> None:
        timed_sightings = []
        for entry in entries:
            if isinstance(entry, AvailabilityChange):
                # A change without a time is covered by the STOPPED interval of the node's next boot.
                if entry.time_s is not None:
                    self._store_availability_change(entry, self._clock_steps.correct_stale_time(entry.time_s, now))
            elif isinstance(entry, CountOnlySighting) and entry.time_s is None:
                self._store.writes.buffer_insert(tables.untimed, build_untimed_row(entry, self._store.get_time_s()))
                self._warnings.warn(
                    f"some crossings at camera {entry.camera} have no time: it lost power before its clock was set"
                )
            else:
                timed_sightings.append(entry)
        new_ids = repository.insert_sightings(self._store.connection, timed_sightings)
        for message in timed_sightings:
            sighting_id = new_ids.pop((message.camera, message.boot, message.sequence), None)
            if sighting_id is None:  # a duplicate
                continue
            self._buffer_line_rows(self._lines.add_line(message.camera, message.line))
            if isinstance(message, CountOnlySighting):
                self._store.writes.buffer_refusal(message.camera, "expired")
            elif not self._clock_steps.is_resynchronising(now):
                self._add_to_queues(sighting_id, message)

    def _buffer_line_rows(self, rows: Sequence[Row]) -> None:
        for row in rows:
            self._store.writes.buffer_upsert(tables.camera_lines, row)

    def _store_availability_change(self, change: AvailabilityChange, time_s: float) -> None:
        runners = self._queues_by_camera[change.camera]
        watermarks_s = [runner.watermarks.cameras[change.camera].watermark_s for runner in runners]
        record_availability_change(self._store.connection, change, time_s, max(watermarks_s, default=-math.inf))
        self._reload_blind_status(change.camera)
        if change.fault_cause and change.fault_cause in FAULT_TEXTS:  # a newer node may send other causes
            began_s = time_s - max(change.duration_s or 0, 0)
            record_fault_period(self._store.connection, change.camera, change.fault_cause, began_s, time_s)
            self._warnings.warn(f"camera {change.camera} had the counting fault {change.fault_cause} while offline")

    def _reload_blind_status(self, camera: str) -> None:
        for runner in self._queues_by_camera[camera]:
            runner.status_reporter.reload_blind_status(camera)

    def _add_to_queues(self, sighting_id: int, message: SightingMessage) -> None:
        refusals = {}
        if self._is_far_future(message.camera, message.time_s):
            refusals["future"] = "its time is far in the future; set that clock"
        else:
            for runner in self._queues_by_camera[message.camera]:
                try:
                    runner.add_sighting(sighting_id, message)
                except RefusedSightingError as error:
                    refusals[error.reason] = error.why
        for reason, description in refusals.items():
            self._store.writes.buffer_refusal(message.camera, reason)
            self._warnings.warn(f"refused a sighting from {message.camera}: {description}")

    def _handle_heartbeat(self, heartbeat: Heartbeat, now: float) -> bool:
        """Return whether `heartbeat` ends a recording that all of the camera's queues have finished matching."""
        if self._is_far_future(heartbeat.camera, heartbeat.complete_s):
            self._warnings.warn(f"ignored a heartbeat from {heartbeat.camera}: its clock is far ahead; set it")
            return False
        if self._clock_steps.is_resynchronising(now):
            return False
        self._arbiters[heartbeat.camera].record_heartbeat(heartbeat)
        finished_flags = [
            runner.handle_heartbeat(heartbeat, now) for runner in self._queues_by_camera[heartbeat.camera]
        ]
        return heartbeat.ended and all(finished_flags)

    def _build_health_reply(self, report: HealthReport, received_at: float) -> HealthReply:
        return HealthReply(
            boot=report.boot,
            request_sent_s=report.request_sent_s,
            request_received_s=self._to_server_time_s(received_at),
            reply_sent_s=self._store.get_time_s(),
            remote_config=self._camera_statuses.get_remote_config(report.camera),
        )

    def _to_server_time_s(self, received_at: float) -> float:
        return self._store.get_time_s() - (time.monotonic() - received_at)

    def _is_far_future(self, camera: str, time_s: float) -> bool:
        """Return whether `time_s` is over a day ahead.

        The server's own clock may be wrong. A time up to a year ahead of it is therefore compared with the watermarks
        of the other cameras in the same queues instead, and is accepted if they have none.
        """
        lead_s = time_s - self._store.get_time_s()
        if lead_s <= _FUTURE_TOLERANCE_S:
            return False
        if lead_s >= MAX_FUTURE_OFFSET_S:
            return True
        other_watermarks_s = [
            progress.watermark_s
            for runner in self._queues_by_camera[camera]
            for name, progress in runner.watermarks.cameras.items()
            if name != camera
        ]
        return _FUTURE_TOLERANCE_S < time_s - max(other_watermarks_s, default=-math.inf) < math.inf


def _is_tiny_time(time_s: float | None) -> bool:
    return time_s is not None and 0 < abs(time_s) < _MIN_NONZERO_TIME_S


def _build_acknowledgements(entries: Sequence[OutboxEntry], finished_boots: Mapping[str, str]) -> list[Reply]:
    """Acknowledge every entry, including refused ones, which their nodes would otherwise resend for ever."""
    keys_by_camera = defaultdict(list)
    for entry in entries:
        keys_by_camera[entry.camera].append((entry.boot, entry.sequence))
    replies: list[Reply] = [
        (camera, Acknowledgement(list(key_batch)))
        for camera, keys in keys_by_camera.items()
        for key_batch in batched(keys, MAX_ACKNOWLEDGED_KEYS)
    ]
    replies += [(camera, Acknowledgement([], boot)) for camera, boot in finished_boots.items()]
    return replies
