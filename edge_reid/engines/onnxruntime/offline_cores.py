"""Refuses the ONNX Runtime releases that abort the process on an Arm CPU with offline cores.

A Jetson's lower power modes take cores offline. These releases then index a table of the online cores out of bounds.
"""

from __future__ import annotations

import platform

from edge_reid.errors import EdgeReidError
from edge_reid.utils.system import read_system_file

_FIRST_AFFECTED_VERSION = (1, 19)
_FIRST_FIXED_VERSION = (1, 27)


def check_offline_cores() -> None:
    """Raise EdgeReidError if importing or using the installed ONNX Runtime would abort the process."""
    if platform.machine() != "aarch64":
        return
    online_cores = read_system_file("sys/devices/system/cpu/online")
    present_cores = read_system_file("sys/devices/system/cpu/present")
    if online_cores == present_cores:
        return
    from importlib import metadata

    try:
        version = metadata.version("onnxruntime")
    except metadata.PackageNotFoundError:  # another distribution, such as NVIDIA's own build
        return
    if _FIRST_AFFECTED_VERSION <= tuple(map(int, version.split(".")[:2])) < _FIRST_FIXED_VERSION:
        raise EdgeReidError(
            f"ONNX Runtime {version} aborts when CPU cores are offline (online: {online_cores} of {present_cores}): "
            "install onnxruntime 1.18.1, or 1.27 or later, or choose a power mode that uses every core"
        )
