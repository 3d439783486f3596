"""A complete backend with its own weights format: zlib-compressed ONNX behind a header, run by ONNX Runtime.

With toy-board.toml, this is everything that a new backend needs. Tests add this directory to edge_reid.engines.
"""

import zlib
from dataclasses import replace

from edge_reid.engines.base import Backend, CpuProxy, Requirement, WeightsFormat

HEADER = b"TOY1"
TOY_FORMAT = WeightsFormat("toy", "toy")


def unpack_weights(weights):
    if not weights.startswith(HEADER):
        raise ValueError("not a toy model")
    return zlib.decompress(weights[len(HEADER) :])


class ToyBackend(Backend):
    requirements = (Requirement(("onnxruntime",), "run `pip install onnxruntime`"),)
    runtime_modules = ("edge_reid.engines.onnxruntime.engine",)
    weights_formats = (TOY_FORMAT,)

    def get_version(self):
        return "1.0"

    def get_weights_format(self, precision):
        return TOY_FORMAT

    def convert_weights(self, source, precision):
        return HEADER + zlib.compress(source.make_static_onnx(), level=1)

    def make_cpu_proxy(self, config):
        return CpuProxy("onnxruntime", unpack_weights(config.weights))

    def load_engines(self, config):
        from edge_reid.engines.onnxruntime.engine import OnnxRuntimeEngine

        onnx_config = replace(config, weights=unpack_weights(config.weights))
        return [OnnxRuntimeEngine(onnx_config) for _ in range(config.instance_count)]

    def get_requests_in_flight(self, device):
        return 3


BACKEND = ToyBackend()
