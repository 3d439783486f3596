import importlib.util
import subprocess
import sys

import pytest

from edge_reid.engines.selection import choose_runtime, get_backend, parse_engine
from edge_reid.errors import EdgeReidError
from edge_reid.models.model import open_model
from tests.helpers import fake_platforms
from tests.helpers.fake_platforms import fake_platform, make_usb_device_files


@pytest.mark.parametrize(
    ("engine", "files", "expected_error"),
    [
        ("intel-ncs2", make_usb_device_files("03e7", "2150"), "OpenVINO 2020.3, which has no Python 3.8"),
        ("intel-ncs2", {}, "no intel-ncs2 is plugged in"),
        ("intel-ncs2", make_usb_device_files("03e7", "2485"), "finds no MYRIAD device: it needs Intel's archive"),
        (
            "coral-usb",
            make_usb_device_files("1a6e", "089a"),
            "not compiled for the Edge TPU.*edge-reid export detector",
        ),
        ("jetson-nano", {}, "this machine is not jetson-nano"),
        ("jetson-nano:int8", {}, "has no precision or device 'int8': use one of float16"),
        ("jetson-agx-orin:int8:dla0", {}, "float16 only"),
        ("jetsonnano", {}, "did you mean jetson-nano"),
    ],
)
def test_named_engine_that_is_unavailable_never_falls_back(engine, files, expected_error, monkeypatch, tmp_path):
    fake_platform(monkeypatch, tmp_path, files=files)
    with pytest.raises(EdgeReidError, match=expected_error):
        open_model("detector").load_engines(choose_runtime(engine))


def test_auto_engine_selects_the_boards_runtime(monkeypatch, tmp_path):
    fake_platform(monkeypatch, tmp_path, "jetson-nano")
    fake_platforms.fake_tensorrt(monkeypatch, "8.2.1.9")
    try:
        assert choose_runtime() == parse_engine("jetson-nano")
    finally:
        fake_platforms.unload_tensorrt()


def test_auto_engine_with_missing_package_warns_and_uses_cpu(monkeypatch, tmp_path, caplog):
    fake_platform(monkeypatch, tmp_path, "jetson-nano")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name in ("onnxruntime", "tensorrt"))
    assert choose_runtime().name == "onnxruntime"
    assert "pip install pycuda" in caplog.text


def test_named_engine_with_missing_package_reports_install_command(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name in ("onnxruntime", "tensorrt"))
    with pytest.raises(EdgeReidError, match="pip install openvino"):
        choose_runtime("openvino")


@pytest.fixture
def raspberry_pi_with_old_glibc(monkeypatch, tmp_path):
    fake_platform(monkeypatch, tmp_path, "raspberry-pi")
    fake_platforms.write_files(tmp_path, {"tflite_runtime/__init__.py": "raise ImportError('GLIBC_2.34 not found')"})
    monkeypatch.syspath_prepend(tmp_path)
    for name in "tflite_runtime", "tflite_runtime.interpreter", "edge_reid.engines.tflite.engine":
        monkeypatch.delitem(sys.modules, name, raising=False)


def test_auto_engine_with_import_error_warns_and_falls_back(raspberry_pi_with_old_glibc, caplog):
    assert choose_runtime().name != "tflite"
    assert "does not load (GLIBC_2.34 not found)" in caplog.text


def test_named_engine_with_import_error_reports_it(raspberry_pi_with_old_glibc):
    with pytest.raises(EdgeReidError, match="GLIBC"):
        open_model("embedder").load_engines(choose_runtime("tflite"))


@pytest.mark.parametrize("name", ["no_such_module", "cache"])
def test_get_backend_without_descriptor_reports_the_module(name):
    with pytest.raises(EdgeReidError, match=rf"edge_reid\.engines\.{name} must define BACKEND"):
        get_backend(name)


def test_list_backends_imports_no_inference_library():
    script = "import sys; from edge_reid.engines.selection import list_backends; list_backends(); print(*sys.modules)"
    module_names = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    libraries = {"ai_edge_litert", "cv2", "numpy", "onnx", "onnxruntime", "openvino", "tensorrt", "tflite_runtime"}
    assert "edge_reid.engines.tensorrt" in module_names
    assert module_names & libraries == set()


@pytest.fixture
def agx_xavier(monkeypatch, tmp_path):
    fake_platform(monkeypatch, tmp_path, files={"proc/device-tree/compatible": "nvidia,p2972-0000\0nvidia,tegra194\0"})


def test_auto_engine_on_tegra_board_without_profile_names_the_board(agx_xavier):
    with pytest.raises(EdgeReidError, match=r"\(nvidia,p2972-0000 nvidia,tegra194\) has no platform profile"):
        choose_runtime()


def test_named_cpu_engine_runs_on_tegra_board_without_profile(agx_xavier):
    assert choose_runtime("onnxruntime").device == "cpu"
