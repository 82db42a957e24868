"""The shipped policies, and a lab's own."""

import pytest

import ivfkit
from ivfkit.ranking.policy import parse_policy

IDEAL = {"t2": 26.0, "t3": 37.0, "t4": 37.5, "t5": 52.0}


def rank_in_row_order(policy, *embryos):
    rows = [{"embryo": f"E{n}", **item} for n, item in enumerate(embryos)]
    return sorted(ivfkit.rank(rows, policy=policy), key=lambda row: row.row)


def test_meseguer_classes_rank_in_published_order():
    slow_s2, slow_cc2, late = {"t4": 39.0}, {"t2": 24.0}, {"t5": 60.0}
    sides = [a | b | c for a in ({}, late) for b in ({}, slow_s2) for c in ({}, slow_cc2)]
    rows = rank_in_row_order("meseguer", *(IDEAL | side for side in sides), IDEAL | {"t2": 33.0})
    assert [row.policy_class for row in rows] == [
        "A+",
        "A-",
        "B+",
        "B-",
        "C+",
        "C-",
        "D+",
        "D-",
        "E",
    ]
    assert [row.rank for row in rows] == list(range(1, 10))


@pytest.mark.parametrize("t5", [48.8, 56.6])
def test_time_thresholds_are_inclusive(t5):
    (row,) = rank_in_row_order("meseguer", {"t2": 26.1, "t3": 38.0, "t4": 38.76, "t5": t5})
    assert row.policy_class == "A+"


def test_missing_time_gives_both_classes_and_the_lower_rank():
    rows = rank_in_row_order(
        "meseguer", IDEAL, IDEAL | {"t4": None}, IDEAL | {"t4": 40}, {"t2": 26}
    )
    assert [(row.rank, row.policy_class) for row in rows] == [
        (1, "A+"),
        (2, "A+ or B+"),
        (2, "B+"),
        (None, None),
    ]
    assert "missing s2" in rows[1].reason


def test_cleavage_policy_prefers_eight_regular_cells_on_day_3():
    good = {"day": 3, "cells": 8, "fragmentation": 5, "multinucleated": "no", "uneven": "no"}
    changes = [
        {},
        {"uneven": "yes"},
        {"fragmentation": 15},
        {"cells": 9},
        {"cells": 7},
        {"fragmentation": 30},
        {"multinucleated": "yes"},
    ]
    assert [
        row.rank for row in rank_in_row_order("cleavage", *(good | item for item in changes))
    ] == [
        1,
        2,
        3,
        4,
        5,
        6,
        7,
    ]


def test_cleavage_policy_derives_cell_count_and_prefers_four_on_day_2():
    day_2 = IDEAL | {"day": 2}
    rows = rank_in_row_order("cleavage", day_2 | {"t5": 43}, day_2, day_2 | {"t4": 46})
    assert [(row.rank, row.reason[:7]) for row in rows] == [
        (2, "5 cells"),
        (1, "4 cells"),
        (3, "3 cells"),
    ]


CUSTOM_POLICY = """
[ineligible]
Sperm = ["testicular"]
pn = []

[[step]]
column = "Vendor score"
prefer = "higher"
cuts = [5, 8]

[[step]]
column = "Look"
order = ["Top", ["fair", "average"], "poor"]
"""


def test_custom_policy_uses_custom_columns_and_inherits_safeguards(tmp_path):
    (path := tmp_path / "lab.toml").write_text(CUSTOM_POLICY)
    cells = [
        (8, "poor", {}),
        (7, "top", {}),
        (5, "Fair", {}),
        (6, "average", {}),
        (None, "top", {}),
    ]
    cells += [
        (9, "top", more) for more in ({"pn": 3}, {"pgt": "aneuploid"}, {"sperm": "Testicular"})
    ]
    rows = rank_in_row_order(
        path,
        *({"vendor_score": score, "look": look, "pn": 2} | more for score, look, more in cells),
    )
    assert [row.rank for row in rows] == [1, 2, 4, 4, 2, 6, None, None]
    assert rows[0].reason.startswith("Vendor score 8, Look poor, ahead of E1")


def test_custom_policy_orders_custom_grades():
    policy = parse_policy('[[step]]\ncolumn = "Grade"\norder = ["good", "fair", "poor"]', "own")
    assert [
        row.rank for row in rank_in_row_order(policy, {"grade": "Poor"}, {"grade": "good"})
    ] == [2, 1]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"look": "tpo", "vendor score": 3, "sperm": None}, 'row 1, Look: "tpo"'),
        ({"look": "top"}, "Vendor score"),
    ],
)
def test_value_or_column_that_the_policy_cannot_use_is_refused(row, cause):
    with pytest.raises(ivfkit.InputError, match=cause):
        rank_in_row_order(parse_policy(CUSTOM_POLICY, "lab"), row)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[[step]", "line 1"),
        ("name = 'x'", "step"),
        ("[[step]]\ncolumn = 'day'", "exactly one"),
        ("[[step]]\ncolumn = 'day'\nprefre = 'lower'", "prefre"),
        ("[[step]]\ncolumn = 'day'\nprefer = 'early'", "early"),
        ("[[step]]\ncolumn = 't5'\nwithin = [56, 48]", "rising order"),
        ("[[step]]\ncolumn = 'pgt'\nprefer = 'higher'", "not a number"),
        ("[[step]]\ncolumn = 'te'\norder = ['A', 'a']", "twice"),
        ("[[step]]\ncolumn = 'te'\norder = ['A', 'X']", '"X"'),
        ("ineligible.pgt = ['aneupliod']\n[[step]]\ncolumn = 'day'\nprefer = 'lower'", "aneupliod"),
        ("ineligible.pn = 'three'\n[[step]]\ncolumn = 'day'\nprefer = 'lower'", "needs a list"),
        ("classes.A = [3]\n[[step]]\ncolumn = 't5'\nwithin = [48, 56]", "class A"),
        ("format = 2\n[[step]]\ncolumn = 'day'\nprefer = 'lower'", "format"),
    ],
)
def test_invalid_policy_is_rejected_on_load(text, cause):
    with pytest.raises(ivfkit.InputError, match=cause):
        parse_policy(text, "lab")


def test_custom_grades_may_be_numeric_and_d_still_excludes(tmp_path):
    path = tmp_path / "own.toml"
    path.write_text('[[step]]\ncolumn = "grade"\norder = [1, 2, 3]')
    table = {"embryo": list("abcd"), "grade": [3, 1, 2, 1], "icm": [None, None, None, "D"]}
    rows = ivfkit.rank(table, policy=path)
    assert [(row.embryo, row.rank) for row in rows] == [("b", 1), ("c", 2), ("a", 3), ("d", None)]
    assert rows[0].reason.startswith("Grade 1")
