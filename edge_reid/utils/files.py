"""Atomic file replacement, so that a power cut leaves either the old file or the new one, and in-memory files."""

from __future__ import annotations

import os
import tempfile
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Iterator

from edge_reid.errors import EdgeReidError

PRIVATE_FILE_MODE = 0o600


def write_atomically(path: Path, data: bytes, mode: int = 0o666, owner: tuple[int, int] | None = None) -> None:
    """Replace `path` with a file that contains `data`, and synchronise it to the disk.

    The umask applies to `mode`. If the process runs as root, the file is given to `owner`, a (uid, gid) pair.
    """

    def open_with_mode(name: str, flags: int) -> int:
        return os.open(name, flags, mode)

    with _replace_on_exit(path) as temporary_path, open(temporary_path, "xb", opener=open_with_mode) as file:
        if owner and os.geteuid() == 0:
            os.fchown(file.fileno(), *owner)
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def read_bounded(path: Path, max_bytes: int) -> bytes | None:
    """Return the content of `path`, which may be a device or a pipe, or None if it is longer than `max_bytes`."""
    with path.open("rb") as file:
        content = file.read(max_bytes + 1)
    return content if len(content) <= max_bytes else None


def replace_symlink(path: Path, target: str) -> None:
    """Atomically make `path` a symbolic link to `target`."""
    with _replace_on_exit(path) as temporary_path:
        temporary_path.symlink_to(target)


@contextmanager
def open_memory_file() -> Iterator[tuple[IO[bytes], str]]:
    """Yield an open temporary file and its path.

    On Linux it is a memfd, which needs no disk space and leaves no data on the disk.
    """
    if Path("/proc/self/fd").is_dir() and hasattr(os, "memfd_create"):
        with os.fdopen(os.memfd_create("edge-reid"), "w+b") as file:
            yield file, f"/proc/self/fd/{file.fileno()}"
    else:
        with tempfile.NamedTemporaryFile() as named_file:
            yield named_file, named_file.name


def get_file_owner(path: Path) -> tuple[int, int]:
    """Return the uid and gid of `path`."""
    status = path.stat()
    return status.st_uid, status.st_gid


@contextmanager
def _replace_on_exit(path: Path) -> Iterator[Path]:
    """Yield an unused path in the same directory as `path`, and rename it to `path` if the context succeeds."""
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield temporary_path
        temporary_path.replace(path)
    except OSError as error:
        raise EdgeReidError(f"cannot write {path}: {error.strerror}") from None
    finally:
        with suppress(OSError):
            temporary_path.unlink()
    sync_directory(path.parent)


def sync_directory(directory: Path) -> None:
    """Make the renames and deletions in `directory` durable."""
    with suppress(OSError):  # fsync fails for an unreadable directory, and on some network file systems
        directory_fd = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(directory_fd)
        finally:
            os.close(directory_fd)
