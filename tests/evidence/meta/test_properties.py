"""Symmetry, brute-force and simulation checks of cases that the R references omit."""

from dataclasses import astuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx  # noqa: PT013
from scipy import optimize, special, stats

from ivfkit.evidence.meta import effects
from ivfkit.evidence.meta.bayes import pool_bayesian
from ivfkit.evidence.meta.pooling import compare_subgroups, pool_effects
from ivfkit.evidence.meta.sroc import fit_bivariate

cells = st.one_of(st.integers(0, 5), st.integers(0, 300), st.integers(0, 10**6))
tables = st.lists(st.tuples(cells, cells, cells, cells), min_size=1, max_size=8).map(np.array)
STUDIES = np.array([[40, 15, 10, 85], [70, 60, 50, 120], [55, 30, 9, 66], [90, 25, 30, 150]])


@given(tables, st.sampled_from(["glmm", "dl", "reml", "ml", "fixed"]))
def test_counting_the_other_outcome_mirrors_the_pooled_proportion(rows, method):
    totals = rows[:, 0] + rows[:, 1]
    original, other = (
        pool_effects(effects.compute_logit_proportions(rows[:, i], totals), method).estimate
        for i in (0, 1)
    )
    if original is None:
        assert other is None
    else:
        assert original.low <= original.estimate <= original.high
        mirrored = [1 - other.estimate, 1 - other.high, 1 - other.low]
        assert astuple(original) == approx(mirrored, abs=1e-4)


@given(tables)
def test_swapping_the_classes_swaps_sensitivity_and_specificity(rows):
    original, other = (fit_bivariate(t, resamples=0) for t in (rows, rows[::-1, ::-1]))
    if original is None:
        assert other is None
        return
    assert astuple(original.sensitivity) == approx(astuple(other.specificity), abs=1e-5)
    if original.curve:
        assert original.curve.auc_exact.estimate == approx(other.curve.auc_exact.estimate, abs=1e-4)


@pytest.mark.parametrize(
    ("events", "totals"),
    [([20, 15, 0, 33, 12], [25, 15, 9, 41, 12]), ([0, 0, 0, 1], [50, 80, 3, 2])],
)
def test_the_glmm_with_empty_cells_maximises_the_likelihood(events, totals):
    z = np.linspace(-8, 8, 4001)[:, None]

    def compute_cost(point):
        likelihoods = stats.binom.pmf(events, totals, special.expit(point[0] + point[1] * z))
        return -np.log((likelihoods * stats.norm.pdf(z)).sum(axis=0)).sum()

    mu, tau = optimize.minimize(compute_cost, [0, 2], method="BFGS", jac="3-point").x
    pooled = pool_effects(effects.compute_logit_proportions(events, totals), "glmm")
    assert (pooled.mu, pooled.heterogeneity.tau2.estimate) == approx((mu, tau**2), rel=1e-3)


@pytest.mark.parametrize("size", [10**6, 10**8])
def test_the_glmm_of_huge_studies_is_the_mean_of_their_logits(size):
    proportions = np.array([0.1, 0.3, 0.45, 0.8, 0.95])
    pooled, logits = (
        pool_effects(effects.compute_logit_proportions(proportions * size, size), "glmm"),
        special.logit(proportions),
    )
    assert (pooled.mu, pooled.se) == approx((logits.mean(), logits.std() / 5**0.5), abs=2e-4)


def test_studies_that_are_all_at_100_percent_get_the_exact_interval_of_their_sum():
    pooled = pool_effects(effects.compute_logit_proportions([10, 20], [10, 20]), "glmm")
    assert astuple(pooled.estimate) == approx((1, 0.025 ** (1 / 30), 1))
    assert (
        compare_subgroups(
            [pooled, pool_effects(effects.compute_logit_proportions([5], [9]), "glmm")]
        )
        is None
    )


def test_studies_at_0_and_100_percent_have_no_pooled_value():
    assert (
        pool_effects(effects.compute_logit_proportions([0, 20], [10, 20]), "glmm").estimate is None
    )


def test_each_studys_proportion_has_clopper_and_pearsons_limits():
    actual = effects.compute_logit_proportions([0, 7, 12], [9, 20, 12]).compute_estimates()
    for estimate, counts in zip(actual, [(0, 9), (7, 20), (12, 12)], strict=True):
        assert astuple(estimate)[1:] == approx(tuple(stats.binomtest(*counts).proportion_ci()))


def test_a_study_without_one_outcome_has_no_odds_ratio():
    assert effects.compute_log_odds_ratios([[5, 1, 2, 9], [0, 4, 0, 9]]).rows.tolist() == [0]


def test_wider_interval_is_the_maximum_of_wald_and_knapp_hartung():
    similar = effects.build_effects([0.1, 0.101, 0.099], [0.2, 0.2, 0.2])
    assert pool_effects(similar, "reml", "wider").estimate.high == approx(
        0.1 + 1.959964 * 0.2 / 3**0.5
    )
    dispersed = effects.build_effects([-1, 0, 1], [0.2, 0.2, 0.2])
    assert pool_effects(dispersed, "reml", "wider").estimate.high == approx(4.302653 / 3**0.5)


def compute_grid_quantiles(observed, expected, totals):
    """Return the O:E posterior's median and 95% limits, by summation on a uniform grid."""
    theta, taus = np.linspace(-55, 55, 5501), np.linspace(0.025, 1.975, 40)
    density = np.zeros_like(theta)
    for tau in taus:
        kernel = stats.norm.pdf(np.arange(-500, 501) * 0.02, scale=tau)
        joint_density = stats.norm.pdf(theta, scale=10)
        for o, e, n in zip(observed, expected, totals, strict=True):
            if np.isnan(n):
                likelihood = stats.poisson.pmf(o, np.exp(theta) * e)
            else:
                likelihood = stats.binom.pmf(o, n, np.minimum(np.exp(theta) * e / n, e / (e + 1)))
            joint_density *= np.convolve(likelihood, kernel / kernel.sum(), "same")
        density += joint_density
    return np.interp([0.5, 0.025, 0.975], density.cumsum() / density.sum(), theta + 0.01)


@pytest.mark.parametrize(
    "counts",
    [
        ([0, 3, 1], [2.5, 2, 4], [40, 30, 60]),
        ([0, 0, 1], [1, 2, 4], [40, 30, 60]),
        ([20, 9, 14], [15, 12, 14], [20, 30, 15]),
        ([3, 1, 9], [0.6, 0.9, 8], [6, 8, 30]),
        ([12, 30, 7], [15, 22, 9], [np.nan, 100, np.nan]),
    ],
    ids=["no events", "one event", "only events", "at the cap", "no N"],
)
def test_the_oe_posterior_of_sparse_counts_matches_brute_force(counts):
    actual = pool_bayesian(effects.compute_log_oe_ratios(*counts)).pooled
    assert np.log(astuple(actual)) == approx(compute_grid_quantiles(*counts), rel=0.02, abs=0.01)


@pytest.mark.parametrize(("studies", "size", "tau"), [(300, 40, 0.3), (40, 10**7, 0.02)])
def test_the_oe_posterior_recovers_the_truth_from_much_data(studies, size, tau):
    rng = np.random.default_rng(1)
    ratios = 0.8 * np.exp(tau * rng.standard_normal(studies))
    observed = rng.binomial(size, 0.2 * ratios)
    actual = pool_bayesian(effects.compute_log_oe_ratios(observed, 0.2 * size, size))
    error = np.sqrt((tau**2 + 0.84 / (0.16 * size)) / studies)
    assert np.log(actual.pooled.estimate / 0.8) == approx(0, abs=3 * error)
    assert np.log(actual.pooled.high / actual.pooled.low) == approx(2 * 1.96 * error, rel=0.2)


@given(tables)
def test_the_oe_posterior_is_ordered_for_any_counts(rows):
    tp, fp, fn, _ = rows.T
    studies = effects.compute_log_oe_ratios(tp + fn, tp + fp, rows.sum(axis=1))
    actual = pool_bayesian(studies)
    if len(studies) < 2 or not studies.events.any():
        assert actual is None
    elif actual is None:
        # Ten non-events more than events, with ten events expected, rule out the flat part.
        others = studies.totals - studies.events
        assert not ((others >= studies.events + 10) & (studies.expected >= 10)).any()
    else:
        assert actual.pooled.low < actual.pooled.estimate < actual.pooled.high
        assert actual.prediction.low < actual.pooled.estimate < actual.prediction.high


@pytest.mark.parametrize("prediction", [False, True])
def test_a_region_lies_at_the_95_percent_mahalanobis_distance(prediction):
    fit = fit_bivariate(STUDIES, resamples=0)
    fpr, sensitivity = fit.compute_region(prediction=prediction)
    offsets = special.logit([sensitivity, fpr]).T - fit.mean
    covariance = np.add(fit.mean_covariance, fit.between_covariance if prediction else 0)
    assert (offsets @ np.linalg.inv(covariance) * offsets).sum(axis=1) == approx(-2 * np.log(0.05))


def test_bootstrap_is_determined_by_seed():
    first, repeated, other = (
        fit_bivariate(STUDIES, resamples=50, seed=s).curve.auc for s in (1, 1, 2)
    )
    assert first == repeated != other
    assert first.estimate == other.estimate
