"""The cluster bootstrap of the AUC."""

import numpy as np
from numpy.typing import ArrayLike

from ivfkit.domain.estimate import Estimate
from ivfkit.stats.discrimination import compute_auc
from ivfkit.stats.intervals import Floats, check_scores, encode_labels


def bootstrap_auc(
    outcome: ArrayLike,
    score: ArrayLike,
    patient: ArrayLike | None = None,
    *,
    draws: int = 1000,
    seed: int = 0,
) -> Estimate:
    """Return the AUC with the percentile interval of `draws` resamples of `patient`.

    The limits are `None` if more than 10% of the resamples have only one class.
    """
    point = compute_auc(outcome, score, patient)
    aucs = resample_aucs(outcome, score, patient, draws=draws, seed=seed)
    aucs = aucs[np.isfinite(aucs)]
    if point.low is None or len(aucs) < max(2, 0.9 * draws):
        return Estimate(point.estimate, None, None)
    low, high = np.quantile(aucs, [0.025, 0.975])
    return Estimate(point.estimate, float(low), float(high))


def resample_aucs(
    outcome: ArrayLike, score: ArrayLike, patient: ArrayLike | None, *, draws: int, seed: int
) -> Floats:
    """Return the AUC of each of `draws` resamples; NaN where it has only one class.

    A resample only changes the row weights, so the scores are sorted once.
    """
    events, scores = check_scores(outcome, score)
    row_count = len(events)
    codes = np.arange(row_count) if patient is None else encode_labels(patient, row_count)
    labels, codes = np.unique(codes, return_inverse=True)
    order = np.argsort(scores, kind="stable")
    positives, negatives = order[events[order]], order[~events[order]]
    below, up_to = (
        np.searchsorted(scores[negatives], scores[positives], side) for side in ("left", "right")
    )
    positive_patients, negative_patients = codes[positives], codes[negatives]
    has_ties = not np.array_equal(below, up_to)

    rng, patient_count = np.random.default_rng(seed), len(labels)
    cumulative_negatives, aucs = np.zeros(len(negatives) + 1, np.int64), np.full(draws, np.nan)
    for draw in range(draws):
        multiplicities = np.bincount(
            rng.integers(patient_count, size=patient_count), minlength=patient_count
        )
        np.cumsum(multiplicities.take(negative_patients), out=cumulative_negatives[1:])
        weights = multiplicities.take(positive_patients)
        if pair_count := weights.sum() * cumulative_negatives[-1]:
            concordant = weights @ cumulative_negatives.take(below)
            aucs[draw] = (
                (concordant + weights @ cumulative_negatives.take(up_to)) / 2
                if has_ties
                else concordant
            ) / pair_count
    return aucs
