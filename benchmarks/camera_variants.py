"""Measures counting on PETS at other resolutions and frame rates, with default settings, against the baseline.

python -m benchmarks.camera_variants [DIRECTORY]    keeps the videos in DIRECTORY, and reuses them
"""

from __future__ import annotations

import sys
import tempfile
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Callable

import cv2
import numpy as np

from benchmarks.baselines.pipeline_lower_bound import decode_video
from benchmarks.support.pets_data import PETS_FPS, PETS_LINES, find_pets_crossings, iter_pets_frames
from benchmarks.support.runner import compute_median_fps, compute_pooled_f1, run_baseline, run_edge_reid
from benchmarks.support.tables import print_table
from benchmarks.support.video_clips import interpolate_frames
from benchmarks.support.video_writer import TimedFrames, write_video
from edge_reid.perception.line import Line

NON_VERTICAL_LINES = [
    Line(20, 230, 760, 230),
    Line(20, 290, 760, 290),
    Line(250, 150, 600, 500),
    Line(650, 160, 350, 500),
]
OTHER_VERTICAL_LINES = [Line(x, 140, x, 575) for x in (225, 325, 375, 525, 625)]
CENTRAL_LINES = PETS_LINES[1:4]


@dataclass(frozen=True)
class CameraVariant:
    """A camera that maps the PETS pixel (x, y) to (scale * x - left, scale * y - top), in an image of `size`."""

    name: str
    lines: list[Line]  # in PETS pixels
    size: tuple[int, int] = (768, 576)
    scale: float = 1
    left: int = 0
    top: int = 0
    fps: float = PETS_FPS
    resample: Callable[[TimedFrames], TimedFrames] = iter

    def render_video(self, path: Path) -> Path:
        """Write PETS as this camera would record it."""
        transform = np.array([[self.scale, 0, -self.left], [0, self.scale, -self.top]], float)
        frames = ((time_s, cv2.warpAffine(image, transform, self.size)) for time_s, image in iter_pets_frames())
        return write_video(path, self.resample(frames), self.fps)

    def project_line(self, line: Line) -> Line:
        """Map a line from PETS pixels to this camera's, clipped at the right and bottom edges."""
        x1, x2 = (min(self.scale * x - self.left, self.size[0]) for x in (line.x1, line.x2))
        y1, y2 = (min(self.scale * y - self.top, self.size[1]) for y in (line.y1, line.y2))
        return Line(x1, y1, x2, y2)


def halve_frame_rate(frames: TimedFrames) -> TimedFrames:
    """Drop every second frame."""
    return (frame for index, frame in enumerate(frames) if index % 2 == 0)


def alternate_frame_rate(frames: TimedFrames) -> TimedFrames:
    """Drop every second frame in every second run of 100 frames."""
    return (frame for index, frame in enumerate(frames) if index % 2 == 0 or index % 200 < 100)


VARIANTS = [
    CameraVariant("Five other lines", OTHER_VERTICAL_LINES),
    CameraVariant("Horizontal and diagonal lines", NON_VERTICAL_LINES),
    CameraVariant("5 fps", PETS_LINES, fps=5, resample=halve_frame_rate),
    CameraVariant("5 and 10 fps alternately", PETS_LINES, resample=alternate_frame_rate),
    CameraVariant("60 fps", PETS_LINES, fps=60, resample=partial(interpolate_frames, factor=6)),
    CameraVariant("400x400, people 40 px tall", PETS_LINES, (400, 400), 0.52),
    CameraVariant(
        "1080p, 30 fps",
        CENTRAL_LINES,
        (1920, 1080),
        2.5,
        top=300,
        fps=30,
        resample=partial(interpolate_frames, factor=3),
    ),
    CameraVariant("4K", CENTRAL_LINES, (3840, 2160), 5, top=600),
    CameraVariant("4K, people 75 px tall", CENTRAL_LINES, (3840, 2160), left=-1500, top=-800),
]


def measure_decoding_fps(video: Path) -> float:
    """Return the rate at which FFmpeg decodes every frame of `video`."""
    started_s = time.perf_counter()
    frame_count = decode_video(video)
    return frame_count / (time.perf_counter() - started_s)


def measure_variant(variant: CameraVariant, video: Path) -> list[str]:
    """Return the table row of `variant`. `video` is rendered unless it exists."""
    if not video.exists():
        variant.render_video(video)
    lines = [variant.project_line(line) for line in variant.lines]
    runs = [run_edge_reid(video, line) for line in lines]
    baseline_fps = run_baseline(video, lines[0]).output["fps"]
    f1 = compute_pooled_f1(runs, [find_pets_crossings(line) for line in variant.lines])
    fps = compute_median_fps(runs)
    peak_mb = max(run.peak_mb for run in runs)
    decoding_fps = measure_decoding_fps(video)
    return [
        variant.name,
        f"{f1:.3f}",
        f"{fps:.0f}",
        f"{fps / baseline_fps:.1f}x",
        f"{decoding_fps:.0f}",
        f"{peak_mb:.0f}",
    ]


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(sys.argv[1] if len(sys.argv) > 1 else temporary_directory)
        rows = [measure_variant(variant, directory / f"cam{index}.mp4") for index, variant in enumerate(VARIANTS)]
    header = ["Camera", "Crossing F1", "fps", "Against the baseline", "Decoding every frame, fps", "Peak MB"]
    print_table("Other resolutions and frame rates", header, rows)


if __name__ == "__main__":
    main()
