"""Finds the outbox's records in the raw pages of a damaged SQLite file and of its write-ahead log (WAL).

It follows https://www.sqlite.org/fileformat2.html, but relies on no file header, schema, b-tree or page header. A
result is only a candidate, which the caller must validate.
"""

from __future__ import annotations

import errno
import itertools
import os
import re
import struct
from typing import Any, Callable, Iterator, NamedTuple

import numpy as np

PAGE_BYTES = 4096

_WAL_HEADER_BYTES = 32
_FRAME_HEADER_BYTES = 24
_FRAME_BYTES = _FRAME_HEADER_BYTES + PAGE_BYTES
_WAL_MAGIC = b"\x37\x7f\x06"  # the next byte's lowest bit is set if the checksums read big-endian words

_MAX_LOCAL_PAYLOAD_BYTES = PAGE_BYTES - 35  # a longer payload continues in a chain of overflow pages
_MIN_LOCAL_PAYLOAD_BYTES = (PAGE_BYTES - 12) * 32 // 255 - 23
_POINTER_BYTES = 4
_OVERFLOW_CONTENT_BYTES = PAGE_BYTES - _POINTER_BYTES
_MAX_PAYLOAD_BYTES = 1 << 16
_MAX_VARINT_BYTES = 8  # enough for 56 bits
_FLOAT_TYPE = 7
_CONSTANTS_BY_TYPE = {0: None, 8: 0, 9: 1}
_FIRST_STRING_TYPE = 12  # from here, even serial types are blobs and odd ones are text
_NUMBER_BYTES_BY_TYPE = (0, 1, 2, 3, 4, 6, 8, 8, 0, 0, 0, 0)

# A record's header is its own length, and then a serial type for each column.
_STRING = rb"(?:[\x0c-\x7f]|[\x80-\xff]{1,2}[\x00-\x7f])"
_OUTBOX_HEADER = rb"[\x05-\x10]" + _STRING + rb"[\x01-\x09]{2}" + _STRING
_CLOCK_HEADER = rb"[\x06\x07]" + _STRING + rb"[\x01-\x09][\x00-\x09]{3}"
_HEADER_PATTERN = re.compile(rb"(?=" + _OUTBOX_HEADER + rb"|" + _CLOCK_HEADER + rb")")


class Record(NamedTuple):
    """A candidate row of either table."""

    rowid: int
    values: list[Any]


def iter_records(descriptor: int, wal: bytes) -> Iterator[Record]:
    """Yield the records in every frame of `wal`, newest first, and then those in the open database file."""
    frames = [wal[offset : offset + _FRAME_BYTES] for offset in range(_WAL_HEADER_BYTES, len(wal), _FRAME_BYTES)]
    wal_pages = {int.from_bytes(frame[:_POINTER_BYTES], "big"): frame[_FRAME_HEADER_BYTES:] for frame in frames}

    def read_stored_page(page_number: int) -> bytes:
        return read_page(descriptor, page_number)

    def read_latest_page(page_number: int) -> bytes:
        return wal_pages.get(page_number) or read_stored_page(page_number)

    for frame in reversed(frames):
        yield from _scan_page(frame[_FRAME_HEADER_BYTES:], read_latest_page)
    for page_number in range(1, os.fstat(descriptor).st_size // PAGE_BYTES + 2):
        yield from _scan_page(read_stored_page(page_number), read_stored_page)


def read_page(descriptor: int, page_number: int) -> bytes:
    """Return a page, counting from 1. It is short or empty past the end of the file, and empty if it is unreadable."""
    try:
        return os.pread(descriptor, PAGE_BYTES, max(page_number - 1, 0) * PAGE_BYTES)
    except OSError as error:
        if error.errno != errno.EIO:
            raise
        return b""


def is_wal_intact(wal: bytes) -> bool:
    """Return whether SQLite will apply all of `wal`. It silently ignores everything after an invalid frame."""
    if not wal:
        return True
    if len(wal) < _WAL_HEADER_BYTES or not wal.startswith(_WAL_MAGIC):
        return False
    word_type = ">u4" if wal[3] & 1 else "<u4"
    header = np.frombuffer(wal, ">u4", _WAL_HEADER_BYTES // 4)
    header_words = np.frombuffer(wal, word_type, 6)[None]
    if (_compute_wal_checksums(header_words, np.zeros((1, 2), np.uint32)) != header[6:]).any():
        return False
    frame_count, partial_byte_count = divmod(len(wal) - _WAL_HEADER_BYTES, _FRAME_BYTES)
    if partial_byte_count:
        return False

    # A frame's words are its page number, a value that is non-zero in a commit, two salts, two checksums and the page.
    frames = np.frombuffer(wal[_WAL_HEADER_BYTES:], ">u4").reshape(frame_count, _FRAME_BYTES // 4)
    words = np.delete(frames.view(word_type), slice(2, 6), axis=1)
    previous_checksums = np.vstack([header[6:], frames[:, 4:6]])[:-1]
    has_valid_checksum = (_compute_wal_checksums(words, previous_checksums) == frames[:, 4:6]).all(axis=1)
    is_salt_equal = frames[:, 2:4] == header[4:6]
    valid_count = int(np.cumprod(has_valid_checksum & is_salt_equal.all(axis=1)).sum())
    ends_with_commit = valid_count == 0 or frames[valid_count - 1, 1] != 0
    # A reused log keeps older frames after its end. They have other salts.
    is_rest_stale = not is_salt_equal[valid_count:].any() and frames[valid_count:, 2:4].any(axis=1).all()
    return bool(ends_with_commit and is_rest_stale)


def _compute_wal_checksums(words: np.ndarray, initial_checksums: np.ndarray) -> np.ndarray:
    """Return the checksums [N, 2] of `words` [N, M], each continuing from its row of `initial_checksums` [N, 2]."""
    first, second = initial_checksums.T.astype(np.uint32)
    for index in range(0, words.shape[1], 2):
        first += words[:, index] + second
        second += words[:, index + 1] + first
    return np.stack([first, second], axis=1)


def _scan_page(page: bytes, read_other_page: Callable[[int], bytes]) -> Iterator[Record]:
    for match in _HEADER_PATTERN.finditer(page):
        offset = match.start()
        serial_types = _decode_varints(page[offset + 1 : offset + page[offset]])
        end_offsets = list(itertools.accumulate([page[offset], *map(_get_value_length, serial_types)]))
        payload = _read_payload(page, offset, end_offsets[-1], read_other_page)
        if len(payload) == end_offsets[-1]:
            fields = zip(serial_types, end_offsets, end_offsets[1:])
            values = [_decode_value(serial_type, payload[start:end]) for serial_type, start, end in fields]
            yield Record(_read_rowid(page, offset), values)


def _read_payload(page: bytes, offset: int, length: int, read_other_page: Callable[[int], bytes]) -> bytes:
    """Return up to `length` bytes of the payload that starts at `offset`."""
    if length <= _MAX_LOCAL_PAYLOAD_BYTES or length > _MAX_PAYLOAD_BYTES:
        return page[offset : offset + length]
    local_length = _MIN_LOCAL_PAYLOAD_BYTES + (length - _MIN_LOCAL_PAYLOAD_BYTES) % _OVERFLOW_CONTENT_BYTES
    if local_length > _MAX_LOCAL_PAYLOAD_BYTES:
        local_length = _MIN_LOCAL_PAYLOAD_BYTES
    payload = page[offset : offset + local_length]
    pointer = page[offset + local_length :][:_POINTER_BYTES]
    for _ in range(local_length, length, _OVERFLOW_CONTENT_BYTES):
        overflow_page = read_other_page(int.from_bytes(pointer, "big"))
        pointer = overflow_page[:_POINTER_BYTES]
        payload += overflow_page[_POINTER_BYTES:]
    return payload[:length]


def _read_rowid(page: bytes, record_offset: int) -> int:
    """Return the varint that ends at `record_offset`, or 0 if there is none. Another varint ends just before it."""
    varints = _decode_varints(page[max(record_offset - _MAX_VARINT_BYTES, 0) : record_offset])
    return varints[-1] if varints else 0


def _decode_varints(data: bytes) -> list[int]:
    values = []
    value = 0
    for byte in data:
        value = value << 7 | byte & 0x7F
        if byte < 0x80:
            values.append(value)
            value = 0
    return values


def _get_value_length(serial_type: int) -> int:
    if serial_type < _FIRST_STRING_TYPE:
        return _NUMBER_BYTES_BY_TYPE[serial_type]
    return (serial_type - _FIRST_STRING_TYPE) // 2


def _decode_value(serial_type: int, data: bytes) -> Any:
    if serial_type >= _FIRST_STRING_TYPE:
        return data.decode(errors="replace") if serial_type % 2 else data
    if serial_type == _FLOAT_TYPE:
        return struct.unpack(">d", data)[0]
    return _CONSTANTS_BY_TYPE.get(serial_type, int.from_bytes(data, "big", signed=True))
