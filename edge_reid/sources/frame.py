"""Timestamped frames, whose pixels are converted lazily, only for the requested region and size."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import Callable, NamedTuple, Sequence

import cv2

from edge_reid.utils.array_types import FloatArray, ImageArray


class Region(NamedTuple):
    """A rectangle of whole pixels. `right` and `bottom` are exclusive."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def width(self) -> int:
        """The number of columns."""
        return self.right - self.left

    @property
    def height(self) -> int:
        """The number of rows."""
        return self.bottom - self.top

    def crop_image(self, image: ImageArray) -> ImageArray:
        """Return a view of this region of `image`."""
        return image[self.top : self.bottom, self.left : self.right]


class Frame(ABC):
    """One frame of a source. `index` counts from 0. `time_s` is since the source's start, and increases strictly."""

    def __init__(self, index: int, time_s: float, width: int, height: int) -> None:
        self.index = index
        self.time_s = time_s
        self.area = Region(0, 0, width, height)

    @abstractmethod
    def to_rgb(self, region: Region, size: tuple[int, int]) -> ImageArray:
        """Return `region` as a new RGB array [height, width, 3], resized to `size` (width, height)."""

    @abstractmethod
    def to_grey(self, region: Region, size: tuple[int, int]) -> ImageArray:
        """Return `region` as a new greyscale array [height, width], resized to `size` (width, height)."""


class SubFrame(Frame):
    """A rectangular part of another frame."""

    def __init__(self, parent: Frame, region: Region) -> None:
        super().__init__(parent.index, parent.time_s, region.width, region.height)
        self._parent = parent
        self._offset = region.left, region.top

    def to_rgb(self, region: Region, size: tuple[int, int]) -> ImageArray:
        return self._parent.to_rgb(self._to_parent_region(region), size)

    def to_grey(self, region: Region, size: tuple[int, int]) -> ImageArray:
        return self._parent.to_grey(self._to_parent_region(region), size)

    def _to_parent_region(self, region: Region) -> Region:
        dx, dy = self._offset
        return Region(region.left + dx, region.top + dy, region.right + dx, region.bottom + dy)


class StretchedFrame(Frame):
    """Another frame, `parent`, as if it were enlarged to `size` (width, height). Only requested regions are resized."""

    def __init__(self, parent: Frame, size: tuple[int, int]) -> None:
        super().__init__(parent.index, parent.time_s, *size)
        self.parent = parent

    def to_rgb(self, region: Region, size: tuple[int, int]) -> ImageArray:
        return self._convert_region(self.parent.to_rgb, region, size)

    def to_grey(self, region: Region, size: tuple[int, int]) -> ImageArray:
        return self._convert_region(self.parent.to_grey, region, size)

    def _convert_region(
        self, convert: Callable[[Region, tuple[int, int]], ImageArray], region: Region, size: tuple[int, int]
    ) -> ImageArray:
        parent_area = self.parent.area
        parent_region = Region(
            region.left * parent_area.width // self.area.width,
            region.top * parent_area.height // self.area.height,
            math.ceil(region.right * parent_area.width / self.area.width),
            math.ceil(region.bottom * parent_area.height / self.area.height),
        )
        width, height = size
        if parent_region.height > 2 * height and parent_region.width <= 2 * width:
            # resize_image decides by the width alone whether to filter.
            return cv2.resize(convert(parent_region, (width, 2 * height)), size, interpolation=cv2.INTER_AREA)
        return convert(parent_region, size)


class BgrFrame(Frame):
    """A frame stored as a BGR array [height, width, 3], as OpenCV uses."""

    def __init__(self, index: int, time_s: float, pixels: ImageArray) -> None:
        super().__init__(index, time_s, pixels.shape[1], pixels.shape[0])
        self._pixels = pixels

    def to_rgb(self, region: Region, size: tuple[int, int]) -> ImageArray:
        return cv2.cvtColor(resize_image(region.crop_image(self._pixels), size), cv2.COLOR_BGR2RGB)

    def to_grey(self, region: Region, size: tuple[int, int]) -> ImageArray:
        return cv2.cvtColor(resize_image(region.crop_image(self._pixels), size), cv2.COLOR_BGR2GRAY)


class YuvFrame(Frame):
    """A frame stored as a decoder's Y, U and V planes. Cropping before conversion makes 4K cost little more than VGA.

    `yuv_to_rgb` is the [3, 4] affine colour transform.
    """

    def __init__(self, index: int, time_s: float, planes: Sequence[ImageArray], yuv_to_rgb: FloatArray) -> None:
        super().__init__(index, time_s, planes[0].shape[1], planes[0].shape[0])
        self._planes = planes
        self._yuv_to_rgb = yuv_to_rgb

    def to_rgb(self, region: Region, size: tuple[int, int]) -> ImageArray:
        luma, *chroma_planes = self._planes
        row_subsampling = round(luma.shape[0] / chroma_planes[0].shape[0])
        column_subsampling = round(luma.shape[1] / chroma_planes[0].shape[1])
        rows = _subsample_span(region.top, region.bottom, row_subsampling)
        columns = _subsample_span(region.left, region.right, column_subsampling)
        channels = [self.to_grey(region, size)]
        channels += [cv2.resize(plane[rows, columns], size, interpolation=cv2.INTER_NEAREST) for plane in chroma_planes]
        image = cv2.merge(channels)
        return cv2.transform(image, self._yuv_to_rgb, image)

    def to_grey(self, region: Region, size: tuple[int, int]) -> ImageArray:
        return resize_image(region.crop_image(self._planes[0]), size)


def resize_image(image: ImageArray, size: tuple[int, int]) -> ImageArray:
    """Resize to `size` (width, height) with little aliasing, at a cost that depends only on the output size.

    INTER_AREA alone would read every input pixel.
    """
    width, height = size
    if image.shape[1] > 2 * width:
        return cv2.resize(cv2.resize(image, (2 * width, 2 * height)), size, interpolation=cv2.INTER_AREA)
    return cv2.resize(image, size)


def _subsample_span(start: int, end: int, factor: int) -> slice:
    """Return the indices that cover [start, end) in a plane that is subsampled by `factor`."""
    return slice(start // factor, (end + factor - 1) // factor)
