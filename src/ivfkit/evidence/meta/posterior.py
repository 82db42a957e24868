"""The posterior of a random-effects model, by quadrature over its mean mu and SD tau.

The method is deterministic. Grids are uniform in asinh(x): dense at the mode, with long tails.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ivfkit.evidence.meta.numerics import get_quadrature_rule
from ivfkit.stats.intervals import Floats

TauPrior = Literal["uniform", "half-t"]
# The log-likelihood at means (tau, mu) and a column of taus.
LogLikelihood = Callable[[Floats, Floats], Floats]

_MIN_MASS = 1e-8
_UPSAMPLING = 16


@dataclass(frozen=True)
class GridDensity:
    """An unnormalized density, given by its `heights` at increasing `points`."""

    points: Floats
    heights: Floats

    def compute_cdf(self) -> Floats:
        areas = np.diff(self.points) * (self.heights[1:] + self.heights[:-1])
        return np.concatenate([[0], areas.cumsum() / areas.sum()])

    def compute_quantiles(self, probabilities: Floats | list[float]) -> Floats:
        return np.asarray(np.interp(probabilities, self.compute_cdf(), self.points))


@dataclass(frozen=True)
class RandomEffectsPosterior:
    mu: GridDensity
    new_study: GridDensity
    tau: GridDensity


def integrate_posterior(
    log_likelihood: LogLikelihood,
    effects: Floats,
    variances: Floats,
    *,
    mu_sd: float,
    tau_prior: TauPrior,
) -> RandomEffectsPosterior:
    """Return the marginal posteriors of mu, tau and a new study's effect.

    The priors are mu ~ N(0, `mu_sd`²) and tau ~ U(0, 2) or half-t(1.5, 3 df) truncated at 10.
    `effects` and `variances` are a normal approximation that only initializes the grid.
    """
    unit = float(np.sum(1 / variances) ** -0.5)
    span = np.array([0, np.arcsinh((2 if tau_prior == "uniform" else 10) / unit)])
    max_extent, resolution, tau_count, mu_count = np.inf, 4, 20, 41
    previous: tuple[Floats, Floats, Floats] | None = None
    # Each iteration narrows the grid to the support found by the previous one.
    for _ in range(6):
        grid_span = span
        tau_nodes, weights = get_quadrature_rule(grid_span, tau_count)
        tau = unit * np.sinh(tau_nodes)[:, None]
        precision = 1 / (variances + tau**2)
        width = (precision.sum(axis=1, keepdims=True) + mu_sd**-2) ** -0.5
        centre = (precision @ effects)[:, None] * width**2
        if previous is None:
            extent = np.arcsinh(6 * mu_sd / width)
        else:
            centre, width = (
                np.interp(tau_nodes, previous[0], row)[:, None] for row in previous[1:]
            )
            extent = np.arcsinh(np.minimum(max_extent, 6 * mu_sd / width))
        steps = extent * np.linspace(-1, 1, mu_count)
        mu = centre + width * np.sinh(steps)
        log_density = log_likelihood(mu, tau) - (mu / mu_sd) ** 2 / 2
        if tau_prior == "half-t":
            log_density -= 2 * np.log1p((tau / 1.5) ** 2 / 3)
        peak = log_density.max(axis=1, keepdims=True)
        given_tau = np.exp(log_density - peak) * width * extent * np.cosh(steps)
        row_total = given_tau.sum(axis=1, keepdims=True)
        given_tau /= row_total
        tau_marginal = (row_total * np.exp(peak - peak.max()))[:, 0] * np.cosh(tau_nodes)
        row_mass = tau_marginal * weights / (tau_marginal @ weights)
        mass = given_tau * row_mass[:, None]
        # A density that its grid resolves has no weight at the grid's highest frequencies.
        is_unresolved = row_mass @ np.abs(np.fft.rfft(given_tau)[:, -3:]).max(axis=1) > 2e-4
        if previous is not None and not is_unresolved and row_mass.max() < 0.25:
            break
        if previous is not None and is_unresolved:
            resolution = min(2 * resolution, 32)
        mean = (given_tau * mu).sum(axis=1, keepdims=True)
        deviation = (given_tau * np.abs(mu - mean)).sum(axis=1, keepdims=True)
        new_width = np.maximum(1.25 * deviation, width / 4)
        previous = tau_nodes, mean[:, 0], new_width[:, 0]
        max_extent = max(8.0, 1.5 * float((np.abs(mu - mean) / new_width)[mass > _MIN_MASS].max()))
        significant = np.flatnonzero(row_mass > _MIN_MASS)
        span = np.concatenate([span[:1], tau_nodes, span[1:]])[
            [significant[0], significant[-1] + 2]
        ]
        tau_count, mu_count = 36, 21 + 2 * int(resolution * np.arcsinh(max_extent))

    fine = np.linspace(grid_span[0], grid_span[1], 1000)
    curve = np.polynomial.Legendre.fit(tau_nodes, tau_marginal, len(tau_nodes) - 1)
    tau_density = GridDensity(unit * np.sinh(fine), np.maximum(curve(fine), 0) / np.cosh(fine))
    rows = [
        (
            float(tau[i, 0]),
            _interpolate_density(centre[i, 0], width[i, 0], steps[i], mass[i]),
            mu[i],
            mass[i],
        )
        for i in np.flatnonzero(row_mass > _MIN_MASS)
    ]
    min_width = float(width[row_mass > 1e-4].min())
    midpoint = float(row_mass @ centre[:, 0])
    max_distance = float((np.abs(mu - midpoint) + 5 * tau)[mass > _MIN_MASS].max())
    return RandomEffectsPosterior(
        *_compute_marginals(rows, midpoint, min_width, max_distance), tau_density
    )


def _interpolate_density(centre: float, width: float, steps: Floats, mass: Floats) -> GridDensity:
    """Return the density of mu at one tau, upsampled by Fourier interpolation."""
    spacing = steps[1] - steps[0]
    fine = steps[0] + spacing / _UPSAMPLING * np.arange(len(steps) * _UPSAMPLING)
    heights = (
        np.fft.irfft(np.fft.rfft(mass), len(fine)) * _UPSAMPLING / (spacing * width * np.cosh(fine))
    )
    return GridDensity(centre + width * np.sinh(fine), np.maximum(heights, 0))


def _compute_marginals(
    rows: list[tuple[float, GridDensity, Floats, Floats]],
    midpoint: float,
    min_width: float,
    max_distance: float,
) -> tuple[GridDensity, GridDensity]:
    """Return the densities of mu and of a new study's effect, mu + tau·z, summed over tau."""
    points = midpoint + min_width * np.sinh(
        np.arcsinh(max_distance / min_width) * np.linspace(-1, 1, 801)
    )
    z, z_weights = np.polynomial.hermite_e.hermegauss(15)
    mean, new_study = np.zeros_like(points), np.zeros_like(points)
    for tau, density, nodes, mass in rows:
        mean += np.interp(points, density.points, density.heights, 0, 0)
        # Sum over whichever of the two is narrower, so that the other is smooth between nodes.
        if tau > 1.5 * np.gradient(nodes) @ mass / mass.sum():
            significant = mass > _MIN_MASS / 100
            new_study += (
                mass[significant]
                @ np.exp(-(((points - nodes[significant, None]) / tau) ** 2) / 2)
                / tau
            )
        else:
            shifted = points - tau * z[:, None]
            new_study += z_weights @ np.interp(shifted, density.points, density.heights, 0, 0)
    return GridDensity(points, mean), GridDensity(points, new_study)
