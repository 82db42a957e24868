"""Explanations of a trained grader's prediction: feature contributions and similar embryos."""

from collections.abc import Iterator

import cv2
import numpy as np

from ivfkit.domain.typing import FloatArray, ImageArray
from ivfkit.grading.explanation import (
    DeletionTest,
    FeatureContribution,
    GradeExplanation,
    GreyThumbnail,
    PartExplanation,
    SimilarEmbryo,
)
from ivfkit.grading.models.ensemble import EnsemblePrediction, TrainedGrader
from ivfkit.grading.models.scorers import PerceptronScorer
from ivfkit.io.model_file import require_array

THUMBNAIL_PX = 64
SIMILAR_COUNT = 4
DELETED_FEATURE_COUNT = 8
_CONTROL_COUNT = 19  # a ranking with no information beats them all once in 20 times
_PATH_STEPS = 32


def create_thumbnail(view: FloatArray, size: int = THUMBNAIL_PX) -> ImageArray:
    small = cv2.resize(view, (size, size), interpolation=cv2.INTER_AREA)
    return np.clip(160 + 40 * small, 0, 255).astype(np.uint8)


def explain_prediction(
    grader: TrainedGrader, view: FloatArray, prediction: EnsemblePrediction, scale_count: int
) -> GradeExplanation:
    """Return the explanation of the first `scale_count` scales.

    A scale's contributions are kept only if setting the leading features to their training mean
    moves the prediction further than each of `_CONTROL_COUNT` random choices of features does.
    """
    features, position = (
        prediction.features,
        grader.compute_positions(prediction.scores.mean(axis=0)),
    )
    average, effects = _compute_contributions(grader, features)

    def compute_shift(order: FloatArray) -> FloatArray:
        changed = features.copy()
        changed[order[:DELETED_FEATURE_COUNT]] = 0
        scores = grader.scorer.compute_scores(view, changed)[0].mean(axis=0)
        return np.asarray(np.abs(grader.compute_positions(scores) - position))

    rng = np.random.default_rng(0)
    controls = np.array(
        [compute_shift(rng.permutation(len(features))) for _ in range(_CONTROL_COUNT)]
    )
    parts = []
    for i, scale in enumerate(grader.scales[:scale_count]):
        # Effects of opposite sign would cancel, so those with the sign of the total are deleted.
        shift = compute_shift(np.argsort(-np.sign(effects[i].sum()) * effects[i]))[i]
        rows = zip(grader.feature_names, features.tolist(), effects[i].tolist(), strict=True)
        kept = [FeatureContribution(*row) for row in rows if shift > controls[:, i].max()]
        parts.append(
            PartExplanation(
                part=scale.name,
                labels=scale.labels,
                position=float(position[i]),
                average=float(average[i]),
                contributions=tuple(sorted(kept, key=lambda one: -abs(one.effect))),
                remainder=float(position[i] - average[i]) - sum(one.effect for one in kept),
                deletion=DeletionTest(float(shift), float(controls[:, i].mean())),
            )
        )
    thumbnail = GreyThumbnail(create_thumbnail(view, len(view)).tobytes())
    return GradeExplanation(
        tuple(parts), tuple(_find_similar(grader, prediction.embedding)), thumbnail
    )


def _compute_contributions(
    grader: TrainedGrader, features: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the average embryo's positions, and the effects as `[scale, feature]`.

    Perceptrons get integrated gradients, which sum to their prediction. A deep model gets the
    terms of a linear surrogate, which do not.
    """
    scorer, count = grader.scorer, len(features)
    if not isinstance(scorer, PerceptronScorer):
        surrogate = require_array(grader.arrays, "line", len(grader.scales), count + 1)
        return surrogate[:, -1], surrogate[:, :-1] * features

    def predict_positions(inputs: FloatArray) -> FloatArray:
        return grader.compute_positions(scorer.score_features(inputs).mean(axis=0))

    path = (np.arange(_PATH_STEPS)[:, None, None] + 0.5) / _PATH_STEPS * features
    step = np.diag(features) / (2 * _PATH_STEPS)
    differences = predict_positions(path + step) - predict_positions(path - step)
    return predict_positions(0 * features), differences.sum(axis=0).T


def compute_similarities(embeddings: FloatArray, query: FloatArray) -> FloatArray:
    """Return the cosine of `query` with each row of `embeddings`, standardized by those rows."""
    deviations = embeddings.std(axis=0)
    centred = np.vstack([query, embeddings]) - embeddings.mean(axis=0)
    standard = centred / (deviations + 0.1 * deviations.mean() + 1e-6)
    unit = standard / (np.linalg.norm(standard, axis=1, keepdims=True) + 1e-6)
    return np.asarray(unit[1:] @ unit[0])


def _find_similar(grader: TrainedGrader, embedding: FloatArray) -> Iterator[SimilarEmbryo]:
    if not (examples := grader.settings.examples):
        return
    known = require_array(grader.arrays, "examples/embeddings", len(examples), len(embedding))
    images = require_array(grader.arrays, "examples/pictures", len(examples), *[THUMBNAIL_PX] * 2)
    similarities = compute_similarities(known, embedding)
    for index in np.argsort(-similarities, kind="stable")[:SIMILAR_COUNT].tolist():
        thumbnail = GreyThumbnail(images[index].clip(0, 255).astype(np.uint8).tobytes())
        name, grade = examples[index]
        yield SimilarEmbryo(name, grade, float(similarities[index]), thumbnail)
