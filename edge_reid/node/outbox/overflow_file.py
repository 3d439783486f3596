"""A preallocated file for the outbox rows that SQLite cannot write while the disk is full.

The file is only overwritten in place, which needs no free space. Deleting a placeholder file to make space would not
work: whatever filled the disk would take that space, and a disk that root has filled stays full for other users.
"""

from __future__ import annotations

import os
import shutil
import struct
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any, Iterable, NamedTuple, Sequence, Tuple

import msgspec

from edge_reid.node.outbox.record_scanner import PAGE_BYTES, read_page
from edge_reid.utils.files import PRIVATE_FILE_MODE

EntryKey = Tuple[str, int]  # boot and sequence
Row = Sequence[Any]  # its first two values are its EntryKey

MAX_FILE_BYTES = 40 << 20
_MAGIC = b"EROR"  # starts each record, and the file while it has any records
_RECORD_HEADER = struct.Struct("<4sII")  # the magic, then the length and CRC-32 of a row in MessagePack
_READ_PADDING_BYTES = 4096  # restores the zeros that were stripped from the end of the last record


class _Extent(NamedTuple):
    offset: int
    length: int


def get_overflow_path(outbox_path: Path) -> Path:
    """Return the path of an outbox's overflow file."""
    return outbox_path.with_name(f"{outbox_path.name}-reserve")


class OverflowFile:
    """The overflow file of the outbox at `outbox_path`. Write errors are ignored, since the rows remain in memory."""

    def __init__(self, outbox_path: Path) -> None:
        self._path = get_overflow_path(outbox_path)
        self.is_damaged = False  # whether `read_records` found data that is not a valid record
        self._extents: dict[EntryKey, _Extent] = {}
        self._discarded_extents: list[_Extent] = []
        self._append_offset = len(_MAGIC)
        self._dirty_length = 0  # the file has only zeros after this offset

    def __contains__(self, key: EntryKey) -> bool:
        return key in self._extents

    def preallocate(self) -> None:
        """Allocate MAX_FILE_BYTES, or a quarter of the free space if that is less, to leave space for the outbox."""
        with suppress(OSError, AttributeError):  # macOS has no posix_fallocate
            self._path.touch(PRIVATE_FILE_MODE)
            with self._path.open("r+b") as file:
                os.posix_fallocate(file.fileno(), 0, min(MAX_FILE_BYTES, shutil.disk_usage(self._path).free // 4))

    def read_records(self) -> list[Row]:
        """Return the rows that an earlier process left, in the order of writing. Corrupt records are skipped."""
        data = self._read_used_bytes()
        self._dirty_length = min(len(data), MAX_FILE_BYTES)
        self._append_offset = max(self._append_offset, self._dirty_length)
        rows = []
        previous_end_offset = len(_MAGIC)
        offset = data.find(_MAGIC, len(_MAGIC))
        while offset > 0:
            _, body_length, checksum = _RECORD_HEADER.unpack_from(data, offset)
            body_offset = offset + _RECORD_HEADER.size
            body = data[body_offset : body_offset + body_length]
            search_offset = offset + 1
            if body_length and zlib.crc32(body) == checksum:
                row = msgspec.msgpack.decode(body)
                rows.append(row)
                self.discard_records([_get_key(row)])  # an earlier record of the same entry
                self._extents[_get_key(row)] = _Extent(offset, _RECORD_HEADER.size + body_length)
                self.is_damaged |= any(data[previous_end_offset:offset])
                search_offset = body_offset + body_length
                previous_end_offset = search_offset
            offset = data.find(_MAGIC, search_offset)
        self.is_damaged |= any(data[previous_end_offset:])
        return rows

    def append_records(self, rows: Iterable[Row]) -> None:
        """Write as many of `rows` as fit, and synchronise them to the disk."""
        records = bytearray()
        extents = {}
        for row in rows:
            body = msgspec.msgpack.encode(row)
            extent = _Extent(self._append_offset + len(records), _RECORD_HEADER.size + len(body))
            if extent.offset + extent.length > MAX_FILE_BYTES:
                break
            extents[_get_key(row)] = extent
            records += _RECORD_HEADER.pack(_MAGIC, len(body), zlib.crc32(body)) + body
        if not records:
            return
        end_offset = self._append_offset + len(records)
        self._dirty_length = max(self._dirty_length, end_offset)
        if self._write_chunks([(0, _MAGIC), (self._append_offset, bytes(records))]):
            self._extents.update(extents)
            self._append_offset = end_offset

    def discard_records(self, keys: Iterable[EntryKey] | None = None) -> None:
        """Mark the records with `keys`, or all records, for `zero_discarded_records`."""
        for key in list(self._extents) if keys is None else keys:
            if key in self._extents:
                self._discarded_extents.append(self._extents.pop(key))

    def zero_discarded_records(self) -> None:
        """Overwrite discarded records with zeros. If no record remains, zero and reset the whole file."""
        if self._extents:
            zeros = ((offset, bytes(length)) for offset, length in self._discarded_extents)
            if self._discarded_extents and self._write_chunks(zeros):
                self._discarded_extents = []
        elif self._dirty_length and self._write_chunks([(0, bytes(self._dirty_length))]):
            self._discarded_extents = []
            self._append_offset = len(_MAGIC)
            self._dirty_length = 0

    def _read_used_bytes(self) -> bytes:
        """Return the file without its trailing zeros, even if its magic is damaged. Unreadable pages are zeros."""
        data = bytearray()
        with suppress(OSError), self._path.open("rb") as file:
            for offset in range(0, min(os.fstat(file.fileno()).st_size, MAX_FILE_BYTES), PAGE_BYTES):
                page = read_page(file.fileno(), offset // PAGE_BYTES + 1)
                if page != bytes(len(page)):
                    data += bytes(offset - len(data)) + page
        return bytes(data.rstrip(b"\0") + bytes(_READ_PADDING_BYTES)) if data else b""

    def _write_chunks(self, chunks: Iterable[tuple[int, bytes]]) -> bool:
        """Write each (offset, data) pair, and return whether all of them reached the disk."""
        with suppress(OSError), self._path.open("r+b") as file:
            for offset, data in chunks:
                file.seek(offset)
                file.write(data)
            file.flush()
            os.fsync(file.fileno())
            return True
        return False


def _get_key(row: Row) -> EntryKey:
    return row[0], row[1]
