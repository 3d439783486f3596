"""Measures the matcher's accuracy and CPU time, and compares each figure with its target.

python -m benchmarks.matching [queues] [varied] [day] [cost] [--cuhk03 DIR] [--seed N]

`queues` needs the shared queue files and CUHK03's `labeled` directory. The other parts are fully simulated.
"""

from __future__ import annotations

import argparse
import csv
import itertools
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from benchmarks.baselines.matchers import match_fifo, match_hungarian, match_nearest_neighbour
from benchmarks.support import pets_data, queue_simulation
from benchmarks.support.matcher_replay import compute_prediction_error, replay_sightings, score_figures
from benchmarks.support.queue_simulation import ObservedQueue, TrueJourney, Visits
from benchmarks.support.scoring import score_journeys
from edge_reid import Matcher, Sighting
from edge_reid.engines.selection import choose_runtime
from edge_reid.matching.measurement_recorder import OfflineMatcher
from edge_reid.messaging import messages
from edge_reid.models.embedder import Embedder
from edge_reid.pipeline.replay.runner import ReplayRunner
from edge_reid.pipeline.replay.sightings_csv import read_sightings_csv

if TYPE_CHECKING:
    from edge_reid.central.ingest import ReceivedMessage

_SEED_COUNT = 3
_SERVER_WARM_UP_S = 900
_SERVER_TIMED_S = 120
_SERVER_BATCH_SIZE = 10


class QueueTargets(NamedTuple):
    """The targets for one of the shared queues. None means that there is no target."""

    min_f1: float
    max_median_error_s: float
    min_confident_fraction: float | None
    max_prediction_error: float | None


QUEUE_TARGETS = {
    "steady": QueueTargets(0.94, 15, 0.5, 0.15),
    "surge": QueueTargets(0.94, 25, 0.5, 0.25),
    "lanes": QueueTargets(0.90, 45, 0.5, None),
    "hall": QueueTargets(0.75, 55, None, None),
}


def print_result(name: str, value: float, minimum: float | None = None, maximum: float | None = None) -> None:
    """Print one figure and, if it has bounds, whether it meets them."""
    bounds = [f"{operator} {bound:g}" for operator, bound in ((">=", minimum), ("<=", maximum)) if bound is not None]
    is_met = (minimum is None or value >= minimum) and (maximum is None or value <= maximum)
    verdict = "met" if is_met else "NOT MET"
    target = f"{' and '.join(bounds)}: {verdict}" if bounds else ""
    print(f"  {name:<50}{value:9.3f}  {target}", flush=True)


def benchmark_shared_queues(options: argparse.Namespace) -> None:
    """Score the matcher and the baselines on CUHK03's crops with simulated times."""
    if not options.cuhk03:
        print("queues: skipped, because it needs --cuhk03")
        return
    with closing(Embedder(choose_runtime("auto"))) as embedder:
        for name, targets in QUEUE_TARGETS.items():
            queue = _load_shared_queue(name, options.cuhk03, embedder)
            journeys, history = replay_sightings(queue.sightings, 60)
            scores = score_journeys(queue.truth, journeys)
            prediction_error = compute_prediction_error(queue.visits, history)
            print(name)
            print_result("F1, as `match` gives it", _score_offline(queue)["f1"], targets.min_f1)
            print_result("F1, live", scores["f1"], targets.min_f1)
            print_result(
                "error of the five-minute median, s", scores["median_error_s"], None, targets.max_median_error_s
            )
            print_result(
                "fraction with confidence >= 0.9", scores["confident_fraction"], targets.min_confident_fraction
            )
            print_result("precision of those journeys", scores["confident_precision"], 0.9)
            print_result("error of the prediction", prediction_error, maximum=targets.max_prediction_error)
            for baseline in match_nearest_neighbour, match_hungarian, match_fifo:
                scores = score_journeys(queue.truth, baseline(queue.sightings))
                print(f"  {baseline.__name__}: F1 {scores['f1']:.2f}, {scores['median_error_s']:.0f} s")


def _score_offline(queue: ObservedQueue) -> dict[str, float]:
    matcher = OfflineMatcher()
    for sighting in queue.sightings:
        matcher.add(sighting)
    return score_journeys(queue.truth, matcher.finish())


def _load_shared_queue(name: str, image_directory: Path, embedder: Embedder) -> ObservedQueue:
    queue_directory = pets_data.SHARED_DIRECTORY / "queues"
    rows = read_sightings_csv(queue_directory / f"{name}.csv")
    ids_by_name = {row.name: sighting_id for sighting_id, row in enumerate(rows)}
    with (queue_directory / f"{name}-truth.csv").open() as file:
        _header, *truth_rows = csv.reader(file)
    truth = [
        TrueJourney(ids_by_name[entrance_name], ids_by_name[exit_name], float(entered), float(left))
        for entrance_name, exit_name, entered, left in truth_rows
    ]
    visits = Visits(
        entered_s=np.array([journey.entered_s for journey in truth]),
        left_s=np.array([journey.left_s for journey in truth]),
        abandoned=np.zeros(len(truth), bool),
    )
    return ObservedQueue(list(ReplayRunner(rows, image_directory, embedder).iter_sightings()), truth, visits)


def benchmark_queue_kinds(options: argparse.Namespace) -> None:
    """Score the matcher and the Hungarian baseline on each kind of simulated queue."""
    print("means of three seeds: F1 (minimum), median's error, confident fraction, its precision; Hungarian F1")
    for kind in queue_simulation.QUEUE_KINDS:
        _print_queue_kind(kind, kind, options.seed)
    _print_queue_kind("steady, two thirds uniformed, heights", "steady", options.seed, 2 / 3, height_sd_m=0.02)


def _print_queue_kind(
    label: str, kind: str, first_seed: int, uniformed_fraction: float = 0, height_sd_m: float | None = None
) -> None:
    runs = []
    for seed in range(first_seed, first_seed + _SEED_COUNT):
        visits = queue_simulation.simulate_queue(kind, seed)
        embeddings = queue_simulation.generate_embeddings(seed, 800, uniformed_fraction=uniformed_fraction)
        queue = queue_simulation.observe_visits(visits, embeddings, seed, height_sd_m)
        journeys, _ = replay_sightings(queue.sightings, 3600)
        hungarian_f1 = score_journeys(queue.truth, match_hungarian(queue.sightings))["f1"]
        runs.append({**score_journeys(queue.truth, journeys), "hungarian_f1": hungarian_f1})
    means = _average_scores(runs)
    min_f1 = min(scores["f1"] for scores in runs)
    print(
        f"  {label:<40}{means['f1']:.2f} ({min_f1:.2f}) {means['median_error_s']:5.0f} s  "
        f"{means['confident_fraction']:.2f}  {means['confident_precision']:.2f};  {means['hungarian_f1']:.2f}",
        flush=True,
    )


def benchmark_daily_figures(options: argparse.Namespace) -> None:
    """Score the live figures over simulated days."""
    runs = []
    for seed in range(options.seed, options.seed + _SEED_COUNT):
        queue = _observe_visits(queue_simulation.simulate_days(seed), seed)
        _, history = replay_sightings(queue.sightings)
        runs.append(score_figures(queue.visits, history))
    means = _average_scores(runs)
    print("24 hours, means of three seeds")
    print_result("error of the fraction under target", means["under_target_error"], maximum=0.03)
    print_result("error of p90", means["p90_error"], maximum=0.1)
    print_result("error of people waiting", means["waiting_error"], maximum=0.1)
    print_result("coverage of the median's interval", means["median_coverage"], 0.85, 0.95)
    print_result("coverage of p90's interval", means["p90_coverage"], 0.85, 0.95)
    print_result("fraction of busy time with waits available", means["availability"])


def benchmark_cpu_time(options: argparse.Namespace) -> None:
    """Measure the CPU time per sighting, for long queues and over days, and the load of a server."""
    seed = options.seed
    print("CPU time")
    for queue_length in 200, 2000:
        visits = queue_simulation.simulate_long_queue(seed, queue_length, 3 * queue_length + 1000)
        sightings = [
            sighting for sighting in _observe_visits(visits, seed).sightings if sighting.time_s < visits.entered_s[-1]
        ]
        warm_up_count = len(sightings) // 2
        matcher = Matcher()
        _measure_ms_per_sighting(matcher, sightings[:warm_up_count])
        duration_ms = _measure_ms_per_sighting(matcher, sightings[warm_up_count:])
        print_result(f"ms per sighting with {queue_length} waiting", duration_ms, maximum=10)
    sightings = _observe_visits(queue_simulation.simulate_days(seed, 3), seed).sightings
    matcher = Matcher()
    for day, day_sightings in itertools.groupby(sightings, lambda sighting: int(sighting.time_s // 86400) + 1):
        print_result(f"ms per sighting on day {day}", _measure_ms_per_sighting(matcher, list(day_sightings)))
    print_result("fraction of a core for a server with 100 queues", _measure_server_load(seed, 100), maximum=1)


def _average_scores(runs: list[dict[str, float]]) -> dict[str, float]:
    return {key: float(np.mean([scores[key] for scores in runs])) for key in runs[0]}


def _observe_visits(visits: Visits, seed: int) -> ObservedQueue:
    return queue_simulation.observe_visits(visits, queue_simulation.generate_embeddings(seed, len(visits.left_s)), seed)


def _measure_ms_per_sighting(matcher: Matcher, sightings: list[Sighting]) -> float:
    start_s = time.process_time()
    for sighting in sightings:
        matcher.add(sighting)
        matcher.advance(sighting.time_s)
    return 1000 * (time.process_time() - start_s) / len(sightings)


def _measure_server_load(seed: int, queue_count: int) -> float:
    """Return the CPU fraction for busy queues, with one heartbeat per camera per second, SQLite and no broker."""
    from edge_reid.central.db.store import Store
    from edge_reid.central.ingest import MessageIngestor
    from edge_reid.central.settings import QueueSettings

    rng = np.random.default_rng(seed)
    entered_s = queue_simulation.generate_arrival_times(rng, 300, 7, initial_count=60)
    sightings = _observe_visits(queue_simulation.simulate_fifo_service(rng, entered_s, 4, 30), seed).sightings
    queues = {f"q{index}": QueueSettings([f"entrance{index}"], [f"exit{index}"]) for index in range(queue_count)}
    with tempfile.TemporaryDirectory() as directory, closing(Store(Path(directory) / "server.db")) as store:
        ingestor = MessageIngestor(store)
        ingestor.set_queues(queues, _SERVER_WARM_UP_S)
        ingestor.process_batch(_make_messages(sightings, queue_count, 0, _SERVER_WARM_UP_S), _SERVER_WARM_UP_S)
        ingestor.advance_queues(_SERVER_WARM_UP_S)
        messages_by_second = {
            now_s: _make_messages(sightings, queue_count, now_s - 1, now_s)
            for now_s in range(_SERVER_WARM_UP_S + 1, _SERVER_WARM_UP_S + _SERVER_TIMED_S + 1)
        }
        start_s = time.process_time()
        for now_s, received in messages_by_second.items():
            for offset in range(0, len(received), _SERVER_BATCH_SIZE):
                ingestor.process_batch(received[offset : offset + _SERVER_BATCH_SIZE], now_s)
            ingestor.advance_queues(now_s)
            store.truncate_wal()
        return (time.process_time() - start_s) / _SERVER_TIMED_S


def _make_messages(sightings: list[Sighting], queue_count: int, start_s: int, end_s: int) -> list[ReceivedMessage]:
    """Return every queue's copy of the sightings in [start_s, end_s), and then a heartbeat from each camera."""
    from edge_reid.central.ingest import ReceivedMessage

    sighting_messages = [
        messages.SightingMessage(
            f"{sighting.camera}{index}",
            "b",
            sighting.id,
            0,
            sighting.time_s,
            "in",
            "s",
            messages.pack_embedding(sighting.embedding),
        )
        for sighting in sightings
        if start_s <= sighting.time_s < end_s
        for index in range(queue_count)
    ]
    heartbeats = [
        messages.Heartbeat(f"{camera}{index}", "b", end_s, False)
        for camera in ("entrance", "exit")
        for index in range(queue_count)
    ]
    all_messages: list[messages.NodeMessage] = [*sighting_messages, *heartbeats]
    return [ReceivedMessage(message.camera, messages.encode_message(message), 0) for message in all_messages]


def main() -> None:
    """Run the parts named on the command line, or all of them."""
    parts = {
        "queues": benchmark_shared_queues,
        "varied": benchmark_queue_kinds,
        "day": benchmark_daily_figures,
        "cost": benchmark_cpu_time,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--cuhk03", type=Path, metavar="DIR")
    parser.add_argument("--seed", type=int, default=100, help="the first seed; those below 100 were used for tuning")
    options = parser.parse_args()
    if unknown_parts := set(options.parts) - set(parts):
        parser.error(f"PART must be one of {', '.join(parts)}, got {', '.join(unknown_parts)}")
    for name in options.parts or parts:
        parts[name](options)


if __name__ == "__main__":
    main()
