"""The embedder's training task, with softmax, triplet and distillation losses."""

import itertools
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from edge_reid.architectures.checkpoints import ArchitectureConfig
from edge_reid.architectures.layers import EMBEDDING_SIZE
from edge_reid.models.processing import resize_crop
from edge_reid.training.augmentations import apply_random_affine, jitter_colour, paste_occluder
from edge_reid.training.reid_validation import ValidationSet
from edge_reid.training.tasks.fingerprint import format_architecture_fingerprint
from edge_reid.training.trainer import Batch, TrainingTask, to_float_nchw
from edge_reid.utils.array_types import ImageArray

type CropLoader = Callable[[], ImageArray]
type SiteCrops = Sequence[Sequence[CropLoader]]  # the crops of each person at one site

LOSS_NAMES = ("softmax", "triplet")

_CROPS_PER_PERSON = 4  # in a batch
_MAX_UNLABELLED_BATCH_FRACTION = 0.25
_UNLABELLED_BATCH_FRACTION_WITH_TEACHER = 0.6
_MIN_PEOPLE_PER_SITE = 5  # in a batch, on average: a person's hard negatives come from the same site
_CENTRE_MOMENTUM = 0.5
_INITIALISATION_BATCH_SIZE = 32  # in people
_RECOMBINATION_PROBABILITY = 0.25  # that an unlabelled crop gets another's lower half, when there is a teacher
_UNLABELLED_AUGMENTATION_STRENGTH = 1.7  # stronger, because only augmentation distinguishes such a crop's two views
_OCCLUSION_PROBABILITY = 0.4
_SOFTMAX_SCALE = 20.0
_SOFTMAX_MARGIN = 0.15
_TRIPLET_SCALE = 8.0
_DISTILLATION_SIMILARITY_SCALE = 12.0
_DISTILLATION_COSINE_WEIGHT = 8.0
_SUPERVISED_WEIGHT_WITH_TEACHER = 0.3


class Teacher(NamedTuple):
    """A trained embedder to distil."""

    architecture: ArchitectureConfig
    network: Any


class ReidTask(TrainingTask):
    """Metric learning on the people of `sites`.

    Without a teacher, each of `unlabelled_crops` is a separate identity. With one, they are only distilled.
    """

    def __init__(
        self,
        architecture: ArchitectureConfig,
        network: Any,
        sites: Sequence[SiteCrops],
        unlabelled_crops: Sequence[CropLoader] = (),
        loss_names: Collection[str] = LOSS_NAMES,
        teacher: Teacher | None = None,
        validation_sets: Sequence[ValidationSet] = (),
    ) -> None:
        crops_by_person = [crops for site in sites for crops in site]
        crop_counts = ([len(crops) for crops in crops_by_person], len(unlabelled_crops))
        student_fingerprint = format_architecture_fingerprint(architecture)
        teacher_fingerprint = format_architecture_fingerprint(teacher.architecture) if teacher else None
        super().__init__(network, f"{student_fingerprint} {crop_counts} {sorted(loss_names)} {teacher_fingerprint}")
        self._architecture = architecture
        self._crops_by_person = crops_by_person
        self._unlabelled_crops = unlabelled_crops
        self._loss_names = loss_names
        self._teacher_input_size = teacher.architecture.size if teacher else architecture.size
        self.teacher = teacher.network.requires_grad_(False) if teacher else None
        self._validation_sets = validation_sets
        self._site_sizes = np.array([len(site) for site in sites])
        self._site_weights = np.sqrt([sum(map(len, site)) for site in sites])
        self._site_ids = torch.from_numpy(np.repeat(np.arange(len(sites)), self._site_sizes))  # of each person
        # Each person's running mean embedding. It gets no gradient, but saved optimiser states list it as a parameter.
        self.centres = nn.Parameter(torch.zeros(len(crops_by_person), EMBEDDING_SIZE))
        self._teacher_rotation: Tensor
        self.register_buffer("_teacher_rotation", torch.eye(EMBEDDING_SIZE), persistent=False)

    def align_teacher(self) -> None:
        """Rotate the teacher's embeddings onto those of the trained student (orthogonal Procrustes).

        A rotation preserves the teacher's similarities, and keeps the student in a revision of its embedding space.
        """
        student_embeddings = functional.normalize(self._embed_people(self.network, self._architecture.size))
        teacher_embeddings = functional.normalize(self._embed_people(self.teacher, self._teacher_input_size))
        left_vectors, _, right_vectors = torch.linalg.svd(teacher_embeddings.T @ student_embeddings)
        self._teacher_rotation = left_vectors @ right_vectors

    def initialise_class_centres(self, subtract_mean: bool) -> None:
        """Set each class centre to that person's mean embedding, from the teacher if there is one.

        Random centres would disrupt pretrained features. A bare backbone's embeddings need `subtract_mean`.
        """
        centres = self._embed_people(self.teacher or self.network, self._teacher_input_size) @ self._teacher_rotation
        self.centres.data[:] = functional.normalize(centres - centres.mean(0) if subtract_mean else centres)

    def _embed_people(self, network: Any, input_size: tuple[int, int]) -> Tensor:
        """Return each person's mean embedding of their first and last crop."""
        network.eval()
        embeddings = []
        for people in itertools.batched(self._crops_by_person, _INITIALISATION_BATCH_SIZE):
            layout = self._architecture.layout
            crops = [resize_crop(loaders[index](), layout, input_size) for loaders in people for index in (0, -1)]
            images = to_float_nchw(torch.from_numpy(np.array(crops)).to(self.centres.device))
            with torch.no_grad():
                embeddings.append(network(images).unflatten(0, (-1, 2)).mean(1))
        return torch.cat(embeddings)

    def sample_batch(self, rng: np.random.Generator, batch_size: int) -> Batch:
        """Return augmented images and their labels. Unlabelled crops get negative labels."""
        selection = self._select_crops(rng, batch_size)
        layout = self._architecture.layout
        width, height = self._architecture.size
        channel_count = 3
        if layout == "rgbd":  # the input holds colour and depth side by side
            width //= 2
            channel_count = 4
        crops = []
        for load_crop, label in selection:
            strength = 1.0 if label >= 0 else _UNLABELLED_AUGMENTATION_STRENGTH
            crop = cv2.resize(load_crop()[..., :channel_count], (width, height))
            if self.teacher and label < 0 and rng.random() < _RECOMBINATION_PROBABILITY:
                load_other_crop = self._unlabelled_crops[int(rng.integers(len(self._unlabelled_crops)))]
                waist_row = int(rng.uniform(0.45, 0.6) * height)
                crop[waist_row:] = cv2.resize(load_other_crop()[..., :channel_count], (width, height))[waist_row:]
            crop = apply_random_affine(crop, rng, strength)
            crops.append(jitter_colour(crop, rng, strength))
        for index in np.flatnonzero(rng.random(len(crops)) < _OCCLUSION_PROBABILITY):
            paste_occluder(crops[index], crops[index - _CROPS_PER_PERSON], rng)
        images = np.array([resize_crop(crop, layout, self._architecture.size) for crop in crops])
        return images, np.array([label for _, label in selection])

    def _select_crops(self, rng: np.random.Generator, batch_size: int) -> list[tuple[CropLoader, int]]:
        """Return (loader, label) pairs: _CROPS_PER_PERSON for each chosen person, and then the unlabelled crops."""
        fraction = _UNLABELLED_BATCH_FRACTION_WITH_TEACHER
        if not self.teacher:  # the unlabelled crops are weighted as one more site
            weight = len(self._unlabelled_crops) ** 0.5
            fraction = min(weight / (weight + self._site_weights.sum()), _MAX_UNLABELLED_BATCH_FRACTION)
        view_count = 1 if self.teacher else 2
        unlabelled_count = min(len(self._unlabelled_crops), int(batch_size * fraction) // view_count)
        labelled_size = batch_size - view_count * unlabelled_count
        selection = []
        for label in self._select_people(rng, max(2, labelled_size // _CROPS_PER_PERSON)):
            loaders = self._crops_by_person[label]
            indices = np.resize(rng.permutation(len(loaders)), _CROPS_PER_PERSON).tolist()
            selection += [(loaders[index], label) for index in indices]
        for index in rng.choice(len(self._unlabelled_crops), unlabelled_count, replace=False).tolist():
            selection += [(self._unlabelled_crops[index], -1 - index)] * view_count
        return selection

    def _select_people(self, rng: np.random.Generator, person_count: int) -> list[int]:
        """Return up to `person_count` labels. A site's share is proportional to the square root of its crop count."""
        first_labels = np.cumsum(self._site_sizes) - self._site_sizes
        weights = self._site_weights
        group_count = max(1, person_count // _MIN_PEOPLE_PER_SITE)
        group_sites = rng.choice(len(weights), group_count, p=weights / weights.sum())
        person_counts = np.bincount(np.resize(group_sites, person_count), minlength=len(weights))
        labels: list[int] = []
        for first_label, site_size, count in zip(first_labels, self._site_sizes, person_counts):
            labels += (first_label + rng.choice(site_size, min(count, site_size), replace=False)).tolist()
        return labels

    def forward(self, *batch: Tensor) -> dict[str, Tensor]:
        """Return the selected supervised losses, and the distillation losses if there is a teacher."""
        images = to_float_nchw(batch[0])
        labels = batch[1]
        embeddings = functional.normalize(self.network(images).float())
        teacher_embeddings = None
        if self.teacher:
            teacher_images = functional.interpolate(images, self._teacher_input_size[::-1], mode="bilinear")
            teacher_embeddings = functional.normalize(self.teacher(teacher_images).float())
        labelled_count = int((labels >= 0).sum())
        triplet_count = labelled_count if self.teacher else len(labels)
        with torch.autocast(images.device.type, enabled=False):
            losses = {}
            if "softmax" in self._loss_names:
                losses["softmax"] = self._compute_softmax_loss(embeddings[:labelled_count], labels[:labelled_count])
                self._update_class_centres(embeddings[:labelled_count], labels[:labelled_count])
            if "triplet" in self._loss_names:
                losses["triplet"] = _compute_triplet_loss(embeddings[:triplet_count], labels[:triplet_count])
            if teacher_embeddings is None:
                return losses
            weighted_losses = {name: _SUPERVISED_WEIGHT_WITH_TEACHER * loss for name, loss in losses.items()}
            rotated_embeddings = teacher_embeddings @ self._teacher_rotation
            return weighted_losses | _compute_distillation_losses(embeddings, rotated_embeddings)

    def measure_validation_scores(self) -> dict[str, float]:
        """Return rank-1 on each validation set."""
        return {f"{data.name} rank-1": data.measure_rank1(self.network) for data in self._validation_sets}

    def _compute_softmax_loss(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        """Return the additive-margin cosine softmax loss of unit embeddings, among the people of the same site.

        Other sites are excluded because their backgrounds would identify them, and they may share people.
        """
        self._site_ids = self._site_ids.to(labels.device)
        cosines = embeddings @ self.centres.detach().clone().T
        logits = _SOFTMAX_SCALE * (cosines - _SOFTMAX_MARGIN * functional.one_hot(labels, len(self.centres)))
        is_other_site = self._site_ids[labels, None] != self._site_ids
        return functional.cross_entropy(logits.masked_fill(is_other_site, -torch.inf), labels)

    def _update_class_centres(self, embeddings: Tensor, labels: Tensor) -> None:
        with torch.no_grad():
            people = labels[::_CROPS_PER_PERSON]
            means = functional.normalize(embeddings.unflatten(0, (-1, _CROPS_PER_PERSON)).mean(1))
            self.centres[people] = functional.normalize(means.lerp(self.centres[people], _CENTRE_MOMENTUM))


def _compute_triplet_loss(embeddings: Tensor, labels: Tensor) -> Tensor:
    """Return the batch-hard triplet loss of unit embeddings, with a soft margin."""
    distances = (2 - 2 * embeddings @ embeddings.T).clamp(min=1e-6).sqrt()
    is_positive = labels[:, None] == labels
    hardest_positives = distances.masked_fill(~is_positive, 0).amax(1)
    hardest_negatives = distances.masked_fill(is_positive, 2).amin(1)
    return functional.softplus(_TRIPLET_SCALE * (hardest_positives - hardest_negatives)).mean()


def _compute_distillation_losses(student_embeddings: Tensor, teacher_embeddings: Tensor) -> dict[str, Tensor]:
    """Return the cosine loss to the teacher's embeddings, and the KL divergence from its in-batch similarities."""
    batch_size = len(student_embeddings)
    is_off_diagonal = ~torch.eye(batch_size, dtype=torch.bool, device=student_embeddings.device)
    student_logits, teacher_logits = (
        (_DISTILLATION_SIMILARITY_SCALE * embeddings @ embeddings.T)[is_off_diagonal].view(batch_size, -1)
        for embeddings in (student_embeddings, teacher_embeddings)
    )
    cosine_loss = _DISTILLATION_COSINE_WEIGHT * (1 - (student_embeddings * teacher_embeddings).sum(1)).mean()
    similarity_loss = functional.kl_div(student_logits.log_softmax(1), teacher_logits.softmax(1), reduction="batchmean")
    return {"teacher's direction": cosine_loss, "teacher's ranking": similarity_loss}  # saved in the loss history
