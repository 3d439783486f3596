"""Partitioning queues, and leasing the partitions to matchers."""

import time
from contextlib import ExitStack, closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_reid.central.db.fencing import LeaseLostError
from edge_reid.central.db.store import Store
from edge_reid.central.leases import LEASE_TIMEOUT_S, LeaseManager, MatcherLease, compute_partitions
from edge_reid.central.settings import QueueSettings
from tests.central.helpers import (
    QUEUES,
    count_rows,
    create_ingestor,
    deliver_messages,
    make_heartbeats,
    make_steady_traffic,
    read_waits,
)

THREE_PARTITIONS = compute_partitions(
    {f"q{index}": QueueSettings([f"in{index}"], [f"out{index}"]) for index in range(3)}
)
ONE_PARTITION = compute_partitions(QUEUES)
CAMERA_NAMES = "abcdefghij"


class FakeMatcher:
    """The leasing part of a matcher process."""

    def __init__(self, database):
        lease = MatcherLease()
        self.store = Store(database, fence=lease.renew)
        self.lease_manager = LeaseManager(self.store, lease)
        self.queue_names = set()

    def rebalance(self, partitions):
        with self.store.transaction():
            assigned = self.lease_manager.rebalance(partitions)
        self.queue_names = {name for partition in assigned for name in partition.queues}

    def backdate_renewals(self):
        with self.store.transaction(fenced=False):
            renewed_s = time.time() - 2 * LEASE_TIMEOUT_S
            self.store.connection.exec_driver_sql(f"UPDATE matchers SET renewed_s = {renewed_s}")

    def close(self):
        self.store.close()


@pytest.fixture
def start_matcher(database):
    with ExitStack() as stack:
        yield lambda: stack.enter_context(closing(FakeMatcher(database)))


def rebalance_until_stable(matchers, partitions):
    """Return each matcher's queue count, asserting after each step that no queue has two matchers."""
    for active_matcher in matchers * 3:
        active_matcher.rebalance(partitions)
        assigned_names = [name for matcher in matchers for name in matcher.queue_names]
        assert len(assigned_names) == len(set(assigned_names))
    return [len(matcher.queue_names) for matcher in matchers]


def test_rebalance_as_matchers_and_partitions_change_splits_evenly(start_matcher):
    matchers = []
    for expected_counts in [3], [2, 1], [1, 1, 1], [1, 1, 1, 0]:
        matchers.append(start_matcher())
        assert rebalance_until_stable(matchers, THREE_PARTITIONS) == expected_counts

    matchers.pop(0).lease_manager.deregister()
    assert rebalance_until_stable(matchers, THREE_PARTITIONS) == [1, 1, 1]

    connected_queues = {
        "q0": QueueSettings(["a"], ["b"]),
        "q1": QueueSettings(["b"], ["c"]),
        "q2": QueueSettings(["d"], ["e"]),
    }
    assert sorted(rebalance_until_stable(matchers, compute_partitions(connected_queues))) == [0, 1, 2]


def test_matcher_with_expired_lease_cannot_write(start_matcher):
    primary = start_matcher()
    standby = start_matcher()
    assert rebalance_until_stable([primary, standby], ONE_PARTITION) == [1, 0]
    stale_ingestor = create_ingestor(primary.store)
    deliver_messages(stale_ingestor, *make_steady_traffic(0, 9), *make_heartbeats(100))

    primary.backdate_renewals()
    standby.rebalance(ONE_PARTITION)
    assert standby.queue_names == {"q"}
    with pytest.raises(LeaseLostError):
        deliver_messages(stale_ingestor, *make_heartbeats(900))
    assert not read_waits(standby.store)

    deliver_messages(create_ingestor(standby.store), *make_heartbeats(900))
    assert read_waits(standby.store) == [("q", 60)] * 9


def test_lease_during_transaction_is_not_expired(postgres):
    with closing(FakeMatcher(postgres)) as first, closing(FakeMatcher(postgres)) as second:
        rebalance_until_stable([first, second], ONE_PARTITION)
        # Their start times are too close to predict which one holds the partition.
        primary, standby = (first, second) if first.queue_names else (second, first)
        primary.backdate_renewals()
        with primary.store.transaction():
            standby.rebalance(ONE_PARTITION)
        assert not standby.queue_names
        assert count_rows(first.store, "matchers") == 2


@given(st.lists(st.lists(st.sampled_from(CAMERA_NAMES), min_size=2, max_size=3, unique=True), max_size=6))
def test_compute_partitions_assigns_each_queue_and_camera_once(camera_lists):
    queues = {f"q{index}": QueueSettings(cameras[:1], cameras[1:]) for index, cameras in enumerate(camera_lists)}
    partitions = compute_partitions(queues, CAMERA_NAMES)
    assert sorted(camera for partition in partitions for camera in partition.cameras) == list(CAMERA_NAMES)
    assert sorted(name for partition in partitions for name in partition.queues) == sorted(queues)
    for partition in partitions:
        for name in partition.queues:
            assert partition.cameras >= set(queues[name].cameras)


def test_clock_step_expires_no_lease(start_matcher, monkeypatch):
    primary = start_matcher()
    standby = start_matcher()
    rebalance_until_stable([primary, standby], ONE_PARTITION)
    monkeypatch.setattr(standby.store, "get_time_s", lambda: time.time() + 3600)
    standby.rebalance(ONE_PARTITION)
    assert count_rows(primary.store, "matchers") == 2
