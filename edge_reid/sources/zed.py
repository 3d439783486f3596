"""Reads ZED cameras and SVO recordings through Stereolabs' SDK, which runs in the `zed_worker` process."""

from __future__ import annotations

import functools
import subprocess
import sys
from contextlib import closing
from multiprocessing import Pipe
from pathlib import Path
from typing import Any, Generator, Iterator

from edge_reid.errors import CameraUnavailableError, DamagedRecordingError, EdgeReidError
from edge_reid.sources.addresses import ZED_PREFIX
from edge_reid.sources.base import Source
from edge_reid.sources.depth import CameraGeometry, DepthMap, Intrinsics, RgbdFrame
from edge_reid.sources.frame import BgrFrame, Frame
from edge_reid.sources.live_source import CaptureEvent, LiveSource
from edge_reid.sources.timestamps import assign_frame_times
from edge_reid.utils.array_types import FloatArray, ImageArray
from edge_reid.utils.rate_limited_log import RateLimitedLogger

_OPEN_TIMEOUT_S = 1200.0  # SDK 5 optimises its depth network on first use
_FRAME_TIMEOUT_S = 10.0
_EXIT_TIMEOUT_S = 2.0

# Failures of the worker process, which are handled like the SDK's error codes.
_SDK_CRASHED = "SDK_CRASHED"
_SDK_TIMED_OUT = "SDK_TIMED_OUT"

_CONNECTION_HINT = "check the cable, the serial number, and that no other program has the camera open"
_NO_CUDA_HINT = "without CUDA, open the camera as a webcam with its factory calibration file"
_DEFAULT_HINT = "run Stereolabs' ZED_Diagnostic"
_ERROR_HINTS = {
    "CAMERA_NOT_DETECTED": _CONNECTION_HINT,
    "CAMERA_DETECTION_ISSUE": _CONNECTION_HINT,
    "CAMERA_FAILED_TO_SETUP": "check that this user is in the groups video, zed and imu",
    "CAMERA_REBOOTING": "wait for the camera to restart",
    "CANNOT_START_CAMERA_STREAM": _CONNECTION_HINT,
    "LOW_USB_BANDWIDTH": "connect the camera to a dedicated USB 3 port",
    "DRIVER_FAILURE": "run `sudo systemctl restart zed_x_daemon`",
    "FAILURE": _CONNECTION_HINT,
    _SDK_CRASHED: _CONNECTION_HINT,
    _SDK_TIMED_OUT: _CONNECTION_HINT,
    "CALIBRATION_FILE_NOT_AVAILABLE": "copy its SN<serial>.conf into /usr/local/zed/settings",
    "INVALID_CALIBRATION_FILE": "replace its SN<serial>.conf in /usr/local/zed/settings",
    "INVALID_SVO_FILE": "the file is damaged, or a newer SDK recorded it",
    "NO_GPU_COMPATIBLE": _NO_CUDA_HINT,
    "NO_GPU_DETECTED": _NO_CUDA_HINT,
}


class _WorkerProcess:
    """One run of `zed_worker`, which documents `target` and the messages."""

    def __init__(self, source_name: str, target: str) -> None:
        self._source_name = source_name
        self._logger = RateLimitedLogger()
        self._pipe, worker_pipe = Pipe(duplex=False)
        with worker_pipe:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "edge_reid.sources.zed_worker", target, str(worker_pipe.fileno())],
                stdout=subprocess.DEVNULL,  # the SDK prints its own log
                pass_fds=[worker_pipe.fileno()],
                start_new_session=True,  # only the parent receives Ctrl-C
            )
        try:
            camera_info = self._wait_until_open()
        except BaseException:
            self.close()
            raise
        intrinsics = Intrinsics(*camera_info["intrinsics"])
        self.geometry = CameraGeometry(intrinsics, camera_info["size"], camera_info["baseline_m"])
        self.fps: float = camera_info["fps"]
        self.frame_count: int = camera_info["frame_count"]
        self.error_code: str | None = None  # set if an error ended `iter_events`

    def iter_events(self) -> Iterator[CaptureEvent]:
        """Yield an event for each frame or warning, until the recording ends or an error occurs."""
        while True:
            kind, *payload = self._receive_message(_FRAME_TIMEOUT_S)
            if kind == "frame":
                timestamp_ns, image, depth_m = payload
                yield CaptureEvent(timestamp_ns / 1e9, functools.partial(self._build_frame, image, depth_m))
            elif kind == "warning":
                self._logger.warn(f"{self._source_name} reports {payload[0]}")
                yield CaptureEvent(None, None)
            else:
                self.error_code = payload[0] if kind == "error" else None
                return

    def close(self) -> None:
        """Stop the worker, and kill it if it does not exit."""
        self._pipe.close()  # the worker's next write fails, and it closes the camera
        try:
            self._process.wait(_EXIT_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _wait_until_open(self) -> Any:
        """Return the worker's camera information, or raise its error."""
        kind, payload = self._receive_message(_OPEN_TIMEOUT_S)
        if kind == "opened":
            return payload
        if kind == "import_error":
            raise EdgeReidError(
                f"{self._source_name} needs the ZED SDK and its Python API, which cannot be imported ({payload}): "
                "install the SDK and run /usr/local/zed/get_python_api.py (the pyzed on PyPI is unrelated)"
            )
        # Any error of a live camera can be transient: at boot, the SDK may lack the GPU's driver or the network.
        error_type = CameraUnavailableError if self._source_name.startswith(ZED_PREFIX) else EdgeReidError
        raise error_type(f"cannot open {self._source_name} ({payload}): {_ERROR_HINTS.get(payload, _DEFAULT_HINT)}")

    def _receive_message(self, timeout_s: float) -> tuple[Any, ...]:
        try:
            if self._pipe.poll(timeout_s):
                return tuple(self._pipe.recv())
        except (EOFError, OSError):
            return "error", _SDK_CRASHED
        return "error", _SDK_TIMED_OUT

    def _build_frame(self, image: ImageArray, depth_m: FloatArray, index: int, time_s: float) -> Frame:
        return RgbdFrame(BgrFrame(index, time_s, image), lambda: DepthMap(depth_m, self.geometry.intrinsics))


class ZedCamera(LiveSource):
    """A live ZED. An empty `serial` selects the first camera."""

    def __init__(self, serial: str, reconnect_timeout_s: float) -> None:
        self.name = f"{ZED_PREFIX}{serial}"
        self._serial = serial
        super().__init__(reconnect_timeout_s)

    def _connect(self) -> Generator[CaptureEvent, None, None]:
        with closing(_WorkerProcess(self.name, self._serial)) as worker:
            self._set_size(*worker.geometry.size)
            self.fps = worker.fps
            self.geometry = worker.geometry
            yield CaptureEvent(None, None)
            yield from worker.iter_events()


class SvoFile(Source):
    """A ZED recording in the SDK's SVO format."""

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self._worker = _WorkerProcess(self.name, str(path.absolute()))
        self._set_size(*self._worker.geometry.size)
        self.fps = self._worker.fps
        self.frame_count = self._worker.frame_count
        self.geometry = self._worker.geometry

    def frames(self) -> Generator[Frame, None, None]:
        events = enumerate(self._worker.iter_events())
        frames = ((event.timestamp_s, (index, event.make_frame)) for index, event in events if event.make_frame)
        for time_s, (index, make_frame) in assign_frame_times(frames, self.fps):
            if self.stopped:
                return
            yield make_frame(index, time_s)
        if self._worker.error_code:
            raise DamagedRecordingError(f"{self.name} is damaged ({self._worker.error_code}): results end at the error")

    def close(self) -> None:
        self._worker.close()
