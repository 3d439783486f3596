"""Track pooling by an RNN (McLaughlin et al., 2016) or its feed-forward approximation, the FNN (Boin et al., 2019)."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from edge_reid.errors import EdgeReidError
from edge_reid.training.trainer import Batch, TrainingConfig, TrainingTask, run_training_loop
from edge_reid.utils.array_types import FloatArray, IntArray

_HIDDEN_SIZE = 128
_CLIP_LENGTH = 16
_DROPOUT_RATE = 0.2
_CONTRASTIVE_MARGIN = 2.0
_STEP_COUNT = 200
_PAIRS_PER_BATCH = 16
_LEARNING_RATE = 1e-3


class PoolingNetwork(nn.Module):
    """A simple RNN whose outputs are averaged over time."""

    def __init__(self, input_size: int) -> None:
        super().__init__()
        self.input_layer = nn.Linear(input_size, _HIDDEN_SIZE)
        self.recurrent_layer = nn.Linear(_HIDDEN_SIZE, _HIDDEN_SIZE)
        self.dropout = nn.Dropout(_DROPOUT_RATE)
        # Initialise to mean pooling, because there are too few tracks to learn that from random weights.
        nn.init.eye_(self.input_layer.weight)
        nn.init.zeros_(self.recurrent_layer.weight)

    def forward(self, frames: Tensor, recurrent: bool) -> Tensor:
        """Pool [track_count, frame_count, input_size] features to [track_count, 128].

        Unless `recurrent`, each frame's own input replaces the previous frame's output, which gives the FNN.
        """
        inputs = self.input_layer(self.dropout(frames))
        if not recurrent:
            return (inputs + self.recurrent_layer(self.dropout(inputs.tanh()))).mean(1)
        outputs = [torch.zeros_like(inputs[:, 0])]
        for frame_input in inputs.unbind(1):
            outputs.append(frame_input + self.recurrent_layer(self.dropout(outputs[-1].tanh())))
        return torch.stack(outputs[1:]).mean(0)


class _PoolingTask(TrainingTask):
    """Siamese training on pairs of clips through the RNN or, if `frame_wise`, on as many frames through the FNN."""

    def __init__(self, tracks_by_person: Sequence[Sequence[FloatArray]], frame_wise: bool) -> None:
        super().__init__(PoolingNetwork(tracks_by_person[0][0].shape[1]))
        self.classifier = nn.Linear(_HIDDEN_SIZE, len(tracks_by_person))
        self._tracks_by_person = tracks_by_person
        self._frame_wise = frame_wise

    def sample_batch(self, rng: np.random.Generator, batch_size: int) -> Batch:
        """Return clips and their labels, in consecutive pairs. Every second pair is positive."""
        pair_count = batch_size * _CLIP_LENGTH if self._frame_wise else batch_size
        clip_length = 1 if self._frame_wise else _CLIP_LENGTH
        labels = rng.integers(len(self._tracks_by_person), size=(pair_count, 2))
        labels[::2, 1] = labels[::2, 0]
        random_values = rng.integers(1 << 30, size=(pair_count, 3)).tolist()
        clips = []
        for pair_labels, (first_index, index_offset, start_frame) in zip(labels.tolist(), random_values):
            first_tracks, second_tracks = (self._tracks_by_person[label] for label in pair_labels)
            # A positive pair gets two different tracks.
            second_index = first_index + 1 + index_offset % (len(second_tracks) - 1)
            for tracks, index in (first_tracks, first_index), (second_tracks, second_index):
                track = tracks[index % len(tracks)]
                start = start_frame % len(track)
                clips.append(track.take(range(start, start + clip_length), 0, mode="wrap"))
        return np.array(clips), labels.ravel()

    def forward(self, *batch: Tensor) -> dict[str, Tensor]:
        """Return the contrastive and identity classification losses."""
        clips, labels = batch
        pooled = self.network(clips, recurrent=not self._frame_wise)
        distances = functional.pairwise_distance(pooled[::2], pooled[1::2])
        is_positive = labels[::2] == labels[1::2]
        pair_losses = torch.where(is_positive, distances, functional.relu(_CONTRASTIVE_MARGIN - distances)) ** 2 / 2
        return {
            "contrastive": pair_losses.mean(),
            "identity": functional.cross_entropy(self.classifier(pooled), labels),
        }


def fit_pooling(
    pooling: str, tracks: Sequence[FloatArray], person_ids: IntArray, seed: int
) -> Callable[[FloatArray], FloatArray]:
    """Train on `tracks`, and return a function that pools one track's [frame_count, dimension_count] features.

    `pooling` is rnn; fnn, which runs the RNN's weights without recurrence; or fnn-frm, which is trained frame by frame.
    """
    mean_norm = float(np.linalg.norm(np.concatenate(tracks), axis=1).mean())
    scale = np.float32(_CONTRASTIVE_MARGIN / max(mean_norm, 1e-9))
    tracks_by_person = defaultdict(list)
    for track, person_id in zip(tracks, person_ids):
        tracks_by_person[person_id].append(track * scale)
    multi_track_people = [person_tracks for person_tracks in tracks_by_person.values() if len(person_tracks) > 1]
    if len(multi_track_people) < 2:
        raise EdgeReidError(
            f"{pooling} needs at least 2 training people with two tracks each, got {len(multi_track_people)}"
        )
    torch.manual_seed(seed)
    task = _PoolingTask(multi_track_people, frame_wise=pooling == "fnn-frm")
    run_training_loop(task, TrainingConfig(_STEP_COUNT, _PAIRS_PER_BATCH, _LEARNING_RATE, seed, "cpu"))

    def pool_track(track: FloatArray) -> FloatArray:
        track = np.tile(track, (math.ceil(_CLIP_LENGTH / len(track)), 1))  # a short track is repeated, as in training
        with torch.inference_mode():
            frames = torch.from_numpy(track * scale)[None]
            pooled: FloatArray = task.network(frames, recurrent=pooling == "rnn")[0].numpy()
        return pooled

    return pool_track
