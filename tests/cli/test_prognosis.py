import json
import re
import subprocess
import sys

import polars as pl
import pytest

import ivfkit
from ivfkit.io.json_encoding import to_json
from ivfkit.prognosis import handout
from ivfkit.synthetic.tables.transfers import TransferEffects, simulate_transfers


@pytest.fixture
def table(tmp_path):
    path = tmp_path / "patients.csv"
    path.write_text("Patient ID;Age;Eggs;Stage\n=A1;36,5;9;blast\nB;53;;\nC;;4;\nD;31;;cleavage\n")
    return path


@pytest.mark.parametrize("command", ["counsel", "transfer"])
def test_the_command_json_equals_the_function_result(cli, table, command):
    run = cli(command, table, "--json")
    assert run.status == 0
    assert run.json == json.loads(to_json(list(getattr(ivfkit, command)(table))))
    assert [row["reason"] is None for row in run.json] == [True, False, False, True]
    assert "fitted on age 18-50" in cli(command, table).out


def test_the_json_keeps_the_contract(cli):
    assert cli("counsel", "--age", 35, "--json").json[0]["live_birth"].keys() == {
        "estimate",
        "low",
        "high",
    }
    (advice,) = cli("transfer", "--age", 35, "--json").json
    for choice in ("one", "two", "two_in_turn"):
        assert sum(
            advice[choice][k]["estimate"] for k in ("none", "singleton", "multiple")
        ) == pytest.approx(1)


@pytest.mark.parametrize(
    ("arguments", "value"),
    [
        (["--male-factor"], True),
        (["--male_factor", "yes"], True),
        (["--male-factor=1"], True),
        (["--no-male-factor"], False),
        (["--male-factor", "no"], False),
    ],
)
def test_a_flag_may_be_spelled_as_in_a_table(cli, arguments, value):
    expected = ivfkit.counsel(age=35, male_factor=value)[0].live_birth.estimate
    assert (
        cli("counsel", *arguments, "--age", 35, "--json").json[0]["live_birth"]["estimate"]
        == expected
    )


def test_the_report_names_outcome_population_assumption_and_missing_inputs(cli):
    text = " ".join(cli("counsel", "--age", 35, "--oocytes", 25, "--amh", 3).out.split())
    for arguments in (
        "fresh transfer",
        "HFEA",
        "2015-2017",
        "do not link",
        "Not given",
        "take them: amh",
    ):
        assert arguments in text
    assert text.index("Per fresh transfer") < text.index("Per cycle started")


def test_a_bad_row_raises_or_keeps_its_index_when_skipped(cli, tmp_path):
    path = tmp_path / "bad.csv"
    path.write_text("age,oocytes\n30,5\n31,-4\n40,5\n")
    refused, skipped = cli("counsel", path), cli("counsel", path, "--skip-bad-rows", "--json")
    assert refused.status == 2
    assert "row 3, oocytes" in refused.err
    assert skipped.status == 1
    assert [row["live_birth"] is None for row in skipped.json] == [False, True, False]


def test_a_table_and_options_together_are_rejected(cli, table):
    assert cli("counsel", table, "--age", 30).status == cli("counsel").status == 2


@pytest.mark.parametrize("command", ["counsel", "transfer"])
def test_a_table_is_written_in_every_format(cli, table, tmp_path, command):
    for suffix in ("csv", "xlsx", "json", "html", "pdf"):
        assert cli(command, table, "-o", tmp_path / f"out.{suffix}").status == 0
    assert pl.read_csv(tmp_path / "out.csv")["patient"].to_list() == ["'=A1", "B", "C", "D"]
    assert pl.read_excel(tmp_path / "out.xlsx")["row"].to_list() == [2, 3, 4, 5]


def test_a_table_offers_no_second_embryo_to_a_patient_who_has_one(cli, tmp_path):
    path = tmp_path / "patients.csv"
    path.write_text("patient,age,embryos_available\nlone,35,1\nseveral,35,4\n")
    lines = cli("transfer", path).out.splitlines()
    ranges = [next(x for x in lines if who in x).count(" to ") for who in ("lone", "several")]
    assert ranges == [2, 6]


def test_unused_table_inputs_are_reported(cli, tmp_path):
    path = tmp_path / "patients.csv"
    path.write_text(
        "age,AMH (ng/mL),AMH (pmol/L),diminished_reserve,tubal,donor_eggs\n"
        "35,0.1,0.7,yes,,\n45,,,,yes,yes\n"
    )
    run = cli("counsel", path, "--json")
    assert "were not read: AMH (ng/mL), AMH (pmol/L)" in run.err
    assert "only in the CDC figure" in run.json[0]["notes"][0]
    assert "tubal disease was not used" in run.json[1]["notes"][0]


@pytest.mark.parametrize(
    ("arguments", "array_count", "present", "absent"),
    [
        ("counsel --age 44 --oocytes 40", 1, "not mean that the cycle has failed", "two cycles"),
        ("counsel --age 32 --oocytes 1", 3, "may well be lower", "donor"),
        ("counsel --age 50 --oocytes 0", 2, "may well be lower", "frozen"),
        ("counsel --age 47 --donor-eggs --tubal", 3, "donor eggs: yes", "tubal"),
        ("transfer --age 33", 3, "births are twins", "grade"),
        ("transfer --age 44 --embryos-available 1", 1, "identical twins", "together"),
    ],
)
def test_the_handout_is_one_page_with_case_specific_content(
    cli, tmp_path, monkeypatch, arguments, array_count, present, absent
):
    pages, typeset = [], handout.compile_typst
    monkeypatch.setattr(
        handout, "compile_typst", lambda t, page: pages.append(page) or typeset(t, page)
    )
    assert cli(*arguments.split(), "-o", tmp_path / "handout.pdf").status == 0
    assert len(re.findall(rb"/Type ?/Page\b", (tmp_path / "handout.pdf").read_bytes())) == 1
    assert {sum(group.count for group in picture.groups) for picture in pages[0].arrays} == {100}
    assert len(pages[0].arrays) == array_count
    text = to_json(pages[0]).decode().lower()
    assert present in text
    assert absent not in text
    assert "grade" not in text


def test_no_handout_is_made_without_an_estimate(cli, tmp_path):
    assert cli("counsel", "--age", 55, "-o", tmp_path / "handout.pdf").status == 2
    assert not (tmp_path / "handout.pdf").exists()


def test_a_model_is_trained_and_recalibrated_under_the_clinics_own_column_names(cli, tmp_path):
    table, model = tmp_path / "transfers.csv", tmp_path / "model.ivfkit"
    transfers = simulate_transfers(1500, 0, TransferEffects())
    transfers.rename({"babies": "Kinder", "embryos_transferred": "ET"}).write_csv(table)
    options = (table, "--outcome", "Kinder", "--transferred", "ET", "-o", model)
    trained = cli("train", "transfer", *options, "--json", "--report", tmp_path / "report.csv")
    assert trained.json["held_out"][0]["births"] == (transfers["babies"] > 0).sum()
    assert (
        cli("transfer", "--age", 35, "--model", model, "--json")
        .json[0]["population"]
        .startswith("Local")
    )
    assert "this needs live birth" in cli("counsel", "--age", 35, "--model", model).err
    assert "receptivity level" in cli("recalibrate", *options, "--model", "transfer").out


@pytest.mark.parametrize("command", ["counsel", "transfer"])
def test_a_single_prediction_imports_no_slow_library(command):
    arguments = [sys.executable, "-X", "importtime", "-m", "ivfkit", command, "--age", "35"]
    imports = subprocess.run(arguments, capture_output=True, text=True, check=True).stderr
    assert "ivfkit.prognosis" in imports
    assert not re.search(r"\| +(scipy|sklearn|matplotlib|typst|cv2|onnxruntime)\b", imports)
