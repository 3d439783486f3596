"""Sends sightings through real nodes, Mosquitto and matchers while random, overlapping faults are injected.

python -m benchmarks.fault_injection [--postgres] [--sightings 100000] [--faults 300]
"""

from __future__ import annotations

import argparse
import asyncio
import math
import sys
import threading
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple, Sequence

from benchmarks.support.fake_node import WAIT_S, create_embedding, get_camera_origin_s
from benchmarks.support.fault_injector import FaultInjector, FileDamage, TcpProxy
from benchmarks.support.local_deployment import LocalDeployment, RestartableProcess, run_local_deployment
from benchmarks.support.processes import wait_until
from benchmarks.support.servers import run_postgresql
from benchmarks.support.stepped_clock import STEP_UNIT_S, SteppedClock
from benchmarks.support.tables import print_results_and_exit
from edge_reid.messaging.messages import pack_embedding

_QUEUE_CAMERA_RATE = 2.0  # sightings per second. The rest come from cameras in no queue, faster than people could walk
_RECOVERY_TIMEOUT_S = 60.0  # after which a missing sighting counts as lost
_BLIND_INTERVAL_TOLERANCE_S = 0.5
_CLOCK_RESYNC_S = 15.0  # after a step of the server's clock, for which its queues are blind
_ROW_PREFIX_BYTES = 160  # an outbox row starts at most this far before its embedding
_ROW_SUFFIX_BYTES = 80  # and ends at most this far after it


class FaultReport(NamedTuple):
    """The result of a run."""

    fault_counts: Counter[str]  # of the completed faults, by kind
    crash_count: int
    sighting_count: int  # recorded by the nodes
    lost_count: int  # recorded but not stored, although its row was intact
    destroyed_count: int  # recorded but not stored, because its row was damaged
    duplicate_count: int
    missed_count: int  # people who crossed while their node was down or paused
    unreported_count: int  # missed or destroyed, and outside every closed blind interval other than `clock`
    stranded_count: int  # blind intervals that are still open
    mistimed_count: int  # stored with a time from before a step of the server's clock, long after that step
    clock_error_range_s: float  # the most that clock errors could change a waiting time


class Schedule(NamedTuple):
    """Person N crosses a camera's line at monotonic time `origin_s` + N / `rate`."""

    origin_s: float
    rate: float


def run_fault_injection(
    sighting_count: int,
    fault_count: int,
    duration_s: float,
    queue_count: int,
    spare_camera_count: int,
    postgres_url: str | None = None,
) -> FaultReport:
    """Inject the faults over `duration_s`, wait for at least `sighting_count` sightings, and audit the database."""
    with ExitStack() as stack:
        deployment = stack.enter_context(run_local_deployment(queue_count, postgres_url, spare_camera_count))
        loop = asyncio.new_event_loop()
        threading.Thread(target=loop.run_forever, daemon=True).start()
        server_clock = SteppedClock(deployment.directory / "clock-offset")
        matchers = deployment.start_matchers(2 if postgres_url else 1, server_clock.command)

        spare_rate = (sighting_count / duration_s - 2 * queue_count * _QUEUE_CAMERA_RATE) / spare_camera_count
        origin_s = time.monotonic() - WAIT_S
        schedules: dict[str, Schedule] = {}

        def start_node(camera: str, config_path: Path) -> RestartableProcess:
            arguments = (config_path, schedules[camera].rate, origin_s)
            return deployment.start_process(sys.executable, "-m", "benchmarks.support.fake_node", *arguments)

        proxies = {}
        nodes = {}
        for camera in deployment.cameras:
            rate = spare_rate if camera.startswith("spare") else _QUEUE_CAMERA_RATE
            schedules[camera] = Schedule(get_camera_origin_s(camera, origin_s), rate)
            proxies[camera] = TcpProxy(loop, deployment.port)
            stack.callback(proxies[camera].close)
            config_path = deployment.get_camera_config_path(camera)
            _replace_broker_port(config_path, deployment.port, proxies[camera].port)
            nodes[camera] = start_node(camera, config_path)
        wait_until(lambda: all(node.stdout_lines for node in nodes.values()))

        injector = FaultInjector(deployment, nodes, proxies, matchers, server_clock, start_node)
        injector.inject_faults(fault_count, duration_s)
        recorded_people = _wait_for_sightings(nodes, sighting_count)
        _wait_for_backlogs(deployment)
        deadline = time.monotonic() + _RECOVERY_TIMEOUT_S
        while True:
            report = _audit_database(deployment, recorded_people, schedules, injector.file_damages, server_clock)
            is_complete = not (report.lost_count or report.unreported_count or report.stranded_count)
            if is_complete or time.monotonic() >= deadline:
                break
            time.sleep(1)
        crash_count = sum(map(_has_crashed, [*nodes.values(), *matchers]))
        return report._replace(fault_counts=Counter(injector.completed_faults), crash_count=crash_count)


def _replace_broker_port(config_path: Path, old_port: int, new_port: int) -> None:
    config_path.write_text(config_path.read_text().replace(f"port = {old_port}\n", f"port = {new_port}\n"))


def _wait_for_sightings(nodes: dict[str, RestartableProcess], sighting_count: int) -> dict[str, set[int]]:
    """Return the people that each node has recorded, once there are `sighting_count` in total or a node has exited."""
    recorded_people: dict[str, set[int]] = {}
    while sum(map(len, recorded_people.values())) < sighting_count:
        if any(node.process.poll() is not None for node in nodes.values()):
            break
        time.sleep(0.5)
        for camera, node in nodes.items():
            recorded_people[camera] = set(map(int, " ".join(node.stdout_lines.copy()).split()))
    return recorded_people


def _wait_for_backlogs(deployment: LocalDeployment) -> None:
    """Wait until every camera has stored a sighting from after this call, or until storing makes no progress."""
    started_at = time.monotonic()
    progressed_at = started_at
    previous_times_s: list[float] = []
    while time.monotonic() - progressed_at < _RECOVERY_TIMEOUT_S:
        rows = deployment.fetch_rows("SELECT max(monotonic_s) FROM sightings GROUP BY camera ORDER BY camera")
        times_s = [min(time_s, started_at) for (time_s,) in rows]
        if times_s == [started_at] * len(deployment.cameras):
            return
        if times_s != previous_times_s:
            previous_times_s = times_s
            progressed_at = time.monotonic()
        time.sleep(1)


def _has_crashed(daemon: RestartableProcess) -> bool:
    return daemon.process.poll() is not None or any("Traceback" in line for line in daemon.stderr_lines)


def _is_destroyed(camera: str, person: int, file_damages: Sequence[FileDamage]) -> bool:
    """Return whether a damaged file contained the person's row, and has no intact copy of it left."""
    embedding = pack_embedding(create_embedding(person))
    for damaged_camera, original_data, damaged_data in file_damages:
        if damaged_camera == camera:
            extents = []
            offset = -1
            while (offset := original_data.find(embedding, offset + 1)) >= 0:
                extents.append(slice(max(offset - _ROW_PREFIX_BYTES, 0), offset + len(embedding) + _ROW_SUFFIX_BYTES))
            if extents and all(original_data[extent] != damaged_data[extent] for extent in extents):
                return True
    return False


def _audit_database(
    deployment: LocalDeployment,
    recorded_people: dict[str, set[int]],
    schedules: dict[str, Schedule],
    file_damages: Sequence[FileDamage],
    server_clock: SteppedClock,
) -> FaultReport:
    """Compare the stored sightings with the recorded ones. The report's fault and crash counts are left empty.

    A sighting is identified by its time in the schedule, not by the key that the store itself relies on.
    """
    unix_offset_s = time.time() - time.monotonic()

    def to_monotonic_s(server_time_s: float) -> float:
        """Remove the server clock's offset too. A run is much shorter than STEP_UNIT_S."""
        return time.monotonic() + math.remainder(server_time_s - time.time(), STEP_UNIT_S)

    stored_counts: dict[str, Counter[int]] = defaultdict(Counter)
    clock_errors_s = [0.0]
    mistimed_count = 0
    for camera, monotonic_s, time_s in deployment.fetch_rows("SELECT camera, monotonic_s, time_s FROM sightings"):
        person = round((monotonic_s - schedules[camera].origin_s) * schedules[camera].rate)
        stored_counts[camera][person] += 1
        difference_s = time_s - monotonic_s - unix_offset_s
        server_offset_s = STEP_UNIT_S * round(difference_s / STEP_UNIT_S)
        clock_errors_s.append(difference_s - server_offset_s)
        mistimed_count += (
            monotonic_s > server_clock.ended_at_by_offset.get(server_offset_s, -math.inf) + _CLOCK_RESYNC_S
        )

    interval_rows = deployment.fetch_rows(
        "SELECT camera, began_s, ended_s FROM blind_intervals WHERE reason <> 'clock'"
    )
    intervals_by_camera = defaultdict(list)
    for camera, began_s, ended_s in interval_rows:
        if ended_s is not None:
            intervals_by_camera[camera].append((to_monotonic_s(began_s), to_monotonic_s(ended_s)))

    def is_in_blind_interval(camera: str, person: int) -> bool:
        crossed_at = schedules[camera].origin_s + person / schedules[camera].rate
        return any(
            began_at - _BLIND_INTERVAL_TOLERANCE_S <= crossed_at <= ended_at + _BLIND_INTERVAL_TOLERANCE_S
            for began_at, ended_at in intervals_by_camera[camera]
        )

    absent = [
        (camera, person)
        for camera, people in recorded_people.items()
        for person in range(min(people), max(people) + 1)
        if person not in stored_counts[camera]
    ]
    unstored = [(camera, person) for camera, person in absent if person in recorded_people[camera]]
    destroyed_count = sum(_is_destroyed(camera, person, file_damages) for camera, person in unstored)
    return FaultReport(
        fault_counts=Counter(),
        crash_count=0,
        sighting_count=sum(map(len, recorded_people.values())),
        lost_count=len(unstored) - destroyed_count,
        destroyed_count=destroyed_count,
        duplicate_count=sum(count - 1 for counts in stored_counts.values() for count in counts.values()),
        missed_count=len(absent) - len(unstored),
        unreported_count=sum(not is_in_blind_interval(camera, person) for camera, person in absent),
        stranded_count=sum(ended_s is None for *_, ended_s in interval_rows),
        mistimed_count=mistimed_count,
        clock_error_range_s=max(clock_errors_s) - min(clock_errors_s),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--postgres", action="store_true", help="use PostgreSQL and two matchers")
    parser.add_argument("--sightings", type=int, default=100_000)
    parser.add_argument("--faults", type=int, default=300)
    parser.add_argument("--seconds", type=int, default=200)
    parser.add_argument("--queues", type=int, default=3)
    parser.add_argument("--spares", type=int, default=6, help="cameras in no queue")
    options = parser.parse_args()
    with ExitStack() as stack:
        postgres_url = stack.enter_context(run_postgresql()) if options.postgres else None
        report = run_fault_injection(
            options.sightings, options.faults, options.seconds, options.queues, options.spares, postgres_url
        )
    print(", ".join(f"{name}: {count}" for name, count in report.fault_counts.most_common()))
    fault_count = sum(report.fault_counts.values())
    rows = [
        ("Sightings", report.sighting_count, f">= {options.sightings}", report.sighting_count >= options.sightings),
        ("Faults", fault_count, options.faults, fault_count == options.faults),
        ("Lost although intact", report.lost_count, 0, report.lost_count == 0),
        ("Duplicated", report.duplicate_count, 0, report.duplicate_count == 0),
        ("Stranded blind intervals", report.stranded_count, 0, report.stranded_count == 0),
        ("Timed by a superseded server clock", report.mistimed_count, 0, report.mistimed_count == 0),
        ("Crashes", report.crash_count, 0, report.crash_count == 0),
        (
            f"Outside a blind interval, of {report.missed_count} missed and {report.destroyed_count} destroyed",
            report.unreported_count,
            0,
            report.unreported_count == 0,
        ),
        (
            "Maximum clock error in a wait",
            f"{report.clock_error_range_s:.3f} s",
            "< 1 s",
            report.clock_error_range_s < 1,
        ),
    ]
    print_results_and_exit("Fault injection", ["", "Result", "Target"], rows)


if __name__ == "__main__":
    main()
