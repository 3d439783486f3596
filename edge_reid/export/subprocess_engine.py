"""An engine that runs in a subprocess, on an older release of its backend's library."""

from __future__ import annotations

import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np

import edge_reid
from edge_reid.engines import subprocess_worker as worker
from edge_reid.engines.platforms import OldestRuntime
from edge_reid.engines.uv_environment import make_uv_command, make_uv_environment
from edge_reid.errors import EdgeReidError
from edge_reid.models.box_ops import Size
from edge_reid.utils.array_types import FloatArray, ImageArray

_MAX_ERROR_LENGTH = 400


class EnvironmentUnavailableError(EdgeReidError):
    """The environment with the older library cannot be created on this machine."""


class SubprocessEngine:
    """Implements `Engine` on the CPU, with edge-reid's own backend `backend_name` and the packages of `runtime`."""

    def __init__(self, runtime: OldestRuntime, backend_name: str, weights: bytes, size: Size, precision: str) -> None:
        try:
            command = make_uv_command("--isolated", "--no-project", "--python", runtime.python)
        except EdgeReidError as error:
            raise EnvironmentUnavailableError(str(error)) from None
        command += [f"--with={package}" for package in runtime.packages]
        command += ["python", "-B", "-m", worker.__name__, backend_name, precision, *map(str, size)]
        self._library = runtime.packages[0]
        with ExitStack() as resources:
            self._directory = Path(resources.enter_context(tempfile.TemporaryDirectory()))
            # The link makes edge-reid importable there, without the rest of this environment's packages.
            (self._directory / "edge_reid").symlink_to(Path(edge_reid.__file__).parent)
            (self._directory / worker.WEIGHTS_FILE).write_bytes(weights)
            self._stderr_path = self._directory / "stderr"
            self._process = subprocess.Popen(
                command,
                cwd=self._directory,
                env=make_uv_environment(runtime.python),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=resources.enter_context(self._stderr_path.open("wb")),
                bufsize=0,
            )
            resources.enter_context(self._process)  # on exit, closes its standard input and waits for it
            self.version = self._read_reply()
            if not self.version:
                raise EnvironmentUnavailableError(" ".join(self._read_stderr().split())[:_MAX_ERROR_LENGTH])
            self._wait_for_success("load")
            self._resources = resources.pop_all()

    def infer(self, images: ImageArray) -> dict[str, FloatArray]:
        """Run the network: see `Engine.infer`."""
        assert self._process.stdin
        np.save(self._directory / worker.INPUT_FILE, images)
        with suppress(BrokenPipeError):
            self._process.stdin.write(b"\n")
        self._wait_for_success("run")
        with np.load(self._directory / worker.OUTPUT_FILE) as arrays:
            return {str(name): arrays[f"arr_{index}"] for index, name in enumerate(arrays["names"])}

    def close(self) -> None:
        """End the subprocess, and delete its files."""
        self._resources.close()

    def _read_reply(self) -> str:
        """Return the worker's next reply, or "" if it has exited."""
        assert self._process.stdout
        prefix = worker.REPLY_PREFIX.encode()
        return next((line[len(prefix) :].decode().strip() for line in self._process.stdout if prefix in line), "")

    def _wait_for_success(self, action: str) -> None:
        if not self._read_reply():
            error_lines = self._read_stderr().strip().splitlines() or [f"exit status {self._process.returncode}"]
            raise EdgeReidError(f"{self._library} cannot {action} the model: {error_lines[-1][:_MAX_ERROR_LENGTH]}")

    def _read_stderr(self) -> str:
        self._process.wait()
        return self._stderr_path.read_text(errors="replace")
