"""Every reference case from metafor, mada and metamisc, within the tolerances that come with it."""

import json
from dataclasses import astuple

import numpy as np
import polars as pl
import pytest
from pytest import approx  # noqa: PT013
from scipy.stats import multivariate_normal

from ivfkit.evidence.meta import effects
from ivfkit.evidence.meta.bayes import pool_bayesian
from ivfkit.evidence.meta.pooling import compare_subgroups, pool_effects
from ivfkit.evidence.meta.sroc import fit_bivariate

EDGES = ["identical", "k1", "k2", "k3", "rho_plus1", "singleton_group", "tau0", "zero_cells"]
REVIEWS = ["fhb_si", "livebirth", "livebirth_fulltext", "livebirth_si", "ploidy_si"]
DIAGNOSTIC = [
    *(f"dta_{name}" for name in ["auditc", "dementia", "iaq", "saq", "skin_tests", "smoking"]),
    *(f"dta_edge_{name}" for name in EDGES),
    *(f"review_{name}" for name in REVIEWS),
]
VALIDATIONS = [
    f"val_{name}" for name in ["edge_k2", "edge_k5_wide", "edge_tau0", "euroscore", "framingham"]
] + ["val_review_livebirth"]
METHODS = {
    "FE": ("fixed", "wald", 1e-9),
    "DL": ("dl", "wald", 1e-9),
    "REML": ("reml", "wald", 1e-5),
    "ML": ("ml", "wald", 1e-5),
    "REML_knha": ("reml", "knapp-hartung", 1e-5),
}


def load_case(data, case):
    directory = data / "reference"
    table = next(
        p for suffix in (".csv", "_tables.csv") if (p := directory / (case + suffix)).exists()
    )
    return pl.read_csv(table), json.loads((directory / f"{case}.json").read_text())


def get_counts(frame):
    return frame.select("TP", "FP", "FN", "TN").to_numpy()


def compute_effects(frame):
    tp, fp, fn, tn = get_counts(frame).T
    cells = {"sensitivity": (tp, fn), "specificity": (tn, fp), "ppv": (tp, fp), "npv": (tn, fn)}
    actual = {name: effects.compute_logit_proportions(a, a + b) for name, (a, b) in cells.items()}
    return actual | {"dor": effects.compute_log_odds_ratios(get_counts(frame))}


def approximate(expected, tolerance):
    return approx(np.array(expected), rel=tolerance, abs=tolerance)


def unpack_estimate(result_in_r):
    return [result_in_r["est"], *result_in_r["ci"]]


def check_inverse_variance(pooled, result_in_r, tolerance):
    assert astuple(pooled.estimate) == approximate(unpack_estimate(result_in_r), tolerance)
    if result_in_r["k"] == 1:
        assert pooled.heterogeneity is pooled.prediction is None
        return
    actual = pooled.heterogeneity
    assert (actual.cochran.q, actual.cochran.p) == approximate(
        [result_in_r["Q"], result_in_r["Q_p"]], 1e-9
    )
    tau2 = actual.tau2.estimate if actual.tau2 else 0
    assert (tau2, actual.i2) == approximate(
        [result_in_r["tau2"], result_in_r["I2"] / 100], tolerance
    )
    if "pi_t_k_minus_2" in result_in_r:
        assert astuple(pooled.prediction)[1:] == approximate(
            result_in_r["pi_t_k_minus_2"], tolerance
        )
    if (limits := result_in_r.get("tau2_ci_qprofile")) and limits[
        1
    ] != 100:  # R stops looking at 100
        assert astuple(actual.tau2)[1:] == approximate(limits, 1e-4)  # R's uniroot goes no finer


def check_glmm(pooled, result_in_r, case):
    tolerance = 0.015 if case == "dta_edge_zero_cells" else 1e-4
    assert astuple(pooled.estimate) == approx(unpack_estimate(result_in_r), abs=tolerance)
    if result_in_r["k"] > 1:
        assert pooled.heterogeneity.i2 == approx(result_in_r["I2"] / 100, abs=10 * tolerance)
        assert pooled.heterogeneity.likelihood_ratio.q == approximate(result_in_r["Q_lrt"], 1e-6)


def test_parameter_lists_cover_every_reference_case(data):
    cases = {path.stem for path in (data / "reference").glob("*.json")} - {"review_published"}
    actual_value = {case for case in cases if case.startswith(("dta_", "review_", "val_"))}
    assert actual_value == {*DIAGNOSTIC, *VALIDATIONS}


@pytest.mark.parametrize("case", DIAGNOSTIC)
def test_inverse_variance_pooling_agrees_with_metafor(data, case):
    frame, reference = load_case(data, case)
    for name, studies in compute_effects(frame).items():
        result_in_r = reference["univariate"][name]
        assert studies.values == approximate(np.atleast_1d(result_in_r["yi"]), 1e-9)
        assert studies.variances == approximate(np.atleast_1d(result_in_r["vi"]), 1e-9)
        for key, (method, interval, tolerance) in METHODS.items():
            if key == "REML_knha" and (len(studies) == 1 or case == "dta_edge_identical"):
                # R's interval has no width here; ours falls back on Wald's.
                assert (
                    pool_effects(studies, method, interval).estimate
                    == pool_effects(studies, method).estimate
                )
            else:
                check_inverse_variance(
                    pool_effects(studies, method, interval), result_in_r[key], tolerance
                )


@pytest.mark.parametrize("case", DIAGNOSTIC)
def test_the_glmm_agrees_with_metafor(data, case):
    frame, reference = load_case(data, case)
    for name, studies in list(compute_effects(frame).items())[:4]:
        pooled = pool_effects(studies, "glmm")
        if case == "dta_edge_identical":  # R fails
            assert pooled.estimate.estimate == approx(studies.events[0] / studies.totals[0])
            assert pooled.heterogeneity.tau2.estimate == 0
        else:
            check_glmm(pooled, reference["univariate"][name]["GLMM"], case)


@pytest.mark.parametrize(
    "case", ["dta_saq", "dta_smoking", "dta_edge_singleton_group", "review_livebirth"]
)
def test_subgroups_agree_with_r(data, case):
    frame, reference = load_case(data, case)
    for name, studies in compute_effects(frame).items():
        for key, result_in_r in reference["univariate"][name]["subgroups"].items():
            groups = []
            for group, expected in result_in_r["groups"].items():
                groups.append(pool_effects(studies.take(frame["group"] == group), key.lower()))
                if key == "GLMM":
                    check_glmm(groups[-1], expected, case)
                else:
                    check_inverse_variance(groups[-1], expected, METHODS[key][2])
            tolerance = 1e-3 if key == "GLMM" else METHODS[key][2]
            assert astuple(compare_subgroups(groups)) == approximate(
                [*result_in_r["between"].values()], tolerance
            )
    for group, result_in_r in reference["bivariate"]["subgroups_reml"].items():
        check_bivariate(frame.filter(group=group), result_in_r)


def check_bivariate(frame, result_in_r, **options):
    fit = fit_bivariate(get_counts(frame), resamples=0, **options)
    if len(frame) == 1:
        assert fit is None
        return
    assert astuple(fit.sensitivity) == approximate(
        unpack_estimate(result_in_r["sensitivity"]), 1e-5
    )
    assert astuple(fit.specificity) == approximate(
        unpack_estimate(result_in_r["specificity"]), 1e-5
    )
    assert np.array(fit.mean_covariance) == approximate(result_in_r["vcov"], 1e-5)
    assert np.array(fit.between_covariance) == approximate(result_in_r["Psi"], 1e-5)
    if result_in_r["sd_near_zero"]:
        assert fit.curve is fit.correlation is None
        return
    curve = fit.curve
    assert fit.correlation == approximate(result_in_r["rho"], 1e-5)
    assert curve.predict_sensitivity(result_in_r["sroc"]["fpr"]) == approximate(
        result_in_r["sroc"]["sens"], 1e-5
    )
    areas = [curve.auc, curve.partial_auc, curve.auc_exact, curve.partial_auc_exact]
    keys = ["auc_mada", "pauc_mada", "auc_exact", "pauc_exact_normalised"]
    assert [area.estimate for area in areas] == approximate(
        [result_in_r[key] for key in keys], 1e-5
    )


@pytest.mark.parametrize("case", DIAGNOSTIC)
def test_the_bivariate_model_agrees_with_mada(data, case):
    frame, reference = load_case(data, case)
    check_bivariate(frame, reference["bivariate"]["reml"])
    if case != "review_fhb_si":  # see the next test
        check_bivariate(frame, reference["bivariate"]["ml"], likelihood="ml")
    if result_in_r := reference["bivariate"].get("reml_correction_single"):
        check_bivariate(frame, result_in_r, correction="single")


def test_bivariate_ml_fit_has_higher_likelihood_than_mada(data):
    frame, reference = load_case(data, "review_fhb_si")

    def compute_log_likelihood(mean, between):
        return sum(
            multivariate_normal(mean, between + np.diag([1 / tp + 1 / fn, 1 / fp + 1 / tn])).logpdf(
                np.log([tp / fn, fp / tn])
            )
            for tp, fp, fn, tn in get_counts(frame)
        )

    fit, result_in_r = (
        fit_bivariate(get_counts(frame), likelihood="ml", resamples=0),
        reference["bivariate"]["ml"],
    )
    actual_value = compute_log_likelihood(fit.mean, fit.between_covariance)
    assert (
        actual_value
        > compute_log_likelihood(result_in_r["mu_logit_sens_fpr"], result_in_r["Psi"]) + 1
    )


def iter_validation_effects(data, case):
    frame, reference = load_case(data, case)
    n, o, e, c, se, low, high = frame.drop("study").cast(pl.Float64).to_numpy().T
    yield effects.compute_log_oe_ratios(o, e, n), reference["oe"]
    if reference["cstat"]:
        studies = effects.compute_logit_c_statistics(
            c, errors=se, lows=low, highs=high, events=o, totals=n
        )
        yield studies, reference["cstat"]


@pytest.mark.parametrize("case", VALIDATIONS)
def test_oe_and_c_statistic_by_reml_agree_with_metamisc(data, case):
    for studies, result_in_r in iter_validation_effects(data, case):
        assert np.sqrt(studies.variances) == approximate(
            [study["se"] for study in result_in_r["studies"]], 1e-9
        )
        for key, interval in (("reml_knha", "knapp-hartung"), ("reml_z", "wald")):
            pooled = pool_effects(studies, "reml", interval)
            assert astuple(pooled.estimate) == approximate(unpack_estimate(result_in_r[key]), 1e-4)
            assert pooled.heterogeneity.tau2.estimate == approximate(result_in_r[key]["tau2"], 1e-4)
            if result_in_r[key]["pi"] == [None, None]:
                assert pooled.prediction is None
            else:
                assert astuple(pooled.prediction)[1:] == approximate(result_in_r[key]["pi"], 1e-4)


@pytest.mark.parametrize("case", VALIDATIONS)
def test_the_posterior_agrees_with_rs_quadrature(data, case):
    for studies, reference in iter_validation_effects(data, case):
        actual, result_in_r = pool_bayesian(studies), reference["bayes_default_quadrature"]
        assert actual.tau.estimate == approx(result_in_r["tau"]["median"], rel=0.005)
        if "mean" in result_in_r["pooled"]:
            assert actual.pooled_mean == approx(result_in_r["pooled"]["mean"], rel=0.005)
        for key, estimate, hpd in (
            ("pooled", actual.pooled, actual.pooled_hpd),
            ("new_study", actual.prediction, actual.prediction_hpd),
        ):
            assert estimate.estimate == approx(result_in_r[key]["median"], rel=0.005)
            assert astuple(estimate)[1:] == approx(result_in_r[key]["equal_tailed"], rel=0.01)
            assert astuple(hpd)[1:] == approx(result_in_r[key]["hpd"], rel=0.02, abs=0.005)


@pytest.mark.parametrize("case", ["val_edge_k5_wide", "val_euroscore"])
def test_the_posterior_under_a_half_t_prior_agrees_with_jags(data, case):
    checked = [pair for pair in iter_validation_effects(data, case) if "bayes_half_t" in pair[1]]
    assert checked
    for studies, reference in checked:
        actual, result_in_r = pool_bayesian(studies, "half-t"), reference["bayes_half_t"]["pooled"]
        assert actual.pooled.estimate == approx(result_in_r["median"], rel=0.005)
        assert astuple(actual.pooled)[1:] == approx(result_in_r["equal_tailed"], rel=0.02)
