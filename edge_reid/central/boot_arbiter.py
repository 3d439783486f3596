"""Selects the one node that is counted when several run under one camera name, as after cloning an SD card.

The first boot to send a health report is the *counted* boot, until it disconnects, falls silent, or is blind while
another is not. Another boot's entries stay unacknowledged, and so in its outbox, until one of two things happens:
the counted boot's watermark passes them, and they are discarded; or their own boot becomes the counted one.

Nothing is discarded unless its boot ran at the same time as another. A restart never overlaps its
predecessor, and a node sends no heartbeat until the backlog of its earlier boots has been acknowledged.
"""

import logging
import math
from dataclasses import dataclass
from enum import Enum, auto

from edge_reid.central.blind_intervals import is_boot_blind, record_takeover
from edge_reid.central.clock_steps import MAX_IGNORED_STEP_S, ClockAnchor, ClockStep
from edge_reid.central.counted_boots import BootHistory, CountedSpan, buffer_boot_history
from edge_reid.central.crossing_copies import MAX_COPY_OFFSET_S, CopyFinder
from edge_reid.central.db.store import Store
from edge_reid.central.watermarks import LIVE_TOLERANCE_S
from edge_reid.messaging.availability import BlindReason
from edge_reid.messaging.messages import (
    AvailabilityChange,
    HealthReport,
    Heartbeat,
    LastWill,
    NodeMessage,
    OutboxEntry,
)

log = logging.getLogger(__name__)

BOOT_TIMEOUT_S = 12.0  # over two health intervals
_MIN_OVERLAP_S = 2.0  # twice the largest difference between two nodes' clocks
_MAX_TRACKED_BOOTS = 64


class Verdict(Enum):
    """What to do with an outbox entry."""

    STORE = auto()
    DISCARD = auto()  # acknowledge it without storing it
    DEFER = auto()  # do not acknowledge it, so that its node resends it


@dataclass
class _Boot:
    """What has been received from one boot. All times are on the server's monotonic clock."""

    first_received_at: float
    last_received_at: float
    report: HealthReport | None = None
    min_offset_s: float = math.inf  # from the node's monotonic clock to the server's, by the least delayed report

    @property
    def reported_at(self) -> float:
        """When the latest health report was sent. A message that was delayed in transit cannot advance this."""
        return self.report.request_sent_s + self.min_offset_s if self.report else -math.inf


class BootArbiter:
    """Arbitrates between the boots of one camera. Every `now` is on the monotonic clock."""

    def __init__(self, camera: str, history: BootHistory, store: Store, now: float) -> None:
        self._camera = camera
        self._history = history
        self._store = store
        self._boots = {history.counted_boot: _Boot(now, now)} if history.counted_boot else {}
        spans = history.spans
        self._span = spans[-1] if spans and spans[-1].boot == history.counted_boot else None  # the counted boot's
        self._span_started_at = now
        self._live_spans: list[CountedSpan] = []  # those seen live since the server's clock was last stepped
        self._copy_finder = CopyFinder(camera, history, store)
        self._is_dirty = False
        self._is_anchor_from_store = True
        self._is_takeover_pending = False
        self._takeover_report: HealthReport | None = None  # until a later report confirms or corrects it

    def observe_message(self, message: NodeMessage, now: float) -> None:
        """Update the state of the boot that sent `message`. Call it for a whole batch before `select_boot`."""
        if isinstance(message, LastWill):
            if message.boot in self._boots:
                self._boots[message.boot].last_received_at = -math.inf
            return
        if _is_damage_report(message):
            return
        boot = self._boots.pop(message.boot, None) or _Boot(now, now)
        self._boots[message.boot] = boot  # the dictionary is ordered by recency
        boot.last_received_at = now
        if isinstance(message, HealthReport):
            boot.min_offset_s = min(boot.min_offset_s, now - message.request_sent_s)
            if not boot.report or message.request_sent_s >= boot.report.request_sent_s:
                boot.report = message
                self._verify_takeover(message)
        if len(self._boots) > _MAX_TRACKED_BOOTS:
            del self._boots[next(name for name in self._boots if name != self._history.counted_boot)]

    def select_boot(self, now: float) -> bool:
        """Choose the counted boot. Return whether `apply_takeover` must be called."""
        running = self._list_running(now)
        counted = self._history.counted_boot
        if counted in self._boots:
            self._detect_concurrency(counted, now)
        is_running = counted in self._boots and now - self._boots[counted].last_received_at < BOOT_TIMEOUT_S
        if is_running and counted and not self._is_blind(counted):
            return self._is_takeover_pending
        candidates = [name for name in running if not self._is_blind(name)]
        if is_running:
            candidates = [name for name in candidates if name in self._history.concurrent_boots]
        selected = next(iter(candidates), counted if is_running else next(iter(running), None))
        if selected != counted:
            self._history.counted_boot = selected
            self._span = None
            self._is_dirty = True
            self._is_takeover_pending = selected in self._history.concurrent_boots
            if self._is_takeover_pending:
                log.warning("camera %s is now counted from its node with boot %s", self._camera, selected)
        return self._is_takeover_pending

    def apply_takeover(self) -> None:
        """Give the camera the availability of the clone that is now counted. Call it inside a transaction."""
        self._is_takeover_pending = False
        boot = self._history.counted_boot
        if boot and (report := self._boots[boot].report):
            self._takeover_report = report
            record_takeover(self._store.connection, self._camera, boot, report.blind, self._store.get_time_s())

    def is_counted(self, boot: str) -> bool:
        """Return whether the heartbeats and health reports of `boot` describe the camera."""
        return self._history.counted_boot in (None, boot)

    def record_heartbeat(self, heartbeat: Heartbeat) -> None:
        """Extend the counted boot's span to the watermark in `heartbeat`."""
        if heartbeat.boot != self._history.counted_boot:
            return
        span = self._include_time(heartbeat.boot, heartbeat.complete_s)
        span.ended_s = max(span.ended_s, heartbeat.complete_s)
        self._is_dirty |= heartbeat.boot in self._history.concurrent_boots
        is_live = abs(heartbeat.complete_s - self._store.get_time_s()) < LIVE_TOLERANCE_S and not heartbeat.ended
        if is_live and not (self._live_spans and self._live_spans[-1] is span):
            self._live_spans = [*self._live_spans, span][-_MAX_TRACKED_BOOTS:]

    def judge_entry(self, entry: OutboxEntry) -> Verdict:
        """Decide what to do with `entry`. Call it inside a transaction, before the batch's sightings are inserted."""
        if entry.time_s is None or _is_damage_report(entry):
            return Verdict.STORE
        verdict = self._judge_timed_entry(entry, entry.time_s)
        if verdict is Verdict.STORE and not isinstance(entry, AvailabilityChange):
            self._is_dirty |= self._copy_finder.record_crossing(entry.boot, entry.time_s)
        return verdict

    def _judge_timed_entry(self, entry: OutboxEntry, time_s: float) -> Verdict:
        self._detect_overlap(entry.boot, time_s)
        counted = self._history.counted_boot
        is_concurrent = entry.boot in self._history.concurrent_boots
        is_covered = is_concurrent and self._is_covered(entry.boot, time_s)
        if isinstance(entry, AvailabilityChange):
            is_counted = self.is_counted(entry.boot) or self._was_counted(entry.boot, time_s)
            if is_covered:
                return Verdict.DISCARD
            if is_concurrent and not is_counted:
                # The counted boot may already have died, and then this change describes the camera after a takeover.
                # Without a span it may be the counted node's own backlog, which must not wait for that node.
                is_decided = self._has_watermark_passed(time_s) if self._span else not self._is_reporting(entry.boot)
                return Verdict.DISCARD if is_decided else Verdict.DEFER
        elif self._copy_finder.claim_copy(entry, time_s) or is_covered:
            return Verdict.DISCARD
        if entry.boot == counted:
            self._include_time(counted, time_s)
        if self.is_counted(entry.boot):
            return Verdict.STORE
        if self._span is None:  # the counted boot has sent nothing of its own, so this may be its backlog
            return Verdict.DEFER if self._is_reporting(entry.boot) else Verdict.STORE
        return Verdict.STORE if is_concurrent and self._has_watermark_passed(time_s) else Verdict.DEFER

    def list_clone_boots(self, now: float) -> list[str]:
        """Return the boots that are running at the same time, the counted one first, or [] if there is only one."""
        boots = [name for name in self._list_running(now) if name in self._history.concurrent_boots]
        return sorted(boots, key=lambda name: name != self._history.counted_boot) if len(boots) > 1 else []

    def detect_missed_step(self, report: HealthReport, received_s: float) -> ClockStep | None:
        """Return a forward step of the server's clock while no matcher ran. Call it for the counted boot's reports.

        Only a node that ran meanwhile can tell such a step from downtime.
        """
        anchor = ClockAnchor(report.boot, report.request_sent_s, received_s)
        stored = self._history.clock_anchor
        step = stored.find_forward_step(anchor) if stored and self._is_anchor_from_store else None
        self._is_anchor_from_store = False
        if not stored or stored.boot != report.boot or abs(stored.measure_shift_s(anchor)) > MAX_IGNORED_STEP_S:
            self._history.clock_anchor = anchor
            self._is_dirty = True
        return step

    def discard_clock_anchor(self) -> None:
        """Prevent `detect_missed_step` from reporting a step that has been handled."""
        self._history.clock_anchor = None
        self._is_dirty = True

    def follow_clock_step(self, step: ClockStep) -> None:
        """Follow a step of the server's clock, as the nodes do with the times of their pending entries."""
        for span in self._history.spans:
            span.began_s += step.size_s
            span.ended_s += step.size_s
        self._copy_finder.follow_clock_step(step)
        self._live_spans = []
        self._span = None
        self._is_dirty = True

    def save_if_changed(self) -> None:
        """Buffer the history. The end of a span is saved at every heartbeat only while the camera has a clone."""
        if self._is_dirty:
            buffer_boot_history(self._store.writes, self._camera, self._history)
            self._is_dirty = False

    def _verify_takeover(self, report: HealthReport) -> None:
        """Repeat a takeover whose report was out of date, since the change that followed it may have been discarded."""
        previous = self._takeover_report
        if previous and previous.boot == report.boot == self._history.counted_boot:
            self._is_takeover_pending |= report.blind != previous.blind
            self._takeover_report = None

    def _list_running(self, now: float) -> list[str]:
        running = [
            name for name, boot in self._boots.items() if boot.report and now - boot.last_received_at < BOOT_TIMEOUT_S
        ]
        return sorted(running, key=lambda name: self._boots[name].first_received_at)

    def _has_watermark_passed(self, time_s: float) -> bool:
        """Return whether the counted boot has reported everything up to a clone's `time_s`."""
        return self._span is not None and time_s < self._span.ended_s - MAX_COPY_OFFSET_S

    def _is_reporting(self, name: str) -> bool:
        """Return whether a boot still sends health reports. A later boot may be sending its backlog."""
        boot = self._boots.get(name)
        return boot is not None and boot.last_received_at - boot.reported_at < BOOT_TIMEOUT_S

    def _was_counted(self, name: str, time_s: float) -> bool:
        """Return whether boot `name` was the counted one at `time_s`, unless a clone has taken over since."""
        if self._history.counted_boot in self._history.concurrent_boots:
            return False
        earlier_spans = [span for span in self._history.spans if span.began_s <= time_s]
        return bool(earlier_spans) and earlier_spans[-1].boot == name

    def _is_blind(self, name: str) -> bool:
        report = self._boots[name].report
        return bool(report and report.blind)

    def _detect_concurrency(self, counted_name: str, now: float) -> None:
        """Mark each boot from which a message arrived while the counted boot was provably still running."""
        counted = self._boots[counted_name]
        for name, boot in self._boots.items():
            if name == counted_name or now - boot.last_received_at >= BOOT_TIMEOUT_S:
                continue
            if boot.report:
                overlap_s = min(boot.reported_at, counted.reported_at) - max(
                    boot.first_received_at, counted.first_received_at
                )
            else:  # a backlog, which is the counted node's own unless it outlasts the start of that node's span
                overlap_s = counted.reported_at - boot.first_received_at
                if not self._span or boot.last_received_at <= self._span_started_at:
                    continue
            if overlap_s > _MIN_OVERLAP_S:
                self._is_dirty |= self._history.mark_concurrent(counted_name, name)

    def _detect_overlap(self, name: str, time_s: float) -> None:
        """Mark a running boot that has an entry inside another's span, although the two were never online together."""
        if name in self._history.concurrent_boots or name not in self._boots or not self._boots[name].report:
            return
        for span in self._live_spans:
            if span.boot != name and span.began_s <= time_s < span.ended_s - _MIN_OVERLAP_S:
                self._is_dirty |= self._history.mark_concurrent(span.boot, name)

    def _include_time(self, boot: str, time_s: float) -> CountedSpan:
        if self._span is None:
            self._span = self._history.start_span(boot, time_s)
            self._span_started_at = self._boots[boot].last_received_at
            self._is_dirty = True
        return self._span

    def _is_covered(self, boot: str, time_s: float) -> bool:
        """Return whether a node that ran at the same time as `boot` was counting at `time_s`."""
        return any(
            span.boot != boot
            and span.boot in self._history.concurrent_boots
            and span.began_s <= time_s < span.ended_s - MAX_COPY_OFFSET_S
            and not is_boot_blind(self._store.connection, self._camera, span.boot, time_s)
            for span in self._history.spans
        )


def _is_damage_report(message: NodeMessage) -> bool:
    """Return whether `message` reports lost outbox rows. Its boot is not that of a running node."""
    return isinstance(message, AvailabilityChange) and message.blind_reason == BlindReason.DAMAGED
