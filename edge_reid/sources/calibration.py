"""Reads stereo calibration files: Stereolabs' .conf, OpenCV's FileStorage and DepthAI's JSON."""

from __future__ import annotations

import configparser
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from edge_reid.config import read_config_text
from edge_reid.errors import EdgeReidError
from edge_reid.utils.array_types import FloatArray

_ZED_MODES = {  # by the size of one view. A ZED X has SVGA, FHD and FHD1200
    (672, 376): "VGA",
    (960, 600): "SVGA",
    (1280, 720): "HD",
    (1920, 1080): "FHD",
    (1920, 1200): "FHD1200",
    (2208, 1242): "2K",
}
_DISTORTION_COEFFICIENT_COUNTS = {4, 5, 8, 12, 14}
_MAX_PRINCIPAL_POINT_OFFSET = 0.12  # from the image centre, as a fraction of the image size

# Each parser returns the fields of StereoCalibration as a list of array-likes. These tables are in the same order.
_FIELD_SHAPES = ((3, 3), (-1,), (3, 3), (-1,), (3, 3), (3, 1))
_OPENCV_FIELD_NAMES = (
    ("M1", "K1", "cameraMatrix1"),
    ("D1", "distCoeffs1"),
    ("M2", "K2", "cameraMatrix2"),
    ("D2", "distCoeffs2"),
    ("R",),
    ("T",),
)


@dataclass(frozen=True, eq=False)
class StereoCalibration:
    """A calibration in OpenCV's convention: `rotation` and `translation_m` map left camera coordinates to right."""

    left_matrix: FloatArray
    left_distortion: FloatArray
    right_matrix: FloatArray
    right_distortion: FloatArray
    rotation: FloatArray
    translation_m: FloatArray


class _ResolutionMismatchError(Exception):
    """The calibration was made for another image size."""


def read_calibration(path: Path, size: tuple[int, int]) -> StereoCalibration:
    """Read and validate the calibration in `path`, for views of `size` (width, height) each."""
    text = read_config_text(path)
    try:
        return _build_calibration(_parse_fields(text, size), size)
    except _ResolutionMismatchError as error:
        raise EdgeReidError(
            f"{path} is for another resolution: {error}, but each view is {size[0]}x{size[1]}"
        ) from None
    except KeyError as error:
        raise EdgeReidError(f"{path} is not a complete stereo calibration: it has no {error}") from None
    except (ValueError, TypeError, IndexError, RecursionError, configparser.Error) as error:
        reason = " ".join(str(error).split())
        raise EdgeReidError(f"{path} is not a usable stereo calibration: {reason}") from None


def validate_zed_calibration(path: Path) -> None:
    """Raise EdgeReidError unless the Stereolabs .conf file at `path` is valid for at least one resolution."""
    text = read_config_text(path).upper()
    errors = []
    for size, mode in _ZED_MODES.items():
        if f"[LEFT_CAM_{mode}]" in text:
            try:
                read_calibration(path, size)
                return
            except EdgeReidError as error:
                errors.append(error)
    raise errors[0] if errors else EdgeReidError(f"{path} is not a ZED calibration: it has no [LEFT_CAM_*] section")


def _parse_fields(text: str, size: tuple[int, int]) -> list[Any]:
    if "[STEREO]" in text.upper():
        return _parse_zed_conf(text, size)
    if '"cameraData"' in text:
        return _parse_depthai_json(text, size)
    return _parse_opencv_storage(text, size)


def _build_calibration(fields: list[Any], size: tuple[int, int]) -> StereoCalibration:
    arrays = [np.array(field, float).reshape(shape) for field, shape in zip(fields, _FIELD_SHAPES)]
    calibration = StereoCalibration(*arrays)
    if not all(np.isfinite(array).all() for array in arrays):
        raise ValueError("it contains NaN or infinity")
    for distortion in calibration.left_distortion, calibration.right_distortion:
        if len(distortion) not in _DISTORTION_COEFFICIENT_COUNTS:
            raise ValueError(f"each lens must have 4, 5, 8, 12 or 14 distortion coefficients, got {len(distortion)}")
    _validate_camera_matrix(calibration.left_matrix, size)
    _validate_camera_matrix(calibration.right_matrix, size)
    _validate_extrinsics(calibration)
    return calibration


def _validate_camera_matrix(matrix: FloatArray, size: tuple[int, int]) -> None:
    principal_point = matrix[:2, 2]
    if np.abs(principal_point / size - 0.5).max() > _MAX_PRINCIPAL_POINT_OFFSET:
        raise _ResolutionMismatchError(f"its principal point is at {principal_point[0]:.0f},{principal_point[1]:.0f}")
    fx = matrix[0, 0]
    fy = matrix[1, 1]
    if not 0.2 < fx / size[0] < 5 or not 0.5 < fy / fx < 2:
        raise ValueError(f"focal lengths of {fx:g} and {fy:g} pixels are implausible for an image width of {size[0]}")


def _validate_extrinsics(calibration: StereoCalibration) -> None:
    if np.abs(calibration.rotation - np.eye(3)).max() > 0.5:
        raise ValueError("the two cameras do not face the same direction")
    x, y, z = calibration.translation_m.ravel()
    if not 0.02 < abs(x) < 1 or abs(x) < 2 * np.hypot(y, z):
        raise ValueError(f"the cameras must be side by side, 2 to 100 cm apart, got an offset of {x:g}, {y:g}, {z:g} m")
    if x > 0:
        raise ValueError("left and right are swapped: the second camera is to the left of the first")


def _parse_zed_conf(text: str, size: tuple[int, int]) -> list[Any]:
    if size not in _ZED_MODES:
        resolutions = ", ".join(f"{width}x{height}" for width, height in _ZED_MODES)
        raise _ResolutionMismatchError(f"a ZED's resolutions are {resolutions}")
    mode = _ZED_MODES[size]
    parser = configparser.ConfigParser(interpolation=None)
    parser.read_string(text.upper())

    fields: list[Any] = []
    for side in "LEFT", "RIGHT":
        lens = parser[f"{side}_CAM_{mode}"]
        fx, fy, cx, cy = _parse_zed_numbers(lens, ["FX", "FY", "CX", "CY"])
        fields.append([fx, 0, cx, 0, fy, cy, 0, 0, 1])
        fields.append(_parse_zed_numbers(lens, ["K1", "K2"]) + _parse_zed_numbers(lens, ["P1", "P2", "K3"], default=0))

    stereo = parser["STEREO"]
    rotation_vector = _parse_zed_numbers(stereo, [f"RX_{mode}", f"CV_{mode}", f"RZ_{mode}"])
    rotation, _ = cv2.Rodrigues(np.array(rotation_vector))
    offsets_mm = []
    for key in "TY", "TZ":  # a value for this mode overrides the common value
        (common_offset_mm,) = _parse_zed_numbers(stereo, [key], default=0)
        offsets_mm += _parse_zed_numbers(stereo, [f"{key}_{mode}"], default=common_offset_mm)
    (baseline_mm,) = _parse_zed_numbers(stereo, ["BASELINE"])
    return [*fields, rotation, np.array([-baseline_mm, *offsets_mm]) / 1000]


def _parse_zed_numbers(
    section: configparser.SectionProxy, keys: list[str], default: float | None = None
) -> list[float]:
    """Return the values of `keys`. Without a `default`, a missing key raises KeyError."""
    values = [section[key] if default is None else section.get(key, str(default)) for key in keys]
    try:
        return [float(value.replace(",", ".")) for value in values]  # the SDK writes the locale's decimal separator
    except ValueError:
        raise ValueError(f"in [{section.name}], {', '.join(keys)} must be numbers, got {values}") from None


def _parse_depthai_json(text: str, size: tuple[int, int]) -> list[Any]:
    document = json.loads(text)
    cameras = dict(document["cameraData"])
    sockets = document["stereoRectificationData"]
    left = cameras[sockets["leftCameraSocket"]]
    right = cameras[sockets["rightCameraSocket"]]
    if (int(left["width"]), int(left["height"])) != size:
        raise _ResolutionMismatchError(f"it was made at {left['width']}x{left['height']}")
    if left["cameraType"] != 0:
        raise ValueError(f"cameraType must be 0 (pinhole), got {left['cameraType']}: fisheye lenses are not supported")
    extrinsics = left["extrinsics"]
    if extrinsics["toCameraSocket"] != sockets["rightCameraSocket"]:
        raise ValueError("the left camera's toCameraSocket must equal rightCameraSocket")
    lens_fields = [camera[key] for camera in (left, right) for key in ("intrinsicMatrix", "distortionCoeff")]
    rotation = extrinsics["rotationMatrix"]
    translation_m = [extrinsics["translation"][axis] / 100 for axis in "xyz"]
    return [*lens_fields, rotation, translation_m]


def _parse_opencv_storage(text: str, size: tuple[int, int]) -> list[Any]:
    fields: list[Any] = []
    try:
        storage = cv2.FileStorage(text, cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
        for names in _OPENCV_FIELD_NAMES:
            nodes = [node for node in map(storage.getNode, names) if not node.empty()]
            if not nodes:
                raise KeyError(" or ".join(names))
            fields.append(np.array(_parse_opencv_matrix(nodes[0]), float))
        calibrated_size = tuple(int(storage.getNode(name).real()) for name in ("image_width", "image_height"))
    except (cv2.error, SystemError):
        raise ValueError("it is not a ZED .conf, an OpenCV FileStorage or a DepthAI JSON file") from None
    if all(calibrated_size) and calibrated_size != size:
        raise _ResolutionMismatchError(f"it was made at {calibrated_size[0]}x{calibrated_size[1]}")
    *other_fields, translation = fields
    return [*other_fields, translation / _infer_units_per_metre(float(np.linalg.norm(translation)))]


def _parse_opencv_matrix(node: cv2.FileNode) -> Any:
    """Return the numbers of a serialised Mat or Vec."""
    if node.isSeq():
        items = map(node.at, range(node.size()))
        return [item.real() if item.isReal() or item.isInt() else np.nan for item in items]
    try:
        return node.mat()
    except (cv2.error, SystemError):
        raise ValueError(f"{node.name()} is not a complete numeric matrix") from None


def _infer_units_per_metre(baseline: float) -> int:
    """Infer the length unit from the range of real baselines. OpenCV uses the unit of the chessboard."""
    if baseline < 1:
        return 1
    if baseline < 30:
        return 100
    return 1000
