"""Runs a plan on another machine, through the user's own ssh."""

from __future__ import annotations

import _thread
import shlex
import signal
import subprocess
import sys
import tarfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import Generator, NamedTuple

import msgspec

from edge_reid.benchmark.results import MAX_RESULTS_BYTES, Results, parse_results
from edge_reid.benchmark.runner import run_plan
from edge_reid.errors import EdgeReidError

_RESULTS_PREFIX = b"results: "  # distinguishes results from the output of a login script
_KEEP_ALIVE_INTERVAL_S = 2.0
_SSH_ERROR_STATUS = 255
_COMMAND_NOT_FOUND_STATUS = 127
_SSH_OPTIONS = ["-o", "ServerAliveInterval=5", "-o", "ServerAliveCountMax=3", "-o", "ConnectTimeout=15"]
_REMOTE_SCRIPT = """
d=$(mktemp -d) && trap 'rm -rf "$d"' EXIT && trap exit HUP PIPE TERM && tar xmf - -C "$d" && {} benchmark --plan "$d"
""".strip()


class RemoteHost(NamedTuple):
    """The values of --host, --ssh and --remote-command."""

    destination: str
    ssh_command: str
    remote_command: str


def run_plan_remotely(plan_directory: Path, host: RemoteHost) -> Generator[Results, None, None]:
    """Send the plan to `host` as a tar stream, and yield its results as `run_plan` does."""
    script = shlex.join(["sh", "-c", _REMOTE_SCRIPT.format(host.remote_command)])
    try:
        arguments = [*shlex.split(host.ssh_command), *_SSH_OPTIONS, "-T", "--", host.destination, script]
        process = subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    except (OSError, ValueError) as error:
        raise EdgeReidError(f"cannot run {host.ssh_command!r}: {error}") from None
    assert process.stdin and process.stdout
    has_started = False
    try:
        with suppress(BrokenPipeError), process.stdin, tarfile.open(None, "w|", process.stdin, dereference=True) as tar:
            tar.add(plan_directory, ".")
        with process.stdout as output:
            for line in iter(lambda: output.readline(MAX_RESULTS_BYTES), b""):
                if line.startswith(_RESULTS_PREFIX) and line.endswith(b"\n"):
                    has_started = True
                    yield parse_results(line[len(_RESULTS_PREFIX) :], f"the response from {host.destination}")
        exit_status = process.wait()
    finally:
        process.kill()
        process.wait()
    _check_exit_status(exit_status, host, has_started)


def _check_exit_status(exit_status: int, host: RemoteHost, has_started: bool) -> None:
    if exit_status == _COMMAND_NOT_FOUND_STATUS:
        raise EdgeReidError(
            f"{host.destination} has no `{host.remote_command}`: "
            "install edge-reid there, or give its path as --remote-command"
        )
    if exit_status == _SSH_ERROR_STATUS or exit_status < 0:
        if has_started:
            raise EdgeReidError(f"the ssh connection to {host.destination} dropped")
        raise EdgeReidError(f"ssh cannot reach {host.destination}")
    if exit_status:
        raise EdgeReidError(
            f"the benchmark on {host.destination} exited with status {exit_status}: see the error above"
        )


def serve_plan(plan_directory: Path) -> None:
    """Run the plan on the remote machine, and write its results to stdout.

    Only a write can detect a dropped connection, so an empty line is sent periodically.
    """
    stdout_lock = threading.Lock()
    finished = threading.Event()

    def send_line(line: bytes) -> None:
        with stdout_lock:
            sys.stdout.buffer.write(line + b"\n")
            sys.stdout.buffer.flush()

    def send_keep_alives() -> None:
        try:
            while not finished.wait(_KEEP_ALIVE_INTERVAL_S):
                send_line(b"")
        except OSError:
            _thread.interrupt_main()

    signal.signal(signal.SIGINT, signal.default_int_handler)  # the ssh server may have left it ignored
    threading.Thread(target=send_keep_alives, daemon=True).start()
    try:
        for results in run_plan(plan_directory):
            send_line(_RESULTS_PREFIX + msgspec.json.encode(results))
    finally:
        finished.set()
