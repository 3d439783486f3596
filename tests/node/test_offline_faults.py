"""Counting faults that a node records in its outbox while it is offline."""

from types import SimpleNamespace

from edge_reid.messaging.availability import BlindReason
from edge_reid.messaging.messages import decode_message, encode_message
from edge_reid.node.event_recorder import EventRecorder
from edge_reid.node.health import PipelineStatus
from edge_reid.node.offline_faults import OfflineFaultDetector

DURATION_S = 400


def simulate_node(offline_s=range(DURATION_S), moved_s=(), slow_s=(), dark_s=()):
    """Return the fault reports of a node. Each argument holds the whole seconds in which that condition is true."""
    entries = []
    publisher = SimpleNamespace(is_outbox_full=False, send_entries=entries.extend)
    recorder = EventRecorder("entrance", "boot", publisher, recording_start_s=0)
    detector = OfflineFaultDetector(recorder, 0)
    frame_count = 0
    for now in range(1, DURATION_S):
        frame_count += 1 if now in slow_s else 10
        recorder.set_blind_reason(BlindReason.DARK if now in dark_s else None, now)
        status = PipelineStatus(frame_count, total_gap_s=0, is_camera_moved=now in moved_s)
        detector.process_status(status, now not in offline_s, now)
    detector.record_open_faults(DURATION_S)
    return [decode_message(encode_message(entry)) for entry in entries if entry.fault_cause]


def list_periods(reports):
    return [(report.fault_cause, report.time_s - report.duration_s, report.time_s) for report in reports]


def test_moved_camera_is_recorded_at_detection_every_minute_and_at_end():
    expected_periods = [("camera_moved", 75, ended_s) for ended_s in (100, 160, 200)]
    assert list_periods(simulate_node(moved_s=range(100, 200))) == expected_periods


def test_low_frame_rate_is_recorded_for_whole_period():
    assert list_periods(simulate_node(slow_s=range(101, 151)))[-1] == ("frame_rate_low", 95, 155)


def test_low_frame_rate_shorter_than_minimum_duration_is_not_recorded():
    assert not simulate_node(slow_s=range(101, 111))


def test_low_frame_rate_while_blind_is_not_recorded():
    assert not simulate_node(slow_s=range(101, 200), dark_s=range(101, 200))


def test_fault_while_online_is_not_recorded():
    assert not simulate_node(offline_s=range(50), moved_s=range(100, 200))


def test_fault_that_outlasts_outage_is_recorded_until_after_reconnection():
    assert list_periods(simulate_node(offline_s=range(130), moved_s=range(100, 300)))[-1] == ("camera_moved", 75, 160)


def test_open_fault_is_recorded_when_node_stops():
    assert simulate_node(moved_s=range(300, DURATION_S))[-1].time_s == DURATION_S


def test_fault_report_repeats_current_blind_reason():
    reports = simulate_node(moved_s=range(100, 200), dark_s=range(128, 300))
    assert [report.blind_reason for report in reports] == [None, "dark"]
