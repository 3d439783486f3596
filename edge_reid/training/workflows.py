"""The workflows of `edge-reid train`.

Each `train_` function loads its data from disk, and each `fit_` function takes loaded examples. All return the trained
model in memory. `data_licence` overrides the licence terms that the model's manifest records for the data.
"""

import itertools
import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from edge_reid.architectures.checkpoints import DEFAULT_INPUT_SIZES, ArchitectureConfig, load_model_network
from edge_reid.architectures.layers import DEFAULT_BACKBONE
from edge_reid.datasets.crop_files import CropFile, find_crops
from edge_reid.datasets.dataset import DISTRACTOR_PREFIX, UNSTATED_LICENCE, Dataset
from edge_reid.datasets.reid import filter_readable_files, open_dataset
from edge_reid.errors import EdgeReidError
from edge_reid.models.model import Model, open_model
from edge_reid.training.detection_data import load_directory_examples
from edge_reid.training.pseudo_labels import CROPS_PER_MOSAIC, SAM_LICENCE
from edge_reid.training.reid_validation import ValidationSet
from edge_reid.training.run import TrainingRun
from edge_reid.training.scene_synthesis import crop_to_mask
from edge_reid.training.space_revisions import assign_revision_space
from edge_reid.training.tasks.detection import DetectionTask, LabelledImage
from edge_reid.training.tasks.reid import LOSS_NAMES, CropLoader, ReidTask, SiteCrops, Teacher
from edge_reid.training.tasks.segmentation import SegmentationTask
from edge_reid.training.trainer import select_device
from edge_reid.utils.array_types import ImageArray
from edge_reid.utils.images import read_image
from edge_reid.utils.progress import track_progress
from edge_reid.utils.sampling import sample_evenly

log = logging.getLogger(__name__)

_MIN_IMAGE_COUNT = 8
_CALIBRATION_IMAGE_COUNT = 96
_MAX_OCCLUDER_COUNT = 8000


def train_detector(
    run: TrainingRun,
    directories: Sequence[Path],
    occluder_directories: Sequence[Path],
    tile_px: int,
    data_licence: str | None,
) -> Model:
    """Train a detector on the images in `directories`. DETR labels those without a YOLO label file.

    A directory's share of the batches is proportional to the square root of its image count. The people in the crops
    of `occluder_directories` are pasted into the images.
    """
    crops_with_masks, licences = _load_masked_crops(run, occluder_directories, _MAX_OCCLUDER_COUNT, data_licence)
    occluders = [
        crop_to_mask(np.dstack([crop[..., :3], cv2.resize(mask, crop.shape[1::-1])]))
        for crop, mask in crops_with_masks
        if mask.any()
    ]
    examples = []
    labeller = run.create_labeller()
    for directory in directories:
        directory_examples, label_licences = load_directory_examples(directory, labeller)
        weight = len(directory_examples) ** -0.5
        examples += [replace(example, occluders=occluders, sampling_weight=weight) for example in directory_examples]
        licences += [_format_directory_licence(directory, data_licence), *label_licences]
    return fit_detector(run, examples, tile_px, licences)


def fit_detector(run: TrainingRun, examples: Sequence[LabelledImage], tile_px: int, licences: Sequence[str]) -> Model:
    """Train a detector on tiles of `examples`."""
    positive_examples = [example for example in examples if len(example.labels.person_boxes)]
    if len(positive_examples) < _MIN_IMAGE_COUNT:
        raise EdgeReidError(
            f"{len(positive_examples)} of {len(examples)} images contain people, but training needs {_MIN_IMAGE_COUNT}"
        )
    architecture, network = run.initialise_network(ArchitectureConfig("grid", DEFAULT_INPUT_SIZES["grid"]))
    calibration_examples = sample_evenly(positive_examples, _CALIBRATION_IMAGE_COUNT)
    calibration_images = [example.load_image() for example in calibration_examples]
    return run.train_and_export(architecture, DetectionTask(network, examples, tile_px), licences, calibration_images)


def make_embedder_architecture(
    backbone: str | None = None, crop_size: tuple[int, int] | None = None, rgbd_fusion: str = ""
) -> ArchitectureConfig:
    """Return an embedder's architecture for crops of (width, height) `crop_size`. `rgbd_fusion` selects RGB-D."""
    backbone = backbone or DEFAULT_BACKBONE
    if not rgbd_fusion:
        return ArchitectureConfig("embedding", crop_size or DEFAULT_INPUT_SIZES["embedding"], backbone)
    # The input holds colour and depth side by side.
    input_size = (2 * crop_size[0], crop_size[1]) if crop_size else DEFAULT_INPUT_SIZES["rgbd"]
    return ArchitectureConfig("rgbd", input_size, backbone, rgbd_fusion)


def train_embedder(
    run: TrainingRun,
    default_architecture: ArchitectureConfig,
    dataset_roots: Sequence[Path],
    unlabelled_directories: Sequence[Path],
    validation_roots: Sequence[Path],
    loss_names: Collection[str],
    teacher_model: str | None,
    data_licence: str | None,
) -> Model:
    """Train an embedder on each data set's training people, or on all of its people if it has no fixed split."""
    validation_datasets = [open_dataset(root, prefer_single_shot=True) for root in validation_roots]
    sites: list[SiteCrops] = []
    unlabelled_files = []
    licences = []
    for root in dataset_roots:
        dataset = open_dataset(root)
        licences.append(f"{root.absolute().name} ({dataset.layout}): {data_licence or dataset.licence}")
        for files_by_person in _group_training_files(dataset):
            unlabelled_files += [files[0] for files in files_by_person if len(files) == 1]
            sites.append([[file.read for file in files] for files in files_by_person if len(files) > 1])
    if unlabelled_files:
        log.warning(
            "%d people have only one image, which is used as unlabelled data, such as %s",
            len(unlabelled_files),
            unlabelled_files[0].path,
        )
    for directory in unlabelled_directories:
        unlabelled_files += filter_readable_files(find_crops(directory)).values()
        licences.append(_format_directory_licence(directory, data_licence))
    unlabelled_crops = [file.read for file in unlabelled_files]
    return fit_embedder(
        run, default_architecture, sites, unlabelled_crops, licences, loss_names, teacher_model, validation_datasets
    )


def _group_training_files(dataset: Dataset) -> list[list[list[CropFile]]]:
    """Return the training files of `dataset`, grouped by site and then by person."""
    files: dict[str, dict[str, list[CropFile]]] = defaultdict(lambda: defaultdict(list))
    for sample in dataset.samples:
        if sample.subset in ("", "train") and not sample.person.startswith(DISTRACTOR_PREFIX):
            files[sample.site][sample.person].append(sample.file)
    return [list(files_by_person.values()) for files_by_person in files.values()]


def fit_embedder(
    run: TrainingRun,
    default_architecture: ArchitectureConfig,
    sites: Sequence[SiteCrops],
    unlabelled_crops: Sequence[CropLoader],
    licences: Sequence[str],
    loss_names: Collection[str] = LOSS_NAMES,
    teacher_model: str | None = None,
    validation_datasets: Sequence[Dataset] = (),
) -> Model:
    """Train an embedder, distilling `teacher_model` if there is one. Each person needs at least two crops."""
    sites = [site for site in sites if site]
    crops_by_person = [loaders for site in sites for loaders in site]
    labelled_crops = [load_crop for loaders in crops_by_person for load_crop in loaders]
    if len(crops_by_person) < 2 or len(labelled_crops) < _MIN_IMAGE_COUNT:
        raise EdgeReidError(
            f"training needs 2 people with several images each and {_MIN_IMAGE_COUNT} images in total, "
            f"but the training set has {len(crops_by_person)} such people with {len(labelled_crops)} images"
        )
    teacher = Teacher(*load_model_network(open_model(teacher_model, "re-id"))) if teacher_model else None
    architecture, network = run.initialise_network(default_architecture)
    if teacher and teacher.architecture.layout != architecture.layout:
        raise EdgeReidError(f"--teacher {teacher_model} and the student must both be RGB-D networks, or neither")
    if architecture.layout == "rgbd":
        checked_crops = [*(loaders[0] for loaders in crops_by_person), *unlabelled_crops]
        if any(load_crop().shape[2] < 4 for load_crop in checked_crops):
            raise EdgeReidError("an RGB-D network needs depth: put A_depth.png, in millimetres, beside each image A")

    validation_sets = [ValidationSet(dataset, architecture) for dataset in validation_datasets]
    task = ReidTask(architecture, network, sites, unlabelled_crops, loss_names, teacher, validation_sets)
    task.to(select_device(run.config.device))
    if teacher and not run.is_from_backbone:
        task.align_teacher()
    task.initialise_class_centres(subtract_mean=run.is_from_backbone and not teacher)
    calibration_images = [load_crop() for load_crop in sample_evenly(labelled_crops, _CALIBRATION_IMAGE_COUNT)]
    if teacher:
        licences = [*licences, *teacher.architecture.inherits]
    model = run.train_and_export(architecture, task, licences, calibration_images)
    if run.is_from_backbone:
        return model
    return assign_revision_space(model, open_model(run.initial_model, "re-id"), calibration_images)


def train_segmenter(
    run: TrainingRun, directories: Sequence[Path], max_crop_count: int, data_licence: str | None
) -> Model:
    """Train a segmenter on up to `max_crop_count` crops. SAM labels those without a `NAME_mask.png`."""
    crops_with_masks, licences = _load_masked_crops(run, directories, max_crop_count, data_licence)
    architecture, network = run.initialise_network(ArchitectureConfig("mask", DEFAULT_INPUT_SIZES["mask"]))
    if len(crops_with_masks) < _MIN_IMAGE_COUNT:
        raise EdgeReidError(f"{len(crops_with_masks)} crops have a mask, but training needs {_MIN_IMAGE_COUNT}")
    masked_crops = []
    for crop, mask in crops_with_masks:
        resized_crop = cv2.resize(crop[..., :3], architecture.size, interpolation=cv2.INTER_AREA)
        resized_mask = cv2.resize(mask, architecture.size, interpolation=cv2.INTER_AREA)
        masked_crops.append(np.dstack([resized_crop, resized_mask]))
    calibration_images = [crop[..., :3] for crop in sample_evenly(masked_crops, 2 * _CALIBRATION_IMAGE_COUNT)]
    return run.train_and_export(architecture, SegmentationTask(network, masked_crops), licences, calibration_images)


def _load_masked_crops(
    run: TrainingRun, directories: Sequence[Path], max_crop_count: int, data_licence: str | None
) -> tuple[list[tuple[ImageArray, ImageArray]], list[str]]:
    """Return up to `max_crop_count` (crop, mask) pairs, and their licence terms. SAM labels crops without a mask."""
    files = [file for directory in directories for file in find_crops(directory).values()]
    readable_files = filter_readable_files(dict(enumerate(sample_evenly(files, max_crop_count))))
    crops_with_masks, unlabelled_files = _read_mask_files(readable_files.values())
    labeller = run.create_labeller()
    file_batches = list(itertools.batched(unlabelled_files, CROPS_PER_MOSAIC))
    for file_batch in track_progress(file_batches, "Labelling", len(file_batches)):
        crops = [file.read() for file in file_batch]
        masks = labeller.label_masks(crops)
        crops_with_masks += [(crop, mask) for crop, mask in zip(crops, masks) if mask is not None]
    licences = [_format_directory_licence(directory, data_licence) for directory in directories]
    return crops_with_masks, [*licences, SAM_LICENCE] if unlabelled_files else licences


def _read_mask_files(files: Iterable[CropFile]) -> tuple[list[tuple[ImageArray, ImageArray]], list[CropFile]]:
    """Return (crop, binary mask) pairs for the files that have a readable mask, and the files that have none."""
    crops_with_masks = []
    unlabelled_files = []
    for file in files:
        mask_path = file.path.with_name(f"{file.path.stem}_mask.png")
        if not mask_path.exists():
            unlabelled_files.append(file)
        elif (mask := read_image(mask_path, cv2.IMREAD_GRAYSCALE)) is None:
            log.warning("skipping %s, which cannot be read as an image", mask_path)
        else:
            crops_with_masks.append((file.read(), 255 * (mask > mask.max() / 2).view(np.uint8)))
    return crops_with_masks, unlabelled_files


def _format_directory_licence(directory: Path, data_licence: str | None) -> str:
    return f"{directory.absolute().name}: {data_licence or UNSTATED_LICENCE}"
