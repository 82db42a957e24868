"""The default order, on grades that a person entered."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import ivfkit

GRADES = st.tuples(st.integers(1, 6), st.sampled_from("ABC"), st.sampled_from("ABC"))
EMBRYOS = st.fixed_dictionaries(
    {
        "grade": st.one_of(GRADES.map("{0[0]}{0[1]}{0[2]}".format), st.sampled_from(["MOR", "2"])),
        "day": st.sampled_from([5, 6, 7, None]),
        "pn": st.sampled_from([2, 2, 2, 1, 0, 3, None]),
        "pgt": st.sampled_from([None, None, "euploid", "mosaic", "aneuploid", "no result"]),
    }
)
COHORTS = st.lists(EMBRYOS, min_size=1, max_size=8)


def name_embryos(embryos, patient="P"):
    return [{"patient": patient, "embryo": f"E{n}", **item} for n, item in enumerate(embryos)]


def get_ranks(*embryos):
    rows = name_embryos({"grade": item} if isinstance(item, str) else item for item in embryos)
    results = {row.embryo: row.rank for row in ivfkit.rank(rows)}
    return [results[row["embryo"]] for row in rows]


def test_icm_and_te_precede_expansion_and_morula_is_last():
    order = ["5AA", "4AA", "3AA", "4BA", "4AB", "5BB", "3BB", "4CB", "4BC", "5CC", "2", "1", "MOR"]
    assert get_ranks(*order, "8 cells") == list(range(1, 15))


def test_earlier_day_ranks_higher_unless_it_has_more_c_letters():
    embryos = [("4AA", 5), ("4BB", "Day 5"), ("4AA", "D6"), ("4AA", 7.0), ("4BC", "5")]
    assert get_ranks(*({"grade": grade, "day": day} for grade, day in embryos)) == [1, 2, 3, 4, 5]


def test_day_7_blastocyst_with_two_cs_comes_after_an_early_one_of_day_5():
    embryos = [("3BC", 7), ("3CC", 6), ("2AA", 5), ("1", 5), ("4CC", 7), ("2", 7), ("MOR", 5)]
    assert get_ranks(*({"grade": grade, "day": day} for grade, day in embryos)) == [
        1,
        2,
        3,
        4,
        5,
        6,
        7,
    ]


def test_cohort_ranks_are_independent():
    cohorts = [["4CC", "1", "4AA"], ["2", "4AA", "4CC"], ["1", "3CC"], ["MOR", "3CC", "3CC"]]
    rows = [
        name_embryos(({"grade": g, "day": 5} for g in c), f"P{n}") for n, c in enumerate(cohorts)
    ]
    results = sorted(
        ivfkit.rank([r for own in rows for r in own]), key=lambda r: (r.patient, r.embryo)
    )
    assert [row.rank for row in results] == [2, 3, 1, 3, 1, 2, 2, 1, 3, 1, 1]


def test_day_is_derived_from_tb():
    assert get_ranks({"grade": "4AA", "tB": 131}, {"grade": "4BB", "tB": 108}) == [2, 1]


def test_equal_grades_tie_with_competition_ranking():
    assert get_ranks("4AB", "4ab", "4 A B", "BL4AB", "4A-B+", "3AB") == [1, 1, 1, 1, 1, 6]


def test_each_embryo_has_the_stage_of_its_grade():
    rows = ivfkit.rank(name_embryos({"grade": grade} for grade in ("2", "MOR", "8 cells", None)))
    assert [row.stage for row in rows] == ["blastocyst", "morula", "cleavage", None]


def test_grade_may_be_in_three_columns():
    embryos = [{"expansion": 4, "ICM": "B", "TE": "B"}, {"expansion": 3, "ICM": "A", "TE": "A"}]
    assert get_ranks(*embryos) == [2, 1]


def test_pgt_comes_before_the_grade():
    embryos = [("3CC", "euploid"), ("4BB", None), ("4BB", "no result"), ("5AA", "mosaic")]
    assert get_ranks(*({"grade": grade, "pgt": pgt} for grade, pgt in embryos)) == [1, 2, 2, 4]


@pytest.mark.parametrize("pronuclei", [1, 0, "2.1PN"])
def test_other_than_two_pronuclei_rank_later_with_a_note_to_counsel(pronuclei):
    first, second = ivfkit.rank(
        name_embryos([{"grade": "5AA", "pn": pronuclei}, {"grade": "3CC", "pn": "2PN"}])
    )
    assert (first.embryo, second.rank) == ("E1", 2)
    assert "counsel" in second.reason
    assert not first.flags


@pytest.mark.parametrize(
    ("entered", "cause"),
    [
        ({"pn": 3}, "3PN"),
        ({"pgt": "Aneuploid"}, "aneuploid"),
        ({"grade": "4DA"}, "ICM D"),
        ({"grade": "CD"}, "TE D"),
        ({"grade": "deg"}, "not viable"),
        ({"viable": "no"}, "not viable"),
        ({"status": "Transferred"}, "already used"),
        ({"used": "yes"}, "already used"),
        ({"fate": "discarded"}, "discarded"),
    ],
)
def test_ineligible_embryo_is_excluded_with_the_cause(entered, cause):
    first, last = ivfkit.rank(name_embryos([{"grade": "5AA"} | entered, {"grade": "3CC"}]))
    assert (first.embryo, first.rank) == ("E1", 1)
    assert (last.status, last.rank, last.reason) == ("ineligible", None, f"Ineligible: {cause}.")


def test_ungraded_embryo_is_unassessed_despite_an_earlier_cell_count():
    rows = ivfkit.rank(name_embryos([{"grade": None, "cells": 8}, {"grade": "MOR", "cells": 6}]))
    assert [(row.status, row.missing[-1]) for row in rows] == [
        ("ranked", "day"),
        ("unassessed", "grade"),
    ]


def test_reason_names_the_neighbour_the_cause_the_tie_and_what_is_missing():
    rows = ivfkit.rank(
        name_embryos(
            [{"grade": "4AB", "day": 5}, *[{"grade": "4AA", "day": 5}] * 2, {"grade": "4BB"}]
        )
    )
    assert [row.reason for row in rows[1:]] == [
        "Expanded blastocyst (4AA), day 5, ahead of E0 because it has a better trophectoderm, "
        "and tied with E1, as the policy does not separate them.",
        "Expanded blastocyst (4AB), day 5, after E1, which has a better trophectoderm.",
        "Expanded blastocyst (4BB), after E0, which has a better inner cell mass. "
        "Ranked on what is known: missing day.",
    ]


@given(COHORTS, COHORTS, st.randoms())
def test_ranking_is_invariant_to_row_order_and_other_patients(own, others, random):
    mixed = name_embryos(own) + name_embryos(others, "Q")
    random.shuffle(mixed)

    def get_own_results(rows):
        return [
            (r.embryo, r.rank, r.reason, r.missing) for r in ivfkit.rank(rows) if r.patient == "P"
        ]

    assert get_own_results(mixed) == get_own_results(name_embryos(own))


@given(COHORTS, EMBRYOS, GRADES, GRADES)
def test_better_grade_never_lowers_a_rank(others, embryo, a, b):
    worse = f"{min(a[0], b[0])}{max(a[1], b[1])}{max(a[2], b[2])}"
    better = f"{max(a[0], b[0])}{min(a[1], b[1])}{min(a[2], b[2])}"
    low, high = (get_ranks(embryo | {"grade": grade}, *others)[0] for grade in (worse, better))
    assert (high or 0) <= (low or 0)


@given(COHORTS)
def test_exactly_the_eligible_embryos_are_ranked(embryos):
    eligible = [item["pn"] != 3 and item["pgt"] != "aneuploid" for item in embryos]
    assert [rank is not None for rank in get_ranks(*embryos)] == eligible


@pytest.mark.parametrize("column", ["day", "pn"])
def test_blank_value_is_ranked_on_the_known_values(column):
    known = {"day": 5, "pn": 2}
    blank = known | {column: None}
    embryos = [blank | {"grade": "4AA"}, known | {"grade": "4BA"}, blank | {"grade": "4BB"}]
    assert get_ranks(*embryos) == [1, 2, 3]


def test_blank_day_does_not_reorder_the_embryos_that_have_one():
    embryos = [("4BB", 5), ("4AA", 6), ("4BA", None), ("4AB", None)]
    assert get_ranks(*({"grade": grade, "day": day} for grade, day in embryos)) == [1, 2, 3, 4]


@pytest.mark.parametrize(
    "grades",
    [
        ("8A", "8B", "8C", "8D", "7A", "4A", "4C"),
        ("8-1", "8/2", "8 III", "8c IV", "7 cells grade A", "4 cell A", "4c G3"),
    ],
)
def test_cleavage_grade_notations_are_parsed(grades):
    assert get_ranks(*({"grade": grade, "day": 3} for grade in grades)) == [1, 2, 3, 4, 5, 6, 7]


def test_4a_is_four_cells_only_where_it_cannot_be_a_blastocyst():
    assert get_ranks("8A", "4A") == [1, 2]
    for cohort in (["4A", "4BB", "8A"], [{"grade": "4A", "day": 5}], ["4A", "3B"]):
        with pytest.raises(ivfkit.InputError, match='"4A" is not a grade'):
            get_ranks(*cohort)


def test_gardner_c_is_never_read_as_cells():
    assert get_ranks("4 C A", "4CB", "4 C C", "2", "8A") == [1, 2, 3, 4, 5]


def test_grade_1_is_best_with_a_day_3_cell_count():
    assert get_ranks(*({"grade": grade, "cells": 8, "day": 3} for grade in (3, 1, 2))) == [3, 1, 2]


def test_letters_in_their_own_columns_complete_a_grade_column():
    embryos = [{"grade": 4, "ICM": letter, "TE": letter} for letter in "CAD"]
    assert get_ranks(*embryos) == [2, 1, None]


def test_earlier_day_does_not_raise_a_cleavage_stage_rank():
    assert get_ranks({"cells": 2, "day": 2}, {"cells": 8, "day": 3}) == [2, 1]


def test_abnormal_divisions_and_fragmentation_lower_a_cleavage_stage_rank():
    usual = {"cells": 8, "day": 3, "direct": False, "fragmentation": 5}
    assert get_ranks(usual | {"direct": True}, usual | {"fragmentation": 20}, usual) == [3, 2, 1]


def test_cell_count_without_a_day_uses_the_cohort_day():
    assert get_ranks({"cells": 8}, {"cells": 4}, {"cells": 6, "day": 3}) == [1, 3, 2]
