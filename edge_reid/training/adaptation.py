"""The workflow of `edge-reid adapt`: fine-tunes the models on pseudo-labels from a site's own recordings."""

import functools
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from edge_reid.engines.selection import choose_runtime
from edge_reid.errors import EdgeReidError
from edge_reid.matching.records import Journey
from edge_reid.metrics.detection import evaluate_detections
from edge_reid.metrics.ranking import evaluate_ranking
from edge_reid.models.detector import Detector
from edge_reid.models.embedder import Embedder
from edge_reid.models.model import Model, open_model
from edge_reid.models.recipes import is_manifest
from edge_reid.perception.line import Line
from edge_reid.pipeline.camera import Pipeline
from edge_reid.pipeline.measurement import measure
from edge_reid.sources.frame import resize_image
from edge_reid.training.detection_data import apply_background_subtraction, load_recording_examples
from edge_reid.training.run import FROM_BACKBONE, TrainingRun
from edge_reid.training.tasks.detection import LabelledImage
from edge_reid.training.tasks.reid import CropLoader
from edge_reid.training.trainer import TrainingConfig
from edge_reid.training.workflows import fit_detector, fit_embedder, make_embedder_architecture
from edge_reid.utils.array_types import ImageArray

_MIN_JOURNEY_COUNT = 20
_MIN_JOURNEY_CONFIDENCE = 0.8
_VALIDATION_FRACTION = 0.2  # taken from the end of a recording, because neighbouring frames are nearly identical
_DEFAULT_FRAME_COUNT = 160
_DEFAULT_OVERHEAD_FRAME_COUNT = 64
_TILE_PX = 192
_TRACK_EMBEDDER_DIRECTORY = "tracks"
_FOOTAGE_LICENCE = "The site's own footage"

# Validation images are rescaled to about the person size that the pipeline gives the detector.
_VALIDATION_PERSON_PX = 48
_MAX_VALIDATION_SCALE = 2.0

_FINE_TUNING_CONFIGS = {
    "detector": TrainingConfig(step_count=1500, batch_size=16, learning_rate=5e-4),
    "embedder": TrainingConfig(step_count=200, batch_size=32, learning_rate=3e-4),
}
_FROM_BACKBONE_CONFIGS = {
    "detector": TrainingConfig(step_count=2000, batch_size=16, learning_rate=2e-3),
    "embedder": TrainingConfig(step_count=500, batch_size=32, learning_rate=1e-3),
}

type CropsBySighting = Mapping[int, Sequence[ImageArray]]
type ProgressDisplay = Callable[[], AbstractContextManager[Callable[[Pipeline], None]]]


@dataclass(frozen=True)
class SiteRecordings:
    """A site's footage. Adapting the embedder needs the exit's recording and both lines."""

    entrance: str
    exit: str | None = None
    entrance_line: Line | None = None
    exit_line: Line | None = None
    entrance_start_s: float = 0.0
    exit_start_s: float = 0.0
    fps: float | None = None
    is_overhead: bool = False


@dataclass(frozen=True)
class AdaptationConfig:
    """The settings of `adapt`. None selects a default, which for the two models is the bundled one."""

    output_directory: Path
    initial_detector: Path | None
    initial_embedder: Path | None
    from_backbone: bool
    frame_count: int | None
    step_count: int | None
    seed: int
    device: str

    def create_run(self, name: str, initial_model: Path | None) -> TrainingRun:
        """Return the training run of the model `name`, which is detector or embedder."""
        defaults = _FROM_BACKBONE_CONFIGS[name] if self.from_backbone else _FINE_TUNING_CONFIGS[name]
        step_count = self.step_count or defaults.step_count
        config = TrainingConfig(step_count, defaults.batch_size, defaults.learning_rate, self.seed, self.device)
        model_name = FROM_BACKBONE if self.from_backbone else str(initial_model or name)
        return TrainingRun(name, self.output_directory, config, model_name)


@dataclass(frozen=True)
class AdaptationResult:
    """The validation scores of one model before and after adaptation. The first score selects the model."""

    training_count: int  # frames for the detector, journeys for the embedder
    validation_count: int
    scores_before: Mapping[str, float] | None  # None if training started from the backbone
    scores_after: Mapping[str, float]
    uses_adapted_model: bool
    manifest_path: Path


def adapt_models(
    model_names: Sequence[str], recordings: SiteRecordings, config: AdaptationConfig, show_progress: ProgressDisplay
) -> dict[str, AdaptationResult]:
    """Adapt the detector, the embedder or both, and return each one's result by name.

    `show_progress` opens a context whose value is called after each step of the pipelines that find the journeys.
    """
    if config.from_backbone:
        return _train_from_backbone(model_names, recordings, config, show_progress)
    results = {}
    if "embedder" in model_names:  # first, so that a shortage of journeys is reported before the detector's long run
        journeys, crops = _measure_journeys(recordings, config, show_progress)
        results["embedder"] = adapt_embedder(config.create_run("embedder", config.initial_embedder), journeys, crops)
    if "detector" in model_names:
        run = config.create_run("detector", config.initial_detector)
        results["detector"] = adapt_detector(run, recordings, config.frame_count)
    return results


def _train_from_backbone(
    model_names: Sequence[str], recordings: SiteRecordings, config: AdaptationConfig, show_progress: ProgressDisplay
) -> dict[str, AdaptationResult]:
    """Train the models without running the bundled weights, or any model that was derived from them."""
    _reject_research_only_model("--detector", config.initial_detector, "detection")
    _reject_research_only_model("--embedder", config.initial_embedder, "re-id")
    results = {}
    with tempfile.TemporaryDirectory() as directory:
        # Every pipeline needs an embedder, even one that is run only for its boxes or its crops.
        seed_run = replace(config, output_directory=Path(directory)).create_run("embedder", None)
        seed_embedder = config.initial_embedder or seed_run.save_backbone_model(make_embedder_architecture())
        if "detector" in model_names or not config.initial_detector:
            run = config.create_run("detector", None)
            results["detector"] = adapt_detector(run, recordings, config.frame_count, seed_embedder)
            config = replace(config, initial_detector=config.initial_detector or results["detector"].manifest_path)
        if "embedder" not in model_names:
            return results
        embedder_run = config.create_run("embedder", None)
        if not config.initial_embedder:
            _, crops = _measure_journeys(recordings, replace(config, initial_embedder=seed_embedder), show_progress)
            track_run = replace(embedder_run, output_directory=config.output_directory / _TRACK_EMBEDDER_DIRECTORY)
            track_embedder = _train_embedder_on_tracks(track_run, crops)
            config = replace(config, initial_embedder=track_embedder)
            embedder_run = replace(config, from_backbone=False).create_run("embedder", track_embedder)
    results["embedder"] = adapt_embedder(embedder_run, *_measure_journeys(recordings, config, show_progress))
    return results


def _reject_research_only_model(option: str, path: Path | None, task: str) -> None:
    if not path:
        return
    if path.is_file() and not (path.suffix.lower() == ".toml" and is_manifest(path)):
        # Opening a third party's file compares its output with the bundled detector's.
        raise EdgeReidError(f"--from-backbone needs {option} to be a manifest or its directory, which {path} is not")
    for terms in open_model(path, task).manifest.inherits:
        if "research only" in terms.lower():
            raise EdgeReidError(f"--from-backbone cannot use {option} {path}, which inherits the terms {terms!r}")


def _train_embedder_on_tracks(run: TrainingRun, crops: CropsBySighting) -> Path:
    """Train an embedder with each sighting as one identity, which needs no matching. Return its manifest's path."""
    if len(crops) < 2 * _MIN_JOURNEY_COUNT:
        raise EdgeReidError(
            f"the recordings contain {len(crops)} crossings, but the embedder needs {_MIN_JOURNEY_COUNT} journeys: "
            "record for longer"
        )
    # Each crop is listed twice, so that a sighting with one crop has a positive pair of augmented views.
    crops_by_track = [_make_crop_loaders([*track_crops, *track_crops]) for track_crops in crops.values() if track_crops]
    return run.save_model(fit_embedder(run, make_embedder_architecture(), [crops_by_track], (), [_FOOTAGE_LICENCE]))


def _make_crop_loaders(crops: Sequence[ImageArray]) -> list[CropLoader]:
    return [functools.partial(np.asarray, crop) for crop in crops]


def adapt_detector(
    run: TrainingRun, recordings: SiteRecordings, frame_count: int | None, embedder: Path | None = None
) -> AdaptationResult:
    """Fine-tune the detector on `frame_count` pseudo-labelled frames, and save the better model.

    `embedder` replaces the bundled one in the pipeline that labels a recording with depth.
    """
    default_frame_count = _DEFAULT_OVERHEAD_FRAME_COUNT if recordings.is_overhead else _DEFAULT_FRAME_COUNT
    addresses = [address for address in (recordings.entrance, recordings.exit) if address]
    frames_per_recording = (frame_count or default_frame_count) // len(addresses)
    training_examples: list[LabelledImage] = []
    validation_examples: list[LabelledImage] = []
    licences = [_FOOTAGE_LICENCE]
    labeller = run.create_labeller()
    for address in addresses:
        examples, label_licences = load_recording_examples(
            address, recordings.fps, frames_per_recording, recordings.is_overhead, labeller, embedder
        )
        positive_indices = [index for index, example in enumerate(examples) if len(example.labels.person_boxes)]
        if len(positive_indices) < 2:
            raise EdgeReidError(
                f"{len(positive_indices)} sampled frames of {address} contain people: "
                "record a few minutes with people passing"
            )
        split_index = positive_indices[int(len(positive_indices) * (1 - _VALIDATION_FRACTION))]
        training_examples += apply_background_subtraction(examples[:split_index])
        validation_examples += apply_background_subtraction(examples[split_index:])
        licences += label_licences
    adapted_model = fit_detector(run, training_examples, _TILE_PX, licences)
    score_model = functools.partial(_score_detector, validation_examples)
    return _save_better_model(run, adapted_model, score_model, len(training_examples), len(validation_examples))


def _score_detector(examples: Sequence[LabelledImage], model: Model) -> dict[str, float]:
    boxes = np.vstack([example.labels.person_boxes for example in examples])
    median_person_px = float(np.median((boxes[:, 2:] - boxes[:, :2]).max(1)))
    scale = min(_VALIDATION_PERSON_PX / median_person_px, _MAX_VALIDATION_SCALE)
    results = []
    with closing(Detector(choose_runtime(), model=model)) as detector:
        for example in examples:
            image = example.load_image()
            height, width = image.shape[:2]
            detections = detector(resize_image(image, (round(width * scale), round(height * scale))))
            results.append((detections, example.labels.scale_boxes(scale)))
    scores = evaluate_detections(results)
    return {"ap50": scores.ap50, "false_per_picture": scores.false_positives_per_image}  # the keys of `adapt --json`


def _measure_journeys(
    recordings: SiteRecordings, config: AdaptationConfig, show_progress: ProgressDisplay
) -> tuple[Sequence[Journey], CropsBySighting]:
    """Match the two recordings with the initial models, and return the journeys and each sighting's crops."""
    assert recordings.exit
    assert recordings.entrance_line
    assert recordings.exit_line
    crops: dict[int, Sequence[ImageArray]] = {}
    with show_progress() as report_progress:
        measurement = measure(
            recordings.entrance,
            recordings.exit,
            recordings.entrance_line,
            recordings.exit_line,
            entrance_start_s=recordings.entrance_start_s,
            exit_start_s=recordings.exit_start_s,
            fps=recordings.fps,
            detector=config.initial_detector,
            embedder=config.initial_embedder,
            progress=report_progress,
            with_crops=lambda sighting_id, crossing: crops.update({sighting_id: crossing.crops}),
        )
    return measurement.journeys, crops


def adapt_embedder(run: TrainingRun, journeys: Sequence[Journey], crops: CropsBySighting) -> AdaptationResult:
    """Fine-tune the embedder with each confident journey as one identity, and save the better model."""
    confident_journeys = [journey for journey in journeys if journey.confidence >= _MIN_JOURNEY_CONFIDENCE]
    if len(confident_journeys) < _MIN_JOURNEY_COUNT:
        raise EdgeReidError(
            f"the recordings contain {len(confident_journeys)} journeys with a confidence of at least "
            f"{_MIN_JOURNEY_CONFIDENCE}, but the embedder needs {_MIN_JOURNEY_COUNT}: record for longer"
        )
    training_journeys = confident_journeys[: int(len(confident_journeys) * (1 - _VALIDATION_FRACTION))]
    crops_by_person = [
        _make_crop_loaders([*crops[journey.entrance], *crops[journey.exit]]) for journey in training_journeys
    ]
    # Low-confidence journeys are included, or validation would hold only people whom the original model finds easy.
    validation_journeys = [journey for journey in journeys if journey.left_s > training_journeys[-1].left_s]
    adapted_model = fit_embedder(run, make_embedder_architecture(), [crops_by_person], (), [_FOOTAGE_LICENCE])
    score_model = functools.partial(_score_embedder, validation_journeys, journeys, crops)
    return _save_better_model(run, adapted_model, score_model, len(training_journeys), len(validation_journeys))


def _score_embedder(
    query_journeys: Sequence[Journey], gallery_journeys: Sequence[Journey], crops: CropsBySighting, model: Model
) -> dict[str, float]:
    """Rank the entrance crops of `gallery_journeys` for each exit crop of `query_journeys`, by appearance alone.

    Single crops are compared, because on the mean embeddings that matched the journeys both models often score 1.
    """
    queries = [(journey.entrance, crop) for journey in query_journeys for crop in crops[journey.exit]]
    gallery = [(journey.entrance, crop) for journey in gallery_journeys for crop in crops[journey.entrance]]
    with closing(Embedder(choose_runtime(), model)) as embedder:
        exit_embeddings = np.array([embedder([crop]) for _, crop in queries])
        entrance_embeddings = np.array([embedder([crop]) for _, crop in gallery])
    query_ids, gallery_ids = (np.array([person_id for person_id, _ in items]) for items in (queries, gallery))
    ranking = evaluate_ranking(-exit_embeddings @ entrance_embeddings.T, query_ids, gallery_ids)
    return {"mAP": ranking.mean_ap, "rank1": ranking.compute_cmc(1)[0]}


def _save_better_model(
    run: TrainingRun,
    adapted_model: Model,
    score_model: Callable[[Model], dict[str, float]],
    training_count: int,
    validation_count: int,
) -> AdaptationResult:
    """Save the adapted model if its first score is higher, and otherwise the original model.

    A model that was trained from the backbone has no original.
    """
    scores_after = score_model(adapted_model)
    if run.is_from_backbone:
        manifest_path = run.save_model(adapted_model)
        return AdaptationResult(training_count, validation_count, None, scores_after, True, manifest_path)
    original_model = open_model(run.initial_model, adapted_model.manifest.task)
    scores_before = score_model(original_model)
    primary_score = next(iter(scores_before))
    uses_adapted_model = scores_after[primary_score] > scores_before[primary_score]
    manifest_path = run.save_model(adapted_model if uses_adapted_model else original_model)
    return AdaptationResult(
        training_count, validation_count, scores_before, scores_after, uses_adapted_model, manifest_path
    )
