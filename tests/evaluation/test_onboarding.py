"""`edge-reid onboard`, and the metric file that it writes."""

from types import SimpleNamespace

import numpy as np
import pytest

from edge_reid.errors import EdgeReidError
from edge_reid.evaluation.saved_metric import SavedMetric
from tests.helpers.in_process_cli import invoke_json
from tests.helpers.synthetic_datasets import write_person_directories


@pytest.fixture(scope="module")
def onboarding(tmp_path_factory):
    directory = tmp_path_factory.mktemp("onboarding")
    root = write_person_directories(directory / "set", person_count=16, cameras=(1, 2, 3))
    metric_path = directory / "new.npz"
    options = ["--camera", "CAM3", "--labels", "50 %", "--method", "scncd", "--out", metric_path]
    return SimpleNamespace(root=root, metric_path=metric_path, result=invoke_json("onboard", root, *options))


def test_onboard_reports_transferred_metric_first(onboarding):
    assert onboarding.result["method"] == "on-boarded"
    assert onboarding.result["sources"] == 1
    assert onboarding.result["labelled"] == 4
    assert onboarding.result["rank1"] > 0.8


def test_onboard_unknown_camera_lists_cameras(onboarding):
    with pytest.raises(EdgeReidError, match="use one of cam1, cam2, cam3"):
        invoke_json("onboard", onboarding.root, "--camera", "door")


def test_onboard_writes_documented_arrays(onboarding):
    with np.load(onboarding.metric_path) as arrays:
        assert set(arrays) == {"format", "descriptor", "people", "centre", "axes"}


def test_evaluate_saved_metric_excludes_its_training_people(onboarding):
    result = invoke_json("evaluate", onboarding.root, "--method", f"scncd+{onboarding.metric_path}")
    assert result["rank1"] > 0.8
    assert result["queries"] == 8 * 6


def test_evaluate_saved_metric_with_other_descriptor_raises(onboarding):
    with pytest.raises(EdgeReidError, match="is a metric for scncd"):
        invoke_json("evaluate", onboarding.root, "--method", f"lomo+{onboarding.metric_path}")


def test_evaluate_truncated_metric_file_raises(onboarding, tmp_path):
    truncated_path = tmp_path / "truncated.npz"
    truncated_path.write_bytes(onboarding.metric_path.read_bytes()[:500])
    with pytest.raises(EdgeReidError, match="damaged"):
        invoke_json("evaluate", onboarding.root, "--method", f"scncd+{truncated_path}")


def test_saved_metric_without_people_array_is_read(tmp_path):
    np.savez(tmp_path / "metric.npz", format=1, descriptor="scncd", centre=np.ones(3), axes=np.eye(3))
    metric = SavedMetric.read(tmp_path / "metric.npz")
    assert metric.training_people == []
    assert metric.project_features("scncd", np.full((1, 3), 3.0)).tolist() == [[2, 2, 2]]
