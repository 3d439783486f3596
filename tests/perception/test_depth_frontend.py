"""Tests the depth frontend through the pipeline, on simulated depth."""

import itertools

import numpy as np
import pytest

from benchmarks.support.pets_data import get_simulated_crossings
from edge_reid import EdgeReidError, Line, Pipeline, open_source
from edge_reid.metrics.counting import count_matches
from edge_reid.sources.depth import DepthMap, RgbdFrame
from edge_reid.sources.frame import BgrFrame
from edge_reid.sources.simulated.renderer import CAMERA_GEOMETRY

DEPTH_SHAPE = (376, 672)


@pytest.mark.slow
@pytest.mark.parametrize("mounting_height_m", [pytest.param(2.5, marks=pytest.mark.exhaustive), 5])
def test_pipeline_in_busy_lane_reports_every_crossing_with_height_within_stated_error(mounting_height_m):
    camera = open_source(f"simulated:entrance?seed=500&people=12&per_minute=40&mount_m={mounting_height_m}")

    crossings = list(Pipeline(camera, Line(*camera.line)).crossings())

    true_crossings = get_simulated_crossings(camera)
    detected = [(crossing.time_s, crossing.direction) for crossing in crossings]
    assert list(count_matches(true_crossings, detected)) == [len(true_crossings), 0, 0]
    heights_m = np.sort([crossing.height_m for crossing in crossings])
    true_heights_m = np.sort([trajectory.person.height_m for trajectory in camera.scene.trajectories])
    min_sd_m = min(crossing.height_sd_m for crossing in crossings)
    assert np.abs(heights_m - true_heights_m).max() < 3 * min_sd_m
    assert 3 * min_sd_m < 0.09


def run_modified_frames(modify_frame, line=None):
    """Run the pipeline on the first three seconds of a simulated scene, after `modify_frame`."""
    camera = open_source("simulated:entrance?people=1")
    frames = [modify_frame(frame) for frame in itertools.islice(camera.frames(), 30)]
    camera.frames = lambda: (frame for frame in frames)
    list(Pipeline(camera, line or Line(*camera.line)).crossings())


def replace_depth(frame, depth_m):
    return RgbdFrame(frame, lambda: DepthMap(depth_m.astype(np.float32), CAMERA_GEOMETRY.intrinsics))


def test_pipeline_with_covered_lens_reports_blank_image():
    black_image = np.zeros((*DEPTH_SHAPE, 3), np.uint8)

    def cover_lens(frame):
        return replace_depth(BgrFrame(frame.index, frame.time_s, black_image), np.zeros(DEPTH_SHAPE))

    with pytest.raises(EdgeReidError, match="the image is blank: check that the lens is not covered"):
        run_modified_frames(cover_lens)


def test_pipeline_with_random_depth_reports_no_floor():
    depth_m = np.random.default_rng(0).uniform(1, 9, DEPTH_SHAPE)
    with pytest.raises(EdgeReidError, match="no floor is visible: point the camera down"):
        run_modified_frames(lambda frame: replace_depth(frame, depth_m))


def test_pipeline_with_plane_too_close_reports_its_distance():
    with pytest.raises(EdgeReidError, match=r"1\.2 m away"):
        run_modified_frames(lambda frame: replace_depth(frame, np.full(DEPTH_SHAPE, 1.2)))


def test_pipeline_with_line_at_image_edge_reports_no_head_coverage():
    with pytest.raises(EdgeReidError, match="nearer the middle"):
        run_modified_frames(lambda frame: frame, Line(20, 0, 20, 376))


def test_pipeline_with_one_of_several_lines_at_image_edge_names_it():
    with pytest.raises(EdgeReidError, match="anywhere along line edge: draw"):
        run_modified_frames(lambda frame: frame, {"middle": Line(336, 0, 336, 376), "edge": Line(20, 0, 20, 376)})


@pytest.mark.slow
def test_pipeline_with_several_lines_reports_each_person_at_each_line():
    camera = open_source("simulated:entrance?seed=500&people=3&per_minute=40&mount_m=4")
    lines = {"first": Line(260, 0, 260, 376), "second": Line(410, 0, 410, 376)}

    crossings = list(Pipeline(camera, lines).crossings())

    expected_directions = sorted(crossing.direction for crossing in get_simulated_crossings(camera))
    for line_name in lines:
        assert sorted(crossing.direction for crossing in crossings if crossing.line == line_name) == expected_directions
