import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LogisticRegression

from ivfkit.prognosis.glm import fit_glm
from ivfkit.prognosis.inputs import compute_rank_score
from ivfkit.prognosis.splines import Formula, Spline, create_term


def test_rank_scores_are_near_the_tabled_normal_order_statistics():
    actual = [
        compute_rank_score(1, 1),
        compute_rank_score(1, 2),
        compute_rank_score(1, 5),
        compute_rank_score(2, 5),
    ]
    assert actual == pytest.approx([0, 0.564, 1.163, 0.495], abs=0.03)


def test_a_spline_interpolates_its_knots_and_is_constant_outside_them():
    curve = Spline("x", (0, 1, 3, 7))
    heights = np.array([2.0, -1, 5]) @ curve.compute_basis(np.array([-9.0, 0, 1, 3, 7, 99]))
    assert heights == pytest.approx([0, 0, 2, -1, 5, 5])


@pytest.fixture(scope="module")
def binary_fit():
    rng = np.random.default_rng(0)
    a = rng.random(20_000) < 0.5
    b = rng.random(20_000) < np.where(a, 0.8, 0.2)
    y = rng.random(20_000) < 1 / (1 + np.exp(1 - 0.5 * a - b))
    cycles = pl.DataFrame({"a": a, "b": b, "outcome": y})
    effects = {
        "level": create_term(prior_sd=99),
        **{n: create_term(Spline(n), prior_sd=99) for n in "ab"},
    }
    return cycles, fit_glm(
        Formula({"p": effects}), lambda c, _: np.stack([1 - c["p"], c["p"]]), cycles
    )


def test_a_single_component_equals_logistic_regression(binary_fit):
    cycles, fitted = binary_fit
    reference = LogisticRegression(alpha=1e-9, tol=1e-9).fit(
        cycles["a", "b"].to_numpy(), cycles["outcome"]
    )
    assert fitted.coefficients == pytest.approx(
        [*reference.intercept_, *reference.coef_[0]], abs=1e-3
    )
    x = np.column_stack([np.ones(cycles.height), cycles["a"], cycles["b"]])
    p = reference.predict_proba(x[:, 1:])[:, 1]
    assert fitted.covariance == pytest.approx(np.linalg.inv(x.T * (p * (1 - p)) @ x), rel=1e-2)


def test_a_missing_input_is_marginalized_given_the_observed_ones(binary_fit):
    cycles, fitted = binary_fit
    columns = {"a": np.array([1.0, 1, 1]), "b": np.array([np.nan, 0, 1])}
    (unknown, _, _), low, high = fitted.predict_outputs(
        columns, 3, lambda c: c["p"][None], intervals=True
    )[:, 0]
    assert unknown == pytest.approx(cycles.filter("a")["outcome"].mean(), abs=0.005)
    assert high[0] - low[0] > 3 * max(high[1:] - low[1:])
