"""Fitted on 2015-16 and tested on 2017, by the code that builds the shipped models."""

import polars as pl
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

import ivfkit
from ivfkit.io.hfea import BEFORE_TREATMENT, parse_register
from ivfkit.io.tables.reader import open_table
from ivfkit.prognosis.serialization import load_prognosis_model


@pytest.fixture(scope="module")
def tables(data):
    names = ("fresh-2015-2016.zip", "register-2017.csv.gz")
    return [open_table(data / "tables/hfea" / name) for name in names]


@pytest.fixture(scope="module")
def rebuilt(tables, tmp_path_factory):
    directory = tmp_path_factory.mktemp("hfea")
    trainers = {"live birth": ivfkit.train_counsel, "transfer": ivfkit.train_transfer}
    return {task: train(*tables, output=directory / task) for task, train in trainers.items()}


@pytest.mark.parametrize(
    ("index", "min_auc", "extra_inputs"), [(0, 0.62, []), (1, 0.67, ["oocytes"])]
)
def test_live_birth_validates_on_2017_and_matches_boosting(
    tables, rebuilt, index, min_auc, extra_inputs
):
    result = rebuilt["live birth"].held_out[index]
    assert "before 2017" in result.method
    assert min_auc <= result.auc.estimate < 0.70, "much above 0.68 would be a leak"
    assert 0.95 <= result.observed_expected.estimate <= 1.05
    assert 0.9 <= result.calibration_slope.estimate <= 1.1
    columns = [name for name in BEFORE_TREATMENT if not name.startswith("donor")] + extra_inputs
    earlier, later = (parse_register(t.cells).cycles.filter(~pl.col("donor_eggs")) for t in tables)
    boosted = HistGradientBoostingClassifier(max_depth=4, random_state=0)
    boosted.fit(earlier[columns].cast(float).to_numpy(), earlier["live_birth"])
    theirs = boosted.predict_proba(later[columns].cast(float).to_numpy())[:, 1]
    assert result.auc.estimate >= roc_auc_score(later["live_birth"], theirs) - 0.003


def test_the_transfer_model_is_calibrated_on_2017(rebuilt):
    result = rebuilt["transfer"].held_out[0]
    assert "before 2017" in result.method
    assert 0.9 <= result.transfer.one.estimate <= 1.1
    large = [group for group in result.transfer.multiples if group.births >= 200]
    assert len(large) == 7
    assert max(abs(group.observed.estimate - group.predicted) for group in large) <= 0.04


@pytest.mark.parametrize("task", ["live birth", "transfer"])
def test_the_shipped_model_equals_a_retrained_one(rebuilt, task):
    (_, shipped), (_, fresh) = (
        load_prognosis_model(None, task),
        load_prognosis_model(rebuilt[task].model, task),
    )
    assert shipped.keys() == fresh.keys()
    for name, submodel in shipped.items():
        assert submodel.scope == fresh[name].scope
        assert submodel.fitted.coefficients == pytest.approx(
            fresh[name].fitted.coefficients, abs=1e-3
        )
