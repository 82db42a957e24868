"""Binary logistic regression, and the damped Newton iteration that fits it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ivfkit.stats.intervals import Codes, Floats, count_clusters

type BinaryOutcomes = NDArray[np.bool_] | Floats

_MAX_ITERATIONS = 500
_MAX_CONDITION_NUMBER = 1e13
# A direct solve is cubic in the number of coefficients, so larger systems use conjugate gradients.
_MIN_ITERATIVE_SIZE = 400


class ConvergenceError(ArithmeticError):
    """Newton's method did not reach a maximum."""


@dataclass(frozen=True)
class LogisticFit:
    coefficients: Floats
    covariance: Floats


# `expit` and `logit` are written in NumPy because importing scipy.special slows start-up.
def expit(logits: Floats) -> Floats:
    return 0.5 + 0.5 * np.tanh(0.5 * logits)


def logit(probabilities: Floats) -> Floats:
    return np.log(probabilities) - np.log1p(-probabilities)


def compute_log_likelihood(logits: Floats, outcomes: BinaryOutcomes) -> float:
    """Return the Bernoulli log-likelihood of `outcomes` at the log-odds `logits`."""
    softplus = np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits)))
    return float((outcomes * logits - softplus).sum())


def maximize_newton(
    objective: Callable[[Floats], float],
    compute_step: Callable[[Floats], tuple[Floats, Floats]],
    start: Floats,
    tolerance: float,
) -> Floats:
    """Return the maximizer of `objective`, by Newton's method with step halving from `start`.

    `compute_step(point)` returns the gradient and the Newton or Fisher-scoring step. Iteration ends
    when their dot product is at most `tolerance`, and otherwise raises `ConvergenceError`.
    """
    point, value = start, objective(start)
    for _ in range(_MAX_ITERATIONS):
        gradient, step = compute_step(point)
        while step @ gradient > tolerance and (trial_value := objective(point + step)) < value:
            step = step / 2
        if not np.isfinite(step).all():
            raise ConvergenceError("The Newton step is not finite.")
        if step @ gradient <= tolerance:
            return point + step
        point, value = point + step, trial_value
    raise ConvergenceError(f"Newton's method did not converge in {_MAX_ITERATIONS} iterations.")


def fit_logistic(
    design: Floats,
    outcomes: BinaryOutcomes,
    prior_precision: Floats | None = None,
    prior_mean: Floats | None = None,
    *,
    offset: Floats | float = 0.0,
    tolerance: float = 1e-4,
) -> Floats:
    """Return the coefficients of the columns of `design` (row, term); no intercept is added.

    They are the posterior mode under an independent normal prior for each term, or the maximum
    likelihood estimate without `prior_precision`. `offset` is added to the log-odds.
    scikit-learn has no offset, and only one penalty, towards zero, for all terms.
    """
    zeros = np.zeros(design.shape[1])
    precision = zeros if prior_precision is None else prior_precision
    mean = zeros if prior_mean is None else prior_mean

    def compute_log_posterior(coefficients: Floats) -> float:
        penalty = float(precision @ (coefficients - mean) ** 2) / 2
        return compute_log_likelihood(design @ coefficients + offset, outcomes) - penalty

    def compute_step(coefficients: Floats) -> tuple[Floats, Floats]:
        fitted = expit(design @ coefficients + offset)
        gradient = design.T @ (outcomes - fitted) - precision * (coefficients - mean)
        return gradient, _solve_newton_system(design, fitted * (1 - fitted), precision, gradient)

    return maximize_newton(compute_log_posterior, compute_step, mean, tolerance)


def fit_logistic_with_covariance(
    design: Floats, outcomes: BinaryOutcomes, patient: Codes | None, offset: Floats | float = 0.0
) -> LogisticFit | None:
    """Return the maximum likelihood fit of `design` (row, term), or `None` if it is not finite.

    With `patient`, the covariance is the cluster-robust sandwich estimator.
    """
    try:
        coefficients = fit_logistic(design, outcomes, offset=offset, tolerance=1e-8)
    except ConvergenceError, np.linalg.LinAlgError:
        return None
    fitted = expit(design @ coefficients + offset)
    information, residuals = (design.T * (fitted * (1 - fitted))) @ design, outcomes - fitted
    if not np.linalg.cond(information) < _MAX_CONDITION_NUMBER:
        return None
    covariance = np.linalg.inv(information)
    # Under separation the likelihood levels off, but each further step adds about one logit.
    if np.abs(design @ (covariance @ (residuals @ design))).max() > 0.1:
        return None
    if patient is not None:
        cluster_count = count_clusters(patient)
        scores = np.array([np.bincount(patient, term * residuals) for term in design.T])
        scale = cluster_count / (cluster_count - 1) if cluster_count > len(scores) else np.nan
        covariance = covariance @ (scores @ scores.T) @ covariance * scale
    return LogisticFit(coefficients, np.asarray(covariance, dtype=np.float64))


def _solve_newton_system(
    design: Floats, variance: Floats, precision: Floats, gradient: Floats
) -> Floats:
    if len(precision) < _MIN_ITERATIVE_SIZE:
        scaled = design * np.sqrt(variance)[:, None]
        return np.asarray(np.linalg.solve(scaled.T @ scaled + np.diag(precision), gradient), float)
    from scipy.sparse.linalg import LinearOperator, cg

    # float32 halves the memory traffic, and the step only has to be an ascent direction.
    scaled = np.multiply(design, np.sqrt(variance)[:, None], dtype=np.float32)

    def multiply_hessian(vector: Floats) -> Floats:
        return np.asarray(scaled @ vector.astype(np.float32) @ scaled + precision * vector)

    hessian = LinearOperator((len(precision),) * 2, multiply_hessian, dtype=float)
    return np.asarray(cg(hessian, gradient, rtol=0.01)[0])
