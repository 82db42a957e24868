"""Batched minimization and quadrature.

SciPy's routines solve one problem per call, which is too slow for 1,000 bootstrap refits.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import NDArray

from ivfkit.stats.intervals import Floats

Indices = NDArray[np.intp]
# Maps points (problem, point, parameter) and problem indices to values and gradients.
Objective = Callable[[Floats, Indices], tuple[Floats, Floats]]

_DIFFERENCE_STEP = 1e-6


def minimize_batch(objective: Objective, start: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the minimizers, values and Hessians of `objective`, one problem per row of `start`.

    Uses trust-region Newton steps, with the Hessian from finite differences of the gradient.
    """
    problem_count, size = start.shape
    stencil = _DIFFERENCE_STEP * np.eye(size + 1, size, k=-1)

    def evaluate_objective(points: Floats, rows: Indices) -> tuple[Floats, Floats, Floats]:
        values, gradients = objective(points[:, None] + stencil, rows)
        return (
            values[:, 0],
            gradients[:, 0],
            (gradients[:, 1:] - gradients[:, :1]) / _DIFFERENCE_STEP,
        )

    point, rows, radius = start.copy(), np.arange(problem_count), np.ones(problem_count)
    value, gradient, hessian = evaluate_objective(point, rows)
    for _ in range(300):
        curvature, eigenvectors = np.linalg.eigh(hessian[rows])
        # Absolute eigenvalues make the step a descent direction near a saddle point.
        coordinates = np.einsum("pi,pij->pj", gradient[rows], eigenvectors) / (
            np.abs(curvature) + 1e-9
        )
        step = -np.einsum("pij,pj->pi", eigenvectors, coordinates)
        length = np.abs(step).max(axis=1)
        is_active = np.minimum(length, radius[rows]) > 1e-8
        if not is_active.any():
            break
        rows, step, length = rows[is_active], step[is_active], length[is_active]
        step_length = np.minimum(length, radius[rows])
        trial = point[rows] + step * (step_length / length)[:, None]
        new_value, new_gradient, new_hessian = evaluate_objective(trial, rows)
        # The tolerance accepts final steps that improve by less than the rounding error.
        is_accepted = new_value <= value[rows] + 1e-12 * (1 + np.abs(new_value))
        radius[rows] = np.where(is_accepted, 2 * step_length + radius[rows] / 2, step_length / 4)
        accepted_rows = rows[is_accepted]
        point[accepted_rows], value[accepted_rows] = trial[is_accepted], new_value[is_accepted]
        gradient[accepted_rows], hessian[accepted_rows] = (
            new_gradient[is_accepted],
            new_hessian[is_accepted],
        )
    return point, value, hessian


def get_quadrature_rule(breaks: Floats, order: int) -> tuple[Floats, Floats]:
    """Return Gauss-Legendre nodes and weights, `order` per interval along `breaks`' last axis."""
    nodes, weights = _get_unit_rule(order)
    widths = np.diff(breaks)[..., None]
    shape = (*breaks.shape[:-1], -1)
    points = breaks[..., :-1, None] + widths * nodes
    return points.reshape(shape), (widths * weights).reshape(shape)


@cache
def _get_unit_rule(order: int) -> tuple[Floats, Floats]:
    nodes, weights = np.polynomial.legendre.leggauss(order)
    return (nodes + 1) / 2, weights / 2


def find_integration_breaks(
    log_density: Callable[[Floats], Floats],
    slope: Callable[[Floats], Floats],
    mode: Floats,
    width: Floats,
    *,
    drop: float,
    limit: Floats | float = np.inf,
) -> Floats:
    """Return (left, `mode`, right), where the concave `log_density` is `drop` below its maximum.

    Integrating each side separately stays accurate for the skewed peak of a study with no events,
    where Gauss-Hermite rules fail. The last axis has length 1 in `mode` and 3 in the result.
    """
    floor = log_density(mode) - drop
    side = np.array([-1.0, 1.0])
    bounds = np.minimum(mode + side * np.sqrt(2 * drop) * width, limit)
    for _ in range(3):
        steepness = np.maximum(-side * slope(bounds), 1e-12)
        bounds = np.minimum(bounds + side * (log_density(bounds) - floor) / steepness, limit)
    left, right = np.minimum(bounds[..., :1], mode), np.maximum(bounds[..., 1:], mode)
    return np.concatenate([left, mode, right], axis=-1)
