"""A model file that somebody changed gives usable answers or a clear refusal."""

import copy
import json
from dataclasses import replace

import numpy as np
import pytest

import ivfkit
from ivfkit.io.json_encoding import to_json
from ivfkit.io.model_file import read_model, write_model
from ivfkit.prognosis.serialization import SHIPPED_MODELS
from ivfkit.synthetic.tables.cohorts import simulate_outcome_cohort

ODD = (None, -1, 0, 1e-320, 1e308, True, "", "row", "patient", "stage", "age", "x" * 5000, [], {})
TRIES = 60
PATIENT = {"age": 36, "oocytes": 9}
ASK = {
    "live birth": lambda path: ivfkit.counsel(model=path, **PATIENT)[0].live_birth,
    "transfer": lambda path: ivfkit.transfer(model=path, **PATIENT)[0].viability,
    "outcome": lambda path: ivfkit.predict(path, **PATIENT)[0].probability,
    "scorecard": lambda path: ivfkit.scorecard(model=path, **PATIENT)[0].outcome_rate,
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder, table = tmp_path_factory.mktemp("models"), simulate_outcome_cohort(600, seed=1).table
    table = {name: table[name] for name in ("age", "oocytes", "tubal", "live_birth")}
    staged = table | {"stage": np.resize(["cleavage", "blastocyst"], 600)}
    ivfkit.train_outcome(staged, "live_birth", method="knn", output=folder / "outcome")
    ivfkit.train_scorecard(table, "live_birth", output=folder / "scorecard")
    paths = SHIPPED_MODELS | {task: folder / task for task in ("outcome", "scorecard")}
    return {task: read_model(path, task) for task, path in paths.items()}


def changed_card(file, rng):
    """One value, at any depth, replaced by an odd one."""
    field = rng.choice(["parameters", "parameters", "preprocessing"])
    node = top = copy.deepcopy(getattr(file.card, field))
    while True:
        keys = list(node) if isinstance(node, dict) else range(len(node))
        key = keys[rng.integers(len(keys))]
        if not node[key] or not isinstance(node[key], dict | list) or rng.random() < 0.1:
            node[key] = ODD[rng.integers(len(ODD))]
            return replace(file, card=replace(file.card, **{field: top}))
        node = node[key]


def changed_array(file, rng):
    name = rng.choice([name for name in file.arrays if name.startswith("0-") or "." in name])
    array = file.arrays[name]
    odd = (-array, array * 0, array[:0], array.astype(complex), np.full(array.shape, 1e300))
    return replace(file, arrays={**file.arrays, name: odd[rng.integers(len(odd))]})


@pytest.mark.parametrize("task", ASK)
def test_any_change_gives_chances_or_a_refusal(models, task, tmp_path):
    rng, refused = np.random.default_rng(0), 0
    for _ in range(TRIES):
        change = changed_array if models[task].arrays and rng.random() < 0.3 else changed_card
        write_model(change(models[task], rng), tmp_path / "m")
        try:
            chance = ASK[task](tmp_path / "m")
        except ivfkit.InputError:
            refused += 1
        else:
            assert not chance or 0 <= chance.estimate <= 1
    assert 0 < refused < TRIES


def edited(file, old, new):
    text = to_json(file.card.parameters).decode()
    assert old in text
    return replace(file, card=replace(file.card, parameters=json.loads(text.replace(old, new))))


FLAG = '{"column":"tubal","knots":[0,1],"level_start":false}'


@pytest.mark.parametrize(
    ("task", "old", "new"),
    [
        ("live birth", FLAG, ",".join([FLAG] * 50)),
        ("live birth", '"knots":[0,1]', '"knots":[0,1e-320]'),
        ("live birth", "UK fresh", "UK" * 5000),
        ("outcome", '"name":"tubal"', '"name":"age"'),
        ("outcome", '"name":"stage"', '"name":"bmi"'),
        ("outcome", '"cleavage"', '"blastocyst"'),
        ("outcome", '"slope":', '"slope":1e308,"was":'),
        ("scorecard", '"name":"oocytes"', '"name":"row"'),
        ("scorecard", '"name":"oocytes"', '"name":"stage"'),
        ("scorecard", '"estimate":', '"estimate":7,"was":'),
    ],
    ids=lambda text: text[:24],
)
def test_what_no_fit_makes_is_refused(models, task, old, new, tmp_path):
    write_model(edited(models[task], old, new), tmp_path / "m")
    with pytest.raises(ivfkit.InputError, match="damaged"):
        ASK[task](tmp_path / "m")


def test_a_negative_variance_cannot_pass_for_certainty(models, tmp_path):
    file = models["live birth"]
    arrays = {name: -a if "covariance" in name else a for name, a in file.arrays.items()}
    write_model(replace(file, arrays=arrays), tmp_path / "m")
    with pytest.raises(ivfkit.InputError, match="invalid covariance"):
        ASK["live birth"](tmp_path / "m")
