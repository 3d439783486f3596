"""Finds and reads person crops in a directory tree, each with an optional depth image."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from edge_reid.errors import EdgeReidError
from edge_reid.models.relative_depth import append_depth_channel
from edge_reid.utils.array_types import ImageArray
from edge_reid.utils.images import IMAGE_SUFFIXES, get_natural_sort_key, read_image

MAX_FILE_COUNT = 2_000_000

# The parts of a path that differ between a crop's colour image and its auxiliary (depth or mask) images.
_SUFFIX_PATTERN = re.compile(r"(_rgb(_person)?|(?P<auxiliary>(_depth)+|_mask))?\.[a-z]+$")
_DIRECTORY_PATTERN = re.compile(r"(^|/)(rgb|colou?r|(?P<auxiliary>depth))/")


@dataclass(frozen=True)
class CropFile:
    """The paths of one crop's colour image and, optionally, its depth image in 16-bit millimetres."""

    path: Path
    depth: Path | None = None

    def read(self) -> ImageArray:
        """Return the RGB image. If it has depth, a fourth channel holds it as in `models.relative_depth`."""
        image = read_image(self.path)
        if image is None:
            raise EdgeReidError(f"{self.path} cannot be read as an image")
        image = cv2.cvtColor(image, cv2.COLOR_BGR2RGB)
        if not self.depth:
            return image
        depth_mm = read_image(self.depth, cv2.IMREAD_ANYDEPTH)
        if depth_mm is None or depth_mm.dtype != np.uint16:
            raise EdgeReidError(f"{self.depth} cannot be read as a 16-bit depth image in millimetres")
        return append_depth_channel(image, depth_mm.astype(np.float32) / 1000)


def find_crops(root: Path) -> dict[str, CropFile]:
    """Return the crops below `root` by relative path, in natural sort order.

    The depth image of `A.jpg` or `A_rgb.png` is `A_depth.png`, and that of `rgb/A.jpg` is `depth/A.png`.
    """
    crop_keys = {}
    depth_paths = {}
    for name in sorted(_list_images(root), key=get_natural_sort_key):
        lowercase_name = name.lower()
        crop_key = _DIRECTORY_PATTERN.sub("/", _SUFFIX_PATTERN.sub("", lowercase_name))
        marker = _find_auxiliary_marker(lowercase_name)
        if marker is None:
            crop_keys[name] = crop_key
        elif marker != "_mask":
            depth_paths[crop_key] = root / name
    if not crop_keys:
        raise EdgeReidError(f"{root} contains no images ({', '.join(sorted(IMAGE_SUFFIXES))})")
    return {name: CropFile(root / name, depth_paths.get(crop_key)) for name, crop_key in crop_keys.items()}


def _list_images(root: Path) -> list[str]:
    """Return the relative paths of the images below `root`, without hidden files and directories."""
    if not root.is_dir():
        raise EdgeReidError(f"{root} is not a directory" if root.exists() else f"{root} does not exist")
    names: list[str] = []
    for directory, subdirectories, file_names in os.walk(root, followlinks=True):
        subdirectories[:] = [name for name in subdirectories if not name.startswith((".", "__MACOSX"))]
        prefix = "".join(f"{part}/" for part in Path(directory).relative_to(root).parts)
        for name in file_names:
            if not name.startswith(".") and name[name.rfind(".") :].lower() in IMAGE_SUFFIXES:
                names.append(prefix + name)
        if len(names) > MAX_FILE_COUNT:
            raise EdgeReidError(f"{root} contains over {MAX_FILE_COUNT:,} images: pass the data set's own directory")
    return names


def _find_auxiliary_marker(name: str) -> str | None:
    """Return the part of `name` that marks it as a depth or mask image, or None for a colour image."""
    for pattern in _SUFFIX_PATTERN, _DIRECTORY_PATTERN:
        match = pattern.search(name)
        if match and match["auxiliary"]:
            return match["auxiliary"]
    return None
