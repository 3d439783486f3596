"""Holds sightings and availability changes until the matcher has stored them.

Every change is made in memory first, and reaches the disk with `Outbox.flush`. An entry that is acknowledged quickly is
therefore never written to the SD card. A full disk blocks nothing: rows that SQLite cannot write go to the overflow
file.
"""

from __future__ import annotations

import fcntl
import logging
import os
import sqlite3
import threading
import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Iterable, NamedTuple, Sequence

from msgspec.structs import replace

from edge_reid.errors import DatabaseUnavailableError
from edge_reid.messaging.messages import (
    MAX_EMBEDDING_AGE_S,
    CountOnlySighting,
    OutboxEntry,
    SightingMessage,
    encode_message,
)
from edge_reid.node.clock_drift import DriftEstimator
from edge_reid.node.clock_sync import ClockRow, ClockSynchroniser, read_clock_name
from edge_reid.node.outbox.loss_reports import LossReporter
from edge_reid.node.outbox.overflow_file import EntryKey, OverflowFile
from edge_reid.node.outbox.recovery import recover_outbox
from edge_reid.node.outbox.rows import (
    INSERT_CLOCK_ROW,
    OUTBOX_COLUMNS,
    OUTBOX_PLACEHOLDERS,
    OutboxRow,
    add_clock_rowid,
    infer_clock_rows,
)
from edge_reid.node.outbox.schema import APPLICATION_ID, FORMAT_VERSION, prepare_schema
from edge_reid.utils.sqlite import create_database_file, open_database, truncate_wal

log = logging.getLogger(__name__)

MAX_ENTRIES = 1_100_000  # over a week at 100 crossings a minute
MAX_UNFLUSHED_ENTRIES = 50_000  # reached only while the disk is full
_EXPIRY_BATCH_SIZE = 2000
_CLOCK_SAVE_INTERVAL_S = 600.0

# An overflow file's record has these columns, and then the rowid.
_OVERFLOW_COLUMNS = ("boot", "sequence", "time_s", "clock", "steady_s", "live", "fixed_s", "message", "embedded")
# The last parameter is the rowid, or NULL for the next one.
_INSERT_ROW = f"INSERT OR IGNORE INTO unflushed ({OUTBOX_COLUMNS}, rowid) SELECT {OUTBOX_PLACEHOLDERS}, ?"
_INSERT_UNLESS_ON_DISK = f"{_INSERT_ROW} WHERE NOT EXISTS (SELECT 1 FROM outbox WHERE boot = ?1 AND sequence = ?2)"
_WHERE_KEY = "WHERE boot = ? AND sequence = ?"


class PendingEntry(NamedTuple):
    """An entry that the matcher has not acknowledged."""

    entry: OutboxEntry
    is_ready: bool  # False while its time depends on the running clock and that clock is not synchronised


class Outbox:
    """A thread-safe FIFO queue in the SQLite file `path`, which only one process may open.

    `clock_name` identifies the running monotonic clock. Opening a damaged file recovers its readable rows, and adds
    blind intervals of `live_camera` for the others. Damage that is found later raises sqlite3.DatabaseError.
    """

    def __init__(self, path: Path, clock_name: str | None = None, live_camera: str | None = None) -> None:
        self.path = path
        self.overflow_file = OverflowFile(path)
        self._lock = threading.Lock()
        clock_name = clock_name or read_clock_name()
        loss_reporter = LossReporter(live_camera, clock_name) if live_camera else None
        try:
            with ExitStack() as resources:
                self._connection = _open_connection(path, loss_reporter, resources)
                prepare_schema(self._connection)
                overflow_rows = self._restore_overflow_rows(loss_reporter)
                self.clock_sync = self._load_clocks(clock_name, overflow_rows)
                self.unflushed_count = self._count_rows("unflushed")
                self._disk_count = self._count_rows("outbox")
                self._resources = resources.pop_all()
        except (OSError, sqlite3.Error) as error:
            reason = getattr(error, "strerror", error)
            if isinstance(error, BlockingIOError):
                reason = "another node is using it"
            raise DatabaseUnavailableError(f"cannot use {path}: {reason}") from None
        self._removed_count = 0  # rows on disk that the next flush deletes
        self._committed_at = time.monotonic()
        self._wal_has_deleted_rows = True  # an earlier process may have left some

    def __len__(self) -> int:
        return self._disk_count - self._removed_count + self.unflushed_count

    @property
    def is_full(self) -> bool:
        """Whether callers should stop adding sightings."""
        return len(self) >= MAX_ENTRIES or self.unflushed_count >= MAX_UNFLUSHED_ENTRIES

    def add_entries(self, entries: Sequence[OutboxEntry], is_live: bool = False) -> None:
        """Append `entries` in memory, ignoring duplicates. If `is_live`, their times are derived from `monotonic_s`."""
        offset_sample = self.clock_sync.last_sample if is_live else None
        rows = [
            OutboxRow(
                boot=entry.boot,
                sequence=entry.sequence,
                time_s=entry.monotonic_s + offset_sample.offset_s if offset_sample else entry.time_s or 0.0,
                message=encode_message(entry),
                clock=self.clock_sync.clock_name,
                steady_s=entry.monotonic_s if is_live else time.monotonic(),
                live=is_live,
                fixed_s=offset_sample.monotonic_s if offset_sample else None,
                embedded=isinstance(entry, SightingMessage),
            ).add_checksum()
            for entry in entries
        ]
        statement = _INSERT_ROW if is_live else _INSERT_UNLESS_ON_DISK  # only a recording repeats its entries
        with self._lock, self._connection:
            self.unflushed_count += self._connection.executemany(statement, [(*row, None) for row in rows]).rowcount

    def read_oldest(self, max_count: int) -> list[PendingEntry]:
        """Return up to `max_count` entries, oldest first, with live entries' times on the server's clock."""
        with self._lock:
            rows = self._connection.execute(
                "SELECT * FROM outbox WHERE rowid NOT IN removed ORDER BY rowid LIMIT ?", [max_count]
            ).fetchall()
            rows += self._connection.execute("SELECT * FROM unflushed ORDER BY rowid LIMIT ?", [max_count - len(rows)])
        return [self._create_pending_entry(OutboxRow(*values)) for values in rows]

    def remove_entries(self, keys: Iterable[EntryKey]) -> None:
        """Remove the entries with these (boot, sequence) keys. The next flush erases them from the disk."""
        key_list = list(keys)
        with self._lock, self._connection:
            self.overflow_file.discard_records(key_list)
            deletion = self._connection.executemany(f"DELETE FROM unflushed {_WHERE_KEY}", key_list)
            self.unflushed_count -= deletion.rowcount
            marking = self._connection.executemany(
                f"INSERT OR IGNORE INTO removed SELECT rowid FROM outbox {_WHERE_KEY}", key_list
            )
            self._removed_count += marking.rowcount

    def flush(self) -> None:
        """Write any changes to the disk. On failure, copy new rows to the overflow file and raise sqlite3.Error."""
        with self._lock:
            is_clock_save_due = self._disk_count and time.monotonic() - self._committed_at > _CLOCK_SAVE_INTERVAL_S
            try:
                if self.unflushed_count or self._removed_count or is_clock_save_due:
                    self._commit_changes()
                self.overflow_file.discard_records()
            except sqlite3.Error:
                self._copy_to_overflow_file()
                raise
            finally:
                self.overflow_file.zero_discarded_records()
            if self._wal_has_deleted_rows:
                self._wal_has_deleted_rows = not truncate_wal(self._connection)

    def expire_embeddings(self) -> int:
        """Strip the embeddings from a batch of sightings older than MAX_EMBEDDING_AGE_S, and return their number."""
        expired_count = 0
        for table in "unflushed", "outbox":
            for clock_name, reading_s in self.clock_sync.estimate_readings_s().items():
                with self._lock, self._connection:
                    expired_count += self._expire_batch(table, clock_name, reading_s - MAX_EMBEDDING_AGE_S)
        return expired_count

    def close(self) -> None:
        """Close the file without flushing."""
        self._resources.close()

    def _count_rows(self, table: str) -> int:
        return int(self._connection.execute(f"SELECT count(*) FROM {table}").fetchone()[0])

    def _restore_overflow_rows(self, loss_reporter: LossReporter | None) -> list[OutboxRow]:
        # If two records have one rowid, the earlier entry was removed.
        rows_by_rowid = {
            rowid: OutboxRow(**dict(zip(_OVERFLOW_COLUMNS, values))).add_checksum()
            for *values, rowid in self.overflow_file.read_records()
        }
        survivors = [(rowid, row) for rowid, row in sorted(rows_by_rowid.items()) if row.decode_entry()]
        with self._connection:
            self._connection.executemany(_INSERT_UNLESS_ON_DISK, [(*row, rowid) for rowid, row in reversed(survivors)])
            if self.overflow_file.is_damaged or len(survivors) < len(rows_by_rowid):
                log.warning("the overflow file of %s is damaged: %d rows were recovered", self.path, len(survivors))
                if loss_reporter:  # the survivors among these rows are ignored as duplicates
                    rows = loss_reporter.insert_reports(survivors)
                    self._connection.executemany(_INSERT_UNLESS_ON_DISK, [(*row, None) for row in rows])
        return [row for _, row in survivors]

    def _load_clocks(self, clock_name: str, overflow_rows: Sequence[OutboxRow]) -> ClockSynchroniser:
        clock_rows = {row.name: row for row in infer_clock_rows(overflow_rows)}  # a full disk kept them from `clocks`
        clock_rows.update((row[0], ClockRow(*row)) for row in self._connection.execute("SELECT * FROM clocks"))
        drift_estimator = DriftEstimator(self.path.with_name(f"{self.path.name}-drift"))
        return ClockSynchroniser(clock_name, clock_rows.values(), drift_estimator)

    def _create_pending_entry(self, row: OutboxRow) -> PendingEntry:
        entry = _decode_or_raise(row)
        if not row.live:
            return PendingEntry(entry, True)
        server_time_s = self.clock_sync.to_server_time(row.clock, row.steady_s, row.offset_sample)
        if server_time_s is None and isinstance(entry, SightingMessage):
            entry = _to_count_only(entry)
        is_ready = row.clock != self.clock_sync.clock_name or self.clock_sync.is_synchronised
        return PendingEntry(replace(entry, time_s=server_time_s), is_ready)

    def _commit_changes(self) -> None:
        connection = self._connection
        earlier_clock_rows = connection.execute(
            "SELECT 1 FROM unflushed WHERE clock != ? LIMIT 1", [self.clock_sync.clock_name]
        ).fetchall()
        if self._disk_count == self._removed_count and not earlier_clock_rows:
            self.clock_sync.discard_earlier_clocks()
        with connection:
            connection.execute("DELETE FROM outbox WHERE rowid IN removed")
            connection.execute("INSERT OR IGNORE INTO outbox SELECT * FROM unflushed ORDER BY rowid")
            for table in "removed", "unflushed", "clocks":
                connection.execute(f"DELETE FROM {table}")
            connection.executemany(INSERT_CLOCK_ROW, map(add_clock_rowid, self.clock_sync.to_rows()))
        if self._removed_count:
            self._wal_has_deleted_rows = True
        self._disk_count = len(self)
        self._removed_count = 0
        self.unflushed_count = 0
        self._committed_at = time.monotonic()

    def _copy_to_overflow_file(self) -> None:
        keys = self._connection.execute("SELECT boot, sequence FROM unflushed ORDER BY rowid").fetchall()
        select_row = f"SELECT {', '.join(_OVERFLOW_COLUMNS)}, rowid FROM unflushed {_WHERE_KEY}"
        self.overflow_file.append_records(
            self._connection.execute(select_row, key).fetchone() for key in keys if key not in self.overflow_file
        )

    def _expire_batch(self, table: str, clock_name: str, cutoff_s: float) -> int:
        selection = self._connection.execute(
            f"SELECT rowid, * FROM {table} WHERE embedded AND clock = ? AND steady_s < ? LIMIT ?",
            [clock_name, cutoff_s, _EXPIRY_BATCH_SIZE],
        ).fetchall()
        rows = {rowid: _strip_embedding(OutboxRow(*values)) for rowid, *values in selection}
        if rows:
            # Delete and insert, because rows that an UPDATE shrinks leave their pages nearly empty.
            self._connection.executemany(f"DELETE FROM {table} WHERE rowid = ?", [(rowid,) for rowid in rows])
            self._connection.executemany(
                f"INSERT INTO {table} ({OUTBOX_COLUMNS}, rowid) VALUES ({OUTBOX_PLACEHOLDERS}, ?)",
                [(*row, rowid) for rowid, row in rows.items()],
            )
            self.overflow_file.discard_records((row.boot, row.sequence) for row in rows.values())
            self._wal_has_deleted_rows = True
        return len(rows)


def _open_connection(path: Path, loss_reporter: LossReporter | None, resources: ExitStack) -> sqlite3.Connection:
    """Lock the file, recover it if it is damaged, and open it. `resources` owns the locks and the connection."""

    def lock_file() -> int:
        descriptor = resources.enter_context(path.open("r+b")).fileno()
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return descriptor

    create_database_file(path)
    descriptor = lock_file()
    recover_outbox(path.resolve(), descriptor, loss_reporter)
    if not os.path.samestat(os.fstat(descriptor), path.stat()):
        resources.close()
        lock_file()
    try:
        connection = open_database(path, APPLICATION_ID, FORMAT_VERSION)
    except DatabaseUnavailableError:  # shared mode needs a WAL index file, for which there may be no space
        connection = open_database(path, APPLICATION_ID, FORMAT_VERSION, exclusive=True)
    return resources.enter_context(closing(connection))


def _decode_or_raise(row: OutboxRow) -> OutboxEntry:
    entry = row.decode_entry()
    if entry is None:
        raise sqlite3.DatabaseError("a row fails its checksum")
    return entry


def _to_count_only(sighting: Any) -> CountOnlySighting:
    return CountOnlySighting(*(getattr(sighting, name) for name in CountOnlySighting.__struct_fields__))


def _strip_embedding(row: OutboxRow) -> OutboxRow:
    message = encode_message(_to_count_only(_decode_or_raise(row)))
    return row._replace(message=message, embedded=0).add_checksum()
