"""Runs models with ONNX Runtime."""

from __future__ import annotations

import json
import tempfile
from collections import defaultdict
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
import onnxruntime as ort

from edge_reid.engines.base import PROFILED_RUNS, EngineConfig
from edge_reid.utils.array_types import FloatArray, ImageArray

VERSION: str = ort.__version__
_FATAL_SEVERITY = 4

ort.disable_telemetry_events()  # for Windows; edge_reid.engines disables it on Linux
ort.set_default_logger_severity(_FATAL_SEVERITY)  # errors are also raised as exceptions


class OnnxRuntimeEngine:
    """One inference session. With `profile_prefix`, it records a profile in a file whose path starts with that."""

    def __init__(self, config: EngineConfig, profile_prefix: Path | None = None) -> None:
        options = ort.SessionOptions()
        options.intra_op_num_threads = config.thread_count
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # video decoding needs the cores
        # Both options retain memory for every input size that the session has seen.
        has_fixed_size = config.size is not None
        options.enable_mem_pattern = has_fixed_size
        options.enable_cpu_mem_arena = has_fixed_size
        if profile_prefix:
            options.enable_profiling = True
            options.profile_file_prefix = str(profile_prefix)
        self.session = ort.InferenceSession(config.weights, options, ["CPUExecutionProvider"], enable_fallback=False)
        self._input_name = self.session.get_inputs()[0].name
        self._output_names = [output.name for output in self.session.get_outputs()]

    def infer(self, images: ImageArray) -> dict[str, FloatArray]:
        """Run the network: see `Engine.infer`."""
        planes = np.array([cv2.split(image) for image in images], np.float32)  # twice as fast as transposing
        return dict(zip(self._output_names, self.session.run(self._output_names, {self._input_name: planes})))

    def close(self) -> None:
        """Release the session."""
        self.session = None


def profile_operators(config: EngineConfig, images: ImageArray) -> dict[str, float]:
    """Return the seconds per inference spent in each operator type, after one warm-up run."""
    with tempfile.TemporaryDirectory() as directory:
        with closing(OnnxRuntimeEngine(config, Path(directory) / "profile")) as engine:
            for _ in range(PROFILED_RUNS + 1):
                engine.infer(images)
            profile_path = Path(engine.session.end_profiling())
        events = json.loads(profile_path.read_bytes())
    warm_up_end_us = next(event["ts"] + event["dur"] for event in events if event["name"] == "model_run")
    durations_s: dict[str, float] = defaultdict(float)
    for event in events:
        if event["name"].endswith("_kernel_time") and event["ts"] > warm_up_end_us:
            durations_s[event["args"]["op_name"]] += event["dur"] / 1e6 / PROFILED_RUNS
    return durations_s


def fold_constants(onnx_bytes: bytes) -> bytes:
    """Return a serialised ONNX model with every operator on constant inputs replaced by its result."""
    with tempfile.TemporaryDirectory() as directory:
        output_path = Path(directory) / "folded.onnx"
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC  # standard operators only
        options.optimized_model_filepath = str(output_path)
        ort.InferenceSession(onnx_bytes, options, providers=["CPUExecutionProvider"])
        return output_path.read_bytes()
