"""`train_outcome` and `predict`, mostly on simulated cycles with known probabilities."""

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import ivfkit
from ivfkit.io.model_file import read_model
from ivfkit.synthetic.tables.cohorts import simulate_outcome_cohort

PATIENT = {"age": 33, "amh": 2.2, "oocytes": 10, "protocol": "long"}


def train_logistic(table, **options):
    return ivfkit.train_outcome(table, "live_birth", **{"method": "logistic"} | options)


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    table = simulate_outcome_cohort(4000, 0).table
    table["oocytes"] = np.maximum(table["oocytes"], 1)
    table["protocol"] = np.array(["Long", "short"])[np.arange(4000) % 2]
    path = tmp_path_factory.mktemp("model") / "model.ivfkit"
    train_logistic(table, inputs=list(PATIENT), output=path)
    return path


def test_default_compares_all_families_and_selects_simplest_noninferior():
    cohort = simulate_outcome_cohort(1200, 1)
    report = ivfkit.train_outcome(cohort.table, "live_birth")
    assert (len(report.methods), report.method) == (11, "logistic")
    assert report.auc.estimate == pytest.approx(
        roc_auc_score(cohort.outcome, cohort.probability), abs=0.06
    )
    by_age = roc_auc_score(cohort.outcome, -cohort.columns["age"])
    assert report.age_alone_auc.estimate == pytest.approx(by_age)
    assert report.data.patients == len(set(cohort.patient))


def test_nonlinear_family_is_selected_for_interaction():
    rng = np.random.default_rng(2)
    a, b = rng.normal(size=(2, 1500))
    table = {"a": a, "b": b, "live_birth": rng.random(1500) < np.where(a * b > 0, 0.55, 0.15)}
    assert train_logistic(table, method="logistic,mlp").method == "mlp"


def test_grouped_folds_prevent_patient_leakage():
    rng = np.random.default_rng(3)
    patient = np.repeat(np.arange(150), 6)
    table = {name: rng.normal(size=150)[patient] for name in "abc"}
    table["live_birth"] = (rng.random(150) < 0.4)[patient]
    assert train_logistic(table, method="boosting").auc.low > 0.7
    grouped = train_logistic(table | {"Patient ID": patient}, method="boosting")
    assert "did not clearly beat chance" in grouped.cautions[0]


def test_predictions_are_calibrated_and_intervals_cover_true_probability(tmp_path):
    train_logistic(
        simulate_outcome_cohort(5000, 4).table, method="naive-bayes", output=tmp_path / "m"
    )
    test = simulate_outcome_cohort(2000, 5)
    result = [item.probability for item in ivfkit.predict(tmp_path / "m", test.table)]
    estimate, low, high = np.array([(p.estimate, p.low, p.high) for p in result]).T
    assert np.polyfit(estimate, test.probability, 1)[0] == pytest.approx(1, abs=0.2)
    assert estimate.mean() == pytest.approx(test.probability.mean(), abs=0.02)
    assert ((low <= test.probability) & (test.probability <= high)).mean() > 0.9
    assert (high - low).mean() < 0.2


def test_temporal_validation_detects_drift():
    cohort = simulate_outcome_cohort(4000, 6)
    year = 2016 + np.arange(4000) // 1000
    is_retained = np.random.default_rng(0).random(4000) < np.where(year == 2019, 0.5, 1)
    table = cohort.table | {
        "live_birth": cohort.outcome & is_retained,
        "when": [f"{y}-06-15" for y in year],
    }
    assert train_logistic(table).observed_expected.estimate == pytest.approx(1, abs=0.02)
    by_date = train_logistic(table, date="when")
    assert by_date.observed_expected.estimate == pytest.approx(0.5, abs=0.1)
    assert 990 < by_date.tested_cycles <= 1000


def test_hill_climbing_keeps_the_planted_inputs_and_drops_noise():
    report = train_logistic(simulate_outcome_cohort(6000, 7).table, select_features=True)
    assert {"age", "oocytes", "endometrium"} <= {item.name for item in report.inputs}
    assert len({"bmi", "ovulatory", "male_factor", "endometriosis"} & set(report.not_selected)) >= 3


@pytest.fixture
def leaky_table():
    cohort, rng = simulate_outcome_cohort(1500, 8), np.random.default_rng(8)
    birth = cohort.outcome
    return cohort.table | {
        "Clinical pregnancy": birth | (rng.random(1500) < 0.3),
        "x1": birth + rng.normal(0, 0.3, 1500),
        "x2": np.where(birth, rng.normal(3300, 400, 1500), np.nan),
        "x3": np.where(birth & (rng.random(1500) < 0.15), "two", "none"),
        "cancelled": ~birth & (rng.random(1500) < 0.2),
    }


def test_leaks_are_detected_by_header_value_and_missingness(leaky_table):
    report = train_logistic(leaky_table)
    leaks = {column.column for column in report.data.left_out if column.leaks}
    assert leaks == {"Clinical pregnancy", "x1", "x2", "x3"}
    assert report.auc.estimate < 0.8


def test_requested_leak_raises_unless_allowed(leaky_table):
    with pytest.raises(ivfkit.InputError, match='"x1" leaks the outcome'):
        train_logistic(leaky_table, inputs="age,x1")
    assert "far above" in train_logistic(leaky_table, inputs="age,x1", allow_leak="x1").cautions[0]


def test_identifiers_unknown_outcomes_and_later_columns_are_excluded():
    table = simulate_outcome_cohort(600, 9).table
    table["live_birth"] = np.where(
        np.arange(600) < 40, "pending", np.where(table["live_birth"], "yes", "no")
    )
    table |= {
        "cycle_id": np.arange(600)[::-1],
        "n": np.arange(600),
        "ref": [f"r{i}" for i in range(600)],
    }
    data = train_logistic(table, known_at="before-treatment").data
    assert data.excluded_rows == {"outcome unknown": 40}
    assert {c.column for c in data.left_out} == {"cycle_id", "n", "ref", "oocytes", "endometrium"}


@pytest.mark.parametrize(
    ("row_count", "options", "message"),
    [
        (30, {}, "at least 20 of each"),
        (400, {"method": "magic"}, "no method"),
        (400, {"inputs": "agee"}, "agee"),
        (400, {"inputs": "live_birth"}, "not an input"),
        (400, {"known_at": "lunch"}, "not a step"),
        (400, {"seed": -1}, "seed"),
    ],
)
def test_invalid_arguments_raise_input_error(row_count, options, message):
    with pytest.raises(ivfkit.InputError, match=message):
        train_logistic(simulate_outcome_cohort(row_count, 0).table, **options)


def test_model_file_is_independent_of_column_order(tmp_path):
    table = pl.DataFrame(simulate_outcome_cohort(300, 10).table)
    for name, columns in (("a", table.columns), ("b", table.columns[::-1])):
        train_logistic(table[columns], method="svm", output=tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    assert read_model(tmp_path / "a", "outcome").card.holds_training_data


def test_effect_equals_difference_from_typical_value(model_path):
    (old,) = ivfkit.predict(model_path, **PATIENT | {"age": 42})
    effect = old.moved_by[0]
    (typical,) = ivfkit.predict(model_path, **PATIENT | {"age": effect.typical})
    assert effect.name == "age"
    assert effect.change == pytest.approx(old.probability.estimate - typical.probability.estimate)
    assert effect.change < -0.1


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"age": 50}, "outside the fitted"),
        ({"donor_eggs": True}, "donor"),
        ({"oocytes": 0}, "is 0"),
    ],
)
def test_out_of_scope_patient_is_not_applicable(model_path, change, reason):
    (item,) = ivfkit.predict(model_path, **PATIENT | change)
    assert (item.status, item.probability) == ("not_applicable", None)
    assert reason in item.reason


def test_missing_feature_is_listed_and_widens_interval(model_path):
    (with_missing,) = ivfkit.predict(model_path, **PATIENT | {"age": None})
    assert with_missing.missing == ("age",)
    for age in (25, 41):
        (known,) = ivfkit.predict(model_path, **PATIENT | {"age": age})
        assert (
            with_missing.probability.low
            < known.probability.estimate
            < with_missing.probability.high
        )


def test_unseen_level_and_out_of_range_value_are_noted(model_path):
    (item,) = ivfkit.predict(model_path, **PATIENT | {"protocol": "flare", "oocytes": 99})
    assert 'protocol "flare"' in " ".join(item.notes)
    assert "oocytes 99 is outside" in " ".join(item.notes)


def test_synonyms_and_units_give_equal_probability(model_path):
    table = {"Female age": [33], "AMH (pmol/L)": [2.2 * 7.14], "Eggs": [10], "Protocol": ["LONG"]}
    (converted,), (baseline,) = (
        ivfkit.predict(model_path, table),
        ivfkit.predict(model_path, **PATIENT),
    )
    assert converted.probability.estimate == pytest.approx(baseline.probability.estimate)


def test_missing_feature_column_raises(model_path):
    with pytest.raises(ivfkit.InputError, match='no column "amh"'):
        ivfkit.predict(model_path, {"age": [30], "oocytes": [5], "protocol": ["long"]})


def test_donor_age_is_not_missing_for_own_eggs(tmp_path):
    table, rng = simulate_outcome_cohort(800, 11).table, np.random.default_rng(11)
    donor = rng.random(800) < 0.2
    table |= {"donor_eggs": donor, "donor_age": np.where(donor, rng.integers(20, 35, 800), np.nan)}
    train_logistic(table, inputs="age,donor_eggs,donor_age", output=tmp_path / "m")
    assert ivfkit.predict(tmp_path / "m", age=30)[0].missing == ()
    assert ivfkit.predict(tmp_path / "m", age=30, donor_eggs=True)[0].missing == ("donor_age",)


def test_register_model_predicts_later_year(data, tmp_path):
    directory, path = data / "tables/hfea", tmp_path / "m"
    report = ivfkit.train_outcome(
        directory / "fresh-2015-2016.zip",
        "Live Birth Occurrence",
        method="logistic",
        date="Year of Treatment",
        output=path,
    )
    assert 0.67 < report.auc.estimate < 0.70
    assert "Early Outcome" in [column.column for column in report.data.left_out if column.leaks]
    later = directory / "register-2017.csv.gz"
    result = ivfkit.predict(path, later)
    births = pl.read_csv(later, infer_schema=False)["Live birth occurrence"] == "1"
    pairs = [
        (b, f.probability.estimate) for b, f in zip(births, result, strict=True) if f.probability
    ]
    assert 0.66 < roc_auc_score(*zip(*pairs, strict=True)) < 0.70
    assert ivfkit.predict(path, age=24, oocytes=9)[0].probability


def test_overflowing_value_raises_with_row_number():
    table = simulate_outcome_cohort(300, 0).table | {
        "dose": np.where(np.arange(300) == 3, 1e300, 2.0)
    }
    with pytest.raises(ivfkit.InputError, match="row 4, dose"):
        train_logistic(table)


def test_kromp_pregnancy_columns_are_detected_by_value(data):
    table = data / "tables/kromp/Clincial_annotations.csv"
    report = ivfkit.train_outcome(table, "LB", method="logistic", ignore="AMH,Endo,MII,COC")
    assert {column.column for column in report.data.left_out if column.leaks} == {"SS", "HA"}
    assert report.auc.estimate < 0.62
