"""Bayesian pooling of O:E ratios and c-statistics, with the priors of R's metamisc."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import log_ndtr, xlog1py, xlogy

from ivfkit.domain.estimate import Estimate
from ivfkit.evidence.meta.effects import Effects, PoolingScale, back_transform
from ivfkit.evidence.meta.numerics import find_integration_breaks, get_quadrature_rule
from ivfkit.evidence.meta.posterior import GridDensity, TauPrior, integrate_posterior
from ivfkit.stats.intervals import Floats


@dataclass(frozen=True)
class BayesianResult:
    """Posterior medians with equal-tailed 95% intervals, or highest-density ones in `*_hpd`.

    `prediction` is the true value in a new study. `tau` is on the pooling scale.
    """

    pooled: Estimate
    pooled_hpd: Estimate
    pooled_mean: float | None
    prediction: Estimate
    prediction_hpd: Estimate
    tau: Estimate
    method: str


def pool_bayesian(effects: Effects, tau_prior: TauPrior = "uniform") -> BayesianResult | None:
    """Return the posterior of `effects`: binomial likelihood for O:E ratios, otherwise normal.

    Returns `None` for fewer than two studies, or if the counts do not bound the posterior.
    """
    by_counts = effects.expected is not None
    if len(effects) < 2 or (by_counts and not _is_bounded(*_get_counts(effects))):
        return None
    likelihood = partial(
        _compute_count_log_likelihood if by_counts else _compute_normal_log_likelihood, effects
    )
    mu_variance = 100 if by_counts else 1000
    posterior = integrate_posterior(
        likelihood, effects.values, effects.variances, mu_sd=mu_variance**0.5, tau_prior=tau_prior
    )
    scale, mu = effects.scale, posterior.mu
    # The posterior mean of a ratio is dominated by the tail of the prior, so it is omitted.
    mean = (
        np.trapezoid(back_transform(mu.points, scale), mu.compute_cdf()) if scale != "log" else None
    )
    model = "binomial" if by_counts else "normal"
    prior = "uniform(0, 2)" if tau_prior == "uniform" else "half-t(scale 1.5, 3 df) up to 10"
    return BayesianResult(
        pooled=_compute_equal_tailed_interval(mu, scale),
        pooled_hpd=_compute_hpd_interval(mu, scale),
        pooled_mean=None if mean is None else float(mean),
        prediction=_compute_equal_tailed_interval(posterior.new_study, scale),
        prediction_hpd=_compute_hpd_interval(posterior.new_study, scale),
        tau=_compute_equal_tailed_interval(posterior.tau, "identity"),
        method=f"Bayesian random effects on the {scale} scale by quadrature: {model} likelihood, "
        f"mean ~ normal(0, variance {mu_variance}), τ ~ {prior}; posterior median with an "
        "equal-tailed credible interval",
    )


def _compute_equal_tailed_interval(density: GridDensity, scale: PoolingScale) -> Estimate:
    return Estimate(*back_transform(density.compute_quantiles([0.5, 0.025, 0.975]), scale).tolist())


def _compute_hpd_interval(density: GridDensity, scale: PoolingScale) -> Estimate:
    lower_tails = 0.025 * (1 - np.cos(np.linspace(0.003, np.pi - 0.003, 2000)))
    low, high = (
        back_transform(density.compute_quantiles(proportion), scale)
        for proportion in (lower_tails, lower_tails + 0.95)
    )
    best = (high - low).argmin()
    return Estimate(
        _compute_equal_tailed_interval(density, scale).estimate, float(low[best]), float(high[best])
    )


def _compute_normal_log_likelihood(effects: Effects, mu: Floats, tau: Floats) -> Floats:
    weights = 1 / (effects.variances + tau**2)
    total = weights.sum(axis=1, keepdims=True)
    mean = (weights @ effects.values)[:, None] / total
    deviance = (weights * (effects.values - mean) ** 2 - np.log(weights)).sum(axis=1, keepdims=True)
    return np.asarray(-(deviance + total * (mu - mean) ** 2) / 2)


def _get_counts(effects: Effects) -> tuple[Floats, Floats, Floats]:
    assert effects.events is not None
    assert effects.expected is not None
    assert effects.totals is not None
    # Poisson's likelihood, for an unknown N, is the binomial's limit.
    poisson_total = 1e9 * (effects.events + effects.expected)
    return (
        effects.events,
        effects.expected,
        np.where(np.isnan(effects.totals), poisson_total, effects.totals),
    )


def _is_bounded(observed: Floats, expected: Floats, totals: Floats) -> bool:
    """Return whether the counts exclude an O:E of 0 and the flat likelihood at p > E/(E + 1)."""
    cap = expected / (expected + 1)
    best = np.minimum(observed / totals, cap)
    at_best, at_cap = (xlogy(observed, p) + xlog1py(totals - observed, -p) for p in (best, cap))
    # Half of the prior lies on the flat part, and e^-7 of that stays outside the 95% interval.
    return bool(observed.any() and (at_best - at_cap).sum() > 7)


def _compute_count_log_likelihood(effects: Effects, mu: Floats, tau: Floats) -> Floats:
    result = np.zeros_like(mu)
    for study in zip(*_get_counts(effects), strict=True):
        result += _compute_study_log_likelihood(mu[..., None], tau[..., None], *study)
    return result


def _compute_study_log_likelihood(
    mu: Floats, tau: Floats, observed: float, expected: float, total: float
) -> Floats:
    """Return the log marginal likelihood of O ~ Binomial(N, p), with p ≤ E/(E + 1).

    The integral is over log(p) ~ N(`mu` + log(E/N), `tau`²).
    """
    prior = mu + np.log(expected / total)
    cap = -np.log1p(1 / expected)
    non_events, precision = total - observed, tau**-2

    def compute_log_density(x: Floats) -> Floats:
        log_likelihood = observed * x + non_events * np.log1p(-np.exp(x))
        return np.asarray(log_likelihood - precision / 2 * (x - prior) ** 2)

    def compute_slope(x: Floats) -> Floats:
        return np.asarray(observed - non_events * compute_odds(x) - precision * (x - prior))

    def compute_odds(x: Floats) -> Floats:
        p = np.exp(x)
        return np.asarray(p / (1 - p))

    proportion = (observed + 0.5) / (total + 1)
    information = (observed + 0.5) / (1 - proportion)
    mode = (information * np.log(proportion) + precision * prior) / (information + precision)
    mode = np.minimum(mode, cap)
    for _ in range(8):
        ratio = compute_odds(mode)
        curvature = precision + non_events * ratio * (1 + ratio)
        mode = np.minimum(mode + compute_slope(mode) / curvature, cap)
    breaks = find_integration_breaks(
        compute_log_density, compute_slope, mode, curvature**-0.5, drop=14, limit=cap
    )
    x, weights = get_quadrature_rule(breaks, 9)
    log_densities = compute_log_density(x)
    log_peak = log_densities.max(axis=-1, keepdims=True)
    area = (weights * np.exp(log_densities - log_peak)).sum(axis=-1, keepdims=True)
    below_cap = log_peak + np.log(np.maximum(area, 1e-300) / (tau * np.sqrt(2 * np.pi)))
    at_cap = observed * cap - non_events * np.log1p(expected) + log_ndtr((prior - cap) / tau)
    return np.asarray(np.logaddexp(below_cap, at_cap)[..., 0])
