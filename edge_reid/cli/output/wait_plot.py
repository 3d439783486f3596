"""Plots the waiting times of a measurement."""

from __future__ import annotations

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from edge_reid.matching.records import Measurement

_MAX_SECONDS_AXIS_S = 300  # a longer axis is in minutes


def plot_waits(measurement: Measurement, path: Path, truth: Measurement | None = None) -> None:
    """Save a scatter plot of wait against exit time, beside a histogram of the waits. `truth` adds the true waits."""
    journeys = measurement.journeys
    origin_s = min((journey.entered_s for journey in journeys), default=0)
    wait_unit, wait_unit_s = _choose_unit(max((journey.wait_s for journey in journeys), default=0))
    time_unit, time_unit_s = _choose_unit(max((journey.left_s - origin_s for journey in journeys), default=0))

    def get_coordinates(series: Measurement) -> tuple[list[float], list[float]]:
        return (
            [(journey.left_s - origin_s) / time_unit_s for journey in series.journeys],
            [journey.wait_s / wait_unit_s for journey in series.journeys],
        )

    figure = Figure(figsize=(9, 4.5), dpi=120, layout="constrained")
    figure.suptitle(
        f"{len(journeys)} journeys, from {measurement.entered} people entering and {measurement.left} leaving"
    )
    scatter_axes, histogram_axes = figure.subplots(1, 2, sharey=True, width_ratios=(4, 1))

    exit_times, waits = get_coordinates(measurement)
    scatter_axes.scatter(exit_times, waits, s=22, alpha=0.8)
    if truth:
        true_exit_times, true_waits = get_coordinates(truth)
        scatter_axes.scatter(
            true_exit_times, true_waits, s=70, facecolors="none", edgecolors="grey", label="true (simulated)"
        )
    scatter_axes.set(xlabel=f"Exit time ({time_unit} after the first entry)", ylabel=f"Wait ({wait_unit})")

    bin_count = min(30, max(5, len(waits) // 4))
    histogram_axes.hist(waits, bins=bin_count, orientation="horizontal", alpha=0.8, edgecolor="white")
    histogram_axes.set(xlabel="People")
    histogram_axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))

    for name, wait_s, style in ("median", measurement.median_wait_s, "-"), ("p90", measurement.p90_wait_s, "--"):
        if wait_s is not None:
            label = f"{name} {wait_s / wait_unit_s:.1f} {wait_unit}"
            scatter_axes.axhline(wait_s / wait_unit_s, color="black", linestyle=style, linewidth=1, label=label)
    if journeys:
        scatter_axes.legend()
    scatter_axes.set_ylim(0, 1.08 * scatter_axes.get_ylim()[1])
    scatter_axes.set_xlim(left=0)
    figure.savefig(path)


def _choose_unit(max_value_s: float) -> tuple[str, int]:
    """Return the symbol and the length in seconds of the unit for an axis that reaches `max_value_s`."""
    return ("min", 60) if max_value_s > _MAX_SECONDS_AXIS_S else ("s", 1)
