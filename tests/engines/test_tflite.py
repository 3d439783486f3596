import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_reid.engines.selection import parse_engine
from edge_reid.engines.tflite.edgetpu import parse_compiler_log
from edge_reid.errors import EdgeReidError
from edge_reid.models.model import open_model
from tests.helpers.fake_platforms import EDGETPU_COMPILER_LOG


def test_loading_prints_nothing_to_stderr():
    script = "from edge_reid.models.model_cache import open_camera_models; open_camera_models('tflite').get_embedder()"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stderr == b""


@pytest.mark.parametrize("name", ["detector", "embedder"])
def test_bundled_model_uses_only_edge_tpu_operations(name):
    interpreter = open_model(name).load_engines(parse_engine("tflite"))[0].interpreter
    operation_names = {operation["op_name"] for operation in interpreter._get_ops_details()}
    assert "CONV_2D" in operation_names
    assert not operation_names & {"TRANSPOSE", "BATCH_MATMUL", "DEQUANTIZE", "QUANTIZE"}


def test_parse_compiler_log_with_no_mapped_operation_raises():
    log = EDGETPU_COMPILER_LOG.replace("Mapped to Edge TPU", "Operation is working on an unsupported data type")
    with pytest.raises(EdgeReidError, match=r"no operation on the Edge TPU: 1 LOGISTIC.*10 ADD"):
        parse_compiler_log(log)


@given(st.lists(st.sampled_from(EDGETPU_COMPILER_LOG.splitlines()) | st.text(max_size=30)))
def test_parse_compiler_log_parses_or_rejects_any_text(lines):
    try:
        assert "Edge TPU" in parse_compiler_log("\n".join(lines))[0]
    except EdgeReidError as error:
        assert "no operation" in str(error)
