import numpy as np
import polars as pl
import pytest

import ivfkit


@pytest.fixture(scope="module")
def cycles():
    random = np.random.default_rng(0)
    age, eggs = random.integers(25, 44, 800), random.integers(1, 16, 800)
    eggs[:4] = 0
    transferred = np.where(eggs > 0, random.integers(1, 3, 800), 0)
    born = (random.random(800) < 0.2 * transferred + 0.02 * (40 - age)) & (eggs > 0)
    return pl.DataFrame(
        {"age": age, "oocytes": eggs, "Embryos transferred": transferred, "born": born}
    )


@pytest.fixture(scope="module")
def model(cycles, tmp_path_factory):
    path = tmp_path_factory.mktemp("counts") / "model.ivfkit"
    ivfkit.train_outcome(cycles, "born", method="logistic", output=path)
    return path


@pytest.mark.parametrize("none", ["oocytes", "Embryos transferred"])
def test_no_eggs_or_no_transfer_is_not_read_as_a_few(model, none):
    (answer,) = ivfkit.predict(model, patient={"age": 30, none: 0})
    assert answer.probability.high == 0
    assert f"{none} is 0" in answer.notes[0]


def test_an_outcome_that_does_follow_no_eggs_is_left_to_the_model(cycles, tmp_path):
    failed = cycles.with_columns(failed=~pl.col("born")).drop("born")
    ivfkit.train_outcome(failed, "failed", method="logistic", output=tmp_path / "m")
    assert ivfkit.predict(tmp_path / "m", age=40, oocytes=0)[0].probability.estimate > 0.5


def test_a_prediction_warns_against_reading_it_as_one_embryo_or_two(model):
    (answer,) = ivfkit.predict(model, patient={"age": 30, "Embryos transferred": 2})
    assert any("second embryo" in note for note in answer.notes)


def test_a_scorecard_gives_no_points_for_a_second_embryo(cycles):
    report = ivfkit.train_scorecard(cycles, "born")
    assert [column.column for column in report.data.left_out] == ["Embryos transferred"]
