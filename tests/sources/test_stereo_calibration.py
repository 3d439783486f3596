import json

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_reid import EdgeReidError
from edge_reid.sources.calibration import read_calibration
from edge_reid.sources.simulated.stereo_rig import (
    CAMERA_MATRICES,
    DISTORTION,
    ROTATION,
    TRANSLATION_MM,
    format_zed_calibration,
)

VGA_SIZE = (672, 376)


def format_opencv_calibration(extension, unit_mm=1000, names=("M1", "D1", "M2", "D2", "R", "T")):
    storage = cv2.FileStorage(f"calibration.{extension}", cv2.FILE_STORAGE_WRITE | cv2.FILE_STORAGE_MEMORY)
    left_matrix, right_matrix = CAMERA_MATRICES
    translation = TRANSLATION_MM[:, None] / unit_mm
    matrices = left_matrix, DISTORTION[None], right_matrix, DISTORTION[None], ROTATION, translation
    for name, matrix in zip(names, matrices):
        storage.write(name, matrix.astype(float))
    return storage.releaseAndGetString()


def format_depthai_calibration():
    extrinsics = {
        "rotationMatrix": ROTATION.tolist(),
        "translation": dict(zip("xyz", TRANSLATION_MM / 10)),
        "toCameraSocket": 2,
    }
    common_fields = {
        "distortionCoeff": DISTORTION.tolist(),
        "width": 672,
        "height": 376,
        "cameraType": 0,
        "extrinsics": extrinsics,
    }
    cameras = [
        [socket, {"intrinsicMatrix": matrix.tolist(), **common_fields}]
        for socket, matrix in enumerate(CAMERA_MATRICES, 1)
    ]
    sockets = {"leftCameraSocket": 1, "rightCameraSocket": 2}
    return json.dumps({"cameraData": cameras, "stereoRectificationData": sockets})


ZED_TEXT = format_zed_calibration()
YAML_TEXT = format_opencv_calibration("yml")
TEXTS_BY_FORMAT = {
    "zed": ZED_TEXT,
    "zed on windows": "\ufeff" + ZED_TEXT.replace("\n", "\r\n").replace(".", ",").lower(),
    "yaml in metres": YAML_TEXT,
    "xml in millimetres": format_opencv_calibration("xml", unit_mm=1, names=("K1", "D1", "K2", "D2", "R", "T")),
    "json in centimetres": format_opencv_calibration("json", unit_mm=10),
    "yaml with a Vec3d": YAML_TEXT.partition("\nT:")[0] + f"\nT: {TRANSLATION_MM.tolist()}\n",
    "depthai": format_depthai_calibration(),
}


def read_calibration_text(directory, text, size=VGA_SIZE):
    path = directory / "calibration"
    path.write_bytes(text.encode())
    return read_calibration(path, size)


@pytest.mark.parametrize("format_name", TEXTS_BY_FORMAT)
def test_read_calibration_in_any_format_gives_same_values(tmp_path, format_name):
    calibration = read_calibration_text(tmp_path, TEXTS_BY_FORMAT[format_name])
    assert calibration.right_matrix == pytest.approx(CAMERA_MATRICES[1])
    assert calibration.left_distortion == pytest.approx(DISTORTION)
    assert calibration.rotation == pytest.approx(ROTATION)
    assert calibration.translation_m.ravel() == pytest.approx(TRANSLATION_MM / 1000)


@pytest.mark.parametrize("format_name", TEXTS_BY_FORMAT)
def test_read_calibration_for_other_resolution_reports_mismatch(tmp_path, format_name):
    with pytest.raises(EdgeReidError, match=r"another resolution.*1344x752"):
        read_calibration_text(tmp_path, TEXTS_BY_FORMAT[format_name], (1344, 752))


@pytest.mark.parametrize(
    "text, expected_message",
    [
        pytest.param("hello", "not a ZED .conf", id="unknown format"),
        pytest.param(format_opencv_calibration("yml", names=["M1", "D1"]), "no 'M2", id="missing field"),
        pytest.param(format_opencv_calibration("yml", unit_mm=-1000), "are swapped", id="negative baseline"),
        pytest.param(YAML_TEXT.replace("rows: 3", "rows: 2", 1), "M1 is not a complete", id="wrong shape"),
        pytest.param(ZED_TEXT.upper().replace("BASELINE=", "BASELINE=mm "), "BASELINE must be numbers", id="text"),
    ],
)
def test_read_calibration_with_invalid_content_reports_cause(tmp_path, text, expected_message):
    with pytest.raises(EdgeReidError, match=expected_message):
        read_calibration_text(tmp_path, text)


@given(
    st.sampled_from(list(TEXTS_BY_FORMAT.values())),
    st.integers(0, 1500),
    st.integers(0, 30),
    st.text('[]{}"=:,.-0e9n \n', max_size=5),
)
def test_read_calibration_with_random_edit_gives_valid_values_or_edge_reid_error(
    tmp_path_factory, text, offset, length, replacement
):
    edited_text = text[:offset] + replacement + text[offset + length :]
    try:
        calibration = read_calibration_text(tmp_path_factory.getbasetemp(), edited_text)
    except EdgeReidError:
        return
    assert calibration.translation_m[0, 0] < 0
    assert np.isfinite(calibration.left_matrix).all()


def test_read_calibration_with_real_factory_file_gives_its_values(shared):
    calibration = read_calibration(shared / "data/zed-calibration/zed-cam-sn-1010.conf", (1280, 720))
    assert calibration.left_matrix[0, 0] == 700.895
    assert calibration.translation_m[0, 0] == -0.12
