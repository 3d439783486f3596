"""Opens the outbox's and the server's SQLite files: private, durable, and with deleted data overwritten."""

from __future__ import annotations

import os
import sqlite3
from pathlib import Path

from edge_reid.errors import ConfigurationError, DatabaseUnavailableError
from edge_reid.utils.files import PRIVATE_FILE_MODE, get_file_owner

_BUSY_TIMEOUT_S = 30


def open_connection(path: Path, exclusive: bool) -> sqlite3.Connection:
    """Connect to `path` without checking its content. Any thread may use the connection.

    An `exclusive` connection locks all others out, and so needs no disk space for the shared WAL index.
    """
    connection = sqlite3.connect(path, timeout=_BUSY_TIMEOUT_S, check_same_thread=False)
    if exclusive:
        connection.execute("PRAGMA locking_mode = EXCLUSIVE")
    return connection


def create_database_file(path: Path) -> None:
    """Create `path` as an empty private file, and its directory, unless they exist."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists():
        path.touch(PRIVATE_FILE_MODE)
        if os.geteuid() == 0:  # a file created under sudo must be accessible to the service's user
            os.chown(path, *get_file_owner(path.parent))


def open_database(
    path: Path, application_id: int, version: int, exclusive: bool = False, display_name: str | None = None
) -> sqlite3.Connection:
    """Open or create a private, durable database with this `application_id` and a format of at most `version`.

    Any other file is left unmodified, and raises ConfigurationError. A failure that may be temporary, such as a full
    disk, raises DatabaseUnavailableError. Messages name the file as `display_name`, or else as `path`.
    """
    name = display_name or path
    try:
        create_database_file(path)
        connection = open_connection(path, exclusive)
    except (OSError, sqlite3.Error) as error:
        raise DatabaseUnavailableError(f"cannot open {name}: {getattr(error, 'strerror', error)}") from None
    try:
        _check_format(connection, application_id, version)
        # `secure_delete` overwrites a deleted embedding in the main file. `truncate_wal` removes its copy in the WAL.
        connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON")
    except (sqlite3.Error, ValueError) as error:
        connection.close()
        error_type = DatabaseUnavailableError if isinstance(error, sqlite3.OperationalError) else ConfigurationError
        raise error_type(f"cannot use {name}: {error}") from None
    return connection


def _check_format(connection: sqlite3.Connection, application_id: int, version: int) -> None:
    """Mark an empty database with `application_id` and `version`. Raise ValueError for an incompatible one."""

    def query_integer(query: str) -> int:
        return int(connection.execute(query).fetchone()[0])

    if not query_integer("SELECT count(*) FROM sqlite_master"):
        connection.executescript(f"PRAGMA application_id = {application_id}; PRAGMA user_version = {version}")
    if (stored_id := query_integer("PRAGMA application_id")) != application_id:
        raise ValueError(f"it is a database of another kind (application_id {stored_id:#x}, not {application_id:#x})")
    if (stored_version := query_integer("PRAGMA user_version")) > version:
        raise ValueError(
            f"a newer edge-reid wrote it (format {stored_version}, and this release reads up to {version}): upgrade"
        )


def truncate_wal(connection: sqlite3.Connection, timeout_s: float = 0) -> bool:
    """Empty the write-ahead log, which still contains deleted rows. Return False if a reader blocks it."""
    connection.execute(f"PRAGMA busy_timeout = {round(1000 * timeout_s)}")
    try:
        is_blocked = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
        return not is_blocked
    finally:
        connection.execute(f"PRAGMA busy_timeout = {1000 * _BUSY_TIMEOUT_S}")
