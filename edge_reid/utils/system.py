"""Reads facts about the host: its CPU count, and the files under /proc, /sys and /etc."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

_root = Path("/")


def get_system_root() -> Path:
    """Return the directory under which /proc, /sys, /dev and /etc are read. It is "/" unless it has been set."""
    return _root


def set_system_root(root: Path) -> None:
    """Make the whole process read system files under `root`, to simulate another machine."""
    global _root
    _root = root


def read_system_file(path: str | Path) -> str:
    """Return the stripped text of a file, with spaces for NUL separators, or "" if it cannot be read.

    A relative `path` is resolved against the system root.
    """
    with suppress(OSError):
        return (_root / path).read_text("utf-8", "replace").replace("\0", " ").strip()
    return ""


def count_cpu_cores() -> int:
    """Return the number of logical cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
