"""Runs a child process for the duration of a context, with its output in a log file."""

from __future__ import annotations

import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Iterator, Sequence


class LoggedProcess(subprocess.Popen):  # type: ignore[type-arg]  # Popen is not subscriptable in Python 3.8
    """A process whose standard output and standard error are written to `log_path`."""

    def __init__(self, command: Sequence[object], log_path: Path, **popen_options: Any) -> None:
        self.log_path = log_path
        arguments = [str(argument) for argument in command]
        with log_path.open("wb") as log_file:
            super().__init__(arguments, stdout=log_file, stderr=log_file, **popen_options)

    def read_log(self) -> str:
        """Return everything that the process has written so far."""
        return self.log_path.read_text("utf-8", "replace")


@contextmanager
def run_logged_process(
    command: Sequence[object], log_path: Path, stop_signal: int = signal.SIGTERM, **popen_options: Any
) -> Iterator[LoggedProcess]:
    """Start `command` and yield its process. On exit, send it `stop_signal` and wait for it to end."""
    process = LoggedProcess(command, log_path, **popen_options)
    try:
        yield process
    finally:
        process.send_signal(stop_signal)
        process.wait()
