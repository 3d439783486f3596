"""Lets a tool (the set-up page or `doctor`) take the camera from a running node.

It uses two `flock` locks, which the kernel releases when their process ends, so a killed tool cannot leave a node
blind. The camera's current user holds the owner lock. A tool holds the request lock while it waits for the camera or
uses it.
"""

from __future__ import annotations

import fcntl
import os
import time
from contextlib import contextmanager
from pathlib import Path
from typing import Iterator

from edge_reid.errors import CameraUnavailableError
from edge_reid.utils.files import PRIVATE_FILE_MODE, get_file_owner

_ACQUIRE_TIMEOUT_S = 30.0
_REQUEST_TIMEOUT_S = 0.5  # `is_requested` holds a shared lock for an instant
_POLL_INTERVAL_S = 0.05


class CameraLock:
    """The lock of the camera in the node file `config_path`. Its two files are hidden files in the same directory."""

    def __init__(self, config_path: Path) -> None:
        self._owner_path = config_path.with_name(f".{config_path.name}.held")
        self._request_path = config_path.with_name(f".{config_path.name}.wanted")

    @contextmanager
    def hold_for_node(self) -> Iterator[None]:
        """Wait for the camera and hold it. The node should exit the context soon after `is_requested` turns true."""
        with _open_lock_file(self._owner_path) as owner_fd:
            if owner_fd is not None:
                fcntl.flock(owner_fd, fcntl.LOCK_EX)
            yield

    def is_requested(self) -> bool:
        """Return whether a tool has the camera or is waiting for it."""
        with _open_lock_file(self._request_path, create=False) as request_fd:
            return not _try_lock(request_fd, fcntl.LOCK_SH, 0)

    @contextmanager
    def acquire_from_node(self, timeout_s: float = _ACQUIRE_TIMEOUT_S) -> Iterator[None]:
        """Ask the node to release the camera, and hold it until the context exits."""
        with _open_lock_file(self._request_path) as request_fd, _open_lock_file(self._owner_path) as owner_fd:
            if not _try_lock(request_fd, fcntl.LOCK_EX, _REQUEST_TIMEOUT_S):
                raise CameraUnavailableError("the set-up page or doctor is using the camera: close that first")
            if not _try_lock(owner_fd, fcntl.LOCK_EX, timeout_s):
                raise CameraUnavailableError(
                    f"the node is still starting, and did not release the camera within {timeout_s:g} s: "
                    "try again in a minute"
                )
            yield


@contextmanager
def _open_lock_file(path: Path, create: bool = True) -> Iterator[int | None]:
    """Yield a file descriptor, or None if `path` cannot be opened. In a read-only directory there is no locking."""
    flags = os.O_RDONLY | os.O_NOFOLLOW | (os.O_CREAT if create else 0)
    try:
        descriptor = os.open(path, flags, PRIVATE_FILE_MODE)
    except OSError:
        yield None
        return
    try:
        if create and os.geteuid() == 0:  # a file created under sudo must be accessible to the node's user
            os.fchown(descriptor, *get_file_owner(path.parent))
        yield descriptor
    finally:
        os.close(descriptor)


def _try_lock(descriptor: int | None, operation: int, timeout_s: float) -> bool:
    """Return whether the `flock` `operation` succeeds within `timeout_s`. Without a descriptor it always does."""
    if descriptor is None:
        return True
    deadline = time.monotonic() + timeout_s
    while True:
        try:
            fcntl.flock(descriptor, operation | fcntl.LOCK_NB)
            return True
        except BlockingIOError:
            if time.monotonic() >= deadline:
                return False
            time.sleep(_POLL_INTERVAL_S)
