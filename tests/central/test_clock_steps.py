"""Steps of the server's clock, during a run and across a restart."""

import time

import pytest
from msgspec.structs import replace

from benchmarks.support.message_factory import make_sighting
from edge_reid.messaging.messages import AvailabilityChange, HealthReport
from tests.central.helpers import count_rows, create_ingestor, deliver_messages, fetch_rows_from_store, make_heartbeats

THREE_YEARS_S = 3 * 365 * 86400


class SteppedServer:
    """An ingestor whose clock is the system's plus `offset_s`."""

    def __init__(self, store, monkeypatch):
        self.store = store
        self.offset_s = 0
        self.now = 0
        monkeypatch.setattr(store, "get_time_s", lambda: time.time() + self.offset_s)
        self.ingestor = create_ingestor(store)
        self.send_heartbeats()

    def send_heartbeats(self):
        deliver_messages(self.ingestor, *make_heartbeats(self.store.get_time_s()), now=self.now)

    def send_change(self, sequence, reason):
        change = AvailabilityChange("exit", "boot", sequence, 0, self.store.get_time_s(), reason)
        deliver_messages(self.ingestor, change, now=self.now)

    def step_clock(self, step_s, is_restarted):
        if is_restarted:
            self.ingestor.set_queues({}, self.now)
        self.offset_s += step_s
        if is_restarted:
            self.ingestor = create_ingestor(self.store)
            self.now = 0
        deliver_messages(self.ingestor, now=self.now)
        self.now += 20
        self.send_heartbeats()

    def read_status(self):
        self.now += 10
        self.send_heartbeats()
        return fetch_rows_from_store(self.store, "SELECT status FROM figures")[0][0]

    def list_reasons_at(self, time_s):
        query = f"SELECT reason FROM blind_intervals WHERE {time_s} BETWEEN began_s AND coalesce(ended_s, 1e11)"
        return [reason for (reason,) in fetch_rows_from_store(self.store, query)]


@pytest.fixture
def server(store, monkeypatch):
    return SteppedServer(store, monkeypatch)


@pytest.mark.parametrize("is_restarted", [False, True])
def test_blind_interval_ends_after_backward_step(server, is_restarted):
    server.send_change(1, "missing")
    server.step_clock(-3600, is_restarted)
    assert server.read_status() == "blind"
    server.send_change(2, None)
    assert server.read_status() != "blind"
    assert server.list_reasons_at(server.store.get_time_s() + 60) == []


@pytest.mark.parametrize("is_restarted", [False, True])
@pytest.mark.parametrize("step_s", [THREE_YEARS_S, -THREE_YEARS_S])
def test_step_and_its_correction_mark_neither_past_nor_future_as_blind(server, step_s, is_restarted):
    deliver_messages(server.ingestor, *(make_sighting(name, 0, time.time() - 60) for name in ("entrance", "exit")))
    server.step_clock(step_s, is_restarted)
    server.step_clock(-step_s, is_restarted)
    assert server.list_reasons_at(time.time() - 3600) == []
    assert server.list_reasons_at(time.time() + 3600) == []
    assert server.read_status() != "blind"


def test_backward_step_moves_stored_watermarks_of_offline_cameras(server):
    server.offset_s = -3600
    deliver_messages(server.ingestor)
    watermarks_s = [row[0] for row in fetch_rows_from_store(server.store, "SELECT complete_s FROM progress")]
    assert watermarks_s == pytest.approx([time.time() - 3600] * 2, abs=60)


def test_open_interval_of_unassigned_camera_follows_backward_step(server):
    server.ingestor.set_queues({}, server.now, unassigned_cameras=["exit"])
    server.send_change(1, "missing")
    server.step_clock(-3600, is_restarted=False)
    assert "missing" in server.list_reasons_at(server.store.get_time_s())


@pytest.mark.parametrize("downtime_s", [60, 7200])
@pytest.mark.parametrize("step_s", [0, 90, THREE_YEARS_S])
def test_forward_step_during_downtime_is_found_from_node_clock(server, step_s, downtime_s):
    report = HealthReport("entrance", "boot", request_sent_s=1000.0)
    deliver_messages(server.ingestor, report, make_sighting("entrance", 0, time.time(), 0))
    server.ingestor.set_queues({}, server.now)
    server.offset_s += downtime_s + step_s
    server.ingestor = create_ingestor(server.store)
    deliver_messages(server.ingestor, replace(report, request_sent_s=1000.0 + downtime_s))
    assert server.list_reasons_at(server.store.get_time_s()) == ["clock", "clock"] * bool(step_s)
    assert count_rows(server.store, "open_sightings") == (not step_s)
