"""The counselling, quality, model and administration pages in Chromium."""

from datetime import date, timedelta
from functools import partial

import polars as pl
import pytest
from playwright.sync_api import expect

import ivfkit
from ivfkit.api.clinic import training
from ivfkit.api.clinic.synthetic import create_synthetic_clinic
from ivfkit.clinic import audit, users
from ivfkit.clinic.access import SYSTEM
from ivfkit.clinic.media import uploads
from ivfkit.clinic.quality import predictions
from ivfkit.clinic.records import cohorts, patients, review
from ivfkit.clinic.store import Clinic
from ivfkit.prognosis.serialization import SHIPPED_MODELS
from ivfkit.reports.natural_frequencies import format_per_100
from ivfkit.synthetic.tables.laboratory import simulate_cycles


def read_stills(data, count):
    files = sorted((data / "blastocysts" / "stork-a").glob("*.jpg"))[:count]
    return [(f"E{n}.jpg", file.read_bytes()) for n, file in enumerate(files, 1)]


def download_bytes(page, button):
    with page.expect_download() as download:
        button.click()
    return download.value.path().read_bytes()


def follow_link(page, name):
    with page.expect_navigation():
        page.get_by_role("link", name=name, exact=True).first.click()


def test_doctor_counsels_and_records_transfer_and_outcome(workbench, open_page, data):
    cycle = workbench.add_cycle(oocytes=12, age=35)
    uploads.add_upload(workbench.clinic, SYSTEM, cycle.id, read_stills(data, 3))
    page = open_page(workbench, "doctor")
    page.keyboard.type("/muller\n")
    follow_link(page, "Zoë Müller")
    follow_link(page, cycle.cycle)
    page.get_by_label("Cycle", exact=True).get_by_role("link", name="Counselling").click()
    expect(page.get_by_label("Eggs collected")).to_have_value("12")
    page.wait_for_load_state()
    page.locator("[name=amh]").fill("15")
    page.keyboard.press("Enter")
    expect(page.locator("#counsel .error")).to_contain_text("AMH: needs its unit")
    page.check_layout("counsel-error")
    page.get_by_label("Unit of AMH").select_option("pmol/L")
    page.get_by_label("Embryo stage").select_option("blastocyst")
    page.get_by_label("Usable embryos").fill("3")
    page.keyboard.press("Enter")

    (birth,) = ivfkit.counsel(age=35, oocytes=12)
    (transfer_advice,) = ivfkit.transfer(age=35, stage="blastocyst", embryos_available=3)
    expect(page.locator("#birth-advice")).to_contain_text(format_per_100(birth.live_birth))
    expect(page.locator("#transfer-advice")).to_contain_text(
        format_per_100(transfer_advice.two.multiple)
    )
    expect(page.locator("#scorecard-advice")).to_contain_text("2.1")  # 15 pmol/L in ng/mL
    page.check_layout("counsel")
    for handout in page.get_by_role("button", name="Handout").all():
        assert download_bytes(page, handout).startswith(b"%PDF")
    page.check_layout("counsel-lower")
    page.get_by_role("button", name="Keep on record").click()
    expect(page.get_by_text("On this cycle's record")).to_be_visible()
    (prediction,) = predictions.list_predictions(workbench.clinic, SYSTEM, cycle.id)
    assert prediction.probability == birth.live_birth
    assert prediction.model[:18] == "shipped live birth"
    page.get_by_label("Eggs collected").fill("2")
    expect(page.locator("#birth-advice")).to_have_count(0)

    workbench.wait_for_jobs()
    follow_link(page, "Embryos")
    assert page.locator(".card img").count() >= 3
    assert page.get_by_role("button", name="Confirm").count() == 0
    follow_link(page, "Transfers")
    page.get_by_label("E2").check()
    page.get_by_label("Embryo stage").select_option("blastocyst")
    page.get_by_role("button", name="Record transfer").click()
    page.get_by_label("Gestational sacs").fill("1")
    page.keyboard.press("Enter")
    expect(page.get_by_text("The transfer is saved.")).to_be_visible()
    assert patients.get_chart(workbench.clinic, SYSTEM, 1).transfers[0].sacs == 1
    follow_link(page, "Details")
    page.get_by_label("BMI").fill("230")
    page.keyboard.press("Enter")
    expect(page.locator("#cycle .error")).to_contain_text("BMI")
    page.check_layout("cycle")
    page.get_by_label("BMI").fill("23,5")
    page.keyboard.press("Enter")
    expect(page.get_by_label("BMI")).to_have_value("23.5")


@pytest.fixture
def demo_clinic(tmp_path):
    """Request it before `start_workbench`, so that the server stops before the clinic closes."""
    with Clinic(create_synthetic_clinic(tmp_path / "demo", cycles=400).directory) as clinic:
        for user in users.list_users(clinic, SYSTEM):
            users.reset_password(clinic, SYSTEM, user.id, "correct horse battery")
        yield clinic


def test_director_views_indicators_predictions_and_analyses(
    demo_clinic, start_workbench, open_page, data
):
    page = open_page(start_workbench(demo_clinic), "director")
    page.check_layout("demo-worklist")
    follow_link(page, "Mina Example (synthetic)")
    page.check_layout("demo-cohort")
    follow_link(page, "Today")
    follow_link(page, "Pia Replica (synthetic)")
    page.get_by_label("Hour").fill("40")
    expect(page.locator(".frame-label")).to_have_text(["40.0 h"] * 2)
    page.check_layout("demo-recordings")
    follow_link(page, "Quality")
    expect(page.get_by_role("row", name="ICSI damage").first).to_contain_text(" / ")
    page.check_layout("indicators")
    page.get_by_label("Indicator", exact=True).get_by_role("link").nth(1).click()
    page.wait_for_url("**#detail")
    assert page.locator("figure img").evaluate("img => img.decode().then(() => img.naturalWidth)")
    page.check_layout("control-chart")
    assert download_bytes(page, page.get_by_role("button", name="Excel")).startswith(b"PK")
    follow_link(page, "Predicted against observed")
    expect(page.get_by_text("Observed, out of 100")).to_be_visible()
    page.check_layout("predictions")

    follow_link(page, "Analyse a table")
    table = data / "reference" / "roc_asah.csv"
    page.get_by_label("Table (CSV").set_input_files(table)
    expect(page.locator("#headers option")).to_have_count(pl.read_csv(table).width)
    page.get_by_label("Score", exact=True).fill("s100b")
    page.get_by_label("Outcome").fill("outcome")
    page.keyboard.press("Enter")
    expect(page.locator("#result")).to_contain_text("0.73")  # pROC's example
    page.check_layout("validate")
    assert download_bytes(page, page.get_by_role("button", name="PDF")).startswith(b"%PDF")
    follow_link(page, "Meta-analysis")
    page.get_by_label("Table (CSV").set_input_files(data / "reference" / "dta_auditc.csv")
    page.get_by_role("button", name="Analyse").click()
    expect(page.locator("#result")).to_contain_text("Sensitivity")
    page.check_layout("meta")


def test_blind_exercise_reports_kappa_for_each_rater(workbench, open_page, data):
    uploads.add_upload(workbench.clinic, SYSTEM, workbench.add_cycle().id, read_stills(data, 4))
    workbench.wait_for_jobs()
    director, lab = open_page(workbench, "director"), open_page(workbench, "embryologist")
    director.goto("/exercises")
    director.get_by_label("Title").fill("Spring round")
    director.check_layout("exercises")
    director.get_by_role("button", name="Start exercise").click()
    director.wait_for_url("**/exercises/1")
    follow_link(lab, "Blind grading")
    follow_link(lab, "Spring round")
    assert "Müller" not in lab.content()
    for page, keys in ((director, "4aa\n4bb\n3aa\n3bb\n"), (lab, "4aa\n4bb\n3aa\n4bb\n")):
        page.keyboard.type(keys)
        expect(page.get_by_text("4 of 4 graded by you")).to_be_visible()
    lab.check_layout("exercise")
    director.get_by_text("Close…").click()
    director.get_by_role("button", name="End it").click()
    # Expansion: observed agreement 3/4 and expected agreement 2/4 give kappa 0.5.
    expect(director.get_by_role("row", name="embryologist").first).to_contain_text("0.50")
    director.check_layout("exercise-results")
    assert {e.grade for e in cohorts.get_cohort(workbench.clinic, SYSTEM, 1).embryos} == {None}


def test_director_trains_activates_and_rolls_back_model(workbench, open_page, data, monkeypatch):
    train_quickly = partial(training.train_grader, population=6, generations=1)
    monkeypatch.setattr(training, "train_grader", train_quickly)
    page, files = (
        open_page(workbench, "director"),
        sorted((data / "blastocysts" / "stork").rglob("*.jpg")),
    )
    follow_link(page, "Models")
    page.get_by_role("button", name="Train", exact=True).click()
    expect(page.locator("#train .error")).to_contain_text("Training needs 40")
    for number in range(8):
        planes = files[7 * number : 7 * number + 7]
        named_files = [(f"{'abcdefg'[n]}.jpg", file.read_bytes()) for n, file in enumerate(planes)]
        cycle = workbench.add_cycle(f"P{number}")
        uploads.add_upload(workbench.clinic, SYSTEM, cycle.id, named_files)
        workbench.wait_for_jobs()
        for e in cohorts.get_cohort(workbench.clinic, SYSTEM, cycle.id).embryos:
            grade = {"grade": "4AA" if "good" in planes[0].parts else "3CC"}
            review.confirm_values(
                workbench.clinic, SYSTEM, e.id, e.version, grade, proposal_id=e.proposal.id
            )
    page.get_by_role("button", name="Train", exact=True).click()
    expect(page.locator("caption, .failure")).to_contain_text("that neither was trained on")
    page.get_by_label("Reason").fill("Agrees better")
    page.check_layout("models")
    page.get_by_role("button", name="Activate").click()
    expect(page.get_by_text("✓ In use")).to_be_visible()
    uploads.rerun_analysis(workbench.clinic, SYSTEM, 1)
    workbench.wait_for_jobs()
    first = cohorts.get_cohort(workbench.clinic, SYSTEM, 1).embryos[0]
    assert first.proposal.model.startswith("grader 1 (")
    page.get_by_label("Reason").fill("Second thoughts")
    page.get_by_role("button", name="Roll back").click()
    expect(page.get_by_text("✓ In use")).to_have_count(0)
    page.get_by_label("From ivfkit train").set_input_files(SHIPPED_MODELS["transfer"])
    page.get_by_role("button", name="Add model").click()
    expect(page.get_by_role("heading", name="transfer 2")).to_be_visible()


def test_administrator_adds_user_and_imports_after_preview(start_workbench, open_page, tmp_path):
    workbench = start_workbench()
    page = open_page(workbench)
    page.goto(workbench.server.setup_url)
    page.get_by_label("Name", exact=True).fill("Ann")
    page.get_by_label("Password, 12").fill(workbench.password)
    page.get_by_label("again").fill(workbench.password)
    page.check_layout("setup")
    page.keyboard.press("Enter")
    page.wait_for_url("**/users")
    page.get_by_label("New user's name").fill("Eve")
    page.get_by_label("Password, 12").fill(workbench.password)
    page.keyboard.press("Enter")
    expect(page.get_by_text("Eve can now sign in.")).to_be_visible()
    page.get_by_label("What it is for").fill("Record system")
    page.locator("#token [name=user]").select_option(label="Eve")
    page.get_by_role("button", name="Make token").click()
    expect(page.get_by_role("button", name="Revoke")).to_be_visible()
    page.check_layout("users")
    token = {"Authorization": f"Bearer {page.locator('.secret').inner_text()}"}
    assert workbench.create_client(headers=token).get("/api/v1/worklist").json() == []

    table = tmp_path / "cycles.csv"
    simulate_cycles(20, date.today() - timedelta(30), 300, 0).write_csv(table)
    follow_link(page, "Records")
    page.get_by_label("Table (CSV").set_input_files(table)
    page.get_by_role("button", name="Preview").click()
    expect(page.get_by_text("Preview: nothing was saved")).to_be_visible()
    page.check_layout("import")
    assert patients.search_patients(workbench.clinic, SYSTEM, "syn") == ()
    page.get_by_role("button", name="Import these rows").click()
    expect(page.get_by_text("Imported 20 rows")).to_be_visible()
    rows = pl.read_csv(download_bytes(page, page.get_by_role("button", name="Export to CSV")))
    assert rows.height == 20
    assert "name" not in rows
    follow_link(page, "Audit trail")
    page.check_layout("audit")
    assert {"import", "export"} <= {
        entry.action for entry in audit.list_entries(workbench.clinic, SYSTEM)
    }
    follow_link(page, "Ann")
    page.check_layout("account")
    page.get_by_role("button", name="Sign out").click()
    page.wait_for_url("**/sign-in")
    page.check_layout("sign-in")
    page.goto("/audit")
    expect(page.locator("h1")).to_have_text("Sign in")
