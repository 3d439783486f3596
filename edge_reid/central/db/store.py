"""The matcher's connection to its database, which behaves the same on SQLite and PostgreSQL."""

import logging
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from edge_reid.central.db import repository
from edge_reid.central.db.clock import DatabaseClock
from edge_reid.central.db.connection import describe_database, open_database
from edge_reid.central.db.wal import WalTruncator
from edge_reid.central.db.write_buffer import WriteBuffer

log = logging.getLogger(__name__)


class Store:
    """A unit of work: one connection, its transactions and its buffered writes.

    `writes` can be used at any time, and is executed at the end of the next transaction. `connection`, and the
    functions in `repository` that take it, execute at once and must be used inside `transaction`.

    `fence` is called with this store at the start of each transaction, and raises if the transaction must not proceed.
    """

    def __init__(
        self, database: str | Path, migrate: bool = True, fence: Callable[[Store], None] | None = None
    ) -> None:
        self.name = describe_database(database)
        self._engine = open_database(database, migrate)
        self.connection = self._engine.connect()
        self.is_sqlite = self.connection.dialect.name == "sqlite"
        self.writes = WriteBuffer(self.is_sqlite)
        self._fence = fence
        self._wal_truncator = WalTruncator(self.name)
        self._clock = DatabaseClock()
        with self.connection.begin():
            self.synchronise_clock()

    def get_time_s(self) -> float:
        """Return the server's Unix time."""
        return self._clock.get_time_s()

    def synchronise_clock(self) -> None:
        """Synchronise with the database server's clock. Call it inside a transaction."""
        self._clock.synchronise(self.connection)

    @contextmanager
    def transaction(self, fenced: bool = True) -> Iterator[None]:
        """Open a transaction that ends by executing the buffered writes. The fence is skipped unless `fenced`.

        A failure discards the buffered writes, so the objects that buffered them must be rebuilt from the database.
        """
        with self.connection.begin():
            if fenced and self._fence:
                self._fence(self)
            yield
            self._wal_truncator.is_pending |= self.writes.has_deletions
            self.writes.execute(self.connection)

    def flush_writes(self) -> None:
        """Commit the buffered writes, if there are any."""
        if self.writes.needs_flush:
            with self.transaction():
                pass

    def purge_removed_queues(self, configured_queues: Collection[str]) -> None:
        """Delete the live state, including embeddings, of every other queue. Call it inside a transaction."""
        if row_count := repository.delete_state_of_other_queues(self.connection, configured_queues):
            log.info("deleted %d rows of live state of queues that are no longer configured", row_count)
            self.schedule_wal_truncation()

    def schedule_wal_truncation(self) -> None:
        """Make `truncate_wal` act, because sensitive data has been deleted."""
        self._wal_truncator.is_pending = True

    def truncate_wal(self) -> None:
        """Remove deleted embeddings from SQLite's write-ahead log. PostgreSQL has no equivalent."""
        if self.is_sqlite:
            driver_connection: Any = self.connection.connection.driver_connection
            self._wal_truncator.truncate_if_pending(driver_connection)

    def close(self) -> None:
        """Close the connection, discarding any buffered writes."""
        self.connection.close()
        self._engine.dispose()
