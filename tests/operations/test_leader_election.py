"""Electing the process that runs the background jobs."""

import pytest

from benchmarks.support.processes import wait_until
from edge_reid.central.db.fencing import LeaseLostError
from edge_reid.operations.leader_election import LeaderLease


def test_leader_lease_after_takeover_fences_previous_leader(context):
    leader = LeaderLease(context.engine)
    candidate = LeaderLease(context.engine)
    short_timeout_candidate = LeaderLease(context.engine, timeout_s=0.05)
    for lease in leader, candidate, short_timeout_candidate, leader:
        lease.renew()
    assert leader.is_held
    assert not candidate.is_held
    assert not short_timeout_candidate.is_held

    def try_takeover():
        short_timeout_candidate.renew()
        return short_timeout_candidate.is_held

    wait_until(try_takeover)
    with pytest.raises(LeaseLostError), leader.transaction():
        pass
    assert not leader.is_held
