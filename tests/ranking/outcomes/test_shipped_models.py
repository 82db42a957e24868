"""The two models fitted on McCoy's embryos, and the result on Kromp's."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import ivfkit
from ivfkit.ranking.outcomes.serialization import load_embryo_model

SCRIPT = runpy.run_path(str(Path(__file__).parents[3] / "training/embryo_outcomes.py"))


def retrain_shipped_model(name, data, directory):
    report = SCRIPT["train_" + name.replace("-", "_")](data, directory / name)
    actual, expected = (load_embryo_model(path).fitted.weights for path in (directory / name, name))
    np.testing.assert_allclose(actual, expected, atol=1e-2)
    return report


def test_division_features_predict_blastocyst_formation(data, tmp_path):
    report = retrain_shipped_model("blastocyst-formation", data, tmp_path)
    assert report.auc.estimate >= 0.77
    assert all("division" in name for name in report.inputs)


def test_age_and_grade_predict_euploidy_at_least_as_well_as_age(data, tmp_path):
    report = retrain_shipped_model("euploidy", data, tmp_path)
    assert report.auc.estimate >= report.age_alone_auc.estimate


def test_kromp_model_reports_no_discrimination(data):
    report = SCRIPT["train_kromp_live_birth"](data)
    assert (report.embryos, report.orders_embryos) == (754, False)
    assert "did not clearly beat chance" in report.cautions[0]


def test_a_normal_cleavage_ranks_above_a_precocious_one():
    columns = (
        "embryo",
        "first division",
        "cells after first division",
        "second division",
        "cells after second division",
    )
    rows = [
        dict(zip(columns, row, strict=True))
        for row in (("a", "P", 4, "M", 7), ("b", "N", 2, "N", 4))
    ]
    best, worst = ivfkit.rank(rows, model="blastocyst-formation")
    assert (best.embryo, worst.rank) == ("b", 2)
    assert best.chance.low > 0.7 > 0.3 > worst.chance.estimate


def test_euploidy_model_sets_biopsy_priority_and_preserves_order():
    table = {
        "embryo": list("abc"),
        "age": [38] * 3,
        "grade": ["4BB", "4AA", "4CC"],
        "day": [5, 6, 5],
        "pgt": [None, None, "euploid"],
    }
    rows = ivfkit.rank(table, model="euploidy")
    assert [(row.embryo, row.rank, row.model_rank) for row in rows] == [
        ("c", 1, None),
        ("a", 2, 2),
        ("b", 3, 1),
    ]
    assert rows[0].chance is None
    assert "Priority 1 for biopsy" in rows[2].reason
    assert "not a diagnosis" in " ".join(rows.cautions)


def test_euploidy_model_uses_donor_age(cli):
    def predict_probability(*options):
        return cli("predict", "euploidy", "--grade", "4BB", *options, "--json").json[0][
            "probability"
        ]

    assert predict_probability(
        "--age", 45, "--donor-eggs", "--donor-age", 31
    ) == predict_probability("--age", 31)
    assert predict_probability("--age", 31)["low"] > predict_probability("--age", 43)["high"]


def test_transfer_rejects_euploidy_model():
    with pytest.raises(ivfkit.InputError, match="not the result of a transfer"):
        ivfkit.transfer([{"embryo": "a", "age": 35, "grade": "4AA"}], model="euploidy")
