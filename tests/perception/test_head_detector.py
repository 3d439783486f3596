"""Tests head detection on simulated depth."""

import numpy as np
import pytest

from edge_reid.perception.overhead.ground_plane import fit_ground_plane
from edge_reid.perception.overhead.head_detector import detect_heads
from edge_reid.sources.simulated.primitives import build_barriers, build_person
from edge_reid.sources.simulated.renderer import CAMERA_GEOMETRY, Renderer
from edge_reid.sources.simulated.scenario import SimulatedPerson, Trajectory

GREY = (90, 90, 90)

pytestmark = pytest.mark.parametrize("mounting_height_m", [3.2, 4.5])


def build_person_on_line(y, height_m, luggage=None):
    person = SimulatedPerson(
        person_id=1,
        height_m=height_m,
        width_factor=1,
        top_colour=GREY,
        stripe_colour=GREY,
        trouser_colour=GREY,
        hair_colour=GREY,
        skin_colour=GREY,
        backpack_colour=GREY,
        luggage=luggage,
        luggage_colour=GREY,
        luggage_height_m=1.2 if luggage == "trolley" else 0.7,
    )
    trajectory = Trajectory(person, np.array([-1, 1]), np.array([-1, 1]), np.array([y, y]), posture_offset_m=0)
    return list(build_person(trajectory, time_s=0))


def detect_head_heights(people, mounting_height_m):
    """Return the sorted heights of the confident heads in a rendering of `people` between barriers."""
    renderer = Renderer(np.random.default_rng(1), mounting_height_m, build_barriers(0.75))
    _, true_depth_m = renderer.render_frame(0, people)
    depth_map = renderer.simulate_depth(0, true_depth_m)
    subsampled_map = depth_map.crop_to_window(CAMERA_GEOMETRY.get_field_of_view(), mounting_height_m - 1.8)
    heads = detect_heads(subsampled_map, fit_ground_plane(depth_map))
    return sorted(head.height_m for head in heads if head.is_confident)


def test_detect_heads_in_empty_lane_finds_none(mounting_height_m):
    assert detect_head_heights([], mounting_height_m) == []


def test_detect_heads_with_people_abreast_separates_them(mounting_height_m):
    people = [build_person_on_line(-0.44, 1.7), build_person_on_line(0, 1.85), build_person_on_line(0.4, 1.1)]
    assert detect_head_heights(people, mounting_height_m) == pytest.approx([1.1, 1.7, 1.85], abs=0.05)


@pytest.mark.parametrize("luggage", ["trolley", "suitcase"])
def test_detect_heads_with_luggage_finds_only_person(mounting_height_m, luggage):
    people = [build_person_on_line(0, 1.6, luggage)]
    assert detect_head_heights(people, mounting_height_m) == pytest.approx([1.6], abs=0.05)
