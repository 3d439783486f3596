# /// script
# requires-python = "==3.12.*"
# dependencies = ["onnx2tf==2.6.9", "ai-edge-quantizer==0.5.1"]
# ///
"""Converts model.onnx in the working directory to model.tflite, in int8 if images.npy holds calibration images.

It runs in the converters' own environment, so it must not import edge_reid.
"""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnx2tf
import onnxruntime
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.tools import flatbuffer_utils
from ai_edge_quantizer import calibrator, qtyping, quantizer, recipe, recipe_manager
from ai_edge_quantizer.utils.calibration_utils import min_max_update

CHANNELS_LAST_SUFFIX = b":channels_last"  # engine.py transposes the outputs whose names end with this


def replace_matmul_with_gemm(model: onnx.ModelProto) -> None:
    """Rewrite 2-D MatMul nodes as Gemm. The Edge TPU has Gemm's FULLY_CONNECTED, but not MatMul's BATCH_MATMUL."""
    value_infos = onnx.shape_inference.infer_shapes(model).graph.value_info
    activations_2d = {value.name for value in value_infos if len(value.type.tensor_type.shape.dim) == 2}
    weights_2d = {tensor.name for tensor in model.graph.initializer if len(tensor.dims) == 2}
    for node in model.graph.node:
        if node.op_type == "MatMul" and node.input[0] in activations_2d and node.input[1] in weights_2d:
            node.op_type = "Gemm"


def replace_mean_with_pooling(model: onnx.ModelProto) -> None:
    """Rewrite spatial means as pooling. onnx2tf puts a TRANSPOSE before a mean, which the Edge TPU does not support."""
    for index, node in reversed(list(enumerate(model.graph.node))):
        attributes = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
        if node.op_type == "ReduceMean" and attributes.get("axes") == [2, 3] and attributes.get("keepdims") == 0:
            pooled_name = f"{node.output[0]}/pooled"
            flatten = onnx.helper.make_node("Flatten", [pooled_name], node.output)
            node.CopyFrom(onnx.helper.make_node("GlobalAveragePool", node.input, [pooled_name]))
            model.graph.node.insert(index + 1, flatten)


def pad_max_pools_with_zeros(tflite_model: bytes) -> bytes:
    """Use zero padding between a ReLU and a MaxPool, where it is equivalent.

    onnx2tf pads with the lowest float, which int8 cannot represent.
    """
    flatbuffer = flatbuffer_utils.convert_bytearray_to_object(bytearray(tflite_model))
    operators = flatbuffer.subgraphs[0].operators
    operator_codes = flatbuffer.operatorCodes

    def get_builtin_code(operator: Any) -> Any:
        return operator_codes[operator.opcodeIndex].builtinCode

    relu_types = (schema.ActivationFunctionType.RELU, schema.ActivationFunctionType.RELU6)
    relu_outputs = {
        operator.outputs[0]
        for operator in operators
        if getattr(operator.builtinOptions, "fusedActivationFunction", 0) in relu_types
    }
    max_pool_inputs = {
        operator.inputs[0] for operator in operators if get_builtin_code(operator) == schema.BuiltinOperator.MAX_POOL_2D
    }
    for operator in operators:
        is_constant_pad = get_builtin_code(operator) == schema.BuiltinOperator.PADV2
        if is_constant_pad and operator.inputs[0] in relu_outputs and operator.outputs[0] in max_pool_inputs:
            zero_pad_code = schema.OperatorCodeT()
            zero_pad_code.builtinCode = schema.BuiltinOperator.PAD
            zero_pad_code.deprecatedBuiltinCode = schema.BuiltinOperator.PAD
            operator_codes.append(zero_pad_code)
            operator.opcodeIndex = len(operator_codes) - 1
            operator.inputs = operator.inputs[:2]
            operator.builtinOptionsType = schema.BuiltinOptions.NONE
            operator.builtinOptions = None
    return bytes(flatbuffer_utils.convert_object_to_bytearray(flatbuffer))


def find_channels_last_outputs(onnx_model: bytes, tflite_model: bytes) -> set[str]:
    """Return the outputs whose axis 1 onnx2tf moved to the end. Only running both models can identify them."""
    interpreter = Interpreter(model_content=tflite_model)
    interpreter.allocate_tensors()
    input_details = interpreter.get_input_details()[0]
    image = np.random.default_rng(0).integers(0, 256, input_details["shape"]).astype(np.float32)
    interpreter.set_tensor(input_details["index"], image)
    interpreter.invoke()
    session = onnxruntime.InferenceSession(onnx_model)
    onnx_inputs = {session.get_inputs()[0].name: image.transpose(0, 3, 1, 2)}
    channels_last_names = set()
    for details in interpreter.get_output_details():
        name = details["name"]
        expected = session.run([name], onnx_inputs)[0]
        actual = interpreter.get_tensor(details["index"])
        direct_error = _compute_mean_error(actual, expected)
        transposed_error = _compute_mean_error(np.moveaxis(actual, -1, 1), expected)
        if min(direct_error, transposed_error) == np.inf:
            sys.exit(f"the converter changed the shape of {name} from {expected.shape} to {actual.shape}")
        if transposed_error < direct_error:
            channels_last_names.add(name)
    return channels_last_names


def _compute_mean_error(actual: Any, expected: Any) -> float:
    return float(np.abs(actual - expected).mean()) if actual.shape == expected.shape else np.inf


def make_recipe_manager() -> Any:
    """Return a manager of the full-integer recipe, with one weight scale for each FULLY_CONNECTED operator.

    TFLite before 2.10, on which the Coral's software is built, loads per-channel weights there and outputs only zeros.
    """
    manager = recipe_manager.RecipeManager()
    manager.load_quantization_recipe(recipe.static_wi8_ai8())
    manager.add_static_config(
        regex=".*",
        operation_name=qtyping.TFLOperationName.FULLY_CONNECTED,
        activation_num_bits=8,
        weight_num_bits=8,
        weight_granularity=qtyping.QuantGranularity.TENSORWISE,
    )
    return manager


def quantise_to_int8(tflite_model: bytes, images: Any) -> bytes:
    """Quantise weights and activations with ai-edge-quantizer. onnx2tf's own int8 step fails on the detector."""
    ((signature_key, signature),) = Interpreter(model_content=tflite_model).get_signature_list().items()
    input_name = signature["inputs"][0]
    manager = make_recipe_manager()
    # The default, a moving average of each image's extremes, clips the activations of a new site.
    range_calibrator = calibrator.Calibrator(bytearray(tflite_model), os.cpu_count(), qsv_update_func=min_max_update)
    samples = [{input_name: image[None].astype(np.float32)} for image in images]
    range_calibrator.calibrate({signature_key: samples}, manager)
    ranges = range_calibrator.get_model_qsvs()
    # An input range of exactly 0 to 255 makes the int8 input equal to the pixel value minus 128.
    input_range = ranges[input_name]
    ranges[input_name] = {"min": np.zeros_like(input_range["min"]), "max": np.full_like(input_range["max"], 255)}
    result = quantizer.Quantizer(bytearray(tflite_model), manager.get_quantization_recipe()).quantize(ranges)
    return bytes(result.quantized_model)


def mark_channels_last_outputs(tflite_model: bytes, output_names: set[str]) -> bytes:
    """Append CHANNELS_LAST_SUFFIX to each output in `output_names`."""
    flatbuffer = flatbuffer_utils.convert_bytearray_to_object(bytearray(tflite_model))
    graph = flatbuffer.subgraphs[0]
    for index in graph.outputs:
        tensor = graph.tensors[index]
        if tensor.name.decode() in output_names:
            tensor.name += CHANNELS_LAST_SUFFIX
    return bytes(flatbuffer_utils.convert_object_to_bytearray(flatbuffer))


def main() -> None:
    """Convert the model in the working directory."""
    Path("started").touch()  # distinguishes a failed conversion from a failure to create the environment
    model = onnx.load("model.onnx")
    original_onnx = model.SerializeToString()
    replace_matmul_with_gemm(model)
    replace_mean_with_pooling(model)
    onnx.save(model, "model.onnx")
    onnx2tf.convert(input_onnx_file_path="model.onnx", output_folder_path="out", non_verbose=True)
    tflite_model = pad_max_pools_with_zeros(Path("out/model_float32.tflite").read_bytes())
    channels_last_names = find_channels_last_outputs(original_onnx, tflite_model)
    if Path("images.npy").exists():
        tflite_model = quantise_to_int8(tflite_model, np.load("images.npy"))
    Path("model.tflite").write_bytes(mark_channels_last_outputs(tflite_model, channels_last_names))


if __name__ == "__main__":
    main()
