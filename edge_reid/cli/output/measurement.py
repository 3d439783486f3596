"""Writes a measurement as a table, JSON, CSV and a plot."""

from __future__ import annotations

import csv
import json
from dataclasses import asdict
from pathlib import Path
from typing import Iterable, Mapping, Sequence

from rich.console import Console
from rich.table import Table

from edge_reid.cli.common import check_output_paths, check_plot_paths
from edge_reid.engines.selection import Runtime
from edge_reid.matching.records import Measurement
from edge_reid.utils.csv_io import escape_csv_formula
from edge_reid.utils.formatting import format_duration


class MeasurementWriter:
    """The outputs of `measure`, `match` and `demo`. Create it before the work, so that a bad path fails at once."""

    def __init__(
        self,
        csv_path: Path | None,
        plot_path: Path | None,
        as_json: bool,
        input_paths: Iterable[str | None],
        runtime: Runtime,
    ) -> None:
        check_output_paths([csv_path, plot_path], input_paths)
        check_plot_paths(plot_path)
        self._csv_path = csv_path
        self._plot_path = plot_path
        self._as_json = as_json
        self._runtime = runtime

    def write(
        self,
        measurement: Measurement,
        sighting_names: Sequence[str] = (),
        skip_counts: Mapping[str, int] | None = None,
        truth: Measurement | None = None,
    ) -> None:
        """Print `measurement`, and write the requested files.

        For a replay of crops, `sighting_names` replace the sighting ids, and `skip_counts` counts the unused input by
        reason. `truth` is the ground truth of a simulated scene.
        """
        if self._as_json:
            self._print_json(measurement, skip_counts, truth)
        else:
            self._print_table(measurement, truth)
            _print_details(measurement)
            if not sighting_names:  # a replay of crops has no counting lines
                _print_direction_hints(measurement)
            if skip_counts:
                print("Left out:", ", ".join(f"{count} ({reason})" for reason, count in skip_counts.items()))
        if self._csv_path:
            _write_journeys_csv(self._csv_path, measurement, sighting_names)
        if self._plot_path:
            from edge_reid.cli.output.wait_plot import plot_waits

            plot_waits(measurement, self._plot_path, truth)

    def _print_json(
        self, measurement: Measurement, skip_counts: Mapping[str, int] | None, truth: Measurement | None
    ) -> None:
        summary = {
            "engine": self._runtime.name,
            **_summarise_measurement(measurement),
            **_summarise_details(measurement),
        }
        if skip_counts is not None:
            summary["left_out"] = skip_counts
        if truth:
            summary.update({f"true_{key}": value for key, value in _summarise_measurement(truth).items()})
            summary["simulated"] = True
        print(json.dumps(summary))

    def _print_table(self, measurement: Measurement, truth: Measurement | None) -> None:
        table = Table("", "Entered", "Left", "Journeys", "Median wait", "p90 wait", caption=f"on {self._runtime}")
        table.add_row("Measured", *_format_table_cells(measurement))
        if truth:
            table.title = "A simulated queue"
            table.add_row("True", *_format_table_cells(truth))
        Console().print(table)


def _format_table_cells(measurement: Measurement) -> list[str]:
    return [
        str(measurement.entered),
        str(measurement.left),
        str(len(measurement.journeys)),
        format_duration(measurement.median_wait_s, precise=True),
        format_duration(measurement.p90_wait_s, precise=True),
    ]


def _print_details(measurement: Measurement) -> None:
    """Print whichever of lanes, staff, duplicates and miss rates the measurement has."""
    for lane in measurement.lanes:
        print(f"Lane of {lane.share:.0%} of people: median wait {format_duration(lane.median_wait_s, precise=True)}")
    if measurement.staff or measurement.duplicates:
        print(f"Not counted: staff passes {measurement.staff}, repeated crossings {measurement.duplicates}")
    for line in measurement.lines:
        if line.miss_rate is not None and line.duplicate_rate is not None:
            print(f"The {line.camera} line misses {line.miss_rate:.0%} of people and repeats {line.duplicate_rate:.0%}")


def _print_direction_hints(measurement: Measurement) -> None:
    for camera, count in ("entrance", measurement.entered), ("exit", measurement.left):
        if not count:
            print(f"No customer was counted `in` at the {camera} line. If people walk the other way, swap its ends.")


def _summarise_measurement(measurement: Measurement) -> dict[str, object]:
    return {
        "entered": measurement.entered,
        "left": measurement.left,
        "journeys": len(measurement.journeys),
        "median_wait_s": _round_wait(measurement.median_wait_s),
        "p90_wait_s": _round_wait(measurement.p90_wait_s),
    }


def _summarise_details(measurement: Measurement) -> dict[str, object]:
    return {
        "staff": measurement.staff,
        "duplicates": measurement.duplicates,
        "lanes": [
            {"share": round(lane.share, 3), "median_wait_s": _round_wait(lane.median_wait_s)}
            for lane in measurement.lanes
        ],
        "lines": [asdict(line) for line in measurement.lines if (line.miss_rate, line.duplicate_rate) != (None, None)],
    }


def _round_wait(wait_s: float | None) -> float | None:
    return None if wait_s is None else round(wait_s, 3)


def _write_journeys_csv(path: Path, measurement: Measurement, sighting_names: Sequence[str]) -> None:
    def format_sighting(sighting_id: int) -> str:
        return escape_csv_formula(sighting_names[sighting_id]) if sighting_names else str(sighting_id)

    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["entrance", "exit", "entered", "left", "wait_s", "confidence"])
        for journey in measurement.journeys:
            sightings = format_sighting(journey.entrance), format_sighting(journey.exit)
            numbers = journey.entered_s, journey.left_s, journey.wait_s, journey.confidence
            writer.writerow([*sightings, *(f"{number:.3f}" for number in numbers)])
