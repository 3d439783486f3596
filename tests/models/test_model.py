import shutil

import pytest

from edge_reid.engines.selection import parse_engine
from edge_reid.errors import EdgeReidError
from edge_reid.models.model import BUNDLED_DIRECTORY, open_model


def test_open_model_for_another_task_raises():
    with pytest.raises(EdgeReidError, match="re-id model, but a detection model is required"):
        open_model("embedder", "detection")


def test_corrupt_bundled_weights_are_rejected(tmp_path, monkeypatch):
    shutil.copy(BUNDLED_DIRECTORY / "detector.toml", tmp_path)
    (tmp_path / "detector.onnx").write_bytes(b"half a file")
    monkeypatch.setattr("edge_reid.models.model.BUNDLED_DIRECTORY", tmp_path)
    with pytest.raises(EdgeReidError, match="does not match its hash: reinstall"):
        open_model("detector").load_engines(parse_engine("onnxruntime"))
