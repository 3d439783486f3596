"""The event recorder's behaviour when the outbox is full."""

import time

import numpy as np

from edge_reid import Crossing
from edge_reid.messaging.availability import BlindReason
from edge_reid.messaging.broker_settings import BrokerSettings
from edge_reid.messaging.messages import AvailabilityChange
from edge_reid.node.event_recorder import EventRecorder
from edge_reid.node.health import HealthReporter, NodeStatus
from edge_reid.node.outbox import store
from edge_reid.node.publisher import OutboxPublisher
from edge_reid.utils.ports import find_free_port
from tests.node.helpers import open_outbox, read_entries


def test_full_outbox_is_reported_as_a_blind_interval_with_a_lost_count(outbox_path, monkeypatch, caplog):
    monkeypatch.setattr(store, "MAX_ENTRIES", 3)
    health_reporter = HealthReporter("entrance", "boot", lambda: NodeStatus(lost_count=recorder.total_lost_count))
    with open_outbox(outbox_path) as outbox:
        publisher = OutboxPublisher(health_reporter, outbox, BrokerSettings(port=find_free_port()), is_live=False)
        recorder = EventRecorder("entrance", "boot", publisher, recording_start_s=1000)
        for time_s in range(8):
            if time_s == 7:
                outbox.remove_entries(("boot", sequence) for sequence in range(3))
            recorder.set_blind_reason(None, time_s)
            recorder.record_crossings([Crossing(time_s, "in", 1, np.ones(4))], 0, "space", time_s)
        interval_start, interval_end, sighting = read_entries(outbox)

    assert isinstance(interval_start, AvailabilityChange)
    assert (interval_start.blind_reason, interval_start.time_s) == (BlindReason.OUTBOX_FULL, 1003)
    assert (interval_end.blind_reason, interval_end.time_s, interval_end.lost_count) == (None, 1007, 4)
    assert sighting.time_s == 1007
    assert health_reporter.create_report(0, None, time.time()).lost == 4
    assert "4 crossings were lost" in caplog.text
