"""Runs edge-reid and the baselines as a user would, each in a fresh process, and measures time and memory."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Sequence

import numpy as np

from benchmarks.support.pets_data import YOLOX_MODEL
from edge_reid.metrics.counting import TrueCrossing, compute_f1, count_matches
from edge_reid.perception.line import Line

_BASELINE_PYTHON = os.environ.get("PEER_PYTHON", ".venv-peer/bin/python")
_BASELINE_DIRECTORY = Path(__file__).parents[1] / "baselines"
_POLL_INTERVAL_S = 0.02

EDGE_REID_COMMAND = [sys.executable, "-m", "edge_reid"]
BASELINE_COMMAND = [_BASELINE_PYTHON, str(_BASELINE_DIRECTORY / "yolox_bytetrack.py")]


@dataclass(frozen=True)
class RunResult:
    """The JSON output and the resource use of one process."""

    output: dict
    wall_s: float  # from launch to exit
    peak_mb: float  # resident memory

    def count_matches(self, truth: list[TrueCrossing]) -> np.ndarray:
        """Return the true positive, false positive and false negative counts of the output's crossings."""
        return count_matches(
            truth, [(crossing["time"], crossing["direction"]) for crossing in self.output["crossings"]]
        )


def compute_pooled_f1(runs: Sequence[RunResult], truths: Sequence[list[TrueCrossing]]) -> float:
    """Return the crossing F1 of all `runs` together, each scored against its own ground truth."""
    return compute_f1(*sum(run.count_matches(truth) for run, truth in zip(runs, truths)))


def compute_median_fps(runs: Sequence[RunResult]) -> float:
    """Return the median of the frame rates that `runs` report."""
    return median(run.output["fps"] for run in runs)


def run_json_command(*command: object) -> RunResult:
    """Run a command that prints JSON. Exit if it fails."""
    started_s = time.perf_counter()
    peak_mb = 0.0
    output = b""
    with subprocess.Popen([str(argument) for argument in command], stdout=subprocess.PIPE) as process:
        os.set_blocking(process.stdout.fileno(), False)
        while process.poll() is None:
            peak_mb = max(peak_mb, read_memory_mb(process.pid, "VmHWM"))
            output += process.stdout.read() or b""
            time.sleep(_POLL_INTERVAL_S)
        output += process.stdout.read() or b""
    if process.returncode:
        raise SystemExit(f"{command} exited with status {process.returncode}")
    return RunResult(json.loads(output), time.perf_counter() - started_s, peak_mb)


def read_memory_mb(pid: int, field: str) -> float:
    """Return a process's VmRSS or VmHWM in megabytes, or 0 if it has exited but has not been reaped."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next((int(line.split()[1]) * 1024 / 1e6 for line in lines if line.startswith(field)), 0.0)


def run_edge_reid(video: Path, line: Line | None, *options: object) -> RunResult:
    """Run `edge-reid run --json` on `video`."""
    line_options = ["--line", line] if line else []
    return run_json_command(*EDGE_REID_COMMAND, "run", video, *line_options, "--json", *options)


def run_baseline(video: Path, line: Line, tracks_path: Path | None = None) -> RunResult:
    """Run the YOLOX and ByteTrack baseline on `video`, optionally writing its tracks in MOT format."""
    tracks_arguments = [tracks_path] if tracks_path else []
    return run_json_command(*BASELINE_COMMAND, "run", YOLOX_MODEL, video, line, *tracks_arguments)


def run_ultralytics(video: Path) -> RunResult:
    """Run the Ultralytics baseline on `video`."""
    cache_directory = Path("build/ultralytics")
    cache_directory.mkdir(parents=True, exist_ok=True)
    return run_json_command(_BASELINE_PYTHON, _BASELINE_DIRECTORY / "ultralytics_yolo.py", cache_directory, video)


def time_command(*command: object, run_count: int = 3, stdin_text: str = "", statuses: Sequence[int] = (0,)) -> float:
    """Return the median time from launch to exit, in seconds. Exit if the exit status is not in `statuses`."""
    durations_s = []
    for _ in range(run_count):
        started_s = time.perf_counter()
        result = subprocess.run(list(map(str, command)), input=stdin_text, capture_output=True, text=True)
        if result.returncode not in statuses:
            raise SystemExit(f"{command} failed: {result.stderr}")
        durations_s.append(time.perf_counter() - started_s)
    return median(durations_s)


def time_imports(*libraries: str) -> tuple[float, str]:
    """Return the seconds that Python takes to start and import `libraries`, and the name of that lower bound."""
    code = f"import sys; sys.modules['openvino_telemetry'] = None; import {', '.join(libraries)}"
    return time_command("env", "ORT_DISABLE_TELEMETRY=1", sys.executable, "-c", code), "Imports"
