"""A similarity snapshot contains statistics only if they pool at least 20 different people."""

import msgspec
import numpy as np
import pytest

from edge_reid import Matcher, Sighting
from edge_reid.matching.similarity import CameraPairModel

DIMENSION = 64
EMPTY_PAIR = msgspec.to_builtins(CameraPairModel())


def save_pair_models(people, noise=0.7, exit_miss_rate=0.0, reversing_person=None):
    """Let `people` walk through in turn, and return the non-empty saved pair models by their two cameras."""
    rng = np.random.default_rng(0)
    identities = rng.normal(size=(200, DIMENSION))
    means = dict(zip(("entrance", "exit"), rng.normal(size=DIMENSION) + 0.5 * rng.normal(size=(2, DIMENSION))))
    matcher = Matcher()
    for visit, person in enumerate(people):
        crossings = [("entrance", "in", 0), ("exit", "in", 30)]
        if person == reversing_person:
            crossings[1] = "entrance", "out", 5
        elif rng.random() < exit_miss_rate:
            del crossings[1]
        for index, (camera, direction, delay_s) in enumerate(crossings):
            embedding = means[camera] + identities[person] + noise * rng.normal(size=DIMENSION)
            height_m = 1.7 + 0.1 * identities[person, 0]
            matcher.add(Sighting(2 * visit + index, camera, 60 * visit + delay_s, embedding, "", direction, height_m))
    matcher.finish()
    pairs = msgspec.msgpack.decode(matcher.likeness_snapshot())["pairs"]
    return {
        (earlier, later): model
        for earlier, by_later_camera in pairs.items()
        for later, model in by_later_camera.items()
        if model != EMPTY_PAIR
    }


@pytest.mark.parametrize("noise", [0, 0.3, 1.2])
@pytest.mark.parametrize("exit_miss_rate", [0, 0.4])
def test_snapshot_after_25_visits_by_one_person_has_no_statistics(noise, exit_miss_rate):
    assert save_pair_models([0] * round(25 / (1 - exit_miss_rate)), noise, exit_miss_rate) == {}


@pytest.mark.parametrize(
    "people",
    [
        pytest.param(list(range(19)), id="19 people"),
        pytest.param(list(range(15)) * 6, id="15 people 6 times"),
        pytest.param([0] * 25 + list(range(1, 26)), id="one person before 25 others"),
        pytest.param(list(range(1, 41)) + [0] * 25, id="one person after 40 others"),
    ],
)
def test_snapshot_with_effective_count_below_20_has_no_statistics(people):
    assert save_pair_models(people) == {}


def test_snapshot_after_40_different_people_has_appearance_and_height_statistics():
    model = save_pair_models(range(40))["entrance", "exit"]
    assert model["looks"][f" {DIMENSION}"]["metric"]["projection"] is not None
    assert model["stature"]["people"]["weight"] > 20


def test_snapshot_after_many_reverse_crossings_by_one_person_has_no_statistics():
    people = [person for other in range(1, 41) for person in (other, 0)]
    assert save_pair_models(people, reversing_person=0) == {}
