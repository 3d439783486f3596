"""The terminal, JSON, CSV and MOTChallenge output of `edge-reid run`."""

from __future__ import annotations

import json
import time
from typing import Mapping, Protocol, TextIO

from edge_reid.perception.crossing_detector import Crossing
from edge_reid.pipeline.camera import Pipeline, PipelineStep


class StepWriter(Protocol):
    """An output that receives every step of a pipeline."""

    def write(self, step: PipelineStep) -> None:
        """Write the part of `step` that this output holds."""


class SummaryPrinter:
    """Prints each crossing and then the totals. With `as_json`, prints only one object at the end."""

    def __init__(self, pipeline: Pipeline, as_json: bool, is_fps_assumed: bool) -> None:
        self._pipeline = pipeline
        self._as_json = as_json
        self._is_fps_assumed = is_fps_assumed
        self._crossing_records: list[dict[str, object]] = []
        self._track_count = 0
        self._start_s = time.perf_counter()

    def print_header(self) -> None:
        """Describe the source and the runtime."""
        if self._as_json:
            return
        source = self._pipeline.source
        depth_note = " with depth" if source.geometry else ""
        fps_note = " (assumed: give --fps for true times)" if self._is_fps_assumed else ""
        video_format = f"{source.width}x{source.height}{depth_note} at {source.fps:.4g} fps{fps_note}"
        print(f"{source.name}: {video_format}, on {self._pipeline.runtime}", flush=True)

    def write(self, step: PipelineStep) -> None:
        """Print the crossings of `step`, or collect them for the JSON object."""
        # Track ids count from 1, so the highest is the number of tracks.
        self._track_count = max([self._track_count, *(person.track for person in step.people)])
        for crossing in step.crossings:
            if self._as_json:
                self._crossing_records.append(_to_json_record(crossing))
            else:
                height = f"  {crossing.height_m:.2f} m tall" if crossing.height_m else ""
                event = f"{self._format_line_name(crossing.line)}{crossing.direction:<3}"
                print(f"{crossing.time_s:9.2f} s  {event}  track {crossing.track}{height}", flush=True)

    def print_totals(self) -> None:
        """Print the totals, as text or as the JSON object."""
        elapsed_s = time.perf_counter() - self._start_s
        processing_fps = self._pipeline.frames_read / elapsed_s
        if self._as_json:
            self._print_json(elapsed_s, processing_fps)
        else:
            self._print_text(processing_fps)

    def _format_line_name(self, line_name: str | None) -> str:
        """Return `line_name` as a padded column, which is empty for an unnamed line."""
        return line_name.ljust(max(len(name or "") for name in self._pipeline.lines) + 2) if line_name else ""

    def _get_named_line_counts(self) -> dict[str, dict[str, int]]:
        line_counts = self._pipeline.get_line_counts()
        return {name: {"in": counts["in"], "out": counts["out"]} for name, counts in line_counts.items() if name}

    def _print_json(self, elapsed_s: float, processing_fps: float) -> None:
        pipeline = self._pipeline
        source = pipeline.source
        counts = pipeline.get_counts()
        summary = {
            "source": source.name,
            "simulated": source.simulated,
            "width": source.width,
            "height": source.height,
            "engine": pipeline.runtime.name,
            "precision": pipeline.runtime.precision,
            "frames": pipeline.frames_read,
            "dropped_frames": source.dropped_frame_count,
            "duration_s": round(pipeline.time_s, 3),
            "assumed_fps": source.fps if self._is_fps_assumed else None,
            "elapsed_s": round(elapsed_s, 3),
            "fps": round(processing_fps, 1),
            "mounting": _round_floats(vars(pipeline.mounting)) if pipeline.mounting else None,
            "tracks": self._track_count,
            "in": counts["in"],
            "out": counts["out"],
            "lines": self._get_named_line_counts(),
            "crossings": self._crossing_records,
        }
        print(json.dumps(summary))

    def _print_text(self, processing_fps: float) -> None:
        pipeline = self._pipeline
        source = pipeline.source
        counts = pipeline.get_counts()
        totals = f"{counts['in']} in, {counts['out']} out" if pipeline.lines else f"{self._track_count} tracks"
        throughput = f"{pipeline.frames_read} frames at {processing_fps:.0f} fps"
        if source.dropped_frame_count:
            throughput += f", {source.dropped_frame_count} dropped"
        print(f"{totals} in {pipeline.time_s:.1f} s of video ({throughput})")
        for line_name, line_counts in self._get_named_line_counts().items():
            print(f"  {self._format_line_name(line_name)}{line_counts['in']} in, {line_counts['out']} out")
        if pipeline.mounting:
            print(str(pipeline.mounting).capitalize())
        if source.simulated:
            print("This scene is simulated")
        if not pipeline.lines:
            centre_x = source.width // 2
            print(f"To count crossings, add a line: --line {centre_x},0,{centre_x},{source.height}")


class CrossingsCsvWriter:
    """Writes a header to `file`, and then one row per crossing."""

    def __init__(self, file: TextIO, has_line_column: bool) -> None:
        self._file = file
        self._has_line_column = has_line_column
        print("time,direction,track,line" if has_line_column else "time,direction,track", file=file)

    def write(self, step: PipelineStep) -> None:
        """Write and flush the crossings of `step`."""
        for crossing in step.crossings:
            row = f"{crossing.time_s:.3f},{crossing.direction},{crossing.track}"
            print(f"{row},{crossing.line}" if self._has_line_column else row, file=self._file, flush=True)


class MotTracksWriter:
    """Writes one MOTChallenge row per tracked box to `file`."""

    def __init__(self, file: TextIO) -> None:
        self._file = file

    def write(self, step: PipelineStep) -> None:
        """Write the boxes of `step`. Frame numbers count from 1."""
        if step.frame is None:
            return
        for person in step.people:
            left, top, right, bottom = person.box
            box = f"{left:.1f},{top:.1f},{right - left:.1f},{bottom - top:.1f}"
            self._file.write(f"{step.frame.index + 1},{person.track},{box},{person.score:.2f},-1,-1,-1\n")


def _to_json_record(crossing: Crossing) -> dict[str, object]:
    return _round_floats(
        {
            "time": crossing.time_s,
            "direction": crossing.direction,
            "track": crossing.track,
            "line": crossing.line,
            "height_m": crossing.height_m,
            "height_sd_m": crossing.height_sd_m,
        }
    )


def _round_floats(record: Mapping[str, object]) -> dict[str, object]:
    return {key: round(value, 3) if isinstance(value, float) else value for key, value in record.items()}
