"""Pooling of one measure, with heterogeneity statistics and the test between subgroups."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import chdtrc, stdtrit

from ivfkit.domain.estimate import Estimate
from ivfkit.evidence.meta.effects import Effects, build_symmetric_interval, compute_exact_intervals
from ivfkit.evidence.meta.glmm import compute_likelihood_ratio_q, fit_binomial_glmm
from ivfkit.evidence.meta.random_effects import (
    RandomEffectsFit,
    compute_cochran_q,
    compute_tau2_limits,
    compute_typical_variance,
    fit_inverse_variance,
)
from ivfkit.stats.intervals import Z95

PoolingMethod = Literal["glmm", "dl", "reml", "ml", "fixed"]
IntervalMethod = Literal["wald", "knapp-hartung", "wider"]

_METHODS = {
    "glmm": "Random effects, binomial GLMM by maximum likelihood",
    "dl": "Random effects, DerSimonian-Laird",
    "reml": "Random effects, REML",
    "ml": "Random effects, maximum likelihood",
    "fixed": "Common effect, inverse variance",
}
_INTERVALS = {
    "wald": "Wald interval",
    "knapp-hartung": "Knapp-Hartung interval",
    "wider": "the wider of the Wald and Knapp-Hartung intervals",
}


@dataclass(frozen=True)
class ChiSquare:
    q: float
    df: int
    p: float


@dataclass(frozen=True)
class Heterogeneity:
    """Between-study heterogeneity. `tau2` is on the pooling scale, with Q-profile limits.

    `i2` is tau² / (tau² + typical variance) and `i2_from_q` is (Q - df)/Q, both in [0, 1]. A
    common-effect model has no `tau2`, and only the GLMM has `likelihood_ratio`.
    """

    tau2: Estimate | None
    i2: float
    i2_from_q: float
    cochran: ChiSquare
    likelihood_ratio: ChiSquare | None


@dataclass(frozen=True)
class PooledEffect:
    """A pooled estimate. Undefined fields are `None`; `note` explains a missing or fallback fit.

    `prediction` is the interval for a new study and requires three studies. `mu` and its Wald `se`
    are on the pooling scale.
    """

    studies: int
    estimate: Estimate | None
    prediction: Estimate | None = None
    heterogeneity: Heterogeneity | None = None
    mu: float | None = None
    se: float | None = None
    note: str | None = None


def describe_method(effects: Effects, method: PoolingMethod, interval: IntervalMethod) -> str:
    """Return a sentence that names `method`, the pooling scale and `interval`."""
    limits = _INTERVALS[interval if method not in ("glmm", "fixed") else "wald"]
    return f"{_METHODS[method]}, on the {effects.scale} scale; {limits}"


def pool_effects(
    effects: Effects, method: PoolingMethod = "reml", interval: IntervalMethod = "wald"
) -> PooledEffect:
    """Return `effects` pooled by `method`; `"glmm"` requires proportions.

    `"glmm"` and `"fixed"` always use Wald intervals. The Knapp-Hartung interval can have almost no
    width when studies agree by chance, so `"wider"` uses it only where it is wider than Wald's.
    """
    study_count = len(effects)
    if study_count == 0:
        return PooledEffect(0, None, note="no study gives it")
    counts = effects.get_proportion_counts() if method == "glmm" else None
    if method != "glmm":
        fit = fit_inverse_variance(effects.values, effects.variances, method)
    elif counts is None:
        raise ValueError("method 'glmm' requires effects with event counts and totals")
    elif glmm_fit := fit_binomial_glmm(*counts):
        fit = glmm_fit
    else:
        return _pool_boundary_proportions(*counts)
    if study_count == 1:
        return PooledEffect(
            1, build_symmetric_interval(fit.mu, Z95 * fit.se, effects.scale), mu=fit.mu, se=fit.se
        )

    se, margin, note = fit.se, Z95 * fit.se, None
    if interval != "wald" and method not in ("glmm", "fixed"):
        dispersion = compute_cochran_q(effects.values, effects.variances, fit.tau2) / (
            study_count - 1
        )
        adjusted_se = fit.se * dispersion**0.5
        t_margin = stdtrit(study_count - 1, 0.975) * adjusted_se
        if t_margin > margin or (interval == "knapp-hartung" and dispersion > 1e-12):
            se, margin = adjusted_se, t_margin
        elif interval == "knapp-hartung":
            note = "the studies are identical, so the interval is Wald's, not Knapp-Hartung's"
    prediction = None
    if study_count > 2 and method != "fixed":
        t_margin = max(stdtrit(study_count - 2, 0.975) * (fit.tau2 + se**2) ** 0.5, margin)
        prediction = build_symmetric_interval(fit.mu, t_margin, effects.scale)
    estimate = build_symmetric_interval(fit.mu, margin, effects.scale)
    heterogeneity = _compute_heterogeneity(effects, fit, method)
    return PooledEffect(study_count, estimate, prediction, heterogeneity, fit.mu, fit.se, note)


def compare_subgroups(groups: Sequence[PooledEffect]) -> ChiSquare | None:
    """Return the Wald test of equal means in `groups`, each with its own tau², if it is defined."""
    fits = [(group.mu, group.se) for group in groups if group.studies]
    if len(fits) < 2 or any(mu is None for mu, _ in fits):
        return None
    means, errors = np.array(fits).T
    return _build_chi_square(compute_cochran_q(means, errors**2), len(fits) - 1)


def _pool_boundary_proportions(events: np.ndarray, totals: np.ndarray) -> PooledEffect:
    if 0 < events.sum() < totals.sum():
        note = "some studies are at 0% and all the others at 100%, which has no pooled value"
        return PooledEffect(len(events), None, note=note)
    [summed] = compute_exact_intervals(events.sum(keepdims=True), totals.sum(keepdims=True))
    note = f"every study is at {summed.estimate:.0%}, so the interval is the exact one of the sums"
    return PooledEffect(len(events), summed, note=note)


def _compute_heterogeneity(
    effects: Effects, fit: RandomEffectsFit, method: PoolingMethod
) -> Heterogeneity:
    df, q = len(effects) - 1, compute_cochran_q(effects.values, effects.variances)
    from_q = 1 - df / max(q, df)
    if method == "fixed":
        return Heterogeneity(None, from_q, from_q, _build_chi_square(q, df), None)
    i2 = fit.tau2 / (fit.tau2 + compute_typical_variance(effects.variances))
    if method == "glmm" and (counts := effects.get_proportion_counts()):
        ratio = _build_chi_square(compute_likelihood_ratio_q(*counts), df)
        return Heterogeneity(
            Estimate(fit.tau2, None, None), i2, from_q, _build_chi_square(q, df), ratio
        )
    tau2 = Estimate(fit.tau2, *compute_tau2_limits(effects.values, effects.variances))
    return Heterogeneity(tau2, i2, from_q, _build_chi_square(q, df), None)


def _build_chi_square(q: float, df: int) -> ChiSquare:
    return ChiSquare(q, df, float(chdtrc(df, q)))
