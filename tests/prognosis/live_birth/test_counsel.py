import csv
import dataclasses
import json
import math
import zipfile

import numpy as np
import polars as pl
import pytest

import ivfkit
from ivfkit.prognosis.live_birth import cdc
from ivfkit.prognosis.serialization import SHIPPED_MODELS

NO_DIAGNOSIS = dict.fromkeys(
    ("tubal", "ovulatory", "male_factor", "unexplained", "endometriosis"), 0
)
COMPLETE = {"previous_cycles": 0, "previous_pregnancies": 0, "previous_births": 0, **NO_DIAGNOSIS}
CDC_WOMAN = {"age": 32, "bmi": 22.8, "previous_pregnancies": 1, "previous_births": 1}


def counsel_one(**patient):
    (result,) = ivfkit.counsel(**patient)
    return result


def predict_births(table):
    return np.array([result.live_birth.estimate for result in ivfkit.counsel(table)])


@pytest.mark.parametrize("eggs", [None, 1, 12, 25])
def test_the_probability_is_constant_to_34_then_decreases_smoothly(eggs):
    ages = np.arange(180, 501) / 10
    probabilities = predict_births({"age": ages, "oocytes": [eggs] * len(ages)})
    assert len(set(probabilities[ages <= 34])) == 1
    falls = -np.diff(probabilities[ages >= 34])
    assert (falls >= 0).all()
    assert falls.max() < 0.006


@pytest.mark.parametrize(
    "patient",
    [
        {"age": 17},
        {"age": 51},
        {"age": 55, "donor_eggs": 1},
        {"age": 40, "donor_eggs": 1, "donor_age": 47},
    ],
)
def test_an_age_outside_the_fitted_range_gets_a_reason_and_no_estimate(patient):
    result = counsel_one(**patient, bmi=22, previous_pregnancies=0, previous_cycles=0)
    assert (result.live_birth, result.per_transfer, result.three_cycles, result.cdc) == (None,) * 4
    assert "age" in result.reason


@pytest.mark.parametrize(
    ("patient", "name"),
    [
        ({"age": 340}, "age"),
        ({"age": math.nan}, "age"),
        ({"oocytes": 5}, "age"),
        ({"age": 30, "oocytes": -1}, "oocytes"),
        ({"age": 30, "oocytes": 2.5}, "oocytes"),
        ({"age": 30, "amh": -2}, "amh"),
        ({"age": 30, "tubal": "perhaps"}, "tubal"),
        ({"age": 30, "eggz": 5}, "eggz"),
    ],
)
def test_an_impossible_value_raises_with_its_name(patient, name):
    with pytest.raises(ivfkit.InputError, match=name):
        counsel_one(**patient)


@pytest.mark.parametrize(
    ("patient", "parameter"),
    [
        ({"age": 30, "previous_births": 1, "previous_pregnancies": 0}, "previous_births"),
        ({"age": 45, "donor_age": 25}, "donor_eggs"),
    ],
)
def test_inconsistent_values_raise_with_the_parameter(patient, parameter):
    with pytest.raises(ivfkit.InputError) as error:
        counsel_one(**patient)
    assert error.value.parameter == parameter


def test_a_missing_input_is_named_and_widens_the_interval():
    full, bare = counsel_one(age=36, **COMPLETE), counsel_one(age=36, **NO_DIAGNOSIS)
    assert full.missing == ()
    assert set(bare.missing) == {"previous_cycles", "previous_pregnancies", "previous_births"}
    assert bare.live_birth.high - bare.live_birth.low > full.live_birth.high - full.live_birth.low


def test_zero_oocytes_give_probability_zero():
    result = counsel_one(age=30, oocytes=0)
    assert (result.live_birth.estimate, result.live_birth.high, result.per_transfer) == (0, 0, None)
    assert result.basis == "after_retrieval"


def test_a_high_oocyte_count_leads_with_the_probability_per_transfer():
    usual, many = counsel_one(age=31, oocytes=13), counsel_one(age=31, oocytes=38)
    assert (counsel_one(age=31, oocytes=20).lead, counsel_one(age=31, oocytes=21).lead) == (
        "live_birth",
        "per_transfer",
    )
    assert many.live_birth.estimate < 0.5 * usual.live_birth.estimate
    assert many.per_transfer.estimate > 0.75 * usual.per_transfer.estimate


def test_a_donor_cycle_ignores_the_recipients_oocyte_count_and_age_decline():
    donor = counsel_one(age=46, donor_eggs=True, donor_age=26, oocytes=0)
    assert donor.live_birth.estimate > 0.25 > 5 * counsel_one(age=46).live_birth.estimate
    assert "donor eggs" in donor.population


def test_later_cycles_increment_previous_cycles():
    each = [
        counsel_one(age=38, **COMPLETE | {"previous_cycles": n}).live_birth.estimate
        for n in (1, 2, 3)
    ]
    result = counsel_one(age=38, **COMPLETE | {"previous_cycles": 1})
    assert result.two_cycles.estimate == pytest.approx(1 - (1 - each[0]) * (1 - each[1]), abs=1e-5)
    assert result.three_cycles.estimate == pytest.approx(1 - np.prod(1 - np.array(each)), abs=1e-5)


@pytest.mark.parametrize(
    "extra", [{"oocytes": 9}, {"oocytes": 0}, {"donor_eggs": 1, "donor_age": 30}]
)
def test_input_contributions_sum_to_the_estimate(extra):
    result = counsel_one(age=41, previous_cycles=2, tubal=True, **extra)
    assert [step.input for step in result.moved_by][:2] == ["average", "age"]
    total = sum(step.change for step in result.moved_by)
    assert total == pytest.approx(result.live_birth.estimate, abs=1e-5)


@pytest.mark.parametrize(
    ("history", "expected"),
    [
        ({"previous_cycles": 0, "endometriosis": True, "ovulatory": True}, 0.6221),
        ({"previous_cycles": 0}, 0.5983),
        ({"previous_cycles": 1, "tubal": True, "diminished_reserve": True}, 0.4089),
    ],
)
def test_the_cdc_examples_reproduce(history, expected):
    assert counsel_one(**CDC_WOMAN, **history).cdc.estimate == pytest.approx(expected, abs=5e-5)


@pytest.mark.parametrize(
    "missing", ["bmi", "previous_pregnancies", "previous_births", "previous_cycles"]
)
def test_the_cdc_estimator_is_withheld_without_its_inputs(missing):
    assert counsel_one(**CDC_WOMAN | {"previous_cycles": 0, missing: None}).cdc is None


def test_every_cdc_coefficient_is_the_published_one(data):
    source_names = (
        *("tubal_factor", "male_factor_infertility", "endometriosis", "ovulatory_disorder"),
        *("diminished_ovarian_reserve", "uterine_factor", "unexplained_infertility"),
    )
    patients, expected = [], []
    for row in csv.DictReader((data / "tables/cdc-formulas.csv").read_text().splitlines()):
        own, earlier, known = (value == "TRUE" for value in list(row.values())[:3])
        f = {
            k.removeprefix("formula_"): float(v) for k, v in row.items() if k.startswith("formula")
        }
        for index, (count, level) in enumerate([(0, "0"), (1, "1"), (3, "2+")] * 3):
            cause = index % 7
            odds = (
                f["intercept"] + f["age_linear_coefficient"] * 39 + f["bmi_linear_coefficient"] * 27
            )
            odds += f["age_power_coefficient"] * 39 ** f["age_power_factor"]
            odds += (
                f["bmi_power_coefficient"] * 27**2 + known * f[f"{source_names[cause]}_true_value"]
            )
            odds += f[f"prior_pregnancies_{level}_value"] + f[f"prior_live_births_{level}_value"]
            expected.append(1 / (1 + math.exp(-odds)))
            history = {"previous_pregnancies": count, "previous_births": count}
            history |= {"previous_cycles": int(earlier), "donor_eggs": not own}
            patients.append({"age": 39, "bmi": 27, cdc.CAUSES[cause]: known, **history})
    assert [a.cdc.estimate for a in ivfkit.counsel(patients)] == pytest.approx(expected, abs=1e-6)


def test_table_results_equal_single_patient_results():
    rng = np.random.default_rng(0)
    values = {
        "oocytes": range(40),
        "previous_cycles": range(8),
        "tubal": (0, 1),
        "donor_eggs": (0, 1),
    }
    rows = [
        {"age": int(rng.integers(16, 54))}
        | {name: int(rng.choice(v)) if rng.random() < 0.7 else None for name, v in values.items()}
        for _ in range(12)
    ] * 2
    results = ivfkit.counsel(rows, explain=True)
    assert list(results) == [counsel_one(**row) for row in rows[:12]] * 2
    assert results[-1] == results[11]
    with pytest.raises(dataclasses.FrozenInstanceError):
        results[0].reason = "changed"


def test_a_large_table_keeps_its_row_order_in_json_and_csv():
    ages = np.random.default_rng(0).integers(30, 46, 45_000)
    results = ivfkit.counsel({"age": ages, "patient": ["Zoë"] * len(ages)})
    expected = predict_births({"age": np.arange(30, 46)})[ages - 30].tolist()
    assert [
        row["live_birth"]["estimate"] for row in json.loads(b"".join(results.json_chunks()))
    ] == expected
    assert pl.read_csv(b"".join(results.csv_chunks()))["live_birth"].to_list() == expected


def test_the_register_gets_one_result_per_row(data):
    path = data / "tables/hfea/register-2017.csv.gz"
    actual = ivfkit.counsel(path).to_frame()
    register = pl.read_csv(path, infer_schema=False)
    assert actual.height == register.height
    assert actual.filter(register["Frozen cycle"] == "1.0")["live_birth"].count() == 0
    born = register.filter(actual["live_birth"].is_not_null())["Live birth occurrence"] == "1"
    assert born.sum() / actual["live_birth"].sum() == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(
    "damage",
    [
        ('"oocytes"', '"icsi"'),
        ('"tubal"', '"shoe size"'),
        ("38.5", "12"),
        ('"version": 1', '"version": 2'),
        ("birth: level", "birth: other"),
        ('"donor_eggs"', '"another"'),
        ('"ranges"', '"rangs"'),
    ],
)
def test_a_damaged_model_is_rejected(tmp_path, damage):
    path = tmp_path / "damaged.ivfkit"
    with zipfile.ZipFile(SHIPPED_MODELS["live birth"]) as good, zipfile.ZipFile(path, "w") as bad:
        for name in good.namelist():
            content = good.read(name)
            bad.writestr(
                name, content.decode().replace(*damage) if name == "card.json" else content
            )
    with pytest.raises(ivfkit.InputError, match="damaged"):
        counsel_one(age=30, model=path)


def test_results_are_correct_when_deduplication_is_skipped(monkeypatch):
    monkeypatch.setattr("ivfkit.prognosis.results._SAMPLE_SIZE", 2)
    ages = [*range(35, 46), 35]
    results = ivfkit.counsel({"age": ages})
    assert [a.live_birth for a in results] == [ivfkit.counsel(age=n)[0].live_birth for n in ages]
