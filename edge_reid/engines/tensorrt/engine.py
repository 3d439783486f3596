"""Runs TensorRT engines through pycuda.

Each instance has its own stream and pinned buffers, so that one's transfers overlap another's computation.
"""

from __future__ import annotations

import functools
import hashlib
import json
import threading
import weakref
from collections import defaultdict
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Iterator, NamedTuple

import numpy as np
import pycuda.driver as cuda
import tensorrt as trt

from edge_reid.engines.base import PROFILED_RUNS, EngineConfig
from edge_reid.engines.cache import get_cache_directory, read_or_build
from edge_reid.engines.tensorrt.builder import build_plan, get_dla_core, make_logger
from edge_reid.engines.tensorrt.cuda_graph import CudaGraph, capture_graph
from edge_reid.errors import EdgeReidError
from edge_reid.utils.array_types import FloatArray, ImageArray

VERSION: str = trt.__version__
# TensorRT 8.5 added named tensors, and 10 removed indexed bindings.
USE_NAMED_TENSORS = hasattr(trt.IExecutionContext, "execute_async_v3")
LOGGER = make_logger(trt)

_PLAN_CACHE_VERSION = 1  # increment it when `build_plan` changes, so that cached plans are rebuilt
_MAX_LOAD_ATTEMPTS = 2
# TensorRT 8.2's own `nptype` fails with newer numpy releases.
_NUMPY_DTYPES = {"FLOAT": "f4", "HALF": "f2", "UINT8": "u1", "INT8": "i1", "INT32": "i4", "INT64": "i8", "BOOL": "?"}

# pycuda frees memory only under the Context object that allocated it, so only one may ever be created.
_gpu_lock = threading.RLock()


class _TensorInfo(NamedTuple):
    name: str
    is_input: bool
    shape: tuple[int, ...]
    dtype: Any  # a trt.DataType


@functools.lru_cache(maxsize=None)
def _open_gpu() -> tuple[Any, Any]:
    """Return the device and its primary context, which is the one that TensorRT uses. The ZED SDK creates another."""
    cuda.init()
    gpu = cuda.Device(0)
    return gpu, gpu.retain_primary_context()


@contextmanager
def activate_cuda_context() -> Iterator[Any]:
    """Make the CUDA context current in this thread, and yield the device.

    A context that is left pushed aborts the process at exit.
    """
    with _gpu_lock:
        gpu, context = _open_gpu()
    context.push()
    try:
        yield gpu
    finally:
        context.pop()


def _release_resources(attributes: dict[str, Any]) -> None:
    """Drop an engine's attributes under the CUDA context. Otherwise pycuda leaks whatever another thread drops."""
    if attributes:
        with activate_cuda_context():
            attributes.clear()


class TensorRtEngine:
    """One execution context of a deserialised engine. It must be created under `activate_cuda_context`."""

    def __init__(self, trt_runtime: Any, cuda_engine: Any, use_cuda_graph: bool) -> None:
        weakref.finalize(self, _release_resources, vars(self))  # for an engine that is never closed
        self._should_capture = use_cuda_graph
        # Attributes are released in this order: each of these four must outlive the one before it.
        self._graph: CudaGraph | None = None
        self.context = cuda_engine.create_execution_context()
        self.cuda_engine = cuda_engine
        self._trt_runtime = trt_runtime
        if self.context is None:
            raise EdgeReidError(f"the GPU may have too little memory for this engine: {LOGGER.pop_errors()}")
        self._stream = cuda.Stream()
        self._output_buffers: dict[str, tuple[FloatArray, Any]] = {}  # host and device memory, by name
        addresses = []
        for tensor in _iter_tensors(cuda_engine):
            if min(tensor.shape) < 0:
                raise EdgeReidError(f"the shape of output {tensor.name} depends on the image: export without NMS")
            host_buffer = cuda.pagelocked_empty(tensor.shape, np.dtype(_NUMPY_DTYPES[tensor.dtype.name]))
            device_buffer = cuda.mem_alloc(host_buffer.nbytes)
            addresses.append(int(device_buffer))
            if USE_NAMED_TENSORS:
                self.context.set_tensor_address(tensor.name, int(device_buffer))
            if tensor.is_input:
                self._input_buffers = host_buffer, device_buffer
            else:
                self._output_buffers[tensor.name] = host_buffer, device_buffer
        if USE_NAMED_TENSORS:
            self._enqueue = functools.partial(self.context.execute_async_v3, self._stream.handle)
        else:
            self._enqueue = functools.partial(self.context.execute_async_v2, addresses, self._stream.handle)

    def infer(self, images: ImageArray) -> dict[str, FloatArray]:
        """Run the network: see `Engine.infer`."""
        host_input = self._input_buffers[0]
        np.copyto(host_input, images if host_input.dtype == np.uint8 else images.transpose(0, 3, 1, 2))
        with activate_cuda_context():
            self.run_on_buffers()
        # Pinned memory is uncached on a Jetson Nano or TX2, so it is read only once, sequentially.
        return {name: host_buffer.copy() for name, (host_buffer, _) in self._output_buffers.items()}

    def run_on_buffers(self) -> None:
        """Upload the pinned input, run the network and download the outputs. The CUDA context must be current."""
        if self._graph:
            self._graph.launch_async()
        elif not self._enqueue_with_transfers():
            raise EdgeReidError(f"TensorRT failed to run the engine: {LOGGER.pop_errors()}")
        self._stream.synchronize()
        if self._should_capture:  # only after one run, in which TensorRT finishes its lazy initialisation
            self._should_capture = False
            self._graph = capture_graph(self._stream.handle, self._enqueue_with_transfers)

    def _enqueue_with_transfers(self) -> bool:
        host_input, device_input = self._input_buffers
        cuda.memcpy_htod_async(device_input, host_input, self._stream)
        if not self._enqueue():
            return False
        for host_buffer, device_buffer in self._output_buffers.values():
            cuda.memcpy_dtoh_async(host_buffer, device_buffer, self._stream)
        return True

    def close(self) -> None:
        """Free the execution context and the buffers. Any thread may call it."""
        _release_resources(vars(self))


def load_engines(config: EngineConfig, use_cuda_graph: bool = True) -> list[TensorRtEngine]:
    """Create `config.instance_count` engines from a cached plan, building the plan if it is missing or stale."""
    with activate_cuda_context() as gpu:
        plan_path = _get_plan_path(config, gpu)
        trt.init_libnvinfer_plugins(LOGGER, "")
        trt_runtime = trt.Runtime(LOGGER)
        dla_core = get_dla_core(config.device)
        if dla_core is not None:
            trt_runtime.DLA_core = dla_core
            use_cuda_graph = False  # a graph cannot contain work on a DLA
        for _ in range(_MAX_LOAD_ATTEMPTS):
            plan = read_or_build(
                plan_path, lambda: build_plan(trt, LOGGER, config, gpu.total_memory(), _get_timing_cache_path(gpu))
            )
            cuda_engine = trt_runtime.deserialize_cuda_engine(plan)
            if cuda_engine is not None:
                return [TensorRtEngine(trt_runtime, cuda_engine, use_cuda_graph) for _ in range(config.instance_count)]
            plan_path.unlink(missing_ok=True)  # stale for a reason that the cache key omits, such as a new driver
    raise EdgeReidError(f"TensorRT cannot load the engine that it has just built: {LOGGER.pop_errors()}")


def profile_operators(config: EngineConfig, images: ImageArray) -> dict[str, float]:
    """Return the seconds per inference spent in each layer type, after one warm-up run."""
    durations_s: dict[str, float] = defaultdict(float)
    with closing(load_engines(replace(config, instance_count=1), use_cuda_graph=False)[0]) as engine:
        with activate_cuda_context():
            report = engine.cuda_engine.create_engine_inspector().get_engine_information(
                trt.LayerInformationFormat.JSON
            )
        layer_types = {layer["Name"]: layer["LayerType"] for layer in json.loads(report)["Layers"]}

        class Profiler(trt.IProfiler):  # type: ignore[misc]
            def report_layer_time(self, layer_name: str, duration_ms: float) -> None:
                durations_s[layer_types.get(layer_name, "Other")] += duration_ms / 1000 / PROFILED_RUNS

        engine.infer(images)
        engine.context.profiler = Profiler()
        for _ in range(PROFILED_RUNS):
            engine.infer(images)
    return durations_s


def _get_plan_path(config: EngineConfig, gpu: Any) -> Path:
    build_parameters = (
        _PLAN_CACHE_VERSION,
        VERSION,
        gpu.name(),
        gpu.compute_capability(),
        config.size,
        config.batch_size,
        config.precision,
        config.device,
    )
    cache_key = hashlib.sha256(config.weights + repr(build_parameters).encode()).hexdigest()[:32]
    return get_cache_directory("tensorrt") / f"{cache_key}.plan"


def _get_timing_cache_path(gpu: Any) -> Path:
    cache_key = hashlib.sha256(repr((VERSION, gpu.name(), gpu.compute_capability())).encode()).hexdigest()[:32]
    return get_cache_directory("tensorrt") / f"{cache_key}.timing"


def _iter_tensors(cuda_engine: Any) -> Iterator[_TensorInfo]:
    if USE_NAMED_TENSORS:
        for index in range(cuda_engine.num_io_tensors):
            name = cuda_engine.get_tensor_name(index)
            yield _TensorInfo(
                name=name,
                is_input=cuda_engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT,
                shape=tuple(cuda_engine.get_tensor_shape(name)),
                dtype=cuda_engine.get_tensor_dtype(name),
            )
    else:
        for index in range(cuda_engine.num_bindings):
            yield _TensorInfo(
                name=cuda_engine.get_binding_name(index),
                is_input=cuda_engine.binding_is_input(index),
                shape=tuple(cuda_engine.get_binding_shape(index)),
                dtype=cuda_engine.get_binding_dtype(index),
            )
