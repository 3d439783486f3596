"""Compares five lines on PETS in one run with one line. It exits with 1 if a target is missed.

python -m benchmarks.multiple_lines [ROUND_COUNT]
"""

from __future__ import annotations

import resource
import sys
from statistics import mean, median
from typing import NamedTuple

from benchmarks.support.pets_data import PETS_LINES, PETS_VIDEO, find_pets_crossings
from benchmarks.support.runner import RunResult, run_edge_reid
from benchmarks.support.tables import print_results_and_exit
from edge_reid.metrics.counting import compute_f1, count_matches
from edge_reid.perception.line import Line

MAX_COST_RATIO = 2.5
MIN_F1 = 0.98
LINES = {f"x{line.x1:g}": line for line in PETS_LINES}


class TimedRun(NamedTuple):
    """One process's result, and its user and system CPU time."""

    result: RunResult
    cpu_s: float


def read_child_cpu_s() -> float:
    """Return the total CPU time of the child processes that have exited."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run_lines(lines: dict[str, Line]) -> TimedRun:
    """Count PETS at `lines` in one new process."""
    line_options = [argument for name, line in lines.items() for argument in ("--line", f"{name}={line}")]
    initial_cpu_s = read_child_cpu_s()
    result = run_edge_reid(PETS_VIDEO, None, *line_options)
    return TimedRun(result, read_child_cpu_s() - initial_cpu_s)


def compute_crossing_f1(runs: list[TimedRun]) -> float:
    """Return the F1 of the crossings of every line of `runs`."""
    counts = []
    for run in runs:
        output = run.result.output
        for name in output["lines"]:
            crossings = [(row["time"], row["direction"]) for row in output["crossings"] if row["line"] == name]
            counts.append(count_matches(find_pets_crossings(LINES[name]), crossings))
    return compute_f1(*sum(counts))


def main() -> None:
    round_count = int(sys.argv[1]) if len(sys.argv) > 1 else 2
    single_runs = []
    combined_runs = []
    for _ in range(round_count):
        for name, line in LINES.items():  # the two sides alternate, so that both see the same machine load
            single_runs.append(run_lines({name: line}))
            combined_runs.append(run_lines(LINES))

    rows = []
    for label, get_cost_s in (
        ("CPU time, launch to exit", lambda run: run.cpu_s),
        ("Elapsed time, without start-up", lambda run: run.result.output["elapsed_s"]),
    ):
        single_s = mean(map(get_cost_s, single_runs))
        combined_s = mean(map(get_cost_s, combined_runs))
        ratio = combined_s / single_s
        cells = f"{combined_s:.1f} s ({ratio:.2f}x)", f"{single_s:.1f} s", f"{MAX_COST_RATIO}x"
        rows.append((label, *cells, ratio <= MAX_COST_RATIO))
    f1 = compute_crossing_f1(combined_runs)
    rows.append(("Crossing F1", f"{f1:.3f}", f"{compute_crossing_f1(single_runs):.3f}", MIN_F1, f1 >= MIN_F1))
    peaks_mb = [f"{median(run.result.peak_mb for run in runs):.0f} MB" for runs in (combined_runs, single_runs)]
    rows.append(("Peak memory", *peaks_mb, "", True))
    print_results_and_exit("Five lines on PETS", ["", "Five lines", "One line", "Target"], rows)


if __name__ == "__main__":
    main()
