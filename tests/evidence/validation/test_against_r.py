"""Every roc_* reference case: pROC 1.19 and base R's glm."""

import json

import polars as pl
import pytest

import ivfkit
from ivfkit.stats.classification import evaluate_threshold, find_youden_threshold
from ivfkit.stats.discrimination import compare_group_aucs


def approximate(expected):
    return pytest.approx(expected, abs=1e-9)


def unpack_estimate(estimate):
    return [estimate.estimate, estimate.low, estimate.high]


@pytest.fixture(params=["roc_asah", "roc_edge", "roc_synthetic"])
def case(request, data):
    path = data / "reference" / f"{request.param}.csv"
    return path, json.loads(path.with_suffix(".json").read_text())


def test_auc_and_its_delong_interval(case):
    path, reference = case
    for score, expected in reference["auc"].items():
        result = ivfkit.validate(path, score, "outcome")
        assert unpack_estimate(result.auc) == approximate([expected["auc"], *expected["ci_delong"]])


def test_youdens_threshold(case):
    path, reference = case
    table = pl.read_csv(path)
    for score, expected in reference["auc"].items():
        best, threshold = (
            expected["youden"][0],
            find_youden_threshold(table["outcome"], table[score]),
        )
        assert threshold == approximate(best["threshold"])
        if threshold is not None:
            metrics = evaluate_threshold(table["outcome"], table[score], threshold)
            assert metrics.sensitivity.estimate == approximate(best["sensitivity"])
            assert metrics.specificity.estimate == approximate(best["specificity"])


@pytest.mark.parametrize("case", ["roc_asah", "roc_synthetic"], indirect=True)
def test_paired_comparisons(case):
    path, reference = case
    for pair, expected in reference["paired"].items():
        first, second = pair.split("_vs_")
        (actual,) = ivfkit.validate(path, first, "outcome", compare=[second]).comparisons
        assert [*unpack_estimate(actual.difference), actual.p] == approximate(
            [expected["diff"], *expected["ci"], expected["p"]]
        )


@pytest.mark.parametrize("case", ["roc_asah"], indirect=True)
def test_unpaired_comparison(case):
    path, reference = case
    table, expected = pl.read_csv(path), reference["unpaired"]["s100b_female_vs_male"]
    actual = compare_group_aucs(table["outcome"], table["s100b"], table["gender"] == "Female")
    assert [actual.difference.estimate, actual.p] == approximate([expected["diff"], expected["p"]])
    groups = ivfkit.validate(path, "s100b", "outcome", subgroups=["gender"]).subgroups
    assert [group.p for group in groups] == approximate([expected["p"]] * 2)


@pytest.mark.parametrize("case", ["roc_asah", "roc_synthetic"], indirect=True)
def test_calibration(case):
    path, reference = case
    for score, expected in (
        reference.get("calibration") or {"risk": reference["calibration_of_risk"]}
    ).items():
        fit = ivfkit.validate(path, score, "outcome").calibration
        assert unpack_estimate(fit.observed_expected) == approximate(
            [expected["oe"]["est"], *expected["oe"]["ci"]]
        )
        for estimate, key in ((fit.slope, "slope"), (fit.intercept, "intercept_slope_fixed_at_1")):
            assert unpack_estimate(estimate) == pytest.approx(
                [expected[key]["est"], *expected[key]["ci"]], abs=1e-5
            )
        assert [fit.brier.estimate, fit.scaled_brier, fit.log_loss] == approximate(
            [expected["brier"], expected["brier_scaled"], expected["log_loss"]]
        )
        assert fit.expected_calibration_error == approximate(expected["ece_deciles"])
        for group, decile in zip(fit.groups, expected["deciles"], strict=True):
            assert [group.rows, group.events, group.expected] == approximate(
                [decile[k] for k in "nOE"]
            )
