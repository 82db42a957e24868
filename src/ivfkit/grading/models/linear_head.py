"""A grader that is a linear head alone, on the frozen network and the named features.

Its fit needs only sums over images, so clinics can train it together.
"""

import numpy as np

from ivfkit.domain.typing import FloatArray
from ivfkit.grading.models.scorers import (
    MAX_MEMBERS,
    PROBE_EMBEDDING_SIZE,
    PROBE_SIZE,
    compute_probe_features,
)
from ivfkit.imaging.inference import OnnxSession
from ivfkit.imaging.onnx_graph import remove_activation_ranges
from ivfkit.imaging.serialization import load_encoder
from ivfkit.imaging.weights import NETWORK_PREFIX, select_prefix
from ivfkit.io.model_file import MalformedModelError, ModelArrays, require_array

METHOD = "head"


def load_frozen_encoder(arrays: ModelArrays) -> OnnxSession:
    """Return the segmenter's encoder in floats: its activation ranges do not suit these crops."""
    return load_encoder(remove_activation_ranges(select_prefix(NETWORK_PREFIX, arrays)))


class LinearHeadScorer:
    """Each member's weights are the network's outputs', then the features', then a bias."""

    head_count, embedding_size = 1, PROBE_EMBEDDING_SIZE

    def __init__(self, arrays: ModelArrays, scales: int, features: int) -> None:
        self._weights = require_array(arrays, "head", None, scales, PROBE_SIZE + features + 1)
        if not 1 < len(self._weights) <= MAX_MEMBERS["deep"]:
            raise MalformedModelError("it has too few or too many heads")
        self._frozen = load_frozen_encoder(arrays)

    def compute_scores(
        self, view: FloatArray, features: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        probed = compute_probe_features(self._frozen, view)
        return (self._weights @ np.r_[probed, features, 1])[..., None], probed[
            :PROBE_EMBEDDING_SIZE
        ]
