"""`grade`, `rank` and `demo` as a user runs them, on the demonstration's synthetic images."""

import os
import re
import shutil
import subprocess
import sys

import polars as pl
import pytest

import ivfkit


@pytest.fixture(scope="module")
def shown(tmp_path_factory):
    return ivfkit.demo(tmp_path_factory.mktemp("demo"))


@pytest.fixture
def folder(shown, tmp_path):
    return shutil.copytree(shown.images, tmp_path / "patient")


def test_the_demonstration_says_that_it_is_synthetic_and_sets_the_morula_apart(shown):
    assert "Synthetic images" in shown.report.read_text()
    assert [row.status for row in shown.cohort] == ["ranked"] * 5 + ["unassessed"]
    assert shown.cohort[-1].grading.stage == "morula"


def test_the_demonstration_keeps_out_of_a_folder_with_other_files(cli, tmp_path):
    (tmp_path / "synthetic-patient").mkdir()
    (tmp_path / "synthetic-patient/real.jpg").touch()
    assert cli("demo", tmp_path).status == 2


def test_grade_prints_the_contracts_keys(cli, folder):
    run = cli("grade", folder / "synthetic-2.png", "--json", "--pixel-size-um", 0.5)
    (row,) = run.json
    assert run.status == 0
    assert {"image", "status", "reason", "stage", "grade", "icm", "te"} <= row.keys()
    assert row["expansion"] == 4
    assert row["measurements"]["diameter_um"] == pytest.approx(168, rel=0.05)


def test_the_order_does_not_depend_on_the_files_order(cli, folder, tmp_path):
    (other := tmp_path / "other").mkdir()
    for n in range(1, 7):
        shutil.copy(folder / f"synthetic-{n}.png", other / f"synthetic-{7 - n}.png")
    before = {int(r["embryo"][-1]): r["rank"] for r in cli("rank", folder, "--json").json}
    after = {7 - int(r["embryo"][-1]): r["rank"] for r in cli("rank", other, "--json").json}
    assert before == after


def test_an_unreadable_file_is_named_and_the_rest_go_on(cli, folder):
    (folder / "broken.jpg").write_text("not a picture")
    run = cli("rank", folder, "--json")
    rows = {row["embryo"]: row for row in run.json}
    assert run.status == 1
    assert "broken.jpg" in run.err
    assert (rows["broken"]["status"], rows["broken"]["rank"]) == ("unassessed", None)
    assert rows["synthetic-2"]["rank"] == 1


@pytest.mark.parametrize("command", ["grade", "rank"])
def test_no_readable_image_is_status_2_and_each_is_still_listed(cli, tmp_path, command):
    for name in ("a.jpg", "b.png"):
        (tmp_path / name).write_text("not a picture")
    run = cli(command, tmp_path, "--json")
    assert (run.status, len(run.json)) == (2, 2)
    assert "b.png" in run.err


def test_a_broken_link_is_named_and_the_rest_go_on(cli, folder):
    (folder / "moved.jpg").symlink_to("nowhere.jpg")
    run = cli("rank", folder, "--json")
    assert (run.status, len(run.json)) == (1, 7)
    assert "moved.jpg" in run.err


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
@pytest.mark.parametrize("command", ["grade", "rank"])
@pytest.mark.parametrize("suffix", ["json", "csv", "html"])
def test_a_name_that_is_not_utf8_is_spelt_out(cli, shown, tmp_path, command, suffix):
    name = os.fsdecode("Müller".encode("latin-1"))
    for patient in (name, "jones"):
        (tmp_path / patient).mkdir()
        shutil.copy(shown.images / "synthetic-2.png", tmp_path / patient / f"{name} 1.png")
    (tmp_path / name / f"{name} 2.png").touch()
    assert cli(command, tmp_path, "-o", out := tmp_path / f"out.{suffix}").status == 1
    assert "xfcller 1" in out.read_text()


def test_sub_folders_are_separate_patients(cli, folder):
    shutil.copytree(folder, folder.with_name("second"))
    rows = cli("rank", folder.parent, "--json").json
    assert {row["patient"] for row in rows if row["rank"] == 1} == {"patient", "second"}


def test_the_page_needs_no_other_file_and_a_name_stays_text(cli, folder, tmp_path):
    (folder / "synthetic-2.png").rename(folder / '<img src=x onerror="alert(1)">.png')
    assert cli("rank", folder, "-o", tmp_path / "cohort.html").status == 0
    page = (tmp_path / "cohort.html").read_text()
    assert "<img src=x" not in page
    assert "&lt;img src=x" in page
    assert set(re.findall(r'(?:src|href)="(\w+)', page)) == {"data"}
    assert page.count("data:image/jpeg") == 12


def test_rows_and_a_pdf_are_written(cli, folder, tmp_path):
    cli("rank", folder, "-o", tmp_path / "cohort.csv")
    cli("rank", folder, "-o", tmp_path / "cohort.pdf")
    assert pl.read_csv(tmp_path / "cohort.csv")["rank"].null_count() == 1
    assert (tmp_path / "cohort.pdf").read_bytes().count(b"/DCTDecode") == 12


def test_overlays_in_the_cohorts_folder_do_not_become_embryos(cli, folder):
    cli("grade", folder, "--overlays", folder)
    assert len(list(folder.glob("*.overlay.png"))) == 6
    assert len(cli("grade", folder, "--json").json) == 6


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["nowhere"], "does not exist"),
        (["empty"], "no JPEG"),
        (["patient", "--pixel-size-um", "0"], "pixel size"),
        (["patient", "-o", "out.doc"], "must end in"),
    ],
)
def test_a_wrong_call_ends_with_status_2(cli, folder, monkeypatch, arguments, cause):
    monkeypatch.chdir(folder.parent)
    folder.with_name("empty").mkdir()
    run = cli("grade", *arguments)
    assert run.status == 2
    assert cause in run.err


def test_help_loads_no_heavy_library():
    code = "import sys, ivfkit.cli.app; print(*{'numpy', 'polars', 'cv2'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
