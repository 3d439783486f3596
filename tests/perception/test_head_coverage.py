import numpy as np
import pytest

from edge_reid import Line
from edge_reid.perception.overhead.coverage import compute_mounting
from edge_reid.perception.overhead.ground_plane import GroundPlane
from edge_reid.sources.simulated.renderer import CAMERA_GEOMETRY

GROUND_PLANE = GroundPlane(np.array([0, 0, 1 / 3.3]))
METRES_PER_PIXEL_AT_HEAD_HEIGHT = (3.3 - 1.8) / 300


def test_compute_mounting_with_vertical_line_gives_image_height_at_head_height():
    mounting = compute_mounting(GROUND_PLANE, CAMERA_GEOMETRY, Line(336, 0, 336, 376))
    assert mounting.lane_width_m == pytest.approx(376 * METRES_PER_PIXEL_AT_HEAD_HEIGHT, abs=0.06)


def test_compute_mounting_with_horizontal_line_subtracts_baseline():
    mounting = compute_mounting(GROUND_PLANE, CAMERA_GEOMETRY, Line(0, 188, 672, 188))
    assert mounting.lane_width_m == pytest.approx(672 * METRES_PER_PIXEL_AT_HEAD_HEIGHT - 0.12, abs=0.1)
