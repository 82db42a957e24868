"""AUCs and concordance. A higher score always means a more probable event."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ivfkit.domain.errors import InputError
from ivfkit.domain.estimate import Estimate
from ivfkit.stats.intervals import (
    Codes,
    Flags,
    Floats,
    check_scores,
    compute_sum_variance,
    compute_two_sided_p,
    compute_wald_interval,
    compute_wilson_interval,
    count_clusters,
    encode_labels,
    encode_patients,
)


@dataclass(frozen=True)
class AucDifference:
    """Two AUCs and `first` minus `second`. `p` is `None` if the variance is 0 or undefined."""

    first: Estimate
    second: Estimate
    difference: Estimate
    p: float | None


@dataclass(frozen=True)
class Concordance:
    """The proportion of `pairs`, from `groups` strata, in which the event has the higher score."""

    concordance: Estimate
    pairs: int
    groups: int


def compute_auc(outcome: ArrayLike, score: ArrayLike, patient: ArrayLike | None = None) -> Estimate:
    """Return the area under the ROC curve of `score` for `outcome`; a tie counts 0.5.

    The interval is DeLong's, or Obuchowski's clustered extension with `patient`. It is valid only
    if `score` was not fitted on these rows. Raises `InputError` unless both classes occur.
    """
    events, scores = check_scores(outcome, score)
    auc, terms = _compute_placements(events, scores)
    return compute_wald_interval(
        auc, _compute_auc_variance(terms, events, encode_patients(patient, len(events))), 0, 1
    )


def compare_auc(
    outcome: ArrayLike, first: ArrayLike, second: ArrayLike, patient: ArrayLike | None = None
) -> AucDifference:
    """Return DeLong's paired comparison of the scores `first` and `second` on the same rows."""
    events, scores = check_scores(outcome, first)
    patients = encode_patients(patient, len(events))
    (a, a_terms), (b, b_terms) = (
        _compute_placements(events, scores),
        _compute_placements(*check_scores(events, second)),
    )
    variance = _compute_auc_variance(a_terms - b_terms, events, patients)
    return AucDifference(
        compute_wald_interval(a, _compute_auc_variance(a_terms, events, patients), 0, 1),
        compute_wald_interval(b, _compute_auc_variance(b_terms, events, patients), 0, 1),
        compute_wald_interval(a - b, variance, -1, 1),
        compute_two_sided_p((a - b) / math.sqrt(variance)) if variance > 1e-20 else None,
    )


def compare_group_aucs(
    outcome: ArrayLike, score: ArrayLike, in_first: ArrayLike, patient: ArrayLike | None = None
) -> AucDifference:
    """Return DeLong's unpaired comparison of the rows `in_first` with the rest, by Welch's t.

    A patient may have rows in both groups.
    """
    from scipy.special import stdtr, stdtrit

    events, scores = check_scores(outcome, score)
    is_member, patients = np.asarray(in_first, dtype=bool), encode_patients(patient, len(events))
    aucs, variances, sizes, sums = [], [], [], []
    for rows in (is_member, ~is_member):
        auc, terms = _compute_placements(events[rows], scores[rows])
        group_patients = None if patients is None else patients[rows]
        aucs.append(auc)
        variances.append(_compute_auc_variance(terms, events[rows], group_patients))
        sizes.append(len(terms) if group_patients is None else count_clusters(group_patients))
        if patients is not None and group_patients is not None:
            sums.append(np.bincount(group_patients, terms, patients.max() + 1))
    variance = sum(variances) - (2 * float(sums[0] @ sums[1]) if sums else 0)
    first, second = (
        compute_wald_interval(a, v, 0, 1) for a, v in zip(aucs, variances, strict=True)
    )
    difference = aucs[0] - aucs[1]
    if not variance > 1e-20:
        return AucDifference(first, second, Estimate(difference, None, None), None)
    df = sum(variances) ** 2 / sum(v**2 / (n - 1) for v, n in zip(variances, sizes, strict=True))
    margin = float(stdtrit(df, 0.975)) * math.sqrt(variance)
    p = 2 * float(stdtr(df, -abs(difference) / math.sqrt(variance)))
    return AucDifference(
        first,
        second,
        Estimate(difference, max(-1, difference - margin), min(1, difference + margin)),
        p,
    )


def compute_stratified_auc(
    outcome: ArrayLike, score: ArrayLike, strata: ArrayLike, patient: ArrayLike | None = None
) -> Concordance | None:
    """Return the AUC over pairs within `strata`, or `None` if no stratum has both classes.

    The variance assumes a few large strata, such as age bands.
    """
    events, scores = check_scores(outcome, score)
    codes = encode_labels(strata, len(events))
    concordant, pairs = _count_pairs(events, scores, codes)
    if not (total := pairs[events].sum()):
        return None
    value = concordant[events].sum() / total
    terms = (concordant - value * pairs) / total
    variance = compute_sum_variance(terms, encode_patients(patient, len(events)))
    if min(np.count_nonzero(pairs[events]), np.count_nonzero(pairs[~events])) < 2:
        variance = math.nan
    return Concordance(
        compute_wald_interval(value, variance, 0, 1), int(total), _count_groups(codes, pairs)
    )


def compute_cohort_concordance(
    outcome: ArrayLike, score: ArrayLike, cohort: ArrayLike, patient: ArrayLike | None = None
) -> Concordance | None:
    """Return the concordance of pairs within `cohort`, or `None` if none has both classes.

    The Wilson interval uses the effective number of independent pairs.
    """
    events, scores = check_scores(outcome, score)
    codes = encode_labels(cohort, len(events))
    concordant, pairs = _count_pairs(events, scores, codes)
    is_comparable = events & (pairs > 0)
    if not is_comparable.any():
        return None
    clusters = (codes if patient is None else encode_labels(patient, len(events)))[is_comparable]
    total = float(pairs[is_comparable].sum())
    value = float(concordant[is_comparable].sum()) / total
    variance = compute_sum_variance((concordant - value * pairs)[is_comparable] / total, clusters)
    if math.isnan(variance):
        estimate = Estimate(value, None, None)
    elif variance < 1e-20:
        estimate = compute_wilson_interval(value, count_clusters(clusters))
    else:
        estimate = compute_wilson_interval(value, min(total, value * (1 - value) / variance))
    return Concordance(estimate, int(total), _count_groups(codes, pairs))


def _count_groups(codes: Codes, pairs: Floats) -> int:
    return int(np.count_nonzero(np.bincount(codes, pairs)))


def require_both_classes(events: Flags) -> None:
    if events.all() or not events.any():
        raise InputError(
            f"The AUC is undefined: all {len(events):,} outcomes are "
            f"{'yes' if events.any() else 'no'}. Both are needed."
        )


def _compute_placements(events: Flags, scores: Floats) -> tuple[float, Floats]:
    """Return the AUC and each row's centred contribution to it."""
    require_both_classes(events)
    concordant, pairs = _count_pairs(events, scores, None)
    total = pairs[events].sum()
    auc = float(concordant[events].sum() / total)
    return auc, (concordant - auc * pairs) / total


def _count_pairs(events: Flags, scores: Floats, strata: Codes | None) -> tuple[Floats, Floats]:
    """Return each row's numbers of concordant pairs and of all pairs with the other class."""
    if (scores[1:] >= scores[:-1]).all():
        ranks = np.concatenate([[0], np.cumsum(scores[1:] != scores[:-1])])
    else:
        ranks = np.unique(scores, return_inverse=True)[1]
    rank_strata = np.zeros(ranks.max() + 1, np.intp)
    if strata is not None:
        keys, ranks = np.unique(strata * len(rank_strata) + ranks, return_inverse=True)
        rank_strata = keys // len(rank_strata)
    positives = np.bincount(ranks, events).astype(np.float64)
    negatives = np.bincount(ranks) - positives
    stratum_positives, stratum_negatives = (
        np.bincount(rank_strata, positives),
        np.bincount(rank_strata, negatives),
    )
    negatives_below = (
        np.cumsum(negatives)
        - negatives / 2
        - (np.cumsum(stratum_negatives) - stratum_negatives)[rank_strata]
    )
    positives_above = (
        np.cumsum(stratum_positives)[rank_strata] - np.cumsum(positives) + positives / 2
    )
    concordant = np.where(events, negatives_below[ranks], positives_above[ranks])
    return concordant, np.where(
        events, stratum_negatives[rank_strata][ranks], stratum_positives[rank_strata][ranks]
    ).astype(np.float64)


def _compute_auc_variance(terms: Floats, events: Flags, patient: Codes | None) -> float:
    """Return Obuchowski's variance, which equals DeLong's when `patient` is `None`."""
    class_rows = np.flatnonzero(events), np.flatnonzero(~events)
    if patient is None:
        return sum(compute_sum_variance(terms[rows], None) for rows in class_rows)
    size = int(patient.max()) + 1
    positives, negatives = (np.bincount(patient[rows], terms[rows], size) for rows in class_rows)
    counts = [*(count_clusters(patient[rows]) for rows in class_rows), count_clusters(patient)]
    if min(counts) < 2:
        return math.nan
    parts = (positives @ positives, negatives @ negatives, 2 * positives @ negatives)
    return float(sum(part * n / (n - 1) for part, n in zip(parts, counts, strict=True)))
