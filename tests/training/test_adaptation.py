"""`edge-reid adapt`."""

from types import SimpleNamespace

import pytest

from edge_reid import Journey
from edge_reid.errors import EdgeReidError
from edge_reid.models.model import Model, open_model
from tests.helpers.anamorphic_video import DISPLAY_SIZE, write_half_width_video
from tests.helpers.in_process_cli import invoke_json
from tests.helpers.synthetic_datasets import make_crop
from tests.helpers.torch_fixtures import requires_torch

pytestmark = [requires_torch, pytest.mark.usefixtures("offline_torch", "without_int8")]


def adapt_embedder_with_high_learning_rate(output_directory, journey_count):
    from edge_reid.training.adaptation import adapt_embedder
    from edge_reid.training.run import TrainingRun
    from edge_reid.training.trainer import TrainingConfig

    config = TrainingConfig(step_count=2, batch_size=8, learning_rate=0.05)
    journeys = [Journey(2 * person, 2 * person + 1, person, person + 9, 0.9) for person in range(journey_count)]
    crops = {sighting: [make_crop(sighting // 2, sighting)[0]] for sighting in range(2 * journey_count)}
    return adapt_embedder(TrainingRun("embedder", output_directory, config, "embedder"), journeys, crops)


@pytest.fixture
def without_bundled_weights(monkeypatch):
    """Fail the test if a bundled model's weights are read."""
    bundled_directory = open_model("embedder").directory
    read_weights = Model.read_weights

    def read_other_weights(model, key):
        assert model.directory != bundled_directory, f"the bundled {model.name} was read"
        return read_weights(model, key)

    monkeypatch.setattr(Model, "read_weights", read_other_weights)


@pytest.mark.slow
@pytest.mark.usefixtures("without_bundled_weights")
def test_adapt_from_backbone_on_depth_neither_runs_nor_inherits_bundled_weights(tmp_path):
    options = ["--from-backbone", "--frames", 40, "--steps", 2, "--out", tmp_path]
    result = invoke_json("adapt", "simulated:entrance?people=4&per_minute=40", *options)["detector"]
    backbone_licence, footage_licence = open_model(result["manifest"]).manifest.inherits
    assert result["kept"] == "adapted"
    assert result["before"] is None
    assert result["examples"] > result["held_back"] > 0
    assert "apache-2.0" in backbone_licence
    assert "own footage" in footage_licence


def test_adapt_from_backbone_matches_journeys_with_models_trained_on_site(tmp_path, monkeypatch):
    from edge_reid.training import adaptation

    measured_models = []

    def measure_journeys(recordings, config, show_progress):
        measured_models.append((config.initial_detector, config.initial_embedder))
        return [], {sighting: [make_crop(sighting, 0)[0]] for sighting in range(40)}

    def save_model(run, *_):
        return run.output_directory / f"{run.name}.toml"

    monkeypatch.setattr(adaptation, "_measure_journeys", measure_journeys)
    monkeypatch.setattr(adaptation, "fit_embedder", lambda *_: None)
    monkeypatch.setattr(adaptation, "adapt_detector", lambda run, *_: SimpleNamespace(manifest_path=save_model(run)))
    monkeypatch.setattr(adaptation, "adapt_embedder", lambda run, *_: run.initial_model)
    monkeypatch.setattr(adaptation.TrainingRun, "save_model", save_model)
    monkeypatch.setattr(adaptation.TrainingRun, "save_backbone_model", lambda *_: "backbone model")
    config = adaptation.AdaptationConfig(tmp_path, None, None, True, None, None, 0, "cpu")
    results = adaptation.adapt_models(["embedder"], None, config, None)
    detector = tmp_path / "detector.toml"
    track_embedder = tmp_path / "tracks/embedder.toml"
    assert measured_models == [(detector, "backbone model"), (detector, track_embedder)]
    assert results["embedder"] == str(track_embedder)


@pytest.mark.parametrize("name", ["detector", "embedder"])
def test_adapt_from_backbone_with_research_only_model_raises(tmp_path, name):
    bundled_manifest = open_model(name).directory / f"{name}.toml"
    with pytest.raises(EdgeReidError, match=f"cannot use --{name} .* research only"):
        invoke_json("adapt", "entrance.mp4", "--from-backbone", f"--{name}", bundled_manifest, "--out", tmp_path)


def test_adapt_from_backbone_with_file_that_the_bundled_detector_would_check_raises(tmp_path):
    (tmp_path / "yolo.onnx").touch()
    with pytest.raises(EdgeReidError, match="to be a manifest"):
        invoke_json("adapt", "entrance.mp4", "--from-backbone", "--detector", tmp_path / "yolo.onnx", "--out", tmp_path)


def test_adapt_embedder_too_few_journeys_raises(tmp_path):
    with pytest.raises(EdgeReidError, match="5 journeys with a confidence"):
        adapt_embedder_with_high_learning_rate(tmp_path, journey_count=5)


@pytest.mark.slow
def test_adapt_embedder_no_improvement_saves_original_model(tmp_path):
    result = adapt_embedder_with_high_learning_rate(tmp_path, journey_count=25)
    assert not result.uses_adapted_model
    assert result.scores_after["mAP"] <= result.scores_before["mAP"]
    assert open_model(result.manifest_path).manifest.space == open_model("embedder").manifest.space


def test_embedder_validation_scores_single_crops_whose_mean_embeddings_match_perfectly():
    from edge_reid.training.adaptation import _score_embedder

    first, second, third = (make_crop(person, 0)[0] for person in range(3))
    crops = {0: [first, third], 1: [first, third], 2: [second, third], 3: [second, third]}
    journeys = [SimpleNamespace(entrance=0, exit=1), SimpleNamespace(entrance=2, exit=3)]
    assert 0.5 < _score_embedder(journeys, journeys, crops, open_model("embedder"))["mAP"] < 1


def test_recording_with_non_square_pixels_is_labelled_in_display_proportions(tmp_path):
    from edge_reid.training.detection_data import load_recording_examples

    labeller = SimpleNamespace(label_boxes=lambda image, is_overhead: image.shape[1::-1])
    examples, _ = load_recording_examples(str(write_half_width_video(tmp_path)), None, 3, False, labeller)
    assert [example.labels for example in examples] == [DISPLAY_SIZE] * 3
