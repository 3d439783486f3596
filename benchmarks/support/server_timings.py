"""The server's rows of `benchmarks.overhead_by_interface`: each interface's time against its lower bound."""

from __future__ import annotations

import os
import shutil
import socket
import tempfile
import time
from contextlib import closing
from datetime import date, timedelta
from pathlib import Path
from statistics import median
from typing import Iterator, Sequence

import numpy as np

from benchmarks import mqtt_load
from benchmarks.baselines.pipeline_lower_bound import time_call
from benchmarks.support import queue_simulation
from benchmarks.support.history_database import format_queues_toml
from benchmarks.support.http_timing import open_http_connection, time_request
from benchmarks.support.processes import EDGE_REID_COMMAND, run_process, wait_until
from benchmarks.support.runner import time_command, time_imports
from benchmarks.support.servers import fetch_rows
from benchmarks.support.tables import Timing
from edge_reid import Matcher, Sighting
from edge_reid.demo.synthetic_history import build_daily_cache, write_synthetic_history
from edge_reid.operations.context import OperationsContext
from edge_reid.operations.queries.time_ranges import DAY_S
from edge_reid.utils.ports import find_free_port, is_port_listening
from edge_reid.utils.sampling import sample_evenly

_PEOPLE_PER_DAY = 1500
_SERVER_LIBRARIES = ("typer", "sqlalchemy", "alembic.command")
_REPEAT_COUNT = 3
_MATCHER_SEED = 500
_MATCHER_WARM_UP_S = 200
_MATCHER_TIMED_S = 500
_MQTT_DURATION_S = 10
_MAX_SAMPLE_DAYS = 80
_VERDICT_STATUSES = (0, 3, 4)


def measure_startup_s(command_name: str, config_path: Path) -> float:
    """Return the seconds from launching a daemon until it notifies systemd that it is ready."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify_socket, tempfile.TemporaryDirectory() as directory:
        socket_path = f"{directory}/notify"
        notify_socket.bind(socket_path)
        notify_socket.settimeout(60)
        command = [*EDGE_REID_COMMAND, command_name, "--config", config_path]
        started_at = time.perf_counter()
        with run_process(command, Path(directory, "log"), env={**os.environ, "NOTIFY_SOCKET": socket_path}):
            while b"READY=1" not in notify_socket.recv(4096):
                pass
            return time.perf_counter() - started_at


def time_fleet_commands(directory: Path) -> Iterator[Timing]:
    """Time the matcher's start-up and the administrative commands, against importing their libraries."""
    lower_bound = time_imports(*_SERVER_LIBRARIES, "cryptography.x509")
    config_path = directory / "matcher.toml"
    config_path.write_text(f"dashboard.enabled = false\nembedded_port = {find_free_port()}\n" + format_queues_toml(1))
    yield Timing("`matcher`, until it is ready", measure_startup_s("matcher", config_path), *lower_bound)

    config_path.write_text("dashboard.enabled = false\n")
    csv_path = directory / "cameras.csv"
    csv_rows = [f"{role}{index},q{index},{role},zed:" for index in range(100) for role in ("entrance", "exit")]
    csv_path.write_text("\n".join(["camera,queue,role,source", *csv_rows]))
    arguments_by_name: dict[str, list[object]] = {
        "`enrol`, one camera": ["enrol", "a", "--source", "zed:", "--host", "127.0.0.1"],
        "`enrol`, 200 cameras": ["enrol", "--csv", csv_path],
        "`camera`, listing 201": ["camera"],
        "`revoke`": ["revoke", "a"],
        "`token`": ["token", "t"],
        "`login`": ["login", "someone"],
        "`access`": ["access"],
    }
    for name, arguments in arguments_by_name.items():
        yield Timing(name, _time_cli(config_path, *arguments, stdin_text=2 * "a long pass phrase\n"), *lower_bound)


def time_matcher(_: Path) -> Iterator[Timing]:
    """Time `Matcher` per sighting through the Python API, for a short and a long queue."""
    for queue_length in 10, 10_000:
        yield _time_matcher_at_length(queue_length)


def time_mqtt(_: Path) -> Iterator[Timing]:
    """Time the acknowledgement of sightings that simulated nodes send to a real matcher, through Mosquitto and TLS."""
    for node_count, rate_per_s in (2, 10), (200, 2000):
        name = f"MQTT, {node_count} nodes sending {rate_per_s:,} a second: until acknowledged"
        elapsed_s = mqtt_load.measure_ingest(node_count, rate_per_s, _MQTT_DURATION_S, None).p50_s
        lower_bound_s = mqtt_load.measure_minimal_ingest(node_count, rate_per_s, _MQTT_DURATION_S)
        yield Timing(name, elapsed_s, lower_bound_s, "The broker, paho and SQLite's commit")


def time_history(input_directory: Path) -> Iterator[Timing]:
    """Time the HTTP endpoints and the commands that read a day and a year of one queue's history."""
    imports_s, _ = time_imports(*_SERVER_LIBRARIES)
    for label, day_count in ("a day", 1), ("a year", 365):
        cached_config_path = _build_cached_database(input_directory, day_count)
        first_day = date.today() - timedelta(day_count)
        last_day = date.today() - timedelta(1)
        with tempfile.TemporaryDirectory() as directory:
            port = find_free_port()
            database_path = Path(shutil.copy(cached_config_path.with_suffix(".db"), directory))
            config_path = Path(directory, cached_config_path.name)
            config_path.write_text(f"dashboard.port = {port}\n" + cached_config_path.read_text())
            read_all_s = _time_query(database_path, "SELECT * FROM journeys")
            read_page_s = _time_query(database_path, "SELECT * FROM journeys LIMIT 1000")
            range_query = f"from={first_day}&to={last_day}"
            yield from _time_endpoints(label, config_path, port, range_query, read_all_s, read_page_s)

            report_path = config_path.with_name("report.html")
            report_s = _time_cli(config_path, "report", first_day, "--to", last_day, "--out", report_path)
            yield Timing(f"`report`, {label}", report_s, imports_s + read_all_s, "Imports, and reading the journeys")
            yield _time_validation(config_path, database_path, day_count, imports_s)
            yield from _time_backup_and_restore(label, config_path, database_path, imports_s)


def _time_matcher_at_length(queue_length: int) -> Timing:
    """Simulate one arrival a second, and time the matcher once `queue_length` people are waiting."""
    timed_from_s = queue_length + _MATCHER_WARM_UP_S
    person_count = timed_from_s + _MATCHER_TIMED_S
    entered_s = np.arange(person_count, dtype=float)
    left_s = entered_s + queue_length + 5 + np.random.default_rng(0).uniform(-5, 5, person_count)
    visits = queue_simulation.Visits(entered_s, left_s, np.zeros(person_count, bool))
    embeddings = queue_simulation.generate_embeddings(_MATCHER_SEED, person_count)
    sightings = queue_simulation.observe_visits(visits, embeddings, _MATCHER_SEED).sightings
    timed_sightings = [sighting for sighting in sightings if timed_from_s <= sighting.time_s < person_count]
    matcher = Matcher()

    def add_sightings(batch: Sequence[Sighting]) -> None:
        for sighting in batch:
            matcher.add(sighting)
            matcher.advance(sighting.time_s)

    add_sightings([sighting for sighting in sightings if sighting.time_s < timed_from_s])
    cpu_s = time_call(lambda: add_sightings(timed_sightings))["cpu"]
    return Timing(
        f"`Matcher` with {queue_length:,} waiting, CPU a sighting",
        cpu_s / len(timed_sightings),
        _MATCHER_TIMED_S / len(timed_sightings),
        "Real time, at 60 people a minute",
    )


def _build_cached_database(input_directory: Path, day_count: int) -> Path:
    """Return the configuration of a database with one queue's history up to midnight, building it once a day."""
    config_path = input_directory / f"{date.today()}-{day_count}-days.toml"
    if not config_path.exists():
        config_path.write_text(f'database = "{config_path.stem}.db"\ntime_zone = "UTC"\n' + format_queues_toml(1))
        with closing(OperationsContext(config_path)) as context:
            end_s = time.time() // DAY_S * DAY_S
            span_s = (end_s - day_count * DAY_S, end_s)
            write_synthetic_history(context.engine, context.queues, context.zone, span_s, _PEOPLE_PER_DAY)
            build_daily_cache(context)
    return config_path


def _time_endpoints(
    label: str, config_path: Path, port: int, range_query: str, read_all_s: float, read_page_s: float
) -> Iterator[Timing]:
    endpoints = [
        ("history", "/api/v1/queues/q0/history", read_all_s),
        ("report", "/report", read_all_s),
        ("1,000 journeys", "/api/v1/queues/q0/journeys", read_page_s),
        ("all journeys as CSV", "/api/v1/journeys.csv", read_all_s),
    ]
    with run_process([*EDGE_REID_COMMAND, "dashboard", "--config", config_path], config_path.with_name("log")):
        wait_until(lambda: is_port_listening(port))
        with open_http_connection(port) as connection:
            for name, path, lower_bound_s in endpoints:
                elapsed_s = median(time_request(connection, f"{path}?{range_query}") for _ in range(_REPEAT_COUNT))
                yield Timing(f"HTTP, {label}: {name}", elapsed_s, lower_bound_s, "Reading the journeys")


def _time_validation(config_path: Path, database_path: Path, day_count: int, imports_s: float) -> Timing:
    """Time `validate` on 60 of each day's journeys, over at most _MAX_SAMPLE_DAYS."""
    sample_day_count = min(day_count, _MAX_SAMPLE_DAYS)
    query = f"SELECT entered_s, left_s FROM journeys WHERE left_s > {(time.time() // DAY_S - sample_day_count) * DAY_S}"
    rows = sample_evenly(fetch_rows(database_path, query), 60 * sample_day_count)
    sample_path = config_path.with_name("timings.csv")
    sample_path.write_text("entered,left\n" + "".join(f"{entered_s:.0f},{left_s:.0f}\n" for entered_s, left_s in rows))
    options = "--config", config_path, "--out", sample_path.with_suffix(".html")
    elapsed_s = time_command(*EDGE_REID_COMMAND, "validate", sample_path, *options, statuses=_VERDICT_STATUSES)
    lower_bound_s = imports_s + _time_query(database_path, query)
    return Timing(f"`validate`, {len(rows):,} timings", elapsed_s, lower_bound_s, "Imports, and reading the journeys")


def _time_backup_and_restore(label: str, config_path: Path, database_path: Path, imports_s: float) -> Iterator[Timing]:
    copy_statement = f"VACUUM INTO '{config_path.with_name('copy.db')}'"
    copy_s = time_call(lambda: fetch_rows(database_path, copy_statement))["wall"]
    lower_bound = (imports_s + copy_s, "Imports, and SQLite's own copy")
    backup_path = config_path.with_name("backup.db")
    yield Timing(f"`backup`, {label}", _time_cli(config_path, "backup", backup_path), *lower_bound)
    config_path.write_text(config_path.read_text().replace(database_path.name, "restored.db"))
    yield Timing(f"`restore`, {label}", _time_cli(config_path, "restore", backup_path), *lower_bound)


def _time_query(database_path: Path, query: str) -> float:
    return median(time_call(lambda: fetch_rows(database_path, query))["wall"] for _ in range(_REPEAT_COUNT))


def _time_cli(config_path: Path, *arguments: object, stdin_text: str = "") -> float:
    return time_command(*EDGE_REID_COMMAND, *arguments, "--config", config_path, run_count=1, stdin_text=stdin_text)
