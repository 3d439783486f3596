"""Tamper detection on a synthetic textured scene."""

import cv2
import numpy as np
import pytest

from edge_reid.messaging.availability import BlindReason
from edge_reid.node.tamper_detection import TamperDetector
from edge_reid.sources.frame import BgrFrame

RNG = np.random.default_rng(0)
SCENE = cv2.resize(RNG.uniform(60, 200, (24, 32, 3)).astype(np.uint8), (256, 192), interpolation=cv2.INTER_NEAREST)
OTHER_SCENE = SCENE[::-1]
SENSOR_NOISE = RNG.normal(0, 2, (7, 192, 256, 1))

# States, as (blind_reason, is_moved).
NORMAL = (None, False)
MOVED = (None, True)


def warp_scene(shift_px=0, rotation_degrees=0):
    matrix = cv2.getRotationMatrix2D((128, 96), rotation_degrees, 1) + np.array([[0, 0, shift_px], [0, 0, 0]])
    return cv2.warpAffine(SCENE, matrix, (256, 192), borderMode=cv2.BORDER_REFLECT)


def draw_crowd():
    image = SCENE.copy()
    for x in range(0, 256, 16):
        cv2.ellipse(image, (x, 150), (9, 45), 0, 0, 360, RNG.uniform(0, 255, 3).tolist(), -1)
    return image


def process_frames(detector, image, start_s, end_s, noise_scale=1, has_people=True):
    """Process a noisy copy of `image` every 3 s, and return the detector's state."""
    for time_s in range(start_s, end_s, 3):
        pixels = (image + noise_scale * SENSOR_NOISE[time_s % 7]).clip(0, 255).astype(np.uint8)
        detector.process_frame(BgrFrame(0, time_s, pixels), time_s, has_people)
    return detector.blind_reason, detector.is_moved


@pytest.mark.parametrize(
    "image, noise_scale, expected_state",
    [
        pytest.param(SCENE * 0.3, 1, NORMAL, id="dim"),
        pytest.param(draw_crowd(), 1, NORMAL, id="crowd"),
        pytest.param(warp_scene(shift_px=2), 1, NORMAL, id="vibration"),
        pytest.param(warp_scene(shift_px=14), 1, MOVED, id="shifted"),
        pytest.param(warp_scene(rotation_degrees=10), 1, MOVED, id="rotated"),
        pytest.param(OTHER_SCENE, 1, MOVED, id="other scene"),
        pytest.param(SCENE * 0.05, 1, (BlindReason.DARK, False), id="dark"),
        pytest.param(cv2.GaussianBlur(SCENE, (0, 0), 30), 1, (BlindReason.COVERED, False), id="covered"),
        pytest.param(SCENE, 0, (BlindReason.FROZEN, False), id="frozen"),
    ],
)
def test_scene_change_is_classified_until_it_ends(image, noise_scale, expected_state):
    detector = TamperDetector("key")
    assert process_frames(detector, SCENE, 0, 30) == NORMAL
    assert process_frames(detector, image, 30, 390, noise_scale) == expected_state
    if detector.blind_reason:
        assert 30 <= detector.fault_since_s <= 33
    assert process_frames(detector, SCENE, 390, 420) == NORMAL


@pytest.mark.parametrize("key, expected_state", [("key", MOVED), ("key of a new line", NORMAL)])
def test_movement_while_powered_off_is_detected_only_with_the_same_key(key, expected_state):
    earlier_detector = TamperDetector("key")
    process_frames(earlier_detector, SCENE, 0, 30)
    detector = TamperDetector(key, earlier_detector.reference_view)
    assert process_frames(detector, warp_scene(shift_px=14), 0, 60) == expected_state


def test_textured_occluder_counts_as_covered_only_without_people():
    detector = TamperDetector("key")
    assert process_frames(detector, SCENE, 0, 120, has_people=False) == NORMAL
    process_frames(detector, OTHER_SCENE, 120, 210, has_people=False)
    assert detector.blind_reason is BlindReason.COVERED
    assert 120 <= detector.fault_since_s <= 140
    process_frames(detector, OTHER_SCENE, 210, 300)
    assert detector.blind_reason is None
    assert process_frames(detector, warp_scene(shift_px=14), 300, 420, has_people=False) == MOVED


def test_plain_floor_is_neither_covered_nor_moved():
    assert process_frames(TamperDetector("key"), np.full_like(SCENE, 130), 0, 390) == NORMAL
