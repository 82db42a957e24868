import subprocess
import sys

import polars as pl
import pytest

from ivfkit.synthetic.tables.cohorts import simulate_outcome_cohort

VALUES = {"age": 30, "bmi": 22, "fsh": 6, "afc": 15, "amh": 6, "oocytes": 12, "endometrium": 12}
BEST_VALUE_OPTIONS = [f"--{name}={value}" for name, value in VALUES.items()]


@pytest.fixture
def cycles(tmp_path):
    cohort = simulate_outcome_cohort(700, 0)
    extra = {"Sperm count": cohort.patient % 40, "Birth weight": 3300 * cohort.outcome}
    pl.DataFrame(cohort.table | extra).write_csv(tmp_path / "cycles.csv")
    return tmp_path / "cycles.csv"


def test_scorecard_prints_json_and_text(cli):
    (item,) = cli("scorecard", *BEST_VALUE_OPTIONS, "--json").json
    assert (item["score"], item["grade"]) == (4, "A")
    assert "53.8%" in cli("scorecard", *BEST_VALUE_OPTIONS).out


def test_scorecard_keeps_unreadable_row_in_output(cli, tmp_path):
    table = tmp_path / "patients.csv"
    table.write_text("Patient;Age;AMH (pmol/L)\nA;34;15,5\nB;340;8\nC;;\nD;41;2\n")
    assert cli("scorecard", table).status == 2
    run = cli("scorecard", table, "--skip-bad-rows", "--json", "-o", tmp_path / "out.csv")
    statuses = ["incomplete", "unreadable", "not_applicable", "incomplete"]
    assert (run.status, [item["status"] for item in run.json]) == (1, statuses)
    assert pl.read_csv(tmp_path / "out.csv")["amh_points"].to_list() == [3, None, None, 1]
    assert "340" in cli("scorecard", table, "--skip-bad-rows").out


def test_train_outcome_reports_leak_and_predict_returns_all_rows(cli, cycles, tmp_path):
    model, page = tmp_path / "m.ivfkit", tmp_path / "report.html"
    options = ("--outcome", "live_birth", "--method", "tree", "--report", page)
    run = cli("train", "outcome", cycles, *options, "-o", model, "--json")
    assert (run.status, run.json["method"]) == (0, "tree")
    assert '"Birth weight"' in run.err
    assert "Then the chance is" in page.read_text()
    rows = cli("predict", model, cycles, "--json", "-o", tmp_path / "out.csv").json
    estimates = [item["probability"]["estimate"] for item in rows]
    assert pl.read_csv(tmp_path / "out.csv")["probability"].to_list() == pytest.approx(estimates)
    assert len(rows) == 700
    (item,) = cli("predict", model, "--age", 34, "--set", "sperm_count=20", "--json").json
    assert "amh" in item["missing"]
    assert "Sperm count" not in item["missing"]
    assert "Out of 100" in cli("predict", model, "--age", 34).out


def test_scorecard_is_trained_updated_and_applied(cli, cycles, tmp_path):
    card = tmp_path / "card.ivfkit"
    first = cli("train", "scorecard", cycles, "--outcome", "live_birth", "-o", card)
    assert "It is not accuracy" in first.out
    updated = cli("train", "scorecard", cycles, "--update", card, "-o", card, "--figures", tmp_path)
    assert "0 (0.0%) change grade" in updated.out
    assert (tmp_path / "bands.svg").exists()
    scores = cli("scorecard", cycles, "--model", card, "--json").json
    assert {item["grade"] for item in scores} <= set("ABCDE")
    mismatched = cli("predict", card, cycles)
    assert (mismatched.status, "is a model for scorecard" in mismatched.err) == (2, True)


@pytest.mark.parametrize("command", ["outcome", "scorecard"])
def test_model_output_cannot_overwrite_input_table(cli, cycles, command):
    before = cycles.read_bytes()
    assert cli("train", command, cycles, "--outcome", "live_birth", "-o", cycles).status == 2
    assert cycles.read_bytes() == before


def test_scoring_and_predicting_load_neither_scikit_learn_nor_scipy():
    code = (
        "import sys, ivfkit.api.outcomes, ivfkit.api.prognosis, "
        "ivfkit.outcomes.reports.predictions, ivfkit.prognosis.scorecard.report; "
        "sys.exit(bool({'sklearn', 'scipy'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
