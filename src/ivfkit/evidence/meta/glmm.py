"""The binomial-normal generalized linear mixed model for pooling proportions."""

import numpy as np
from scipy.special import expit, logit, xlogy

from ivfkit.evidence.meta.numerics import (
    Indices,
    find_integration_breaks,
    get_quadrature_rule,
    minimize_batch,
)
from ivfkit.evidence.meta.random_effects import RandomEffectsFit
from ivfkit.stats.intervals import Floats


def fit_binomial_glmm(events: Floats, totals: Floats) -> RandomEffectsFit | None:
    """Return the maximum likelihood fit on the logit scale, without continuity correction.

    Returns `None` if every study is at 0% or 100%, because the likelihood then has no maximum.
    """
    if not ((events > 0) & (events < totals)).any():
        return None
    proportion = events.sum() / totals.sum()
    common_fit = RandomEffectsFit(
        float(logit(proportion)), float((totals.sum() * proportion * (1 - proportion)) ** -0.5), 0.0
    )
    if len(events) == 1:
        return common_fit
    logits = np.log((events + 0.5) / (totals - events + 0.5))

    def evaluate_objective(points: Floats, _: Indices) -> tuple[Floats, Floats]:
        return _compute_cost(points, events[:, None], totals[:, None], logits[:, None])

    start = np.array([[logits.mean(), logits.std() + 0.01]])
    [(mu, tau)], [cost], [hessian] = minimize_batch(evaluate_objective, start)
    if cost > _compute_deviance(events, totals, proportion) / 2 - 1e-8:
        return common_fit
    return RandomEffectsFit(float(mu), float(np.linalg.inv(hessian)[0, 0] ** 0.5), float(tau**2))


def compute_likelihood_ratio_q(events: Floats, totals: Floats) -> float:
    """Return the likelihood-ratio statistic for a common proportion; no correction is needed."""
    return max(_compute_deviance(events, totals, events.sum() / totals.sum()), 0.0)


def _compute_deviance(events: Floats, totals: Floats, proportion: float) -> float:
    common = xlogy(events, proportion) + xlogy(totals - events, 1 - proportion)
    return float(2 * (_compute_saturated_log_likelihood(events, totals) - common).sum())


def _compute_saturated_log_likelihood(events: Floats, totals: Floats) -> Floats:
    return np.asarray(xlogy(events, events / totals) + xlogy(totals - events, 1 - events / totals))


def _compute_cost(
    points: Floats, events: Floats, totals: Floats, logits: Floats
) -> tuple[Floats, Floats]:
    """Return half the deviance at `points` (mu, tau) and its gradient; logit = mu + tau·z."""
    mu, tau = points[..., 0, None, None], points[..., 1, None, None]
    saturated = _compute_saturated_log_likelihood(events, totals)

    def count_minority(theta: Floats) -> Floats:
        """Return the count of the less probable outcome, which avoids cancellation near 100%."""
        return np.where(np.signbit(theta), events, totals - events)

    def compute_log_density(z: Floats) -> Floats:
        theta = mu + tau * z
        magnitude = np.abs(theta)
        loss = count_minority(theta) * magnitude + totals * np.log1p(np.exp(-magnitude))
        return np.asarray(-loss - saturated - z * z / 2)

    def compute_residuals(z: Floats) -> Floats:
        theta = mu + tau * z
        return np.asarray(
            np.copysign(1, theta) * (totals * expit(-np.abs(theta)) - count_minority(theta))
        )

    information = (events + 0.5) * (totals - events + 0.5) / (totals + 1)
    mode = tau * information * (logits - mu) / (1 + tau**2 * information)
    for _ in range(50):
        p = expit(mu + tau * mode)
        curvature = 1 + tau**2 * totals * p * (1 - p)
        step = (tau * (events - totals * p) - mode) / curvature
        # Limiting the step to one logit prevents oscillation.
        mode = mode + step / np.maximum(np.abs(tau * step), 1)
        if (step * step * curvature).max() < 1e-3:
            break
    breaks = find_integration_breaks(
        compute_log_density,
        lambda z: tau * compute_residuals(z) - z,
        mode,
        curvature**-0.5,
        drop=30,
    )
    z, weights = get_quadrature_rule(breaks, 28)
    log_peak = compute_log_density(mode)
    mass = weights * np.exp(compute_log_density(z) - log_peak)
    total = mass.sum(axis=-1, keepdims=True)
    # Integration by parts gives the same means from z alone. That form divides by tau, but for a
    # large study it avoids the difference of two large numbers.
    by_parts = curvature > 2
    divisor = np.where(by_parts, tau, 1)
    residuals = compute_residuals(z)
    gradients = np.where(by_parts, [z / divisor, (z * z - 1) / divisor], [residuals, residuals * z])
    value = (log_peak + np.log(total / np.sqrt(2 * np.pi))).sum(axis=(-2, -1))
    return -value, -np.moveaxis((mass / total * gradients).sum(axis=(-2, -1)), 0, -1)
