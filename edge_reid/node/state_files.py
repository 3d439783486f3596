"""Reads and writes a node's small state files. Each ends in a checksum, since a flipped bit can leave it valid."""

from __future__ import annotations

import re
import zlib
from pathlib import Path

from edge_reid.errors import EdgeReidError
from edge_reid.utils.files import PRIVATE_FILE_MODE, get_file_owner, read_bounded, write_atomically
from edge_reid.utils.rate_limited_log import RateLimitedLogger

_MAX_FILE_BYTES = 1 << 20
_TRAILER_FORMAT = b"\n# crc32 %08x\n"  # a comment in TOML
_TRAILER_PATTERN = re.compile(rb"\n# crc32 [0-9a-f]{8}\n\Z")

_warnings = RateLimitedLogger()


def read_state_file(path: Path) -> bytes | None:
    """Return the content before the checksum, or None if the file is missing, unreadable or fails its checksum.

    A file without a checksum, as release 0.4.0 wrote it, is returned whole.
    """
    try:
        data = read_bounded(path, _MAX_FILE_BYTES)
    except OSError:
        return None
    trailer = _TRAILER_PATTERN.search(data) if data else None
    if not trailer:
        return data
    content = trailer.string[: trailer.start()]
    if trailer[0] != _TRAILER_FORMAT % zlib.crc32(content):
        _warnings.warn(f"{path} is damaged, and is ignored")
        return None
    return content


def is_legacy_state_file(path: Path) -> bool:
    """Return whether `path` is a readable file without a checksum."""
    try:
        return not _TRAILER_PATTERN.search(read_bounded(path, _MAX_FILE_BYTES) or b"")
    except OSError:
        return False


def delete_state_file(path: Path) -> None:
    """Delete `path` if it exists."""
    try:
        path.unlink(missing_ok=True)
    except OSError as error:
        raise EdgeReidError(f"cannot delete {path}: {error.strerror}") from None


def write_state_file(path: Path, content: bytes) -> None:
    """Atomically replace `path` with a private file that has `content` and its checksum."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise EdgeReidError(f"cannot create the directory {path.parent}: {error.strerror}") from None
    data = content + _TRAILER_FORMAT % zlib.crc32(content)
    write_atomically(path, data, PRIVATE_FILE_MODE, get_file_owner(path.parent))
