"""Reads the CSV file of crops that `edge-reid match` takes."""

from __future__ import annotations

import csv
import os.path
from dataclasses import dataclass, field
from pathlib import Path
from typing import Sequence

from edge_reid.errors import EdgeReidError
from edge_reid.pipeline.replay.timestamp_parsing import parse_timestamps
from edge_reid.utils.csv_io import iter_csv_rows, read_csv_file

_COLUMNS = "sighting", "camera", "time", "image"
_MAX_SIGHTING_DURATION_S = 60.0
_SAMPLE_LINE_COUNT = 2000


@dataclass
class SightingRows:
    """The rows of one sighting, merged."""

    name: str
    camera: str
    time_s: float  # the earliest of the rows' times
    image_paths: list[str] = field(default_factory=list)


def read_sightings_csv(path: Path, image_directory: Path | None = None) -> list[SightingRows]:
    """Read the file at `path` and return its sightings in time order.

    With `image_directory`, raise EdgeReidError if that contains none of the listed images.
    """

    def parse_and_check(text: str) -> list[SightingRows]:
        if image_directory and (sampled_paths := _sample_image_paths(text)):
            _check_image_directory(sampled_paths, image_directory)
            return parse_sightings_csv(text)
        sightings = parse_sightings_csv(text)
        if image_directory:
            _check_image_directory([sighting.image_paths[0] for sighting in sightings], image_directory)
        return sightings

    return read_csv_file(path, parse_and_check)


def is_regular_file(path: Path) -> bool:
    """Return whether `path` is a regular file. Unlike Path.is_file, it does not raise for an invalid name."""
    return os.path.isfile(path)  # noqa: PTH113


def _sample_image_paths(text: str) -> list[str]:
    """Return the image paths of the first and of evenly spaced lines of a long CSV `text`, without parsing the rest.

    The result is empty if `text` is short, or if the sampled lines are invalid.
    """
    lines = text.splitlines()
    if len(lines) < 2 * _SAMPLE_LINE_COUNT:
        return []
    sample = lines[:_SAMPLE_LINE_COUNT] + lines[_SAMPLE_LINE_COUNT :: len(lines) // _SAMPLE_LINE_COUNT]
    try:
        return [_normalise_path(cells[-1]) for _, cells in iter_csv_rows("\n".join(sample), _COLUMNS)]
    except (EdgeReidError, csv.Error):
        return []


def _check_image_directory(image_paths: Sequence[str], image_directory: Path) -> None:
    if not any(is_regular_file(image_directory / image_path) for image_path in image_paths):
        example = str(image_directory / image_paths[0])
        raise EdgeReidError(f"cannot find the listed images, such as {example!r}: give their directory with --images")


def _normalise_path(image_path: str) -> str:
    return image_path.replace("\\", "/")


def parse_sightings_csv(text: str) -> list[SightingRows]:
    """Parse CSV `text` with one row per crop, and return its sightings in time order."""
    rows = list(iter_csv_rows(text, _COLUMNS))
    if not rows:
        raise EdgeReidError("there are no sightings below the header")
    first_line_numbers: dict[str, int] = {}
    for line_number, (_, _, timestamp, _) in rows:
        first_line_numbers.setdefault(timestamp, line_number)
    times_s = parse_timestamps(first_line_numbers)

    sightings: dict[tuple[str, str], SightingRows] = {}
    for line_number, (name, camera_text, timestamp, image_path) in rows:
        camera = camera_text.lower()
        if camera not in ("entrance", "exit"):
            raise EdgeReidError(f"line {line_number}: camera must be entrance or exit, got {camera[:60]!r}")
        time_s = times_s[timestamp]
        sighting = sightings.setdefault((name, camera), SightingRows(name, camera, time_s))
        if (difference_s := abs(sighting.time_s - time_s)) > _MAX_SIGHTING_DURATION_S:
            raise EdgeReidError(
                f"line {line_number}: the times of sighting {name[:60]!r} differ by {difference_s:g} s, expected at "
                f"most {_MAX_SIGHTING_DURATION_S:g} s: give each crossing its own name"
            )
        sighting.time_s = min(sighting.time_s, time_s)
        sighting.image_paths.append(_normalise_path(image_path))
    return sorted(sightings.values(), key=lambda sighting: (sighting.time_s, sighting.camera, sighting.name))
