import re

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import ivfkit
from ivfkit import InputError


@pytest.fixture(scope="module")
def embryos():
    """Return synthetic embryos, three per patient, whose birth probability falls with age."""
    rng = np.random.default_rng(0)
    patient = np.repeat(np.arange(200), 3)
    age = rng.integers(26, 45, 200)[patient]
    risk = 1 / (1 + np.exp(0.12 * (age - 33) + rng.normal(0, 0.7, 600)))
    born = (rng.random(200)[patient] < risk).astype(int)
    return pl.DataFrame({"patient": patient, "age": age, "risk": risk, "born": born})


def test_patient_and_age_are_used_without_being_named(embryos):
    result = ivfkit.validate(embryos, "risk", "born")
    naive = ivfkit.validate(embryos, "risk", "born", independent_rows=True, no_age=True)
    assert (result.patients, naive.patients, naive.age_alone) == (200, None, None)
    assert result.auc.high - result.auc.low > 1.2 * (naive.auc.high - naive.auc.low)
    expected = roc_auc_score(embryos["born"], -embryos["age"])
    assert result.age_alone.auc.estimate == pytest.approx(expected)
    young = embryos.filter(pl.col("age") < 35)
    assert result.age_bands[0].auc.estimate == pytest.approx(
        roc_auc_score(young["born"], young["risk"])
    )


def test_age_direction_is_inferred_from_the_outcome(embryos):
    result = ivfkit.validate(embryos.with_columns(born=1 - pl.col("born")), "risk", "born")
    assert result.age_alone.auc.estimate > 0.5
    assert any("backwards" in note for note in result.notes)


def test_age_in_bands_still_gives_age_alone():
    ages = ["18-34", "35-37", "40-42", "999", "18-34"]
    table = {"age": ages, "s": [1, 2, 3, 4, 5], "y": [1, 1, 0, 0, 0]}
    result = ivfkit.validate(table, "s", "y").age_alone
    assert (result.rows, result.auc.estimate) == (4, 2.5 / 4)


def test_missing_outcomes_are_excluded_and_counted():
    table = {
        "s": [0.9, 0.2, 0.1, 0.1, None, "oops", 0.6],
        "y": ["yes", "no", "pending", None, "no", "no", "no"],
    }
    result = ivfkit.validate(table, "s", "y", skip_bad_rows=True)
    assert (result.flow.read, [e.rows for e in result.flow.exclusions], result.rows) == (
        7,
        [1, 2, 1],
        3,
    )
    assert [cell.row for cell in result.bad_cells] == [6]
    assert result.too_few_events


def test_untransferred_embryos_are_not_failures():
    table = {
        "embryo": list("abcde"),
        "transferred": ["yes", "yes", "yes", "no", "no"],
        "s": [8, 9, 7, 1, 2],
        "y": [1, 0, 0, 0, 0],
    }
    result = ivfkit.validate(table, "s", "y")
    assert (result.auc.estimate, result.flow.exclusions[0].reason) == (0.5, "not transferred")


def test_two_embryos_and_one_sac_is_an_unknown_outcome():
    table = {"n": [2, 2, 2, 2, 1, 1, 0], "sacs": [1, 1, 2, 2, 0, 2, 0], "s": range(7)}
    result = ivfkit.validate(table, "s", "sacs", transferred="n")
    assert (result.rows, result.events, [e.rows for e in result.flow.exclusions]) == (4, 3, [1, 2])


def test_cycle_numbers_do_not_join_different_patients():
    table = {"patient": list("aabb"), "cycle": [1] * 4, "s": [2, 1, 4, 3], "y": [1, 0, 1, 0]}
    result = ivfkit.validate(table, "s", "y", cohort="cycle").within_cohort
    assert (result.pairs, result.groups, result.concordance.estimate) == (2, 2, 1)


def test_a_score_that_is_not_a_probability_gets_no_calibration(embryos):
    vendor = embryos.with_columns(pl.col("risk") * 9 + 1)
    for result in (
        ivfkit.validate(vendor, "risk", "born"),
        ivfkit.validate(embryos, "risk", "born", scale="score"),
    ):
        assert (result.calibration, result.calibration_slope, result.decision_curve) == (None,) * 3
        assert result.threshold_source == "youden"


def test_percentages_give_the_same_calibration(embryos):
    expected = ivfkit.validate(embryos, "risk", "born").calibration.intercept.estimate
    percent = embryos.with_columns(pl.col("risk") * 100)
    for table, scale in (
        (percent, "percent"),
        (percent.rename({"risk": "Risk (%)"}), "auto"),
        (percent.with_columns(pl.col("risk").cast(pl.String) + "%"), "auto"),
        (embryos.rename({"risk": "Risk (%)"}), "probability"),
    ):
        result = ivfkit.validate(table, "risk", "born", scale=scale)
        assert result.calibration.intercept.estimate == pytest.approx(expected)
    with pytest.raises(InputError, match="no value is above 1"):
        ivfkit.validate(embryos.rename({"risk": "Risk (%)"}), "risk", "born")


def test_lower_is_better_reverses_score_and_threshold():
    table = {"rank": [1, 2, 3, 4], "y": [1, 1, 0, 0]}
    result = ivfkit.validate(table, "rank", "y", lower_is_better=["rank"], threshold=2)
    metrics = result.classification
    assert (result.auc.estimate, metrics.threshold, metrics.tp, metrics.fp) == (1, 2, 2, 0)


@pytest.mark.parametrize(
    ("options", "pattern"),
    [
        ({"patient": "mother"}, 'no column "mother"'),
        ({"threshold": 50}, "from 0 to 1"),
        ({"threshold": float("nan")}, "finite"),
        ({"subgroups": ["patient"]}, "may have 50"),
        ({"lower_is_better": ["age"]}, "not one of the scores"),
        ({"bootstrap": 5}, "from 200"),
    ],
)
def test_invalid_argument_raises_input_error(embryos, options, pattern):
    with pytest.raises(InputError, match=pattern):
        ivfkit.validate(embryos, "risk", "born", **options)


def test_command_writes_json_html_csv_and_figures(cli, embryos, tmp_path):
    name = "<b>$x$_"
    embryos.rename({"risk": name}).write_csv(table := tmp_path / "a.csv")
    arguments = ("validate", table, "--score", name, "--outcome", "born", "--patient", "patient")
    output = cli(
        *arguments, "--json", "--figures", tmp_path / "svg", "-o", tmp_path / "r.html"
    ).json
    assert output["auc"]["estimate"] == pytest.approx(
        roc_auc_score(embryos["born"], embryos["risk"])
    )
    assert set(output["calibration_slope"]) == {"estimate", "low", "high"}
    figures = {path.stem: path.read_text() for path in (tmp_path / "svg").iterdir()}
    assert set(figures) == {"roc", "calibration", "decision-curve"}
    assert f"&lt;b&gt;$x$_: AUC {output['auc']['estimate']:.2f}" in figures["roc"]
    assert name not in (tmp_path / "r.html").read_text()
    cli(*arguments, "-o", tmp_path / "r.csv")
    assert pl.read_csv(tmp_path / "r.csv")["estimate"][0] == output["auc"]["estimate"]
    assert re.search(r"age alone \(lower is better\) +600", cli(*arguments).out)


def test_the_output_never_replaces_the_table(cli, embryos, tmp_path):
    embryos.write_csv(table := tmp_path / "a.csv")
    before = table.read_bytes()
    run = cli("validate", table, "--score", "risk", "--outcome", "born", "-o", table)
    assert (run.status, table.read_bytes()) == (2, before)


def test_kromp_expansion_auc_matches_scikit_learn(data):
    path = data / "tables/kromp/Clincial_annotations.csv"
    rows = [line.split(";") for line in path.read_text("latin-1").splitlines()[1:]]
    expected = roc_auc_score([int(row[13]) for row in rows], [int(row[3]) for row in rows])
    result = ivfkit.validate(path, "EXP_silver", "LB")
    assert (result.rows, result.auc.estimate) == (754, pytest.approx(expected))


def test_invalid_age_raises_only_if_the_column_is_named():
    table = {"age": [30, 999, 40, 35], "s": [4, 3, 2, 1], "y": [1, 1, 0, 0]}
    result = ivfkit.validate(table, "s", "y")
    assert (result.rows, result.age_alone.rows) == (4, 3)
    assert 'row 2, age: "999"' in result.notes[-1]
    with pytest.raises(InputError, match="row 2, age"):
        ivfkit.validate(table, "s", "y", age="age")


def test_notes_report_only_inferred_settings(embryos):
    unclustered = embryos.drop("patient")
    notes = " ".join(ivfkit.validate(unclustered, "risk", "born").notes)
    assert "risk lies between 0 and 1, so it was taken as the probability of born" in notes
    assert "No patient column was found" in notes
    assert not ivfkit.validate(
        unclustered, "risk", "born", scale="probability", independent_rows=True
    ).notes


@pytest.mark.parametrize("header", ["PatID", "Pt ID", "Couple ID", "patient_nr"])
def test_the_patient_is_found_under_a_clinics_short_name(embryos, header):
    assert ivfkit.validate(embryos.rename({"patient": header}), "risk", "born").patients == 200


@pytest.mark.parametrize(
    ("multiplier", "outlier"), [(1, -1), (1, 45), (10, -1), (100, 999), (10, 99)]
)
def test_sentinel_or_outlier_score_is_rejected(embryos, multiplier, outlier):
    table = embryos.with_columns(vendor=(embryos["risk"] * multiplier).scatter(4, outlier))
    for arguments in ({"score": "vendor"}, {"score": "risk", "compare": ["vendor"]}):
        with pytest.raises(InputError, match="row 5, vendor"):
            ivfkit.validate(table, outcome="born", **arguments)
    valid_rows = table.filter(pl.col("vendor") != outlier)
    skipped = ivfkit.validate(table, "vendor", "born", skip_bad_rows=True)
    assert skipped.auc.estimate == pytest.approx(
        roc_auc_score(valid_rows["born"], valid_rows["vendor"])
    )
    assert ivfkit.validate(table, "vendor", "born", scale="score").rows == 600


@pytest.mark.parametrize("scores", [range(-1, 11), range(88, 100), [-1, 0, 1] * 4])
def test_integer_scores_that_include_a_sentinel_value_are_kept(scores):
    assert ivfkit.validate({"s": list(scores), "y": [0, 1] * 6}, "s", "y").rows == 12


@pytest.mark.parametrize(
    ("yes", "no"), [("+", "-"), ("Pregnant", "not pregnant"), ("Live birth", "No live birth")]
)
def test_label_and_its_negation_parse_as_binary_outcome(yes, no):
    result = ivfkit.validate({"s": [4, 3, 2, 1], "y": [yes, no, yes, no]}, "s", "y")
    assert result.auc.estimate == 3 / 4


def test_third_outcome_label_is_rejected():
    with pytest.raises(InputError, match="miscarriage"):
        ivfkit.validate({"s": [1, 2, 3], "y": ["birth", "no birth", "miscarriage"]}, "s", "y")


def test_a_percentages_threshold_may_be_a_percentage():
    table = {"s": [20, 40, 60, 30], "y": [0, 1, 1, 1]}
    metrics = ivfkit.validate(table, "s", "y", scale="percent", threshold=40).classification
    assert (metrics.tp, metrics.fp, metrics.fn, metrics.tn) == (2, 0, 1, 1)


def test_skewed_score_slightly_above_1_is_not_an_outlier(embryos):
    table = embryos.with_columns(hormone=embryos["risk"].clone().scatter(4, 2.07))
    result = ivfkit.validate(table, "hormone", "born")
    assert (result.rows, result.is_probability) == (600, False)
