"""The statistics against brute force, scikit-learn, SciPy and simulation."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.special import expit, logit
from scipy.stats import binomtest
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

from ivfkit.domain.errors import InputError
from ivfkit.evidence.validation import validate_score
from ivfkit.io.json_encoding import to_json
from ivfkit.stats.bootstrap import bootstrap_auc, resample_aucs
from ivfkit.stats.calibration import compute_calibration, compute_calibration_curve
from ivfkit.stats.classification import (
    compute_decision_curve,
    compute_roc_curve,
    evaluate_threshold,
)
from ivfkit.stats.discrimination import (
    compare_auc,
    compute_auc,
    compute_cohort_concordance,
    compute_stratified_auc,
)

ROWS = st.lists(
    st.tuples(st.booleans(), st.integers(0, 5), st.integers(0, 3)), min_size=2, max_size=30
)


def split_columns(rows):
    outcome, score, group = map(np.array, zip(*rows, strict=True))
    assume(outcome.any() and not outcome.all())
    return outcome, score, group


def simulate_cohort(seed, patient_count=300, embryos_per_patient=4):
    """Return synthetic (outcome, true probability, patient), correlated within each patient."""
    rng = np.random.default_rng(seed)
    patient = np.repeat(np.arange(patient_count), embryos_per_patient)
    probability = expit(
        rng.normal(-0.6, 0.9, patient_count)[patient] + rng.normal(0, 0.4, len(patient))
    )
    shared = rng.random(len(patient)) < 0.8
    uniform = np.where(shared, rng.random(patient_count)[patient], rng.random(len(patient)))
    return uniform < probability, probability, patient


@given(ROWS)
def test_auc_and_the_roc_curve_match_scikit_learn(rows):
    outcome, score, _ = split_columns(rows)
    expected, curve = metrics.roc_auc_score(outcome, score), compute_roc_curve(outcome, score)
    assert compute_auc(outcome, score).estimate == pytest.approx(expected)
    assert np.trapezoid(curve.sensitivity, curve.false_positive_rate) == pytest.approx(expected)


@given(ROWS)
def test_concordance_within_groups_is_a_count_of_pairs(rows):
    pairs = [(a > b) + (a == b) / 2 for y, a, g in rows for n, b, h in rows if y > n and g == h]
    for actual in (
        compute_cohort_concordance(*split_columns(rows)),
        compute_stratified_auc(*split_columns(rows)),
    ):
        if pairs:
            assert (actual.pairs, actual.concordance.estimate) == pytest.approx(
                (len(pairs), np.mean(pairs))
            )
        else:
            assert actual is None


@given(ROWS)
def test_a_bootstrap_draw_is_the_auc_of_the_patients_drawn(rows):
    outcome, score, group = split_columns(rows)
    labels, rng = np.unique(group), np.random.default_rng(3)
    for auc in resample_aucs(outcome, score, group, draws=3, seed=3):
        resampled = labels[rng.integers(len(labels), size=len(labels))]
        indices = np.concatenate([np.flatnonzero(group == patient) for patient in resampled])
        has_both_classes = len(set(outcome[indices])) == 2
        expected = (
            metrics.roc_auc_score(outcome[indices], score[indices]) if has_both_classes else np.nan
        )
        assert auc == pytest.approx(expected, nan_ok=True)


@given(ROWS)
def test_small_tables_give_ordered_intervals_and_serializable_results(rows):
    outcome, score, group = split_columns(rows)
    result = validate_score(
        outcome,
        score / 5,
        patient=group,
        age=30 + 4 * group,
        subgroups={"g": group},
        others={"o": group},
    )
    metrics_at_threshold = [
        getattr(result.classification, key, None) for key in ("dor", "f_measure", "ppv")
    ]
    for value in (result.auc, result.calibration_slope, *metrics_at_threshold):
        assert value is None or value.low is None or value.low <= value.estimate <= value.high
    assert to_json(result).startswith(b'{"score":"score"')


def test_duplicated_rows_do_not_narrow_clustered_intervals():
    outcome, probability, _ = simulate_cohort(1, embryos_per_patient=1)
    tripled = np.repeat(outcome, 3), np.repeat(probability, 3), np.repeat(np.arange(300), 3)
    assert compute_auc(*tripled).low == pytest.approx(
        compute_auc(outcome, probability).low, abs=1e-12
    )
    original, repeated = compute_calibration(outcome, probability), compute_calibration(*tripled)
    assert repeated.slope.low == pytest.approx(original.slope.low, abs=0.03)
    assert repeated.observed_expected.low == pytest.approx(
        original.observed_expected.low, abs=0.001
    )
    original, repeated = (
        evaluate_threshold(outcome, probability, 0.4),
        evaluate_threshold(*tripled[:2], 0.4, tripled[2]),
    )
    assert repeated.sensitivity.low == pytest.approx(original.sensitivity.low, abs=0.001)
    assert repeated.dor.low == pytest.approx(original.dor.low, rel=0.002)


def test_clustered_intervals_cover_the_truth_and_naive_ones_do_not():
    def compute_estimates(outcome, probability, patient):
        fit, bands = compute_calibration(outcome, probability, patient), patient % 3
        return [
            compute_auc(outcome, probability, patient),
            compute_stratified_auc(outcome, probability, bands, patient).concordance,
            compute_cohort_concordance(outcome, probability, patient).concordance,
            evaluate_threshold(outcome, probability, 0.4, patient).sensitivity,
            fit.slope,
            fit.intercept,
            compute_auc(outcome, probability),
        ]

    truth = [
        value.estimate for value in compute_estimates(*simulate_cohort(0, patient_count=100_000))
    ]
    covered = np.mean(
        [
            [
                v.low <= t <= v.high
                for v, t in zip(compute_estimates(*simulate_cohort(seed)), truth, strict=True)
            ]
            for seed in range(1, 301)
        ],
        axis=0,
    )
    assert covered[:-1] == pytest.approx(0.95, abs=0.035)
    assert covered[-1] < 0.85


def test_bootstrap_interval_matches_analytic_interval():
    sample = simulate_cohort(2)
    analytic, resampled = compute_auc(*sample), bootstrap_auc(*sample, draws=2000, seed=0)
    assert (resampled.low, resampled.high) == pytest.approx(
        (analytic.low, analytic.high), abs=0.005
    )
    assert resampled == bootstrap_auc(*sample, draws=2000, seed=0)


def test_threshold_metrics_match_scikit_learn_and_scipy():
    outcome, probability, _ = simulate_cohort(3)
    metrics_at_threshold, is_positive = (
        evaluate_threshold(outcome, probability, probability[0]),
        probability >= probability[0],
    )
    tn, fp, fn, tp = metrics.confusion_matrix(outcome, is_positive).ravel()
    assert (
        metrics_at_threshold.tp,
        metrics_at_threshold.fp,
        metrics_at_threshold.fn,
        metrics_at_threshold.tn,
    ) == (tp, fp, fn, tn)
    assert metrics_at_threshold.f_measure.estimate == pytest.approx(
        metrics.f1_score(outcome, is_positive)
    )
    assert metrics_at_threshold.accuracy.estimate == pytest.approx(
        metrics.accuracy_score(outcome, is_positive)
    )
    assert metrics_at_threshold.dor.estimate == pytest.approx(tp * tn / (fp * fn))
    for actual, successes, failures in (
        (metrics_at_threshold.ppv, tp, fp),
        (metrics_at_threshold.npv, tn, fn),
        (metrics_at_threshold.specificity, tn, fp),
    ):
        expected = binomtest(successes, successes + failures).proportion_ci(method="wilson")
        assert (actual.low, actual.high) == pytest.approx(tuple(expected))


def test_no_predicted_positives_gives_no_ppv_or_odds_ratio():
    metrics_at_threshold = evaluate_threshold([0, 1, 1], [1, 2, 3], 9)
    assert (
        metrics_at_threshold.ppv,
        metrics_at_threshold.dor,
        metrics_at_threshold.sensitivity.estimate,
    ) == (None, None, 0)


def test_net_benefit_weights_false_positives_by_threshold_odds():
    curve = compute_decision_curve([1, 0, 1, 0, 0], [0.9, 0.2, 0.1, 0.1, 0.5])
    index = curve.threshold.index(0.2)
    assert curve.score[index] == pytest.approx(1 / 5 - 2 / 5 / 4)
    assert curve.act_on_all[index] == pytest.approx(2 / 5 - 3 / 5 / 4)


@pytest.mark.parametrize(("scale", "shift"), [(3, 0), (0.02, 0), (1, -9), (-1, 2)])
def test_slope_converges_for_severely_miscalibrated_predictions(scale, shift):
    outcome, probability, _ = simulate_cohort(4)
    distorted = expit(scale * logit(probability) + shift)
    reference = LogisticRegression(alpha=0, tol=1e-12).fit(logit(probability)[:, None], outcome)
    fit = compute_calibration(outcome, distorted)
    assert fit.slope.estimate == pytest.approx(reference.coef_[0, 0] / scale, rel=1e-5)
    assert expit(logit(distorted) + fit.intercept.estimate).sum() == pytest.approx(outcome.sum())


def test_calibration_curve_recovers_a_quadratic():
    rng = np.random.default_rng(5)
    predicted = rng.uniform(0.05, 0.95, 20_000)
    curve = compute_calibration_curve(rng.random(20_000) < 0.2 + 0.6 * predicted**2, predicted)
    truth = [0.2 + 0.6 * point.predicted**2 for point in curve]
    assert [point.observed.estimate for point in curve] == pytest.approx(truth, abs=0.03)


def test_undefined_statistics_are_none():
    assert compute_calibration([0, 0, 1, 1], [0.1, 0.2, 0.7, 0.8]).slope is None
    assert compute_calibration([0, 1, 0, 1], [0.3] * 4).slope is None
    assert compute_auc([0, 0, 1], [1, 2, 3]).low is None
    assert compute_auc([0, 1, 0, 1], [1, 2, 3, 4], patient=[7] * 4).low is None
    assert compare_auc([0, 1, 0, 1], [1, 2, 3, 4], [2, 4, 6, 8]).p is None


@pytest.mark.parametrize("outcome", [[1, 1], [1, 2]], ids=["one class", "not binary"])
def test_auc_rejects_invalid_outcomes(outcome):
    with pytest.raises(InputError):
        compute_auc(outcome, [1, 2])


def test_certain_predictions_are_counted_and_reported():
    result = validate_score([0, 1, 0, 1, 1, 0], [0.2, 0.3, 0.6, 0.7, 0.0, 0.0])
    assert (result.calibration.certain, result.calibration.certain_and_wrong) == (2, 1)
    assert result.calibration.log_loss is None
    assert any("exactly 0 or 1" in note for note in result.notes)
