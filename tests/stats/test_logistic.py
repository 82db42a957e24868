"""Logistic regression against scikit-learn and closed forms."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from ivfkit.stats.logistic import (
    ConvergenceError,
    expit,
    fit_logistic,
    fit_logistic_with_covariance,
    maximize_newton,
)


@pytest.mark.parametrize("term_count", [5, 450], ids=["direct", "conjugate gradients"])
def test_penalized_fit_matches_scikit_learn(term_count):
    rng = np.random.default_rng(0)
    design = rng.normal(size=(600, term_count))
    outcomes = rng.random(600) < expit(design[:, 0] - design[:, 1])
    expected = LogisticRegression(alpha=10, fit_intercept=False, tol=1e-10).fit(design, outcomes)
    actual = fit_logistic(design, outcomes, np.full(term_count, 10.0))
    assert actual == pytest.approx(expected.coef_[0], abs=1e-4)


def test_precise_prior_returns_the_prior_mean():
    actual = fit_logistic(np.eye(2), np.array([True, False]), np.full(2, 1e9), np.array([-2.0, 3]))
    assert actual == pytest.approx([-2, 3])


def test_two_by_two_table_gives_the_log_odds_ratio_and_woolf_variance():
    counts = np.array([30, 10, 15, 45])
    exposed, outcomes = np.repeat([1, 1, 0, 0], counts), np.repeat([1.0, 0, 1, 0], counts)
    fit = fit_logistic_with_covariance(np.column_stack([np.ones(100), exposed]), outcomes, None)
    assert fit.coefficients[1] == pytest.approx(np.log(9))
    assert fit.covariance[1, 1] == pytest.approx((1 / counts).sum())


@pytest.mark.parametrize(
    ("predictor", "outcomes"),
    [
        ([0, 0, 1, 1], [0, 0, 1, 1]),
        ([0, 0, 1, 1], [0, 1, 1, 1]),
        ([1, 1, 1, 1], [0, 1, 0, 1]),
    ],
    ids=["separated", "quasi-separated", "collinear"],
)
def test_unidentified_model_has_no_fit(predictor, outcomes):
    design = np.column_stack([np.ones(4), predictor])
    assert fit_logistic_with_covariance(design, np.array(outcomes, bool), None) is None


def test_unbounded_objective_raises():
    with pytest.raises(ConvergenceError):
        maximize_newton(np.sum, lambda _: (np.ones(1), np.ones(1)), np.zeros(1), 1e-6)
