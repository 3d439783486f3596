import cv2
import numpy as np
import pytest

from edge_reid.engines.selection import parse_engine
from edge_reid.export.channel_equalisation import equalise_channels
from edge_reid.models.model import open_model
from edge_reid.sources.simulated.side_view import render_sample_images


@pytest.mark.parametrize("name", ["detector", "embedder"])
def test_equalise_channels_changes_weights_but_not_outputs(name):
    model = open_model(name)
    runtime = parse_engine("onnxruntime")
    images = np.array([cv2.resize(image, model.manifest.size) for image in render_sample_images(3)])
    equalised_weights = equalise_channels(model.read_weights("float32"), images[1:])
    assert equalised_weights != model.read_weights("float32")

    outputs = runtime.load_engines(name, runtime.make_engine_config(equalised_weights, None))[0].infer(images[:1])
    for output_name, expected in model.load_engines(runtime)[0].infer(images[:1]).items():
        assert np.abs(outputs[output_name] - expected).max() < 1e-3
