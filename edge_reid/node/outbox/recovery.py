"""Rebuilds an outbox that an SD card has damaged from its readable rows, so that the device needs no visit."""

from __future__ import annotations

import logging
import os
import sqlite3
import uuid
from contextlib import closing, suppress
from pathlib import Path
from typing import Iterator

from edge_reid.errors import ConfigurationError, DatabaseUnavailableError
from edge_reid.node.clock_sync import ClockRow
from edge_reid.node.outbox import damage_detection
from edge_reid.node.outbox.loss_reports import LossReporter
from edge_reid.node.outbox.overflow_file import get_overflow_path
from edge_reid.node.outbox.record_scanner import PAGE_BYTES, is_wal_intact, iter_records, read_page
from edge_reid.node.outbox.rows import (
    INSERT_CLOCK_ROW,
    OUTBOX_PLACEHOLDERS,
    OutboxRow,
    add_clock_rowid,
    infer_clock_rows,
    parse_clock_row,
)
from edge_reid.node.outbox.schema import APPLICATION_ID, FORMAT_VERSION, SCHEMA_SIGNATURE, prepare_schema
from edge_reid.utils.files import PRIVATE_FILE_MODE, sync_directory
from edge_reid.utils.sqlite import open_database

log = logging.getLogger(__name__)

_OUTBOX_COLUMN_COUNTS = (4, 9, 10)  # in format 1, in format 2, and with the checksum
_BLANK_BYTE_VALUES = (b"\0", b"\xff")  # what a file system and erased flash return for lost data


def recover_outbox(path: Path, descriptor: int, loss_reporter: LossReporter | None) -> None:
    """If the outbox at `path`, which is open as `descriptor`, is damaged, replace it with its readable rows.

    A file of another application or a newer release is not modified. Raises OSError or sqlite3.Error if the disk fails.
    """
    if _get_sibling_path(path, ".recovered").exists():  # an earlier process stopped just before this step
        _replace_with_recovered(path)
        return
    first_page = read_page(descriptor, 1)
    is_empty = os.fstat(descriptor).st_size == 0
    wal = _read_wal(path)
    if is_empty and not wal and not get_overflow_path(path).exists():  # a new outbox
        return
    if damage_detection.is_other_database(first_page) or damage_detection.is_newer_format(path, first_page):
        return  # opening it raises the error
    has_intact_wal = is_wal_intact(wal)
    if has_intact_wal and damage_detection.is_database_intact(path, first_page):
        return
    try:
        _rebuild_outbox(path, descriptor, wal, loss_reporter)
    except (OSError, sqlite3.OperationalError, DatabaseUnavailableError):
        # A full disk leaves an incomplete transaction in the log, and no space to rebuild. The node must still start.
        if has_intact_wal or not damage_detection.is_database_intact(path, first_page):
            raise


def _rebuild_outbox(path: Path, descriptor: int, wal: bytes, loss_reporter: LossReporter | None) -> None:
    first_page = read_page(descriptor, 1)
    partial_path = _get_sibling_path(path, ".partial")
    try:
        _delete_database(partial_path)
        with closing(open_database(partial_path, APPLICATION_ID, FORMAT_VERSION, exclusive=True)) as connection:
            connection.execute("PRAGMA journal_mode = DELETE")  # so that the file is complete without a log
            prepare_schema(connection)
            with connection:
                row_count = _copy_readable_rows(descriptor, wal, connection, loss_reporter)
        has_outbox_signs = SCHEMA_SIGNATURE in first_page or get_overflow_path(path).exists()
        is_blank = _is_blank(descriptor)
        is_outbox = damage_detection.has_outbox_header(first_page) or (has_outbox_signs and row_count > 0)
        if not (is_outbox or is_blank):
            if not (has_outbox_signs or row_count):
                raise ConfigurationError(f"cannot use {path}: file is not a database; set `outbox` to another path")
            _keep_unidentified_file(path, wal)
        partial_path.replace(_get_sibling_path(path, ".recovered"))
    finally:
        _delete_database(partial_path)
    _replace_with_recovered(path)
    if is_outbox:
        _overwrite_with_zeros(descriptor)  # it contains embeddings
    consequence = "reported as blind intervals" if loss_reporter else "sent again by replaying their recording"
    log.warning("%s is damaged: %d rows were recovered, and any others are %s", path, row_count, consequence)


def _copy_readable_rows(
    descriptor: int, wal: bytes, connection: sqlite3.Connection, loss_reporter: LossReporter | None
) -> int:
    """Fill the empty outbox in `connection`, and return the number of recovered rows."""
    # A table in the same file sorts the rows, since they may not fit in memory and contain embeddings.
    connection.execute("CREATE TABLE survivors AS SELECT *, 0 AS original_rowid FROM outbox LIMIT 0")
    connection.execute("CREATE UNIQUE INDEX survivors_key ON survivors (boot, sequence)")
    connection.execute("CREATE INDEX survivors_order ON survivors (original_rowid)")
    saved_clocks: dict[str, ClockRow] = {}
    for rowid, values in iter_records(descriptor, wal):
        if len(values) in _OUTBOX_COLUMN_COUNTS:
            row = OutboxRow(*values)
            if row.decode_entry():
                connection.execute(f"INSERT OR IGNORE INTO survivors VALUES ({OUTBOX_PLACEHOLDERS}, ?)", (*row, rowid))
        elif len(values) == len(ClockRow._fields) and (clock_row := parse_clock_row(rowid, values)):
            saved_clocks.setdefault(clock_row.name, clock_row)

    def iter_survivors() -> Iterator[tuple[int, OutboxRow]]:
        for *values, rowid in connection.execute("SELECT * FROM survivors ORDER BY original_rowid"):
            yield rowid, OutboxRow(*values)

    rows = loss_reporter.insert_reports(iter_survivors()) if loss_reporter else (row for _, row in iter_survivors())
    connection.executemany(f"INSERT INTO outbox VALUES ({OUTBOX_PLACEHOLDERS})", rows)
    for inferred_row in infer_clock_rows(row for _, row in iter_survivors()):
        connection.execute(INSERT_CLOCK_ROW, add_clock_rowid(saved_clocks.get(inferred_row.name, inferred_row)))
    ((row_count,),) = connection.execute("SELECT count(*) FROM survivors").fetchall()
    connection.execute("DROP TABLE survivors")
    return int(row_count)


def _keep_unidentified_file(path: Path, wal: bytes) -> None:
    """Give a file that may belong to another application or release a second name, which survives its replacement."""
    kept_path = _get_sibling_path(path, f".unidentified-{uuid.uuid4().hex[:8]}")
    os.link(path, kept_path)
    if wal:
        kept_wal_path = _get_sibling_path(kept_path, "-wal")
        kept_wal_path.touch(PRIVATE_FILE_MODE)
        kept_wal_path.write_bytes(wal)
    log.warning("%s cannot be identified as an outbox, so it is kept as %s", path, kept_path)


def _replace_with_recovered(path: Path) -> None:
    sync_directory(path.parent)
    for suffix in "-wal", "-shm":
        _get_sibling_path(path, suffix).unlink(missing_ok=True)
    _get_sibling_path(path, ".recovered").replace(path)
    sync_directory(path.parent)


def _read_wal(path: Path) -> bytes:
    """Return the write-ahead log, with zeros for its unreadable pages."""
    with suppress(FileNotFoundError), _get_sibling_path(path, "-wal").open("rb") as file:
        byte_count = os.fstat(file.fileno()).st_size
        pages = (read_page(file.fileno(), number) for number in range(1, byte_count // PAGE_BYTES + 2))
        return b"".join(page.ljust(PAGE_BYTES, b"\0") for page in pages)[:byte_count]
    return b""


def _is_blank(descriptor: int) -> bool:
    page_numbers = range(1, os.fstat(descriptor).st_size // PAGE_BYTES + 2)
    return any(
        not any(read_page(descriptor, number).strip(value) for number in page_numbers) for value in _BLANK_BYTE_VALUES
    )


def _overwrite_with_zeros(descriptor: int) -> None:
    with suppress(OSError):  # a bad sector may not be writable
        for offset in range(0, os.fstat(descriptor).st_size, PAGE_BYTES):
            os.pwrite(descriptor, bytes(PAGE_BYTES), offset)
        os.fsync(descriptor)


def _delete_database(path: Path) -> None:
    for suffix in "", "-journal", "-wal":
        _get_sibling_path(path, suffix).unlink(missing_ok=True)


def _get_sibling_path(path: Path, suffix: str) -> Path:
    return path.with_name(path.name + suffix)
