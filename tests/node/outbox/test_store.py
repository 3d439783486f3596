"""The outbox's durability, ordering and erasure."""

import random
import sqlite3

import pytest

from benchmarks.support.message_factory import make_sighting
from edge_reid import EdgeReidError
from edge_reid.messaging.messages import MAX_EMBEDDING_AGE_S, CountOnlySighting
from edge_reid.node.outbox import store
from edge_reid.node.outbox.store import Outbox
from tests.node.helpers import (
    SERVER_TIME_S,
    limit_file_size,
    open_outbox,
    read_all_files,
    read_entries,
    record_live_sighting,
    synchronise_clock,
)


def read_sequences(outbox):
    return [entry.sequence for entry in read_entries(outbox)]


def record_on_full_disk(outbox, sequences):
    for sequence in sequences:
        with pytest.raises(sqlite3.Error):
            record_live_sighting(outbox, sequence)


def test_entries_persist_in_order_without_duplicates(outbox_path):
    first = make_sighting(sequence=0, person=1)
    second = make_sighting(sequence=1, person=2)
    for _ in range(2):
        with open_outbox(outbox_path) as outbox:
            outbox.add_entries([first, second, first])
            outbox.flush()
            assert read_entries(outbox) == [first, second]
            assert len(outbox) == 2


def test_outbox_that_is_already_open_raises(outbox_path):
    with open_outbox(outbox_path), pytest.raises(EdgeReidError, match="another node"):
        Outbox(outbox_path)


def test_outbox_file_is_private(outbox_path):
    Outbox(outbox_path).close()
    assert outbox_path.stat().st_mode & 0o077 == 0


def test_entries_removed_in_any_order_leave_no_embedding_on_disk(outbox_path):
    rng = random.Random(0)
    remaining = {}
    removed = []
    with open_outbox(outbox_path) as outbox:
        for first_sequence in range(0, 1500, 25):
            batch = {
                sequence: make_sighting(sequence=sequence, person=sequence, boot="b" * rng.randint(1, 64))
                for sequence in range(first_sequence, first_sequence + 25)
            }
            outbox.add_entries(list(batch.values()))
            outbox.flush()
            remaining.update(batch)
            acknowledged = [remaining.pop(sequence) for sequence in rng.sample(sorted(remaining), 20)]
            outbox.remove_entries((sighting.boot, sighting.sequence) for sighting in acknowledged)
            outbox.flush()
            removed += acknowledged
        data = read_all_files(outbox_path.parent)
        assert read_entries(outbox) == list(remaining.values())
    assert all(sighting.embedding in data for sighting in remaining.values())
    assert not any(sighting.embedding[:24] in data for sighting in removed)
    assert not any(sighting.embedding[-24:] in data for sighting in removed)


def test_power_cut_during_a_write_keeps_all_earlier_entries(outbox_path, tmp_path):
    """The write-ahead log is truncated, or its last page is torn, as when an SD card has written only part of it."""
    wal_path = tmp_path / "o.db-wal"
    commit_offsets = []
    with open_outbox(outbox_path) as outbox:
        for sequence in range(10):
            record_live_sighting(outbox, sequence)
            commit_offsets.append(wal_path.stat().st_size)
        database_bytes = outbox_path.read_bytes()
        wal_bytes = wal_path.read_bytes()
    for index, cut_offset in enumerate(random.Random(0).sample(range(len(wal_bytes)), 20)):
        torn_page = b"\xff" * 3000 if index % 2 else b""
        (tmp_path / f"{index}.db").write_bytes(database_bytes)
        (tmp_path / f"{index}.db-wal").write_bytes(wal_bytes[:cut_offset] + torn_page)
        committed_count = sum(offset <= cut_offset for offset in commit_offsets)
        with open_outbox(tmp_path / f"{index}.db") as outbox:
            assert read_sequences(outbox) in (list(range(committed_count)), list(range(committed_count + 1)))


def test_changes_on_a_full_disk_are_written_once_there_is_space(outbox_path, monkeypatch):
    monkeypatch.setattr(store, "MAX_UNFLUSHED_ENTRIES", 2)
    with open_outbox(outbox_path) as outbox:
        record_live_sighting(outbox, 0)
        with limit_file_size():
            record_on_full_disk(outbox, [1, 2])
            outbox.remove_entries([("boot", 0)])
            assert read_sequences(outbox) == [1, 2]
            assert outbox.is_full
        outbox.flush()
        assert not outbox.is_full
    with open_outbox(outbox_path) as outbox:
        assert read_sequences(outbox) == [1, 2]


def test_kill_on_a_full_disk_keeps_unacknowledged_entries_only(outbox_path, tmp_path, monotonic_clock):
    with open_outbox(outbox_path) as outbox:
        outbox.overflow_file.preallocate()
    with limit_file_size(8000):
        with open_outbox(outbox_path, "first") as outbox:
            synchronise_clock(outbox, SERVER_TIME_S)
            record_on_full_disk(outbox, range(3))
            acknowledged = read_entries(outbox)[1]
            outbox.remove_entries([("boot", 1)])
            record_on_full_disk(outbox, [3])
        assert acknowledged.embedding[:24] not in read_all_files(tmp_path)
        with open_outbox(outbox_path, "second") as outbox:
            record_on_full_disk(outbox, [4])
    with open_outbox(outbox_path, "third") as outbox:
        outbox.flush()
        expected = [(0, SERVER_TIME_S), (2, SERVER_TIME_S), (3, SERVER_TIME_S), (4, None)]
        assert [(entry.sequence, entry.time_s) for entry in read_entries(outbox)] == expected
        assert not (tmp_path / "o.db-reserve").read_bytes().strip(b"\0")
        synchronise_clock(outbox, SERVER_TIME_S + MAX_EMBEDDING_AGE_S + 1)
        assert outbox.expire_embeddings() == 3


@pytest.mark.parametrize(
    "clock_name, monotonic_s, was_powered_off",
    [("first", 101 + MAX_EMBEDDING_AGE_S, False), ("second", MAX_EMBEDDING_AGE_S - 7199, False), ("second", 5, True)],
    ids=["running", "rebooted", "powered off"],
)
def test_expire_embeddings_after_max_age_keeps_the_crossing(
    outbox_path, monotonic_clock, clock_name, monotonic_s, was_powered_off
):
    with open_outbox(outbox_path, "first") as outbox:
        synchronise_clock(outbox, SERVER_TIME_S)
        expired = record_live_sighting(outbox, 0)
        monotonic_clock.time_s += 7200
        recent = record_live_sighting(outbox, 1)
    monotonic_clock.time_s = monotonic_s
    with open_outbox(outbox_path, clock_name) as outbox:
        if was_powered_off:
            assert outbox.expire_embeddings() == 0
            synchronise_clock(outbox, SERVER_TIME_S + MAX_EMBEDDING_AGE_S + 1)
        assert outbox.expire_embeddings() == 1
        assert outbox.expire_embeddings() == 0
        outbox.flush()
        assert recent.embedding in read_all_files(outbox_path.parent)
        assert expired.embedding[:24] not in read_all_files(outbox_path.parent)
        assert read_entries(outbox)[0] == CountOnlySighting("entrance", "boot", 0, 100, SERVER_TIME_S, "in", "space")
