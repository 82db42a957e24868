"""A lab's trained ensemble: its model file, and its prediction for one crop."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from ivfkit.domain.estimate import Estimate
from ivfkit.domain.grade import FULL_BLASTOCYST, Call, Gardner
from ivfkit.domain.scale import CUSTOM_SCALE, GARDNER_PARTS, MAX_LABELS, GradingScale
from ivfkit.domain.typing import FloatArray
from ivfkit.grading.models import linear_head
from ivfkit.grading.models.calibration import LABELS, compute_score
from ivfkit.grading.models.features import LATENT_FEATURES, compute_named_features
from ivfkit.grading.models.network import has_grader_network
from ivfkit.grading.models.novelty import NoveltyDetector
from ivfkit.grading.models.ordinal import ABSTAINED, OrdinalLink
from ivfkit.grading.models.perceptron import PerceptronDesign
from ivfkit.grading.models.preprocessing import (
    NORMALIZED_CROP_VERSION,
    NormalizedCrop,
    create_blank_crop,
)
from ivfkit.grading.models.scorers import DeepScorer, EnsembleScorer, PerceptronScorer
from ivfkit.grading.models.shipped import format_probabilities
from ivfkit.grading.results import ScalePosition
from ivfkit.io.model_file import MalformedModelError, ModelFile, require_array

TASK = "grader"
METHODS = ("deep", "ann-ga")
RANGE_PROBABILITY = 2 / 3
_MAX_DEVIATIONS = 5.0  # standard deviations
# Student's t over the root of the count, for the five folds that members come from.
_MARGIN_FACTOR = 2.776 / 5**0.5


@dataclass(frozen=True, kw_only=True)
class GraderSettings:
    """The card's `parameters`. `waived` are the values of the `QualityIssue`s that it ignores."""

    name: str
    method: str
    scales: tuple[GradingScale, ...]
    waived: tuple[str, ...]
    beats_commonest: bool
    designs: tuple[PerceptronDesign, ...] = ()
    examples: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class EnsemblePrediction:
    """`scores` are `[member, scale, head]`; `probabilities` are the ensemble's, by scale."""

    features: FloatArray
    scores: FloatArray
    embedding: FloatArray
    probabilities: tuple[FloatArray, ...]


def standardize_features(
    features: FloatArray, mean: FloatArray, deviations: FloatArray
) -> FloatArray:
    limit = _MAX_DEVIATIONS
    return np.asarray(np.clip((features - mean) / deviations, -limit, limit), np.float32)


def select_labels(
    probabilities: tuple[FloatArray, ...], links: tuple[OrdinalLink, ...]
) -> FloatArray:
    """Return the most probable index on each scale, or `ABSTAINED` if every scale is uncertain."""
    is_uncertain = [
        c.max(axis=-1) < link.min_probability for c, link in zip(probabilities, links, strict=True)
    ]
    return np.where(
        np.all(is_uncertain, axis=0), ABSTAINED, [c.argmax(axis=-1) for c in probabilities]
    )


class TrainedGrader:
    def __init__(self, model: ModelFile) -> None:
        self.arrays = arrays = model.arrays
        self.settings = settings = _read_settings(model)
        self.scales = settings.scales
        self.feature_names = tuple(compute_named_features(create_blank_crop()))
        if settings.method == "deep" and has_grader_network(model):
            self.feature_names += LATENT_FEATURES
        if tuple(one.name for one in model.card.inputs) != self.feature_names:
            raise MalformedModelError("its card does not list the expected features")
        count, scales = len(self.feature_names), len(self.scales)
        self._mean, self._deviations = require_array(arrays, "features", 2, count)
        self.scorer: EnsembleScorer = (
            DeepScorer(arrays, scales, count)
            if settings.method == "deep"
            else linear_head.LinearHeadScorer(arrays, scales, count)
            if settings.method == linear_head.METHOD
            else PerceptronScorer(arrays, settings.designs, scales, count)
        )
        self.links = tuple(
            OrdinalLink(
                require_array(arrays, f"{scale.name}/weights", self.scorer.head_count),
                require_array(arrays, f"{scale.name}/cuts", len(scale.labels) - 1),
                float(require_array(arrays, f"{scale.name}/least", 1)[0]),
            )
            for scale in self.scales
        )
        if (self._deviations < 1e-9).any() or any((np.diff(k.cuts) < 0).any() for k in self.links):
            raise MalformedModelError("its calibration is not usable")
        width = self.scorer.embedding_size
        self.novelty = NoveltyDetector(
            require_array(arrays, "novelty/mean", width),
            require_array(arrays, "novelty/whitening", width, width),
            float(require_array(arrays, "novelty/limit", 1)[0]),
        )

    def predict_crop(self, crop: NormalizedCrop) -> EnsemblePrediction:
        return self.predict(crop.view, compute_named_features(crop))

    def predict(self, view: FloatArray, named: dict[str, float]) -> EnsemblePrediction:
        values = np.array([named[name] for name in self.feature_names])
        features = standardize_features(values, self._mean, self._deviations)
        with np.errstate(all="ignore"):
            scores, embedding = self.scorer.compute_scores(view, features)
            probabilities = compute_scale_probabilities(self.links, scores.mean(axis=0))
        return EnsemblePrediction(features, scores, embedding, probabilities)

    def is_novel(self, prediction: EnsemblePrediction) -> bool:
        with np.errstate(all="ignore"):
            is_near = self.novelty.compute_distance(prediction.embedding) <= self.novelty.limit
        return not (is_near and np.isfinite(prediction.probabilities[0]).all())

    def compute_positions(self, scores: FloatArray) -> FloatArray:
        """Return the expected position on each scale for `scores[..., scale, head]`."""
        positions = [link.compute_position(scores[..., i, :]) for i, link in enumerate(self.links)]
        return np.stack(positions, axis=-1)

    def locate_on_scale(self, prediction: EnsemblePrediction) -> ScalePosition:
        """Return the position on the first scale, with its interval over the members."""
        mean = float(self.compute_positions(prediction.scores.mean(axis=0))[0])
        members = self.compute_positions(prediction.scores)[:, 0]
        margin = _MARGIN_FACTOR * float(members.std(ddof=1))
        position = Estimate(mean, max(0.0, mean - margin), min(1.0, mean + margin))
        return ScalePosition(self.scales[0].labels, self.scales[0].best_first, position)

    def compute_gardner_score(self, prediction: EnsemblePrediction) -> tuple[float, float]:
        """Return the score of `compute_score`, and its standard error over members."""

        def score_member(scores: FloatArray) -> float:
            parts = []
            probabilities = compute_scale_probabilities(self.links, scores)
            for scale, values in zip(self.scales, probabilities, strict=True):
                labels = LABELS[
                    scale.name
                ]  # a label below these, the letter D, scores as the lowest
                indices = [labels.index(one) if one in labels else 0 for one in scale.labels]
                parts.append(np.bincount(indices, values, len(labels)))
            return compute_score(parts)

        error = np.std([score_member(scores) for scores in prediction.scores], ddof=1) / 5**0.5
        return score_member(prediction.scores.mean(axis=0)), float(error)


def compute_scale_probabilities(
    links: Sequence[OrdinalLink], scores: FloatArray
) -> tuple[FloatArray, ...]:
    """Return each scale's label probabilities for `scores[..., scale, head]`."""
    return tuple(link.compute_probabilities(scores[..., i, :]) for i, link in enumerate(links))


def create_gardner_grade(
    parts: Sequence[tuple[GradingScale, FloatArray]], *, ranges: bool
) -> Gardner:
    """Return the most probable grade; with `ranges`, each part spans `RANGE_PROBABILITY`."""
    expansion, icm, te = (_create_call(*part, RANGE_PROBABILITY * ranges) for part in parts)
    is_full = int(expansion.likeliest) >= FULL_BLASTOCYST
    return Gardner(expansion, icm, te) if is_full else Gardner(expansion)


def _create_call(scale: GradingScale, probabilities: FloatArray, coverage: float) -> Call:
    first, second = np.argsort(-probabilities, kind="stable")[:2]
    best = worst = first
    padded = np.r_[probabilities, -1]  # index -1 and the index past the end both read this
    while probabilities[best : worst + 1].sum() < coverage:
        if padded[best - 1] > padded[worst + 1]:
            best -= 1
        else:
            worst += 1
    labels = scale.labels
    summary = f"the lab's model gives {format_probabilities(labels, probabilities)}"
    return Call(labels[first], labels[second], labels[worst], labels[best], summary)


def _read_settings(model: ModelFile) -> GraderSettings:
    if model.card.preprocessing.get("portrait") != NORMALIZED_CROP_VERSION:
        raise MalformedModelError("its preprocessing version is not known")
    try:
        settings = msgspec.convert(model.card.parameters, GraderSettings)
    except msgspec.ValidationError as error:
        raise MalformedModelError(f"its card is not a grader's ({error})") from error
    names = tuple(scale.name for scale in settings.scales)
    is_valid = settings.method in (*METHODS, linear_head.METHOD) and names in (
        (CUSTOM_SCALE,),
        tuple(GARDNER_PARTS),
    )
    for scale in settings.scales:
        allowed = GARDNER_PARTS.get(scale.name, dict.fromkeys(scale.labels))
        ordered = tuple(label for label in allowed if label in scale.labels)
        is_valid &= 2 <= len(scale.labels) <= MAX_LABELS and ordered == scale.labels
    if not is_valid:
        raise MalformedModelError("its method or its scales are not known")
    return settings
