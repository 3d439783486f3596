"""A disk cache for engines that are slow to build."""

from __future__ import annotations

import hashlib
import logging
import os
import threading
from contextlib import suppress
from pathlib import Path
from typing import Callable

log = logging.getLogger(__name__)

_DIGEST_BYTES = 32  # each file starts with the SHA-256 of the rest

# Concurrent builds can exhaust a Jetson Nano's memory, and distort each other's kernel timings.
_build_lock = threading.Lock()


def get_cache_directory(name: str) -> Path:
    """Return the subdirectory `name` of the user's edge-reid cache. It may not exist yet."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "edge-reid" / name


def read_or_build(path: Path, build: Callable[[], bytes]) -> bytes:
    """Return the bytes cached at `path`. If the file is missing or corrupt, call `build` and cache its result."""
    with _build_lock:
        payload = read_cached(path)
        if payload is None:
            payload = build()
            write_cached(path, payload)
        return payload


def read_cached(path: Path) -> bytes | None:
    """Return what `write_cached` stored at `path`, or None if the file is missing or corrupt."""
    with suppress(OSError):
        contents = path.read_bytes()
        payload = contents[_DIGEST_BYTES:]
        if hashlib.sha256(payload).digest() == contents[:_DIGEST_BYTES]:
            return payload
    return None


def write_cached(path: Path, payload: bytes) -> None:
    """Store `payload` with its checksum. A failure is only logged."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(hashlib.sha256(payload).digest() + payload)
    except OSError as error:
        log.warning("cannot write cache file %s (%s), so its content will be rebuilt", path, error.strerror)
