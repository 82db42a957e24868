"""Inverse-variance pooling of normally distributed effects."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.optimize import brentq
from scipy.special import chdtri

from ivfkit.stats.intervals import Floats

Tau2Estimator = Literal["fixed", "dl", "reml", "ml"]


@dataclass(frozen=True)
class RandomEffectsFit:
    """The mean effect, its Wald standard error, and the variance between studies."""

    mu: float
    se: float
    tau2: float


def fit_inverse_variance(
    effects: Floats, variances: Floats, estimator: Tau2Estimator
) -> RandomEffectsFit:
    """Return the pooled fit, with tau² fixed at 0 or estimated by `estimator`."""
    excess = compute_cochran_q(effects, variances) - (len(effects) - 1)
    if estimator == "fixed" or len(effects) == 1:
        tau2 = 0.0
    elif estimator == "dl":
        tau2 = max(excess, 0) * compute_typical_variance(variances) / (len(effects) - 1)
    else:
        tau2 = _maximize_tau2_likelihood(effects, variances, restricted=estimator == "reml")
    weights = 1 / (variances + tau2)
    return RandomEffectsFit(
        float(weights @ effects / weights.sum()), float(weights.sum() ** -0.5), tau2
    )


def compute_cochran_q(effects: Floats, variances: Floats, tau2: float = 0) -> float:
    """Return the weighted sum of squares of `effects` about their weighted mean, given `tau2`."""
    weights = 1 / (variances + tau2)
    return float(weights @ (effects - weights @ effects / weights.sum()) ** 2)


def compute_typical_variance(variances: Floats) -> float:
    """Return the typical within-study variance v in I² = tau² / (tau² + v)."""
    weights = 1 / variances
    return float((len(weights) - 1) / (weights.sum() - weights @ weights / weights.sum()))


def compute_tau2_limits(effects: Floats, variances: Floats) -> tuple[float, float]:
    """Return the 95% Q-profile interval of tau²."""

    def find_limit(tail: float) -> float:
        target = chdtri(len(effects) - 1, tail)
        if compute_cochran_q(effects, variances) <= target:
            return 0.0
        upper_bound = 2 * len(effects) * effects.var() / target
        return float(
            brentq(
                lambda tau2: compute_cochran_q(effects, variances, tau2) - target, 0, upper_bound
            )
        )

    return find_limit(0.025), find_limit(0.975)


def _maximize_tau2_likelihood(effects: Floats, variances: Floats, *, restricted: bool) -> float:
    """Return the tau² at the highest of the (restricted) likelihood's local maxima."""

    def compute_terms(tau2: Floats | float) -> tuple[Floats, Floats, Floats]:
        weights = 1 / np.add.outer(tau2, variances)
        total = weights.sum(axis=-1)
        return weights, total, (effects - (weights @ effects / total)[..., None]) ** 2

    def compute_score(tau2: Floats | float) -> Floats:
        weights, total, squares = compute_terms(tau2)
        reml_term = restricted / total[..., None]
        return np.asarray((weights**2 * (squares + reml_term)).sum(axis=-1) - total)

    smallest = variances.min() / 4
    largest = 2 * np.ptp(effects) ** 2 + 2 * variances.max()
    grid = smallest * np.expm1(np.log1p(largest / smallest) / 47 * np.arange(48))
    is_increasing = compute_score(grid) > 0
    sign_changes = np.flatnonzero(is_increasing[:-1] & ~is_increasing[1:])
    maxima = np.array([0.0] + [brentq(compute_score, grid[i], grid[i + 1]) for i in sign_changes])
    weights, total, squares = compute_terms(maxima)
    deviance = (weights * squares - np.log(weights)).sum(axis=-1) + restricted * np.log(total)
    return float(maxima[deviance.argmin()])
