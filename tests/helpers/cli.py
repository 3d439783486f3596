"""Runs `edge-reid` commands and daemons as real processes."""

import os
import subprocess
import sys

import pytest

from benchmarks.support.processes import EDGE_REID_COMMAND, run_process
from edge_reid.utils import versions

# An edge device's Python cannot run the matcher, so tests on that version take it from another environment.
SERVER_PYTHON = sys.executable if versions.supports_server() else os.environ.get("EDGE_REID_SERVER_PYTHON")
requires_server = pytest.mark.skipif(
    not versions.supports_server(), reason=f"the server needs Python {versions.SERVER_PYTHON}"
)


def run_cli(*arguments, **run_options):
    """Run `edge-reid` with `arguments`, and return the CompletedProcess with its output as text."""
    command = [*EDGE_REID_COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **run_options)


def assert_one_line_error(result, status=1):
    """Assert that a command exited with `status` and one `error:` line, and return that line."""
    assert result.returncode == status, result
    assert result.stderr.startswith("error: "), result.stderr
    assert result.stderr.count("\n") == 1, result.stderr
    return result.stderr


def run_daemon(command_name, config_path, config_text=None, **popen_options):
    """Return a context that runs a "node" or a "matcher", after writing any `config_text` to `config_path`.

    A matcher's dashboard is disabled unless `config_text` has a `[dashboard]` table.
    """
    is_matcher = command_name == "matcher"
    if config_text is not None:
        if is_matcher and "[dashboard]" not in config_text:
            config_text += "\n[dashboard]\nenabled = false\n"
        config_path.write_text(config_text, "utf-8")
    if is_matcher and not SERVER_PYTHON:
        pytest.skip(f"set EDGE_REID_SERVER_PYTHON to a Python {versions.SERVER_PYTHON} or later that has edge-reid")
    command = [
        SERVER_PYTHON if is_matcher else sys.executable,
        "-m",
        "edge_reid",
        command_name,
        "--config",
        config_path,
    ]
    return run_process(command, config_path.with_suffix(".log"), **popen_options)
