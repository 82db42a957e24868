"""Fitting and prediction for logistic components that are observed only through joint outcomes.

`stats.fit_logistic` does not apply: the outcome is multinomial, and its probabilities are products
of latent components.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Protocol

import numpy as np
import polars as pl

from ivfkit.domain.errors import InputError
from ivfkit.prognosis.splines import BasisLookup, ColumnArrays, Formula
from ivfkit.stats.arrays import Flags, Floats, Integers, to_log_odds, to_probability
from ivfkit.stats.intervals import Z95
from ivfkit.stats.logistic import ConvergenceError, maximize_newton

type ComponentProbabilities = Mapping[str, Floats]
type OutputFunction = Callable[[ComponentProbabilities], Floats]
"""Maps component probabilities to stacked outputs. It must be linear in each component."""
type OutcomeFunction = Callable[[ComponentProbabilities, ColumnArrays], Floats]
"""An `OutputFunction` for the probabilities of outcome 0, 1, ... that also gets the columns."""

_BATCH_SIZE = 2048
_MIN_PROBABILITY = 1e-8


@dataclass(frozen=True, eq=False)
class FittedGlm:
    """Coefficients, their covariance and the features' second moments; no training rows."""

    formula: Formula
    coefficients: Floats
    covariance: Floats
    moments: Floats

    def predict_outputs(
        self, columns: ColumnArrays, row_count: int, output: OutputFunction, *, intervals: bool
    ) -> Floats:
        """Return estimates, lower and upper 95% limits, with shape (3, outputs, rows).

        Missing inputs are marginalized given the observed ones, and their variance widens the
        interval. Without `intervals` the limits are NaN.
        """
        output_count = len(output(dict.fromkeys(self.formula.components, np.full(1, 0.5))))
        result = np.full((3, output_count, row_count), np.nan)
        for rows, features, shifts in self._iter_batches(columns, row_count):
            log_odds = self._weights @ features
            components = dict(zip(self.formula.components, to_probability(log_odds), strict=True))
            estimate = plug_in = output(components)
            variance = np.zeros_like(plug_in)
            if len(shifts):
                samples = output(self._shift_components(log_odds, shifts))
                estimate = samples.mean(axis=1)
                if intervals:
                    variance = to_log_odds(samples, _MIN_PROBABILITY).var(axis=1)
            result[0][:, rows] = estimate
            if intervals:
                variance += self._compute_sampling_variance(features, components, output, plug_in)
                centre, margin = to_log_odds(estimate, _MIN_PROBABILITY), Z95 * np.sqrt(variance)
                result[1][:, rows] = to_probability(centre - margin)
                result[2][:, rows] = to_probability(centre + margin)
        return result

    def apply_offsets(self, directions: Floats, offsets: Floats, covariance: Floats) -> FittedGlm:
        """Return a copy shifted by `directions @ offsets`; `covariance` is that of `offsets`."""
        return replace(
            self,
            coefficients=self.coefficients + directions @ offsets,
            covariance=self.covariance + directions @ covariance @ directions.T,
        )

    @cached_property
    def _weights(self) -> Floats:
        return self.formula.build_weight_matrix(self.coefficients)

    @cached_property
    def _weight_covariances(self) -> Floats:
        """The covariance matrix of each pair of rows of `_weights`."""
        units = np.eye(len(self.coefficients))
        jacobian = np.stack([self.formula.build_weight_matrix(unit) for unit in units], axis=2)
        return np.asarray(jacobian[:, None] @ self.covariance @ jacobian.swapaxes(1, 2))

    def _shift_components(self, log_odds: Floats, shifts: Floats) -> ComponentProbabilities:
        """Return each component's probabilities after each shift, with shape (shifts, rows)."""
        # Multiplying odds avoids one exponential per shift and row.
        inverse_odds, factors = (np.exp(-values.clip(-20, 20)) for values in (log_odds, shifts.T))
        result = inverse_odds[:, None] * factors[..., None]
        result += 1
        return dict(zip(self.formula.components, np.reciprocal(result, out=result), strict=True))

    def _iter_batches(
        self, columns: ColumnArrays, row_count: int
    ) -> Iterator[tuple[Integers, Floats, Floats]]:
        """Yield row indices, imputed features, and log-odds sigma points of the missing inputs."""
        weights, lookup = self._weights, BasisLookup(self.formula.feature_indices, columns)
        for group, missing in self.formula.group_by_missingness(columns, row_count):
            slopes, residual = regress_missing_features(self.moments, missing)
            variances, axes = np.linalg.eigh(weights[:, missing] @ residual @ weights[:, missing].T)
            retained = variances > 1e-5
            shifts = (axes[:, retained] * np.sqrt(variances[retained] * retained.sum())).T
            for start in range(0, len(group), _BATCH_SIZE):
                rows = group[start : start + _BATCH_SIZE]
                features = lookup.gather_features(rows)
                features[missing] = slopes @ features[~missing]
                yield rows, features, np.concatenate([shifts, -shifts])

    def _compute_sampling_variance(
        self,
        features: Floats,
        components: ComponentProbabilities,
        output: OutputFunction,
        values: Floats,
    ) -> Floats:
        """Return the delta-method variance of the log-odds of `values = output(components)`."""
        scale = np.maximum(values * (1 - values), _MIN_PROBABILITY)
        slopes = compute_sensitivities(components, output, values) / scale
        variance = np.zeros_like(values)
        for i, j in combinations_with_replacement(np.flatnonzero(slopes.any(axis=(1, 2))), 2):
            covariance = np.einsum("fr,fr->r", features, self._weight_covariances[i, j] @ features)
            variance += slopes[i] * slopes[j] * (covariance * (1 if i == j else 2))
        return np.maximum(variance, 0)


def compute_sensitivities(
    components: ComponentProbabilities, output: OutputFunction, values: Floats
) -> Floats:
    """Return d output / d log-odds, shape (components, outputs, rows).

    `values` is `output(components)`. The finite difference is exact because `output` is linear.
    """
    return np.array(
        [output({**components, name: p + p * (1 - p)}) - values for name, p in components.items()]
    )


def regress_missing_features(moments: Floats, missing: Flags) -> tuple[Floats, Floats]:
    """Return the slopes of the `missing` features on the others, and the residual covariance."""
    observed = ~missing
    cross = moments[np.ix_(missing, observed)]
    # The ridge is for collinear features, such as `previous_cycles` and `previous_cycles + 1`.
    gram = moments[np.ix_(observed, observed)] + 1e-9 * np.eye(observed.sum())
    try:
        slopes = np.linalg.solve(gram, cross.T).T.astype(float)
    except np.linalg.LinAlgError as error:
        raise InputError("The model is damaged: its moment matrix is singular.") from error
    return slopes, moments[np.ix_(missing, missing)] - slopes @ cross.T


class LikelihoodFunction(Protocol):
    """One clinic's `CycleLikelihood`, or the sum over several clinics."""

    def compute_log_likelihood(self, coefficients: Floats) -> float: ...

    def compute_score_and_information(self, coefficients: Floats) -> tuple[Floats, Floats]: ...


@dataclass(frozen=True)
class CycleLikelihood:
    """The multinomial likelihood of cycles under a formula; identical cycles are aggregated."""

    formula: Formula
    outcomes: OutcomeFunction
    columns: ColumnArrays
    counts: Floats
    features: Floats
    moments: Floats

    @classmethod
    def from_cycles(
        cls,
        formula: Formula,
        outcomes: OutcomeFunction,
        cycles: pl.DataFrame,
        moments: Floats | None = None,
    ) -> CycleLikelihood:
        """Build the likelihood, imputing missing features by their conditional mean.

        `cycles` has `outcome`, the formula's columns and, if `outcomes` reads it, `embryos`.
        `moments` defaults to the estimate from `cycles`.
        """
        names = [*formula.columns, *({"embryos"} & set(cycles.columns))]
        unique = cycles.group_by(*names, "outcome").len().sort(*names, "outcome")
        columns = {name: unique[name].cast(pl.Float64).to_numpy() for name in names}
        weights, row_count = unique["len"].cast(pl.Float64).to_numpy(), unique.height
        probe = outcomes(dict.fromkeys(formula.components, np.full(row_count, 0.5)), columns)
        counts = (unique["outcome"].to_numpy() == np.arange(len(probe))[:, None]) * weights
        lookup = BasisLookup(formula.feature_indices, columns)
        features = lookup.gather_features(np.arange(row_count))
        patterns = list(formula.group_by_missingness(columns, row_count))
        if moments is None:
            moments = _estimate_moments(features, weights, patterns)
        for rows, missing in patterns:
            slopes, _ = regress_missing_features(moments, missing)
            unknown, known = np.flatnonzero(missing)[:, None], np.flatnonzero(~missing)[:, None]
            features[unknown, rows] = slopes @ features[known, rows]
        return cls(formula, outcomes, columns, counts, features, moments)

    def compute_log_likelihood(self, coefficients: Floats) -> float:
        return float((self.counts * np.log(self._compute_probabilities(coefficients)[1])).sum())

    def compute_score_and_information(self, coefficients: Floats) -> tuple[Floats, Floats]:
        """Return the score vector and the Fisher information, both additive over clinics."""
        components, probabilities = self._compute_probabilities(coefficients)
        slopes = compute_sensitivities(
            components, lambda values: self.outcomes(values, self.columns), probabilities
        )
        score, information = np.zeros(len(coefficients)), np.zeros((len(coefficients),) * 2)
        for outcome, probability in enumerate(probabilities):
            gradient = np.zeros((len(coefficients), len(probability)))
            for slope, indices in zip(slopes, self.formula.component_indices, strict=True):
                if slope[outcome].any():
                    gradient[indices[0]] += slope[outcome] * self.features[indices[1]]
            score += gradient @ (self.counts[outcome] / probability)
            gradient *= np.sqrt(self.counts.sum(axis=0) / probability)
            information += gradient @ gradient.T
        return score, information

    def _compute_probabilities(self, coefficients: Floats) -> tuple[ComponentProbabilities, Floats]:
        log_odds = self.formula.build_weight_matrix(coefficients) @ self.features
        components = dict(zip(self.formula.components, to_probability(log_odds), strict=True))
        return components, np.maximum(self.outcomes(components, self.columns), 1e-15)


def _estimate_moments(
    features: Floats, weights: Floats, patterns: Sequence[tuple[Integers, Flags]]
) -> Floats:
    """Return the features' second moments, by expectation-maximization if any is missing."""
    filled = np.nan_to_num(features)
    sums = [(filled[:, rows] * weights[rows]) @ filled[:, rows].T for rows, _ in patterns]
    counts = np.maximum(~np.isnan(features) @ weights, 1)
    means, squares = filled @ weights / counts, filled**2 @ weights / counts
    moments = np.outer(means, means) + np.diag(squares - means**2)
    for _ in range(30 if np.isnan(features).any() else 1):
        total = np.zeros_like(moments)
        for (_, missing), observed in zip(patterns, sums, strict=True):
            slopes, residual = regress_missing_features(moments, missing)
            imputation = np.eye(len(means))
            imputation[np.ix_(missing, ~missing)] = slopes
            total += imputation @ observed @ imputation.T
            total[np.ix_(missing, missing)] += observed[0, 0] * residual
        moments = total / weights.sum()
    return np.asarray(moments)


def fit_glm(formula: Formula, outcomes: OutcomeFunction, cycles: pl.DataFrame) -> FittedGlm:
    """Return the posterior mode under the terms' priors, with its covariance."""
    likelihood = CycleLikelihood.from_cycles(formula, outcomes, cycles)
    means, directions = get_prior(formula)
    initial = FittedGlm(formula, means, np.zeros_like(directions), likelihood.moments)
    return initial.apply_offsets(directions, *find_posterior_mode(likelihood, means, directions))


def get_prior(formula: Formula) -> tuple[Floats, Floats]:
    """Return the coefficients' prior means, and their standard deviations as a diagonal matrix."""
    terms = formula.effects.values()
    sizes = [term.size for term in terms]
    means = np.repeat([term.prior_mean for term in terms], sizes).astype(float)
    return means, np.diag(np.repeat([term.prior_sd for term in terms], sizes).astype(float))


def find_posterior_mode(
    likelihood: LikelihoodFunction, start: Floats, directions: Floats
) -> tuple[Floats, Floats]:
    """Return the offsets from `start` along `directions`, and their covariance, by Fisher scoring.

    The length of each column of `directions` is one prior standard deviation.
    """

    def compute_log_posterior(offsets: Floats) -> float:
        penalty = float(offsets @ offsets) / 2
        return likelihood.compute_log_likelihood(start + directions @ offsets) - penalty

    covariance = np.eye(directions.shape[1])

    def compute_step(offsets: Floats) -> tuple[Floats, Floats]:
        score, information = likelihood.compute_score_and_information(start + directions @ offsets)
        gradient = directions.T @ score - offsets
        covariance[:] = np.linalg.inv(
            directions.T @ information @ directions + np.eye(len(offsets))
        )
        step = covariance @ gradient
        # A long step can saturate a latent probability, where the gradient vanishes.
        return gradient, step / max(1.0, float(np.abs(directions @ step).max()))

    try:
        mode = maximize_newton(compute_log_posterior, compute_step, np.zeros(len(covariance)), 1e-6)
    except ConvergenceError as error:
        raise InputError("The fit did not converge. Check the outcome column.") from error
    return mode, covariance
