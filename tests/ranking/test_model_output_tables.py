"""The tables that `grade` and `annotate` write, as input to other commands."""

import shutil

import numpy as np
import polars as pl
import pytest
from PIL import Image

import ivfkit
from ivfkit.domain.columns.embryo import STATUSES
from ivfkit.domain.events import PHASES
from ivfkit.grading.report import build_grades_frame
from ivfkit.grading.results import GradingStatus as Grading
from ivfkit.grading.training.label_reader import read_labels
from ivfkit.io.tables.reader import open_table
from ivfkit.io.tables.writer import encode_table
from ivfkit.ranking.inputs.sources import _find_recordings
from ivfkit.ranking.report import build_cohort_frame
from ivfkit.synthetic.recordings.development import Development
from ivfkit.synthetic.recordings.rendering import render_recording, save_frames
from ivfkit.timelapse.report.tables import build_annotation_frame
from ivfkit.timelapse.results import AnnotationStatus as Annotating

HOURS = np.array([3, 8, 23, 25.5, 36, 38, 50, 52, 54, 56, 70, 88, 96, 104, 108])


def save_table(frame, path):
    path.write_bytes(encode_table(frame, path.suffix))
    return path


def summarize_rows(rows):
    return [(r.embryo, r.status, r.rank, r.graded_by, r.policy_class, r.flags) for r in rows]


@pytest.fixture(scope="module")
def annotated(tmp_path_factory):
    directory = tmp_path_factory.mktemp("P1")
    for name, time_scale in (("E1", 1.0), ("E2", 1.2)):
        development = Development(
            events=dict(zip(PHASES, (time_scale * HOURS).tolist(), strict=False)), fragments=3
        )
        save_frames(
            render_recording(development, np.arange(20, 116, 3.0), seed=1), directory / name
        )
    return ivfkit.annotate(directory, interval=180, start=20)


@pytest.fixture(scope="module")
def graded(data, tmp_path_factory):
    directory = tmp_path_factory.mktemp("P2")
    for number, image in enumerate(sorted((data / "blastocysts/stork").rglob("*_0_*.jpg"))):
        shutil.copy(image, directory / f"E{number}.jpg")
    (directory / "E9.jpg").write_bytes(b"no image")
    results = ivfkit.grade(directory)
    shutil.rmtree(directory)  # the ranking must use the table alone
    return results


def test_statuses_cover_model_output():
    assert set(STATUSES) == {*Grading, *Annotating}


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_grade_table_ranks_equal_image_ranks(graded, tmp_path, suffix):
    rows = ivfkit.rank(save_table(build_grades_frame(graded), tmp_path / f"grades{suffix}"))
    assert summarize_rows(rows) == summarize_rows(ivfkit.rank(graded))
    assert len({row.rank for row in rows}) > 2


@pytest.mark.parametrize("policy", ["blastocyst", "cleavage", "meseguer"])
def test_event_table_ranks_equal_recording_ranks(annotated, tmp_path, policy):
    table = save_table(build_annotation_frame(annotated), tmp_path / "events.csv")
    rows = ivfkit.rank(table, policy=policy)
    assert summarize_rows(rows) == summarize_rows(ivfkit.rank(annotated, policy=policy))
    assert rows[0].rank == 1


def test_fragmentation_round_trips_as_percent(annotated):
    fractions = [result.cleavage.fragmentation for result in annotated]
    percentages = build_annotation_frame(annotated)["fragmentation"].to_list()
    assert percentages == pytest.approx([100 * fraction for fraction in fractions], abs=0.1)


def make_proposals(*grades, status="graded"):
    return pl.DataFrame({"grade": grades}).with_columns(
        embryo=pl.format("E{}", pl.int_range(1, pl.len() + 1)),
        status=pl.lit(status, pl.String),
        reason=None,
        model=pl.lit("starter"),
    )


def test_proposed_d_excludes_an_embryo_only_once_its_status_is_cleared():
    assert "would make it ineligible" in ivfkit.rank(make_proposals("4DD"))[0].reason
    assert ivfkit.rank(make_proposals("4DD", status=None))[0].status == "ineligible"
    assert ivfkit.rank(make_proposals("4AA", status="transferred"))[0].status == "ineligible"


def test_entered_table_overrides_proposals():
    entered = [{"embryo": "E1", "grade": "3CC"}, {"embryo": "E3", "pgt": "aneuploid"}]
    rows = ivfkit.rank(make_proposals("4AA", "3-4 A/B B", "5AA"), entered)
    assert [(r.embryo, r.rank, r.grade, r.graded_by) for r in rows] == [
        ("E2", 1, "3-4 A/B B", "starter"),
        ("E1", 2, "3CC", "person"),
        ("E3", None, "5AA", "starter"),
    ]


def test_grades_from_two_directories_are_not_one_cohort():
    table = make_proposals("4AA", "3BB").with_columns(image=pl.Series(["P1/E1.jpg", "P2/E2.jpg"]))
    same_name = table.with_columns(
        image=pl.col("image").str.replace("/", "/d5/"), patient=pl.lit("d5")
    )
    for mixed in (table, same_name):
        with pytest.raises(ivfkit.InputError, match="several folders"):
            ivfkit.rank(mixed)


def test_corrected_grades_are_read_as_training_labels(graded, tmp_path):
    table = build_grades_frame(graded[:2]).with_columns(
        grade=pl.Series(["5AA", "3CC"]), status=pl.Series([None, "graded"]), image="embryo"
    )
    for result in graded[:2]:
        (tmp_path / result.image.name).touch()
    sheet = read_labels(open_table(save_table(table, tmp_path / "corrected.csv")), tmp_path)
    assert [row.verdict["icm"] for row in sheet.rows] == [("A",), ("C",)]
    assert "still on 1 of the rows" in sheet.notes[0]


def test_event_table_gives_a_prediction_per_row(annotated, tmp_path):
    table = build_annotation_frame(annotated).with_columns(
        age=35, grade=pl.Series(["4AA", "3-4 B/C C"])
    )
    good, poor = ivfkit.predict("euploidy", save_table(table, tmp_path / "events.csv"))
    assert good.probability.estimate > poor.probability.estimate


def test_timing_options_do_not_group_stills_as_frames(tmp_path):
    names = [f"slide/E1/RUN{n}.png" for n in range(12)] + [f"day5/E{n}.png" for n in (1, 2, 3)]
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (64, 64)).save(tmp_path / name)
    assert [
        result.name for result in _find_recordings([tmp_path / "slide", tmp_path / "day5"], True)
    ] == ["E1"]
    assert [result.name for result in _find_recordings([tmp_path / "day5"], True)] == ["day5"]


def test_ranking_output_is_rejected_as_input():
    order = ivfkit.rank([{"embryo": "E1", "grade": "4AA", "pgt": "mosaic"}])
    with pytest.raises(ivfkit.InputError, match="an order that `rank` wrote"):
        ivfkit.rank(build_cohort_frame(order))


def make_proposed_row(**columns):
    row = {"embryo": "E1", "status": "graded", "reason": "", "grade": "4 A/B A"}
    return [row | columns]


@pytest.mark.parametrize(("part", "entered"), [("te", "C"), ("icm", "c"), ("expansion", "2")])
def test_edited_component_that_conflicts_with_grade_is_rejected(part, entered):
    parts = {"model": "m", "expansion": "4", "icm": "B", "te": "A"}
    assert ivfkit.rank(make_proposed_row(**parts))[0].rank == 1
    with pytest.raises(ivfkit.InputError, match=f"{part}.*disagrees with the grade 4 A/B A"):
        ivfkit.rank(make_proposed_row(**parts | {part: entered}))


def test_precedence_is_entered_then_still_then_recording():
    still_table = make_proposed_row(model="m", image="gone/E1.jpg")
    recording_table = make_proposed_row(last_hours=114, status="annotated", grade="3 B/C B", t2=26)
    for tables in ((still_table, recording_table), (recording_table, still_table)):
        assert ivfkit.rank(*tables)[0].grade == "4 A/B A"
        assert ivfkit.rank(*tables, [{"embryo": "E1", "grade": "5CC"}])[0].grade == "5CC"
