"""Prints benchmark results as Markdown tables."""

from __future__ import annotations

import math
import sys
from typing import Iterable, NamedTuple, Sequence

ResultRow = tuple  # the cells, of which the last is the target, followed by whether the target is met


class Timing(NamedTuple):
    """A measured duration and its lower bound."""

    name: str
    elapsed_s: float
    lower_bound_s: float
    lower_bound_name: str  # the unavoidable work that takes `lower_bound_s`
    max_ratio: float = math.inf  # the target for elapsed_s / lower_bound_s


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a heading and a table."""
    print(f"\n### {title}\n")
    for cells in [header, ["---"] * len(header), *rows]:
        _print_row(cells)


def print_results_and_exit(title: str, header: Sequence[str], rows: Sequence[ResultRow]) -> None:
    """Print a table, and exit with status 1 if any row misses its target."""
    print_table(title, header, [[*cells, target if is_met else f"{target}: MISSED"] for *cells, target, is_met in rows])
    sys.exit(0 if all(row[-1] for row in rows) else 1)


def print_timings_and_exit(timings: Iterable[Timing]) -> None:
    """Print each timing as it is produced, and exit with status 1 if any exceeds its `max_ratio`."""
    print_table("Overhead of each interface", ["", "edge-reid", "Lower bound", "Ratio", "Lower bound is"], [])
    exit_status = 0
    for timing in timings:
        ratio = float(timing.elapsed_s / timing.lower_bound_s)
        ratio_text = f"{ratio:.2f}"
        if ratio > timing.max_ratio:
            ratio_text += ", **missed**"
            exit_status = 1
        durations = [_format_duration(timing.elapsed_s), _format_duration(timing.lower_bound_s)]
        _print_row([timing.name, *durations, ratio_text, timing.lower_bound_name])
    sys.exit(exit_status)


def _format_duration(duration_s: float) -> str:
    return f"{duration_s:.3g} s" if duration_s >= 0.9995 else f"{1000 * duration_s:.3g} ms"


def _print_row(cells: Sequence[object]) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
