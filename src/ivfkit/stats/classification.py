"""Classification metrics at one threshold, and ROC and decision curves over all thresholds."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ivfkit.domain.estimate import Estimate
from ivfkit.stats.calibration import check_probabilities
from ivfkit.stats.discrimination import require_both_classes
from ivfkit.stats.intervals import (
    Codes,
    Flags,
    Floats,
    check_scores,
    compute_log_wald_interval,
    compute_sum_variance,
    encode_patients,
    estimate_proportion,
    select_clusters,
)

_MAX_ROC_POINTS = 400


@dataclass(frozen=True)
class ThresholdMetrics:
    """The confusion matrix of `score >= threshold`. A metric is `None` if its denominator is 0."""

    threshold: float
    tp: int
    fp: int
    fn: int
    tn: int
    accuracy: Estimate | None
    f_measure: Estimate | None
    sensitivity: Estimate | None
    specificity: Estimate | None
    ppv: Estimate | None
    npv: Estimate | None
    dor: Estimate | None


@dataclass(frozen=True)
class RocCurve:
    """From (0, 0) to (1, 1); a long curve is thinned to points 0.005 apart."""

    false_positive_rate: tuple[float, ...]
    sensitivity: tuple[float, ...]


@dataclass(frozen=True)
class DecisionCurve:
    """Net benefit, in true positives per row, at each threshold probability."""

    threshold: tuple[float, ...]
    score: tuple[float, ...]
    act_on_all: tuple[float, ...]


def evaluate_threshold(
    outcome: ArrayLike, score: ArrayLike, threshold: float, patient: ArrayLike | None = None
) -> ThresholdMetrics:
    """Return the metrics of `score >= threshold`, with Wilson intervals clustered by `patient`."""
    events, scores = check_scores(outcome, score)
    patients, is_positive = encode_patients(patient, len(events)), scores >= threshold
    is_correct = is_positive == events

    def estimate_accuracy(rows: Flags) -> Estimate | None:
        return estimate_proportion(is_correct[rows], select_clusters(patients, rows))

    cell_indices = 2 * ~is_positive + ~events
    tp, fp, fn, tn = np.bincount(cell_indices, minlength=4).tolist()
    return ThresholdMetrics(
        *(float(threshold), tp, fp, fn, tn),
        accuracy=estimate_proportion(is_correct, patients),
        f_measure=_compute_f_measure(estimate_accuracy(is_positive | events)),
        sensitivity=estimate_accuracy(events),
        specificity=estimate_accuracy(~events),
        ppv=estimate_accuracy(is_positive),
        npv=estimate_accuracy(~is_positive),
        dor=_compute_odds_ratio(cell_indices, patients),
    )


def _compute_f_measure(jaccard: Estimate | None) -> Estimate | None:
    """Return F = 2J / (1 + J), with the limits of `jaccard`, J = TP / (TP + FP + FN)."""
    if jaccard is None:
        return None
    low, high = (None if j is None else 2 * j / (1 + j) for j in (jaccard.low, jaccard.high))
    return Estimate(2 * jaccard.estimate / (1 + jaccard.estimate), low, high)


def _compute_odds_ratio(cell_indices: Codes, patient: Codes | None) -> Estimate | None:
    """Return the odds ratio, adding 0.5 to all cells if one is 0; `None` if a margin is 0."""
    counts = np.bincount(cell_indices, minlength=4).astype(np.float64)
    if not (counts.reshape(2, 2).sum(0).all() and counts.reshape(2, 2).sum(1).all()):
        return None
    tp, fp, fn, tn = counts = counts + 0.5 * (counts == 0).any()
    variance = float((1 / counts).sum())
    if patient is not None:
        clustered = compute_sum_variance((np.array([1, -1, -1, 1]) / counts)[cell_indices], patient)
        variance = float(np.maximum(variance, clustered))
    return compute_log_wald_interval(tp * tn / (fp * fn), variance)


def _count_by_threshold(outcome: ArrayLike, score: ArrayLike) -> tuple[Floats, Floats, Floats]:
    """Return the distinct scores in descending order, with the cumulative TP and FP counts."""
    events, scores = check_scores(outcome, score)
    require_both_classes(events)
    thresholds = np.unique(scores)[::-1]
    true_positives, false_positives = (
        (len(class_scores) - np.searchsorted(class_scores, thresholds)).astype(np.float64)
        for class_scores in (np.sort(scores[events]), np.sort(scores[~events]))
    )
    return thresholds, true_positives, false_positives


def compute_roc_curve(outcome: ArrayLike, score: ArrayLike) -> RocCurve:
    """Return the ROC curve of `score`; both classes must occur in `outcome`."""
    _, true_positives, false_positives = _count_by_threshold(outcome, score)
    x, y = (
        np.r_[0, false_positives / false_positives[-1]],
        np.r_[0, true_positives / true_positives[-1]],
    )
    if len(x) > _MAX_ROC_POINTS:
        crossed = np.flatnonzero(np.diff(np.floor((x + y) * _MAX_ROC_POINTS / 2)))
        indices = np.unique(np.r_[0, crossed, crossed + 1, len(x) - 1])
        x, y = x[indices], y[indices]
    return RocCurve(tuple(x.tolist()), tuple(y.tolist()))


def find_youden_threshold(outcome: ArrayLike, score: ArrayLike) -> float | None:
    """Return the midpoint between scores that maximizes Youden's index; `None` if that is <= 0.

    Ties give the lowest threshold. Metrics at a threshold chosen on the same rows are optimistic.
    """
    thresholds, true_positives, false_positives = _count_by_threshold(outcome, score)
    youden_index = true_positives * false_positives[-1] - false_positives * true_positives[-1]
    best = int(np.flatnonzero(youden_index == youden_index.max())[-1])
    if youden_index[best] <= 0:
        return None
    midpoint = thresholds[best] / 2 + thresholds[best + 1] / 2
    return float(midpoint if midpoint > thresholds[best + 1] else thresholds[best])


def compute_decision_curve(outcome: ArrayLike, probability: ArrayLike) -> DecisionCurve:
    """Return the net benefit, (TP - FP * threshold odds) / n, at thresholds of 1% to 99%."""
    events, probabilities = check_probabilities(outcome, probability)
    thresholds = np.arange(1, 100) / 100
    odds, rate = thresholds / (1 - thresholds), events.mean()
    true_positives, false_positives = (
        (len(class_scores) - np.searchsorted(class_scores, thresholds)) / len(events)
        for class_scores in (np.sort(probabilities[events]), np.sort(probabilities[~events]))
    )
    curves = (thresholds, true_positives - false_positives * odds, rate - (1 - rate) * odds)
    return DecisionCurve(*(tuple(curve.tolist()) for curve in curves))
