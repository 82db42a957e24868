"""The coordinator side of training a grader's head: ridge regression by conjugate gradients.

The Gram matrix would solve it in one round, but is never requested: with fewer images than inputs,
it allows membership inference.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

import msgspec
import numpy as np

from ivfkit.domain.errors import InputError
from ivfkit.domain.scale import GradingScale
from ivfkit.domain.typing import FloatArray
from ivfkit.federation.privacy.histograms import expand_histogram
from ivfkit.federation.protocol import INITIAL_STEP, TEST_STEP, DropoutError, NodeGroup, StepRequest
from ivfkit.federation.results import HeadEvaluation
from ivfkit.federation.tasks.grader_node import DISTANCE_EDGES, SCORE_EDGES
from ivfkit.federation.tasks.ridge_scaling import PENALTY, RidgeScaling, solve_linear_surrogate
from ivfkit.grading.models.ensemble import TASK, GraderSettings
from ivfkit.grading.models.features import compute_named_features
from ivfkit.grading.models.linear_head import METHOD
from ivfkit.grading.models.novelty import compute_distance_limit, regularize_deviations
from ivfkit.grading.models.ordinal import OrdinalLink, fit_ordinal_link
from ivfkit.grading.models.preprocessing import NORMALIZED_CROP_VERSION, create_blank_crop
from ivfkit.grading.models.scorers import PROBE_EMBEDDING_SIZE
from ivfkit.grading.training.dataset import MIN_CLASS_COUNT
from ivfkit.grading.training.folds import FOLD_COUNT
from ivfkit.imaging.transforms import PREPROCESSING_VERSION
from ivfkit.imaging.weights import compute_weights_digest
from ivfkit.io.model_file import ModelCard, ModelFile, ModelInput
from ivfkit.stats.intervals import compute_wilson_interval

_RELATIVE_TOLERANCE = 0.02
_MAX_ROUNDS = 100
_SCORE_MIDPOINTS = SCORE_EDGES + (SCORE_EDGES[1] - SCORE_EDGES[0]) / 2
_JOINT_EVALUATION = (
    f"Each clinic split its groups into {FOLD_COUNT} folds. Each image got the likeliest "
    "grade of the "
    "one head that never saw its fold, calibrated on the other folds. The model averages the heads."
)
_FALLBACK_EVALUATION = (
    "A clinic dropped out, so the model is the mean of heads that each clinic fitted alone on four "
    "fifths of its images. It was calibrated and tested on the reserved fifth of the clinics that "
    "were left, each image by a calibration that had not seen it."
)


@dataclass(frozen=True)
class GraderHeadFit:
    model: ModelFile
    held_out: dict[str, HeadEvaluation]
    evaluation: str


@dataclass(frozen=True)
class _ScoredHead:
    """`weights` as `[member, scale, input]`, and each scale's held-out histograms `by_fold`."""

    size: FloatArray
    weights: FloatArray
    scaling: RidgeScaling
    by_fold: list[FloatArray]
    distances: FloatArray

    @classmethod
    def score_on_nodes(
        cls,
        nodes: NodeGroup,
        step: str,
        size: FloatArray,
        weights: FloatArray,
        scaling: RidgeScaling,
    ) -> _ScoredHead:
        head = weights.mean(axis=0, keepdims=True) if step == TEST_STEP else weights
        novelty = _get_novelty_stats(scaling)
        arrays = {"head": head, "features": scaling.features, "novelty": novelty}
        *by_fold, distances = nodes.aggregate_sums(StepRequest(step, arrays=arrays))
        return cls(size, weights, scaling, by_fold, distances)

    def fit_links(self, scales: Sequence[GradingScale]) -> dict[str, OrdinalLink]:
        links = {}
        for scale, counts in zip(scales, self.by_fold, strict=True):
            if (counts.sum(axis=(0, 2)) >= MIN_CLASS_COUNT).sum() < 2:
                raise InputError(
                    f"Two classes of {scale.name} need {MIN_CLASS_COUNT} held-out images each. "
                    "Label more of the rarer grades."
                )
            links[scale.name] = _fit_binned_link(counts.sum(axis=0))
        return links


def train_head(nodes: NodeGroup, segmenter: ModelFile) -> GraderHeadFit:
    """Return the fitted grader. The first two rounds give a fallback for any later dropout."""
    replies = list(nodes.query_nodes(StepRequest("scales")).values())
    scales = msgspec.convert(replies[0]["scales"], tuple[GradingScale, ...])
    size, sums, squares, heads, surrogates = nodes.aggregate_sums(StepRequest(INITIAL_STEP))
    image_count = max(size[0], 1)
    scaling = RidgeScaling.from_sums(image_count, sums, squares)
    mean_heads = scaling.to_standardised_features(heads / image_count)
    head = _ScoredHead.score_on_nodes(nodes, TEST_STEP, size, mean_heads, scaling)
    try:
        head, links, surrogate = _fit_jointly(nodes, scales)
        evaluation = _JOINT_EVALUATION
    except DropoutError:
        links, evaluation = head.fit_links(scales), _FALLBACK_EVALUATION
        surrogate = scaling.to_standardised_features(surrogates / image_count)
        for row, link, counts in zip(surrogate, links.values(), head.by_fold, strict=True):
            scores = expand_histogram(counts.sum(axis=(0, 1)), _SCORE_MIDPOINTS)
            slope, intercept = np.polyfit(scores, link.compute_position(scores[:, None]), 1)
            row *= slope
            row[-1] += intercept

    held_out = {s.name: _evaluate_scale(s, c) for s, c in zip(scales, head.by_fold, strict=True)}
    mean, std = _get_novelty_stats(head.scaling)
    arrays = {
        **segmenter.arrays,
        **_serialize_links(links),
        "head": head.weights.astype(np.float32),
        "features": head.scaling.features.astype(np.float32),
        "line": surrogate,
        "novelty/mean": mean,
        "novelty/whitening": np.diag(1 / std).astype(np.float32),
        "novelty/limit": np.array(
            [compute_distance_limit(expand_histogram(head.distances, DISTANCE_EDGES))]
        ),
    }
    settings = GraderSettings(
        name=f"{METHOD}-{compute_weights_digest({'head': head.weights})}",
        method=METHOD,
        scales=scales,
        waived=tuple(sorted({str(issue) for reply in replies for issue in reply["waived"]})),
        beats_commonest=any((t.accuracy.low or 0) > t.commonest for t in held_out.values()),
    )
    card = ModelCard(
        task=TASK,
        description=f"Grades still images as a federation's labels do. {evaluation}",
        inputs=tuple(ModelInput(name=name) for name in compute_named_features(create_blank_crop())),
        preprocessing={"version": PREPROCESSING_VERSION, "portrait": NORMALIZED_CROP_VERSION},
        parameters=asdict(settings),
        counts={"images": int(head.size[0]), "groups": int(head.size[1])},
        held_out={name: asdict(test) for name, test in held_out.items()},
    )
    return GraderHeadFit(ModelFile(card, arrays), held_out, evaluation)


def _fit_jointly(
    nodes: NodeGroup, scales: Sequence[GradingScale]
) -> tuple[_ScoredHead, dict[str, OrdinalLink], FloatArray]:
    size, sums, squares = nodes.aggregate_sums(StepRequest("moments"))
    scaling = RidgeScaling.from_sums(size[0], sums, squares)
    weights = scaling.unscale_weights(_solve_ridge(nodes, len(scales), scaling))
    head = _ScoredHead.score_on_nodes(nodes, "calibration", size, weights, scaling)
    links = head.fit_links(scales)
    arrays = {"head": weights, "features": scaling.features, **_serialize_links(links)}
    products = nodes.aggregate_sums(StepRequest("explanation", arrays=arrays))
    return head, links, solve_linear_surrogate(*products)


def _get_novelty_stats(scaling: RidgeScaling) -> FloatArray:
    return np.array(
        [
            scaling.mean[:PROBE_EMBEDDING_SIZE],
            regularize_deviations(scaling.std[:PROBE_EMBEDDING_SIZE]),
        ]
    )


def _serialize_links(links: Mapping[str, OrdinalLink]) -> dict[str, FloatArray]:
    return {
        f"{scale}/{name}": np.atleast_1d(values)
        for scale, link in links.items()
        for name, values in link.to_arrays().items()
    }


def _solve_ridge(nodes: NodeGroup, scale_count: int, scaling: RidgeScaling) -> FloatArray:
    """Return weights as `[fold, scale, input]`. All heads share each round."""

    def compute_dot(a: FloatArray, b: FloatArray) -> FloatArray:
        return np.asarray((a * b).sum(axis=-1, keepdims=True) + 1e-30)

    def compute_gradient(weights: FloatArray, labels: int) -> FloatArray:
        arrays = {"weights": weights, **vars(scaling)}
        return nodes.aggregate_sums(StepRequest("gradient", {"labels": labels}, arrays))[0]

    weights = np.zeros((FOLD_COUNT, scale_count, len(scaling.offset)))
    direction = residual = -compute_gradient(weights, labels=1)
    norm = initial_norm = compute_dot(residual, residual)
    for _ in range(_MAX_ROUNDS):
        curvature = compute_gradient(direction, labels=0) + PENALTY * direction
        step = norm / compute_dot(direction, curvature)
        weights, residual = weights + step * direction, residual - step * curvature
        previous_norm, norm = norm, compute_dot(residual, residual)
        if (norm <= _RELATIVE_TOLERANCE**2 * initial_norm + 1e-12).all():
            break
        direction = residual + norm / previous_norm * direction
    return weights


def _fit_binned_link(counts: FloatArray) -> OrdinalLink:
    """Return the ordinal link fitted to `counts`, indexed `[grade, score bin]`."""
    scores = np.concatenate([expand_histogram(item, _SCORE_MIDPOINTS) for item in counts])
    grades = np.repeat(np.arange(len(counts)), counts.sum(axis=1).astype(int))
    return fit_ordinal_link(scores[:, None], grades, np.eye(len(counts))[grades])


def _evaluate_scale(scale: GradingScale, by_fold: FloatArray) -> HeadEvaluation:
    grades = by_fold.shape[1]
    confusion = np.zeros((grades, grades))
    for row in by_fold:
        link = _fit_binned_link(by_fold.sum(axis=0) - row)
        predicted = link.compute_probabilities(_SCORE_MIDPOINTS[:, None]).argmax(axis=1)
        confusion += row[:, :-1] @ np.eye(grades)[predicted]
    images = int(confusion.sum())
    accuracy = compute_wilson_interval(float(np.trace(confusion)) / images, images)
    commonest = float(confusion.sum(axis=1).max()) / images
    return HeadEvaluation(scale.labels, images, accuracy, commonest, confusion.astype(int).tolist())
