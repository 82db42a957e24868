"""Chance-corrected agreement: Cohen's kappa for two raters and Fleiss' kappa for more."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from ivfkit.domain.estimate import Estimate
from ivfkit.stats.intervals import Floats, compute_two_sided_p, compute_wald_interval

KappaWeights = Literal["none", "linear", "quadratic"]

_BANDS = ((1, "absolute"), (0.8, "excellent"), (0.6, "good"), (0.4, "moderate"), (0.2, "poor"))


@dataclass(frozen=True)
class FleissResult:
    """Fleiss' kappa. `null_se` assumes that kappa is 0, so it is used for `p` only.

    Both are `None` unless every subject has the same number of ratings.
    """

    kappa: Estimate | None
    observed: float
    null_se: float | None
    p: float | None


def classify_kappa(kappa: Estimate | None) -> str:
    """Return the verbal band of `kappa` that the blastocyst-grading literature uses."""
    if kappa is None:
        return "undefined"
    value = round(kappa.estimate, 9)
    return next(
        (label for minimum, label in _BANDS if value >= minimum),
        "very poor" if value > 0 else "none",
    )


def compute_cohen_kappa(
    table: ArrayLike, weights: KappaWeights = "none", positions: ArrayLike | None = None
) -> Estimate | None:
    """Return kappa of the square contingency `table`, or `None` if expected agreement is 1.

    `weights` apply to the distances between the categories' `positions` (default 0, 1, 2, ...). The
    interval uses the non-null variance of Fleiss, Cohen and Everitt.
    """
    counts = np.asarray(table, dtype=np.float64)
    subject_count = counts.sum()
    if not subject_count:
        return None
    coordinates = (
        np.arange(len(counts)) if positions is None else np.asarray(positions, dtype=float)
    )
    distances = np.abs(coordinates[:, None] - coordinates) / (np.ptp(coordinates) or 1)
    agreement_weights = (
        1 - {"none": distances > 0, "linear": distances, "quadratic": distances**2}[weights]
    )
    proportions = counts / subject_count
    first, second = proportions.sum(1), proportions.sum(0)
    observed, expected = (agreement_weights * proportions).sum(), first @ agreement_weights @ second
    if expected > 1 - 1e-14:
        return None
    kappa = (observed - expected) / (1 - expected)
    if subject_count < 2:
        return Estimate(float(kappa), None, None)
    terms = agreement_weights - (
        (agreement_weights @ second)[:, None] + first @ agreement_weights
    ) * (1 - kappa)
    dispersion = (proportions * (terms - (proportions * terms).sum()) ** 2).sum()
    return compute_wald_interval(kappa, dispersion / (subject_count * (1 - expected) ** 2), -1, 1)


def compute_fleiss_kappa(rating_counts: ArrayLike) -> FleissResult:
    """Return kappa of `rating_counts` (subject, category), with Gwet's linearized variance.

    Row sums may differ, and at least one must be 2 or more. A subject with one rating contributes
    only to the expected agreement.
    """
    counts = np.asarray(rating_counts, dtype=np.float64)
    rater_counts = counts.sum(1)
    counts, rater_counts = counts[rater_counts > 0], rater_counts[rater_counts > 0]
    paired, proportions = rater_counts > 1, counts / rater_counts[:, None]
    subject_agreement = (counts * (counts - 1)).sum(1) / np.maximum(
        rater_counts * (rater_counts - 1), 1
    )
    marginals = proportions.mean(0)
    observed, expected = float(subject_agreement[paired].mean()), float(marginals @ marginals)
    if np.count_nonzero(marginals) < 2:
        return FleissResult(None, observed, None, None)
    kappa = (observed - expected) / (1 - expected)
    deviations = paired * (subject_agreement - observed) / paired.mean()
    terms = (deviations - 2 * (1 - kappa) * (proportions @ marginals - expected)) / (1 - expected)
    subject_count = len(counts)
    variance = (
        terms @ terms / (subject_count * (subject_count - 1)) if paired.sum() > 1 else math.nan
    )
    estimate = compute_wald_interval(kappa, variance, min(-1, kappa), 1)
    if np.ptp(rater_counts):
        return FleissResult(estimate, observed, None, None)
    null_se = _compute_null_se(marginals, subject_count * rater_counts[0] * (rater_counts[0] - 1))
    return FleissResult(estimate, observed, null_se, compute_two_sided_p(kappa / null_se))


def _compute_null_se(marginals: Floats, ordered_pairs: float) -> float:
    dispersion = marginals * (1 - marginals)
    skew = (dispersion * (1 - 2 * marginals)).sum()
    return float(math.sqrt(2 * (dispersion.sum() ** 2 - skew) / ordered_pairs) / dispersion.sum())
