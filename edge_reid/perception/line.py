"""The counting line."""

from __future__ import annotations

import math
from dataclasses import dataclass

from edge_reid.errors import EdgeReidError

_MIN_LENGTH_PX = 8


@dataclass(frozen=True)
class Line:
    """A line segment in source pixels. For a line drawn from top to bottom, direction `in` is left to right."""

    x1: float
    y1: float
    x2: float
    y2: float

    def __post_init__(self) -> None:
        if not _MIN_LENGTH_PX <= self.length < math.inf:
            raise EdgeReidError(f"line {self} must join two points at least {_MIN_LENGTH_PX} pixels apart")

    @classmethod
    def parse(cls, text: str) -> Line:
        """Parse "X1,Y1,X2,Y2", in pixels."""
        try:
            x1, y1, x2, y2 = map(float, text.split(","))
        except ValueError:
            raise EdgeReidError(f"line {text!r} must be four numbers, X1,Y1,X2,Y2, in pixels") from None
        return cls(x1, y1, x2, y2)

    def __str__(self) -> str:
        return f"{self.x1:g},{self.y1:g},{self.x2:g},{self.y2:g}"

    @property
    def length(self) -> float:
        """The length in pixels."""
        return math.hypot(self.x2 - self.x1, self.y2 - self.y1)

    def check_bounds(self, source_name: str, width: int, height: int, line_name: str | None = None) -> None:
        """Raise EdgeReidError unless both endpoints are inside an image of `width` x `height` pixels."""
        endpoints = (self.x1, self.y1), (self.x2, self.y2)
        if not all(0 <= x <= width and 0 <= y <= height for x, y in endpoints):
            label = f"{line_name}={self}" if line_name else self
            raise EdgeReidError(f"line {label} is outside the image: {source_name} is {width}x{height}")

    def project_point(self, x: float, y: float) -> tuple[float, float]:
        """Return a point's signed distances across the line (positive on the `in` side) and along it from (x1, y1)."""
        dx = self.x2 - self.x1
        dy = self.y2 - self.y1
        offset_x = x - self.x1
        offset_y = y - self.y1
        length = self.length
        return (offset_x * dy - offset_y * dx) / length, (offset_x * dx + offset_y * dy) / length
