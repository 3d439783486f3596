"""Load tests of real matchers, with simulated nodes that each have their own TLS connection to Mosquitto.

    python -m benchmarks.mqtt_load store|flood|match [--postgres] [--matchers N] [--nodes N] [--rate N] [--seconds S]

store  Measures the latency from publish to acknowledgement, with matching held back.
flood  The same, while one more camera sends sightings, junk and oversized messages as fast as it can.
match  Raises the rate, by accelerating the cameras' time, until journeys are stored too late.
"""

from __future__ import annotations

import argparse
import heapq
import math
import multiprocessing
import sys
import time
from collections import deque
from contextlib import ExitStack, closing, suppress
from typing import NamedTuple

import numpy as np
import psutil

from benchmarks.support import queue_simulation
from benchmarks.support.local_deployment import LocalDeployment, run_local_deployment
from benchmarks.support.processes import wait_until
from benchmarks.support.servers import run_postgresql
from benchmarks.support.simulated_nodes import BOOT, MinimalMqttClient, SimulatedNodes
from benchmarks.support.tables import print_results_and_exit, print_table
from edge_reid.matching.queue_statistics import DECISION_LAG_S
from edge_reid.messaging.messages import MAX_MESSAGE_BYTES, SightingMessage, encode_message, pack_embedding

_EMBEDDING = pack_embedding(np.random.default_rng(0).normal(size=256))
_MAX_WAKEUPS_PER_S = 500  # more would take a core from the matcher
_DRAIN_TIMEOUT_S = 30
_UNACKNOWLEDGED_LATENCY_S = 1e9
_HEARTBEATS_PER_HEALTH_REPORT = 5
_MAX_JOURNEY_DELAY_S = 5.0
_MATCHER_STEP_S = 20.0
_JOURNEY_POLL_INTERVAL_S = 0.5


class IngestResult(NamedTuple):
    """Counts, the latency from publish to acknowledgement, and the matcher's CPU use."""

    sent_count: int
    stored_count: int
    p50_s: float
    p99_s: float
    max_s: float
    cpu_cores: float
    ban_count: int


class MatchResult(NamedTuple):
    """The real time from a journey being final to its being stored, at one rate of sightings per second."""

    rate: int
    p50_delay_s: float
    p99_delay_s: float
    sample_count: int


class _ScheduledSighting(NamedTuple):
    time_s: float
    queue_index: int
    sequence: int
    role: str  # "entrance" or "exit"


def measure_ingest(
    node_count: int, rate: float, duration_s: float, postgres_url: str | None, flood: bool = False
) -> IngestResult:
    """Send `rate` sightings a second to one matcher. With `flood`, a camera in an extra queue floods it meanwhile."""
    queue_count = node_count // 2 + (1 if flood else 0)
    with ExitStack() as stack:
        deployment = stack.enter_context(run_local_deployment(queue_count, postgres_url))
        [matcher] = deployment.start_matchers(1)
        nodes = stack.enter_context(closing(SimulatedNodes(deployment, deployment.cameras[:node_count])))
        flooding_camera = deployment.cameras[-1] if flood else ""
        if flood:
            fork_context = multiprocessing.get_context("fork")
            flooding_process = fork_context.Process(target=_flood_broker, args=(deployment, flooding_camera))
            flooding_process.start()
            stack.callback(flooding_process.kill)

        started_at = time.monotonic()
        initial_cpu_s = _read_cpu_time_s(matcher.process.pid)
        p50_s, p99_s, max_s = _measure_latencies_s(nodes, rate, duration_s)
        cpu_cores = (_read_cpu_time_s(matcher.process.pid) - initial_cpu_s) / (time.monotonic() - started_at)
        [(stored_count,)] = deployment.fetch_rows(f"SELECT count(*) FROM sightings WHERE camera <> '{flooding_camera}'")
        ban_count = dict(deployment.fetch_rows("SELECT reason, count FROM refusals")).get("flood", 0)
        return IngestResult(round(rate * duration_s), stored_count, p50_s, p99_s, max_s, cpu_cores, ban_count)


def measure_minimal_ingest(node_count: int, rate: float, duration_s: float) -> float:
    """Return the median latency in seconds with the minimal_ingest baseline instead of a matcher."""
    with run_local_deployment(node_count // 2) as deployment:
        command = [sys.executable, "-m", "benchmarks.baselines.minimal_ingest", deployment.config_path]
        baseline = deployment.start_process(*command)
        wait_until(lambda: baseline.stdout_lines)
        with closing(SimulatedNodes(deployment, deployment.cameras)) as nodes:
            return _measure_latencies_s(nodes, rate, duration_s)[0]


def measure_matching(
    matcher_count: int, queue_count: int, rates: list[int], step_duration_s: float, postgres_url: str | None
) -> list[MatchResult]:
    """Send sightings at each of `rates` for `step_duration_s`, until journeys are stored too late."""
    person_count = int(sum(rates) * step_duration_s / queue_count / 1.8) + 200
    traffic = _SimulatedTraffic(queue_count, person_count)
    with run_local_deployment(queue_count, postgres_url) as deployment:
        deployment.start_matchers(matcher_count)
        with closing(SimulatedNodes(deployment, deployment.cameras)) as nodes:
            ramp = _RateRamp(deployment, nodes, traffic)
            results = []
            for rate in rates:
                results.append(ramp.run_step(rate, step_duration_s))
                if results[-1].p99_delay_s > _MAX_JOURNEY_DELAY_S:
                    break
            return results


class _SimulatedTraffic:
    """One simulated queue, replayed for every queue with a different time offset."""

    def __init__(self, queue_count: int, person_count: int) -> None:
        rng = np.random.default_rng(0)
        arrival_times_s = queue_simulation.generate_arrival_times(rng, person_count, 5, 30)
        visits = queue_simulation.simulate_fifo_service(rng, arrival_times_s, 4, 20)
        observed = queue_simulation.observe_visits(visits, queue_simulation.generate_embeddings(0, person_count), 0)
        sightings = [sighting for sighting in observed.sightings if sighting.time_s < visits.entered_s[-1]]
        self.real_time_rate = queue_count * len(sightings) / sightings[-1].time_s
        self._embeddings = {sighting.id: pack_embedding(sighting.embedding) for sighting in sightings}
        schedules = [
            [
                _ScheduledSighting(sighting.time_s + queue_index * 7.3 % 60, queue_index, sighting.id, sighting.camera)
                for sighting in sightings
            ]
            for queue_index in range(queue_count)
        ]
        self._schedule = deque(heapq.merge(*schedules))

    def pop_until(self, time_s: float) -> list[SightingMessage]:
        """Remove and return the sightings up to simulated time `time_s`."""
        messages = []
        while self._schedule and self._schedule[0].time_s <= time_s:
            entry = self._schedule.popleft()
            camera = f"{entry.role}{entry.queue_index}"
            messages.append(_make_message(camera, entry.sequence, entry.time_s, self._embeddings[entry.sequence]))
        return messages


class _RateRamp:
    """Replays traffic at increasing speeds, and samples the delay until journeys are stored."""

    def __init__(self, deployment: LocalDeployment, nodes: SimulatedNodes, traffic: _SimulatedTraffic) -> None:
        self._deployment = deployment
        self._nodes = nodes
        self._traffic = traffic
        self._step_boundaries = [(0.0, time.monotonic())]  # simulated time and monotonic time
        self._latest_journeys: set[tuple] = set()

    def run_step(self, rate: int, duration_s: float) -> MatchResult:
        """Send `rate` sightings a second for `duration_s`, with one heartbeat a second from each camera."""
        start_s, started_at = self._step_boundaries[-1]
        cameras = self._nodes.cameras
        delays_s = [0.0]  # so that a step without journeys has percentiles
        heartbeat_count = 0
        polled_at = 0.0
        time_s = start_s
        while (now := time.monotonic()) < started_at + duration_s:
            time_s = start_s + (now - started_at) * rate / self._traffic.real_time_rate
            for sighting in self._traffic.pop_until(time_s):
                self._nodes.send_sighting(sighting, now)
            while heartbeat_count < (now - started_at) * len(cameras):
                self._nodes.send_heartbeat(cameras[heartbeat_count % len(cameras)], time_s)
                heartbeat_count += 1
            if now - polled_at > _JOURNEY_POLL_INTERVAL_S:
                polled_at = now
                delays_s += self._sample_delays_s(time_s, now)
            self._nodes.receive_acknowledgements(0)
            time.sleep(0.005)
        self._step_boundaries.append((time_s, now))
        p50_delay_s, p99_delay_s = np.percentile(delays_s, [50, 99]).round(1).tolist()
        return MatchResult(rate, p50_delay_s, p99_delay_s, len(delays_s) - 1)

    def _sample_delays_s(self, time_s: float, now: float) -> list[float]:
        """Return the delay of each queue's latest journey, if it is new since the previous call."""
        simulated_times_s, monotonic_times = np.array([*self._step_boundaries, (time_s, now)]).T
        since_s = np.interp(now - 4 * _MAX_JOURNEY_DELAY_S, monotonic_times, simulated_times_s) - 2 * DECISION_LAG_S
        query = f"SELECT queue, max(left_s) FROM journeys WHERE left_s > {since_s} GROUP BY queue"
        latest_journeys = set(self._deployment.fetch_rows(query))
        delays_s = []
        for _, left_s in latest_journeys - self._latest_journeys:
            final_s = (math.floor((left_s + DECISION_LAG_S) / _MATCHER_STEP_S) + 1) * _MATCHER_STEP_S
            delays_s.append(time.monotonic() - float(np.interp(final_s, simulated_times_s, monotonic_times)))
        self._latest_journeys = latest_journeys
        return delays_s


def _make_message(camera: str, sequence: int, time_s: float, embedding: bytes = _EMBEDDING) -> SightingMessage:
    return SightingMessage(camera, BOOT, sequence, 0, time_s, "in", "s", embedding)


def _read_cpu_time_s(pid: int) -> float:
    cpu_times = psutil.Process(pid).cpu_times()
    return cpu_times.user + cpu_times.system


def _flood_broker(deployment: LocalDeployment, camera: str) -> None:
    sighting = encode_message(_make_message(camera, 0, time.time()))
    bursts = [(sighting, 50), (b"\1junk", 500), (b"\1" * MAX_MESSAGE_BYTES, 2)]
    while True:
        with suppress(OSError):
            client = MinimalMqttClient(deployment, camera)
            for payload, repeat_count in bursts:
                packets = client.encode_publish(payload) * repeat_count
                for _ in range(200):
                    client.socket.sendall(packets)
            client.publish(b"\1" * 1_000_000)  # the broker disconnects the client for this


def _measure_latencies_s(nodes: SimulatedNodes, rate: float, duration_s: float) -> list[float]:
    """Send sightings from random nodes, and return the median, p99 and maximum latency of their acknowledgements."""
    node_count = len(nodes.cameras)
    total_count = round(rate * duration_s)
    sender_indices = np.random.default_rng(0).integers(node_count, size=total_count)
    sent_count = 0
    heartbeat_count = 0
    started_at = time.monotonic()
    start_s = time.time()
    while len(nodes.latencies_s) < total_count:
        elapsed_s = time.monotonic() - started_at
        if elapsed_s >= duration_s + _DRAIN_TIMEOUT_S:
            break
        while sent_count < min(elapsed_s * rate, total_count):
            offset_s = sent_count / rate
            sighting = _make_message(nodes.cameras[sender_indices[sent_count]], sent_count, start_s + offset_s)
            nodes.send_sighting(sighting, started_at + offset_s)
            sent_count += 1
        while heartbeat_count < elapsed_s * node_count:
            round_index, node_index = divmod(heartbeat_count, node_count)
            watermark_s = start_s + round_index * 1e-6  # barely advances, so that nothing can be matched
            with_health_report = (round_index + node_index) % _HEARTBEATS_PER_HEALTH_REPORT == 0
            nodes.send_heartbeat(nodes.cameras[node_index], watermark_s, with_health_report)
            heartbeat_count += 1
        if rate > _MAX_WAKEUPS_PER_S:
            time.sleep(1 / _MAX_WAKEUPS_PER_S)
        next_send_at = started_at + min(sent_count / rate, heartbeat_count / node_count)
        nodes.receive_acknowledgements(next_send_at - time.monotonic() if sent_count < total_count else 0.01)
    unacknowledged_latencies_s = [_UNACKNOWLEDGED_LATENCY_S] * (total_count - len(nodes.latencies_s))
    return np.percentile(nodes.latencies_s + unacknowledged_latencies_s, [50, 99, 100]).tolist()


def _report_matching(options: argparse.Namespace, postgres_url: str | None) -> None:
    rates = list(range(options.rate or 500, 2001, 150))
    queue_count = (options.nodes or 200) // 2
    results = measure_matching(options.matchers or 1, queue_count, rates, options.seconds or 10, postgres_url)
    rows = [result for result in results if result.sample_count]  # nobody has left during the first steps
    print_table("Matching", ["Sightings a second", "Median delay, s", "p99 delay, s", "Journeys sampled"], rows)


def _report_ingest(options: argparse.Namespace, postgres_url: str | None) -> None:
    flood = options.scenario == "flood"
    node_count = options.nodes or (100 if flood else 1000)
    rate = options.rate or (200 if flood else 2000)
    result = measure_ingest(node_count, rate, options.seconds or 30, postgres_url, flood)
    latencies = f"{result.p50_s:.2f}, {result.p99_s:.2f}, {result.max_s:.2f} s"
    rows = [
        ("Stored", result.stored_count, result.sent_count, result.stored_count == result.sent_count),
        ("Publish to acknowledgement: median, p99, maximum", latencies, "p99 < 1 s", result.p99_s < 1),
        ("The matcher's CPU", f"{result.cpu_cores:.2f} cores", "", True),
        ("Rate-limit bans", result.ban_count, "some" if flood else 0, bool(result.ban_count) == flood),
    ]
    print_results_and_exit(f"{node_count} nodes, {rate} sightings a second", ["", "Result", "Target"], rows)


def main() -> None:
    """Run the scenario that is named on the command line."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scenario", choices=["store", "flood", "match"])
    parser.add_argument("--postgres", action="store_true")
    for name in "matchers", "nodes", "rate", "seconds":
        parser.add_argument(f"--{name}", type=int)
    options = parser.parse_args()
    with ExitStack() as stack:
        postgres_url = stack.enter_context(run_postgresql()) if options.postgres else None
        if options.scenario == "match":
            _report_matching(options, postgres_url)
        else:
            _report_ingest(options, postgres_url)


if __name__ == "__main__":
    main()
