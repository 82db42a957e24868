import numpy as np
import polars as pl
import pytest

import ivfkit
from ivfkit.synthetic.tables.transfers import TransferEffects, simulate_transfers


def simulate_clinic(count, shift, seed=0):
    """Synthetic cycles with the shipped model's log-odds of a birth per transfer plus `shift`."""
    rng = np.random.default_rng(seed)
    cycles = pl.DataFrame(
        {"age": rng.integers(28, 44, count), "oocytes": rng.integers(0, 20, count)}
    )
    shipped = ivfkit.counsel(cycles).to_frame()
    per_transfer = shipped["per_transfer"].fill_null(0.5).to_numpy()
    reached = shipped["live_birth"].to_numpy() / per_transfer
    local = 1 / (1 + np.exp(-shift) * (1 - per_transfer) / per_transfer)
    transferred = rng.random(count) < reached
    return cycles.with_columns(
        embryos_transferred=transferred.astype(int),
        live_birth=transferred & (rng.random(count) < local),
        truth=reached * local,
    )


def compute_mean_error(model, shift):
    unseen = simulate_clinic(1000, shift, seed=9)
    actual = ivfkit.counsel(unseen, model=model).to_frame()["live_birth"]
    return (actual - unseen["truth"]).abs().mean()


@pytest.mark.parametrize("missing", [(), ("embryos_transferred",), ("oocytes",)])
def test_recalibration_on_600_cycles_reduces_the_local_error(tmp_path, missing):
    summary = ivfkit.recalibrate(simulate_clinic(600, 0.7).drop(missing), output=tmp_path / "m")
    assert compute_mean_error(tmp_path / "m", 0.7) < compute_mean_error(None, 0.7) / 3
    assert summary.adjustments[0].before.observed_expected.low > 1.2
    assert summary.held_out[0].observed_expected.estimate == pytest.approx(1, abs=0.05)


def test_a_simulated_intercept_shift_is_recovered_with_slope_one():
    summary = ivfkit.recalibrate(simulate_clinic(8000, -0.5))
    (changes,) = (each.changes for each in summary.adjustments if each.part == "after_retrieval")
    expected = {"transfer level": 0, "birth level": -0.5, "slope": 1}
    assert changes == pytest.approx(expected, abs=0.12)


def test_recalibration_is_named_in_the_population_and_widens_intervals(tmp_path):
    ivfkit.recalibrate(simulate_clinic(150, 0), output=tmp_path / "m")
    patients = {
        "age": [35, 45],
        "donor_eggs": [0, 1],
        "previous_cycles": 2 * [0],
        "previous_pregnancies": 2 * [0],
    }
    (own, donor), (own_before, donor_before) = (
        ivfkit.counsel(patients, model=model) for model in (tmp_path / "m", None)
    )
    assert "recalibrated on 150 local cycles" in own.population
    width, width_before = (a.live_birth.high - a.live_birth.low for a in (own, own_before))
    assert width > 1.5 * width_before
    assert donor == donor_before


def test_too_few_cycles_are_rejected():
    with pytest.raises(ivfkit.InputError, match="needs 100 cycles"):
        ivfkit.recalibrate(simulate_clinic(60, 0))


def test_the_transfer_model_is_recalibrated_too():
    transfers = simulate_transfers(1200, 0, TransferEffects(receptivity=-0.5))
    summary = ivfkit.recalibrate(transfers, model="transfer")
    assert summary.adjustments[0].before.observed_expected.high < 0.9
    assert summary.held_out[0].observed_expected.estimate == pytest.approx(1, abs=0.05)


def test_a_large_clinic_can_fit_its_own_live_birth_model(tmp_path):
    ivfkit.train_counsel(simulate_clinic(6000, 0.7), output=tmp_path / "m")
    assert compute_mean_error(tmp_path / "m", 0.7) < compute_mean_error(None, 0.7) / 3


def test_the_model_never_replaces_its_table(tmp_path):
    table = tmp_path / "cycles.csv"
    simulate_clinic(200, 0).write_csv(table)
    with pytest.raises(ivfkit.InputError):
        ivfkit.recalibrate(table, output=table)
    assert pl.read_csv(table).height == 200
