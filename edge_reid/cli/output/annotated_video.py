"""The video that `edge-reid run --annotate` writes."""

from __future__ import annotations

from fractions import Fraction
from pathlib import Path

from edge_reid.errors import EdgeReidError
from edge_reid.pipeline.camera import Pipeline, PipelineStep
from edge_reid.pipeline.overlay import Overlay
from edge_reid.sources.frame import Region
from edge_reid.utils.video_writer import VideoWriter

_SUFFIXES = (".mp4", ".mkv", ".mov", ".avi")
_ENCODER_OPTIONS = {"preset": "superfast", "crf": "23"}
_TIME_BASE = Fraction(1, 90_000)
# The longest gap between frames that each container can store.
_MAX_MP4_GAP_S = 3600.0  # with reordered frames, a 32-bit offset in _TIME_BASE spans several gaps
_MAX_MATROSKA_GAP_S = 366 * 86400.0
_MAX_AVI_GAP_FRAMES = 10_000  # AVI stores an empty chunk for each missing frame


class AnnotatedVideoWriter:
    """Writes a pipeline's frames as H.264 with their original timestamps, and with tracks, line and counts drawn."""

    def __init__(self, path: Path, pipeline: Pipeline) -> None:
        suffix = path.suffix.lower()
        if suffix not in _SUFFIXES:
            raise EdgeReidError(f"cannot write {path}: an annotated video's name must end in {', '.join(_SUFFIXES)}")
        source = pipeline.source
        self._size = source.width & ~1, source.height & ~1  # H.264 needs even dimensions
        time_base = None if suffix == ".avi" else _TIME_BASE  # AVI supports only a constant frame rate
        self._overlay = Overlay(pipeline)
        self._writer = VideoWriter(path, source.fps, _ENCODER_OPTIONS, size=self._size, time_base=time_base)
        if source.pixel_aspect_ratio != 1:
            self._writer.set_pixel_aspect_ratio(source.pixel_aspect_ratio)
        self._writer.write_header()
        self._path = path
        max_gaps_s = {".mkv": _MAX_MATROSKA_GAP_S, ".avi": _MAX_AVI_GAP_FRAMES / source.fps}
        self._max_gap_s = max_gaps_s.get(suffix, _MAX_MP4_GAP_S)
        self._previous_time_s = 0.0

    def write(self, step: PipelineStep) -> None:
        """Annotate and encode the frame of `step`, if it has one."""
        if step.frame is None:
            return
        self._check_gap(step.frame.time_s - self._previous_time_s)
        self._previous_time_s = step.frame.time_s
        image = step.frame.to_rgb(Region(0, 0, *self._size), self._size)
        self._overlay.draw(image, step.people, step.frame.time_s)
        self._writer.write(image, step.frame.time_s)

    def close(self) -> None:
        """Flush the encoder and close the file."""
        self._writer.close()

    def _check_gap(self, gap_s: float) -> None:
        if gap_s > self._max_gap_s:
            remedy = "name a .mkv file" if gap_s <= _MAX_MATROSKA_GAP_S else "omit --annotate"
            raise EdgeReidError(
                f"{self._path} ends at {self._previous_time_s:.1f} s: the next frame is {gap_s:.0f} s later, "
                f"and a {self._path.suffix} file can store a gap of at most {self._max_gap_s:.0f} s: {remedy}"
            )
