"""Keeps the last applied settings across restarts of the matcher's child process."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from edge_reid.central.settings import MatcherSettings


class SettingsCache:
    """Settings in an anonymous file, which the matcher keeps open and each child inherits as `file_descriptor`.

    They contain passwords and private keys, so they must not be in a named file, the arguments or the environment.
    """

    def __init__(self, file_descriptor: int) -> None:
        self.file_descriptor = file_descriptor

    def write_settings(self, settings: MatcherSettings) -> None:
        """Replace the cached settings."""
        content = msgspec.json.encode(settings, enc_hook=os.fspath)
        # Padding replaces truncation, so that a kill cannot separate two system calls.
        os.pwrite(self.file_descriptor, content.ljust(self._get_size()), 0)

    def read_settings(self) -> MatcherSettings | None:
        """Return the cached settings, or None if a write was interrupted or another release made it."""
        content = os.pread(self.file_descriptor, self._get_size(), 0)
        try:
            return msgspec.json.decode(content, type=MatcherSettings, dec_hook=lambda _, text: Path(text))
        except msgspec.DecodeError:
            return None

    def _get_size(self) -> int:
        return os.fstat(self.file_descriptor).st_size


@contextmanager
def create_settings_cache(settings: MatcherSettings) -> Iterator[SettingsCache]:
    """Yield a cache that holds `settings`. On Linux it is in memory, so a full disk does not affect it."""
    has_memfd = hasattr(os, "memfd_create")
    with os.fdopen(os.memfd_create("edge-reid-settings"), "r+b") if has_memfd else tempfile.TemporaryFile() as file:
        os.fchmod(file.fileno(), 0o600)
        cache = SettingsCache(file.fileno())
        cache.write_settings(settings)
        yield cache
