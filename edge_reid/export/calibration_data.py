"""Loads the images that calibrate int8 quantisation, and those that validate the result."""

from __future__ import annotations

import logging
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator, Sequence

import cv2
import numpy as np

from edge_reid.datasets.crop_files import find_crops
from edge_reid.engines.base import REFERENCE_ENGINE
from edge_reid.engines.selection import parse_engine
from edge_reid.errors import EdgeReidError
from edge_reid.models.box_ops import Size
from edge_reid.models.detector import Detector
from edge_reid.models.manifest import Manifest
from edge_reid.pipeline.square_pixels import SquarePixelMapping
from edge_reid.sources.factory import open_recording
from edge_reid.sources.frame import resize_image
from edge_reid.sources.simulated.side_view import render_sample_images
from edge_reid.utils.array_types import ImageArray
from edge_reid.utils.images import IMAGE_SUFFIXES, read_image
from edge_reid.utils.sampling import sample_evenly, sample_stream

log = logging.getLogger(__name__)

_MAX_IMAGE_COUNT = 256
_MIN_IMAGE_COUNT = 8
_SYNTHETIC_IMAGE_COUNT = 24
_MAX_SIDE_PX = 960
_MIN_DETECTION_SCORE = 0.65
_MIN_CROP_HEIGHT_PX = 48
_MIN_CROP_ASPECT_RATIO = 1.5  # height over width


@dataclass(frozen=True)
class CalibrationData:
    """Two disjoint sets of RGB images, of any size."""

    calibration_images: Sequence[ImageArray]
    validation_images: Sequence[ImageArray]
    is_real: bool  # false if the images are synthetic

    @classmethod
    def from_images(cls, images: Sequence[ImageArray], is_real: bool) -> CalibrationData:
        """Hold out the last quarter for validation. Neighbouring frames are too similar for a random split."""
        split_index = len(images) * 3 // 4
        return cls(images[:split_index], images[split_index:], is_real)


def load_calibration_data(path: Path | None, manifest: Manifest) -> CalibrationData:
    """Sample inputs for the model from the directory or video at `path`. Without a path, render synthetic ones."""
    if path and manifest.layout == "rgbd":
        crop_files = [crop_file for crop_file in find_crops(path).values() if crop_file.depth]
        images = [crop_file.read() for crop_file in sample_evenly(crop_files, _MAX_IMAGE_COUNT)]
        description = "crops with depth"
    elif manifest.takes_crops:
        images = sample_evenly(list(_extract_person_crops(_load_images(path))), _MAX_IMAGE_COUNT)
        if manifest.layout == "rgbd":  # synthetic people have no depth, so the green channel substitutes for it
            images = [np.dstack([crop, crop[..., 1]]) for crop in images]
        description = "people"
    else:
        images = _load_images(path)
        description = "images"
    if len(images) < _MIN_IMAGE_COUNT:
        raise EdgeReidError(
            f"found {len(images)} {description} in {path}, but calibration needs at least {_MIN_IMAGE_COUNT}; "
            "200 are recommended"
        )
    return CalibrationData.from_images(images, is_real=path is not None)


def _load_images(path: Path | None) -> list[ImageArray]:
    if path is None:
        return render_sample_images(_SYNTHETIC_IMAGE_COUNT)
    return list(_read_directory(path)) if path.is_dir() else _read_video(path)


def _read_directory(directory: Path) -> Iterator[ImageArray]:
    paths = sorted(
        path for path in directory.rglob("*") if path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".")
    )
    for path in sample_evenly(paths, _MAX_IMAGE_COUNT):
        image = read_image(path)
        if image is None:
            log.warning("skipping %s, which cannot be read", path)
            continue
        height, width = image.shape[:2]
        yield cv2.cvtColor(resize_image(image, _limit_size(width, height)), cv2.COLOR_BGR2RGB)


def _read_video(path: Path) -> list[ImageArray]:
    with closing(open_recording(path)) as source:
        area = SquarePixelMapping(source).area
        size = _limit_size(area.width, area.height)
        return sample_stream(source.frames(), lambda frame: frame.to_rgb(frame.area, size), _MAX_IMAGE_COUNT)


def _limit_size(width: int, height: int) -> Size:
    scale = min(1, _MAX_SIDE_PX / max(width, height))
    return max(1, round(width * scale)), max(1, round(height * scale))


def _extract_person_crops(images: Sequence[ImageArray]) -> Iterator[ImageArray]:
    """Yield each small, tall image as it is, and from any other the people that the bundled detector finds."""
    with closing(Detector(parse_engine(REFERENCE_ENGINE))) as detector:
        for image in images:
            height, width = image.shape[:2]
            if _MIN_CROP_ASPECT_RATIO * width <= height < _MAX_SIDE_PX:
                yield image
                continue
            detections = detector(image)
            confident_boxes = detections.boxes[detections.scores > _MIN_DETECTION_SCORE]
            for left, top, right, bottom in confident_boxes.round().astype(int):
                if bottom - top >= _MIN_CROP_HEIGHT_PX and right > left:
                    yield image[top:bottom, left:right]
