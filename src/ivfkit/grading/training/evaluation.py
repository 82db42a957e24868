"""Evaluation of a grader's predictions on held-out images."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import rankdata

from ivfkit.domain.estimate import Estimate
from ivfkit.domain.typing import FloatArray
from ivfkit.evidence.agreement.analysis import Agreement, rater_agreement
from ivfkit.grading.models.ordinal import ABSTAINED
from ivfkit.grading.training.dataset import ScaleLabels
from ivfkit.stats.calibration import Calibration, compute_calibration
from ivfkit.stats.discrimination import compute_auc
from ivfkit.stats.intervals import estimate_proportion
from ivfkit.stats.kappa import compute_cohen_kappa

COHORT_SIZE = 5
_COHORT_COUNT = 2000


@dataclass(frozen=True)
class ClassResult:
    """This label against all the others, on the images that were given probabilities."""

    label: str
    images: int
    auc: Estimate | None
    calibration: Calibration | None


@dataclass(frozen=True)
class SeedStability:
    """The same held-out images under several seeds.

    `same_first_choice` is the share of random cohorts of five with the same first choice
    under every seed.
    """

    seeds: int
    images: int
    kendall_w: float
    same_first_choice: float
    same_grade: float


@dataclass(frozen=True)
class ScaleEvaluation:
    """One scale, on images with an agreed label. An abstention counts as wrong throughout.

    `confusion` has a row for each true label, and a column for each answer and then abstentions.
    `commonest` is the accuracy of always giving the commonest label.
    """

    labels: tuple[str, ...]
    images: int
    abstained: int
    accuracy: Estimate | None
    commonest: float | None
    beats_commonest: bool
    kappa: Estimate | None
    weighted_kappa: Estimate | None
    confusion: tuple[tuple[int, ...], ...]
    classes: tuple[ClassResult, ...]
    raters: Agreement | None
    stability: SeedStability | None = None


def evaluate_scale(
    labels: ScaleLabels, groups: FloatArray, probabilities: FloatArray, answers: FloatArray
) -> ScaleEvaluation:
    """Return the evaluation. A rejected image has NaN `probabilities`, and no weighted kappa."""
    names, known = labels.scale.labels, labels.agreed >= 0
    expected, predicted, size = labels.agreed[known], answers[known], len(names)
    table = np.zeros((size + 1, size + 1), np.int64)
    np.add.at(table, (expected, predicted), 1)  # an abstention, -1, lands in the last column
    accuracy = estimate_proportion(expected == predicted, _encode_clusters(groups[known]))
    commonest = float(table.sum(axis=1).max() / len(expected)) if len(expected) else None
    has_probabilities = known & ~np.isnan(probabilities[:, 0])
    return ScaleEvaluation(
        labels=names,
        images=len(expected),
        abstained=int((predicted == ABSTAINED).sum()),
        accuracy=accuracy,
        commonest=commonest,
        beats_commonest=bool(accuracy and (accuracy.low or 0) > (commonest or 1)),
        kappa=compute_cohen_kappa(table),
        weighted_kappa=compute_cohen_kappa(table[:size, :size], "quadratic"),
        confusion=tuple(map(tuple, table[:size].tolist())),
        classes=tuple(
            _evaluate_class(
                name,
                labels.agreed[has_probabilities] == i,
                probabilities[has_probabilities, i],
                groups[has_probabilities],
            )
            for i, name in enumerate(names)
        ),
        raters=_compute_rater_agreement(labels),
    )


def _encode_clusters(groups: FloatArray) -> FloatArray | None:
    distinct, codes = np.unique(groups, return_inverse=True)
    return codes if 1 < len(distinct) < len(groups) else None


def _evaluate_class(
    label: str, expected: FloatArray, probability: FloatArray, groups: FloatArray
) -> ClassResult:
    if expected.all() or not expected.any():
        return ClassResult(label, int(expected.sum()), None, None)
    given = expected, probability.clip(0, 1), _encode_clusters(groups)
    return ClassResult(label, int(expected.sum()), compute_auc(*given), compute_calibration(*given))


def _compute_rater_agreement(labels: ScaleLabels) -> Agreement | None:
    votes = {name: np.array(each, object) for name, each in labels.by_rater.items() if any(each)}
    if not votes or not (np.sum([each.astype(bool) for each in votes.values()], axis=0) > 1).any():
        return None
    lists = {name: each.tolist() for name, each in votes.items()}
    return rater_agreement(lists, levels=labels.scale.labels)


def compute_seed_stability(
    positions: Sequence[FloatArray], answers: Sequence[FloatArray]
) -> SeedStability | None:
    """Return the agreement of several seeds' `positions` and `answers` for the same images."""
    stacked, (seeds, images) = np.array(positions), np.shape(positions)
    ranks = rankdata(stacked, axis=1)
    if images < COHORT_SIZE or not (variance := ranks.var(axis=1).mean()):
        return None
    cohorts = (
        np.random.default_rng(0).random((_COHORT_COUNT, images)).argsort(axis=1)[:, :COHORT_SIZE]
    )
    first = stacked[:, cohorts].argmin(axis=2)
    return SeedStability(
        seeds=seeds,
        images=images,
        kendall_w=float(ranks.mean(axis=0).var() / variance),
        same_first_choice=float((first == first[0]).all(axis=0).mean()),
        same_grade=float((np.array(answers) == answers[0]).all(axis=0).mean()),
    )
