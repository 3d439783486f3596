"""Elects the one process, among those that share a database, that runs the background jobs."""

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from edge_reid.central.db.dashboard_tables import duty as leader_table
from edge_reid.central.db.fencing import LeaseLostError, renew_lease, set_idle_timeout

RENEW_INTERVAL_S = 3.0
_LEASE_TIMEOUT_S = 5 * RENEW_INTERVAL_S
_NO_HOLDER = ""


class LeaderLease:
    """One candidate's view of the leader's lease, which is the single row of the `duty` table.

    Each renewal increments the row's counter, `beat`. No clocks are compared: a candidate takes over once it has
    observed the same counter for `timeout_s` on its own monotonic clock.
    """

    def __init__(self, engine: sa.Engine, timeout_s: float = _LEASE_TIMEOUT_S) -> None:
        self._engine = engine
        self._timeout_s = timeout_s
        self._holder_id = uuid.uuid4().hex
        self._observed_row: tuple[str, int] | None = None
        self._observed_at = 0.0
        self._expires_at = 0.0

    @property
    def is_held(self) -> bool:
        """Whether this process is the leader."""
        return time.monotonic() < self._expires_at

    def renew(self) -> None:
        """Renew the lease, or acquire it if it is free or has expired."""
        now = time.monotonic()
        with self._engine.connect() as connection:
            holder, counter = connection.execute(sa.select(leader_table.c.holder, leader_table.c.beat)).one()
        if self._observed_row != (holder, counter):
            self._observed_row = (holder, counter)
            self._observed_at = now
        is_available = holder in (_NO_HOLDER, self._holder_id) or now - self._observed_at >= self._timeout_s
        is_acquired = is_available and self._try_acquire(counter)
        self._expires_at = now + self._timeout_s if is_acquired else 0.0

    @contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        """Open a transaction that is fenced by the lease. Raise LeaseLostError if another process is the leader."""
        renewal = leader_table.update().filter_by(holder=self._holder_id).values(beat=leader_table.c.beat + 1)
        with self._engine.begin() as connection:
            set_idle_timeout(connection, _LEASE_TIMEOUT_S, for_session=False)
            try:
                renew_lease(connection, renewal)
            except LeaseLostError:
                self._expires_at = 0.0
                raise
            yield connection

    def release(self) -> None:
        """Free the lease if it is held, so that another candidate need not wait for its expiry."""
        if self.is_held:
            with self.transaction() as connection:
                connection.execute(leader_table.update().values(holder=_NO_HOLDER))
            self._expires_at = 0.0

    def _try_acquire(self, expected_counter: int) -> bool:
        """Compare and swap: take the row if this process holds it, or if its counter is still `expected_counter`."""
        is_claimable = (leader_table.c.holder == self._holder_id) | (leader_table.c.beat == expected_counter)
        claim = leader_table.update().where(is_claimable).values(holder=self._holder_id, beat=leader_table.c.beat + 1)
        with self._engine.begin() as connection:
            return bool(connection.execute(claim).rowcount)
