"""Records the counting faults that the server cannot detect, because it receives no health reports while they last."""

from __future__ import annotations

import math

from edge_reid.messaging.fault_rules import FaultCause, FaultDebouncer, is_frame_rate_low
from edge_reid.node.event_recorder import EventRecorder
from edge_reid.node.health import FrameRateMeter, PipelineStatus

_SAMPLE_INTERVAL_S = 5.0  # that of health reports, so that both give the same rates
_RECORD_INTERVAL_S = 60.0  # while a fault lasts; a power cut loses at most this much of its period


class OfflineFaultDetector:
    """Passes each fault's period so far to `recorder`, if the node was offline in its unrecorded part.

    Every `now` is on the monotonic clock.
    """

    def __init__(self, recorder: EventRecorder, now: float) -> None:
        self._recorder = recorder
        self._rate_meter = FrameRateMeter(now)
        self._debouncers = {cause: FaultDebouncer(cause) for cause in (FaultCause.MOVED, FaultCause.LOW_FRAME_RATE)}
        self._recorded_at = dict.fromkeys(self._debouncers, -math.inf)
        self._present_causes: list[FaultCause] = []
        self._offline_at = -math.inf

    def process_status(self, pipeline: PipelineStatus, is_online: bool, now: float) -> None:
        """Take a sample if one is due. Call it at least once a second."""
        if not is_online:
            self._offline_at = now
        if now - self._rate_meter.measured_at < _SAMPLE_INTERVAL_S:
            return
        rates = self._rate_meter.measure_rates(pipeline, now)
        is_counting = self._recorder.blind_reason is None
        flags = {
            FaultCause.MOVED: is_counting and pipeline.is_camera_moved,
            FaultCause.LOW_FRAME_RATE: is_counting and is_frame_rate_low(rates.fps, rates.gap_fraction),
        }
        for cause, is_present in flags.items():
            self._debouncers[cause].add_sample(is_present, _SAMPLE_INTERVAL_S, now)
            has_ended = not is_present and cause in self._present_causes
            if has_ended or (is_present and now - self._recorded_at[cause] >= _RECORD_INTERVAL_S):
                self._record_period(cause, now)
        self._present_causes = [cause for cause, is_present in flags.items() if is_present]

    def record_open_faults(self, now: float) -> None:
        """Record the faults that still last, before the node stops."""
        for cause in self._present_causes:
            self._record_period(cause, now)

    def _record_period(self, cause: FaultCause, now: float) -> None:
        began_at = self._debouncers[cause].began_at
        if began_at is not None and self._offline_at > max(began_at, self._recorded_at[cause]):
            self._recorder.record_fault(cause, began_at, now)
            self._recorded_at[cause] = now
