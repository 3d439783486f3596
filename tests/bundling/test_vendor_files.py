import functools
import hashlib
import http.server
import threading

import pytest
from msgspec.structs import replace

from edge_reid.bundling import vendor_files
from edge_reid.bundling.vendor_files import collect_vendor_files, make_calibration_component
from edge_reid.errors import EdgeReidError
from edge_reid.provisioning.recipes import VendorComponent

CAMERA_SECTION = "fx=350\nfy=350\ncx=336\ncy=188\nk1=-0.17\nk2=0.02\n"
CALIBRATION = (
    f"[LEFT_CAM_VGA]\n{CAMERA_SECTION}[RIGHT_CAM_VGA]\n{CAMERA_SECTION}"
    "[STEREO]\nBaseline=120\nRX_VGA=0\nCV_VGA=0\nRZ_VGA=0\n"
)
SERVED_FILES = {
    "lib-1.deb": "deb",
    "sdk.run": "<html>Log in",
    "1010": CALIBRATION,
    "7": CALIBRATION.replace("350", "0"),
}


@pytest.fixture
def vendor_url(tmp_path, monkeypatch):
    """The URL of a loopback server for SERVED_FILES, which also replaces the ZED calibration server."""
    served_directory = tmp_path / "served"
    served_directory.mkdir()
    for name, content in SERVED_FILES.items():
        (served_directory / name).write_text(content)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=str(served_directory))
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(vendor_files, "ZED_CALIBRATION_URL", f"{url}/{{serial}}")
        yield url
        server.shutdown()


@pytest.fixture
def library(vendor_url):
    sha256 = hashlib.sha256(b"deb").hexdigest()
    return VendorComponent("lib", "archive", file="lib-*.deb", url=f"{vendor_url}/lib-1.deb", sha256=sha256)


def test_collect_vendor_files_reports_all_failures_and_keeps_valid_downloads(vendor_url, library, tmp_path):
    expected_errors = {
        replace(library, file="other-*.deb", sha256="0" * 64): "its SHA-256 is not",
        VendorComponent("SDK", "installer", file="sdk.run", url=f"{vendor_url}/sdk.run"): "an HTML page",
        VendorComponent("Bindings", "wheel", file="trt-*.whl", get="build it"): "Bindings as trt-*.whl (build it)",
        make_calibration_component("7"): "SN7.conf",
        make_calibration_component("8"): "not found",
    }
    components = [*expected_errors, library, make_calibration_component("1010")]
    with pytest.raises(EdgeReidError) as raised:
        collect_vendor_files(components, tmp_path / "vendor", print)
    for expected_error in expected_errors.values():
        assert expected_error in str(raised.value)
    assert "\n" not in str(raised.value)
    assert sorted(path.name for path in (tmp_path / "vendor").iterdir()) == ["SN1010.conf", "lib-1.deb"]


def test_collect_vendor_files_downloads_each_file_once(library, tmp_path):
    calibration = make_calibration_component("1010")
    collect_vendor_files([library, calibration], tmp_path / "vendor", print)
    log_lines = []
    files = collect_vendor_files([library, calibration], tmp_path / "vendor", log_lines.append)
    assert files[calibration].read_text() == CALIBRATION
    assert log_lines == []


def test_collect_vendor_files_rejects_ambiguous_pattern(library, tmp_path):
    for name in ("lib-1.deb", "lib-2.deb"):
        (tmp_path / name).write_text("deb")
    with pytest.raises(EdgeReidError, match=r"only one of lib-1\.deb, lib-2\.deb"):
        collect_vendor_files([library], tmp_path, print)


@pytest.mark.parametrize(("mode", "cx", "cy"), [("SVGA", "480", "300"), ("FHD1200", "960", "600")])
def test_collect_vendor_files_accepts_zed_x_calibration(tmp_path, mode, cx, cy):
    text = CALIBRATION.replace("VGA", mode).replace("336", cx).replace("188", cy).replace("350", "730")
    (tmp_path / "SN4.conf").write_text(text)
    files = collect_vendor_files([make_calibration_component("4")], tmp_path, pytest.fail)
    assert list(files.values()) == [tmp_path / "SN4.conf"]
