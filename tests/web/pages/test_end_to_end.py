"""The manual's workflow in Chromium, from the first consultation to a live birth."""

import re
import subprocess
from datetime import date, timedelta

import polars as pl
from playwright.sync_api import expect

import ivfkit
from ivfkit.clinic.access import SYSTEM
from ivfkit.clinic.records import cohorts, patients
from ivfkit.clinic.store import Clinic
from ivfkit.reports.natural_frequencies import format_per_100

STAFF = ("doctor", "embryologist", "director")


def follow_link(page, name, container="body"):
    with page.expect_navigation():
        page.locator(container).get_by_role("link", name=name, exact=True).first.click()


def click_button(page, name, expected_toast):
    page.get_by_role("button", name=name).first.click()
    expect(page.locator("#toast")).to_contain_text(expected_toast)
    page.wait_for_load_state()


def download_file(page, control):
    with page.expect_download() as download:
        control.click()
    return download.value.path()


def fill_form(page, form, values):
    for label, value in values.items():
        field = page.locator(form).get_by_label(label).first
        (field.select_option if field.evaluate("field => 'options' in field") else field.fill)(
            str(value)
        )


def open_patient(page, query):
    page.get_by_label("Find a patient").fill(query)
    with page.expect_navigation():
        page.keyboard.press("Enter")
    follow_link(page, "Zoë Müller")


def test_workflow_from_consultation_to_live_birth(
    start_workbench, open_page, data, find_program, tmp_path
):
    def extract_pdf_text(pdf):
        return " ".join(
            subprocess.check_output([find_program("pdftotext"), pdf, "-"], text=True).split()
        )

    workbench, today = start_workbench(), date.today()
    retrieval_date = today - timedelta(320)  # long enough ago for a birth to be due
    admin = open_page(workbench)
    admin.goto(workbench.server.setup_url)
    fill_form(
        admin,
        "#setup",
        {"Name": "Ann", "Password, 12": workbench.password, "again": workbench.password},
    )
    with admin.expect_navigation():
        admin.keyboard.press("Enter")
    for role in STAFF:
        fill_form(admin, "#new-user", {"name": role, "Role": role, "Password": workbench.password})
        click_button(admin, "Add user", f"{role} can now sign in")
    doctor, lab, director = (open_page(workbench, role) for role in STAFF)

    # First consultation: the inputs are saved on a planned cycle.
    follow_link(doctor, "New patient")
    identifiers = {
        "Patient number": "A-1042",
        "Full name": "Zoë Müller",
        "birth": today - timedelta(35 * 365 + 330),
    }
    fill_form(doctor, "#new-patient", identifiers)
    click_button(doctor, "Add patient", "added")
    follow_link(doctor, "Counsel before treatment")
    fill_form(doctor, "#counsel", {"AMH": 15, "Unit of AMH": "pmol/L", "Tubal": "yes", "BMI": 23})
    doctor.get_by_role("button", name="Calculate").click()
    (first,) = ivfkit.counsel(age=35, tubal=True, bmi=23)
    expect(doctor.locator("#birth-advice")).to_contain_text(format_per_100(first.live_birth))
    assert "--" not in extract_pdf_text(
        download_file(doctor, doctor.get_by_role("button", name="Handout").first)
    )
    click_button(doctor, "Keep on record", "planned cycle")
    doctor.check_layout("journey-planned")

    # Retrieval, and then stills and a recording.
    open_patient(lab, "muller")
    lab.check_layout("journey-retrieval")
    fill_form(lab, "#retrieval", {"Date": retrieval_date, "Eggs": 11})
    click_button(lab, "Record retrieval", "saved")
    stills = sorted((data / "blastocysts" / "stork-a").glob("*.jpg"))[:3]
    named_files = [
        {"name": f"E{n}.jpg", "mimeType": "image/jpeg", "buffer": file.read_bytes()}
        for n, file in enumerate(stills, 1)
    ]
    fill_form(lab, "#upload", {"Day": 5})
    lab.check_layout("journey-upload")
    lab.get_by_label("Choose files").set_input_files(named_files)
    expect(lab.locator(".card")).to_have_count(3)
    (recording_directory := tmp_path / "E4").mkdir()
    frames = sorted((data / "timelapse" / "stork-v").glob("*.jpg"))[::4]
    for n, frame in enumerate(frames, 1):
        (recording_directory / f"WELL4_RUN{n}.jpg").write_bytes(frame.read_bytes())
    hours = [frame.name.split("_")[2] for frame in frames]
    pl.DataFrame({"frame": range(1, len(hours) + 1), "hours": hours}).write_csv(
        recording_directory / "when.csv"
    )
    fill_form(lab, "#upload", {"Day": 5})
    lab.get_by_label("Choose a folder").set_input_files(recording_directory)
    expect(lab.locator(".card")).to_have_count(4)
    for n, grade in enumerate(("4AA", "4BB", "3CC", "4BC"), 1):
        card = lab.get_by_role("article", name=f"Embryo E{n}")
        card.get_by_label("Grade").fill(grade)
        card.get_by_role("button", name="Confirm").click()
        expect(card).to_contain_text(f"Confirmed {grade}")
    expect(lab.locator("h1")).to_have_text("Proposed first: E1")
    lab.check_layout("journey-cohort")
    follow_link(lab, "Details")
    fill_form(lab, "#cycle", {"Injected": 9, "2PN by ICSI": 7, "Blastocysts on day 5": 4})
    click_button(lab, "Save cycle", "saved")

    # The transfer comparison and the transfer form are prefilled from the record.
    doctor.reload()
    doctor.get_by_role("button", name="Calculate").click()
    (transfer_advice,) = ivfkit.transfer(age=35, stage="blastocyst", embryos_available=4)
    expect(doctor.locator("#transfer-advice")).to_contain_text(
        format_per_100(transfer_advice.two.multiple)
    )
    doctor.check_layout("journey-one-or-two")
    for thickness in (9, 10):  # the second save must not conflict with the first
        fill_form(doctor, "#counsel", {"Endometrium": thickness})
        doctor.get_by_role("button", name="Calculate").click()
        doctor.get_by_role("button", name="Keep on record").click()
        expect(doctor.get_by_text("shipped live birth")).to_have_count(thickness - 7)
    follow_link(doctor, "Transfers")
    doctor.get_by_label("E1").check()
    fill_form(doctor, "#transfer", {"Date": retrieval_date + timedelta(5)})
    click_button(doctor, "Record transfer", "recorded")
    fresh = extract_pdf_text(
        download_file(doctor, doctor.get_by_role("link", name="Transfer report"))
    )
    assert re.search("blastocyst stage.*E1.*4AA.*Counselled", fresh)
    fill_form(doctor, "#outcome-1", {"Gestational sacs": 0})
    click_button(doctor, "Save outcome", "saved")

    # The remaining embryos are frozen, and PGT results change their ranking.
    follow_link(lab, "PGT and fate")
    fill_form(lab, "#fates", {f"Fate of E{n}": "frozen" for n in (2, 3, 4)})
    click_button(lab, "Save changes", "3 embryos are saved")
    fill_form(
        lab, "#fates", {"PGT of E2": "aneuploid", "PGT of E4": "euploid", "Pronuclei of E3": "x"}
    )
    lab.get_by_role("button", name="Save changes").click()
    expect(lab.locator("#fates .error")).to_contain_text("Pronuclei of E3")
    lab.check_layout("journey-pgt")
    fill_form(lab, "#fates", {"Pronuclei of E3": 2})
    lab.get_by_role("button", name="Save changes").click()
    expect(lab.get_by_role("row", name="E2")).to_contain_text("Ineligible")
    follow_link(lab, "History")
    expect(lab.get_by_role("row").nth(1)).to_contain_text("E4 › E3")

    doctor.reload()
    doctor.get_by_text("Record another transfer").click()
    doctor.get_by_label("E4").check()
    fill_form(doctor, "#transfer", {"Date": retrieval_date + timedelta(40)})
    click_button(doctor, "Record transfer", "recorded")
    frozen = extract_pdf_text(
        download_file(doctor, doctor.get_by_role("link", name="Transfer report").last)
    )
    assert "euploid" in frozen
    assert "Counselled" not in frozen
    fill_form(doctor, "#outcome-2", {"Gestational sacs": 1, "Babies": 1})
    doctor.keyboard.press("Enter")
    expect(doctor.locator("#toast")).to_contain_text("saved")
    doctor.check_layout("journey-transfers")

    # The director merges a duplicate patient record.
    follow_link(director, "New patient")
    fill_form(director, "#new-patient", identifiers | {"Patient number": "A-1402"})
    click_button(director, "Add patient", "added")
    expect(director.locator(".caution")).to_contain_text("A-1042 has the same name")
    director.get_by_text("Entered twice").click()
    fill_form(director, "#merge", {"Reason": "Registered twice"})
    director.check_layout("journey-merge")
    click_button(director, "Merge records", "merged")
    expect(director.get_by_role("row").last).to_contain_text("not pregnant")
    expect(director.get_by_role("row").last).to_contain_text("live birth")

    follow_link(director, "Quality")
    director.get_by_label("All cycles").check()
    with director.expect_navigation():
        director.get_by_role("button", name="Show").click()
    expect(director.get_by_role("row", name="ICSI fertilisation").first).to_contain_text("7 / 9")
    assert "--" not in extract_pdf_text(
        download_file(director, director.get_by_role("button", name="PDF"))
    )
    follow_link(director, "Predicted against observed")
    expect(director.locator(".figures")).to_contain_text(
        re.compile(r"0 \(0 to \d+\)\s*Outcomes judged\s*1")
    )
    follow_link(director, "Analyse a table")
    director.get_by_label("Table (CSV").set_input_files(data / "reference" / "roc_asah.csv")
    fill_form(director, "#table", {"Score": "s100b", "Outcome": "outcome"})
    director.keyboard.press("Enter")
    expect(director.locator("#result")).to_contain_text("0.73")  # pROC's example
    director.check_layout("journey-validation")
    assert "--" not in director.locator("main").inner_text()
    follow_link(director, "Records")
    rows = pl.read_csv(
        download_file(director, director.get_by_role("button", name="Export to CSV"))
    )
    assert rows["grade", "day", "fate", "live_birth"].rows() == [
        ("4AA", 5, "transferred", False),
        ("4BB", 5, "frozen", None),
        ("3CC", 5, "frozen", None),
        ("4BC", 5, "transferred", True),
    ]
    assert rows["tubal", "bmi", "oocytes", "endometrium", "age"].row(0) == (True, 23, 11, 10, 35)

    archive = download_file(admin, admin.get_by_role("button", name="Download a backup"))
    ivfkit.restore(archive, data=tmp_path / "restored")
    with Clinic(tmp_path / "restored") as restored:
        assert cohorts.get_cohort(restored, SYSTEM, 1) == cohorts.get_cohort(
            workbench.clinic, SYSTEM, 1
        )
        (cycle,) = patients.get_chart(restored, SYSTEM, 1).cycles
    assert cycle.cycle == str(cycle.date)
    assert cycle.values["operator"] == "embryologist"
    assert round(cycle.values["amh"], 1) == 2.1
