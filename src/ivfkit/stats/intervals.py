"""95% confidence intervals, with variances that allow for clustering by patient."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ivfkit.domain.errors import InputError
from ivfkit.domain.estimate import Estimate

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Codes = NDArray[np.intp]

Z95 = 1.959963984540054


def check_scores(outcome: ArrayLike, score: ArrayLike) -> tuple[Flags, Floats]:
    """Return `outcome` as booleans and `score` as floats; neither may have missing values."""
    outcomes, scores = np.asarray(outcome), np.asarray(score, dtype=np.float64)
    if outcomes.ndim != 1 or outcomes.shape != scores.shape or not len(scores):
        raise InputError("outcome and score must be non-empty 1-D arrays of equal length.")
    if outcomes.dtype != bool and not ((outcomes == 0) | (outcomes == 1)).all():
        raise InputError("Every outcome must be 0 or 1. Leave out the rows where it is unknown.")
    if not np.isfinite(scores).all():
        raise InputError("Every score must be a finite number. Leave out the rows that have none.")
    return outcomes.astype(bool, copy=False), scores


def encode_labels(labels: ArrayLike, row_count: int) -> Codes:
    """Return `labels` as small non-negative integers, which need not be consecutive."""
    array = np.asarray(labels)
    if array.shape != (row_count,):
        raise InputError("Expected one patient or group label for each row.")
    if array.dtype.kind in "iu" and row_count and 0 <= array.min() <= array.max() < 4 * row_count:
        return array.astype(np.intp, copy=False)
    return np.unique(array.astype(str) if array.dtype == object else array, return_inverse=True)[1]


def encode_patients(patient: ArrayLike | None, row_count: int) -> Codes | None:
    """Return cluster codes, or `None` if `patient` is `None` or has no repeated value."""
    if patient is None:
        return None
    codes = encode_labels(patient, row_count)
    return codes if np.bincount(codes).max(initial=0) > 1 else None


def count_clusters(patient: Codes) -> int:
    return int(np.count_nonzero(np.bincount(patient)))


def compute_sum_variance(terms: Floats, patient: Codes | None) -> float:
    """Return the variance of the sum of the centred `terms`, clustered by `patient`."""
    count = len(terms)
    if patient is not None:
        terms, count = np.bincount(patient, terms).astype(float), count_clusters(patient)
    return float(terms @ terms) * count / (count - 1) if count > 1 else math.nan


def compute_wald_interval(
    value: float, variance: float, low: float = -math.inf, high: float = math.inf
) -> Estimate:
    """Return the 95% Wald interval clipped to `low` and `high`; no limits if `variance` is NaN."""
    if not math.isfinite(variance):
        return Estimate(float(value), None, None)
    margin = Z95 * math.sqrt(max(variance, 0))
    return Estimate(float(value), float(max(low, value - margin)), float(min(high, value + margin)))


def compute_log_wald_interval(value: float, variance_of_log: float) -> Estimate:
    """Return the 95% Wald interval of the ratio `value`, computed on the log scale."""
    if value <= 0 or not variance_of_log < 1e4:
        return Estimate(float(value), None, None)
    factor = math.exp(Z95 * math.sqrt(variance_of_log))
    return Estimate(float(value), float(value / factor), float(value * factor))


def compute_two_sided_p(z: float) -> float:
    return math.erfc(abs(z) / math.sqrt(2))


def estimate_proportion(successes: NDArray[Any], patient: Codes | None = None) -> Estimate | None:
    """Return the mean of `successes` with its Wilson interval, or `None` if it is empty.

    With `patient`, the sample size is divided by the design effect where that exceeds 1.
    """
    sample_size = float(len(successes))
    if not sample_size:
        return None
    value = float(np.mean(successes))
    if patient is not None:
        variance = compute_sum_variance((successes - value) / sample_size, patient)
        if math.isnan(variance):
            return Estimate(value, None, None)
        if value in (0, 1):  # the variance is 0, so assume perfect correlation
            sample_size = count_clusters(patient)
        elif variance > 0:
            sample_size = min(sample_size, value * (1 - value) / variance)
    return compute_wilson_interval(value, sample_size)


def compute_wilson_interval(proportion: float, sample_size: float) -> Estimate:
    """Return the 95% Wilson score interval of `proportion` for an effective `sample_size`."""
    shrinkage = Z95**2 / sample_size
    centre = (proportion + shrinkage / 2) / (1 + shrinkage)
    margin = math.sqrt(shrinkage * proportion * (1 - proportion) + shrinkage**2 / 4) / (
        1 + shrinkage
    )
    return Estimate(
        proportion,
        min(proportion, max(0.0, centre - margin)),
        max(proportion, min(1.0, centre + margin)),
    )


def select_clusters(patient: Codes | None, rows: NDArray[Any]) -> Codes | None:
    """Return the codes of `patient` at the mask or indices `rows`, or `None` without codes."""
    return None if patient is None else patient[rows]
