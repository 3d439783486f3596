"""Converts ONNX to TFLite in a subprocess. The converters pin their dependencies, so uv gives them an environment."""

from __future__ import annotations

import logging
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from edge_reid.engines.uv_environment import make_uv_command, make_uv_environment
from edge_reid.errors import EdgeReidError
from edge_reid.utils.array_types import ImageArray

log = logging.getLogger(__name__)

_WORKER_PATH = Path(__file__).with_name("converter_worker.py")
_MAX_ERROR_LENGTH = 400


def convert_to_tflite(static_onnx: bytes, calibration_images: ImageArray | None) -> bytes:
    """Convert an ONNX model of a fixed input shape to float32 TFLite.

    With `calibration_images`, uint8 [n, height, width, 3], convert it to full-integer int8 instead.
    """
    command = make_uv_command("--script", str(_WORKER_PATH))
    log.info("converting to TFLite; the first run downloads the converters (about 200 MB)")
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        (directory / "model.onnx").write_bytes(static_onnx)
        if calibration_images is not None:
            np.save(directory / "images.npy", calibration_images)
        result = subprocess.run(
            command, cwd=directory, env=make_uv_environment("3.12"), capture_output=True, text=True, errors="replace"
        )
        if not (directory / "started").exists():
            reason = " ".join(result.stderr.split())[:_MAX_ERROR_LENGTH]
            raise EdgeReidError(f"cannot set up the TFLite converters, which need Python 3.12 and PyPI: {reason}")
        if result.returncode:
            error_lines = result.stderr.strip().splitlines() or [f"exit status {result.returncode}"]
            raise EdgeReidError(f"cannot convert the model to TFLite: {error_lines[-1][:_MAX_ERROR_LENGTH]}")
        return (directory / "model.tflite").read_bytes()
