"""The fixed formula of a run's first round, which needs no earlier round to set its knots.

Each clinic sends a quadratic approximation of its log-likelihood under it. The total is projected
onto the formula that the histograms imply, which gives a model even if no round follows.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
import polars as pl

from ivfkit.domain.typing import FloatArray
from ivfkit.federation.privacy.histograms import BIN_EDGES
from ivfkit.io.hfea import AGE_BAND_MIDDLES, YOUNGEST_BAND_AGE
from ivfkit.prognosis.glm import get_prior
from ivfkit.prognosis.inputs import get_derived_columns
from ivfkit.prognosis.live_birth import model
from ivfkit.prognosis.splines import Formula, Spline, create_term

# A knot at each age band of the register is exact for banded ages and smooth for ages in years.
_AGE = create_term(Spline("age", (25, YOUNGEST_BAND_AGE, *AGE_BAND_MIDDLES)))


@dataclass(frozen=True)
class QuadraticForm:
    """A quadratic log-likelihood, given by its information matrix and its score at zero."""

    score: FloatArray
    information: FloatArray

    @classmethod
    def expand_at(
        cls, coefficients: FloatArray, score: FloatArray, information: FloatArray
    ) -> QuadraticForm:
        return cls(score + information @ coefficients, information)

    def __add__(self, other: QuadraticForm) -> QuadraticForm:
        return QuadraticForm(self.score + other.score, self.information + other.information)

    def compute_posterior(self, formula: Formula) -> tuple[FloatArray, FloatArray]:
        """Return the posterior mode and covariance under the prior of `formula`."""
        prior_means, prior_scales = get_prior(formula)
        precision = np.diag(np.diag(prior_scales) ** -2)
        covariance = np.linalg.inv(self.information + precision).astype(float)
        return covariance @ (self.score + precision @ prior_means), covariance


@cache
def get_initial_formula(submodel: str) -> Formula:
    extremes = pl.DataFrame({name: edges[[0, -1]] for name, edges in BIN_EDGES.items()})
    formula = model.build_formula(submodel, extremes)
    components = {name: dict(terms) for name, terms in formula.components.items()}
    for effects in components.values() if submodel != model.DONOR else ():
        effects |= {name: _AGE for name in effects if name.endswith(": age")}
    return Formula(components)


def change_basis(
    name: str,
    formula: Formula,
    marginals: pl.DataFrame,
    moments: FloatArray,
    quadratic: QuadraticForm,
) -> tuple[FloatArray, QuadraticForm]:
    """Return `moments` and `quadratic`, projected from the initial formula onto `formula`."""
    initial = get_initial_formula(name)
    features = np.zeros((formula.shape[1], initial.shape[1]))
    coefficients = np.zeros((formula.shape[0], initial.shape[0]))
    for component, effects in formula.components.items():
        for term, effect in effects.items():
            basis = initial.components[component][term].curves
            intercept, slopes = _project_basis(effect.curves, basis, effect.size, marginals)
            indices = formula.feature_indices[effect.curves]
            features[indices, 0] = intercept
            features[np.ix_(indices, initial.feature_indices[basis])] = slopes
            if effect is formula.effects[term]:
                indices, kind = formula.coefficient_indices[term], term.partition(":")[0]
                coefficients[indices, initial.coefficient_indices[f"{kind}: level"]] = intercept
                coefficients[np.ix_(indices, initial.coefficient_indices[term])] = slopes
    information = coefficients @ quadratic.information @ coefficients.T
    projected = QuadraticForm(coefficients @ quadratic.score, information)
    return features @ moments @ features.T, projected


def _project_basis(
    curves: tuple[Spline, ...], basis_curves: tuple[Spline, ...], size: int, marginals: pl.DataFrame
) -> tuple[FloatArray, FloatArray]:
    """Return the intercepts and slopes of the features of `curves` on those of `basis_curves`."""
    if curves == basis_curves:
        return np.zeros(size), np.eye(size)
    (curve,), (basis,) = curves, basis_curves  # only single splines have data-dependent knots
    column = marginals.select(get_derived_columns([curve.column])).to_series()
    values = column.drop_nulls().to_numpy()
    design = np.c_[np.ones(len(values)), basis.compute_basis(values).T]
    solution = np.linalg.lstsq(design, curve.compute_basis(values).T, rcond=1e-9)[0].astype(float)
    return solution[0], solution[1:].T
