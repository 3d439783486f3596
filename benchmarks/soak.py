"""Simulates a week of operation as fast as possible.

    python -m benchmarks.soak server|outbox

server  One busy queue through a node's outbox, ingestion, the matcher and SQLite, with `keep_days = 2`.
outbox  A node that cannot reach the server, at 100 crossings a minute, and then sends its whole backlog.
"""

from __future__ import annotations

import itertools
import os
import sys
import tempfile
import time
from collections import deque
from contextlib import closing
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from benchmarks.support import queue_simulation
from benchmarks.support.message_factory import QUEUE_CONFIG, make_sighting
from benchmarks.support.runner import read_memory_mb
from benchmarks.support.tables import ResultRow, print_results_and_exit, print_table
from edge_reid.central.db.repository import read_open_sightings
from edge_reid.central.db.store import Store
from edge_reid.central.ingest import MessageIngestor, ReceivedMessage
from edge_reid.messaging.messages import (
    Heartbeat,
    NodeMessage,
    OutboxEntry,
    SightingMessage,
    encode_message,
    pack_embedding,
)
from edge_reid.node.outbox.store import Outbox
from edge_reid.operations.context import OperationsContext
from edge_reid.operations.jobs.maintenance import MaintenanceJob
from edge_reid.operations.leader_election import LeaderLease

_DAY_S = 86400
_MINUTES_PER_DAY = 1440
_START_S = 1_600_041_600  # a midnight in UTC
_OUTAGE_HOUR = 12  # the network is down for this hour of each day
_BASELINE_DAY = 4  # retention has reached a steady state by then


class DailyUsage(NamedTuple):
    """Resource usage at the end of a simulated day."""

    day: int
    sighting_count: int  # since the start
    embedding_count: int  # in the database
    memory_mb: float
    database_mb: float
    outbox_mb: float


def simulate_server(
    directory: Path, day_count: int = 7, traffic_fraction: float = 1, step_s: int = 20
) -> list[DailyUsage]:
    """Simulate `traffic_fraction` of a busy queue's people in steps of `step_s`, with all files in `directory`."""
    config_path = directory / "matcher.toml"
    config_path.write_text(f'keep_days = 2\ntime_zone = "UTC"\n{QUEUE_CONFIG}')
    stride = round(1 / traffic_fraction)
    visits = queue_simulation.Visits(*(column[::stride] for column in vars(queue_simulation.simulate_days(0)).values()))
    usages = []
    sighting_count = 0
    with closing(OperationsContext(config_path)) as context, closing(Store(context.settings.database)) as store:
        leader_lease = LeaderLease(context.engine)
        ingestor = MessageIngestor(store)
        ingestor.set_queues(context.queues, 0)
        with closing(Outbox(directory / "outbox.db")) as outbox:
            for day in range(day_count):
                sightings = _generate_sightings(visits, day, first_sequence=sighting_count)
                sighting_count += len(sightings)
                _simulate_day(day, step_s, deque(sightings), outbox, ingestor, store)
                leader_lease.renew()
                list(MaintenanceJob(context, leader_lease).run_steps())
                with store.transaction():
                    embedding_count = len(read_open_sightings(store.connection, "security"))
                usage = DailyUsage(
                    day=day + 1,
                    sighting_count=sighting_count,
                    embedding_count=embedding_count,
                    memory_mb=round(read_memory_mb(os.getpid(), "VmRSS"), 1),
                    database_mb=_measure_files_mb(directory, "edge-reid.db*"),
                    outbox_mb=_measure_files_mb(directory, "outbox.db*"),
                )
                usages.append(usage)
    return usages


def _generate_sightings(visits: queue_simulation.Visits, day: int, first_sequence: int) -> list[SightingMessage]:
    """Return the sightings of `visits` that fall within `day`, in time order, with that day's own embeddings."""
    embeddings = queue_simulation.generate_embeddings(day, len(visits.left_s))
    day_start_s = _START_S + day * _DAY_S
    return [
        SightingMessage(
            camera=sighting.camera,
            boot="b",
            sequence=sequence,
            monotonic_s=0,
            time_s=day_start_s + sighting.time_s,
            direction="in",
            space="s",
            embedding=pack_embedding(sighting.embedding),
        )
        for sequence, sighting in enumerate(
            queue_simulation.observe_visits(visits, embeddings, day).sightings, first_sequence
        )
        if sighting.time_s < _DAY_S
    ]


def _simulate_day(
    day: int, step_s: int, sightings: deque[SightingMessage], outbox: Outbox, ingestor: MessageIngestor, store: Store
) -> None:
    for now in range(day * _DAY_S + step_s, (day + 1) * _DAY_S + 1, step_s):
        while sightings and sightings[0].time_s < _START_S + now:
            outbox.add_entries([sightings.popleft()])
        if now // 3600 % 24 != _OUTAGE_HOUR:
            entries = _take_oldest(outbox, len(outbox))
            heartbeats = [Heartbeat(camera, "b", _START_S + now, False) for camera in ("entrance", "exit")]
            messages: list[NodeMessage] = [*entries, *heartbeats]
            batch = [ReceivedMessage(message.camera, encode_message(message), 0) for message in messages]
            ingestor.process_batch(batch, now)
        outbox.flush()
        ingestor.advance_queues(now)
        store.truncate_wal()


def simulate_offline_node(directory: Path, day_count: int = 7, crossings_per_minute: int = 100) -> list[ResultRow]:
    """Fill an outbox in `directory` for `day_count` days of simulated time, and then drain it."""
    embedding = make_sighting().embedding
    now = 0.0
    disk_mb = []
    memory_mb = []
    with mock.patch("time.monotonic", lambda: now), closing(Outbox(directory / "outbox.db")) as outbox:
        for minute in range(day_count * _MINUTES_PER_DAY):
            now = 60.0 * minute
            sequences = range(crossings_per_minute * minute, crossings_per_minute * (minute + 1))
            outbox.add_entries(
                [SightingMessage("door", "b" * 32, number, 0, now, "in", "s" * 20, embedding) for number in sequences]
            )
            outbox.expire_embeddings()
            outbox.flush()
            if (minute + 1) % _MINUTES_PER_DAY == 0:
                disk_mb.append(_measure_files_mb(directory, "outbox.db*"))
                memory_mb.append(read_memory_mb(os.getpid(), "VmRSS"))
        was_full = outbox.is_full
        started_s = time.process_time()
        entry_count, embedding_count = _drain_outbox(outbox)
    expected_count = day_count * _MINUTES_PER_DAY * crossings_per_minute
    cpu_per_entry_us = (time.process_time() - started_s) / expected_count * 1e6
    max_embedding_count = (_MINUTES_PER_DAY + 1) * crossings_per_minute
    return [
        ("Crossings retained", entry_count, expected_count, entry_count == expected_count and not was_full),
        ("Crossings with embeddings", embedding_count, "one day's", embedding_count <= max_embedding_count),
        ("Disk after the first and the last day", f"{disk_mb[0]:.0f} MB, {disk_mb[-1]:.0f} MB", "", True),
        (
            "Memory after the first and the last day",
            f"{memory_mb[0]:.0f} MB, {memory_mb[-1]:.0f} MB",
            "constant",
            memory_mb[-1] < memory_mb[0] + 5,
        ),
        ("CPU time to read and remove an entry", f"{cpu_per_entry_us:.0f} microseconds", "", True),
    ]


def _drain_outbox(outbox: Outbox) -> tuple[int, int]:
    """Remove every entry in batches, as a publisher would. Return the counts of entries and of embeddings."""
    entry_count = 0
    embedding_count = 0
    for batch_index in itertools.count():
        entries = _take_oldest(outbox, 200)
        if not entries:
            break
        entry_count += len(entries)
        embedding_count += sum(isinstance(entry, SightingMessage) for entry in entries)
        if batch_index % 4 == 0:
            outbox.flush()
    return entry_count, embedding_count


def _take_oldest(outbox: Outbox, max_count: int) -> list[OutboxEntry]:
    entries = [entry for entry, _ in outbox.read_oldest(max_count)]
    outbox.remove_entries((entry.boot, entry.sequence) for entry in entries)
    return entries


def _measure_files_mb(directory: Path, pattern: str) -> float:
    return round(sum(path.stat().st_size for path in directory.glob(pattern)) / 1e6, 1)


def _report_server_usage(usages: list[DailyUsage]) -> None:
    header = ["Day", "Sightings", "Stored embeddings", "Memory, MB", "Database, MB", "Outbox, MB"]
    print_table("A week", header, [list(usage) for usage in usages])
    baseline = usages[_BASELINE_DAY - 1]
    final = usages[-1]
    growth_by_resource = {
        "Memory": final.memory_mb / baseline.memory_mb - 1,
        "Database": final.database_mb / baseline.database_mb - 1,
        "Outbox": final.outbox_mb / baseline.outbox_mb - 1,
    }
    rows = [(name, f"{growth:.1%}", "< 5%", growth < 0.05) for name, growth in growth_by_resource.items()]
    print_results_and_exit(f"Growth from day {_BASELINE_DAY}", ["", "Result", "Target"], rows)


def main() -> None:
    if sys.argv[1:] not in (["server"], ["outbox"]):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as directory:
        if sys.argv[1] == "outbox":
            print_results_and_exit("A week offline", ["", "Result", "Target"], simulate_offline_node(Path(directory)))
        else:
            _report_server_usage(simulate_server(Path(directory)))


if __name__ == "__main__":
    main()
