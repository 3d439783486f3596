"""Cross-layer equalisation: rescales channels between convolutions, so that one int8 scale suits a whole tensor.

Each channel is divided by a factor in the convolutions that produce it, and multiplied by that factor in those that
consume it, so the model's outputs are unchanged.
"""

from __future__ import annotations

from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass, field
from typing import Iterator

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edge_reid.engines.base import REFERENCE_ENGINE
from edge_reid.engines.selection import parse_engine
from edge_reid.utils.array_types import FloatArray, ImageArray

_SCALE_EQUIVARIANT_OPERATORS = ("Relu", "Add", "MaxPool", "AveragePool")
_TARGET_SAMPLE_COUNT = 64
# Relative to the largest channel. A channel that is inactive on the calibration images may be active on others.
_MIN_RELATIVE_RANGE = 1 / 32


@dataclass
class _ScaleGroup:
    """The convolutions that produce and consume a set of tensors whose channels must be scaled together."""

    producers: list[onnx.NodeProto] = field(default_factory=list)
    consumers: list[onnx.NodeProto] = field(default_factory=list)


def equalise_channels(onnx_bytes: bytes, images: ImageArray) -> bytes:
    """Return the model with its activation ranges equalised on `images`, which are uint8 [n, height, width, 3]."""
    model = onnx.load_from_string(onnx_bytes)
    initializers = {tensor.name: tensor for tensor in model.graph.initializer}
    groups = list(_find_scale_groups(model.graph))
    activation_names = {consumer.input[0] for group in groups for consumer in group.consumers}
    ranges_by_name = _measure_channel_ranges(model, activation_names, images)

    def scale_initializer(name: str, factors: FloatArray) -> None:
        tensor = initializers[name]
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor) * factors, name))

    for group in groups:
        ranges = np.max([ranges_by_name[consumer.input[0]] for consumer in group.consumers], axis=0)
        relative_ranges = np.maximum(ranges / max(float(ranges.max()), 1e-12), _MIN_RELATIVE_RANGE)
        depthwise_flags = [initializers[consumer.input[1]].dims[1] == 1 for consumer in group.consumers]
        # Weights are quantised per output channel, so a depthwise consumer absorbs any factor without loss.
        # For other consumers, the square root splits the imbalance between the activations and the weights.
        factors = relative_ranges if all(depthwise_flags) else np.sqrt(relative_ranges)
        for producer in group.producers:
            for name, shape in zip(producer.input[1:], [(-1, 1, 1, 1), (-1,)]):  # the kernel, and any bias
                scale_initializer(name, 1 / factors.reshape(shape))
        for consumer, is_depthwise in zip(group.consumers, depthwise_flags):
            scale_initializer(consumer.input[1], factors.reshape((-1, 1, 1, 1) if is_depthwise else (-1, 1, 1)))
    equalised_bytes: bytes = model.SerializeToString()
    return equalised_bytes


def _find_scale_groups(graph: onnx.GraphProto) -> Iterator[_ScaleGroup]:
    """Yield the groups whose tensors are connected only by scale-equivariant operators and bounded by convolutions."""
    initializer_shapes = {tensor.name: tensor.dims for tensor in graph.initializer}
    nodes_by_tensor: dict[str, list[onnx.NodeProto]] = defaultdict(list)
    for node in graph.node:
        for name in [*node.input, *node.output]:
            nodes_by_tensor[name].append(node)
    unscalable_names = {*initializer_shapes, *(value.name for value in [*graph.input, *graph.output])}

    def is_scalable_convolution(node: onnx.NodeProto) -> bool:
        """Return whether `node` is a dense or depthwise 2-D convolution whose constant weights no other node uses."""
        if node.op_type != "Conv":
            return False
        if not all(name in initializer_shapes and len(nodes_by_tensor[name]) == 1 for name in node.input[1:]):
            return False
        kernel_shape = initializer_shapes[node.input[1]]
        if len(kernel_shape) != 4:
            return False
        group_count = next((attribute.i for attribute in node.attribute if attribute.name == "group"), 1)
        expected_group_count = kernel_shape[0] if kernel_shape[1] == 1 else 1
        return bool(group_count == expected_group_count)

    visited_names: set[str] = set()
    for start_name in (node.output[0] for node in graph.node if node.op_type == "Conv"):
        group = _ScaleGroup()
        is_scalable = True
        pending_names = [start_name]
        while pending_names:
            name = pending_names.pop()
            if name in visited_names:
                continue
            visited_names.add(name)
            if name in unscalable_names:
                is_scalable = False
            for node in nodes_by_tensor[name]:
                if node.op_type in _SCALE_EQUIVARIANT_OPERATORS:
                    pending_names += [*node.input, node.output[0]]
                elif not is_scalable_convolution(node):
                    is_scalable = False
                elif name in node.output:
                    group.producers.append(node)
                else:
                    group.consumers.append(node)
        channel_counts = {initializer_shapes[producer.input[1]][0] for producer in group.producers}
        if is_scalable and group.consumers and len(channel_counts) == 1:
            yield group


def _measure_channel_ranges(
    model: onnx.ModelProto, tensor_names: set[str], images: ImageArray
) -> dict[str, FloatArray]:
    """Return, for each tensor, each channel's maximum absolute activation over a sample of `images`."""
    instrumented_model = onnx.load_from_string(model.SerializeToString())
    instrumented_model.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in tensor_names)
    runtime = parse_engine(REFERENCE_ENGINE)
    config = runtime.make_engine_config(instrumented_model.SerializeToString(), None)
    ranges: dict[str, FloatArray] = {}
    with closing(runtime.load_engines("the model", config)[0]) as engine:
        for image in images[:: max(1, len(images) // _TARGET_SAMPLE_COUNT)]:
            outputs = engine.infer(image[None])
            for name in tensor_names:
                ranges[name] = np.maximum(ranges.get(name, 0), np.abs(outputs[name]).max((0, 2, 3)))
    return ranges
