import numpy as np
import pytest

from edge_reid.perception.colour.frontend import ColourPass
from edge_reid.perception.colour.roi import ScaledRoi
from edge_reid.perception.crop_buffer import CropBuffer
from edge_reid.perception.frontend import HeightEstimate
from edge_reid.perception.tracker import Track
from edge_reid.sources.frame import BgrFrame


def test_get_best_crops_returns_unoccluded_crops_spread_in_time():
    crop_buffer = CropBuffer()
    for index in range(60):
        frame = BgrFrame(index, index / 20, np.full((300, 300, 3), index, np.uint8))
        occlusion = 0 if 10 <= index <= 50 else 0.6
        track = Track(frame.time_s, [100, 100, 130, 180], 0.8, np.zeros(12), occlusion)
        roi = ScaledRoi(frame.area, (300, 300))
        detection_pass = ColourPass(frame, detector=None, roi=roi, probe_roi=None, motion=None)
        crop_buffer.add_candidate(frame.time_s, detection_pass.get_crop_candidate(track), None)

    frame_indices = [int(crop.image[0, 0, 0]) for crop in crop_buffer.get_best_crops()]

    assert len(frame_indices) == 4
    assert min(frame_indices) >= 10
    assert max(frame_indices) <= 50
    assert min(np.diff(frame_indices)) >= 7


def test_estimate_height_with_outliers_ignores_them():
    crop_buffer = CropBuffer()
    for time_s, height_m in enumerate([1.69, 1.71, 1.7, 2.1, 1.7, 1.45, 1.7]):
        crop_buffer.add_candidate(time_s, None, HeightEstimate(height_m, 0.02))
    assert crop_buffer.estimate_height() == pytest.approx((1.7, 0.02), abs=0.002)
