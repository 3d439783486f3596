"""Fences transactions with a lease, for both the matchers' partitions and the leader of the background jobs.

A lease is a row that names its holder. The holder begins every write transaction by updating that row, which locks it
until the transaction ends. If no row matches, another process has taken over and the transaction is rolled back. The
database therefore excludes two simultaneous writers, whatever their clocks say.
"""

from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa


class LeaseLostError(Exception):
    """The lease was not renewed in time, and another process has taken it over."""


def renew_lease(connection: sa.Connection, update: sa.Update, parameters: Mapping[str, Any] | None = None) -> None:
    """Execute `update` on the holder's row in the current transaction. Raise LeaseLostError if no row matches."""
    if not connection.execute(update, parameters).rowcount:
        raise LeaseLostError


def set_idle_timeout(connection: sa.Connection, timeout_s: float, *, for_session: bool) -> None:
    """Make PostgreSQL end a transaction that is idle for `timeout_s`, so that a frozen holder unlocks its row.

    The setting applies to the whole session if `for_session`, and otherwise to the current transaction. SQLite has no
    equivalent.
    """
    if connection.dialect.name == "postgresql":
        scope = "SESSION" if for_session else "LOCAL"
        connection.exec_driver_sql(f"SET {scope} idle_in_transaction_session_timeout = {round(1000 * timeout_s)}")
