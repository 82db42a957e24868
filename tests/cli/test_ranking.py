"""`rank` on tables and recordings, as a user runs it."""

import numpy as np
import polars as pl
import pytest

import ivfkit
from ivfkit.io.json_encoding import to_json
from ivfkit.synthetic.recordings.development import sample_development
from ivfkit.synthetic.recordings.rendering import render_recording, save_frames

TABLE = """Patient ID;Embryo;Grade;Day;PN;PGT-A
P10;E1;4bb;5;2;
P2;E1;5CC;5;2;
P2;<b>E2</b>;4 A A;5;2;
P2;E3;4AA;5;2;aneuploid
P2;E4;;5;2;
"""


@pytest.fixture
def write_table(tmp_path):
    def write_file(text, name="embryos.csv"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write_file


def test_json_ranks_each_patient_from_1(cli, write_table):
    run = cli("rank", write_table(TABLE), "--json")
    assert run.status == 0
    assert [(r["patient"], r["embryo"], r["status"], r["rank"]) for r in run.json] == [
        ("P2", "<b>E2</b>", "ranked", 1),
        ("P2", "E1", "ranked", 2),
        ("P2", "E4", "unassessed", None),
        ("P2", "E3", "ineligible", None),
        ("P10", "E1", "ranked", 1),
    ]
    assert run.out.strip() == to_json(ivfkit.rank(write_table(TABLE))).decode()


def test_every_format_is_written_and_ids_are_escaped(cli, write_table, tmp_path):
    for suffix in ("html", "csv", "xlsx", "pdf"):
        assert cli("rank", write_table(TABLE), "-o", tmp_path / f"out.{suffix}").status == 0
    page = (tmp_path / "out.html").read_text()
    assert "Proposed first: <strong>&lt;b&gt;E2" in page
    assert "Ineligible: aneuploid." in page
    assert pl.read_csv(tmp_path / "out.csv")["rank"].to_list() == [1, 2, None, None, 1]


@pytest.mark.parametrize(
    ("text", "causes"),
    [
        ("embryo,grade\nE1,4AA\nE2,4XY\nE3,7AA", ['row 3, grade: "4XY"', 'row 4, grade: "7AA"']),
        ("embryo,grade\nE1,4AA\nE2,4AA\ne1,3BB", ["row 2", "row 4", "repeated"]),
        ("embryo,t2,t3,t4\nE1,26,37,38\nE2,26,,25", ['row 3, t4: "25" is before t2']),
        ("embryo,grade,day\nE1,4,2\nE2,4AA,5", ["row 2", "on day 2"]),
        ("patient,embryo,grade\nP,E1,4AA\n,E2,4AA", ["row 3, patient"]),
        ("embryo,grade,status\nE1,4AA,frozen\nE2,4AA,gone", ['row 3, status: "gone"']),
        ("Surname,embryo,grade\nA,E1,4AA\nB,E2,4AA", ["never ranked together", "Surname"]),
        ("age,embryo,grade\n31,E1,4AA\n40,E2,4AA", ["never ranked together"]),
        ("embryo,grade,NGS\nE1,4AA,Aneuploid\nE2,4BB,", ['"pgt=NGS"', "Aneuploid"]),
        ("embryo,grade,pgt,Rebiopsy result\nE1,4AA,no result,aneuploid", ["Rebiopsy result"]),
        ("embryo,grade,Fert\nE1,4AA,3PN\nE2,4BB,2PN", ['"pn=Fert"']),
        ("embryo,grade,Outcome\nE1,4AA,transferred\nE2,4BB,frozen", ['"fate=Outcome"']),
        ("embryo,grade,Date of transfer\nE1,4AA,2024-03-01\nE2,4BB,", ["Date of transfer"]),
        ("embryo,Quality\nE1,4AA\nE2,3BB", ['"grade=Quality"']),
        ("embryo,grade\nE1,1\nE2,3\nE3,2", ["which end is better"]),
        ("embryo,grade,te\nE1,4AA,D\nE2,4BB,b", ['row 2, te: "D" disagrees']),
        ("patient,grade\nP,4AA", ['no column "embryo"']),
    ],
)
def test_bad_input_is_refused_with_its_row(cli, write_table, text, causes):
    run = cli("rank", write_table(text))
    assert (run.status, run.out) == (2, "")
    assert all(cause in run.err for cause in causes)


def test_column_map_reads_or_ignores_an_unknown_header(cli, write_table):
    table = write_table("embryo,grade,Our test\nE1,4AA,aneuploid\nE2,4BB,")
    run = cli("rank", table, "--columns", "pgt=Our test", "--json")
    assert [(row["embryo"], row["rank"]) for row in run.json] == [("E2", 1), ("E1", None)]
    table = write_table("embryo,grade,Our guess,pgt\nE1,4AA,aneuploid,\nE2,4BB,,")
    assert [
        row["rank"] for row in cli("rank", table, "--columns", "Our guess=ignore", "--json").json
    ] == [1, 2]


def test_skipped_rows_are_reported_with_exit_status_1(cli, write_table):
    run = cli("rank", write_table("embryo,grade\nE1,4AA\nE2,4XY"), "--skip-bad-rows", "--json")
    assert (run.status, len(run.json)) == (1, 2)
    assert "row 3" in run.err


def test_embryo_ids_may_repeat_across_cycles():
    rows = ivfkit.rank(
        {"patient": ["P", "P"], "cycle": [1, 2], "embryo": [1, 1], "grade": ["3BB", "4AA"]}
    )
    assert [(row.embryo, row.rank) for row in rows] == [("2/1", 1), ("1/1", 2)]


def test_pgt_results_are_joined_from_a_second_table(cli, write_table):
    results = write_table("patient,embryo,pgt\np2,e1,euploid", "pgt.csv")
    first = cli("rank", write_table(TABLE), results, "--json").json[0]
    assert (first["patient"], first["embryo"], first["rank"]) == ("P2", "E1", 1)
    conflict = cli(
        "rank", write_table(TABLE), write_table("patient,embryo,pgt\nP2,E3,euploid", "pgt.csv")
    )
    assert "disagree on the pgt of embryo E3" in conflict.err


def test_cohort_above_the_size_limit_is_rejected():
    with pytest.raises(ivfkit.InputError, match="limit is 5,000"):
        ivfkit.rank({"embryo": range(5001), "grade": ["4AA"] * 5001})


@pytest.fixture(scope="module")
def slide_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("slide") / "synthetic-patient"
    for well in (1, 2):
        development = sample_development(np.random.default_rng(well))
        save_frames(
            render_recording(development, np.arange(16, 125, 8), well, size=256),
            directory / f"WELL{well:02}",
            well,
        )
    return directory


def test_frames_of_a_recording_are_one_embryo(cli, slide_directory, write_table, tmp_path):
    table, page = write_table("embryo,pgt\n1,aneuploid\n2,"), tmp_path / "cohort.html"
    run = cli(
        "rank", table, slide_directory, "--interval", 480, "--start", 16, "--json", "-o", page
    )
    assert [(row["embryo"], row["annotation"]["well"]) for row in run.json] == [("2", 2), ("1", 1)]
    assert run.json[1]["status"] == "ineligible"
    assert "Proposed times" in page.read_text()


def test_recordings_without_times_are_refused_and_not_ranked_frame_by_frame(cli, slide_directory):
    run = cli("rank", slide_directory / "WELL01")
    assert run.status == 2
    assert "--interval" in run.err
