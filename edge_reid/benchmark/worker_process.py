"""Starts a worker process for one trial, and samples its resource use from outside."""

from __future__ import annotations

import logging
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import IO, Literal, NamedTuple

import msgspec
import psutil

from edge_reid.benchmark.plans import Trial, WorkerReport
from edge_reid.benchmark.system_info import ThermalMonitor, ThermalState

log = logging.getLogger(__name__)

_ERROR_PREFIX = "error: "
_SAMPLE_INTERVAL_S = 0.2
_THERMAL_INTERVAL_S = 1.0


class ResourceSample(NamedTuple):
    """A worker's resource use at one time of the monotonic clock."""

    time_s: float
    memory_mb: float  # resident
    cpu_s: float  # cumulative
    thermal: ThermalState


class WorkerProcess:
    """Runs `edge_reid.benchmark.worker`, and collects its reports."""

    def __init__(self, stage: Literal["build", "run"], engine: str, trial: Trial, plan_directory: Path) -> None:
        self.reports: list[WorkerReport] = []
        self._last_log_line = ""
        self.process = subprocess.Popen(
            [sys.executable, "-m", "edge_reid.benchmark.worker", stage, engine, str(plan_directory)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
        )
        assert self.process.stdin
        with suppress(OSError):  # makes the worker the OOM killer's first choice
            Path(f"/proc/{self.process.pid}/oom_score_adj").write_text("1000")
        with suppress(BrokenPipeError), self.process.stdin:
            self.process.stdin.write(msgspec.json.encode(trial))
        self._reader_threads = [
            threading.Thread(target=self._read_reports, args=[self.process.stdout], daemon=True),
            threading.Thread(target=self._read_log, args=[self.process.stderr, stage == "build"], daemon=True),
        ]
        for thread in self._reader_threads:
            thread.start()

    def _read_reports(self, stream: IO[bytes]) -> None:
        with stream:
            self.reports.extend(msgspec.json.decode(line, type=WorkerReport) for line in stream if line.endswith(b"\n"))

    def _read_log(self, stream: IO[bytes], should_forward: bool) -> None:
        with stream:
            for line in filter(None, (raw_line.decode(errors="replace").strip() for raw_line in stream)):
                self._last_log_line = line
                if should_forward and not line.startswith(_ERROR_PREFIX):
                    log.info("%s", line)

    def sample_resources(self, thermal_monitor: ThermalMonitor, deadline_s: float) -> list[ResourceSample]:
        """Sample the worker until it exits, or until `deadline_s` on the monotonic clock."""
        samples = []
        thermal_read_s = 0.0
        with suppress(psutil.Error):
            process = psutil.Process(self.process.pid)
            while self.process.poll() is None and (now := time.monotonic()) < deadline_s:
                if now > thermal_read_s + _THERMAL_INTERVAL_S:
                    thermal_read_s = now
                    thermal_state = thermal_monitor.read_state()
                cpu_times = process.cpu_times()
                memory_mb = process.memory_info().rss / 1e6
                cpu_s = cpu_times.user + cpu_times.system
                samples.append(ResourceSample(time.monotonic(), memory_mb, cpu_s, thermal_state))
                time.sleep(_SAMPLE_INTERVAL_S)
        return samples

    def wait_for_exit(self) -> str | None:
        """Wait for the worker, and return an error message if it failed."""
        try:
            exit_status = self.process.wait()
        finally:
            self.process.kill()
        for thread in self._reader_threads:
            thread.join()
        if exit_status == 0:
            return None
        if exit_status == -signal.SIGKILL:
            return "the worker process was killed, probably because it ran out of memory"
        if exit_status < 0:
            context = f" after: {self._last_log_line}" if self._last_log_line else ""
            return f"the worker process crashed ({signal.strsignal(-exit_status)}){context}"
        return self._last_log_line.replace(_ERROR_PREFIX, "", 1) or f"exit status {exit_status}"
