"""Calibration of predicted probabilities: in the large, by slope, by decile and as a curve."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ivfkit.domain.errors import InputError
from ivfkit.domain.estimate import Estimate
from ivfkit.stats.intervals import (
    Z95,
    Codes,
    Flags,
    Floats,
    check_scores,
    compute_log_wald_interval,
    compute_sum_variance,
    compute_wald_interval,
    encode_patients,
    estimate_proportion,
    select_clusters,
)
from ivfkit.stats.logistic import expit, fit_logistic_with_covariance, logit

_MIN_CURVE_EVENTS = 20  # in each class, for a curve with three coefficients


@dataclass(frozen=True)
class CalibrationGroup:
    rows: int
    events: int
    expected: float
    predicted: float
    observed: Estimate


@dataclass(frozen=True)
class Calibration:
    """Calibration statistics; `None` where undefined. Ideal: slope 1, intercept 0, O:E 1."""

    slope: Estimate | None
    """Below 1, the predictions are too extreme."""
    intercept: Estimate | None
    """With the slope held at 1. Below 0, the predictions are too high."""
    observed_expected: Estimate | None
    brier: Estimate
    scaled_brier: float | None
    """1 minus the ratio of the Brier score to that of predicting the event rate for every row."""
    log_loss: float | None
    expected_calibration_error: float
    events: int
    expected: float
    groups: tuple[CalibrationGroup, ...]
    """Deciles of the predicted probability; fewer than ten where predictions tie."""
    certain: int
    """The number of predictions of exactly 0 or 1, which the slope and intercept exclude."""
    certain_and_wrong: int


@dataclass(frozen=True)
class CalibrationPoint:
    predicted: float
    observed: Estimate


def check_probabilities(outcome: ArrayLike, probability: ArrayLike) -> tuple[Flags, Floats]:
    """Return the arrays of `check_scores`, with `probability` required to be in [0, 1]."""
    events, probabilities = check_scores(outcome, probability)
    if probabilities.min() < 0 or probabilities.max() > 1:
        raise InputError("Calibration needs probabilities, from 0 to 1.")
    return events, probabilities


def compute_calibration(
    outcome: ArrayLike, probability: ArrayLike, patient: ArrayLike | None = None
) -> Calibration:
    """Return the calibration of `probability`, which must not have been fitted on these rows.

    With `patient`, the intervals are cluster-robust.
    """
    events, probabilities = check_probabilities(outcome, probability)
    patients = encode_patients(patient, len(events))
    has_logit = (probabilities > 0) & (probabilities < 1)
    slope, intercept = _fit_slope_and_intercept(
        events[has_logit], logit(probabilities[has_logit]), select_clusters(patients, has_logit)
    )
    errors, rate = (events - probabilities) ** 2, float(events.mean())
    brier = float(errors.mean())
    likelihoods = np.where(events, probabilities, 1 - probabilities)
    groups = _group_by_decile(events, probabilities, patients)
    return Calibration(
        slope=slope,
        intercept=intercept,
        observed_expected=compute_oe_ratio(events, probabilities, patients),
        brier=compute_wald_interval(
            brier, compute_sum_variance((errors - brier) / len(errors), patients), 0, 1
        ),
        scaled_brier=1 - brier / (rate * (1 - rate)) if 0 < rate < 1 else None,
        log_loss=float(-np.log(likelihoods).mean()) if likelihoods.all() else None,
        expected_calibration_error=sum(abs(g.events - g.expected) for g in groups) / len(events),
        events=int(events.sum()),
        expected=float(probabilities.sum()),
        groups=groups,
        certain=int((~has_logit).sum()),
        certain_and_wrong=int((likelihoods == 0).sum()),
    )


def compute_oe_ratio(
    outcome: ArrayLike, probability: ArrayLike, patient: ArrayLike | None = None
) -> Estimate | None:
    """Return the event count divided by the sum of `probability`; below 1 is overprediction."""
    events, probabilities = check_probabilities(outcome, probability)
    patients = encode_patients(patient, len(events))
    event_count, expected = int(events.sum()), float(probabilities.sum())
    if not expected:
        return None
    if event_count in (0, len(events)):
        return Estimate(event_count / expected, None, None)
    if patients is None:
        return compute_log_wald_interval(
            event_count / expected, (1 - event_count / len(events)) / event_count
        )
    return compute_log_wald_interval(
        event_count / expected,
        compute_sum_variance((events - events.mean()) / event_count, patients),
    )


def compute_calibration_curve(
    outcome: ArrayLike, probability: ArrayLike, patient: ArrayLike | None = None
) -> tuple[CalibrationPoint, ...]:
    """Return observed against predicted probability, by a restricted cubic spline of the logit.

    The curve spans the central 98% of `probability`. It is empty if either class has fewer than 20
    rows or the spline cannot be fitted.
    """
    events, probabilities = check_probabilities(outcome, probability)
    has_logit = (probabilities > 0) & (probabilities < 1)
    patients = select_clusters(encode_patients(patient, len(events)), has_logit)
    events, logits = events[has_logit], logit(probabilities[has_logit])
    minority_count = min(events.sum(), (~events).sum())
    if minority_count < _MIN_CURVE_EVENTS:
        return ()
    knot_quantiles = [0.05, 0.35, 0.65, 0.95] if minority_count >= 100 else [0.1, 0.5, 0.9]
    first, *knots, last = np.quantile(logits, [0.01, *knot_quantiles, 0.99])
    if len(set(knots)) < len(knots):
        return ()
    fit = fit_logistic_with_covariance(_build_spline_basis(logits, knots).T, events, patients)
    if fit is None or not np.isfinite(fit.covariance).all():
        return ()
    start, stop = expit(np.array([first, last])).clip(1e-9, 1 - 1e-9).tolist()
    predicted = np.linspace(start, stop, 50)
    terms = _build_spline_basis(logit(predicted), knots)
    centre = fit.coefficients @ terms
    margin = Z95 * np.sqrt(np.einsum("ik,ij,jk->k", terms, fit.covariance, terms).clip(0))
    curves = (
        expit(centre).tolist(),
        expit(centre - margin).tolist(),
        expit(centre + margin).tolist(),
    )
    return tuple(
        CalibrationPoint(x, Estimate(*y)) for x, *y in zip(predicted.tolist(), *curves, strict=True)
    )


def _build_spline_basis(values: Floats, knots: Sequence[float]) -> Floats:
    """Return the restricted cubic spline basis (term, row), with `knots` rescaled to [0, 1]."""
    span = knots[-1] - knots[0]
    x, (*inner, penultimate, end) = (values - knots[0]) / span, (np.array(knots) - knots[0]) / span

    def compute_truncated_cube(knot: float) -> Floats:
        excess = np.maximum(x - knot, 0)
        return np.asarray(excess * excess * excess)

    a, b = compute_truncated_cube(penultimate), compute_truncated_cube(end)
    nonlinear_terms = [
        compute_truncated_cube(k) - (a * (end - k) - b * (penultimate - k)) / (end - penultimate)
        for k in inner
    ]
    return np.array([np.ones_like(x), x, *nonlinear_terms])


def _fit_slope_and_intercept(
    events: Flags, logits: Floats, patient: Codes | None
) -> tuple[Estimate | None, Estimate | None]:
    if events.all() or not events.any():
        return None, None
    ones = np.ones_like(logits)
    intercept_fit = fit_logistic_with_covariance(ones[:, None], events, patient, offset=logits)
    intercept = (
        compute_wald_interval(intercept_fit.coefficients[0], intercept_fit.covariance[0, 0])
        if intercept_fit
        else None
    )
    positive_logits, negative_logits = logits[events], logits[~events]
    if (
        positive_logits.min() >= negative_logits.max()
        or positive_logits.max() <= negative_logits.min()
    ):  # separation: the slope is infinite
        return None, intercept
    logit_sd = math.sqrt(logits.var())
    slope_fit = fit_logistic_with_covariance(
        np.array([ones, (logits - logits.mean()) / logit_sd]).T, events, patient
    )
    if slope_fit is None:
        return None, intercept
    return compute_wald_interval(
        slope_fit.coefficients[1] / logit_sd, slope_fit.covariance[1, 1] / logit_sd**2
    ), intercept


def _group_by_decile(
    events: Flags, probabilities: Floats, patient: Codes | None
) -> tuple[CalibrationGroup, ...]:
    edges = np.unique(np.quantile(probabilities, np.arange(1, 10) / 10))
    deciles = np.searchsorted(edges, probabilities)
    groups = []
    for decile in range(len(edges) + 1):
        rows = np.flatnonzero(deciles == decile)
        if observed := estimate_proportion(events[rows], select_clusters(patient, rows)):
            expected = float(probabilities[rows].sum())
            event_count = int(events[rows].sum())
            groups.append(
                CalibrationGroup(len(rows), event_count, expected, expected / len(rows), observed)
            )
    return tuple(groups)
