"""The stored record of which boot of a camera's node was counted in each period."""

import logging
from collections.abc import Collection

import msgspec
import sqlalchemy as sa

from edge_reid.central.clock_steps import ClockAnchor, ClockStep
from edge_reid.central.db.tables import counted_boots
from edge_reid.central.db.write_buffer import WriteBuffer

log = logging.getLogger(__name__)

_MAX_SPANS = 64
_MAX_CONCURRENT_BOOTS = 64


class CountedSpan(msgspec.Struct):
    """A period, in Unix time, in which `boot` was the counted one and all its crossings have been stored."""

    boot: str
    began_s: float
    ended_s: float


class BootHistory(msgspec.Struct):
    """One camera's `counted_boots.state`. The field names are the stored keys."""

    counted_boot: str | None = None  # None if no node is running
    spans: list[CountedSpan] = []  # oldest first
    concurrent_boots: list[str] = []  # those that are known to have run at the same time as another
    crossing_ranges: dict[str, tuple[float, float]] = {}  # the first and last stored crossing of each recent boot
    clock_step: ClockStep | None = None  # the latest step of the server's clock
    clock_anchor: ClockAnchor | None = None  # from a recent health report

    def start_span(self, boot: str, time_s: float) -> CountedSpan:
        """Append and return an empty span at `time_s`."""
        self.spans = [*self.spans, CountedSpan(boot, time_s, time_s)][-_MAX_SPANS:]
        return self.spans[-1]

    def mark_concurrent(self, *boots: str) -> bool:
        """Add `boots` to `concurrent_boots`, and return whether any was new."""
        new_boots = [boot for boot in boots if boot not in self.concurrent_boots]
        self.concurrent_boots = [*self.concurrent_boots, *new_boots][-_MAX_CONCURRENT_BOOTS:]
        return bool(new_boots)


def read_boot_histories(connection: sa.Connection, cameras: Collection[str]) -> dict[str, BootHistory]:
    """Return the history of each of `cameras`, which is empty if it is missing or damaged."""
    histories = {camera: BootHistory() for camera in cameras}
    for camera, state in connection.execute(counted_boots.select().where(counted_boots.c.camera.in_(cameras))):
        try:
            histories[camera] = msgspec.json.decode(state, type=BootHistory)
        except (msgspec.DecodeError, TypeError) as error:
            log.warning("discarded the damaged row of camera %s in counted_boots: %s", camera, error)
    return histories


def buffer_boot_history(writes: WriteBuffer, camera: str, history: BootHistory) -> None:
    """Buffer the replacement of the camera's stored history."""
    writes.buffer_upsert(counted_boots, {"camera": camera, "state": msgspec.json.encode(history).decode()})
