"""The `edge-reid record` command."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Optional

import typer

from edge_reid.cli import options
from edge_reid.cli.common import check_output_paths, install_stop_handler, show_progress_bars
from edge_reid.errors import EdgeReidError

if TYPE_CHECKING:
    from edge_reid.sources.base import Source


@dataclass(eq=False)
class _RecordingProgress:
    """Implements FrameReader, for the progress bar."""

    source: "Source"
    frames_read: int = 0


def record(
    source: str = options.SOURCE_ARGUMENT,
    output: Path = typer.Argument(..., help="The .mkv file to create."),
    right: Optional[Path] = options.RIGHT_OPTION,
    calibration: Optional[Path] = options.CALIBRATION_OPTION,
    seconds: Optional[float] = typer.Option(None, min=0, help="Stop after this duration. Default: stop at Ctrl-C."),
) -> None:
    """Record colour and lossless depth to a file that any command can replay."""
    from edge_reid.sources.factory import open_source
    from edge_reid.sources.rgbd_recording import RgbdWriter

    check_output_paths([output], [source, right, calibration])
    if output.exists():
        raise EdgeReidError(f"{output} exists already, and recordings are never overwritten: choose another name")
    with closing(open_source(source, right=right, calibration=calibration)) as frame_source:
        install_stop_handler(frame_source.stop)
        progress = _RecordingProgress(frame_source)
        with closing(RgbdWriter(output, frame_source)) as writer, show_progress_bars() as update_progress:
            for frame in frame_source.frames():
                if seconds is not None and frame.time_s > seconds:
                    break
                writer.write(frame)
                progress.frames_read += 1
                update_progress(progress)
    summary = f"Saved {progress.frames_read} frames in {output}"
    if frame_source.dropped_frame_count:
        summary += f"; dropped {frame_source.dropped_frame_count} that arrived faster than they could be written"
    print(summary)
