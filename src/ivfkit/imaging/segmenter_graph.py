"""The segmenter's layers for inference. `training.architecture` defines them for training.

Batch normalisation is folded into the convolution input_width it, whose name the pair takes.
"""

from collections.abc import Iterator
from itertools import accumulate, pairwise

import numpy as np

from ivfkit.domain.embryo import MAX_CELLS, MAX_PRONUCLEI, Region, Stage
from ivfkit.domain.typing import FloatArray
from ivfkit.imaging.inference import INPUT_NAME
from ivfkit.imaging.onnx_graph import GraphBuilder

ENCODER_CHANNELS = (64, 64, 128, 256)
MAP_CHANNELS = (len(Region), 3, 1)
CLASS_COUNTS = (len(Stage) + 1, MAX_CELLS, MAX_PRONUCLEI + 1)

# A count's logit falls with its squared distance from its map's sum, on a log scale for cells.
COUNT_PENALTY_WEIGHTS = (20.0, 2.0)


def iterate_encoder_layers() -> Iterator[tuple[str, tuple[int, int, int, int], int]]:
    """Yield the name, shape and stride of each convolution in three stages of a grey ResNet-18."""
    yield "conv1", (ENCODER_CHANNELS[0], 1, 7, 7), 2
    for stage in (1, 2, 3):
        input_width, width = ENCODER_CHANNELS[stage - 1 : stage + 1]
        for block, inputs in enumerate((input_width, width)):
            name, stride = f"layer{stage}.{block}", width // inputs
            yield f"{name}.conv1", (width, inputs, 3, 3), stride
            yield f"{name}.conv2", (width, width, 3, 3), 1
            if stride > 1:
                yield f"{name}.downsample.0", (width, inputs, 1, 1), stride


def add_encoder(graph: GraphBuilder) -> list[str]:
    """Add the three encoder stages, and return the name of each one's output."""
    layers = {name: (shape, stride) for name, shape, stride in iterate_encoder_layers()}

    def add_named_conv(name: str, x: str) -> str:
        shape, stride = layers[name]
        return graph.add_conv(x, *graph.get_layer_weights(name, *shape), stride)

    # The first layer reads blocks of 2 x 2 pixels as four channels, which integer kernels need.
    weight, bias = graph.get_layer_weights("conv1", *layers["conv1"][0])
    weight = np.pad(weight[:, 0], ((0, 0), (1, 0), (1, 0))).reshape(-1, 4, 2, 4, 2)
    x = graph.quantize_activation(graph.add_node("SpaceToDepth", INPUT_NAME, blocksize=2))
    x = _add_relu(
        graph, graph.add_conv(x, weight.transpose(0, 2, 4, 1, 3).reshape(-1, 4, 4, 4), bias)
    )
    x = graph.quantize_activation(
        graph.add_node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    )
    stages = []
    for stage in (1, 2, 3):
        for block in (f"layer{stage}.0", f"layer{stage}.1"):
            y = graph.quantize_activation(
                add_named_conv(
                    f"{block}.conv2", _add_relu(graph, add_named_conv(f"{block}.conv1", x))
                )
            )
            if (shortcut := f"{block}.downsample.0") in layers:
                x = graph.quantize_activation(add_named_conv(shortcut, x))
            x = _add_relu(graph, graph.add_node("Add", y, x))
        stages.append(x)
    return stages


def add_feature_stages(graph: GraphBuilder) -> list[str]:
    return add_encoder(graph)[1:]


def add_segmenter_layers(graph: GraphBuilder) -> list[str]:
    """Add the whole segmenter, and return its outputs. The last layers stay in floats."""

    def add_conv_relu(name: str, x: str, inputs: int, outputs: int, size: int) -> str:
        return _add_relu(
            graph,
            graph.add_conv(x, *graph.get_layer_weights(f"{name}.0", outputs, inputs, size, size)),
        )

    def add_sum(a: str, b: str) -> str:
        return graph.quantize_activation(graph.add_node("Add", a, b))

    def add_upsampling(x: str) -> str:
        return graph.quantize_activation(
            graph.add_node("Resize", x, "", np.array([1, 1, 2, 2], np.float32), mode="linear")
        )

    fine, middle, coarse = add_encoder(graph)
    mean, top = (
        graph.add_node("GlobalAveragePool", coarse),
        add_conv_relu("top", coarse, 256, 128, 3),
    )
    x = add_sum(
        top,
        graph.quantize_activation(
            graph.add_node("Conv", mean, *graph.get_layer_weights("context", 128, 256, 1, 1))
        ),
    )
    x = add_conv_relu(
        "up2", add_sum(add_upsampling(x), add_conv_relu("side2", middle, 128, 128, 1)), 128, 64, 3
    )
    x = add_conv_relu(
        "up1", add_sum(add_upsampling(x), add_conv_relu("side1", fine, 64, 64, 1)), 64, 48, 3
    )
    pooled = mean, graph.add_node("GlobalMaxPool", top), graph.add_node("GlobalAveragePool", x)
    summary = graph.add_node("Flatten", graph.add_node("Concat", *pooled, axis=1))
    regions, te, cells, pronuclei, radius = _add_map_outputs(graph, x)
    return [
        regions,
        te,
        cells,
        pronuclei,
        radius,
        *_add_class_outputs(graph, summary, cells, pronuclei),
    ]


def _add_relu(graph: GraphBuilder, x: str) -> str:
    return graph.quantize_activation(graph.add_node("Relu", x))


def _add_slice(graph: GraphBuilder, x: str, start: int, end: int) -> str:
    return graph.add_node("Slice", x, *np.array([[start], [end], [1]], np.int64))


def _add_map_outputs(graph: GraphBuilder, x: str) -> list[str]:
    weight, bias = graph.get_layer_weights("maps", 4 * sum(MAP_CHANNELS), 48, 1, 1)
    logs = graph.add_node(
        "DepthToSpace", graph.add_node("Conv", x, weight, bias), blocksize=2, mode="CRD"
    )
    # The runtime's own softmax is several times slower across channels.
    maps = graph.add_node(
        "Exp", graph.add_node("Clip", logs, *(np.array(x, np.float32) for x in (-40, 40)))
    )
    regions = _add_slice(graph, maps, 0, MAP_CHANNELS[0])
    probabilities = graph.add_node(
        "Div", regions, graph.add_node("ReduceSum", regions, np.array([1], np.int64))
    )
    others = range(MAP_CHANNELS[0], sum(MAP_CHANNELS))
    return [
        probabilities,
        *(graph.add_node("Gather", maps, np.array(i, np.int64), axis=1) for i in others),
    ]


def _add_class_outputs(graph: GraphBuilder, summary: str, cells: str, pronuclei: str) -> list[str]:
    def add_clipped_sum(density: str, maximum: int) -> str:
        whole = graph.add_node(
            "ReduceSum", graph.add_node("Flatten", density), np.array([1], np.int64)
        )
        return graph.add_node("Min", whole, np.array(maximum, np.float32))

    def add_count_penalty(logits: str, count: str, counts: FloatArray, weight: float) -> str:
        difference = graph.add_node("Sub", count, counts.astype(np.float32))
        cost = graph.add_node(
            "Mul", graph.add_node("Mul", difference, difference), np.array(weight, np.float32)
        )
        return graph.add_node("Sub", logits, cost)

    hidden = graph.add_node(
        "Gemm", summary, *graph.get_layer_weights("classes.0", 192, 256 + 128 + 48), transB=1
    )
    last = graph.get_layer_weights("classes.2", sum(CLASS_COUNTS), 192)
    logits = graph.add_node("Gemm", graph.add_node("Relu", hidden), *last, transB=1)
    stage, cell_logits, pronucleus_logits = (
        _add_slice(graph, logits, *p) for p in pairwise(accumulate(CLASS_COUNTS, initial=0))
    )
    log_cells = graph.add_node("Log", add_clipped_sum(cells, MAX_CELLS + 1))
    cell_logits = add_count_penalty(
        cell_logits, log_cells, np.log(np.arange(1, MAX_CELLS + 1)), COUNT_PENALTY_WEIGHTS[0]
    )
    pronucleus_logits = add_count_penalty(
        pronucleus_logits,
        add_clipped_sum(pronuclei, MAX_PRONUCLEI),
        np.arange(MAX_PRONUCLEI + 1),
        COUNT_PENALTY_WEIGHTS[1],
    )
    return [graph.add_node("Softmax", head) for head in (stage, cell_logits, pronucleus_logits)]
