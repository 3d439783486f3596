"""Fake TensorRT bindings that need no GPU. They expose only the API of the release in $FAKE_TENSORRT.

The graph is really executed, by ONNX Runtime.
"""

import enum
import json
import os
from types import SimpleNamespace

import numpy as np
import onnx
from pycuda import driver

from edge_reid.engines.onnx_transforms import get_dimensions
from edge_reid.engines.onnxruntime.engine import ort

__version__ = os.environ["FAKE_TENSORRT"]
_VERSION = tuple(map(int, __version__.split(".")[:2]))
_HAS_NAMED_TENSORS = _VERSION >= (8, 5)
_HAS_BINDINGS = _VERSION < (10, 0)
_HAS_WEAK_TYPING = _VERSION < (11, 0)


def _make_enum(names):
    return enum.IntEnum("Enum", names, start=0)


DataType = _make_enum("FLOAT HALF INT8 INT32 BOOL UINT8" if _HAS_NAMED_TENSORS else "FLOAT HALF INT8 INT32 BOOL")
BuilderFlag = _make_enum("FP16 INT8 GPU_FALLBACK" if _HAS_WEAK_TYPING else "GPU_FALLBACK")
NetworkDefinitionCreationFlag = _make_enum("EXPLICIT_BATCH STRONGLY_TYPED" if _HAS_WEAK_TYPING else "STRONGLY_TYPED")
TacticSource = _make_enum(
    "CUBLAS CUBLAS_LT CUDNN EDGE_MASK_CONVOLUTIONS" if _HAS_WEAK_TYPING else "EDGE_MASK_CONVOLUTIONS"
)
DeviceType = _make_enum("GPU DLA")
LayerInformationFormat = _make_enum("ONELINE JSON")
ProfilingVerbosity = _make_enum("LAYER_NAMES_ONLY DETAILED")
if _HAS_NAMED_TENSORS:
    TensorIOMode = _make_enum("NONE INPUT OUTPUT")
    MemoryPoolType = _make_enum("WORKSPACE")


class ILogger:
    Severity = _make_enum("INTERNAL_ERROR ERROR WARNING INFO VERBOSE")


class Logger(ILogger):
    ERROR = ILogger.Severity.ERROR

    def __init__(self, min_severity):
        self.min_severity = min_severity

    def log(self, severity, msg):
        if severity <= self.min_severity:
            print(f"[TRT] {msg}")  # on standard output


class IProfiler:
    pass


def init_libnvinfer_plugins(logger, namespace):
    return True


class _TimingCache:
    """Holds one byte for each build that has used it."""

    def __init__(self, data):
        self.data = bytes(data)

    def serialize(self):
        return memoryview(self.data)


class _Config:
    __slots__ = ["DLA_core", "default_device_type", "flags", "profiling_verbosity", "tactic_sources", "timing_cache"]
    if _HAS_BINDINGS:
        __slots__ += ["max_workspace_size"]

    def __init__(self):
        self.flags = []
        self.tactic_sources = 0b1111
        self.DLA_core = -1

    def set_flag(self, flag):
        self.flags.append(flag.name)

    def create_timing_cache(self, data):
        return _TimingCache(data)

    def set_timing_cache(self, cache, ignore_mismatch):
        self.timing_cache = cache
        return set(cache.data) <= set(b"T")

    def get_tactic_sources(self):
        return self.tactic_sources

    def set_tactic_sources(self, tactic_sources):
        self.tactic_sources = tactic_sources

    if _HAS_NAMED_TENSORS:

        def set_memory_pool_limit(self, pool, size):
            pass


class Builder:
    num_DLA_cores = 2

    def __init__(self, logger):
        self._logger = logger

    def create_network(self, flags):
        if _HAS_BINDINGS:
            assert flags == 1, "the parser needs an explicit batch"
        else:
            assert flags in ((0, 1) if _HAS_WEAK_TYPING else (0,)), "the network must not request strong typing"
        return SimpleNamespace()

    def create_builder_config(self):
        return _Config()

    def build_serialized_network(self, network, config):
        driver.require_context()
        self._logger.log(ILogger.Severity.INFO, "[MemUsageChange] Init CUDA")
        if os.environ.get("FAKE_GPU") == "Small":
            self._logger.log(ILogger.Severity.ERROR, "Cuda Runtime (out of memory)\n")
            return None
        config.timing_cache.data += b"T"
        graph = onnx.load_from_string(network.data).graph
        if (
            _HAS_WEAK_TYPING
            and any(node.op_type == "QuantizeLinear" for node in graph.node)
            and "INT8" not in config.flags
        ):
            return None
        header = {
            "version": __version__,
            "flags": config.flags,
            "dla": config.DLA_core,
            "has_float16_weights": any(tensor.data_type == onnx.TensorProto.FLOAT16 for tensor in graph.initializer),
        }
        return memoryview(json.dumps(header).encode() + b"\n" + network.data)


class OnnxParser:
    def __init__(self, network, logger):
        self._network = network
        self._errors = []

    def parse(self, data):
        graph = onnx.load_from_string(data).graph
        initializers = {tensor.name: tensor for tensor in graph.initializer}
        if graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.UINT8 and not _HAS_NAMED_TENSORS:
            self._errors.append("Failed to convert ONNX date type to TensorRT data type.")
        if 0 in get_dimensions(graph.input[0]):
            self._errors.append("Network has dynamic or shape inputs, but no optimization profile has been defined.")
        for node in (node for node in graph.node if node.op_type == "DequantizeLinear"):
            zero_point = onnx.numpy_helper.to_array(initializers[node.input[2]])
            if zero_point.any() or zero_point.dtype != np.int8 or node.input[0] in initializers:
                self._errors.append("TensorRT only supports symmetric quantization of float weights")
        for node in (node for node in graph.node if node.op_type == "QuantizeLinear"):
            if node.input[0] not in initializers and np.prod(initializers[node.input[1]].dims) > 1:
                self._errors.append("Activations can only be quantized per tensor")
        self._network.data = data
        self.num_errors = len(self._errors)
        return not self._errors

    def get_error(self, index):
        return SimpleNamespace(desc=lambda: self._errors[index])


class Runtime:
    DLA_core = -1

    def __init__(self, logger):
        self._logger = logger

    def deserialize_cuda_engine(self, plan):
        driver.require_context()
        header, _, data = plan.partition(b"\n")
        build_info = json.loads(header)
        if (build_info["version"], build_info["dla"]) == (__version__, self.DLA_core):
            return _Engine(build_info, data)
        self._logger.log(ILogger.Severity.ERROR, "Serialization assertion failed. Version tag does not match")
        return None


class _Engine:
    def __init__(self, build_info, data):
        self.build_info = build_info
        self.session = ort.InferenceSession(data)
        input_tensor = self.session.get_inputs()[0]
        example = np.zeros(input_tensor.shape, np.uint8 if "uint8" in input_tensor.type else np.float32)
        outputs = self.session.run(None, {input_tensor.name: example})
        output_names = [output.name for output in self.session.get_outputs()]
        self.tensors = {input_tensor.name: example, **dict(zip(output_names, outputs))}
        self.names = list(self.tensors)
        if _HAS_NAMED_TENSORS:
            self.num_io_tensors = len(self.names)
        if _HAS_BINDINGS:
            self.num_bindings = len(self.names)

    def _get_dtype(self, name):
        return DataType.UINT8 if self.tensors[name].dtype == np.uint8 else DataType.FLOAT

    def create_execution_context(self):
        driver.require_context()
        return IExecutionContext(self)

    def create_engine_inspector(self):
        layers = {"Layers": [{"Name": "everything", "LayerType": "CaskConvolution"}]}
        return SimpleNamespace(get_engine_information=lambda report_format: json.dumps(layers))

    if _HAS_NAMED_TENSORS:

        def get_tensor_name(self, index):
            return self.names[index]

        def get_tensor_mode(self, name):
            return TensorIOMode.INPUT if name == self.names[0] else TensorIOMode.OUTPUT

        def get_tensor_shape(self, name):
            return self.tensors[name].shape

        get_tensor_dtype = _get_dtype

    if _HAS_BINDINGS:

        def get_binding_name(self, index):
            return self.names[index]

        def binding_is_input(self, index):
            return index == 0

        def get_binding_shape(self, index):
            return self.tensors[self.names[index]].shape

        def get_binding_dtype(self, index):
            return self._get_dtype(self.names[index])


class IExecutionContext:
    profiler = None

    def __init__(self, engine):
        self._engine = engine
        self._addresses = {}

    def _enqueue(self, addresses, handle):
        def run_network():
            engine = self._engine
            input_tensor, *outputs = (
                driver.ALLOCATIONS[address].bytes.view(template.dtype).reshape(template.shape)
                for address, template in zip(addresses, engine.tensors.values())
            )
            for output, values in zip(outputs, engine.session.run(None, {engine.names[0]: input_tensor})):
                output[:] = values
            if self.profiler:
                self.profiler.report_layer_time("everything", 1.0)

        driver.require_context()
        driver.STREAMS[handle].pending_operations.append(run_network)
        return True

    if _HAS_BINDINGS:
        execute_async_v2 = _enqueue

    if _HAS_NAMED_TENSORS:

        def set_tensor_address(self, name, address):
            self._addresses[name] = address

        def execute_async_v3(self, handle):
            return self._enqueue([self._addresses[name] for name in self._engine.names], handle)
