"""Each bundled file against its float32 reference. CI also runs this on the oldest runtimes that a board has."""

from contextlib import closing

import pytest

from edge_reid.engines.selection import parse_engine
from edge_reid.models.model import list_bundled_models, open_model
from edge_reid.models.reference import read_reference
from edge_reid.models.self_test import load_tested_engines

ENGINES = ["onnxruntime:float32", "onnxruntime:int8", "openvino:float32", "openvino:int8", "tflite:int8"]
MAX_FLOAT32_ERROR = 0.01
MAX_TOLERANCE_FRACTION = 0.6  # the rest is the margin for devices that no test runs on


@pytest.mark.parametrize("engine_name", ENGINES)
@pytest.mark.parametrize("name", list_bundled_models())
def test_outputs_match_float32_reference(name, engine_name):
    model = open_model(name)
    runtime = parse_engine(engine_name)
    tolerance = min(expected.tolerance for expected in read_reference(model).outputs.values())
    (engine,), result = load_tested_engines(model, runtime)
    with closing(engine):
        assert result.reference == "stored"
        max_error = MAX_FLOAT32_ERROR if runtime.precision == "float32" else MAX_TOLERANCE_FRACTION * tolerance
        assert result.relative_error < max_error
