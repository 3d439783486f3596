"""The pipeline with the bundled models and default settings, on synthetic videos."""

import cv2
import numpy as np
import pytest

from benchmarks.support.synthetic_video import MIDDLE_LINE, make_walker, write_synthetic_video
from benchmarks.support.video_writer import write_video
from edge_reid import EdgeReidError, Line, Pipeline
from edge_reid.models.model_cache import CameraModels, open_camera_models
from edge_reid.perception.colour.frontend import ColourPass
from edge_reid.sources.simulated.side_view import Walker, render_side_view

LINE = Line.parse(MIDDLE_LINE)


@pytest.fixture(scope="module")
def models():
    with open_camera_models() as camera_models:
        yield camera_models


@pytest.fixture
def closed_models(monkeypatch):
    """The CameraModels that have been closed during the test."""
    closed = []
    close = CameraModels.close

    def record_close(camera_models):
        closed.append(camera_models)
        close(camera_models)

    monkeypatch.setattr(CameraModels, "close", record_close)
    return closed


def assert_crossings(pipeline, expected):
    """`expected` holds the (time_s, direction) of each crossing."""
    crossings = list(pipeline.crossings())
    assert [crossing.direction for crossing in crossings] == [direction for _, direction in expected]
    assert [crossing.time_s for crossing in crossings] == pytest.approx([time_s for time_s, _ in expected], abs=0.25)


@pytest.mark.slow
@pytest.mark.parametrize(("fps", "height_px"), [(5, 110), (60, 110), (10, 290), (10, 35)])
def test_pipeline_at_any_scale_or_frame_rate_finds_crossings(tmp_path, models, fps, height_px):
    speed_px_per_s = min(height_px, 110) * 1.1

    def make_scaled_walker(outfit, crossing_s, velocity_px_per_s):
        path = [(crossing_s + offset_s, 240 + velocity_px_per_s * offset_s, 160) for offset_s in (-4, 4)]
        return Walker(outfit, path, height_px)

    walkers = [make_scaled_walker(0, 4, speed_px_per_s), make_scaled_walker(4, 8, -speed_px_per_s)]
    video = write_synthetic_video(tmp_path / "video.mp4", walkers, 10, fps)
    assert_crossings(Pipeline(video, LINE, models=models), [(4, "in"), (8, "out")])


@pytest.mark.slow
@pytest.mark.parametrize("height_px", [pytest.param(110, marks=pytest.mark.exhaustive), 14])
def test_pipeline_on_4k_video_finds_crossing(tmp_path, models, height_px):
    zoom = 8
    distance_px = 2.2 * height_px
    walker = Walker(0, [(0, 240 - distance_px, 160), (4, 240 + distance_px, 160)], height_px)
    video = write_synthetic_video(tmp_path / "video.mp4", [walker], 3.4, 5, zoom=zoom)
    assert_crossings(Pipeline(video, Line(240 * zoom, 0, 240 * zoom, 320 * zoom), models=models), [(2, "in")])


@pytest.mark.slow
@pytest.mark.parametrize(("line", "direction"), [(Line(0, 160, 480, 160), "out"), (Line(360, 20, 120, 300), "in")])
def test_pipeline_with_line_at_any_angle_finds_direction(tmp_path, models, line, direction):
    video = write_synthetic_video(tmp_path / "video.mp4", [Walker(0, [(0, 200, 10), (6, 280, 310)], 80)], 6)
    assert_crossings(Pipeline(video, line, models=models), [(3, direction)])


@pytest.mark.slow
def test_pipeline_with_variable_frame_rate_uses_frame_timestamps(tmp_path, models):
    times_s = np.concatenate([np.arange(0, 4, 1 / 30), np.arange(4, 12, 1 / 6)])
    video = write_video(tmp_path / "video.mp4", render_side_view([make_walker(0, 3), make_walker(1, 9)], times_s), 30)
    assert_crossings(Pipeline(video, LINE, models=models), [(3, "in"), (9, "in")])


def test_pipeline_with_person_swaying_on_line_counts_once(tmp_path, models):
    sway = [(3 + index, 240 + 14 * (-1) ** index, 160) for index in range(8)]
    walker = Walker(0, [(0, 0, 160), *sway, (11, 254, 160), (13, 480, 160)])
    video = write_synthetic_video(tmp_path / "video.mp4", [walker], 14)
    assert_crossings(Pipeline(video, LINE, models=models), [(10.5, "in")])


def test_pipeline_with_occluded_line_finds_crossings(tmp_path, models):
    def draw_pillar(image):
        cv2.rectangle(image, (200, 0), (280, 320), (90, 80, 70), cv2.FILLED)

    walkers = [make_walker(0, 3), make_walker(1, 6)]
    video = write_synthetic_video(tmp_path / "video.mp4", walkers, 9, draw_foreground=draw_pillar)
    assert_crossings(Pipeline(video, LINE, models=models), [(3, "in"), (6, "in")])


@pytest.mark.slow
def test_pipeline_on_static_scene_keeps_tracks_at_low_detection_rate(tmp_path, models):
    standing_walker = Walker(0, [(0, 0, 160), (2, 210, 160), (42, 210, 160), (44, 450, 160)])
    video = write_synthetic_video(tmp_path / "video.mp4", [standing_walker], 45)
    steps = list(Pipeline(video, LINE, models=models).steps())
    static_steps = [step for step in steps if step.frame and 5 < step.frame.time_s < 40]
    (crossing,) = (crossing for step in steps for crossing in step.crossings)
    assert 30 <= len(static_steps) <= 40
    assert {person.track for step in static_steps for person in step.people} == {crossing.track}
    assert static_steps[-1].complete_s > 37


def test_pipeline_on_empty_scene_advances_watermark_without_detector(tmp_path, models, monkeypatch):
    detection_times_s = []
    run_detection = ColourPass.run_detection

    def record_detection(detection_pass):
        detection_times_s.append(detection_pass.frame.time_s)
        return run_detection(detection_pass)

    monkeypatch.setattr(ColourPass, "run_detection", record_detection)
    video = write_synthetic_video(tmp_path / "video.mp4", [make_walker(0, 3), make_walker(1, 25)], 28)
    steps = list(Pipeline(video, LINE, models=models).steps())
    empty_steps = [step for step in steps if step.frame and 10 < step.frame.time_s < 20]
    assert len(empty_steps) >= 8
    assert empty_steps[-1].complete_s > 17
    assert not [time_s for time_s in detection_times_s if 10 < time_s < 20]
    assert [crossing.time_s for step in steps for crossing in step.crossings] == pytest.approx([3, 25], abs=0.25)


@pytest.mark.slow
def test_pipeline_with_entry_where_another_person_left_starts_new_track(tmp_path, models):
    video = write_synthetic_video(tmp_path / "video.mp4", [make_walker(3, 0), make_walker(5, 4.3, leftward=True)], 5)
    crossings = Pipeline(video, Line(300, 0, 300, 320), everywhere=True, models=models).crossings()
    assert [(crossing.direction, crossing.track) for crossing in crossings] == [("in", 1), ("out", 2)]


def collect_crossings_checking_watermarks(pipeline):
    watermark_s = -np.inf
    crossings = []
    for step in pipeline.steps():
        assert all(crossing.time_s >= watermark_s for crossing in step.crossings)
        assert step.complete_s >= watermark_s
        watermark_s = step.complete_s
        crossings += [(crossing.time_s, crossing.track, crossing.embedding.tolist()) for crossing in step.crossings]
    return crossings


@pytest.mark.slow
def test_pipeline_with_any_core_count_gives_same_crossings(recordings, models, monkeypatch):
    # With two cores, the calling thread runs some of the detection passes.
    monkeypatch.setattr("edge_reid.pipeline.detection_queue.count_cpu_cores", lambda: 2)
    expected = collect_crossings_checking_watermarks(Pipeline(recordings[0], LINE, models=models))
    monkeypatch.setattr("edge_reid.pipeline.detection_queue.count_cpu_cores", lambda: 8)
    assert collect_crossings_checking_watermarks(Pipeline(recordings[0], LINE, models=models)) == expected
    assert len(expected) == 5


def test_pipeline_stopped_early_closes_its_own_models(recordings, closed_models):
    steps = Pipeline(recordings[0], LINE).steps()
    next(steps)
    assert not closed_models
    steps.close()
    assert len(closed_models) == 1


def test_pipeline_with_failing_constructor_closes_its_own_models(recordings, closed_models, monkeypatch):
    def fail_to_load(*_):
        raise EdgeReidError("cannot load")

    monkeypatch.setattr(CameraModels, "get_detector", fail_to_load)
    monkeypatch.setattr(CameraModels, "get_embedder", fail_to_load)
    with pytest.raises(EdgeReidError, match="cannot load"):
        Pipeline(recordings[0], LINE)
    assert len(closed_models) == 1


def test_pipeline_with_supplied_models_leaves_them_open(recordings, models, closed_models):
    Pipeline(recordings[0], LINE, models=models).close()
    assert not closed_models
