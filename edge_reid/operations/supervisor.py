"""Supervises the matcher's child process, which runs the background jobs and, if it is enabled, the dashboard.

They run in a separate process so that neither a job nor an HTTP request can delay matching.
"""

import logging
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from edge_reid.central.db.connection import open_database
from edge_reid.central.settings import load_settings
from edge_reid.errors import DatabaseUnavailableError
from edge_reid.messaging import mqtt_client
from edge_reid.operations.settings_cache import create_settings_cache

log = logging.getLogger(__name__)

_INITIAL_DELAY_S = 0.2  # a matcher that cannot start has exited by then
_RESTART_DELAY_S = 1.0
_MAX_RESTART_DELAY_S = 60.0
_BACKOFF_FACTOR = 3
_POLL_INTERVAL_S = 0.2
_EXIT_TIMEOUT_S = 5.0
_SHUTDOWN_GRACE_S = 0.5  # systemd signals the child and the matcher together, and that exit is not a failure
_NICENESS = 10


@contextmanager
def supervise_operations(config: Path, on_stopped: Callable[[], None]) -> Iterator[Callable[[], None]]:
    """Keep the child process running, with exponential backoff between restarts, until the context exits.

    It yields a signal-safe function that stops the child and then calls `on_stopped`. Stopping the matcher that way
    lets the child publish its last messages while the embedded broker still runs.
    """
    settings = load_settings(config)
    # Migrate first, so that the two processes do not wait for each other. The matcher reports any failure.
    with suppress(DatabaseUnavailableError):
        open_database(settings.database).dispose()
    if settings.dashboard.enabled:
        command = [sys.executable, "-m", "edge_reid", "dashboard", "--config", str(config), "--settings-fd"]
        description = "the dashboard"
    else:
        command = [sys.executable, "-m", "edge_reid.operations", str(config)]
        description = "the process for alerts and retention"
    stop_event = threading.Event()

    def supervise_child() -> None:
        try:
            with create_settings_cache(settings) as settings_cache:
                _restart_until_stopped(command, settings_cache.file_descriptor, description, stop_event)
        finally:
            stop_event.wait()
            on_stopped()

    thread = threading.Thread(target=supervise_child, daemon=True)
    thread.start()
    try:
        # A signal can interrupt a thread that holds the event's lock, so another thread sets the event.
        yield lambda: threading.Thread(target=stop_event.set).start()
    finally:
        stop_event.set()
        thread.join()


def lower_priority() -> None:
    """In the child process, give matching priority for the CPU and leave the broker's outages to the matcher's log."""
    os.nice(_NICENESS)
    logging.getLogger(mqtt_client.__name__).disabled = True


def stop_when_stdin_closes(stop: Callable[[], None]) -> None:
    """In the child process, call `stop` from another thread when the matcher closes the pipe or is killed."""

    def wait_for_end_of_input() -> None:
        os.read(0, 1)
        stop()

    threading.Thread(target=wait_for_end_of_input, daemon=True).start()


def _restart_until_stopped(command: list[str], settings_fd: int, description: str, stop_event: threading.Event) -> None:
    delay_s = _INITIAL_DELAY_S
    while not stop_event.wait(delay_s):
        started_at = time.monotonic()
        exit_status = _run_child(command, settings_fd, stop_event)
        if time.monotonic() - started_at > _MAX_RESTART_DELAY_S:
            delay_s = _RESTART_DELAY_S
        else:
            delay_s = min(_BACKOFF_FACTOR * delay_s, _MAX_RESTART_DELAY_S)
        if not stop_event.wait(_SHUTDOWN_GRACE_S):
            log.warning("%s stopped with status %d; starting it again", description, exit_status)


def _run_child(command: list[str], settings_fd: int, stop_event: threading.Event) -> int:
    """Run `command` with the final argument `settings_fd` until it exits or is stopped. Return its exit status."""
    # The child stops when this pipe closes. It has its own session so that Ctrl-C reaches only the matcher.
    with subprocess.Popen(
        [*command, str(settings_fd)], stdin=subprocess.PIPE, pass_fds=[settings_fd], start_new_session=True
    ) as child:
        while child.poll() is None and not stop_event.wait(_POLL_INTERVAL_S):
            pass
        child.terminate()  # a child that is still importing its modules is not watching the pipe yet
        try:
            child.communicate(timeout=_EXIT_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            child.kill()
    return child.returncode
