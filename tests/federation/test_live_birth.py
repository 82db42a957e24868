"""Real runs over TLS on loopback."""

import base64
import io
import json
import re
import subprocess

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import ivfkit
from ivfkit.federation.protocol import INITIAL_STEP, StepRequest
from ivfkit.federation.tasks.live_birth_node import LiveBirthTask
from ivfkit.io.model_file import read_model
from ivfkit.prognosis.dataset import CycleTableOptions, read_cycles


def simulate_cycles(size, seed, intercept=0.0):
    """Return synthetic cycles whose patients are identifiable by ID and by exact age."""
    rng = np.random.default_rng(seed)
    age, oocytes = rng.uniform(25, 44, size), rng.poisson(8, size) + 1
    transferred = rng.random(size) < 0.85
    probability = 1 / (1 + np.exp(0.6 - intercept + 0.12 * (age - 34)))
    return pl.DataFrame(
        {
            "patient": [f"SECRET-{seed}-{row}" for row in range(size)],
            "age": age,
            "oocytes": oocytes,
            "embryos_transferred": transferred.astype(int),
            "live_birth": (transferred & (rng.random(size) < probability)).astype(int),
        }
    )


def predict_probabilities(model, cycles):
    answers = ivfkit.counsel(cycles.drop("oocytes", "patient", strict=False), model=model)
    return np.array([answer.live_birth.estimate for answer in answers])


def read_entries(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_federated_fit_of_hfea_matches_the_pooled_fit(
    data, create_federation, start_python, socket_tracer, tmp_path
):
    register = data / "tables/hfea/register-2017.csv.gz"
    cycles = read_cycles([register], "live birth", CycleTableOptions()).cycles
    cycles = cycles.filter(~pl.col("donor_eggs")).drop("row", "excluded", "patient")
    rng = np.random.default_rng(0)
    is_test, uniform = rng.random(cycles.height) < 0.3, rng.random(cycles.height)
    young = (cycles["age"] < 38).to_numpy()
    clinic_index = np.where(
        young, np.digitize(uniform, [0.8, 0.98]), np.digitize(uniform, [0.15, 0.87])
    )
    names = ("large", "middling", "small")
    federation = create_federation(*names)
    for index, name in enumerate(names):
        cycles.filter(~is_test & (clinic_index == index)).write_csv(tmp_path / f"{name}.csv")

    def start_traced(name, *arguments):
        prefix = socket_tracer.get_prefix(tmp_path / f"{name}.log")
        return start_python(
            "-m", "ivfkit", "federate", *arguments, prefix=prefix, stdout=subprocess.PIPE
        )

    nodes = [start_traced(n, "join", tmp_path / n, "counsel", tmp_path / f"{n}.csv") for n in names]
    hub = start_traced(
        "hub", "counsel", federation.hub, "-o", tmp_path / "federated.ivfkit", "--json"
    )
    ivfkit.train_counsel(cycles.filter(~is_test), output=tmp_path / "pooled.ivfkit")
    ivfkit.train_counsel(tmp_path / "small.csv", output=tmp_path / "alone.ivfkit")
    report = json.loads(hub.communicate(timeout=900)[0])
    assert [node.wait(60) for node in nodes] == [0, 0, 0]
    assert report["clinics"] == list(names)
    assert report["fit"]["cycles"] == (~is_test).sum()

    test = cycles.filter(is_test)
    predicted = {
        m: predict_probabilities(tmp_path / f"{m}.ivfkit", test)
        for m in ("federated", "pooled", "alone")
    }
    auc = {name: roc_auc_score(test["live_birth"], values) for name, values in predicted.items()}
    assert auc["federated"] == pytest.approx(auc["pooled"], abs=0.005)
    assert auc["federated"] > auc["alone"]
    assert predicted["federated"] == pytest.approx(predicted["pooled"], abs=2e-3)
    for name in ("hub", *names):
        log_text = (tmp_path / f"{name}.log").read_text()
        assert socket_tracer.parse_addresses(log_text) == {federation.address}


def test_killed_node_leaves_a_model_and_no_message_holds_a_row(
    create_federation, start_python, tmp_path
):
    tables = {
        "east": simulate_cycles(900, 1),
        "west": simulate_cycles(400, 2),
        "killed": simulate_cycles(500, 3, intercept=1),
    }
    federation = create_federation(*tables)
    tables["killed"].write_csv(tmp_path / "killed.csv")
    patch = "import ivfkit.federation.transport.client as c; c.HEARTBEAT_SECONDS = 10; "
    killed = start_python(
        *("-c", patch + "import ivfkit.cli.app as a; a.main()"),
        *("federate", "join", tmp_path / "killed", "counsel", tmp_path / "killed.csv"),
    )
    futures = {
        name: federation.start_node(name, "counsel", tables[name]) for name in ("east", "west")
    }

    def kill_in_round_2(announcement):
        if announcement.startswith("Round 2:"):
            killed.kill()

    model = tmp_path / "model.ivfkit"
    run = ivfkit.federate_counsel(
        federation.hub, output=model, announce=kill_in_round_2, **federation.timeouts
    )
    assert (set(run.clinics), run.dropped_out) == (set(tables), {"killed": "It dropped out."})
    assert read_model(model, "live birth").card.counts["cycles"] == 900 + 400 + 500 * 4 / 5
    for text in (run.fit.notes[0], read_model(model, "live birth").card.description):
        assert re.search("killed dropped out.*cut short", text)
    assert run.fit.held_out[0].cycles == (900 + 400) / 5
    pooled = pl.concat(tables.values())
    ivfkit.train_counsel(pooled, output=tmp_path / "pooled.ivfkit")
    assert (
        np.abs(
            predict_probabilities(model, pooled)
            - predict_probabilities(tmp_path / "pooled.ivfkit", pooled)
        ).mean()
        < 0.02
    )

    file = futures["west"].result(60).journal
    lines = read_entries(file)
    text = file.read_text()
    assert "SECRET" not in text
    assert not [age for age in tables["west"]["age"] if str(age)[:11] in text]
    readable = [json.loads(x["sent"]["ivfkit"]["body"]) for x in lines if "ivfkit" in x["sent"]]
    assert {key for body in readable for key in body} == {"job", "versions", "columns", "seal"}
    masked = [line for line in lines if line["before_masking"]]
    counts = [
        (x["step"], sum(x["before_masking"]["before_treatment: counts by age"])) for x in masked
    ]
    assert counts == [("first look", 320), ("test", 80)]
    other = [x for x in read_entries(futures["east"].result(60).journal) if x["before_masking"]]
    for west_entry, east_entry in zip(masked, other, strict=True):
        shapes = [
            [np.shape(sums) for sums in x["before_masking"].values()]
            for x in (west_entry, east_entry)
        ]
        assert shapes[0] == shapes[1], "a message must not grow with the number of patients"
        assert west_entry["sent"]["fitres.num_examples"] == {"num_examples": 1}
        sent = west_entry["sent"]["secaggplus_configs"]["masked_params"]
        noise = np.concatenate([np.load(io.BytesIO(base64.b64decode(a))).ravel() for a in sent])
        assert (noise / 2**32).mean() == pytest.approx(0.5, abs=0.1)
        assert len(np.unique(noise)) > 0.99 * len(noise)
    summary = ivfkit.federate_sent(tmp_path / "west")
    assert [message.step for message in summary.messages] == [line["step"] for line in lines]


def test_validation_pools_statistics_and_excludes_mismatched_nodes(
    create_federation, cli, tmp_path
):
    tables = {f"clinic {i}": simulate_cycles(700, i, intercept=0.3 * i - 0.5) for i in range(3)}
    banded = pl.when(pl.col("age") < 35).then(31).otherwise(41)
    mismatched = {
        "banded": (
            "validate",
            simulate_cycles(400, 7).with_columns(age=banded),
            "register's bands",
        ),
        "eggless": ("validate", simulate_cycles(400, 8).drop("oocytes"), "It lacks oocytes"),
        "training": ("counsel", simulate_cycles(400, 9), "this run is for validate"),
    }
    federation = create_federation(*tables, *mismatched)
    futures = [federation.start_node(name, "validate", table) for name, table in tables.items()]
    refused = {
        name: federation.start_node(name, job, table)
        for name, (job, table, _) in mismatched.items()
    }
    run = cli("federate", "validate", federation.hub, "--json", "-o", tmp_path / "each.csv").json

    assert run["clinics"] == list(tables)
    for study, table in zip(run["studies"], tables.values(), strict=True):
        predicted = predict_probabilities(None, table)
        assert (study["n"], study["observed"]) == (700, table["live_birth"].sum())
        assert study["expected"] == pytest.approx(predicted.sum(), abs=0.06)
        assert study["c"] == pytest.approx(roc_auc_score(table["live_birth"], predicted), abs=1e-3)
    for key in ("auc", "oe"):
        new = run[f"{key}_in_new_clinic"]
        assert new["low"] < run[key]["low"] < run[key]["high"] < new["high"]
    assert cli("meta", tmp_path / "each.csv", "--json").json["oe"] == pytest.approx(run["oe"])
    assert len(read_entries(futures[0].result(60).journal)) == 3
    for name, (_, _, cause) in mismatched.items():
        assert cause in run["left_out"][name]
        with pytest.raises(ivfkit.InputError, match=cause):
            refused[name].result(60)


@pytest.mark.parametrize(
    "table",
    [
        simulate_cycles(99, 1),
        simulate_cycles(600, 1).with_columns(patient=pl.int_range(600) % 40),
        simulate_cycles(600, 1).with_columns(
            live_birth=pl.col("live_birth") * (pl.int_range(600) < 30)
        ),
    ],
    ids=["few cycles", "few patients", "few births"],
)
@pytest.mark.parametrize("job", ["counsel", "validate"])
def test_cohort_below_the_anonymity_threshold_sends_nothing(
    create_federation, tmp_path, table, job
):
    with pytest.raises(ivfkit.InputError, match="too few to hide a patient"):
        create_federation("small").start_node("small", job, table).result(60)
    assert not (tmp_path / "small" / "sent").exists()


def compute_initial_sums(table):
    cycles = read_cycles([table], "live birth", CycleTableOptions()).cycles
    return dict(LiveBirthTask(cycles).steps[INITIAL_STEP](StepRequest(INITIAL_STEP)))


def test_a_few_donor_cycles_are_kept_out_of_every_sum():
    sums = compute_initial_sums(
        simulate_cycles(300, 1).with_columns(donor_eggs=pl.int_range(300) < 7)
    )
    assert sums["before_treatment: counts by age"].sum() > 230
    assert not any(values.any() for name, values in sums.items() if name.startswith("donor_eggs"))


@pytest.mark.parametrize(
    "column",
    [
        lambda rows: rows.alias("tubal"),
        lambda rows: rows.cast(int).alias("previous_births"),
        lambda rows: pl.when(rows).then(2).alias("previous_cycles"),
    ],
    ids=["a diagnosis", "an earlier birth", "a column that is mostly blank"],
)
def test_sums_do_not_depend_on_which_patients_have_a_rare_value(column):
    def compute_sums(rows):
        return compute_initial_sums(simulate_cycles(300, 1).with_columns(column(rows)))

    row = pl.int_range(300)
    one, other, common = compute_sums(row < 5), compute_sums(row > 293), compute_sums(row % 2 == 0)
    assert all((one[name] == other[name]).all() for name in one)
    assert not all((one[name] == common[name]).all() for name in one)


def test_submodel_difference_covers_more_than_the_few_cycles_without_oocytes():
    oocytes = pl.when(pl.int_range(300) >= 3).then("oocytes")
    sums = compute_initial_sums(simulate_cycles(300, 1).with_columns(oocytes=oocytes))
    difference = sums["before_treatment: counts by age"] - sums["after_retrieval: counts by age"]
    assert difference.sum() > 10
