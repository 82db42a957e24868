"""No local command opens a socket, and a corrupted model file does no harm.

Every command runs once under strace. The models that those runs train are then mutated and opened.
"""

import io
import json
import random
import shutil
import zipfile
from contextlib import suppress

import numpy as np
import pytest
from typer.main import get_command

import ivfkit
from ivfkit.cli.app import app
from ivfkit.io.json_encoding import iter_json_chunks
from ivfkit.io.model_file import SHIPPED_MODEL_DIRECTORY

CLOCK = "--interval 15 --start 1"
INPUTS = "--inputs age,amh --outcome live_birth"
COMMANDS = (
    "demo demo -o cohort.pdf",
    "grade cohort --overlays outlines -o grades.xlsx",
    "grade cohort -o grades.parquet",
    f"annotate slide {CLOCK} --until 30 -o events.html",
    "rank embryos.csv pgt.csv --model euploidy",
    "profiles history.xlsx --outcome sacs --clusters 2",
    "counsel --age 36",
    "transfer --age 36 --stage blastocyst",
    "recalibrate cycles.xlsx -o recalibrated.ivfkit",
    "scorecard patients.csv",
    "validate history.xlsx --score vendor --outcome live_birth",
    "agreement grades.csv",
    "meta studies.csv",
    "kpi cycles.xlsx",
    "import cycles.xlsx",
    "export records.csv",
    "backup backup.zip",
    "restore backup.zip --data restored",
    "train grader labels.csv --images photos --method ann-ga --population 8 --generations 1 "
    "-o grader.ivfkit",
    "train segmenter photos --masks masks --steps 4 -o segmenter.ivfkit",
    f"train stager recordings --annotations annotations.csv {CLOCK} -o stager.ivfkit",
    f"train outcome cycles.xlsx {INPUTS} --method logistic -o outcome.ivfkit",
    f"train scorecard cycles.xlsx {INPUTS} -o scorecard.ivfkit",
    "train counsel cycles.xlsx -o counsel.ivfkit",
    "train transfer transfers.xlsx -o transfer.ivfkit",
    "predict outcome.ivfkit patients.csv",
)
# Traced in tests/web and tests/federation.
TRACED_ELSEWHERE = {
    "serve",
    *(f"federate {name}" for name in ("init", "enrol", "admit", "join", "sent")),
    *(f"federate {name}" for name in ("counsel", "grader", "validate")),
}


@pytest.fixture(scope="module")
def directory(example_files, tmp_path_factory):
    return shutil.copytree(example_files, tmp_path_factory.mktemp("offline") / "files")


@pytest.fixture(scope="module")
def socket_calls(directory, socket_tracer):
    return socket_tracer.trace_commands(directory, COMMANDS)


def list_commands(group, prefix=""):
    for name, command in group.commands.items():
        yield from (
            list_commands(command, f"{name} ") if hasattr(command, "commands") else [prefix + name]
        )


def test_every_command_is_traced():
    names = list_commands(get_command(app))
    untraced = {name for name in names if not any(line.startswith(f"{name} ") for line in COMMANDS)}
    assert untraced == TRACED_ELSEWHERE


def test_tracer_detects_a_socket(socket_tracer, tmp_path):
    assert socket_tracer.trace_python(tmp_path, "import socket; socket.socket().close()")


def test_local_commands_open_no_socket_and_queue_no_telemetry(socket_calls, directory):
    assert socket_calls == []
    assert not [path for path in directory.rglob("*") if "onnxruntime" in path.name.lower()]


PATIENT = {"age": 36, "amh": 2}
EMBRYOS = [
    {"embryo": "E1", "age": 36, "grade": "4AA", "day": 5},
    {"embryo": "E2", "age": 36, "grade": "3BC", "day": 6},
]
MODEL_CALLS = {
    "counsel": lambda model: ivfkit.counsel(model=model, age=36, oocytes=9),
    "transfer": lambda model: ivfkit.transfer(model=model, age=36, stage="blastocyst"),
    "outcome": lambda model: ivfkit.predict(model, **PATIENT),
    "scorecard": lambda model: ivfkit.scorecard(model=model, **PATIENT),
    "euploidy": lambda model: ivfkit.rank(EMBRYOS, model=model),
    "stager": lambda model: ivfkit.annotate("slide", model=model, interval=15, start=1, until=3),
    "grader": lambda model: ivfkit.grade("cohort/E1.png", model=model),
    "segmenter": lambda model: ivfkit.grade("cohort/E1.png", model=model),
}
MUTATION_COUNTS = {"stager": 8, "grader": 8, "segmenter": 3}
INVALID_VALUES = (None, -1, 0, 1e300, 10**30, "", "../x", "grade", "*", [], {}, [[0]], True)


def iterate_entries(container):
    """Yield `(container, key)` for each nested value, with at most two items of each list."""
    if isinstance(container, dict | list):
        for key in (
            list(container) if isinstance(container, dict) else range(min(len(container), 2))
        ):
            yield container, key
            yield from iterate_entries(container[key])


def mutate_members(members, rng):
    """Return one of `members` with a random mutation, and a description of the mutation."""
    name = rng.choice(["card.json", rng.choice(sorted(members))])
    content = members[name]
    if name == "card.json":
        card = json.loads(content) | {"held_out": {}}
        container, key = rng.choice(list(iterate_entries(card)))
        container[key] = rng.choice(INVALID_VALUES)
        return {name: json.dumps(card)}, f"{key} = {container[key]}"
    if name.endswith(".onnx") or rng.random() < 0.1:
        offset = rng.randrange(min(len(content), 128))
        return {
            name: content[:offset] + rng.randbytes(1) + content[offset + 1 :]
        }, f"{name} at {offset}"
    array = np.load(io.BytesIO(content))
    changes = (
        array * 0,
        array * -1.0,
        np.full(array.shape, np.nan),
        array.astype(float) + 1e30,
        array[None],
        array.ravel()[:0],
    )
    np.save(stream := io.BytesIO(), changes[change := rng.randrange(len(changes))])
    return {name: stream.getvalue()}, f"{name} by change {change}"


@pytest.mark.parametrize("task", MODEL_CALLS)
@pytest.mark.usefixtures("socket_calls")
def test_corrupted_model_is_refused_or_gives_valid_probabilities(task, directory, monkeypatch):
    monkeypatch.chdir(directory)
    valid_model = (
        SHIPPED_MODEL_DIRECTORY / "euploidy.ivfkit"
        if task == "euploidy"
        else directory / f"{task}.ivfkit"
    )
    MODEL_CALLS[task](valid_model)
    with zipfile.ZipFile(valid_model) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    for seed in range(MUTATION_COUNTS.get(task, 30)):
        change, description = mutate_members(members, random.Random(seed))
        with zipfile.ZipFile(model := directory / f"damaged-{task}.ivfkit", "w") as archive:
            for member in (members | change).items():
                archive.writestr(*member)
        print(description)
        with suppress(ivfkit.InputError):
            for container, key in iterate_entries(
                json.loads(b"".join(iter_json_chunks(MODEL_CALLS[task](model))))
            ):
                if key in ("live_birth", "probability", "chance", "multiple") and container[key]:
                    assert 0 <= container[key]["estimate"] <= 1
