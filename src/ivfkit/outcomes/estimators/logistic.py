"""Penalized logistic regression on linear splines."""

import numpy as np

from ivfkit.outcomes.encoding import EncodedSample
from ivfkit.outcomes.estimators.predictors import LinearSplineModel, compute_hinges
from ivfkit.stats.arrays import Floats, Integers
from ivfkit.stats.logistic import fit_logistic

KNOT_QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9)
# Prior standard deviations, in log-odds per standard deviation of the feature.
SLOPE_PRIOR = 0.7
HINGE_PRIOR = 0.2


def fit_linear_spline(sample: EncodedSample) -> LinearSplineModel:
    knot_columns, knots = find_knots(sample.matrix)
    terms, precision = build_spline_terms(sample.matrix, knot_columns, knots)
    fitted = fit_logistic(terms, sample.outcome, precision)
    intercept, slopes, hinge_weights = np.split(fitted, [1, 1 + sample.matrix.shape[1]])
    return LinearSplineModel(intercept, slopes, knot_columns, knots, hinge_weights)


def find_knots(matrix: Floats) -> tuple[Integers, Floats]:
    """Return the column index and value of each knot: the interior quantiles of `matrix`."""
    quantiles = np.quantile(matrix, KNOT_QUANTILES, axis=0, method="lower").T
    low, high = matrix.min(0), matrix.max(0)
    pairs = [(c, k) for c, row in enumerate(quantiles) for k in set(row) if low[c] < k < high[c]]
    knot_columns, knots = np.array(sorted(pairs)).reshape(-1, 2).T
    return knot_columns.astype(np.int64), knots


def build_spline_terms(
    matrix: Floats, knot_columns: Integers, knots: Floats
) -> tuple[Floats, Floats]:
    """Return the terms (intercept, columns of `matrix`, hinges) and their prior precisions."""
    terms = np.column_stack(
        [np.ones(len(matrix)), matrix, compute_hinges(matrix, knot_columns, knots)]
    )
    prior = np.repeat([100, SLOPE_PRIOR, HINGE_PRIOR], [1, matrix.shape[1], len(knots)])
    return terms, prior**-2.0
