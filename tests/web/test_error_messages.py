"""Messages name an option by its form label in pages, and by its keyword in the API."""

import re
import subprocess

import pytest

import ivfkit
from ivfkit.web.labels import ANALYSIS_OPTIONS, TABLE_OPTIONS, get_option_label

CLI_FLAG = r"(?<![\w-])--[a-z]+"
SCORES = "risk,birth\n" + "".join(f"{10 + 2 * n},{int(n % 3 == 0 or n > 30)}\n" for n in range(40))
COLUMNS = {"score": "risk", "outcome": "birth"}
STUDIES = "study,TP,FP,FN,TN\n" + "".join(f"{n},{30 + n},20,9,60\n" for n in range(5))


def as_upload(text):
    return {"file": ("table.csv", text)}


@pytest.mark.parametrize(
    ("analysis", "table", "fields", "keyword", "label"),
    [
        ("validate", f"{SCORES}5,perhaps\n", COLUMNS, "skip_bad_rows", "Skip bad rows"),
        ("validate", SCORES, COLUMNS | {"sheet": "A"}, "sheet", "Sheet"),
        (
            "validate",
            SCORES,
            COLUMNS | {"lower_is_better": "birth"},
            "lower_is_better",
            "Lower is better",
        ),
        ("meta", STUDIES, {"exclude": "x"}, "exclude", "Exclude"),
        ("meta", "study,a\n1,2\n", {}, "columns", "Your column names"),
    ],
    ids=["bad-row", "sheet", "lower-is-better", "exclude", "columns"],
)
def test_error_names_the_option(workbench, analysis, table, fields, keyword, label):
    browser, upload = workbench.sign_in("director"), as_upload(table)
    page_error = browser.submit(f"/evidence/{analysis}", upload, **fields).json()["error"]
    api = workbench.create_api_client()
    api_error = api.post(f"/{analysis}", files=upload, data=fields).json()["error"]
    assert f"“{label}”" in page_error
    assert keyword in api_error
    assert re.findall(CLI_FLAG, f"{page_error} {api_error}") == []


def test_analysis_error_names_the_form_field(workbench, stills):
    api, cycle = workbench.create_api_client(), workbench.add_cycle()
    frames = [("files", (f"W1/frame{index}.png", stills[0][1])) for index in range(12)]
    api.post(f"/cycles/{cycle.id}/uploads", files=frames, data={"interval": 10})
    workbench.wait_for_jobs()
    job = api.get("/jobs/1").json()
    page = workbench.sign_in("embryologist").get(f"/cycles/{cycle.id}").text
    assert "“Start”" in page
    assert re.findall(CLI_FLAG, job["message"] + page) == []


@pytest.mark.parametrize("analysis", ANALYSIS_OPTIONS)
def test_every_option_has_a_labelled_field(workbench, analysis):
    page = workbench.sign_in("director").get(f"/evidence/{analysis}").text
    options = (*ANALYSIS_OPTIONS[analysis], *TABLE_OPTIONS)
    assert [name for name in options if f"<span>{get_option_label(name)}" not in page] == []


def test_validation_form_applies_scale_and_threshold(workbench):
    browser = workbench.sign_in("director")

    def validate_scores(**fields):
        return browser.submit("/evidence/validate", as_upload(SCORES), **COLUMNS, **fields)

    page = validate_scores().text
    assert "set the scale to percent" in page
    assert re.findall(CLI_FLAG, page) == []
    page = validate_scores(scale="percent", threshold="0.4").text
    assert "set the scale" not in page
    assert "0.4 or more" in page
    assert validate_scores(threshold="x").status_code == 422


def test_pdf_report_has_no_flag(workbench, find_program):
    browser = workbench.sign_in("director")
    pdf = browser.submit("/evidence/validate", as_upload(SCORES), **COLUMNS, form="pdf").content
    text = subprocess.check_output([find_program("pdftotext"), "-", "-"], input=pdf).decode()
    assert "AUC" in text
    assert re.findall(CLI_FLAG, text) == []


@pytest.mark.parametrize(
    "fields",
    [
        {"age": 44},
        {"age": 44, "donor_eggs": "yes"},
        {"age": 36, "donor_age": 25, "donor_eggs": "no", "previous_cycles": 2},
        {"age": 36, "stage": "blastocyst", "embryos_available": 1, "second_grade": "4AA"},
        {"age": 36, "previous_births": 2, "previous_pregnancies": 1},
    ],
)
def test_counselling_page_names_inputs_by_label(workbench, fields):
    response = workbench.sign_in("doctor").submit("/counsel", **fields)
    text = response.raise_for_status().text
    assert re.findall(rf"\w+_\w+|{CLI_FLAG}", re.sub("<[^>]*>", " ", text)) == []


def test_agreement_form_accepts_long_format(workbench, tmp_path):
    rows = [
        f"E{n},{rater},{'ABC'[(n + (rater == 'Eve' and n > 6)) % 3]}"
        for n in range(9)
        for rater in ("Ann", "Eve")
    ]
    (path := tmp_path / "long.csv").write_text("\n".join(["id,person,value", *rows]))
    columns = {"subject": "id", "rater": "person", "rating": "value"}
    response = workbench.create_api_client().post(
        "/agreement", files=as_upload(path.read_text()), data=columns | {"levels": "C, B, A"}
    )
    expected = ivfkit.agreement(path, **columns, levels=["C", "B", "A"]).fleiss.estimate
    assert response.json()["fleiss"]["estimate"] == expected
