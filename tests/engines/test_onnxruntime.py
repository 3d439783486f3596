import platform
import subprocess
import sys
from importlib import metadata

import pytest

from edge_reid.engines.selection import parse_engine
from edge_reid.errors import EdgeReidError
from edge_reid.models.model import open_model
from tests.helpers.fake_platforms import fake_platform


def load_on_orin(monkeypatch, tmp_path, version, online_cores):
    files = {"sys/devices/system/cpu/online": online_cores, "sys/devices/system/cpu/present": "0-11"}
    fake_platform(monkeypatch, tmp_path, "jetson-agx-orin", files)
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    monkeypatch.setattr(metadata, "version", lambda _name: version)
    return open_model("segmenter").load_engines(parse_engine("onnxruntime"))


@pytest.mark.parametrize("version", ["1.19.2", "1.23.2"])
def test_release_that_aborts_with_offline_cores_is_refused(version, monkeypatch, tmp_path):
    with pytest.raises(EdgeReidError, match=f"ONNX Runtime {version} aborts .*0-7 of 0-11"):
        load_on_orin(monkeypatch, tmp_path, version, "0-7")


@pytest.mark.parametrize(("version", "online_cores"), [("1.18.1", "0-7"), ("1.27.0", "0-7"), ("1.23.2", "0-11")])
def test_unaffected_configuration_loads(version, online_cores, monkeypatch, tmp_path):
    assert len(load_on_orin(monkeypatch, tmp_path, version, online_cores)) == 1


def test_tensorrt_build_and_self_test_do_not_import_onnxruntime():
    script = """
import sys
import edge_reid.models.model_cache
from edge_reid.engines.selection import parse_engine
from edge_reid.engines.tensorrt.builder import prepare_onnx
from edge_reid.models.model import open_model
for engine in "jetson-orin-nx:float16", "jetson-orin-nx:int8":
    config = open_model("segmenter").make_engine_config(parse_engine(engine))
    prepare_onnx(config, strongly_typed=False, uint8_input=True)
print(*sys.modules)
"""
    assert "onnxruntime" not in subprocess.check_output([sys.executable, "-c", script], text=True).split()
