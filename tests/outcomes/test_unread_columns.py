"""Unread columns in `train_outcome`, `predict` and `profiles`, on simulated cohorts."""

import polars as pl
import pytest

import ivfkit
from ivfkit.domain.columns.risks import Risk
from ivfkit.io.unread_columns import UnreadColumnError
from ivfkit.synthetic.tables.cohorts import simulate_outcome_cohort
from ivfkit.synthetic.tables.embryos import simulate_embryos

CYCLES = pl.DataFrame(simulate_outcome_cohort(300, 0).table).select("age", "amh", "live_birth")
EMBRYO = {"embryo": ["E1"], "age": [44], "grade": ["4AA"]}


def train_on_age(table, **options):
    return ivfkit.train_outcome(table, "live_birth", method="logistic", inputs="age", **options)


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "age.ivfkit"
    train_on_age(CYCLES, output=path)
    return path


def test_training_names_unread_columns_in_result_and_frame():
    report = train_on_age(CYCLES)
    assert report.data.unread_columns == ("amh",)
    assert "amh" in report.data.notes[-1]
    assert set(report.to_frame()["unread_columns"]) == {"amh"}


def test_training_rejects_unread_egg_source_unless_ignored():
    table = CYCLES.with_columns(programme=pl.lit("donor eggs"))
    with pytest.raises(UnreadColumnError) as error:
        train_on_age(table)
    assert error.value.header == "programme"
    assert train_on_age(table, ignore="programme").data.unread_columns == ("amh",)


def test_embryo_training_and_profiles_name_unread_columns():
    table = simulate_embryos(60, 0).select("patient", "embryo", "t2", "t5", "sacs")
    table = table.with_columns(incubator=pl.int_range(pl.len()) % 3)
    report = ivfkit.train_outcome(table, "sacs", inputs="timings")
    assert report.data.unread_columns == ("incubator",)
    profiles = ivfkit.profiles(table, "sacs", clusters=2)
    assert set(profiles.to_frame()["unread_columns"]) == {"incubator"}


def test_predict_names_unread_column_in_every_output(cli, model_path, tmp_path):
    table, output = tmp_path / "patients.csv", tmp_path / "out.csv"
    table.write_text("age,Incubator\n30,1\n35,2\n")
    assert "Incubator" in cli("predict", model_path, table).out
    results = cli("predict", model_path, table, "--json", "-o", output).json
    assert "Incubator" in results[0]["notes"][-1]
    assert pl.read_csv(output)["remarks"].str.contains("Incubator").all()


def test_predict_rejects_unread_egg_source_unless_ignored(model_path):
    table = {"age": [30, 40], "programme": ["standard", "egg donation"]}
    with pytest.raises(UnreadColumnError) as error:
        ivfkit.predict(model_path, table)
    assert error.value.risk is Risk.EGG_SOURCE
    assert len(ivfkit.predict(model_path, table, columns="programme=ignore")) == 2


def test_embryo_prediction_names_harmless_column():
    (prediction,) = ivfkit.predict("euploidy", EMBRYO | {"Incubator": [3]})
    assert "Incubator" in prediction.notes[-1]


def test_embryo_prediction_rejects_unread_egg_source():
    with pytest.raises(UnreadColumnError):
        ivfkit.predict("euploidy", EMBRYO | {"programme": ["donor eggs"]})


def test_unread_donor_column_that_is_always_no_is_accepted():
    report = train_on_age(CYCLES.with_columns(recipient=pl.lit("no")))
    assert report.data.unread_columns == ("amh", "recipient")
    (prediction,) = ivfkit.predict("euploidy", EMBRYO | {"recipient": ["no"]})
    assert prediction.status == "predicted"
