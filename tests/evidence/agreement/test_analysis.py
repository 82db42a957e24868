import json

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn.metrics import cohen_kappa_score

import ivfkit
from ivfkit.domain.estimate import Estimate
from ivfkit.evidence.agreement import rater_agreement
from ivfkit.stats.kappa import classify_kappa, compute_fleiss_kappa

CASES = ["anxiety", "diagnoses", "synthetic_223x5", "vision"]
CASES += ["edge_one_category", "edge_perfect", "edge_unused_level"]


def approximate(expected):
    return pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("name", CASES)
def test_kappas_match_irr_and_psych(data, name):
    path = data / "reference" / f"kappa_{name}.csv"
    reference, result = json.loads(path.with_suffix(".json").read_text()), ivfkit.agreement(path)
    fleiss, cohen, pair = reference["fleiss"], reference["cohen_first_two_raters"], result.pairs[0]
    assert (pair.subjects, pair.observed) == approximate((cohen["n"], cohen["agreement"]))
    if fleiss["kappa"] is None:
        assert (result.fleiss, pair.kappa, pair.linear, pair.quadratic) == (None,) * 4
        return
    assert (result.subjects, len(result.raters)) == (fleiss["subjects"], fleiss["raters"])
    assert (result.fleiss.estimate, result.null_se, result.p) == approximate(
        (fleiss["kappa"], fleiss["se_null"], fleiss["p"])
    )
    assert list(result.levels) == list(fleiss["per_category"])
    for actual, expected in zip(result.categories, fleiss["per_category"].values(), strict=True):
        assert (actual.kappa.estimate, actual.null_se) == approximate(
            (expected["kappa"], expected["se_null"])
        )
    for actual, key in zip(
        (pair.kappa, pair.linear, pair.quadratic),
        ("unweighted", "linear", "quadratic"),
        strict=True,
    ):
        assert [actual.estimate, actual.low, actual.high] == approximate(
            [cohen[key]["kappa"], *cohen[key]["ci"]]
        )


@given(st.lists(st.tuples(st.integers(1, 5), st.integers(1, 5)), min_size=2, max_size=30))
def test_cohens_kappa_matches_scikit_learn(rows):
    first, second = zip(*rows, strict=True)
    assume(len({*first, *second}) > 1)
    (pair,) = rater_agreement({"a": first, "b": second}).pairs
    for actual, weights in (
        (pair.kappa, None),
        (pair.linear, "linear"),
        (pair.quadratic, "quadratic"),
    ):
        expected = cohen_kappa_score(first, second, labels=range(1, 6), weights=weights)
        assert actual.estimate == approximate(expected)


def test_fleiss_interval_covers_the_truth_when_ratings_are_missing():
    # Raters who see the true class 70% of the time, and else draw from its prior, have kappa 0.49.
    rng, prior, covered = np.random.default_rng(0), [0.5, 0.3, 0.2], []
    for _ in range(600):
        truth, random_rating = rng.choice(3, (150, 1), p=prior), rng.choice(3, (150, 5), p=prior)
        ratings = np.where(rng.random((150, 5)) < 0.7, truth, random_rating)
        ratings[rng.random((150, 5)) < 0.4] = -1
        kappa = compute_fleiss_kappa((ratings[..., None] == np.arange(3)).sum(1)).kappa
        covered.append(kappa.low <= 0.49 <= kappa.high)
    assert np.mean(covered) == pytest.approx(0.95, abs=0.025)


def test_mode_excludes_the_compared_rater_and_all_models():
    raters = {"a": list("AABBC"), "b": list("AABCC"), "c": ["A", "B", "B", "A", None]}
    result = rater_agreement(raters, models={"net": list("ABBBC")})
    a, _, _, net = result.against_mode
    assert (a.tied, a.agreement.subjects, a.agreement.observed) == (2, 3, 1)
    assert (net.is_model, net.tied) == (True, 1)
    assert net.agreement.kappa.estimate == approximate(
        cohen_kappa_score(list("ABBC"), list("AABC"))
    )
    assert net.categories[0].kappa.estimate == approximate(
        cohen_kappa_score([1, 0, 0, 0], [1, 1, 0, 0])
    )
    assert (result.fleiss, result.missing) == (rater_agreement(raters).fleiss, 1)


def test_spellings_of_one_rating_agree():
    result = rater_agreement({"a": ["4AB", "2", "3bb"], "b": ["4 a b", "2.0", "3BB"]})
    assert (result.observed, result.ordered, result.pairs[0].linear) == (1, False, None)


def test_text_ratings_are_weighted_by_explicit_levels():
    first, second = ["good", "fair", "poor", "good"], ["fair", "fair", "poor", "poor"]
    levels = ["poor", "fair", "good"]
    (pair,) = rater_agreement({"a": first, "b": second}, levels=levels).pairs
    expected = cohen_kappa_score(first, second, labels=levels, weights="linear")
    assert pair.linear.estimate == approximate(expected)


def test_kappa_bands_match_the_published_thresholds():
    labels = [
        classify_kappa(Estimate(k, None, None))
        for k in (-0.1, 0, 0.19, 0.2, 0.4, 0.6, 0.79, 0.8, 1)
    ]
    assert labels == [
        *("none", "none", "very poor", "poor", "moderate"),
        *("good", "good", "excellent", "absolute"),
    ]
