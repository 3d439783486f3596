"""The matcher on simulated queues whose embeddings are too weak to match by appearance alone."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.baselines.matchers import match_hungarian
from benchmarks.support.matcher_replay import compute_prediction_error, replay_sightings, score_figures
from benchmarks.support.queue_simulation import (
    QUEUE_KINDS,
    generate_arrival_times,
    generate_embeddings,
    observe_visits,
    simulate_fifo_service,
    simulate_queue,
)
from benchmarks.support.scoring import score_journeys
from edge_reid import Matcher, Sighting
from edge_reid.matching.measurement_recorder import OfflineMatcher
from edge_reid.matching.queue_statistics import DECISION_LAG_S
from edge_reid.matching.traffic_window import STATISTICS_WINDOW_S


def make_queue(kind, noise=1.0, height_sd_m=None):
    seed = 3
    person_count = 400
    embeddings = generate_embeddings(seed, person_count, noise)
    return observe_visits(simulate_queue(kind, seed, person_count), embeddings, seed, height_sd_m)


def make_fifo_queue(person_count=400, count_open_servers=None):
    """About 50 people wait about six minutes for four servers."""
    rng = np.random.default_rng(0)
    entered_s = generate_arrival_times(rng, person_count, 7, initial_count=50) + 5
    visits = simulate_fifo_service(rng, entered_s, 4, 29, count_open_servers=count_open_servers)
    return observe_visits(visits, generate_embeddings(0, person_count), 0)


def compute_matcher_f1(truth, sightings, matcher=None):
    journeys, _ = replay_sightings(sightings, matcher=matcher)
    return score_journeys(truth, journeys)["f1"]


@pytest.mark.exhaustive
def test_offline_matcher_in_hall_beats_live_matcher():
    queue = make_queue("hall")
    matcher = OfflineMatcher()
    for sighting in queue.sightings:
        matcher.add(sighting)
    assert score_journeys(queue.truth, matcher.finish())["f1"] > compute_matcher_f1(queue.truth, queue.sightings)


@pytest.mark.exhaustive
@pytest.mark.parametrize("kind", QUEUE_KINDS)
def test_matcher_on_each_queue_kind_beats_offline_hungarian(kind):
    queue = make_queue(kind)
    journeys, _ = replay_sightings(queue.sightings)
    scores = score_journeys(queue.truth, journeys)
    assert scores["f1"] > score_journeys(queue.truth, match_hungarian(queue.sightings))["f1"]
    assert scores["confident_precision"] >= 0.9


@pytest.mark.exhaustive
def test_matcher_with_biased_heights_beats_no_heights():
    queue = make_queue("hall", noise=1.2, height_sd_m=0.015)
    biases_m = {"entrance": 0, "exit": 0.04}
    biased = [replace(sighting, height_m=sighting.height_m + biases_m[sighting.camera]) for sighting in queue.sightings]
    without_heights = [replace(sighting, height_m=None) for sighting in queue.sightings]
    assert compute_matcher_f1(queue.truth, biased) > compute_matcher_f1(queue.truth, without_heights) + 0.15


@pytest.mark.slow
def test_matcher_with_random_embeddings_is_rarely_confident():
    rng = np.random.default_rng(0)
    sightings = [replace(sighting, embedding=rng.normal(size=64)) for sighting in make_queue("hall").sightings]
    journeys, _ = replay_sightings(sightings)
    assert sum(journey.confidence >= 0.9 for journey in journeys) <= 5


@pytest.mark.exhaustive
def test_matcher_with_four_cameras_learns_each_embedding_offset():
    queue = make_fifo_queue()
    rng = np.random.default_rng(0)
    entrances = ["entrance0", "entrance1"]
    exits = ["exit0", "exit1"]
    offsets = {camera: rng.normal(size=256) / 30 for camera in entrances + exits}
    sightings = []
    for sighting in queue.sightings:
        camera = f"{sighting.camera}{rng.integers(2)}"
        sightings.append(replace(sighting, camera=camera, embedding=sighting.embedding + offsets[camera]))
    assert compute_matcher_f1(queue.truth, sightings, Matcher(entrances, exits)) > 0.8


@pytest.mark.slow
def test_matcher_during_staggered_model_upgrade_keeps_measuring():
    queue = make_fifo_queue()
    upgrade_times_s = {"entrance": 1200, "exit": 1020}
    sightings = [
        replace(sighting, space="new", embedding=sighting.embedding[::-1][:200])
        if sighting.time_s > upgrade_times_s[sighting.camera]
        else sighting
        for sighting in queue.sightings
    ]
    journeys, history = replay_sightings(sightings, 60)
    for figures in history[15:38]:
        window_end_s = figures.time_s - DECISION_LAG_S
        true_median_s = np.median(queue.visits.get_waits_s(window_end_s - STATISTICS_WINDOW_S, window_end_s))
        assert figures.status == "ok"
        assert figures.median_wait_s == pytest.approx(true_median_s, rel=0.1)
    later_truth = [journey for journey in queue.truth if journey.entered_s > 1400]
    later_journeys = [journey for journey in journeys if journey.entered_s > 1400]
    assert score_journeys(later_truth, later_journeys)["f1"] > 0.8


@pytest.mark.slow
def test_restored_matcher_gives_same_journeys_as_original():
    sightings = make_fifo_queue(250).sightings
    split_index = len(sightings) * 2 // 3
    original = Matcher()
    for sighting in sightings[:split_index]:
        original.add(sighting)
    original.advance(sightings[split_index - 10].time_s)
    restored = Matcher()
    open_sightings = [sighting for sighting in sightings if sighting.id in original.open_ids]
    restored.restore(original.snapshot(), original.likeness_snapshot(), open_sightings)
    for sighting in sightings[split_index:]:
        original.add(sighting)
        restored.add(sighting)
    expected = original.finish()
    assert expected
    assert restored.finish() == expected


@pytest.mark.slow
def test_figures_of_fifo_queue_are_accurate():
    queue = make_fifo_queue(600)
    _, history = replay_sightings(queue.sightings, 60)
    scores = score_figures(queue.visits, history)
    assert scores["waiting_error"] < 0.1
    assert scores["p90_error"] < 0.1
    assert scores["availability"] > 0.9
    assert compute_prediction_error(queue.visits, history) < 0.25


@pytest.mark.slow
def test_figures_during_stall_report_rising_wait():
    queue = make_fifo_queue(count_open_servers=lambda time_s: 0 if 1200 < time_s < 2100 else 4)
    _, history = replay_sightings(queue.sightings, 60)
    stall_history = [figures for figures in history if 1500 <= figures.time_s <= 2100]
    assert {figures.status for figures in stall_history} == {"stalled"}
    assert np.diff([figures.median_wait_s for figures in stall_history]).min() > 0
    assert stall_history[-1].median_wait_s > 900


@pytest.mark.slow
def test_figures_after_missed_last_exits_report_empty_queue():
    sightings = make_fifo_queue(200).sightings
    matcher = Matcher()
    for sighting in sightings[:-2]:
        matcher.add(sighting)
    matcher.advance(sightings[-1].time_s + 3600)
    figures = matcher.figures()
    assert figures.status == "empty"
    assert figures.median_wait_s is None


def test_figures_exclude_people_who_withdraw():
    matcher = Matcher()
    for person, (in_embedding, out_embedding) in enumerate(generate_embeddings(0, 30, noise=0.5)):
        matcher.add(Sighting(person, "entrance", 5.0 * person, in_embedding))
        if person % 3 == 0:
            matcher.add(Sighting(100 + person, "entrance", 5.0 * person + 7, out_embedding, direction="out"))
    matcher.advance(180)
    assert matcher.figures().waiting == pytest.approx(20, rel=0.1)


@pytest.mark.slow
def test_figures_of_initially_full_queue_are_uncertain_until_entrants_leave():
    rng = np.random.default_rng(0)
    visits = simulate_fifo_service(rng, generate_arrival_times(rng, 450, 7, initial_count=150), 4, 29)
    _, history = replay_sightings(observe_visits(visits, generate_embeddings(0, 450), 0).sightings)
    assert [figures.status for figures in history[:3]] == ["uncertain"] * 3
    assert history[5].status == "ok"
