import numpy as np
import pytest
from scipy.stats import f_oneway

import ivfkit
from ivfkit.outcomes.dataset import Dataset, Feature
from ivfkit.prognosis.scorecard.discretization import (
    count_by_value,
    find_bands,
    find_entropy_cuts,
    find_grade_bands,
    round_boundary,
)
from ivfkit.prognosis.scorecard.fitting import (
    ScorecardSettings,
    compute_anova_p_value,
    fit_scorecard,
)
from ivfkit.prognosis.scorecard.weights import compute_oob_importance
from ivfkit.synthetic.tables.cohorts import (
    PLANTED_CARD,
    PlantedIndicator,
    simulate_scorecard_cohort,
)


def build_dataset(cohort):
    features = tuple(map(Feature, cohort.columns))
    values = np.column_stack(list(cohort.columns.values()))
    return Dataset(features, values, cohort.outcome, cohort.patient)


@pytest.mark.parametrize("seed", [21, 22])
def test_simulated_cuts_points_and_weights_are_recovered(seed):
    cohort = simulate_scorecard_cohort(60_648, seed)
    fitted = fit_scorecard(build_dataset(cohort), ScorecardSettings())
    assert [i.name for i in fitted.indicators] == list(PLANTED_CARD)
    for actual in fitted.indicators:
        planted = PLANTED_CARD[actual.name]
        assert actual.weight == pytest.approx(planted.weight, abs=0.03)
        if planted.cuts:
            tolerance = 0.2 * cohort.columns[actual.name].std()
            assert [c.value for c in actual.bands.cuts] == pytest.approx(
                planted.cuts, abs=tolerance
            )
            assert actual.points == planted.points
        else:
            assert actual.source == "WHO"


def test_mdlp_accepts_a_cut_only_if_the_gain_exceeds_its_cost():
    # A pure split of n rows saves n bits and costs log2(n - 1) + log2(7) - 2.
    assert find_entropy_cuts(np.array([2.0, 2.0]), np.array([0.0, 2.0]), 3) == [1]
    # 30% against 70% saves 0.119 bits a row: 4.7 against a cost of 9.6, then 47 against 13.
    assert find_entropy_cuts(np.array([20.0, 20.0]), np.array([6.0, 14.0]), 3) == []
    assert find_entropy_cuts(np.array([200.0, 200.0]), np.array([60.0, 140.0]), 3) == [1]


def test_entropy_finds_no_bands_in_noise():
    rng = np.random.default_rng(0)
    draws = (count_by_value(rng.normal(size=3000), rng.random(3000) < 0.3) for _ in range(20))
    assert not any(map(find_bands, draws))


def test_a_unimodal_indicator_is_kept_despite_equal_means():
    values = np.repeat(np.arange(9.0), 1000)
    outcome = np.tile(np.arange(1000), 9) < np.where((values >= 3) & (values < 6), 450, 150)
    data = Dataset((Feature("dose"),), values[:, None], outcome, np.arange(9000))
    fitted = fit_scorecard(data, ScorecardSettings())
    assert fitted.screening[0].p_value == pytest.approx(1)
    assert fitted.indicators[0].labels == ("<3", "3 to <6", "≥6")
    assert fitted.indicators[0].points == (1, 4, 1)


def test_anova_matches_scipy():
    first, second = np.random.default_rng(1).normal([[0], [0.3]], size=(2, 80))
    assert compute_anova_p_value(first, second[:50]) == pytest.approx(
        f_oneway(first, second[:50]).pvalue
    )


def test_importance_is_the_known_rise_in_squared_error():
    # Shuffling a fair flag that moves the chance by 0.4 adds half of 0.4 squared.
    rng = np.random.default_rng(2)
    points = rng.choice([1.0, 4.0], size=(40_000, 2))
    outcome = rng.random(40_000) < np.where(points[:, 0] == 4, 0.6, 0.2)
    assert compute_oob_importance(points, outcome, 0) == pytest.approx([0.08, 0], abs=0.01)


def test_five_simulated_grades_are_found():
    rng = np.random.default_rng(3)
    scores = rng.uniform(1, 4, 40_000).round(2)
    probability = np.array([0.02, 0.1, 0.22, 0.38, 0.55])[
        np.searchsorted([1.6, 2.4, 3, 3.6], scores)
    ]
    bands, grades = find_grade_bands(scores, rng.random(40_000) < probability)
    assert grades == tuple("EDCBA")
    assert [cut.value for cut in bands.cuts] == pytest.approx([1.6, 2.4, 3, 3.6], abs=0.05)


@pytest.mark.parametrize(("gap", "cut"), [((34, 35), 35), ((1.26, 1.31), 1.3), ((4, 8), 6)])
def test_a_boundary_has_the_fewest_decimals_in_its_gap(gap, cut):
    assert round_boundary(*gap) == cut


@pytest.fixture(scope="module")
def trained_card(tmp_path_factory):
    cohort, path = (
        simulate_scorecard_cohort(6000, 5),
        tmp_path_factory.mktemp("card") / "card.ivfkit",
    )
    return cohort, path, ivfkit.train_scorecard(cohort.table, "live_birth", output=path)


def test_held_out_rates_fall_from_grade_a_to_e(trained_card):
    _, _, report = trained_card
    rates = [grade.held_out_rate.estimate for grade in report.grades]
    assert [grade.grade for grade in report.grades] == list("ABCDE")
    assert rates == sorted(rates, reverse=True)
    assert report.age_alone_auc.high < report.auc.low
    assert len(report.fold_stability) == 10


def test_a_saved_card_grades_patients_as_it_did_in_training(trained_card):
    cohort, path, report = trained_card
    grades = [result.grade for result in ivfkit.scorecard(cohort.table, model=path)]
    assert [grades.count(g.grade) for g in report.grades] == [g.cycles for g in report.grades]


def test_no_rate_is_reported_outside_the_fitted_ages(trained_card):
    cohort, path, _ = trained_card
    patient = {name: column[0] for name, column in cohort.columns.items()}
    assert ivfkit.scorecard(model=path, **patient)[0].outcome_rate
    assert ivfkit.scorecard(model=path, **patient | {"age": 52})[0].outcome_rate is None


def test_an_update_reports_changed_boundaries_and_grades(trained_card, tmp_path):
    _, path, _ = trained_card
    later = PLANTED_CARD | {"age": PlantedIndicator((36,), (4, 1), 0.26)}
    table, new = simulate_scorecard_cohort(8000, 6, later).table, tmp_path / "new.ivfkit"
    changes = ivfkit.train_scorecard(table, update=path, output=new).changes
    assert (
        changes.indicators[0].new_bands == ("<36: 4", "≥36: 1") != changes.indicators[0].old_bands
    )
    both = zip(*(ivfkit.scorecard(table, model=card) for card in (path, new)), strict=True)
    expected = [(a.row, a.grade, b.grade) for a, b in both if a.grade != b.grade]
    assert [(move.row, move.old, move.new) for move in changes.moved] == expected != []


def test_an_update_on_the_new_cycles_alone_is_rejected(trained_card):
    with pytest.raises(ivfkit.InputError, match="old ones and the new"):
        ivfkit.train_scorecard(simulate_scorecard_cohort(500, 7).table, update=trained_card[1])


def test_impossible_values_are_listed_and_a_wrong_unit_is_rejected():
    table = simulate_scorecard_cohort(600, 8).table
    table["endometrium"][4] = 105
    data = ivfkit.train_scorecard(table, "live_birth").data
    assert data.blanks == {"endometrium": 1}
    assert data.bad_cells[0].startswith('row 5, endometrium: "105" is outside 1-30 mm')
    with pytest.raises(ivfkit.InputError, match=r"endometrium.*unit"):
        ivfkit.train_scorecard(table | {"endometrium": 10 * table["endometrium"]}, "live_birth")


def test_a_card_fitted_on_noise_adds_a_caution_to_every_score(tmp_path):
    table = simulate_scorecard_cohort(600, 9).table
    table["live_birth"] = np.random.default_rng(0).permutation(table["live_birth"])
    report = ivfkit.train_scorecard(table, "live_birth", force="afc", output=tmp_path / "m")
    assert {"bmi", "afc"} <= set(report.card.names)
    assert (
        "did not clearly beat chance" in ivfkit.scorecard(model=tmp_path / "m", afc=9)[0].notes[0]
    )


def test_cuts_on_the_register_fall_where_its_bands_start(data):
    report = ivfkit.train_scorecard(data / "tables/hfea/register-2017.csv.gz", inputs="age,oocytes")
    age, oocytes = ([cut.value for cut in i.bands.cuts] for i in report.card.indicators)
    assert set(age) <= {35, 38, 40, 43, 45}
    assert oocytes[:2] == [1, 6]
    assert 0.63 < report.auc.estimate < 0.69
