"""Decides whether an outbox's file is intact, is damaged, or is not this release's to repair."""

from __future__ import annotations

import re
import sqlite3
from contextlib import closing
from pathlib import Path

from edge_reid.node.outbox.record_scanner import PAGE_BYTES
from edge_reid.node.outbox.rows import OutboxRow, parse_clock_row
from edge_reid.node.outbox.schema import APPLICATION_ID, FORMAT_VERSION, has_current_columns, has_known_schema
from edge_reid.utils.sqlite import open_connection

_SQLITE_MAGIC = b"SQLite format 3\0"
_HEADER_BYTES = 100
_VERSION_FIELD = slice(60, 64)
_APPLICATION_ID_FIELD = slice(68, 72)

# The header fields that are the same in every outbox. SQLite accepts other values in some, and fails at a later write.
_HEADER_PATTERN = re.compile(
    re.escape(_SQLITE_MAGIC + PAGE_BYTES.to_bytes(2, "big"))
    + rb"(\x01\x01|\x02\x02).\x40\x20\x20"  # journal mode, reserved space and payload fractions
    + rb".{20}\0\0\0[\0\x04].{4}\0{4}\0\0\0[\0\x01]"  # counters, schema format, cache size, vacuum mode and encoding
    + rb"\0\0\0[\x01-\x%02x]\0{4}" % FORMAT_VERSION
    + re.escape(APPLICATION_ID.to_bytes(4, "big")),
    re.DOTALL,
)
_ENVIRONMENT_ERRORS = ("disk I/O error", "disk is full", "unable to open", "readonly", "locked")


def is_environment_error(error: Exception) -> bool:
    """Return whether an error from SQLite is caused by the disk or by another process, and not by the content."""
    return any(text in str(error) for text in _ENVIRONMENT_ERRORS)


def has_outbox_header(first_page: bytes) -> bool:
    """Return whether the file has the outbox's application id, apart from at most one flipped bit."""
    return _count_differing_bits(first_page[_APPLICATION_ID_FIELD], APPLICATION_ID) <= 1


def is_other_database(first_page: bytes) -> bool:
    """Return whether the file has the complete header of an SQLite database that is not an outbox."""
    is_sqlite = first_page.startswith(_SQLITE_MAGIC) and len(first_page) >= _HEADER_BYTES
    return is_sqlite and not has_outbox_header(first_page)


def is_newer_format(path: Path, first_page: bytes) -> bool:
    """Return whether a newer release wrote the file, as opposed to one bit of its version having flipped."""
    version_bytes = first_page[_VERSION_FIELD]
    if not has_outbox_header(first_page) or int.from_bytes(version_bytes, "big") <= FORMAT_VERSION:
        return False
    if _count_differing_bits(version_bytes, FORMAT_VERSION) > 1:
        return True
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as connection:
            return not has_current_columns(connection)
    except sqlite3.Error:
        return True


def is_database_intact(path: Path, first_page: bytes) -> bool:
    """Check the header, the schema, the b-trees and every row. This applies the write-ahead log to the file."""
    if not _HEADER_PATTERN.match(first_page):
        return False
    for exclusive in False, True:  # shared mode needs a WAL index file, for which there may be no space
        try:
            with closing(open_connection(path, exclusive)) as connection:
                return _has_valid_content(connection)
        except (sqlite3.Error, UnicodeDecodeError) as error:
            if "locked" in str(error):
                raise
            if not is_environment_error(error):
                break
    return False


def _has_valid_content(connection: sqlite3.Connection) -> bool:
    if not has_known_schema(connection) or connection.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",):
        return False
    names = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
    clock_rows = connection.execute("SELECT rowid, * FROM clocks") if "clocks" in names else ()
    if not all(parse_clock_row(rowid, values) for rowid, *values in clock_rows):
        return False
    outbox_rows = connection.execute("SELECT * FROM outbox") if "outbox" in names else ()
    return all(OutboxRow(*values).decode_entry() for values in outbox_rows)


def _count_differing_bits(field: bytes, expected: int) -> int:
    return bin(int.from_bytes(field, "big") ^ expected).count("1")
