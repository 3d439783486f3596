"""The child process that calls the ZED SDK: `python -m edge_reid.sources.zed_worker TARGET PIPE_FD`.

Before SDK 5, `grab` holds the GIL for a whole frame, which would stall tracking and MQTT in the same process. It can
also hang when a camera is unplugged, and a child process can be killed.

TARGET is an SVO file, a serial number, or empty for the first camera. The worker sends these tuples over the pipe:

- ("import_error", text), as the only message, if the SDK cannot be imported;
- ("opened", camera_info) once;
- ("frame", timestamp_ns, bgr_image, depth_m) for each frame;
- ("warning", code) for each recoverable error;
- ("error", code) or ("end",) as the last message.
"""

from __future__ import annotations

import sys
import time
from contextlib import closing, suppress
from multiprocessing.connection import Connection
from typing import Any, Generator, Iterator

import numpy as np

# Error codes are compared by name, because the enum's members differ between SDK versions.
_USABLE_CODES = {"SUCCESS", "CONFIGURATION_FALLBACK", "POTENTIAL_CALIBRATION_ISSUE", "SENSORS_DATA_REQUIRED"}
_LOST_FRAME_CODES = {"CORRUPTED_FRAME", "CAMERA_REBOOTING", "SENSOR_CONFIGURATION_CHANGED"}  # affect only one frame
_FPS = 15


def iter_messages(sl: Any, target: str) -> Generator[tuple[Any, ...], None, None]:
    """Open `target` with the SDK module `sl`, and yield the messages to send."""
    parameters = _build_init_parameters(sl, target)
    camera = sl.Camera()
    try:
        code = camera.open(parameters).name
        if code not in _USABLE_CODES:
            yield "error", code
            return
        yield "opened", _get_camera_info(camera)
        if code != "SUCCESS":
            yield "warning", code
        yield from _iter_frame_messages(sl, camera)
    finally:
        camera.close()


def _build_init_parameters(sl: Any, target: str) -> Any:
    parameters = sl.InitParameters()
    parameters.coordinate_units = sl.UNIT.METER  # the default is millimetres
    # SDK 5's default mode takes minutes to optimise, and needs a larger GPU.
    parameters.depth_mode = getattr(sl.DEPTH_MODE, "NEURAL_LIGHT", sl.DEPTH_MODE.PERFORMANCE)
    parameters.depth_minimum_distance = 0.4
    parameters.depth_stabilization = 0  # stabilisation blurs moving heads, and starts positional tracking
    parameters.camera_image_flip = sl.FLIP_MODE.OFF  # AUTO uses gravity, which is ambiguous for a downward camera
    # This check is on by default since SDK 5, and reports a dim or occluded frame as corrupted.
    if hasattr(parameters, "enable_image_validity_check"):
        parameters.enable_image_validity_check = False
    if target.isdigit() or not target:
        parameters.camera_resolution = _select_lowest_resolution(sl, target)
        parameters.camera_fps = _FPS
        if target:
            parameters.set_from_serial_number(int(target))
    else:
        parameters.set_from_svo_file(target)
        parameters.svo_real_time_mode = False
    return parameters


def _select_lowest_resolution(sl: Any, serial: str) -> Any:
    """Return VGA, or SVGA for a ZED X. A ZED X has no VGA mode, and the SDK's fallback has nine times the pixels."""
    devices = [device for device in sl.Camera.get_device_list() if not serial or device.serial_number == int(serial)]
    is_zed_x = bool(devices) and "ZED_X" in devices[0].camera_model.name
    return sl.RESOLUTION.SVGA if is_zed_x else sl.RESOLUTION.VGA


def _get_camera_info(camera: Any) -> dict[str, Any]:
    configuration = camera.get_camera_information().camera_configuration
    calibration = configuration.calibration_parameters  # of the rectified images, which have no distortion
    lens = calibration.left_cam
    return {
        "intrinsics": (lens.fx, lens.fy, lens.cx, lens.cy),
        "size": (lens.image_size.width, lens.image_size.height),
        "baseline_m": calibration.get_camera_baseline(),
        "fps": configuration.fps if hasattr(configuration, "fps") else configuration.camera_fps,  # SDK 3
        "frame_count": camera.get_svo_number_of_frames(),  # -1 for a live camera
    }


def _iter_frame_messages(sl: Any, camera: Any) -> Iterator[tuple[Any, ...]]:
    image_buffer = sl.Mat()
    depth_buffer = sl.Mat()
    parameters = sl.RuntimeParameters()
    while (code := camera.grab(parameters).name) in _USABLE_CODES | _LOST_FRAME_CODES:
        if code != "SUCCESS":
            yield "warning", code
        if code in _LOST_FRAME_CODES:
            time.sleep(0.01)
            continue
        image_status = camera.retrieve_image(image_buffer, sl.VIEW.LEFT)
        depth_status = camera.retrieve_measure(depth_buffer, sl.MEASURE.DEPTH)
        for status in image_status, depth_status:
            if status.name not in _USABLE_CODES:
                yield "error", status.name
                return
        timestamp_ns = camera.get_timestamp(sl.TIME_REFERENCE.IMAGE).get_nanoseconds()
        # `get_data` returns a view of memory that the next frame overwrites. Both conversions copy it.
        bgr_image = np.ascontiguousarray(image_buffer.get_data()[..., :3])
        # NaN means occluded, and the infinities mean too far and too near.
        depth_m = np.nan_to_num(depth_buffer.get_data(), nan=0, posinf=0, neginf=0)
        yield "frame", timestamp_ns, bgr_image, depth_m
    yield ("end",) if code == "END_OF_SVOFILE_REACHED" else ("error", code)


def main(target: str, pipe: Connection) -> None:
    """Send the messages for `target` until it ends or the parent closes `pipe`."""
    try:
        import pyzed.sl as sl
    except ImportError as error:
        pipe.send(("import_error", str(error)))
        return
    with closing(iter_messages(sl, target)) as messages, suppress(BrokenPipeError):
        for message in messages:
            pipe.send(message)


if __name__ == "__main__":
    main(sys.argv[1], Connection(int(sys.argv[2]), readable=False))
