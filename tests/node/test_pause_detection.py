"""The blind interval of a pause, whichever thread resumes first."""

import numpy as np
import pytest

from edge_reid import Crossing
from edge_reid.messaging.availability import BlindReason
from edge_reid.node import pause_detection
from edge_reid.node.event_recorder import EventRecorder
from edge_reid.node.pause_detection import PauseDetector


class RecordingPublisher:
    is_outbox_full = False

    def __init__(self):
        self.events = []

    def send_entries(self, entries):
        self.events += [(getattr(entry, "blind_reason", "sighting"), entry.monotonic_s) for entry in entries]

    def set_watermark(self, watermark_s):
        self.events.append(("watermark", watermark_s))


@pytest.fixture
def publisher():
    return RecordingPublisher()


@pytest.fixture
def recorder(publisher, monotonic_clock):
    """A recorder that is counting at time 100, with a watermark of 99."""
    recorder = EventRecorder("a", "boot", publisher, None, pause_detector=PauseDetector())
    recorder.advance_watermark(99)
    publisher.events.clear()
    return recorder


@pytest.mark.parametrize("pause_s", [0.75, 35])
@pytest.mark.parametrize(
    "first_call",
    [
        lambda recorder, _: recorder.record_pauses(),
        lambda recorder, now: recorder.set_blind_reason(None, now),
        lambda recorder, now: recorder.advance_watermark(now),
    ],
    ids=["supervisor", "frame", "watermark"],
)
def test_pause_is_recorded_before_anything_else(recorder, publisher, monotonic_clock, first_call, pause_s):
    monotonic_clock.time_s += pause_s
    first_call(recorder, monotonic_clock.time_s)
    assert publisher.events[0] == (BlindReason.PAUSED, 99)


def test_buffered_frame_does_not_end_a_pause(recorder, publisher, monotonic_clock):
    monotonic_clock.time_s = 135
    recorder.set_blind_reason(None, 99.9)
    recorder.set_blind_reason(None, 135)
    assert publisher.events == [(BlindReason.PAUSED, 99), (None, 135)]


def test_crossing_after_a_suspend_gets_no_time_from_the_stopped_clock(recorder, publisher, monkeypatch):
    monkeypatch.setattr(pause_detection, "read_suspended_time_s", lambda: 1e9)
    recorder.set_blind_reason(None, 100.2)
    recorder.record_crossings([Crossing(time_s, "in", 1, np.ones(4)) for time_s in (99.5, 100.2)], 0, "space", 99)
    assert publisher.events == [(BlindReason.PAUSED, 99), ("sighting", 99.5), ("watermark", 99)]


def test_pause_before_the_first_event_is_part_of_the_start(publisher, monotonic_clock):
    recorder = EventRecorder("a", "boot", publisher, None, pause_detector=PauseDetector())
    monotonic_clock.time_s = 135
    recorder.set_blind_reason(BlindReason.STOPPED, 135)
    assert publisher.events == [(BlindReason.STOPPED, 135)]
