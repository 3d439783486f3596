"""Builds TensorRT plans (serialised engines) through the APIs of 8.2, 8.5, 10 and 11.

Each `trt` parameter is the imported bindings, so that this module can be imported without them.
"""

from __future__ import annotations

import logging
import threading
import time
from collections import deque
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Iterator

from edge_reid.engines.base import EngineConfig
from edge_reid.engines.cache import read_cached, write_cached
from edge_reid.errors import EdgeReidError

log = logging.getLogger(__name__)

_PROGRESS_INTERVAL_S = 15.0
_MAX_WORKSPACE_BYTES = 4 << 30
_MAX_BUFFERED_ERRORS = 3
# Loading these libraries takes much of a Jetson Nano's memory, and TensorRT has its own kernels.
_DISABLED_TACTIC_SOURCES = ("CUBLAS", "CUBLAS_LT", "CUDNN")


def make_logger(trt: Any) -> Any:
    """Return a TensorRT logger that buffers errors.

    TensorRT reports why a call failed only to its logger, and the default one would corrupt JSON on standard output.
    """

    class BufferingLogger(trt.ILogger):  # type: ignore[misc]
        def __init__(self) -> None:
            trt.ILogger.__init__(self)
            self._errors: deque[str] = deque(maxlen=_MAX_BUFFERED_ERRORS)
            self._error_severity = int(trt.ILogger.Severity.ERROR)

        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= self._error_severity:  # lower values are more severe
                self._errors.append(message)

        def pop_errors(self) -> str:
            """Return the buffered errors on one line, and clear the buffer."""
            summary = " ".join("; ".join(self._errors).split())
            self._errors.clear()
            return summary or "no error was logged"

    return BufferingLogger()


def get_dla_core(device: str) -> int | None:
    """Return the core index in a device name such as "dla1", or None if `device` is not a DLA."""
    return int(device[len("dla") :]) if device.startswith("dla") else None


def prepare_onnx(config: EngineConfig, strongly_typed: bool, uint8_input: bool) -> bytes:
    """Return the ONNX model for TensorRT's parser. A `strongly_typed` network takes its precision from the graph."""
    from edge_reid.engines import onnx_transforms
    from edge_reid.engines.tensorrt.qdq import convert_qdq_for_tensorrt

    assert config.size
    model = onnx_transforms.parse_with_input_shape(config.weights, config.size, config.batch_size)
    if config.precision == "int8":
        convert_qdq_for_tensorrt(model)
    elif config.precision == "float16" and strongly_typed:
        model = onnx_transforms.convert_to_float16(model)
    if uint8_input:
        onnx_transforms.add_uint8_input(model)
    onnx_bytes: bytes = model.SerializeToString()
    return onnx_bytes


def build_plan(
    trt: Any, logger: Any, config: EngineConfig, memory_bytes: int, timing_cache_path: Path, uint8_input: bool = True
) -> bytes:
    """Build and serialise an engine.

    `memory_bytes` is the GPU's total memory, which on a Jetson is also the system's. `uint8_input` has no effect on
    TensorRT 8.2, which has no uint8 tensors. Kernel timings are shared with other builds through `timing_cache_path`.
    """
    builder = trt.Builder(logger)
    creation_flags = trt.NetworkDefinitionCreationFlag
    strongly_typed = not hasattr(creation_flags, "EXPLICIT_BATCH")  # from TensorRT 11 on
    network = builder.create_network(0 if strongly_typed else 1 << int(creation_flags.EXPLICIT_BATCH))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(prepare_onnx(config, strongly_typed, uint8_input and hasattr(trt.DataType, "UINT8"))):
        errors = "; ".join(parser.get_error(index).desc() for index in range(parser.num_errors))
        raise EdgeReidError(f"TensorRT {trt.__version__} cannot parse the model: {' '.join(errors.split())}")

    builder_config = builder.create_builder_config()
    builder_config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED  # records each layer's type
    _limit_memory(trt, builder_config, memory_bytes)
    if not strongly_typed:
        _set_precision_flags(trt, builder_config, config.precision)
    _select_device(trt, builder, builder_config, config.device)
    timing_cache = _load_timing_cache(builder_config, timing_cache_path)
    with _log_build_progress(config):
        plan = builder.build_serialized_network(network, builder_config)
    if plan is None:
        raise EdgeReidError(
            f"TensorRT cannot build the engine ({logger.pop_errors()}): on a small board, free some memory"
        )
    write_cached(timing_cache_path, bytes(timing_cache.serialize()))
    return bytes(plan)


def _load_timing_cache(builder_config: Any, path: Path) -> Any:
    """Attach the cache at `path` to the build, or an empty one if TensorRT rejects it. It must outlive the build."""
    timing_cache = builder_config.create_timing_cache(read_cached(path) or b"")
    if timing_cache is None or not builder_config.set_timing_cache(timing_cache, False):
        timing_cache = builder_config.create_timing_cache(b"")
        builder_config.set_timing_cache(timing_cache, False)
    return timing_cache


def _limit_memory(trt: Any, builder_config: Any, memory_bytes: int) -> None:
    workspace_bytes = min(memory_bytes // 8, _MAX_WORKSPACE_BYTES)
    if hasattr(builder_config, "set_memory_pool_limit"):
        builder_config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, workspace_bytes)
    else:
        builder_config.max_workspace_size = workspace_bytes
    tactic_sources = builder_config.get_tactic_sources()
    for name in _DISABLED_TACTIC_SOURCES:
        if hasattr(trt.TacticSource, name):
            tactic_sources &= ~(1 << int(getattr(trt.TacticSource, name)))
    builder_config.set_tactic_sources(tactic_sources)


def _set_precision_flags(trt: Any, builder_config: Any, precision: str) -> None:
    if precision != "float32":
        builder_config.set_flag(trt.BuilderFlag.FP16)
    if precision == "int8":
        builder_config.set_flag(trt.BuilderFlag.INT8)


def _select_device(trt: Any, builder: Any, builder_config: Any, device: str) -> None:
    dla_core = get_dla_core(device)
    if dla_core is None:
        return
    if dla_core >= builder.num_DLA_cores:
        raise EdgeReidError(f"TensorRT {trt.__version__} finds no {device}: check the power mode, or use the GPU")
    builder_config.default_device_type = trt.DeviceType.DLA
    builder_config.DLA_core = dla_core
    builder_config.set_flag(trt.BuilderFlag.GPU_FALLBACK)


@contextmanager
def _log_build_progress(config: EngineConfig) -> Iterator[None]:
    start_time = time.monotonic()
    finished = threading.Event()

    def log_periodically() -> None:
        while not finished.wait(_PROGRESS_INTERVAL_S):
            log.info("still building, after %.0f s", time.monotonic() - start_time)

    log.info(
        "building a %s TensorRT engine for %s; this happens once, and can take minutes", config.precision, config.device
    )
    threading.Thread(target=log_periodically, daemon=True).start()
    try:
        yield
    finally:
        finished.set()
