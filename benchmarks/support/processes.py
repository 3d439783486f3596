"""Finds, runs and waits for real processes, for benchmarks and tests."""

from __future__ import annotations

import os
import shutil
import signal
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Callable, Iterator, Sequence

from edge_reid.utils.processes import LoggedProcess, run_logged_process

EDGE_REID_COMMAND = [sys.executable, "-m", "edge_reid"]
_POLL_INTERVAL_S = 0.05


class MissingExecutableError(Exception):
    """A program is not installed. tests/conftest.py turns this into a skip."""


def find_executable(name: str) -> str:
    """Return the path of a program on PATH or in one of Debian's server directories."""
    postgresql_directories = [str(path) for path in Path("/usr/lib/postgresql").glob("*/bin")]
    path = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], "/usr/sbin", *postgresql_directories]))
    if not path:
        raise MissingExecutableError(f"{name} is not installed")
    return path


def wait_until(predicate: Callable[[], Any], timeout_s: float = 60) -> Any:
    """Poll `predicate` and return its first truthy result. Raise AssertionError after `timeout_s` seconds."""
    deadline = time.monotonic() + timeout_s
    while not (result := predicate()):
        if time.monotonic() >= deadline:
            raise AssertionError(f"timed out after {timeout_s} s: {_describe_callable(predicate)} returns {result!r}")
        time.sleep(_POLL_INTERVAL_S)
    return result


def _describe_callable(function: Callable[[], Any]) -> str:
    code = getattr(function, "__code__", None)
    return f"{code.co_name} at {code.co_filename}:{code.co_firstlineno}" if code else repr(function)


@contextmanager
def run_process(command: Sequence[object], log_path: Path, **popen_options: Any) -> Iterator[LoggedProcess]:
    """Run `command` in the directory of `log_path`. On exit, kill it and assert that it logged no traceback."""
    with run_logged_process(command, log_path, signal.SIGKILL, cwd=log_path.parent, **popen_options) as process:
        yield process
    assert "Traceback" not in process.read_log(), process.read_log()
