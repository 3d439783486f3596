"""Tracks the watermarks of a queue's cameras, and persists them in the `progress` table.

A camera's watermark (`complete_s`) is the time before which all its sightings have been stored.
"""

import logging
import math
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from edge_reid.central.clock_steps import MAX_IGNORED_STEP_S, ClockStep
from edge_reid.central.db import tables
from edge_reid.central.db.repository import StreamState
from edge_reid.central.db.store import Store
from edge_reid.matching.matcher import MAX_DECISION_DELAY_S
from edge_reid.matching.validation import MAX_TIME_S
from edge_reid.messaging.messages import MAX_EMBEDDING_AGE_S, Heartbeat

log = logging.getLogger(__name__)

LIVE_TOLERANCE_S = 600.0  # a source whose time is this close to the server's is live, not a recording
# The largest lag of one camera's watermark behind another's, as while it sends a backlog; or of matching behind them.
MAX_LAG_S = 300.0
_WATERMARK_TIMEOUT_S = 60.0  # a camera whose watermark has not advanced for this long is silent
_SAVE_INTERVAL_S = 5.0


@dataclass
class CameraProgress:
    """The progress of one camera in one queue."""

    advanced_at: float  # monotonic time at which `watermark_s` last changed
    boot: str = ""
    watermark_s: float = -math.inf
    state: StreamState = StreamState.RUNNING
    is_disconnected: bool = False  # its last will has arrived


class WatermarkTracker:
    """The watermarks of one queue. Construct it inside a transaction. Every `now` is on the monotonic clock.

    Attributes:
        missed_clock_step: The backward step of the server's clock since the progress was saved, if there was one.
        assumed_watermarks_s: By camera, the time up to which the queue need not wait for it, as for a closed exit.
    """

    def __init__(self, queue_name: str, camera_names: list[str], store: Store, now: float) -> None:
        self._queue_name = queue_name
        self._store = store
        self.cameras = {camera: CameraProgress(now) for camera in camera_names}
        self._unsaved_cameras: set[str] = set()
        self._saved_at = -math.inf
        self.missed_clock_step: ClockStep | None = None
        self.assumed_watermarks_s: dict[str, float] = {}
        self._load_progress(now)

    @property
    def has_ended(self) -> bool:
        """Whether every camera's recording has ended and is waiting to be matched."""
        return all(
            camera.state is StreamState.ENDED or self.assumed_watermarks_s.get(name) == math.inf
            for name, camera in self.cameras.items()
        )

    @property
    def min_watermark_s(self) -> float:
        """The watermark of the camera that is furthest behind."""
        return min(camera.watermark_s for camera in self.cameras.values())

    @property
    def max_watermark_s(self) -> float:
        """The watermark of the camera that is furthest ahead."""
        return max(camera.watermark_s for camera in self.cameras.values())

    def is_live(self, now: float) -> bool:
        """Return whether the queue's sources follow the server's clock, unlike recordings."""
        return self._is_near_server_time(self._estimate_stream_time_s(now))

    def has_timed_out(self, camera: str, now: float) -> bool:
        """Return whether the watermark of `camera` has not advanced for _WATERMARK_TIMEOUT_S."""
        return now - self.cameras[camera].advanced_at > _WATERMARK_TIMEOUT_S

    def is_behind(self, camera: str, now: float) -> bool:
        """Return whether `camera` has timed out, has never reported, or trails another camera by MAX_LAG_S."""
        return _is_behind(self.cameras[camera], self.max_watermark_s, now)

    def list_silent_cameras(self, now: float) -> list[str]:
        """Return the cameras that are behind or disconnected."""
        max_watermark_s = self.max_watermark_s
        return [
            name
            for name, camera in self.cameras.items()
            if (camera.is_disconnected and camera.state is StreamState.RUNNING)
            or _is_behind(camera, max_watermark_s, now)
        ]

    def has_live_camera(self, server_time_s: float, now: float) -> bool:
        """Return whether any camera's watermark was close to the server's time when it last advanced."""
        return any(
            abs(camera.watermark_s + elapsed_s - server_time_s) < LIVE_TOLERANCE_S
            for camera in self.cameras.values()
            for elapsed_s in (0, now - camera.advanced_at)
        )

    def handle_heartbeat(self, heartbeat: Heartbeat, now: float) -> bool:
        """Apply `heartbeat`, and return whether it changed the camera's progress."""
        camera = self.cameras[heartbeat.camera]
        camera.is_disconnected = False
        state = StreamState.ENDED if heartbeat.ended else StreamState.RUNNING
        is_replay = camera.boot == heartbeat.boot and camera.state is StreamState.MATCHED
        is_unchanged = (camera.boot, camera.watermark_s, camera.state) == (heartbeat.boot, heartbeat.complete_s, state)
        if is_replay or is_unchanged:
            return False
        self.cameras[heartbeat.camera] = CameraProgress(now, heartbeat.boot, heartbeat.complete_s, state)
        self._unsaved_cameras.add(heartbeat.camera)
        if heartbeat.ended:
            self._saved_at = -math.inf
        return True

    def handle_last_will(self, camera: str, boot: str) -> None:
        """Mark `camera` as disconnected, unless `boot` is not its current one."""
        if self.cameras[camera].boot == boot:
            self.cameras[camera].is_disconnected = True

    def compute_queue_watermark(self, now: float) -> float:
        """Return the time up to which the queue can be matched.

        That is normally the earliest watermark, but a silent camera holds the queue back by at most
        MAX_EMBEDDING_AGE_S. Once all recordings have ended, it is late enough to decide every exit.
        """
        if self.has_ended:
            return self.max_watermark_s + MAX_DECISION_DELAY_S
        stream_time_s = self._estimate_stream_time_s(now)
        oldest_awaited_s = stream_time_s - MAX_EMBEDDING_AGE_S
        # Recordings can be days apart, so one is skipped forward only after a real silence of that length.
        is_live = self._is_near_server_time(stream_time_s)
        watermark_s = math.inf
        for name, camera in self.cameras.items():
            camera_watermark_s = max(camera.watermark_s, self.assumed_watermarks_s.get(name, -math.inf))
            if is_live or now - camera.advanced_at >= MAX_EMBEDDING_AGE_S:
                camera_watermark_s = max(camera_watermark_s, oldest_awaited_s)
            watermark_s = min(watermark_s, camera_watermark_s)
        return watermark_s

    def mark_matched(self) -> None:
        """Mark the ended recordings as matched, so that the next recordings wait for each other again."""
        for camera in self.cameras.values():
            if camera.state is StreamState.ENDED:
                camera.state = StreamState.MATCHED
        self._unsaved_cameras = set(self.cameras)
        self._saved_at = -math.inf

    def shift_watermarks(self, step_s: float, now: float) -> None:
        """Follow a step of the server's clock, so that no camera appears to be silent or ahead because of it."""
        for camera in self.cameras.values():
            camera.watermark_s += step_s
        self._unsaved_cameras = set(self.cameras)
        self.save(now)

    def shorten_silences(self, duration_s: float, now: float) -> None:
        """Subtract up to `duration_s` from the time since each watermark advanced."""
        for camera in self.cameras.values():
            camera.advanced_at = min(camera.advanced_at + duration_s, now)

    def save_if_due(self, now: float) -> None:
        """Call `save` if the save interval has passed, or a recording has ended."""
        if now - self._saved_at >= _SAVE_INTERVAL_S:
            self.save(now)

    def save(self, now: float) -> None:
        """Buffer the progress of the cameras that have changed."""
        for name in self._unsaved_cameras:
            camera = self.cameras[name]
            if camera.boot:
                row = {
                    "queue": self._queue_name,
                    "camera": name,
                    "boot": camera.boot,
                    "complete_s": camera.watermark_s,
                    "state": camera.state.value,
                    "moved_s": self._store.get_time_s() - (now - camera.advanced_at),
                }
                self._store.writes.buffer_upsert(tables.progress, row)
                self._saved_at = now
        self._unsaved_cameras = set()

    def _is_near_server_time(self, time_s: float) -> bool:
        return abs(time_s - self._store.get_time_s()) < LIVE_TOLERANCE_S

    def _estimate_stream_time_s(self, now: float) -> float:
        return max(camera.watermark_s + now - camera.advanced_at for camera in self.cameras.values())

    def _load_progress(self, now: float) -> None:
        """Read the stored progress, and mark that of cameras which have left the queue."""
        connection = self._store.connection
        rows = []
        for row in connection.execute(tables.progress.select().filter_by(queue=self._queue_name)).all():
            key = {"queue": self._queue_name, "camera": row.camera}
            if not _is_valid_progress(row):
                connection.execute(tables.progress.delete().filter_by(**key))
                log.warning("queue %s: deleted the damaged watermark of camera %s", self._queue_name, row.camera)
            elif row.state != StreamState.REMOVED and row.camera in self.cameras:
                rows.append(row)
            elif row.state != StreamState.REMOVED:
                connection.execute(tables.progress.update().filter_by(**key).values(state=StreamState.REMOVED.value))

        time_s = self._store.get_time_s()
        saved_s = max((row.moved_s for row in rows if row.moved_s), default=time_s)
        if saved_s > time_s + MAX_IGNORED_STEP_S:
            self.missed_clock_step = ClockStep(saved_s, time_s)
        for row in rows:
            silence_s = max(time_s, saved_s) - row.moved_s if row.moved_s else 0
            self.cameras[row.camera] = CameraProgress(now - silence_s, row.boot, row.complete_s, StreamState(row.state))


def _is_behind(camera: CameraProgress, max_watermark_s: float, now: float) -> bool:
    is_current = max_watermark_s - camera.watermark_s < MAX_LAG_S  # False, by NaN, if no camera has reported
    return now - camera.advanced_at > _WATERMARK_TIMEOUT_S or not is_current


def _is_valid_progress(row: sa.Row[Any]) -> bool:
    times_s = (row.complete_s, row.moved_s or 0.0)
    return row.state in StreamState and all(
        isinstance(time_s, float) and abs(time_s) <= MAX_TIME_S for time_s in times_s
    )
