"""Inference for the trained ensembles, without PyTorch."""

from collections.abc import Sequence
from typing import Protocol

import cv2
import numpy as np

from ivfkit.domain.typing import FloatArray
from ivfkit.grading.models.features import LATENT_FEATURES
from ivfkit.grading.models.perceptron import OPTIMISERS, TRANSFERS, Perceptron, PerceptronDesign
from ivfkit.grading.models.preprocessing import NORMALIZED_CROP_PX
from ivfkit.imaging.inference import OnnxSession
from ivfkit.imaging.segmenter_graph import ENCODER_CHANNELS
from ivfkit.imaging.serialization import load_encoder
from ivfkit.imaging.weights import select_prefix
from ivfkit.io.model_file import MalformedModelError, ModelArrays, require_array

TUNED_PX = 96
MAX_MEMBERS = {"deep": 10, "ann-ga": 100}
DEEP_HEADS = ("fine-tuned network", "frozen network", "named features", "shipped grader")
PROBE_EMBEDDING_SIZE = sum(ENCODER_CHANNELS[-2:])
_GRID = 4
PROBE_SIZE = PROBE_EMBEDDING_SIZE * (1 + _GRID * _GRID // 2)


class EnsembleScorer(Protocol):
    head_count: int
    embedding_size: int

    def compute_scores(
        self, view: FloatArray, features: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return scores as `[member, scale, head]`, and an embedding that no label has shaped.

        `features` are the standardized named features.
        """


def _stack_with_mirror(view: FloatArray, size: int) -> FloatArray:
    view = cv2.resize(view, (size, size))
    return np.stack([view, view[::-1]])


def compute_probe_features(frozen: OnnxSession, view: FloatArray) -> FloatArray:
    """Return the frozen encoder's `PROBE_EMBEDDING_SIZE` means, then the same on a coarse grid.

    The crop is symmetric about its horizontal axis, so the grid is folded along it.
    """
    grids = []
    for maps in frozen(_stack_with_mirror(view, NORMALIZED_CROP_PX)):
        cell = maps.shape[-1] // _GRID
        grids.append(
            maps.reshape(2, -1, _GRID, cell, _GRID, cell).sum(axis=(0, 3)).sum(-1) / cell**2
        )
    grid = np.concatenate(grids) / 2
    folded = (grid + grid[:, ::-1])[:, : _GRID // 2]
    return np.concatenate([grid.mean(axis=(1, 2)), folded.ravel()])


class TunedNetwork:
    def __init__(self, arrays: ModelArrays, scales: int) -> None:
        self._trunk = load_encoder(arrays)
        self._weight = require_array(arrays, "head.weight", scales, ENCODER_CHANNELS[-1])
        self._bias = require_array(arrays, "head.bias", scales)

    def __call__(self, view: FloatArray) -> FloatArray:
        return self.score_views(_stack_with_mirror(view, TUNED_PX))

    def score_views(self, views: FloatArray) -> FloatArray:
        pooled = self._trunk(views)[-1].mean(axis=(0, 2, 3))
        scores: FloatArray = self._weight @ pooled + self._bias
        return scores


class DeepScorer:
    """Each member has a fine-tuned network and linear heads, whose last weight is a bias."""

    embedding_size = PROBE_EMBEDDING_SIZE

    def __init__(self, arrays: ModelArrays, scales: int, features: int) -> None:
        self._probe = require_array(arrays, "probe", None, scales, PROBE_SIZE + 1)
        if not 1 < (members := len(self._probe)) <= MAX_MEMBERS["deep"]:
            raise MalformedModelError("it has too few or too many networks")
        self._feature_weights = require_array(arrays, "named", members, scales, features + 1)
        self._latent_weights = None
        if "latents" in arrays:
            shape = members, scales, len(LATENT_FEATURES) + 1
            self._latent_weights = require_array(arrays, "latents", *shape)
        self.head_count = len(DEEP_HEADS) - (self._latent_weights is None)
        self._frozen = load_encoder(select_prefix("frozen/", arrays))
        self._tuned = [
            TunedNetwork(select_prefix(f"tuned{i}/", arrays), scales) for i in range(members)
        ]

    def compute_scores(
        self, view: FloatArray, features: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        probed, views = (
            compute_probe_features(self._frozen, view),
            _stack_with_mirror(view, TUNED_PX)[:, None],
        )
        scores = [
            # Members alternate between the view and its mirror image, which halves the cost.
            np.array([network.score_views(views[i % 2]) for i, network in enumerate(self._tuned)]),
            self._probe[..., :-1] @ probed + self._probe[..., -1],
            self._feature_weights[..., :-1] @ features + self._feature_weights[..., -1],
        ]
        if (weights := self._latent_weights) is not None:
            scores.append(weights[..., :-1] @ features[-len(LATENT_FEATURES) :] + weights[..., -1])
        return np.stack(scores, axis=-1), probed[:PROBE_EMBEDDING_SIZE]


class PerceptronScorer:
    head_count = 1

    def __init__(
        self, arrays: ModelArrays, designs: Sequence[PerceptronDesign], scales: int, features: int
    ) -> None:
        if not 1 < len(designs) <= MAX_MEMBERS["ann-ga"] or not all(map(_is_valid_design, designs)):
            raise MalformedModelError("its networks are of a kind that ivfkit does not make")
        self.embedding_size = features
        self._networks = [Perceptron(design, features, scales) for design in designs]
        for index, network in enumerate(self._networks):
            network.flat[:] = require_array(arrays, f"perceptron{index}", len(network.flat))

    def score_features(self, features: FloatArray) -> FloatArray:
        return np.array([network(features) for network in self._networks])[..., None]

    def compute_scores(
        self, view: FloatArray, features: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        return self.score_features(features), features


def _is_valid_design(design: PerceptronDesign) -> bool:
    small = len(design.neurons) <= 5 and all(0 < count <= 512 for count in design.neurons)
    return small and design.transfer in TRANSFERS and design.optimiser in OPTIMISERS
