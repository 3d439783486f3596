"""Pseudo-labels from large pretrained models: bounding boxes from DETR, and masks from SAM."""

import functools
import hashlib
import io
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
import transformers
from numpy.typing import NDArray

from edge_reid.errors import EdgeReidError, summarise_exception
from edge_reid.metrics.detection import BoxLabels
from edge_reid.models.box_ops import compute_ious
from edge_reid.models.layouts import LAYOUTS
from edge_reid.training.trainer import select_device, to_float_nchw
from edge_reid.utils.array_types import FloatArray, ImageArray
from edge_reid.utils.files import write_atomically

_DETR_MODEL = "facebook/detr-resnet-50"
_SAM_MODEL = "facebook/sam-vit-base"
DETR_LICENCE = f"Boxes model-labelled by {_DETR_MODEL}: Apache-2.0"
SAM_LICENCE = f"Masks model-labelled by {_SAM_MODEL}: Apache-2.0"


class _BoxThresholds(NamedTuple):
    min_person_score: float
    min_ignore_score: float
    nms_iou: float


_COCO_PERSON_CLASS = 1
_DETR_SHORT_SIDE_PX = 800  # the image size that DETR was trained on
_DETR_MAX_LONG_SIDE_PX = 1333
_SIDE_VIEW_THRESHOLDS = _BoxThresholds(min_person_score=0.88, min_ignore_score=0.4, nms_iou=0.65)
_OVERHEAD_THRESHOLDS = _BoxThresholds(min_person_score=0.6, min_ignore_score=0.15, nms_iou=0.4)  # DETR scores lower
_MIN_CACHED_SCORE = min(_SIDE_VIEW_THRESHOLDS.min_ignore_score, _OVERHEAD_THRESHOLDS.min_ignore_score)
_MAX_IGNORE_BOX_IOU = 0.4  # with a person's box

# SAM's cost is per image, so crops are tiled into one mosaic.
_MOSAIC_PX = 1024
_MOSAIC_COLUMNS = 10
_MOSAIC_ROWS = 5
_CELL_SIZE = (96, 192)
CROPS_PER_MOSAIC = _MOSAIC_COLUMNS * _MOSAIC_ROWS

# Each crop's prompt, in fractions of its cell: a box, three points down its middle, and two background corners.
_PROMPT_BOX = np.array([(0.1, 0.02), (0.9, 0.98)])
_PROMPT_POINTS = np.array([(0.5, 0.12), (0.5, 0.33), (0.5, 0.56), (0.03, 0.02), (0.97, 0.02)])
_PROMPT_POINT_LABELS = (1, 1, 1, 0, 0)
_MIN_PREDICTED_MASK_IOU = 0.9


class PseudoLabeller:
    """Labels images, loading each model on first use. Model outputs are cached in `cache_directory`."""

    def __init__(self, cache_directory: Path, device: str) -> None:
        self._cache_directory = cache_directory
        self._device = select_device(device)
        self._get_model = functools.lru_cache(1)(self._load_model)

    def label_boxes(self, image: ImageArray, is_overhead: bool) -> BoxLabels:
        """Label the people in an RGB image. Low-confidence detections become ignore boxes.

        People appear at any angle in an overhead image, so DETR runs on four rotations of it.
        """
        height, width = image.shape[:2]
        detections_by_rotation = []
        for quarter_turns in range(4 if is_overhead else 1):
            detections = self._run_cached(self._run_detr, np.rot90(image, quarter_turns))
            for _ in range(quarter_turns):  # rotate the boxes back
                detections = detections[:, [3, 0, 1, 2, 4]] * (-1, 1, -1, 1, 1) + (1, 0, 1, 0, 0)
            detections_by_rotation.append(detections * (width, height, width, height, 1))
        detections = np.vstack(detections_by_rotation)
        boxes = detections[:, :4]
        scores = detections[:, 4]

        thresholds = _OVERHEAD_THRESHOLDS if is_overhead else _SIDE_VIEW_THRESHOLDS
        xywh_boxes = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).tolist()
        indices = list(cv2.dnn.NMSBoxes(xywh_boxes, scores.tolist(), thresholds.min_ignore_score, thresholds.nms_iou))
        is_confident = scores[indices] >= thresholds.min_person_score
        person_boxes = boxes[indices][is_confident]
        uncertain_boxes = boxes[indices][~is_confident]
        is_separate = compute_ious(uncertain_boxes, person_boxes).max(1, initial=0) < _MAX_IGNORE_BOX_IOU
        return BoxLabels(person_boxes, uncertain_boxes[is_separate])

    def label_masks(self, crops: Sequence[ImageArray]) -> list[ImageArray | None]:
        """Return a mask (255 on the person) for each of up to CROPS_PER_MOSAIC crops of upright people.

        A mask is None if SAM's predicted IoU for it is too low.
        """
        cells = np.array([cv2.resize(crop[..., :3], _CELL_SIZE, interpolation=cv2.INTER_CUBIC) for crop in crops])
        return [mask if mask.any() else None for mask in self._run_cached(self._run_sam, cells)]

    def _run_cached(self, run_model: Callable[[ImageArray], NDArray[Any]], pixels: ImageArray) -> NDArray[Any]:
        """Return `run_model(pixels)`, from a cache file named for the hash of `pixels` if there is one."""
        pixels = np.ascontiguousarray(pixels)
        path = self._cache_directory / f"{hashlib.sha256(pixels.tobytes()).hexdigest()[:24]}.npz"
        if not path.exists():
            buffer = io.BytesIO()
            with torch.inference_mode():
                np.savez_compressed(buffer, run_model(pixels))
            self._cache_directory.mkdir(parents=True, exist_ok=True)
            write_atomically(path, buffer.getvalue())
        with np.load(path) as arrays:
            output: NDArray[Any] = arrays["arr_0"]
        return output

    def _load_model(self, name: str) -> Any:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        model_class = transformers.DetrForObjectDetection if name == _DETR_MODEL else transformers.SamModel
        try:
            return model_class.from_pretrained(name).to(self._device).eval()
        except Exception as error:  # transformers and its downloader raise many exception types
            raise EdgeReidError(f"cannot load {name} from the model hub: {summarise_exception(error)}") from None

    def _preprocess_image(self, image: ImageArray) -> Any:
        """Return a batch of one image with ImageNet normalisation, which both models use."""
        preprocessing = LAYOUTS["detr"].preprocessing
        normalised = ((image - np.array(preprocessing.mean)) / preprocessing.std).astype(np.float32)
        return to_float_nchw(torch.from_numpy(normalised[None])).to(self._device)

    def _run_detr(self, image: ImageArray) -> FloatArray:
        """Return [detection_count, 5]: left, top, right and bottom as fractions of the image, and the score."""
        scale = min(_DETR_SHORT_SIDE_PX / min(image.shape[:2]), _DETR_MAX_LONG_SIDE_PX / max(image.shape[:2]))
        outputs = self._get_model(_DETR_MODEL)(self._preprocess_image(cv2.resize(image, None, fx=scale, fy=scale)))
        scores = outputs.logits[0].softmax(1)[:, _COCO_PERSON_CLASS].cpu().numpy()
        centres, sizes = np.hsplit(outputs.pred_boxes[0].cpu().numpy(), 2)
        boxes = np.hstack([centres - sizes / 2, centres + sizes / 2]).clip(0, 1)
        detections: FloatArray = np.column_stack([boxes, scores])[scores > _MIN_CACHED_SCORE]
        return detections

    def _run_sam(self, cells: ImageArray) -> ImageArray:
        """Return [cell_count, height, width] masks, which are all zero where the predicted IoU is too low."""
        width, height = _CELL_SIZE
        cell_indices = np.arange(len(cells))
        cell_strides = _MOSAIC_PX // np.array([_MOSAIC_COLUMNS, _MOSAIC_ROWS])
        origins = np.column_stack([cell_indices % _MOSAIC_COLUMNS, cell_indices // _MOSAIC_COLUMNS]) * cell_strides
        mosaic = np.full((_MOSAIC_PX, _MOSAIC_PX, 3), 128, np.uint8)
        for (left, top), cell in zip(origins, cells):
            mosaic[top : top + height, left : left + width] = cell

        prompts = {
            "input_boxes": (origins[:, None] + _PROMPT_BOX * _CELL_SIZE).reshape(-1, 4).astype(np.float32),
            "input_points": (origins[:, None] + _PROMPT_POINTS * _CELL_SIZE).astype(np.float32),
            "input_labels": np.tile(_PROMPT_POINT_LABELS, (len(cells), 1)),
        }
        prompt_tensors = {name: torch.from_numpy(array[None]).to(self._device) for name, array in prompts.items()}
        outputs = self._get_model(_SAM_MODEL)(self._preprocess_image(mosaic), multimask_output=False, **prompt_tensors)

        masks = np.zeros(cells.shape[:3], np.uint8)
        for index in np.flatnonzero(outputs.iou_scores.flatten().cpu().numpy() >= _MIN_PREDICTED_MASK_IOU):
            left, top = origins[index]
            logits = cv2.resize(outputs.pred_masks[0, index, 0].cpu().numpy(), mosaic.shape[:2])
            masks[index] = 255 * (logits[top : top + height, left : left + width] > 0)
        return masks
