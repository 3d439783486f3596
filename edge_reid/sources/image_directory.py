"""Reads a directory of numbered images as a source."""

from __future__ import annotations

from collections import deque
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Generator

from edge_reid.errors import DamagedRecordingError, EdgeReidError
from edge_reid.sources.base import Source, validate_fps
from edge_reid.sources.frame import BgrFrame, Frame
from edge_reid.sources.image_order import sort_image_paths
from edge_reid.utils.images import IMAGE_SUFFIXES, read_image

_PREFETCH_COUNT = 2


class ImageDirectory(Source):
    """The images in `directory`, in the order of the numbers or times in their names, `1 / fps` seconds apart."""

    def __init__(self, directory: Path, fps: float | None) -> None:
        self.name = str(directory)
        self._paths = sort_image_paths(filter(_is_image_path, directory.iterdir()))
        if not self._paths:
            raise EdgeReidError(f"{directory} contains no images ({', '.join(sorted(IMAGE_SUFFIXES))})")
        self.fps = validate_fps(f"the image directory {directory}", fps)
        self.frame_count = len(self._paths)
        first_image = next((image for image in map(read_image, self._paths) if image is not None), None)
        if first_image is None:
            raise EdgeReidError(f"none of the images in {directory} can be read")
        self._set_size(first_image.shape[1], first_image.shape[0])

    def frames(self) -> Generator[Frame, None, None]:
        invalid_paths = []
        with ThreadPoolExecutor(_PREFETCH_COUNT) as pool:
            pending_reads = deque(pool.submit(read_image, path) for path in self._paths[:_PREFETCH_COUNT])
            for index, path in enumerate(self._paths):
                if self.stopped:
                    return
                if index + _PREFETCH_COUNT < len(self._paths):
                    pending_reads.append(pool.submit(read_image, self._paths[index + _PREFETCH_COUNT]))
                image = pending_reads.popleft().result()
                if image is None or image.shape[:2] != (self.height, self.width):
                    invalid_paths.append(path)
                else:
                    yield BgrFrame(index, index / self.fps, image)
        if invalid_paths:
            raise DamagedRecordingError(
                f"results exclude {len(invalid_paths)} image(s) that are unreadable or not {self.width}x{self.height}, "
                f"starting with {invalid_paths[0]}"
            )

    def close(self) -> None:
        """Do nothing: no file stays open between frames."""


def _is_image_path(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".")
