"""Version numbers, and the Python version that the server requires."""

from __future__ import annotations

import sys

SERVER_PYTHON = "3.14"  # tests check that pyproject.toml and .python-version agree with it


def parse_version(text: str) -> tuple[int, ...]:
    """Parse a dotted numeric version, such as "2.31", into a comparable tuple."""
    return tuple(map(int, text.split(".")))


def supports_server() -> bool:
    """Return whether the running Python is recent enough for the server and workstation code."""
    return sys.version_info >= parse_version(SERVER_PYTHON)
