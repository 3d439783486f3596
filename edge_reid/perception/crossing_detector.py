"""Turns a frontend's detections into tracks, and tracks into crossings with embeddings."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, Sequence

from edge_reid.perception.crop_buffer import Crop
from edge_reid.perception.frontend import BoundingBox, DetectionFrontend, DetectionPass
from edge_reid.perception.line_counter import CrossingEvent, LineCrossingState
from edge_reid.perception.named_lines import NamedLines
from edge_reid.perception.track_appearance import EmbedCrops, TrackAppearance
from edge_reid.perception.tracker import FrameDetections, Track, Tracker
from edge_reid.utils.array_types import FloatArray, ImageArray

_EMISSION_DELAY_S = 1.0  # after a crossing, to collect crops from the far side of the line
_MAX_CROP_DISTANCE = 3.0  # from the line, in box scales


@dataclass(frozen=True, eq=False)
class Crossing:
    """One person crossing a line."""

    time_s: float  # since the start of the source
    direction: Literal["in", "out"]
    track: int  # the track id
    embedding: FloatArray = field(repr=False)  # L2-normalised
    height_m: float | None = None  # only from a source with depth
    height_sd_m: float | None = None
    crops: Sequence[ImageArray] = field(default=(), repr=False)  # the embedded crops, with `keep_crops`
    line: str | None = None  # the line's name; None for an unnamed line


@dataclass(frozen=True)
class TrackedPerson:
    """A confirmed track's detection in one frame."""

    track: int  # the track id
    box: BoundingBox
    score: float


@dataclass
class _TrackState:
    line_states: dict[str | None, LineCrossingState]
    appearance: TrackAppearance = field(default_factory=TrackAppearance)


@dataclass(frozen=True)
class _PendingCrossing:
    event: CrossingEvent
    line_name: str | None
    track: Track
    appearance: TrackAppearance


class CrossingDetector:
    """Tracks people and reports their crossings of `lines`.

    Call `update_tracks` and then `emit_crossings` for each detection pass in order, and `flush_crossings` at the end.
    """

    def __init__(
        self,
        frontend: DetectionFrontend,
        lines: NamedLines,
        embedder: EmbedCrops,
        keep_crops: bool = False,
    ) -> None:
        self._frontend = frontend
        self._lines = lines
        self._embedder = embedder
        self._keep_crops = keep_crops
        self._tracker = Tracker(frontend.max_track_age_s)
        self._track_states: dict[Track, _TrackState] = {}
        self._pending_crossings: list[_PendingCrossing] = []
        self._emitted_counts: dict[str | None, Counter[str]] = {line_name: Counter() for line_name in lines}

    def update_tracks(self, detection_pass: DetectionPass, detections: FrameDetections) -> list[TrackedPerson]:
        """Update the tracks with the `detections` of one pass, and return the people detected in its frame."""
        time_s = detection_pass.frame.time_s
        ended_tracks = self._tracker.update(time_s, detections)
        for track in ended_tracks:
            self._end_track(track)
        self._frontend.update_state(detection_pass, detections, self._tracker.tracks)
        detected_tracks = [track for track in self._tracker.tracks if track.last_detected_s == time_s]
        if self._lines:
            for track in detected_tracks:
                self._update_track_state(track, detection_pass)
        return [
            TrackedPerson(track.track_id, detection_pass.get_box(track), track.score)
            for track in detected_tracks
            if track.is_confirmed
        ]

    def emit_crossings(self, time_s: float) -> tuple[list[Crossing], float]:
        """Embed the crossings that are final after the pass at `time_s`.

        Return them in time order, with the watermark: the time before which no further crossing will be reported.
        """
        track_watermarks_s = [
            line_state.watermark_s for state in self._track_states.values() for line_state in state.line_states.values()
        ]
        watermark_s = min([time_s - _EMISSION_DELAY_S, *track_watermarks_s])
        ready = [pending for pending in self._pending_crossings if pending.event.time_s < watermark_s]
        self._pending_crossings = [
            pending for pending in self._pending_crossings if pending.event.time_s >= watermark_s
        ]
        crossings = []
        for pending in sorted(ready, key=lambda pending: pending.event.time_s):
            if pending.track.is_confirmed and (crops := pending.appearance.select_crops(pending.line_name)):
                crossings.append(self._build_crossing(pending, crops))
                self._emitted_counts[pending.line_name][pending.event.direction] += 1
        return crossings, watermark_s

    def get_line_counts(self) -> dict[str | None, Counter[str]]:
        """Return the number of crossings so far by line and direction, including those that are not yet emitted."""
        line_counts = {line_name: counts.copy() for line_name, counts in self._emitted_counts.items()}
        for pending in self._pending_crossings:
            if pending.track.is_confirmed:
                line_counts[pending.line_name][pending.event.direction] += 1
        return line_counts

    def flush_crossings(self) -> list[Crossing]:
        """End every track, and return the remaining crossings."""
        for track in self._tracker.tracks:
            self._end_track(track)
        crossings, _ = self.emit_crossings(math.inf)
        return crossings

    def _update_track_state(self, track: Track, detection_pass: DetectionPass) -> None:
        state = self._track_states.get(track)
        if state is None:
            state = _TrackState({line_name: LineCrossingState(line) for line_name, line in self._lines.items()})
            self._track_states[track] = state
        box_scale = track.box_scale
        nearby_line_names = []
        for line_name, line in self._lines.items():
            if event := state.line_states[line_name].update_position(track.time_s, track.x, track.y, box_scale):
                self._pending_crossings.append(_PendingCrossing(event, line_name, track, state.appearance))
            across_px, _ = line.project_point(track.x, track.y)
            if abs(across_px) < _MAX_CROP_DISTANCE * box_scale:
                nearby_line_names.append(line_name)
        if nearby_line_names:
            candidate = detection_pass.get_crop_candidate(track)
            height = detection_pass.measure_height(track)
            state.appearance.add_candidate(track.time_s, candidate, height, nearby_line_names)

    def _end_track(self, track: Track) -> None:
        state = self._track_states.pop(track, None)
        if state is None:
            return
        for line_name, line_state in state.line_states.items():
            if event := line_state.end_track():
                self._pending_crossings.append(_PendingCrossing(event, line_name, track, state.appearance))

    def _build_crossing(self, pending: _PendingCrossing, crops: list[Crop]) -> Crossing:
        height = pending.appearance.estimate_height(pending.line_name)
        return Crossing(
            time_s=pending.event.time_s,
            direction=pending.event.direction,
            track=pending.track.track_id,
            embedding=pending.appearance.compute_embedding(crops, pending.line_name, self._embedder),
            height_m=height.height_m if height else None,
            height_sd_m=height.sd_m if height else None,
            crops=[crop.image for crop in crops] if self._keep_crops else (),
            line=pending.line_name,
        )
