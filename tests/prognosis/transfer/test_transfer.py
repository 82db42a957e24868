import itertools

import numpy as np
import polars as pl
import pytest

import ivfkit
from ivfkit.prognosis.dataset import CycleTableOptions, read_cycles
from ivfkit.prognosis.serialization import load_prognosis_model, save_prognosis_model
from ivfkit.prognosis.training import TRANSFER_TASK, train_submodels
from ivfkit.prognosis.transfer.prediction import compute_strategy_outcomes
from ivfkit.synthetic.tables.transfers import TransferEffects, simulate_transfers

TRUE_MECHANISM = TransferEffects(icsi=-0.3, per_te_letter=0.5, paired=-0.6)


def transfer_one(**patient):
    (result,) = ivfkit.transfer(**patient)
    return result


@pytest.fixture(scope="module")
def grid():
    values = {
        "age": (18, 35, 38.5, 42, 46, 50),
        "stage": (None, "cleavage", "blastocyst"),
        "embryos_available": (None, 1, 2, 5, 30),
        "previous_cycles": (None, 0, 9),
        "previous_births": (None, 2),
        "donor_eggs": (False, True),
    }
    patients = pl.DataFrame(itertools.product(*values.values()), list(values), orient="row")
    return ivfkit.transfer(patients).to_frame()


def test_two_embryos_never_give_a_lower_probability_of_birth_than_one(grid):
    assert grid["one_none"].null_count() == 0
    assert (grid["two_none"] < grid["one_none"]).all()
    assert (grid["two_in_turn_none"] < grid["one_none"]).all()
    assert (grid["two_multiple"] > grid["one_multiple"]).all()


@pytest.mark.parametrize("strategy", ["one", "two", "two_in_turn"])
def test_each_strategy_sums_to_one_and_lies_within_its_intervals(grid, strategy):
    names = [f"{strategy}_{result}" for result in ("none", "singleton", "multiple")]
    assert grid[names].sum_horizontal().to_numpy() == pytest.approx(1, abs=1e-12)
    for name in names:
        assert (grid[f"{name}_low"] <= grid[name]).all()
        assert (grid[name] <= grid[f"{name}_high"]).all()


def test_one_embryo_is_the_default_and_splits_about_as_often_as_in_the_register():
    result = transfer_one(age=31, stage="blastocyst")
    assert result.default == "one"
    assert result.one.multiple.estimate / result.one.birth.estimate == pytest.approx(
        0.013, abs=0.004
    )


def test_zero_thaw_survival_equals_a_single_transfer():
    result = transfer_one(age=35, thaw_survival=0)
    assert result.two_in_turn.none.estimate == pytest.approx(result.one.none.estimate)
    with pytest.raises(ivfkit.InputError, match="thaw_survival"):
        transfer_one(age=35, thaw_survival=90)


def test_missing_unused_and_out_of_range_inputs_are_reported():
    assert "stage" in transfer_one(age=35).missing
    assert "grade was not used" in transfer_one(age=35, grade="4AA").notes[0]
    assert "Only one embryo" in transfer_one(age=35, embryos_available=1).notes[0]
    for patient in ({"age": 35, "embryos_available": 0}, {"age": 52}):
        assert transfer_one(**patient).one is None
        assert transfer_one(**patient).reason


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    path = tmp_path_factory.mktemp("transfer") / "model.ivfkit"
    transfers = simulate_transfers(40_000, 1, TRUE_MECHANISM)
    return transfers, ivfkit.train_transfer(transfers, output=path), path


def test_latent_probabilities_are_recovered_despite_confounding(simulated):
    _, _, path = simulated
    unseen = simulate_transfers(3000, 2, TRUE_MECHANISM)
    actual = ivfkit.transfer(unseen, model=path).to_frame()
    single = unseen["embryos_transferred"] == 1
    for name, rows in (
        ("receptivity", single),
        ("viability", single),
        ("second_viability", ~single),
    ):
        assert (actual[name] - unseen[f"true_{name}"]).filter(rows).abs().mean() < 0.03


@pytest.mark.parametrize(
    ("effect", "planted"),
    [
        ("viability: icsi", TRUE_MECHANISM.icsi),
        ("viability: te", 2 * TRUE_MECHANISM.per_te_letter),
        ("receptivity: paired", TRUE_MECHANISM.paired),
        ("splitting: level", TRUE_MECHANISM.splitting),
    ],
)
def test_a_simulated_coefficient_is_recovered(simulated, effect, planted):
    (actual,) = (each.value for each in simulated[1].effects if each.effect == effect)
    assert actual.low < planted < actual.high
    assert actual.high - actual.low < 0.8


def test_the_gain_from_a_second_embryo_is_the_simulated_one_and_not_the_crude_one(simulated):
    transfers, _, path = simulated
    born = transfers.group_by("embryos_transferred").agg((pl.col("babies") > 0).mean())
    crude = born.sort("embryos_transferred")["babies"]
    assert crude[1] < crude[0]
    embryos = {"stage": "blastocyst", "grade": "4BB", "second_grade": "4BB", "icsi": False}
    result = transfer_one(age=30, previous_cycles=0, model=path, **embryos)
    receptivity, viability = 1 / (1 + np.exp([-0.8, -0.3]))
    gain = result.two.birth.estimate - result.one.birth.estimate
    assert gain == pytest.approx(receptivity * (1 - viability) * viability, abs=0.02)


def test_a_graded_model_rejects_a_grade_it_cannot_read(simulated):
    for grade in ("4XQ", "4DD"):
        with pytest.raises(ivfkit.InputError, match="grade"):
            transfer_one(age=30, grade=grade, model=simulated[2])


def test_a_saved_model_predicts_exactly_as_before_saving(tmp_path):
    options = CycleTableOptions()
    cycles = read_cycles([simulate_transfers(1500, 3, TRUE_MECHANISM)], "transfer", options).cycles
    model, _ = train_submodels(TRANSFER_TASK, cycles, "Synthetic", 0)
    save_prognosis_model(model, tmp_path / "m", "transfer", cycles, {}, 0)
    _, loaded = load_prognosis_model(tmp_path / "m", "transfer")
    before, after = (
        each["own_eggs"].predict_outputs(cycles, compute_strategy_outcomes)
        for each in (model, loaded)
    )
    assert np.array_equal(before, after)


def test_a_local_model_counts_missing_values_and_does_not_extrapolate(tmp_path):
    row = pl.int_range(pl.len())
    transfers = (
        simulate_transfers(2500, 4, TRUE_MECHANISM).filter(stage="blastocyst").drop("second_grade")
    )
    transfers = transfers.with_columns(
        pl.when(row >= 200).then("icsi"),
        babies=pl.when(row < 30).then(pl.lit("pending")).otherwise(pl.col("babies").cast(str)),
        patient=row // 2,
    )
    summary = ivfkit.train_transfer(transfers, output=tmp_path / "m")
    assert summary.exclusions == {"outcome not known": 30}
    assert summary.blank_inputs == {"icsi": 170}
    assert summary.held_out[0].method == "5 folds by patient"
    for patient in ({"age": 35, "stage": "cleavage"}, {"age": 46}, {"age": 35, "donor_eggs": 1}):
        assert transfer_one(**patient, model=tmp_path / "m").one is None
    better, worse = (transfer_one(age=35, grade=g, model=tmp_path / "m") for g in ("4BA", "4BC"))
    assert better.one.birth.estimate > worse.one.birth.estimate


def test_unidentifiable_training_data_raise():
    transfers = simulate_transfers(2000, 5, TRUE_MECHANISM)
    yes_or_no = transfers.with_columns(pl.col("babies").clip(0, 1))
    for table in (transfers.filter(embryos_transferred=1), yes_or_no, transfers.head(100)):
        with pytest.raises(ivfkit.InputError, match="needs 300 transfers"):
            ivfkit.train_transfer(table)


def test_an_inconsistent_row_raises_with_its_number():
    transfers = simulate_transfers(1000, 6, TRUE_MECHANISM).with_columns(embryos_available=1)
    with pytest.raises(ivfkit.InputError, match=r"row \d+, embryos_available"):
        ivfkit.train_transfer(transfers)


def test_the_oocyte_count_bounds_the_embryo_count():
    assert transfer_one(age=35, oocytes=0).reason == "No embryo is available."
    assert transfer_one(age=35, oocytes=1) == transfer_one(age=35, embryos_available=1)
    assert transfer_one(age=35, oocytes=9) == transfer_one(age=35)
    assert transfer_one(age=45, oocytes=0, donor_eggs=True) == transfer_one(age=45, donor_eggs=True)


def test_a_stage_absent_from_training_is_reported_as_unused(tmp_path):
    transfers = simulate_transfers(1500, 3, TRUE_MECHANISM).drop("stage")
    ivfkit.train_transfer(transfers, output=tmp_path / "m")
    assert (
        "stage was not used"
        in transfer_one(age=35, stage="cleavage", model=tmp_path / "m").notes[0]
    )
