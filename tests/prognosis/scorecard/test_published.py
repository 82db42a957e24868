"""Expected values are read from the paper's table, with its three misprints corrected."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ivfkit
from ivfkit.prognosis.scorecard.published import PUBLISHED_SCORECARD

BEST = {"age": 30, "bmi": 22, "fsh": 6, "afc": 15, "amh": 6, "oocytes": 12, "endometrium": 12}
WORST = {"age": 44, "bmi": 42, "fsh": 30, "afc": 1, "amh": 0.2, "oocytes": 0, "endometrium": 5}
POINTS = {
    "age": {34: 4, 34.9: 4, 35: 3, 37: 3, 37.9: 3, 38: 2, 40: 2, 40.9: 2, 41: 1},
    "bmi": {12.9: 1, 13: 2, 14.9: 2, 15: 3, 18.4: 3, 18.5: 4, 24.95: 4, 25: 3, 35: 2, 40: 1},
    "fsh": {10: 4, 10.5: 3, 11: 3, 15: 3, 16: 2, 25: 2, 25.1: 1},
    "afc": {2: 1, 3: 2, 6: 2, 7: 3, 10: 3, 11: 4},
    "amh": {0.5: 1, 0.51: 2, 1.27: 2, 1.28: 3, 5.18: 3, 5.19: 4},
    "oocytes": {
        0: 1,
        2: 1,
        3: 2,
        5: 2,
        6: 3,
        10: 3,
        11: 4,
        15: 4,
        16: 3,
        30: 3,
        31: 2,
        45: 2,
        46: 1,
    },
    "endometrium": {6: 1, 6.5: 2, 7: 2, 8: 2, 9: 3, 10.9: 3, 11: 4},
}


@pytest.mark.parametrize("name", POINTS)
def test_the_edges_of_every_band_score_as_printed(name):
    scores = ivfkit.scorecard({name: [float(value) for value in POINTS[name]]})
    actual = [next(i.points for i in result.indicators if i.name == name) for result in scores]
    assert actual == list(POINTS[name].values())


def test_the_score_is_the_weighted_sum_of_points():
    (result,) = ivfkit.scorecard(age=36, bmi=22, fsh=17, afc=2, amh=2, oocytes=4, endometrium=11)
    by_hand = 3 * 0.1748 + 4 * 0.0785 + 2 * 0.0581 + 0.1214 + 3 * 0.1616 + 2 * 0.2307 + 4 * 0.1749
    assert result.score == pytest.approx(by_hand)
    assert (result.grade, result.outcome_rate) == ("B-D", None)
    assert [i.category for i in result.indicators] == list("BACDBCA")


def test_the_outer_grades_carry_the_published_pregnancy_rates():
    (best,), (worst,) = ivfkit.scorecard(**BEST), ivfkit.scorecard(**WORST)
    assert (best.score, best.grade, best.outcome_rate.estimate) == (4, "A", 0.5382)
    assert (worst.score, worst.grade, worst.outcome_rate.estimate) == (1, "E", 0.009)


def test_a_score_on_a_cut_off_takes_the_lower_grade():
    actual = PUBLISHED_SCORECARD.grade_bands.find_indices(np.array([2.38, 2.3801, 3.84, 3.8401]))
    assert [PUBLISHED_SCORECARD.grades[i] for i in actual] == ["E", "B-D", "B-D", "A"]


def test_amh_in_pmol_that_converts_onto_a_boundary_stays_in_its_band():
    (result,) = ivfkit.scorecard(amh="9.0678 pmol/L")  # 1.27 times 7.14
    assert result.indicators[4].points == 2


def test_a_missing_indicator_gives_a_range_and_no_score():
    (result,) = ivfkit.scorecard(**BEST | {"oocytes": None})
    assert (result.score, result.grade, result.missing) == (None, None, ("oocytes",))
    assert (result.score_low, result.score_high) == pytest.approx((4 - 3 * 0.2307, 4))
    assert result.possible_grades == ("A", "B-D")


def test_a_range_within_one_grade_gives_that_grade():
    (result,) = ivfkit.scorecard(**WORST | {"fsh": None})
    assert (result.score, result.grade) == (None, "E")


def test_no_rate_is_reported_for_donor_eggs():
    (result,) = ivfkit.scorecard(**WORST, donor_eggs=True)
    assert result.outcome_rate is None
    assert any("donor" in note for note in result.notes)


@given(st.floats(0, 200), st.sampled_from(PUBLISHED_SCORECARD.indicators))
def test_every_value_is_in_the_one_band_whose_label_holds_it(value, indicator):
    value = round(value, 6)

    def contains_value(label):
        low, _, high = label.partition(" to ")
        tests = [low] if not high else [low if low[0] == ">" else f"≥{low}", high]
        tests = [test if test[0] in "<>≤≥" else f"≤{test}" for test in tests]
        signs = {"<": np.less, ">": np.greater, "≤": np.less_equal, "≥": np.greater_equal}
        return all(signs[test[0]](value, float(test[1:])) for test in tests)

    holding = [band for band, label in enumerate(indicator.labels) if contains_value(label)]
    assert holding == indicator.bands.find_indices(np.array([value])).tolist()


@pytest.mark.parametrize(
    ("values", "named"),
    [({"age": 340}, "age"), ({"age": 30, "endometrium": 77}, "endometrium"), ({"agee": 3}, "agee")],
)
def test_an_impossible_value_raises_with_its_name(values, named):
    with pytest.raises(ivfkit.InputError, match=named):
        ivfkit.scorecard(**values)


def test_a_table_without_any_indicator_is_rejected():
    with pytest.raises(ivfkit.InputError, match="None of the card's indicators"):
        ivfkit.scorecard({"height": [170]})
