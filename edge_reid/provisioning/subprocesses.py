"""Runs external programs, and reports their failures as one-line errors."""

from __future__ import annotations

import subprocess
from pathlib import Path
from typing import Any, NamedTuple

from edge_reid.errors import EdgeReidError
from edge_reid.utils.urls import scrub_text

_MAX_ERROR_LENGTH = 600  # characters


class UnitState(NamedTuple):
    """The systemd properties ActiveState, SubState and StatusText of a unit."""

    active_state: str
    sub_state: str
    status_text: str

    @property
    def is_active(self) -> bool:
        """Whether the unit has started and is still running."""
        return self.active_state == "active"


def run_command(purpose: str, *command: str | Path, **options: Any) -> str:
    """Run `command` and return its standard output. `options` are passed to `subprocess.run`.

    On failure, raise EdgeReidError with the message "cannot `purpose`", followed by the end of the program's output.
    """
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    try:
        result = subprocess.run(
            [*map(str, command)], capture_output=True, encoding="utf-8", errors="replace", **options
        )
    except FileNotFoundError:
        raise EdgeReidError(f"cannot {purpose}: {command[0]} is not installed") from None
    if result.returncode:
        summary = _summarise_output(result.stderr.strip() or result.stdout)
        reason = summary or f"{command[0]} exited with status {result.returncode}"
        raise EdgeReidError(f"cannot {purpose}: {reason}")
    return str(result.stdout)


def _summarise_output(output: str) -> str:
    line = " ".join(output.split()).replace("error: ", "", 1)  # the command line adds its own "error: " prefix
    return line if len(line) <= _MAX_ERROR_LENGTH else f"…{line[-_MAX_ERROR_LENGTH:]}"


def get_unit_state(unit: str) -> UnitState:
    """Query systemd for the state of `unit`."""
    output = run_command("query systemd", "systemctl", "show", "--property=ActiveState,SubState,StatusText", unit)
    properties = {}
    for line in output.splitlines():
        name, _, value = line.partition("=")
        properties[name] = value
    return UnitState(*(properties.get(name, "") for name in ("ActiveState", "SubState", "StatusText")))


def read_unit_log(unit: str, line_count: int) -> str:
    """Return the last `line_count` journal messages of `unit` as one line, or "" if the journal is unreadable."""
    try:
        options = ("--boot", "--quiet", "--no-pager", "--output=cat", f"--lines={line_count}", f"--unit={unit}")
        output = run_command("read the journal", "journalctl", *options)
    except EdgeReidError:
        return ""
    lines = (
        scrub_text(line, keep_hosts=False) for line in output.splitlines()
    )  # an older release may have logged them
    return _summarise_output("; ".join(dict.fromkeys(lines)))
