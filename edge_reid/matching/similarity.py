"""Combines appearance and height into likelihood ratios, with separate models for each pair of cameras."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import Collection, Dict, Iterator, List, NamedTuple, Sequence

import msgspec
import numpy as np

from edge_reid.matching.appearance_model import AppearanceModel
from edge_reid.matching.appearance_steps import StepDetector
from edge_reid.matching.height_model import HeightModel, stack_heights
from edge_reid.matching.metric_learning import EARLIER_SIDE, LATER_SIDE, LearnedMetric
from edge_reid.matching.pool_size import MIN_POOL_SIZE, RecentEmbeddings
from edge_reid.matching.records import Sighting
from edge_reid.utils.array_types import BoolArray, FloatArray, IntArray
from edge_reid.utils.embedding_spaces import get_base_space

MAX_SOURCE_METRICS = 4  # for transfer learning
_MAX_SPACES_PER_PAIR = 4  # the least recently used is evicted
_MIN_TRAINING_PROBABILITY = 0.2  # a less probable match does not train the metric


@dataclass(frozen=True)
class _TransientState:
    """The state of one camera pair and embedding space that pools too few people to be saved."""

    recent: RecentEmbeddings = field(default_factory=RecentEmbeddings)
    step_detectors: tuple[StepDetector, StepDetector] = field(default_factory=lambda: (StepDetector(), StepDetector()))


class CameraPairModel(msgspec.Struct, dict=True):
    """The models that compare one camera's sightings with another's. Stored in snapshots."""

    height_model: HeightModel = msgspec.field(name="stature", default_factory=HeightModel)
    # By space key, from the least to the most recently used.
    appearance_models: Dict[str, AppearanceModel] = msgspec.field(name="looks", default_factory=dict)

    @cached_property
    def transient_states(self) -> dict[str, _TransientState]:
        """The unsaved state by space key. This is not a field, so no snapshot contains it."""
        return defaultdict(_TransientState)

    def get_appearance_model(self, sighting: Sighting) -> AppearanceModel:
        """Return the model for the embedding space of `sighting`, creating it if necessary."""
        space_key = get_space_key(sighting)
        model = self.appearance_models.pop(space_key, None)
        if model is None:
            model = AppearanceModel(LearnedMetric.create_untrained(len(sighting.embedding)))
        self.appearance_models[space_key] = model
        if len(self.appearance_models) > _MAX_SPACES_PER_PAIR:
            evicted_key = next(iter(self.appearance_models))
            del self.appearance_models[evicted_key]
            self.transient_states.pop(evicted_key, None)
        return model

    def stack_embeddings(self, side: int, sightings: Sequence[Sighting]) -> FloatArray:
        """Return the embeddings [count, dimension] of `sightings`, from one space, without steps in appearance."""
        camera_mean = self.get_appearance_model(sightings[0]).metric.compute_camera_means()[side]
        step_detector = self.transient_states[get_space_key(sightings[0])].step_detectors[side]
        embeddings = np.array([sighting.embedding for sighting in sightings])
        return step_detector.remove_steps(embeddings, [sighting.time_s for sighting in sightings], camera_mean)

    def stack_match(self, earlier: Sighting, later: Sighting) -> FloatArray:
        """Return the embeddings [side, dimension] of two sightings, as `stack_embeddings` does."""
        return np.vstack([self.stack_embeddings(EARLIER_SIDE, [earlier]), self.stack_embeddings(LATER_SIDE, [later])])

    def add_match(
        self, earlier: Sighting, later: Sighting, weight: float, source_projections: Sequence[FloatArray]
    ) -> None:
        """Train the metric on a match, and add the match to the count of different people."""
        model = self.get_appearance_model(later)
        embeddings = self.stack_match(earlier, later)
        recent = self.transient_states[get_space_key(later)].recent
        model.pool_size.add_match(recent, later.time_s, embeddings, model.metric.compute_camera_means())
        model.metric.add_match(embeddings[LATER_SIDE], embeddings[EARLIER_SIDE], weight, source_projections)

    def add_sighting(self, side: int, sighting: Sighting) -> None:
        """Add `sighting` to the mean embedding of the camera on `side`, and to the count of different people."""
        model = self.get_appearance_model(sighting)
        model.metric.update_mean(side, sighting.embedding)
        state = self.transient_states[get_space_key(sighting)]
        model.pool_size.add_sighting(state.recent, side, sighting.time_s, sighting.embedding)
        state.step_detectors[side].update_segments(
            state.recent.sightings[side],
            model.metric.compute_camera_means()[side],
            float(model.metric.embedding_counts[side]),
        )

    def to_anonymised(self) -> CameraPairModel:
        """Return a shallow copy without the models that pool fewer than MIN_POOL_SIZE different people.

        Heights cannot tell people apart, so the height model relies on the appearance models' counts.
        """
        models = {key: model for key, model in self.appearance_models.items() if model.pool_size.is_sufficient}
        has_pooled_heights = bool(models) and self.height_model.bias.weight >= MIN_POOL_SIZE
        return CameraPairModel(self.height_model if has_pooled_heights else HeightModel(), models)


class CameraModel(NamedTuple):
    """The models of a pair of different cameras, and the side on which one camera is."""

    pair_model: CameraPairModel
    appearance_model: AppearanceModel
    side: int


class SimilarityModel(msgspec.Struct):
    """Everything that one queue has learned about its cameras. Its anonymised copy is the `likeness` snapshot."""

    # By earlier camera, then by later camera.
    pair_models: Dict[str, Dict[str, CameraPairModel]] = msgspec.field(name="pairs", default_factory=dict)
    # Other queues' projections by space key. Always empty in a snapshot.
    imported_projections: Dict[str, List[FloatArray]] = msgspec.field(name="borrowed", default_factory=dict)

    def get_pair_model(self, earlier_camera: str, later_camera: str) -> CameraPairModel:
        """Return the model of a camera pair, creating it if necessary."""
        by_later_camera = self.pair_models.setdefault(earlier_camera, {})
        if later_camera not in by_later_camera:
            by_later_camera[later_camera] = CameraPairModel()
        return by_later_camera[later_camera]

    def get_source_projections(self, space_key: str) -> list[FloatArray]:
        """Return the trained projections from which a new camera pair can learn, this queue's own first."""
        projections = [
            metric.projection
            for key, metric in self._iter_metrics()
            if key == space_key and metric.is_trained and metric.projection is not None
        ]
        return [*projections, *self.imported_projections.get(space_key, ())][:MAX_SOURCE_METRICS]

    def import_projections(self, other: SimilarityModel) -> None:
        """Add another queue's trained projections to the sources for transfer learning."""
        for space_key in {key for key, _ in other._iter_metrics()}:
            projections = [*self.imported_projections.get(space_key, ()), *other.get_source_projections(space_key)]
            self.imported_projections[space_key] = projections[:MAX_SOURCE_METRICS]

    def has_trained_metric(self, earlier_camera: str, later_camera: str) -> bool:
        """Return whether the camera pair has a trained metric in any embedding space."""
        pair_model = self.pair_models.get(earlier_camera, {}).get(later_camera)
        if pair_model is None:
            return False
        return any(model.metric.is_trained for model in pair_model.appearance_models.values())

    def update_camera_means(self, sighting: Sighting, is_entrance: bool, opposite_cameras: Collection[str]) -> None:
        """Add an `in` sighting to its camera's mean embedding, in each pair that includes the camera.

        The camera also forms a pair with itself, which matches reverse crossings.
        """
        camera = sighting.camera
        if is_entrance:
            roles = [(camera, other, EARLIER_SIDE) for other in opposite_cameras]
        else:
            roles = [(other, camera, LATER_SIDE) for other in opposite_cameras]
        roles += [(camera, camera, EARLIER_SIDE), (camera, camera, LATER_SIDE)]
        for earlier_camera, later_camera, side in roles:
            self.get_pair_model(earlier_camera, later_camera).add_sighting(side, sighting)

    def find_camera_model(self, camera: str, space_key: str) -> CameraModel | None:
        """Return the best-trained models of the pairs of different cameras that include `camera`, if there are any."""
        candidates = [
            CameraModel(pair_model, pair_model.appearance_models[space_key], pair.index(camera))
            for earlier_camera, by_later_camera in self.pair_models.items()
            for later_camera, pair_model in by_later_camera.items()
            if (pair := (earlier_camera, later_camera)).count(camera) == 1 and space_key in pair_model.appearance_models
        ]
        return max(candidates, key=lambda candidate: candidate.appearance_model.metric.match_weight, default=None)

    def to_anonymised(self) -> SimilarityModel:
        """Return a shallow copy without imported projections, or models that pool too few different people."""
        return SimilarityModel(
            {
                earlier_camera: {camera: pair_model.to_anonymised() for camera, pair_model in by_later_camera.items()}
                for earlier_camera, by_later_camera in self.pair_models.items()
            }
        )

    def expire_recent_embeddings(self, time_s: float) -> None:
        """Erase the embeddings that are too old at `time_s` for counting different people."""
        for pair_model in self._iter_pair_models():
            for state in pair_model.transient_states.values():
                state.recent.expire_embeddings(time_s)

    def initialise_pool_sizes(self) -> None:
        """Count each match as a different person, as snapshots before format version 2 did."""
        for pair_model in self._iter_pair_models():
            for model in pair_model.appearance_models.values():
                model.pool_size.add_distinct_people(model.metric.match_weight)

    def _iter_pair_models(self) -> Iterator[CameraPairModel]:
        for by_later_camera in self.pair_models.values():
            yield from by_later_camera.values()

    def _iter_metrics(self) -> Iterator[tuple[str, LearnedMetric]]:
        """Yield the space key and the metric of every appearance model."""
        for pair_model in self._iter_pair_models():
            for space_key, appearance_model in pair_model.appearance_models.items():
                yield space_key, appearance_model.metric


@dataclass(frozen=True)
class _Block:
    """The rows and columns of a comparison that share a camera pair and a pair of embedding spaces."""

    pair_model: CameraPairModel
    appearance_model: AppearanceModel | None  # None if the two embedding spaces differ
    rows: list[int]
    columns: IntArray


@dataclass(frozen=True)
class PairwiseSimilarity:
    """The result of `compare_sightings`. Rows are later sightings, and columns are earlier sightings."""

    model: SimilarityModel
    later_sightings: Sequence[Sighting]
    earlier_sightings: Sequence[Sighting]
    later_heights: FloatArray
    earlier_heights: FloatArray
    scores: FloatArray  # equation (5), or 0 between different embedding spaces
    likelihood_ratios: FloatArray  # the product of equations (6) and (7)
    blocks: Sequence[_Block]

    def update_model(self, row: int, probabilities: FloatArray, is_negative: BoolArray) -> None:
        """Train `model` on one later sighting's final match `probabilities` [earlier_count].

        `is_negative` marks the pairs that time and order exclude. The scores were computed before this update, so a
        match never serves as evidence for itself.
        """
        sighting = self.later_sightings[row]
        for block in self.blocks:
            if row not in block.rows:
                continue
            columns = block.columns
            if sighting.height_m is not None:
                height_model = block.pair_model.height_model
                height_model.update(self.later_heights[[row]], self.earlier_heights[columns], probabilities[columns])
            if block.appearance_model is None:
                continue
            block.appearance_model.update_score_distributions(
                self.scores[row, columns], probabilities[columns], is_negative[columns]
            )
            best_column = int(columns[probabilities[columns].argmax()])
            if probabilities[best_column] >= _MIN_TRAINING_PROBABILITY:
                block.pair_model.add_match(
                    self.earlier_sightings[best_column],
                    sighting,
                    float(probabilities[best_column]),
                    self.model.get_source_projections(get_space_key(sighting)),
                )


def compare_sightings(
    model: SimilarityModel,
    later_sightings: Sequence[Sighting],
    earlier_sightings: Sequence[Sighting],
    is_new: BoolArray,
    sharpness: float = 1,
) -> PairwiseSimilarity:
    """Compute the same-person likelihood ratio of every pair of a later and an earlier sighting.

    `is_new` [later_count] marks the sightings that are compared for the first time, whose cosines update the
    statistics of negative pairs. `sharpness` is the exponent of equation (6).
    """
    shape = len(later_sightings), len(earlier_sightings)
    later_heights = stack_heights(later_sightings)
    earlier_heights = stack_heights(earlier_sightings)
    scores = np.zeros(shape)
    ratios = np.ones(shape)
    blocks = []
    for block in _iter_blocks(model, later_sightings, earlier_sightings):
        blocks.append(block)
        cells = np.ix_(block.rows, block.columns)
        if appearance_model := block.appearance_model:
            later_embeddings = block.pair_model.stack_embeddings(
                LATER_SIDE, [later_sightings[row] for row in block.rows]
            )
            earlier_embeddings = block.pair_model.stack_embeddings(
                EARLIER_SIDE, [earlier_sightings[column] for column in block.columns.tolist()]
            )
            cosines = appearance_model.metric.compute_cosines(later_embeddings, earlier_embeddings).astype(float)
            appearance_model.update_negative_cosines(cosines[is_new[block.rows]])
            block_scores = appearance_model.compute_scores(cosines)
            scores[cells] = block_scores
            ratios[cells] = appearance_model.compute_likelihood_ratios(block_scores, sharpness)
        if not np.isnan(later_heights[block.rows]).all():
            ratios[cells] *= block.pair_model.height_model.compute_likelihood_ratios(
                later_heights[block.rows], earlier_heights[block.columns]
            )
    return PairwiseSimilarity(
        model, later_sightings, earlier_sightings, later_heights, earlier_heights, scores, ratios, blocks
    )


def _iter_blocks(
    model: SimilarityModel, later_sightings: Sequence[Sighting], earlier_sightings: Sequence[Sighting]
) -> Iterator[_Block]:
    """Partition a comparison into blocks, and initialise the metric of each new pair of different cameras."""
    earlier_groups = group_indices(earlier_sightings)
    for (later_camera, space_key), rows in group_indices(later_sightings).items():
        for (earlier_camera, earlier_space_key), columns in earlier_groups.items():
            pair_model = model.get_pair_model(earlier_camera, later_camera)
            appearance_model = None
            if space_key == earlier_space_key:
                appearance_model = pair_model.get_appearance_model(later_sightings[rows[0]])
                if earlier_camera != later_camera:
                    appearance_model.metric.initialise_projection(model.get_source_projections(space_key))
            yield _Block(pair_model, appearance_model, rows, np.array(columns))


def group_indices(sightings: Sequence[Sighting]) -> dict[tuple[str, str], list[int]]:
    """Group the indices of `sightings` by camera and space key."""
    groups = defaultdict(list)
    for index, sighting in enumerate(sightings):
        groups[sighting.camera, get_space_key(sighting)].append(index)
    return groups


def get_space_key(sighting: Sighting) -> str:
    """Return the base embedding space and the length as one string, which is a key in snapshots."""
    return f"{get_base_space(sighting.space)} {len(sighting.embedding)}"
