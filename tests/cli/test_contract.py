"""What outside scripts rely on: names, JSON keys and exit statuses."""

import inspect
import socket
import sys
from annotationlib import Format

import pytest
from typer.main import get_command

import ivfkit
from ivfkit.cli.app import app

ESTIMATE = {"estimate", "low", "high"}
CHOICE = dict.fromkeys(("none", "singleton", "multiple"), ESTIMATE)
# A list stands for a list of its one item; a dict or a set, for an object with at least its keys.
SHAPES = {
    "grade images": [
        {"image", "status", "reason", "stage", "grade", "expansion", "icm", "te", "measurements"}
    ],
    "rank embryos.csv": [{"patient", "embryo", "status", "rank", "reason"}],
    "annotate recordings/SYN-D --interval 15 --start 1": [
        {"embryo": None, "events": {"t2": ESTIMATE}}
    ],
    "counsel patients.csv": [{"live_birth": ESTIMATE}],
    "scorecard patients.csv": [{"score", "grade"}],
    "transfer patients.csv": [dict.fromkeys(("one", "two", "two_in_turn"), CHOICE)],
    "predict blastocyst-formation embryos.csv": [{"probability"}],
    "validate history.xlsx --score vendor --outcome live_birth": {
        "auc": ESTIMATE,
        "calibration_slope": None,
    },
    "agreement grades.csv": {"fleiss": ESTIMATE},
    "meta studies.csv": dict.fromkeys(
        ("sensitivity", "specificity", "ppv", "npv", "dor", "sroc_auc"), ESTIMATE
    ),
    "profiles history.xlsx": {"clusters"},
    "kpi cycles.xlsx": None,
    "import cycles.xlsx --preview": None,
    "recalibrate cycles.xlsx -o m.ivfkit": {"held_out"},
    "train counsel cycles.xlsx -o m.ivfkit": {"held_out"},
    "train outcome history.xlsx --outcome sacs -o m.ivfkit": {"held_out"},
}
# Options that choose how a result is shown or where it is worked out, and so reach no function.
SHOWING = {"as_json", "output", "report", "figures", "layout", "cluster", "tls", "gpu"}
OTHERWISE = {"import": "import_records"}
NOT_IN_PYTHON = {"demo": {"serve", "port"}, "export": {"file"}}


def commands(group=None, path=()):
    for name, command in (group or get_command(app)).commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, (*path, name))
        else:
            yield "_".join((*path, name)), command


def assert_shape(value, shape):
    if isinstance(shape, list):
        assert isinstance(value, list)
        assert value
        for item in value:
            assert_shape(item, shape[0])
    elif shape:
        assert set(shape) <= value.keys()
        for key in shape if isinstance(shape, dict) else ():
            assert_shape(value[key], shape[key])


@pytest.mark.parametrize("call", SHAPES)
def test_json_has_the_promised_keys_and_a_missing_input_is_status_2(cli, examples, call):
    run = cli(*call.split(), "--json")
    assert run.status == 0, run.err
    assert_shape(run.json, SHAPES[call])

    run = cli(
        *("absent" if (examples / word).exists() else word for word in call.split()), "--json"
    )
    assert (run.status, run.out) == (2, "")
    assert "absent" in run.err


@pytest.mark.parametrize("command", ["counsel", "scorecard", "transfer", "rank"])
def test_a_skipped_row_is_status_1_and_the_rest_are_reported(cli, tmp_path, command):
    (table := tmp_path / "t.csv").write_text("patient,embryo,grade,age\nA,1,4AA,34\nB,1,4AA,340\n")
    assert cli(command, table, "--json").status == 2
    run = cli(command, table, "--json", "--skip-bad-rows")
    assert run.status == 1
    assert run.json
    assert "340" in run.out + run.err


def test_a_summary_counts_a_skipped_row_and_is_status_0(cli, examples):
    (table := examples / "studies.csv").write_text(table.read_text().replace(",40,", ",forty,"))
    assert cli("meta", table, "--resamples", 0).status == 2
    run = cli("meta", table, "--resamples", 0, "--skip-bad-rows")
    assert (run.status, "1 of 6 rows" in run.out) == (0, True)


def test_each_command_is_a_function_that_takes_its_options_by_the_same_names():
    for name, command in commands():
        function = getattr(ivfkit, OTHERWISE.get(name, name))
        parameters = inspect.signature(function, annotation_format=Format.STRING).parameters
        own = set(parameters) | SHOWING | NOT_IN_PYTHON.get(name, set())
        if any(one.kind is one.VAR_KEYWORD for one in parameters.values()):
            own |= {"set", *ivfkit.PatientValues.__annotations__}
        options = {
            max(option.opts, key=len).removeprefix("--").replace("-", "_")
            for option in command.params
            if option.param_type_name == "option" and option.name != "as_json"
        }
        assert options - own == set(), name


@pytest.mark.parametrize("name", [name for name in ivfkit.__all__ if name.islower()])
def test_public_signature_is_introspectable(name):
    assert isinstance(inspect.signature(getattr(ivfkit, name)), inspect.Signature)


@pytest.mark.parametrize(
    ("module", "extra", "call"),
    [
        ("torch", "train", "train grader labels.csv --images photos -o m.ivfkit"),
        ("torch", "train", "train segmenter photos --masks masks -o m.ivfkit"),
        ("distributed", "cluster", "grade images -o a.parquet --cluster tcp://{address}"),
    ],
)
@pytest.mark.usefixtures("examples")
def test_a_command_that_needs_an_absent_extra_says_what_to_install(
    cli, monkeypatch, module, extra, call
):
    monkeypatch.setitem(sys.modules, module, None)
    with socket.create_server(("127.0.0.1", 0)) as ours:
        run = cli(*call.format(address=f"127.0.0.1:{ours.getsockname()[1]}").split())
    assert run.status == 2
    assert f"pip install 'ivfkit[{extra}]'" in run.err
