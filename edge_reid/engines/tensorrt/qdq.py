"""Rewrites NNCF's symmetric int8 graphs into the QuantizeLinear/DequantizeLinear (QDQ) form that TensorRT reads."""

from __future__ import annotations

from typing import Any, Mapping

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from edge_reid.engines.onnx_transforms import add_initializer
from edge_reid.errors import EdgeReidError

_QDQ_OPERATORS = ("QuantizeLinear", "DequantizeLinear")


def convert_qdq_for_tensorrt(model: onnx.ModelProto) -> None:
    """Make activations signed, and store weights as float32 followed by a QDQ pair, in place.

    TensorRT has no per-channel scale for activations, so the depthwise layers that need one stay in floating point.
    So does the first layer, since seven bits are too few for the image.
    """
    graph = model.graph
    initializers = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    computed_names = {node.output[0] for node in graph.node}
    bypassed_names, float_weight_names = _find_float_tensors(graph, initializers)
    nodes = []
    for node in graph.node:
        output_name = node.output[0]
        if output_name in bypassed_names:
            nodes.append(helper.make_node("Identity", node.input[:1], [output_name]))
        elif node.op_type == "DequantizeLinear" and node.input[0] not in computed_names:
            nodes += _convert_weights(model, node, initializers, keep_float=output_name in float_weight_names)
        elif node.op_type in _QDQ_OPERATORS:
            nodes.append(_convert_activation(model, node, initializers))
        else:
            nodes.append(onnx.NodeProto.FromString(node.SerializeToString()))
    del graph.node[:]
    del graph.value_info[:]
    graph.node.extend(nodes)


def _find_float_tensors(graph: onnx.GraphProto, initializers: Mapping[str, NDArray[Any]]) -> tuple[set[str], set[str]]:
    """Return the outputs of the QDQ pairs to bypass, and the weights of the layers that read those activations."""
    quantisers = [node for node in graph.node if node.op_type == "QuantizeLinear"]
    if any(initializers[node.input[2]].any() for node in quantisers):
        raise EdgeReidError("TensorRT needs symmetric int8: export the float model for this platform")
    quantiser_outputs = {
        node.output[0] for node in quantisers if node == quantisers[0] or initializers[node.input[1]].size > 1
    }
    dequantiser_outputs = {node.output[0] for node in graph.node if quantiser_outputs & set(node.input)}
    float_layers = [node for node in graph.node if dequantiser_outputs & set(node.input[:1])]
    weight_names = {name for node in float_layers for name in node.input[1:2]}
    return quantiser_outputs | dequantiser_outputs, weight_names


def _convert_weights(
    model: onnx.ModelProto, node: onnx.NodeProto, initializers: Mapping[str, NDArray[Any]], keep_float: bool
) -> list[onnx.NodeProto]:
    """Store the weights that `node` dequantises as float32, and return the nodes that replace `node`."""
    output_name = node.output[0]
    weights_name, *parameter_names = node.input  # the scale and the zero point
    axis = next((attribute.i for attribute in node.attribute if attribute.name == "axis"), 1)
    channels_last = np.moveaxis(initializers[weights_name], axis, -1)
    float_weights = np.moveaxis(channels_last * initializers[parameter_names[0]], -1, axis)
    if keep_float:
        add_initializer(model, output_name, float_weights)
        return []
    float_name = add_initializer(model, f"{output_name}/float", float_weights)
    int8_name = f"{output_name}/int8"
    return [
        helper.make_node("QuantizeLinear", [float_name, *parameter_names], [int8_name], axis=axis),
        helper.make_node("DequantizeLinear", [int8_name, *parameter_names], [output_name], axis=axis),
    ]


def _convert_activation(
    model: onnx.ModelProto, node: onnx.NodeProto, initializers: Mapping[str, NDArray[Any]]
) -> onnx.NodeProto:
    """Return `node` with a signed zero point, and a scale that covers the same range."""
    output_name = node.output[0]
    input_name, scale_name, zero_point_name = node.input
    scale_factor = 255 / 127 if initializers[zero_point_name].dtype == np.uint8 else 1
    scale = np.array(initializers[scale_name].item() * scale_factor, np.float32)
    input_names = [
        input_name,
        add_initializer(model, f"{output_name}/scale", scale),
        add_initializer(model, f"{output_name}/zero", np.array(0, np.int8)),
    ]
    return helper.make_node(node.op_type, input_names, [output_name])
