"""Simulates other machines: their /proc and /sys as directories, and their accelerators' libraries as fakes."""

import sys
from pathlib import Path

from edge_reid.utils import system

FAKE_CUDA_DIRECTORY = Path(__file__).parents[1] / "fakes" / "cuda"
DEVICE_TREE_COMPATIBLE = {
    "jetson-nano": "nvidia,p3449-0000-b00+p3448-0000-b00\0nvidia,jetson-nano\0nvidia,tegra210\0",
    "jetson-tx2": "nvidia,quill\0nvidia,tegra186\0",
    "jetson-xavier-nx": "nvidia,p3509-0000+p3668-0001\0nvidia,tegra194\0",
    "jetson-orin-nano": "nvidia,p3768-0000+p3767-0005-super\0nvidia,p3767-0005\0nvidia,tegra234\0",
    "jetson-orin-nx": "nvidia,p3768-0000+p3767-0000\0nvidia,p3767-0000\0nvidia,tegra234\0",
    "jetson-thor": "nvidia,p4071-0000+p3834-0008\0nvidia,p3834-0008\0nvidia,tegra264\0",
    "jetson-agx-orin": "nvidia,p3737-0000+p3701-0000\0nvidia,p3701-0000\0nvidia,tegra234\0",
    "raspberry-pi": "raspberrypi,5-model-b\0brcm,bcm2712\0",
    "coral-dev-board": "fsl,imx8mq-phanbell\0fsl,imx8mq\0",
}
# A partial mapping, in the format of edgetpu_compiler 16.
EDGETPU_COMPILER_LOG = """Edge TPU Compiler version 16.0.384591198
Input model: model.tflite
Off-chip memory used for streaming uncached model parameters: 3.45MiB
Number of Edge TPU subgraphs: 1
Number of operations that will run on Edge TPU: 10
Number of operations that will run on CPU: 1
Operator                       Count      Status

LOGISTIC                       1          More than one subgraph is not supported
ADD                            10         Mapped to Edge TPU
Compilation succeeded!
"""
_TENSORRT_MODULES = ("tensorrt", "pycuda", "pycuda.driver", "edge_reid.engines.tensorrt.engine")


def write_files(root, files):
    """Write `files`, a mapping of relative paths to contents, under `root`."""
    for name, contents in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(str(contents))


def make_usb_device_files(vendor_id, product_id):
    """Return the sysfs files of one USB device, for `fake_platform`."""
    return {
        "sys/bus/usb/devices/2-1/idVendor": f"{vendor_id}\n",
        "sys/bus/usb/devices/2-1/idProduct": f"{product_id}\n",
    }


def fake_platform(monkeypatch, directory, board=None, files=None):
    """Make this process read the device tree of `board`, and `files`, from a new system root. Return that root."""
    root = directory / "root"
    write_files(root, {"proc/device-tree/compatible": DEVICE_TREE_COMPATIBLE.get(board, ""), **(files or {})})
    monkeypatch.setattr(system, "_root", root)
    monkeypatch.setenv("XDG_CACHE_HOME", str(directory / "cache"))
    return root


def unload_tensorrt():
    """Remove TensorRT and the modules that imported it from the import cache."""
    for name in _TENSORRT_MODULES:
        sys.modules.pop(name, None)


def fake_tensorrt(monkeypatch, version):
    """Make `import tensorrt` load a fake of release `version`. Call `unload_tensorrt` afterwards."""
    unload_tensorrt()
    monkeypatch.setenv("FAKE_TENSORRT", version)
    monkeypatch.syspath_prepend(FAKE_CUDA_DIRECTORY)
