"""The interface of a detection frontend, which finds people in frames. `colour` and `overhead` implement it.

For each frame, the pipeline calls `schedule_pass`. It calls `run_detection` on the returned pass, possibly on a worker
thread. CrossingDetector then updates the tracks, and calls `update_state` and the pass's per-track methods.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Callable, NamedTuple, Protocol, Sequence, Tuple

from edge_reid.perception.tracker import FrameDetections, Track
from edge_reid.sources.frame import Frame
from edge_reid.utils.array_types import ImageArray

BoundingBox = Tuple[float, float, float, float]  # left, top, right, bottom


class CropCandidate(NamedTuple):
    """A crop that is extracted lazily, only if its quality is high enough to keep it."""

    quality: float  # above 0; comparable among the crops of one person
    extract_crop: Callable[[], ImageArray]


class HeightEstimate(NamedTuple):
    """A person's height and its standard deviation."""

    height_m: float
    sd_m: float


@dataclass(frozen=True)
class Mounting:
    """The pose of a depth camera relative to the ground plane, estimated from its depth."""

    height_m: float
    tilt_degrees: float
    lane_width_m: float | None  # the length of the line along which both lenses see a head at a height of 1.8 m

    def __str__(self) -> str:
        description = f"the camera is mounted {self.height_m:.2f} m high, tilted {self.tilt_degrees:.0f} degrees"
        if self.lane_width_m is None:
            return description
        return f"{description}, and covers {self.lane_width_m:.1f} m of the line at head height"


class DetectionPass(Protocol):
    """The detection work for one frame. A `track` argument must have been detected in this pass."""

    @property
    def frame(self) -> Frame:
        """The frame to process."""

    @property
    def is_empty(self) -> bool:
        """Whether the frame is known to contain no people. Such a pass is not run, and only advances time."""

    def run_detection(self) -> FrameDetections:
        """Detect people. This is the expensive step. It modifies no shared state, so any thread may call it."""

    def get_box(self, track: Track) -> BoundingBox:
        """Return the person's bounding box, in source pixels."""

    def get_crop_candidate(self, track: Track) -> CropCandidate | None:
        """Return the person's crop for embedding, or None if it is too small."""

    def measure_height(self, track: Track) -> HeightEstimate | None:
        """Return the person's height, or None if this pass cannot measure it."""


class DetectionFrontend(Protocol):
    """Decides which frames and regions to process, and creates their detection passes."""

    max_track_age_s: float  # how long a person who is still present may go undetected

    @property
    def max_frame_gap_s(self) -> float:
        """The longest acceptable interval between decoded frames; 0 if every frame is needed."""

    @property
    def mounting(self) -> Mounting | None:
        """The camera's pose, if the frontend can estimate it."""

    @property
    def error_message(self) -> str:
        """The persistent fault that currently prevents counting; empty if there is none."""

    @property
    def failure_reason(self) -> str:
        """Why counting has not been possible at all; empty if it has been possible."""

    def schedule_pass(self, frame: Frame) -> DetectionPass | None:
        """Return the detection pass for `frame`, or None to skip the frame."""

    def update_state(self, detection_pass: DetectionPass, detections: FrameDetections, tracks: Sequence[Track]) -> None:
        """Adapt to the result of a pass. Passes arrive in the order in which they were scheduled."""
