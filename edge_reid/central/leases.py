"""Assigns partitions of a site's queues to the matchers that share its database.

Each matcher's row in `matchers` is its lease, and fences all its transactions (see `db.fencing`). Its partitions, in
`leases`, pass to another matcher only once that row has been deleted.
"""

import logging
import math
import os
import socket
import time
import uuid
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import sqlalchemy as sa

from edge_reid.central.clock_steps import ClockStepDetector
from edge_reid.central.db.clock import DatabaseClock
from edge_reid.central.db.fencing import renew_lease, set_idle_timeout
from edge_reid.central.db.store import Store
from edge_reid.central.db.tables import leases, matchers
from edge_reid.central.settings import QueueSettings
from edge_reid.errors import EdgeReidError

log = logging.getLogger(__name__)

LEASE_TIMEOUT_S = 10.0
_REBALANCE_LOCK_ID = 0x45524C53
_RENEWAL = matchers.update().where(matchers.c.id == sa.bindparam("matcher_id")).values(renewed_s=sa.bindparam("time_s"))


class Partition(NamedTuple):
    """Queues that have cameras in common and so run on one matcher; or a single camera that is in no queue yet."""

    queues: frozenset[str]
    cameras: frozenset[str]

    @property
    def lease_keys(self) -> frozenset[str]:
        """This partition's values of `leases.queue`."""
        return self.queues or frozenset(f"camera {camera}" for camera in self.cameras)


def compute_partitions(queues: Mapping[str, QueueSettings], enrolled_cameras: Collection[str] = ()) -> list[Partition]:
    """Return the connected components of the graph of queues and cameras, in an order that all matchers agree on."""
    partitions_by_camera = {camera: Partition(frozenset(), frozenset([camera])) for camera in enrolled_cameras}
    for name, queue in queues.items():
        connected = [partitions_by_camera[camera] for camera in queue.cameras if camera in partitions_by_camera]
        merged = Partition(
            frozenset([name]).union(*(partition.queues for partition in connected)),
            frozenset(queue.cameras).union(*(partition.cameras for partition in connected)),
        )
        partitions_by_camera.update(dict.fromkeys(merged.cameras, merged))
    partitions = set(partitions_by_camera.values())
    return sorted(partitions, key=lambda partition: (not partition.queues, min(partition.lease_keys)))


class MatcherLease:
    """The identity of one matcher process. Pass `renew` to its `Store` as the fence."""

    def __init__(self) -> None:
        self.host = socket.gethostname()
        self.matcher_id = uuid.uuid4().hex
        with suppress(OSError):  # the prefix identifies the PID namespace
            self.matcher_id = f"{Path('/proc/self/ns/pid').stat().st_ino}-{self.matcher_id}"

    def renew(self, store: Store) -> None:
        """Renew the lease in the current transaction. Raise LeaseLostError if another matcher has expired it."""
        renew_lease(store.connection, _RENEWAL, {"matcher_id": self.matcher_id, "time_s": store.get_time_s()})

    def has_matcher_exited(self, row: sa.Row[Any]) -> bool:
        """Return whether the process of a row of `matchers` is known to have ended."""
        return self.shares_pid_namespace(row.host, row.id) and not psutil.pid_exists(row.pid)

    def shares_pid_namespace(self, host: str, matcher_id: str) -> bool:
        """Return whether this process can see the process of another matcher."""
        return host == self.host and matcher_id.partition("-")[0] == self.matcher_id.partition("-")[0]


def check_no_matcher_runs(connection: sa.Connection) -> None:
    """Raise EdgeReidError if a matcher is using the database. One that was killed leaves a row, which may be recent."""
    clock = DatabaseClock()
    clock.synchronise(connection)
    is_recent = matchers.c.renewed_s > clock.get_time_s() - LEASE_TIMEOUT_S
    lease = MatcherLease()
    for row in connection.execute(matchers.select().where(is_recent)).all():
        if not lease.has_matcher_exited(row):
            raise EdgeReidError(f"a matcher on {row.host} is using the database: stop every matcher first")


class LeaseManager:
    """Registers a matcher, and acquires and releases its partitions. `store` must be fenced by `lease`."""

    def __init__(self, store: Store, lease: MatcherLease) -> None:
        self._store = store
        self._lease = lease
        self._assigned: list[Partition] = []
        self._step_detector = ClockStepDetector()
        self._clock_stepped_at = -math.inf
        with store.transaction(fenced=False):  # this creates the row that the fence checks
            set_idle_timeout(store.connection, LEASE_TIMEOUT_S, for_session=True)
            now_s = store.get_time_s()
            row = {
                "id": lease.matcher_id,
                "host": lease.host,
                "pid": os.getpid(),
                "started_s": now_s,
                "renewed_s": now_s,
            }
            store.writes.buffer_upsert(matchers, row)

    def rebalance(self, partitions: Sequence[Partition]) -> list[Partition]:
        """Return the members of `partitions` that this matcher must now run. Call it inside a transaction.

        The caller must stop running any other partition before the next call, which releases its lease.
        """
        self._store.synchronise_clock()
        if self._step_detector.detect_step(self._store.get_time_s()):
            self._clock_stepped_at = time.monotonic()
        if not self._try_lock():  # another matcher is rebalancing
            self._assigned = [partition for partition in self._assigned if partition in partitions]
            return self._assigned
        live_ids = self._expire_matchers()
        holders = self._release_unused_leases(live_ids)
        # Queues and spare cameras are balanced separately, because only queues cost CPU time.
        queue_partitions = [partition for partition in partitions if partition.queues]
        spare_partitions = [partition for partition in partitions if not partition.queues]
        self._assigned = [
            *self._select_partitions(queue_partitions, holders, live_ids),
            *self._select_partitions(spare_partitions, holders, live_ids),
        ]
        new_keys = [key for partition in self._assigned for key in partition.lease_keys if key not in holders]
        if new_keys:
            rows = [{"queue": key, "matcher": self._lease.matcher_id} for key in new_keys]
            self._store.connection.execute(leases.insert(), rows)
        return self._assigned

    def deregister(self) -> None:
        """Release every partition and remove this matcher, so that the others take over at once."""
        with self._store.transaction():
            self._store.connection.execute(leases.delete().filter_by(matcher=self._lease.matcher_id))
            self._store.connection.execute(matchers.delete().filter_by(id=self._lease.matcher_id))

    def _try_lock(self) -> bool:
        if self._store.is_sqlite:  # the fence has already taken the database's write lock
            return True
        return bool(self._store.connection.scalar(sa.select(sa.func.pg_try_advisory_xact_lock(_REBALANCE_LOCK_ID))))

    def _expire_matchers(self) -> list[str]:
        """Delete the matchers whose leases have expired, and return the ids of the others, oldest first."""
        rows = self._store.connection.execute(matchers.select().order_by(matchers.c.started_s, matchers.c.id)).all()
        return [row.id for row in rows if row.id == self._lease.matcher_id or not self._try_expire(row)]

    def _try_expire(self, row: sa.Row[Any]) -> bool:
        # After a step of the clock, every matcher gets a full timeout in which to renew its lease.
        is_clock_stable = time.monotonic() - self._clock_stepped_at >= LEASE_TIMEOUT_S
        has_timed_out = is_clock_stable and abs(self._store.get_time_s() - row.renewed_s) >= LEASE_TIMEOUT_S
        if not has_timed_out and not self._lease.has_matcher_exited(row):
            return False
        # Skip a matcher that has renewed since `row` was read, or that is in a transaction now.
        unchanged_row = (
            sa.select(matchers.c.id).filter_by(id=row.id, renewed_s=row.renewed_s).with_for_update(skip_locked=True)
        )
        if not self._store.connection.execute(matchers.delete().where(matchers.c.id.in_(unchanged_row))).rowcount:
            return False
        log.warning(
            "the lease of the matcher on %s, process %d, has expired, so its queues are free", row.host, row.pid
        )
        return True

    def _release_unused_leases(self, live_ids: list[str]) -> dict[str, str]:
        """Delete the leases of expired matchers, and those that this one no longer runs. Return each other's holder."""
        holders = {row.queue: row.matcher for row in self._store.connection.execute(leases.select())}
        running_keys = {key for partition in self._assigned for key in partition.lease_keys}
        unused_keys = [
            key
            for key, holder in holders.items()
            if holder not in live_ids or (holder == self._lease.matcher_id and key not in running_keys)
        ]
        if unused_keys:
            self._store.connection.execute(leases.delete().where(leases.c.queue.in_(unused_keys)))
        for key in unused_keys:
            del holders[key]
        return holders

    def _select_partitions(
        self, partitions: list[Partition], holders: dict[str, str], live_ids: list[str]
    ) -> list[Partition]:
        """Return this matcher's quota of `partitions`, preferring those that it already holds."""
        matcher_id = self._lease.matcher_id
        quota, remainder = divmod(len(partitions), len(live_ids))
        if live_ids.index(matcher_id) < remainder:  # the oldest matchers take the remainder
            quota += 1
        owned = [
            partition for partition in partitions if all(holders.get(key) == matcher_id for key in partition.lease_keys)
        ]
        unowned = [partition for partition in partitions if not any(key in holders for key in partition.lease_keys)]
        return (owned + unowned)[:quota]
