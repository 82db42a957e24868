"""The segmenter and its encoder, built from the arrays of a model file."""

from ivfkit.imaging.inference import CPU, OnnxSession, requested_provider
from ivfkit.imaging.network import Segmenter
from ivfkit.imaging.onnx_graph import build_graph, remove_activation_ranges
from ivfkit.imaging.segmenter_graph import add_feature_stages, add_segmenter_layers
from ivfkit.imaging.transforms import PREPROCESSING_VERSION
from ivfkit.imaging.weights import NETWORK_PREFIX, select_prefix
from ivfkit.io.model_file import MalformedModelError, ModelArrays, ModelFile


def build_segmenter_graph(model: ModelFile, provider: str = CPU) -> bytes:
    """Return the serialized ONNX graph of `model`, quantized unless `provider` is a GPU."""
    name, weights = model.card.parameters.get("name"), select_prefix(NETWORK_PREFIX, model.arrays)
    if not (weights and name and isinstance(name, str)):
        raise MalformedModelError("it lacks its embryo network. Train it again")
    if model.card.preprocessing.get("version") != PREPROCESSING_VERSION:
        raise MalformedModelError(
            "it prepares images as another version of ivfkit does. Train it again"
        )
    return build_graph(
        add_segmenter_layers,
        weights if provider == CPU else remove_activation_ranges(weights),
        name,
    )


def load_segmenter(model: ModelFile) -> Segmenter:
    provider = requested_provider.get()
    return Segmenter(OnnxSession(build_segmenter_graph(model, provider), provider))


def load_encoder(weights: ModelArrays) -> OnnxSession:
    """Return a session that outputs the feature maps of ResNet-18 stages 2 and 3."""
    return OnnxSession(build_graph(add_feature_stages, weights))
