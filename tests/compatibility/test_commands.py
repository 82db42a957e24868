"""Commands keep their options, JSON keys, CSV headers and values."""

import csv
import inspect
import shlex
from pathlib import Path

import pytest
from typer.main import get_command

import ivfkit
from ivfkit.cli.app import app

CLOCK = "--interval 15 --start 1"
INPUTS = "--outcome live_birth --inputs age,amh"

# Their values are compared.
TABLE_COMMANDS = {
    "counsel": "counsel patients.csv --explain",
    "counsel-one": "counsel --age 36 --previous-cycles 0 --tubal",
    "scorecard": "scorecard patients.csv",
    "transfer": "transfer --age 36 --stage blastocyst --embryos-available 3",
    "rank": "rank embryos.csv pgt.csv",
    "rank-euploidy": "rank embryos.csv --model euploidy",
    "rank-blastocyst-formation": "rank cleavage.csv --model blastocyst-formation",
    "rank-meseguer": "rank embryos.csv --policy meseguer",
    "rank-cleavage": "rank cleavage.csv --policy cleavage",
    "rank-own-policy": "rank embryos.csv pgt.csv --policy own.toml",
    "rank-copied-blastocyst-policy": "rank embryos.csv pgt.csv --policy copied-blastocyst.toml",
    "rank-copied-cleavage-policy": "rank cleavage.csv --policy copied-cleavage.toml",
    "rank-copied-meseguer-policy": "rank embryos.csv --policy copied-meseguer.toml",
    "rank-stored-grades": "rank proposed.csv",
    "validate": "validate history.csv --score vendor --outcome live_birth --compare t5 "
    "--lower-is-better t5 --subgroups clinic",
    "agreement": "agreement grades.csv --model network",
    "meta": "meta studies.csv --resamples 100",
    "kpi": "kpi laboratory.csv",
}
# Only their keys are compared: the values depend on a shipped network or on a fit.
MODEL_COMMANDS = {
    "grade": "grade cohort -o out.csv",
    "rank-images": "rank cohort -o out.csv",
    "annotate": f"annotate slide {CLOCK} --until 30 -o out.csv",
    "profiles": "profiles history.xlsx --outcome sacs --clusters 2 -o out.csv",
    **{
        name: f"{command} -o out.ivfkit --report out.csv"
        for name, command in {
            "recalibrate": "recalibrate cycles.xlsx",
            "train-counsel": "train counsel cycles.xlsx",
            "train-transfer": "train transfer transfers.xlsx",
            "train-outcome": f"train outcome cycles.xlsx {INPUTS} --method logistic",
            "train-embryo-outcome": "train outcome history.xlsx --outcome sacs --inputs age,t5",
            "train-scorecard": f"train scorecard cycles.xlsx {INPUTS}",
            "train-grader": "train grader labels.csv --images photos --method ann-ga "
            "--population 8 --generations 1",
            "train-segmenter": "train segmenter photos --masks masks --steps 4",
            "train-stager": f"train stager recordings --annotations annotations.csv {CLOCK}",
        }.items()
    },
}


def read_headers(path):
    with Path(path).open(encoding="utf-8-sig") as file:
        return dict.fromkeys(next(csv.reader(file)), True)


def describe_options(command):
    """Return each option's spellings and whether it is a flag, and the same for subcommands."""
    options = {
        spelling: option.is_flag
        for option in command.params
        if option.param_type_name == "option"
        for spelling in (*option.opts, *option.secondary_opts)
    }
    subcommands = getattr(command, "commands", {})
    return options | {name: describe_options(sub) for name, sub in subcommands.items()}


def describe_parameters(function):
    """Return the index of each positional parameter, and the kind of each other one."""
    return {
        name: index if parameter.kind is parameter.POSITIONAL_OR_KEYWORD else parameter.kind.name
        for index, (name, parameter) in enumerate(inspect.signature(function).parameters.items())
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }


def test_options_are_kept(snapshot):
    assert snapshot.compare(describe_options(get_command(app))) == []


def test_function_parameters_are_kept(snapshot):
    exported = {name: getattr(ivfkit, name) for name in ivfkit.__all__}
    parameters = {
        name: describe_parameters(value) if inspect.isfunction(value) else {}
        for name, value in exported.items()
    }
    assert snapshot.compare(parameters, masked_keys=()) == []


@pytest.mark.parametrize("name", TABLE_COMMANDS)
@pytest.mark.usefixtures("stored_files")
def test_table_command_keeps_its_values_and_headers(name, cli, snapshot):
    result = cli(*shlex.split(TABLE_COMMANDS[name]), "--json", "-o", "out.csv")
    assert result.status == 0, result.err
    assert snapshot.compare({"json": result.json, "csv": read_headers("out.csv")}) == []


@pytest.mark.parametrize("name", MODEL_COMMANDS)
@pytest.mark.usefixtures("examples")
def test_model_command_keeps_its_keys_and_headers(name, cli, snapshot):
    result = cli(*shlex.split(MODEL_COMMANDS[name]), "--json")
    assert result.status == 0, result.err
    keys = {"json": snapshot.collect_keys(result.json), "csv": read_headers("out.csv")}
    assert snapshot.compare(keys, masked_keys=()) == []


@pytest.mark.usefixtures("stored_files")
def test_record_commands_keep_their_keys_and_headers(cli, snapshot):
    commands = ("import laboratory.csv", "backup new.zip", "restore new.zip --data restored", "kpi")
    keys = {
        command.split()[0]: snapshot.collect_keys(cli(*command.split(), "--json").json)
        for command in commands
    }
    for index, options in enumerate(("", "--by-cycle", "--identified")):
        cli("export", f"{index}.csv", *options.split())
        keys[f"export {options}"] = read_headers(f"{index}.csv")
    assert snapshot.compare(keys, masked_keys=()) == []


@pytest.mark.parametrize(
    ("actual", "difference_count"),
    [
        ({"rank": 1, "chance": [0.5], "reason": "Reworded.", "added": 2}, 0),
        ({"position": 1, "chance": [0.5], "reason": ""}, 1),
        ({"rank": 2, "chance": [0.51], "reason": ""}, 2),
        ({"rank": 1, "chance": []}, 2),
    ],
)
def test_snapshot_accepts_only_additions(actual, difference_count, snapshot, tmp_path):
    snapshot.path = tmp_path / "snapshot.json"
    snapshot.path.write_text('{"rank": 1, "chance": [0.5], "reason": "<any>"}')
    assert len(snapshot.compare(actual)) == difference_count
