"""The TensorRT backend, for releases 8.2 to 11: Jetsons, their DLAs, and NVIDIA GPUs in PCs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Sequence

from edge_reid.engines.base import (
    REFERENCE_ENGINE,
    Backend,
    ConversionSource,
    CpuProxy,
    Engine,
    EngineConfig,
    Requirement,
)
from edge_reid.errors import EdgeReidError

if TYPE_CHECKING:
    from edge_reid.utils.array_types import ImageArray

_CUDA_DIRECTORY = "/usr/local/cuda"


class TensorRtBackend(Backend):
    """Builds an engine from an ONNX model on the device, and runs it through pycuda."""

    requirements = (
        Requirement(
            ("tensorrt",), "`edge-reid provision` links JetPack's bindings; on a PC, run `pip install tensorrt`"
        ),
        Requirement(("pycuda",), "run `pip install pycuda`, with CUDA's nvcc on the PATH"),
    )
    runtime_modules = ("edge_reid.engines.tensorrt.engine",)
    folds_constants = False  # the parser must support every operator in the file
    builds_on_device = True
    power_meters = ("nvml",)
    executable_directories = (f"{_CUDA_DIRECTORY}/bin",)
    library_directories = (f"{_CUDA_DIRECTORY}/lib64",)

    def get_version(self) -> str:
        from edge_reid.engines.tensorrt.engine import VERSION

        return VERSION

    def load_engines(self, config: EngineConfig) -> Sequence[Engine]:
        from edge_reid.engines.tensorrt.engine import load_engines

        return load_engines(config)

    def profile_operators(self, config: EngineConfig, images: ImageArray) -> dict[str, float]:
        from edge_reid.engines.tensorrt.engine import profile_operators

        return profile_operators(config, images)

    def filter_precisions(self, device: str, precisions: tuple[str, ...]) -> tuple[str, ...]:
        if not device.startswith("dla"):
            return precisions
        if "float16" not in precisions:
            raise EdgeReidError(f"{device} runs float16 only, got {precisions[0]}: omit the precision")
        return ("float16",)

    def convert_weights(self, source: ConversionSource, precision: str) -> bytes:
        return source.quantise_onnx(symmetric=True) if precision == "int8" else source.onnx

    def make_cpu_proxy(self, config: EngineConfig) -> CpuProxy:
        from edge_reid.engines.tensorrt.builder import prepare_onnx

        return CpuProxy(REFERENCE_ENGINE, prepare_onnx(config, strongly_typed=True, uint8_input=False))


BACKEND = TensorRtBackend()
