"""The `edge-reid match` command."""

from pathlib import Path
from typing import Optional

import typer

from edge_reid.cli import options


def match(
    sightings: Path = typer.Argument(..., help="A CSV file with one row per crop: sighting,camera,time,image."),
    images: Optional[Path] = typer.Option(
        None, metavar="DIR", help="The directory of the crops. Default: the CSV file's directory."
    ),
    csv: Optional[Path] = options.JOURNEYS_CSV_OPTION,
    plot: Optional[Path] = options.WAIT_PLOT_OPTION,
    engine: str = options.ENGINE_OPTION,
    embedder: Optional[Path] = options.EMBEDDER_OPTION,
    as_json: bool = options.JSON_OPTION,
) -> None:
    """Replay crops of people through the matcher.

    Each camera is `entrance` or `exit`, and each time is Unix seconds or ISO 8601.
    """
    from edge_reid.cli.output.measurement import MeasurementWriter
    from edge_reid.models.model_cache import open_camera_models
    from edge_reid.pipeline.replay.runner import ReplayRunner
    from edge_reid.pipeline.replay.sightings_csv import read_sightings_csv

    image_directory = images or sightings.parent
    rows = read_sightings_csv(sightings, image_directory)
    with open_camera_models(engine, embedder=embedder) as models:
        writer = MeasurementWriter(csv, plot, as_json, [str(sightings)], models.runtime)
        runner = ReplayRunner(rows, image_directory, models.get_embedder())
        measurement = runner.measure_waits()
    writer.write(measurement, sighting_names=[row.name for row in rows], skip_counts=runner.skip_counts)
