"""Videos of synthetic people, so that tests need no real footage."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Sequence

import numpy as np

from benchmarks.support.video_writer import write_video
from edge_reid.sources.simulated.side_view import Walker, render_side_view

MIDDLE_LINE = "240,0,240,320"  # the vertical line through the image's centre

_LEFT_X = -40
_RIGHT_X = 520
_WALK_DURATION_S = 5.0


def make_walker(
    outfit: int, crossing_time_s: float, y: float = 160, leftward: bool = False, height: int = 110
) -> Walker:
    """Return a person who traverses the image in five seconds, and crosses MIDDLE_LINE at `crossing_time_s`."""
    start_x, end_x = (_RIGHT_X, _LEFT_X) if leftward else (_LEFT_X, _RIGHT_X)
    start_s = crossing_time_s - _WALK_DURATION_S / 2
    end_s = crossing_time_s + _WALK_DURATION_S / 2
    return Walker(outfit, [(start_s, start_x, y), (end_s, end_x, y)], height)


def write_synthetic_video(
    path: Path, walkers: Sequence[Walker], duration_s: float, fps: int = 10, **render_options: Any
) -> Path:
    """Render `walkers` to an H.264 video, and return `path`."""
    times_s = np.arange(round(duration_s * fps)) / fps
    return write_video(path, render_side_view(walkers, times_s, **render_options), fps, "ultrafast")
