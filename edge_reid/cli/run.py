"""The `edge-reid run` command."""

from contextlib import ExitStack, closing
from pathlib import Path
from typing import List, Optional

import typer

from edge_reid.cli import options
from edge_reid.cli.common import check_output_paths, install_stop_handler, show_progress_bars
from edge_reid.errors import DamagedRecordingError, EdgeReidError

_DEFAULT_DIRECTORY_FPS = 10.0


def run(
    source: str = options.SOURCE_ARGUMENT,
    line: Optional[List[str]] = typer.Option(None, metavar=options.NAMED_LINE_METAVAR, help=options.NAMED_LINE_HELP),
    right: Optional[Path] = options.RIGHT_OPTION,
    calibration: Optional[Path] = options.CALIBRATION_OPTION,
    csv: Optional[Path] = typer.Option(None, metavar="FILE", help="Write the crossings: time,direction,track[,line]."),
    tracks: Optional[Path] = typer.Option(None, metavar="FILE", help="Write every box as MOTChallenge text."),
    annotate: Optional[Path] = typer.Option(None, metavar="FILE", help="Write a video with boxes, lines and counts."),
    fps: Optional[float] = typer.Option(
        None, help=f"The frame rate of a raw stream, or of an image directory (default: {_DEFAULT_DIRECTORY_FPS:g})."
    ),
    engine: str = options.ENGINE_OPTION,
    detector: Optional[Path] = options.DETECTOR_OPTION,
    embedder: Optional[Path] = options.EMBEDDER_OPTION,
    as_json: bool = options.JSON_OPTION,
) -> None:
    """Count and embed the people who cross one or more lines.

    With --tracks or --annotate, or without --line, the whole of every frame is processed, which is slower.
    """
    from edge_reid.cli.output.crossings import CrossingsCsvWriter, MotTracksWriter, StepWriter, SummaryPrinter
    from edge_reid.perception.named_lines import parse_lines
    from edge_reid.pipeline.camera import Pipeline
    from edge_reid.sources.factory import open_source

    if csv and not line:
        raise EdgeReidError(f"--csv lists crossings, so it needs --line {options.LINE_METAVAR}")
    lines = parse_lines(line or [])
    check_output_paths([csv, tracks, annotate], [source, right, calibration, detector, embedder])
    is_fps_assumed = fps is None and Path(source).is_dir()
    if is_fps_assumed:
        fps = _DEFAULT_DIRECTORY_FPS
    pipeline = Pipeline(
        open_source(source, fps, right=right, calibration=calibration),
        lines,
        engine=engine,
        everywhere=bool(tracks or annotate),
        detector=detector,
        embedder=embedder,
    )
    install_stop_handler(pipeline.source.stop)
    summary = SummaryPrinter(pipeline, as_json, is_fps_assumed)
    summary.print_header()
    damage_error = None
    with ExitStack() as stack:
        writers: List[StepWriter] = [summary]
        if annotate:
            from edge_reid.cli.output.annotated_video import AnnotatedVideoWriter

            writers.append(stack.enter_context(closing(AnnotatedVideoWriter(annotate, pipeline))))
        if csv:
            writers.append(CrossingsCsvWriter(stack.enter_context(csv.open("w")), has_line_column=len(lines) > 1))
        if tracks:
            writers.append(MotTracksWriter(stack.enter_context(tracks.open("w"))))
        update_progress = stack.enter_context(show_progress_bars())
        try:
            for step in pipeline.steps():
                for writer in writers:
                    writer.write(step)
                update_progress(pipeline)
        except DamagedRecordingError as error:
            damage_error = error
    summary.print_totals()
    if damage_error:
        raise damage_error
