"""Damages an outbox's files at random, and checks what is recovered and what is reported.

python -m benchmarks.outbox_fuzzing [--cases 2000] [--seed 0]
"""

from __future__ import annotations

import argparse
import logging
import math
import random
import sqlite3
import tempfile
import time
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path
from unittest import mock

from msgspec.structs import replace

from benchmarks.support.file_damage import DAMAGE_FUNCTIONS
from benchmarks.support.message_factory import make_sighting
from benchmarks.support.tables import print_results_and_exit
from edge_reid.messaging.availability import BlindReason
from edge_reid.messaging.messages import AvailabilityChange, HealthReply, OutboxEntry, RemoteConfig, encode_message
from edge_reid.node.outbox.store import Outbox

_OUTBOX_NAME = "outbox.db"
_SERVER_OFFSET_S = 1.8e9
_BATCH_SIZE = 15
_ROW_PREFIX_BYTES = 64  # the record header and the columns before `message` are no longer than this
_ROW_SUFFIX_BYTES = 24  # nor are the columns after it

FAILURE_NAMES = ("Altered or duplicated", "Lost although intact", "Lost outside a blind interval")


def fuzz_recovery(case_count: int, seed: int) -> Counter[str]:
    """Return the numbers of sightings that were "Recovered" or "Destroyed", and of those in FAILURE_NAMES."""
    rng = random.Random(seed)
    counts: Counter[str] = Counter()
    files, sightings = _create_outbox_files()
    for _ in range(case_count):
        damaged_files = dict(files)
        for name in rng.sample(sorted(files), rng.choice([1, 1, 1, 2])):
            damaged_files[name] = rng.choice(DAMAGE_FUNCTIONS)(files[name], rng)
        counts += _audit_entries(_recover_entries(damaged_files), sightings, files, damaged_files)
    return counts


def _synchronise_clock(outbox: Outbox) -> None:
    now = time.monotonic()
    server_time_s = now + _SERVER_OFFSET_S
    outbox.clock_sync.process_reply(HealthReply("boot", now, server_time_s, server_time_s, RemoteConfig()), now)


def _create_outbox_files() -> tuple[dict[str, bytes], list[OutboxEntry]]:
    """Return the files of a killed node, with sightings in the database, in its log and in its overflow file."""
    sightings = []

    def add_batch(outbox: Outbox) -> None:
        for sequence in range(len(sightings), len(sightings) + _BATCH_SIZE):
            sighting = make_sighting(sequence=sequence, person=sequence, time_s=_SERVER_OFFSET_S + sequence + 0.5)
            sightings.append(replace(sighting, monotonic_s=sequence + 0.5))
        outbox.add_entries(sightings[-_BATCH_SIZE:], is_live=True)
        with suppress(sqlite3.OperationalError):
            outbox.flush()

    with tempfile.TemporaryDirectory() as directory, mock.patch("time.monotonic", lambda: 0.0):
        path = Path(directory, _OUTBOX_NAME)
        for is_killed in False, True:
            with closing(Outbox(path, "clock")) as outbox:
                _synchronise_clock(outbox)
                for _ in range(3):
                    add_batch(outbox)
                if is_killed:
                    path.with_name(f"{_OUTBOX_NAME}-reserve").touch()
                    with mock.patch.object(outbox, "_commit_changes", side_effect=sqlite3.OperationalError):
                        add_batch(outbox)
                    files = {file.name: file.read_bytes() for file in path.parent.iterdir()}
    return files, sightings


def _recover_entries(files: dict[str, bytes]) -> list[OutboxEntry]:
    with tempfile.TemporaryDirectory() as directory, mock.patch("time.monotonic", lambda: 1000.0):
        for name, data in files.items():
            Path(directory, name).write_bytes(data)
        with closing(Outbox(Path(directory, _OUTBOX_NAME), "clock", "entrance")) as outbox:
            _synchronise_clock(outbox)
            outbox.flush()
            return [entry for entry, _ in outbox.read_oldest(10**6)]


def _audit_entries(
    entries: list[OutboxEntry], sightings: list[OutboxEntry], files: dict[str, bytes], damaged_files: dict[str, bytes]
) -> Counter[str]:
    recovered = [entry for entry in entries if not isinstance(entry, AvailabilityChange)]
    recovered_times_s = [entry.time_s for entry in recovered]
    intervals = [(max(recovered_times_s, default=-math.inf), math.inf)]  # the server backdates the next boot's start
    for entry in entries:
        if isinstance(entry, AvailabilityChange) and entry.blind_reason == BlindReason.DAMAGED:
            last_stored_s = max((time_s for time_s in recovered_times_s if time_s < entry.time_s), default=-math.inf)
            intervals.append(
                (last_stored_s if entry.duration_s is None else entry.time_s - entry.duration_s, entry.time_s)
            )

    lost = set(sightings) - set(recovered)
    counts = Counter({"Recovered": len(sightings) - len(lost), "Destroyed": len(lost)})
    counts[FAILURE_NAMES[0]] = len(recovered) - counts["Recovered"]
    for sighting in lost:
        counts[FAILURE_NAMES[1]] += any(_has_intact_row(sighting, files[name], damaged_files[name]) for name in files)
        counts[FAILURE_NAMES[2]] += not any(start_s <= sighting.time_s <= end_s for start_s, end_s in intervals)
    return counts


def _has_intact_row(sighting: OutboxEntry, data: bytes, damaged_data: bytes) -> bool:
    message = encode_message(sighting)
    offset = data.find(message)
    extent = slice(max(offset - _ROW_PREFIX_BYTES, 0), offset + len(message) + _ROW_SUFFIX_BYTES)
    return offset >= 0 and data[extent] == damaged_data[extent]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cases", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    counts = fuzz_recovery(options.cases, options.seed)
    rows = [(name, counts[name], 0, counts[name] == 0) for name in FAILURE_NAMES]
    title = f"Outbox fuzzing: {counts['Recovered']} sightings recovered and {counts['Destroyed']} destroyed"
    print_results_and_exit(title, ["", "Result", "Target"], rows)


if __name__ == "__main__":
    main()
