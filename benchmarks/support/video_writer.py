"""Writes videos for benchmarks and tests."""

from __future__ import annotations

from fractions import Fraction
from pathlib import Path
from typing import Iterable, Tuple

import av

from edge_reid.utils.array_types import ImageArray
from edge_reid.utils.video_writer import VideoWriter

TimedFrames = Iterable[Tuple[float, ImageArray]]  # each frame's time in seconds, and its RGB image

_TIME_BASE = Fraction(1, 6000)


def write_video(
    path: Path,
    frames: TimedFrames,
    fps: float,
    preset: str = "veryfast",
    codec: str = "libx264",
    options: dict[str, str] | None = None,
) -> Path:
    """Encode `frames` at their own times, and return `path`. `fps` is only the nominal rate in the header."""
    encoder_options = {"preset": preset, "crf": "21", "threads": "2", **(options or {})}
    with VideoWriter(path, round(fps), encoder_options, time_base=_TIME_BASE, codec=codec) as writer:
        for time_s, image in frames:
            writer.write(image, time_s)
    return path


def write_looped_video(path: Path, repeat_count: int, video_path: Path) -> Path:
    """Repeat a video that has no B-frames without re-encoding it, and return `path`."""
    with av.open(str(path), "w") as output:
        next_pts = 0
        for repeat_index in range(repeat_count):
            with av.open(str(video_path)) as source:
                if repeat_index == 0:
                    stream = output.add_stream_from_template(source.streams.video[0])
                for packet in source.demux(video=0):
                    if packet.size:
                        packet.pts = next_pts
                        packet.dts = next_pts
                        packet.stream = stream
                        next_pts += packet.duration
                        output.mux(packet)
    return path
