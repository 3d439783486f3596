"""The rows of the outbox's tables, and the checksums that detect a flipped bit which leaves a row decodable."""

from __future__ import annotations

import math
import struct
import zlib
from typing import Any, Iterable, NamedTuple, Sequence

from edge_reid.messaging.messages import (
    AvailabilityChange,
    CountOnlySighting,
    MalformedMessageError,
    OutboxEntry,
    SightingMessage,
    decode_message,
)
from edge_reid.node.clock_sync import ClockRow, OffsetSample

_ENTRY_TYPES = (SightingMessage, CountOnlySighting, AvailabilityChange)
_NUMERIC_COLUMNS = struct.Struct("<qdddqq")
_MIN_CHECKSUM_ROWID = 1 << 32  # of a `clocks` row; a smaller rowid is an ordinary one


class OutboxRow(NamedTuple):
    """A row of the table `outbox`. The defaults are those of the columns that older rows lack."""

    boot: str
    sequence: int
    time_s: float  # Unix time. For a live entry with `fixed_s`, it is `steady_s` plus that sample's offset
    message: bytes
    clock: str = ""  # the name of the monotonic clock that was running
    steady_s: float = 0.0  # that clock's reading at a live entry's event, or when a recording's entry was added
    live: int = 0  # whether the entry's time is converted from `steady_s` when it is sent
    fixed_s: float | None = None  # that clock's reading at its latest offset sample, if it had one
    embedded: int = 1  # whether `message` contains an embedding
    checksum: int | None = None

    @property
    def offset_sample(self) -> OffsetSample | None:
        """The latest sample of the row's clock when the row was added."""
        return None if self.fixed_s is None else OffsetSample(self.fixed_s, self.time_s - self.steady_s)

    def add_checksum(self) -> OutboxRow:
        """Return the row with the CRC-32 of its other columns."""
        return OutboxRow(*self[:-1], self._compute_checksum())

    def decode_entry(self) -> OutboxEntry | None:
        """Return the row's entry, or None if the row is damaged. Its columns may then have any type."""
        try:
            checksum = self._compute_checksum()  # also validates the columns' types
            entry = decode_message(self.message)
        except (MalformedMessageError, struct.error, TypeError, AttributeError):
            return None
        if not isinstance(entry, _ENTRY_TYPES) or (entry.boot, entry.sequence) != (self.boot, self.sequence):
            return None
        if self.checksum is None:  # written by release 0.4.0, so only redundant values can be compared
            is_intact = entry.monotonic_s == self.steady_s if self.live else entry.time_s == self.time_s
        else:
            is_intact = checksum == self.checksum
        return entry if is_intact else None

    def _compute_checksum(self) -> int:
        times_s = map(_normalise_time, (self.time_s, self.steady_s, self.fixed_s))
        numbers = _NUMERIC_COLUMNS.pack(self.sequence, *times_s, self.live, self.embedded)
        return zlib.crc32(self.message, zlib.crc32(numbers + self.boot.encode() + self.clock.encode()))


OUTBOX_COLUMNS = ", ".join(OutboxRow._fields)
OUTBOX_PLACEHOLDERS = ", ".join(f"?{number}" for number in range(1, len(OutboxRow._fields) + 1))
INSERT_CLOCK_ROW = (
    "INSERT OR IGNORE INTO clocks (rowid, name, reading_s, first_s, fixed_s, offset_s) VALUES (?, ?, ?, ?, ?, ?)"
)


def add_clock_rowid(row: ClockRow) -> tuple[Any, ...]:
    """Return the parameters of INSERT_CLOCK_ROW.

    The rowid holds the row's CRC-32, since release 0.4.0 could not write to a table with another column.
    """
    numbers = struct.pack("<4d", *map(_normalise_time, row[1:]))
    return (_MIN_CHECKSUM_ROWID + zlib.crc32(row.name.encode() + numbers), *row)


def parse_clock_row(rowid: int, values: Sequence[Any]) -> ClockRow | None:
    """Return a row of the table `clocks`, or None if it is damaged."""
    try:
        row = ClockRow(*values)
        expected_rowid = add_clock_rowid(row)[0]
    except (struct.error, TypeError, AttributeError):
        return None
    return row if rowid == expected_rowid or (0 < rowid < _MIN_CHECKSUM_ROWID and values[1] is not None) else None


def infer_clock_rows(rows: Iterable[OutboxRow]) -> list[ClockRow]:
    """Reconstruct the `clocks` rows that `rows`, oldest first, refer to."""
    readings_s: dict[str, float] = {}
    first_samples: dict[str, OffsetSample] = {}
    for row in rows:
        readings_s[row.clock] = row.steady_s
        if row.offset_sample:
            first_samples.setdefault(row.clock, row.offset_sample)
    clock_rows = []
    for name, reading_s in readings_s.items():
        sample = first_samples.get(name)
        clock_rows.append(ClockRow(name, reading_s, sample.offset_s, *sample) if sample else ClockRow(name, reading_s))
    return clock_rows


def _normalise_time(time_s: float | None) -> float:
    """Return a float that storage does not change. SQLite stores a whole number, or -0.0, as an integer."""
    return math.inf if time_s is None else time_s + 0.0
