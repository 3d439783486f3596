"""Post-training int8 quantisation with NNCF.

The output is ONNX, and not OpenVINO's IR, because every version of every runtime reads ONNX.
"""

from __future__ import annotations

import importlib.util
import io
import logging
import sys
from contextlib import redirect_stdout

import numpy as np
import onnx
from onnx import numpy_helper

from edge_reid.engines import onnx_transforms
from edge_reid.errors import EdgeReidError, summarise_exception
from edge_reid.utils.array_types import ImageArray
from edge_reid.utils.versions import SERVER_PYTHON

_MIN_PER_CHANNEL_OPSET = 13


def quantise_onnx(onnx_bytes: bytes, images: ImageArray, symmetric: bool) -> bytes:
    """Return the model as int8 QDQ ONNX, calibrated on `images`, which are uint8 [n, height, width, 3].

    TensorRT requires `symmetric` activations. Other backends are more accurate with asymmetric ones.
    """
    if not importlib.util.find_spec("nncf"):
        raise EdgeReidError(
            f"int8 needs NNCF: in edge-reid's directory, on Python {SERVER_PYTHON}, run `pip install '.[export]'`"
        )
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # NNCF imports it, and it warns about CUDA
    import nncf
    from nncf.quantization.range_estimator import RangeEstimatorParametersSet

    logging.getLogger("nncf").setLevel(logging.ERROR)
    model = onnx.load_from_string(onnx_bytes)
    input_name = onnx_transforms.get_image_input(model).name
    dataset = nncf.Dataset(images, lambda image: {input_name: image.transpose(2, 0, 1)[None].astype(np.float32)})
    preset = nncf.QuantizationPreset.PERFORMANCE if symmetric else nncf.QuantizationPreset.MIXED
    min_max_ranges = nncf.AdvancedQuantizationParameters(
        activations_range_estimator_params=RangeEstimatorParametersSet.MINMAX
    )
    progress_stream = sys.stderr if sys.stderr.isatty() else io.StringIO()
    try:
        opset = next(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
        if opset < _MIN_PER_CHANNEL_OPSET:
            model = onnx.version_converter.convert_version(model, _MIN_PER_CHANNEL_OPSET)
        with redirect_stdout(progress_stream):
            model = nncf.quantize(
                model, dataset, preset=preset, subset_size=len(images), advanced_parameters=min_max_ranges
            )
    except Exception as error:  # NNCF, ONNX and ONNX Runtime each have their own exception classes
        raise EdgeReidError(
            f"NNCF cannot quantise this model, so use a float --precision: {summarise_exception(error)}"
        ) from None
    if not symmetric:
        _convert_activations_to_uint8(model)
    quantised_bytes: bytes = model.SerializeToString()
    return quantised_bytes


def _convert_activations_to_uint8(model: onnx.ModelProto) -> None:
    """Shift signed zero points by 128. OpenVINO's CPU plugin miscomputes a convolution of concatenated int8 inputs."""
    zero_point_names = {node.input[2] for node in model.graph.node if node.op_type == "QuantizeLinear"}
    for tensor in model.graph.initializer:
        if tensor.name in zero_point_names and tensor.data_type == onnx.TensorProto.INT8:
            zero_point = np.asarray(numpy_helper.to_array(tensor).astype(int) + 128, np.uint8)
            tensor.CopyFrom(numpy_helper.from_array(zero_point, tensor.name))
