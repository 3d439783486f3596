"""Counting faults that a node reports after it was offline."""

from edge_reid.central.db.tables import counting_faults
from edge_reid.messaging.messages import AvailabilityChange
from tests.central.helpers import count_rows, create_ingestor, deliver_messages, fetch_rows_from_store


def make_fault_report(sequence, began_s, ended_s, cause="camera_moved"):
    return AvailabilityChange("exit", "boot", sequence, ended_s, ended_s, None, 0, ended_s - began_s, cause)


def read_faults(store):
    return fetch_rows_from_store(store, "SELECT cause, began_s, ended_s FROM counting_faults ORDER BY began_s")


def test_repeated_and_overlapping_reports_are_merged(store):
    periods = (100, 160), (100, 220), (100, 160), (400, 450)
    reports = [make_fault_report(sequence, *period) for sequence, period in enumerate(periods)]
    deliver_messages(create_ingestor(store), *reports, *reports, make_fault_report(4, 200, 460, "frame_rate_low"))
    assert read_faults(store) == [("camera_moved", 100, 220), ("frame_rate_low", 200, 460), ("camera_moved", 400, 450)]
    assert count_rows(store, "blind_intervals") == 0


def test_report_that_overlaps_open_fault_backdates_it(store):
    with store.transaction():
        row = {"id": "1", "camera": "exit", "cause": "camera_moved", "began_s": 200, "confirmed_s": 200}
        store.connection.execute(counting_faults.insert(), row)
    deliver_messages(create_ingestor(store), make_fault_report(0, 100, 160), make_fault_report(1, 100, 220))
    assert read_faults(store) == [("camera_moved", 100, None)]


def test_report_with_unknown_cause_is_acknowledged_and_not_stored(store):
    [(_, acknowledgement)] = deliver_messages(create_ingestor(store), make_fault_report(0, 100, 160, "newer_cause"))
    assert (acknowledgement.stored_keys, read_faults(store)) == ([("boot", 0)], [])
