"""ONNX graphs built from a segmenter's weights, quantized to 8 bits if it has activation ranges.

A model file holds no graph, as a foreign one could name files to read, loop or exhaust memory.
`onnxruntime.quantization` is not used: stored graders and stagers hold ranges for exactly these
nodes, and their answers must not change.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from ivfkit.domain.typing import FloatArray
from ivfkit.imaging.inference import INPUT_NAME, OnnxSession
from ivfkit.io.model_file import MalformedModelError, ModelArrays, require_array

RANGES = "ranges"
_RANGE_MISMATCH = "its ranges are not those of its network"
# Seven bits: without VNNI instructions, pairs of products are added in 16 bits and would overflow.
_MAX_QUANTIZED_WEIGHT = 63


class GraphBuilder:
    """Each method adds nodes and returns the name of their output. The input is `INPUT_NAME`.

    `ranges` has the minimum and maximum of each quantized activation, in the order of the calls.
    Without it the graph runs in floats.
    """

    def __init__(self, weights: ModelArrays, ranges: FloatArray | None = None) -> None:
        self._weights, self._ranges = weights, ranges
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []
        self.activation_scales: dict[str, float] = {}

    def add_node(self, op_type: str, *inputs: str | FloatArray, **attributes: Any) -> str:
        names = [x if isinstance(x, str) else self._add_constant(x) for x in inputs]
        self._nodes.append(helper.make_node(op_type, names, [f"x{len(self._nodes)}"], **attributes))
        return str(self._nodes[-1].output[0])

    def _add_constant(self, values: FloatArray) -> str:
        self._constants.append(numpy_helper.from_array(values, f"c{len(self._constants)}"))
        return str(self._constants[-1].name)

    def get_layer_weights(self, name: str, *shape: int) -> tuple[FloatArray, FloatArray]:
        """Return the weight of layer `name`, which must have `shape`, and its bias."""
        weight = require_array(self._weights, f"{name}.weight", *shape)
        return weight, require_array(self._weights, f"{name}.bias", shape[0])

    def quantize_activation(self, x: str) -> str:
        """Return `x` at 256 levels. The runtime fuses the nodes between two such calls."""
        step = 1.0
        if self._ranges is not None:
            if len(self.activation_scales) >= len(self._ranges):
                raise MalformedModelError(_RANGE_MISMATCH)
            low, high = self._ranges[len(self.activation_scales)].tolist()
            step = (max(high, 1e-3) - min(low, 0)) / 255
            scale = np.array(step, np.float32), np.array(round(-min(low, 0) / step), np.uint8)
            x = self.add_node(
                "DequantizeLinear", self.add_node("QuantizeLinear", x, *scale), *scale
            )
        self.activation_scales[x] = step
        return x

    def add_conv(self, x: str, weight: FloatArray, bias: FloatArray, stride: int = 1) -> str:
        """Return the convolution of the quantized `x`. An even kernel is padded at top left."""
        size = weight.shape[-1]
        layout = {"pads": [size // 2] * 2 + [(size - 1) // 2] * 2, "strides": [stride] * 2}
        if self._ranges is None:
            return self.add_node("Conv", x, weight, bias, **layout)
        # A filter of zeros still needs a scale at which its bias fits in 32 bits.
        min_scales = np.abs(bias) / self.activation_scales[x] / 2**29 + 1e-12
        steps = np.maximum(np.abs(weight).max(axis=(1, 2, 3)) / _MAX_QUANTIZED_WEIGHT, min_scales)

        def quantize_weights(values: FloatArray, step: FloatArray, dtype: type[np.integer]) -> str:
            counts = np.rint(values / step.reshape(-1, *[1] * (values.ndim - 1))).astype(dtype)
            return self.add_node(
                "DequantizeLinear", counts, step, np.zeros(len(step), dtype), axis=0
            )

        parts = (
            quantize_weights(weight, steps, np.int8),
            quantize_weights(bias, steps * self.activation_scales[x], np.int32),
        )
        return self.add_node("Conv", x, *parts, **layout)

    def serialize(self, outputs: Sequence[str], name: str = "graph") -> bytes:
        def declare_tensor(name: str, shape: list[str | int] | None = None) -> Any:
            return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)

        views = declare_tensor(INPUT_NAME, ["views", 1, "rows", "columns"])
        graph = helper.make_graph(
            self._nodes, name, [views], list(map(declare_tensor, outputs)), self._constants
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        serialized: bytes = model.SerializeToString()
        return serialized


LayerFunction = Callable[[GraphBuilder], Sequence[str]]


def build_graph(build: LayerFunction, weights: ModelArrays, name: str = "graph") -> bytes:
    ranges = require_array(weights, RANGES, None, 2) if RANGES in weights else None
    graph = GraphBuilder(weights, ranges)
    outputs = build(graph)
    if ranges is not None and (
        len(ranges) > len(graph.activation_scales) or (np.diff(ranges) < 0).any()
    ):
        raise MalformedModelError(_RANGE_MISMATCH)
    return graph.serialize(outputs, name)


def remove_activation_ranges(weights: ModelArrays) -> dict[str, FloatArray]:
    return {name: values for name, values in weights.items() if name != RANGES}


def calibrate_activation_ranges(
    build: LayerFunction, weights: ModelArrays, views: Iterable[FloatArray]
) -> dict[str, FloatArray]:
    """Return `weights` with the ranges that hold every activation in 80% of `views`."""
    graph = GraphBuilder(weights)
    build(graph)
    extrema = [
        graph.add_node(reduction, x, keepdims=0)
        for x in graph.activation_scales
        for reduction in ("ReduceMin", "ReduceMax")
    ]
    session = OnnxSession(graph.serialize(extrema))
    low, high = np.reshape([session(view[None]) for view in views], (-1, len(extrema) // 2, 2)).T
    ranges = np.column_stack([np.quantile(low, 0.2, axis=1), np.quantile(high, 0.8, axis=1)])
    return {**weights, RANGES: ranges.astype(np.float32)}
