import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_reid.perception.overhead.ground_plane import fit_ground_plane
from edge_reid.sources.depth import DepthMap
from edge_reid.sources.simulated.renderer import CAMERA_GEOMETRY

TABLE_HEIGHT_M = 0.75


@settings(max_examples=30)
@given(st.floats(2.5, 5), st.floats(-0.4, 0.4), st.floats(-0.4, 0.4), st.floats(0, 0.55))
def test_fit_ground_plane_with_tilt_behind_large_table_finds_floor(height_m, tilt_x, tilt_y, table_fraction):
    normal = np.array([tilt_x, tilt_y, 1]) / np.linalg.norm([tilt_x, tilt_y, 1])
    fx, fy, cx, cy = CAMERA_GEOMETRY.intrinsics
    rows, columns = np.indices((376, 672))
    drop_per_depth = normal[0] * (columns - cx) / fx + normal[1] * (rows - cy) / fy + normal[2]
    depth_m = np.where(rows < 376 * table_fraction, height_m - TABLE_HEIGHT_M, height_m) / drop_per_depth
    rng = np.random.default_rng(0)
    depth_m *= rng.normal(1, 0.01, depth_m.shape)
    depth_m[rng.random(depth_m.shape) <= 0.2] = 0

    plane = fit_ground_plane(DepthMap(depth_m.astype(np.float32), CAMERA_GEOMETRY.intrinsics))

    assert plane.mounting_height_m == pytest.approx(height_m, abs=0.03)
    assert plane.tilt_degrees == pytest.approx(np.degrees(np.arccos(normal[2])), abs=1)
