"""The trained network as weight arrays, and as an ONNX graph that holds no weights."""

import json

import onnx
import torch

from ivfkit.grading.training.network import HEAD_SIZES, GraderNet
from ivfkit.imaging.inference import INPUT_NAME
from ivfkit.imaging.training.fine_tuning import load_folded_weights


class InferenceNet(GraderNet):
    """Outputs the arrays of a `GraderOutput`."""

    def forward(self, views):
        maps, logits = super().forward(views)
        stage, defects, latents = logits.split(HEAD_SIZES, dim=1)
        # ONNX Runtime's softmax is several times slower across channels.
        exponentials = maps.clamp(-40, 40).exp()
        regions = exponentials[:, :-1] / exponentials[:, :-1].sum(dim=1, keepdim=True)
        return regions, exponentials[:, -1], stage.softmax(1), defects.sigmoid(), latents


def export_graph(weights: dict) -> bytes:
    """Return the ONNX graph, with each of `weights` declared as an external initializer."""
    network = load_folded_weights(InferenceNet(), weights).eval()
    side = 16 * torch.export.Dim("blocks", min=2, max=64)
    program = torch.onnx.export(
        network,
        (torch.zeros(1, 1, 176, 176),),
        input_names=[INPUT_NAME],
        dynamic_shapes=({2: side, 3: side},),
        verbose=False,
    )
    model = program.model_proto
    for item in (model, model.graph, *model.graph.node, *model.graph.initializer):
        item.ClearField("metadata_props")  # stack traces, with the paths of this computer
    model.graph.ClearField("value_info")
    for item in (*model.graph.input, *model.graph.output):
        item.ClearField("metadata_props")
    for tensor in model.graph.initializer:
        if tensor.name in weights:
            onnx.external_data_helper.set_external_data(tensor, "grader.ivfkit")
            tensor.ClearField("raw_data")
    if missing := weights.keys() - {tensor.name for tensor in model.graph.initializer}:
        raise RuntimeError(f"The exporter renamed the initializers {sorted(missing)}.")
    model.doc_string = json.dumps({name: w.shape for name, w in sorted(weights.items())})
    return model.SerializeToString()
