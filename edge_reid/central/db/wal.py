"""Removes deleted embeddings from SQLite's write-ahead log (WAL)."""

import sqlite3

from edge_reid.utils import sqlite
from edge_reid.utils.rate_limited_log import RateLimitedLogger

_RETRY_BUSY_TIMEOUT_S = 0.2
_MAX_SILENT_FAILURES = 30


class WalTruncator:
    """Truncates the WAL while `is_pending` is set. Set it whenever an embedding is deleted."""

    def __init__(self, database_name: str) -> None:
        self.is_pending = True  # a crash may have left embeddings in the WAL
        self._database_name = database_name
        self._failure_count = 0
        self._warnings = RateLimitedLogger()

    def truncate_if_pending(self, connection: sqlite3.Connection) -> None:
        """Try to truncate the WAL. The first attempt does not wait for readers; retries wait briefly."""
        if not self.is_pending:
            return
        if sqlite.truncate_wal(connection, _RETRY_BUSY_TIMEOUT_S if self._failure_count else 0):
            self.is_pending = False
            self._failure_count = 0
            return
        self._failure_count += 1
        if self._failure_count > _MAX_SILENT_FAILURES:
            self._warnings.warn(
                f"a long read of {self._database_name} is keeping erased embeddings in its write-ahead log"
            )
