"""The conversion of outbox entries' times to the server's clock."""

import pytest

from edge_reid.messaging.messages import CountOnlySighting, HealthReply, RemoteConfig
from edge_reid.node import clock_drift
from edge_reid.node.clock_drift import DriftEstimator
from edge_reid.node.clock_sync import ClockSynchroniser
from tests.node.helpers import SERVER_TIME_S, open_outbox, read_entries, record_live_sighting, synchronise_clock


@pytest.fixture
def clock_sync(tmp_path, monotonic_clock):
    return ClockSynchroniser("clock", [], DriftEstimator(tmp_path / "drift"))


@pytest.mark.parametrize("slew_factor", [1, 1 + 50e-6])
def test_offline_start_is_corrected_by_the_saved_drift(outbox_path, monotonic_clock, monkeypatch, slew_factor):
    """The oscillator loses 50 ppm. NTP slews that out during the first boot, and by `slew_factor` in the second."""
    monkeypatch.setattr(clock_drift, "read_raw_clock_s", lambda: monotonic_clock.time_s / (1 + 50e-6))
    with open_outbox(outbox_path, "first") as outbox:
        for server_offset_s in 0, 0, 1.5, 1.5, 1.5:  # the server's clock is stepped once
            monotonic_clock.time_s += 600.1
            synchronise_clock(outbox, monotonic_clock.time_s + server_offset_s)
    monkeypatch.setattr(clock_drift, "read_raw_clock_s", lambda: monotonic_clock.time_s / slew_factor)
    with open_outbox(outbox_path, "second") as outbox:
        record_live_sighting(outbox, 0)
        monotonic_clock.time_s += 80_000 / (1 + 50e-6) * slew_factor
        synchronise_clock(outbox, SERVER_TIME_S + 80_000)
        assert read_entries(outbox)[0].time_s == pytest.approx(SERVER_TIME_S, abs=0.1)


def test_entry_times_follow_the_server_through_drift_and_reboots(outbox_path, monotonic_clock):
    with open_outbox(outbox_path, "never synchronised") as outbox:
        record_live_sighting(outbox, 0)
    with open_outbox(outbox_path, "second") as outbox:
        record_live_sighting(outbox, 1)
        assert [is_ready for _, is_ready in outbox.read_oldest(9)] == [True, False]
    monotonic_clock.time_s += 50
    with open_outbox(outbox_path, "second") as outbox:
        synchronise_clock(outbox, SERVER_TIME_S)
        monotonic_clock.time_s += 40_000
        record_live_sighting(outbox, 2)
        monotonic_clock.time_s += 40_000
        synchronise_clock(outbox, SERVER_TIME_S + 80_008)  # the oscillator loses 100 ppm
        record_live_sighting(outbox, 3)
    monotonic_clock.time_s = 5
    with open_outbox(outbox_path, "third") as outbox:
        untimed_entry, *timed_entries = read_entries(outbox)
    assert isinstance(untimed_entry, CountOnlySighting)
    assert untimed_entry.time_s is None
    assert [entry.time_s - SERVER_TIME_S for entry in timed_entries] == pytest.approx([-50, 40_004, 80_008], abs=0.1)


def test_process_reply_with_long_transit_time_is_ignored(clock_sync):
    reply = HealthReply("boot", 98, SERVER_TIME_S, SERVER_TIME_S, RemoteConfig())
    assert not clock_sync.process_reply(reply, 100)
    assert clock_sync.last_sample is None


def test_process_reply_subtracts_the_server_processing_time(clock_sync):
    reply = HealthReply("boot", 90, SERVER_TIME_S, SERVER_TIME_S + 9.8, RemoteConfig())
    assert clock_sync.process_reply(reply, 100)
    assert clock_sync.to_server_time("clock", 100) == pytest.approx(SERVER_TIME_S + 9.9, abs=1e-3)


@pytest.mark.parametrize("step_s", [-3600, 1e8])
def test_pending_entries_follow_a_step_of_the_server_clock(outbox_path, monotonic_clock, step_s):
    with open_outbox(outbox_path) as outbox:
        record_live_sighting(outbox, 0)
        synchronise_clock(outbox, SERVER_TIME_S)
        monotonic_clock.time_s += 10
        record_live_sighting(outbox, 1)
        monotonic_clock.time_s += 10
        synchronise_clock(outbox, SERVER_TIME_S + 20 + step_s)
        record_live_sighting(outbox, 2)
        assert [entry.time_s - SERVER_TIME_S - step_s for entry in read_entries(outbox)] == [0, 10, 20]


def test_reply_after_a_suspend_does_not_shift_earlier_entries(clock_sync, monkeypatch):
    monkeypatch.setattr("edge_reid.node.clock_sync.read_suspended_time_s", lambda: 1e9)
    assert not clock_sync.process_reply(HealthReply("boot", 100, SERVER_TIME_S, SERVER_TIME_S, RemoteConfig()), 100)


def test_resume_does_not_age_earlier_embeddings_by_the_uptime(outbox_path, monotonic_clock):
    monotonic_clock.time_s = 1e6
    with open_outbox(outbox_path, "boot") as outbox:
        record_live_sighting(outbox, 0)
    with open_outbox(outbox_path, "boot+60.0") as outbox:
        assert outbox.expire_embeddings() == 0
