"""Learns a new camera's metric from the other cameras' metrics and a few labelled people (Ahmed et al., 2020)."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edge_reid.datasets.splits import EvaluationItems, Split, make_splits
from edge_reid.errors import EdgeReidError
from edge_reid.evaluation.evaluator import MethodScore
from edge_reid.evaluation.feature_extractor import FeatureExtractor
from edge_reid.evaluation.methods.metric_learning import (
    compute_kissme_matrix,
    compute_pair_covariances,
    compute_squared_distances,
    fit_kissme_pca,
)
from edge_reid.evaluation.saved_metric import SavedMetric
from edge_reid.matching.metric_transfer import factorise_metric, transfer_metric
from edge_reid.metrics.ranking import Ranking, evaluate_ranking
from edge_reid.utils.array_types import BoolArray, FloatArray, IntArray
from edge_reid.utils.progress import track_progress

_MIN_PERSON_COUNT = 2


@dataclass(frozen=True)
class OnboardingResult:
    """The scores of the new camera's queries against the other cameras' gallery."""

    scores: Sequence[MethodScore]  # the transferred metric, then two baselines
    source_metric_count: int
    labelled_person_count: int
    metric: SavedMetric  # from the last trial


def onboard_camera(
    items: EvaluationItems,
    extractor: FeatureExtractor,
    descriptor: str,
    camera: str,
    *,
    label_fraction: float,
    trial_count: int,
    seed: int,
) -> OnboardingResult:
    """Evaluate metric transfer to `camera`. Each trial labels a random `label_fraction` of its training people."""
    protocol_splits = make_splits(items, True, trial_count, seed)
    splits = list(itertools.islice(itertools.cycle(protocol_splits), trial_count))
    is_target = items.camera_ids == _find_camera_id(items, camera)
    features = extractor.extract_features(descriptor, [samples[0].file for samples in items.samples])
    rankings: dict[str, list[Ranking]] = defaultdict(list)
    for trial, split in enumerate(track_progress(splits, "Trials", trial_count)):
        source_items = split.train[~is_target[split.train]]
        if trial == 0 or split is not splits[trial - 1]:  # trials on a fixed split share their source metrics
            pca = fit_kissme_pca(features[source_items])
            reduced_features = pca(features)
            source_metrics = _fit_source_metrics(items, reduced_features, source_items)

        candidates = _find_shared_people(items, split, is_target)
        labelled_count = max(_MIN_PERSON_COUNT, round(label_fraction * len(candidates)))
        if len(candidates) < labelled_count:
            raise EdgeReidError(
                f"{len(candidates)} training people appear in both camera {camera} and another camera, "
                f"expected at least {labelled_count}"
            )
        labelled_people = np.random.default_rng([seed, trial]).choice(candidates, labelled_count, replace=False)
        labelled_items = split.train[np.isin(items.person_ids[split.train], labelled_people)]
        positive_covariance, negative_covariance = compute_pair_covariances(
            reduced_features[labelled_items], items.person_ids[labelled_items], is_target[labelled_items].astype(int)
        )
        transferred_metric = transfer_metric(source_metrics, positive_covariance, negative_covariance, labelled_count)
        metrics = {
            "on-boarded": transferred_metric,
            "averaged sources": np.mean(source_metrics, 0),
            "KISSME on the new camera alone": compute_kissme_matrix(positive_covariance, negative_covariance),
        }

        queries = split.queries[is_target[split.queries]]
        gallery = split.gallery[~is_target[split.gallery]]
        for name, metric in metrics.items():
            projected = reduced_features @ factorise_metric(metric).astype(np.float32)
            distances = compute_squared_distances(projected[queries], projected[gallery])
            rankings[name].append(evaluate_ranking(distances, items.person_ids[queries], items.person_ids[gallery]))

    scores = [MethodScore(name, metric_rankings) for name, metric_rankings in rankings.items()]
    projection = pca.append_matrix(factorise_metric(transferred_metric))
    training_people = items.person_names[np.unique(items.person_ids[source_items])].tolist()
    saved_metric = SavedMetric(descriptor, projection, training_people)
    return OnboardingResult(scores, len(source_metrics), labelled_count, saved_metric)


def _find_camera_id(items: EvaluationItems, camera: str) -> int:
    """Return the index of `camera`, ignoring case and leading zeros."""
    names = [name.lower().lstrip("0") for name in items.camera_names]
    if len(names) < 3:
        raise EdgeReidError(f"{items.dataset.root} must have the new camera and two others, as in PERSON/CAMERA/1.jpg")
    target_name = camera.lower().lstrip("0")
    if target_name not in names:
        raise EdgeReidError(f"--camera {camera!r} is not in the data set: use one of {', '.join(items.camera_names)}")
    return names.index(target_name)


def _find_shared_people(items: EvaluationItems, split: Split, is_target: BoolArray) -> IntArray:
    """Return the ids of the training people who appear in both the target camera and another camera."""
    person_ids = items.person_ids[split.train]
    return np.intersect1d(person_ids[~is_target[split.train]], person_ids[is_target[split.train]])


def _fit_source_metrics(items: EvaluationItems, features: FloatArray, source_items: IntArray) -> list[FloatArray]:
    """Return a KISSME matrix for each pair of source cameras that have people in common."""
    metrics = []
    camera_ids = items.camera_ids[source_items]
    for camera_pair in itertools.combinations(np.unique(camera_ids), 2):
        first_items, second_items = (source_items[camera_ids == camera_id] for camera_id in camera_pair)
        shared_people = np.intersect1d(items.person_ids[first_items], items.person_ids[second_items])
        if len(shared_people) >= _MIN_PERSON_COUNT:
            indices = np.concatenate([first_items, second_items])
            covariances = compute_pair_covariances(
                features[indices], items.person_ids[indices], items.camera_ids[indices]
            )
            metrics.append(compute_kissme_matrix(*covariances))
    if not metrics:
        raise EdgeReidError("no two of the other cameras have training people in common, so there is no source metric")
    return metrics
