"""AP50 and false positives."""

import numpy as np
import pytest

from edge_reid.metrics.detection import BoxLabels, evaluate_detections
from edge_reid.models.box_ops import Detections


def test_evaluate_detections_skips_detection_in_ignore_box():
    # In order: a true positive, an ignored detection, a false positive and another true positive.
    boxes = np.array([[0, 0, 10, 20], [50, 0, 60, 20], [100, 0, 110, 20], [200, 0, 210, 20]], float)
    missed_box = [300, 0, 310, 20]
    labels = BoxLabels(person_boxes=np.vstack([boxes[[0, 3]], [missed_box]]), ignore_boxes=boxes[[1]])
    scores = evaluate_detections([(Detections(boxes, np.array([0.9, 0.8, 0.7, 0.6])), labels)])
    assert scores.ap50 == pytest.approx((1 + 2 / 3) / 3)
    assert scores.false_positives_per_image == 1
