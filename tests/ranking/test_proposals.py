"""Grades and times that a program proposed, alone and beside what a person entered."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import ivfkit
from ivfkit import Estimate
from ivfkit.domain.grade import LETTERS, parse_grade
from ivfkit.grading.results import GradingResult, GradingStatus, ScalePosition
from ivfkit.timelapse import results as timelapse


def make_still(name, grade=None, directory="P", **options):
    gardner = parse_grade(grade) if grade and "scale" not in options else None
    status = GradingStatus.GRADED if grade else GradingStatus.NOT_BLASTOCYST
    file = Path(directory, f"{name}.jpg")
    return GradingResult(
        image=file,
        embryo=name,
        status=status,
        reason="A morula.",
        grade=grade,
        gardner=gardner,
        planes=(file,),
        folder=file.parent,
        model="test",
        **options,
    )


def make_scaled_still(name, position, best_first=True):
    labels = ("1", "2", "3")
    scale = ScalePosition(labels, best_first, Estimate(position, position - 0.05, position + 0.05))
    return make_still(name, labels[round(2 * position)], scale=scale, trained=True)


def make_recording(name, half_width=0.1, grade=None, cleavage=None, **hours):
    times = {"t2": 26.0, "t3": 37.0, "t4": 37.2, "t5": 52.0} | hours
    return timelapse.Annotation(
        embryo=name,
        status=timelapse.AnnotationStatus.ANNOTATED,
        events={
            event: Estimate(at, at - half_width, at + half_width) for event, at in times.items()
        },
        cleavage=cleavage or timelapse.Cleavage(),
        graded=make_still(name, grade),
        source=Path("P", name),
        folder=Path("P"),
    )


def get_ranks(*sources, **options):
    return {row.embryo: row.rank for row in ivfkit.rank(*sources, **options)}


def rank_grades(*grades, **options):
    result = get_ranks([make_still(f"E{n}", grade, **options) for n, grade in enumerate(grades)])
    return [result[f"E{n}"] for n in range(len(grades))]


def test_starter_grades_sort_by_expansion_with_4_to_6_equal():
    assert rank_grades("4 B/C B/C", "5 B/C B/C", "3-4 A A", "3AA", "2", "1") == [1, 1, 3, 4, 5, 6]


def test_trained_icm_and_te_precede_expansion():
    assert rank_grades("5CC", "3AA", trained=True) == [2, 1]


def test_starter_letters_separate_only_where_their_ranges_do_not_overlap():
    assert rank_grades("4 A/B A/B", "4 B/C B/C") == [1, 1]
    assert rank_grades("4 A/B A/B", "4 B/C C") == [1, 2]


def test_transitive_tie_names_the_better_embryo():
    rows = ivfkit.rank(
        [make_still("a", "4BB"), make_still("b", "4 A/B A/B"), make_still("c", "4AA")]
    )
    assert [(row.embryo, row.rank) for row in rows] == [("c", 1), ("b", 1), ("a", 1)]
    assert "though c has a better trophectoderm" in rows[2].reason


LETTER = st.sampled_from(["A", "A/B", "B", "B/C", "C"])


@given(st.lists(st.tuples(LETTER, LETTER), min_size=2, max_size=6))
def test_higher_starter_grade_is_strictly_better_in_one_component(letters):
    result = rank_grades(*(f"4 {icm} {te}" for icm, te in letters))
    for own_letters, rank in zip(letters, result, strict=True):
        for other_letters in (
            item for item, other in zip(letters, result, strict=True) if other > rank
        ):
            assert any(
                LETTERS.index(a[-1]) > LETTERS.index(b[0])
                for a, b in zip(own_letters, other_letters, strict=True)
            )


def test_ungraded_image_is_unassessed_but_an_entered_morula_is_ranked():
    table = [{"embryo": "E1", "grade": "MOR"}, {"embryo": "E2", "cells": 8}]
    rows = ivfkit.rank(table, [make_still("E1"), make_still("E2")])
    assert [(row.status, row.rank) for row in rows] == [("ranked", 1), ("unassessed", None)]
    assert rows[1].reason == "A morula."


def test_entered_grade_overrides_the_proposed_grade():
    table = [{"embryo": 1, "grade": "3CC"}, {"embryo": 2, "grade": None}]
    rows = ivfkit.rank(table, [make_still("embryo_01", "5AA"), make_still("embryo_02", "4BB")])
    assert [(r.embryo, r.grade, r.graded_by) for r in rows] == [
        ("2", "4BB", "starter"),
        ("1", "3CC", "person"),
    ]


def test_wide_proposed_range_cannot_tie_two_entered_grades():
    table = [{"embryo": "a", "grade": "4AA"}, {"embryo": "b", "grade": "4BB"}, {"embryo": "c"}]
    assert get_ranks(table, make_still("c", "4 A/B A/B")) == {"a": 1, "b": 2, "c": 2}


def test_automatic_finding_raises_a_flag_and_excludes_nothing():
    result = timelapse.Cleavage(pronuclei=3, multinucleated=True)
    rows = ivfkit.rank(
        [make_recording("a", grade="4AA", cleavage=result), make_recording("b", grade="4 C/D D")]
    )
    assert [row.rank for row in rows] == [1, 2]
    assert "3PN, which would make it ineligible" in rows[0].reason
    assert "multinucleation" in rows[0].flags[0]
    assert "TE D" in rows[1].reason


def test_automatic_count_of_two_pronuclei_is_not_taken_as_recorded():
    annotation = make_recording("b", grade="4AA", cleavage=timelapse.Cleavage(pronuclei=2))
    result, _ = ivfkit.rank([{"embryo": "a", "grade": "4BB", "pn": 2}, {"embryo": "b"}], annotation)
    assert (result.embryo, "pn" in result.missing) == ("b", True)
    assert "not seen or not recorded" in result.flags[-1]


def test_entered_pronuclei_override_the_automatic_count():
    annotation = make_recording("a", grade="4AA", cleavage=timelapse.Cleavage(pronuclei=3))
    assert ivfkit.rank([{"embryo": "a", "pn": 2}], annotation)[0].flags == ()


def test_time_interval_containing_a_threshold_gives_both_classes_and_ties():
    rows = ivfkit.rank([make_recording("a"), make_recording("b", t5=56.55)], policy="meseguer")
    assert [(row.rank, row.policy_class) for row in rows] == [(1, "A+"), (1, "A+ or C+")]
    assert rows[1].reason.startswith("Class A+ or C+")


def test_entered_time_overrides_the_proposal_and_determines_the_class():
    (row,) = ivfkit.rank(
        [{"embryo": "b", "t5": 57}], make_recording("b", t5=56.55), policy="meseguer"
    )
    assert row.policy_class == "C+"


def test_custom_scale_orders_by_position_and_ties_within_the_margin():
    images = [
        make_scaled_still(*item) for item in (("a", 0.9), ("b", 0.1), ("c", 0.13), ("d", 0.3))
    ]
    assert get_ranks(images) == {"b": 1, "c": 1, "d": 3, "a": 4}
    table = [{"embryo": name, "grade": "3" if name == "b" else None} for name in "abcd"]
    assert get_ranks(table, images) == {"c": 1, "d": 2, "a": 3, "b": 3}


def test_scale_direction_is_required():
    images = [
        make_scaled_still("a", 0.1, best_first=False),
        make_scaled_still("b", 0.9, best_first=False),
    ]
    with pytest.raises(ivfkit.InputError, match="--best"):
        get_ranks(images)
    assert get_ranks(images, best="3") == {"b": 1, "a": 2}
    assert get_ranks(images, best="1") == {"a": 1, "b": 2}


TWO_PATIENTS = [{"patient": patient, "embryo": "E1"} for patient in "PQ"]


def test_image_that_matches_two_embryos_is_refused_with_their_rows():
    with pytest.raises(ivfkit.InputError, match="rows 1 and 2"):
        get_ranks(TWO_PATIENTS, make_still("E1", "4AA", directory="images"))


def test_image_matches_patient_by_directory_or_file_name():
    for images in (
        [make_still("E1", "4AA", "Q"), make_still("E1", "2", "P")],
        [make_still("Q_E1", "4AA", "all"), make_still("p-e1", "2", "all")],
    ):
        rows = ivfkit.rank(TWO_PATIENTS, images)
        assert [(row.patient, row.grade) for row in rows] == [("P", "2"), ("Q", "4AA")]


def test_image_in_another_patients_directory_is_not_matched():
    table = [{"patient": "P", "embryo": "E1"}, {"patient": "Q", "embryo": "E2"}]
    first = ivfkit.rank(table, [make_still("E1", "4AA", "R"), make_still("E1", "2", "Q")])[0]
    assert (first.patient, first.grade) == ("P", None)


def test_directory_name_mismatch_is_reported():
    table = [{"patient": "P", "embryo": "E1"}]
    assert ivfkit.rank(table, make_still("E1", "4AA", "P")).cautions == ()
    assert '"Q"' in ivfkit.rank(table, make_still("E1", "4AA", "Q")).cautions[0]


def test_image_that_could_be_an_excluded_embryo_under_another_name_is_not_ranked():
    table = [{"embryo": "E1", "pgt": "aneuploid"}]
    with pytest.raises(ivfkit.InputError, match="IMG_0042"):
        ivfkit.rank(table, make_still("IMG_0042", "5AA"))
    rows = ivfkit.rank([table[0] | {"grade": "5AA"}], make_still("IMG_0042", "5AA"))
    assert [row.status for row in rows] == ["unassessed", "ineligible"]


def test_frames_of_one_recording_use_the_last_frame():
    series = "D2016.01.29_S1566_I132_WELL6_RUN"
    frames = [
        make_still(f"{series}{run}", grade) for run, grade in ((99, "2"), (480, "4AA"), (8, None))
    ]
    rows = ivfkit.rank(frames, make_still("D2016.01.29_S1566_I132_WELL7_RUN480", "3BB"))
    assert [(row.rank, row.grade) for row in rows] == [(1, "4AA"), (2, "3BB")]


def test_image_of_a_skipped_row_is_not_ranked_without_it():
    table = [{"embryo": "E1", "grade": "4XY", "pgt": "aneuploid"}, {"embryo": "E2"}]
    result = get_ranks(
        table, [make_still("E1", "5AA"), make_still("E2", "4BB")], skip_bad_rows=True
    )
    assert result == {"E2": 1, "E1": None}


def test_still_and_a_recording_of_one_name_are_one_embryo():
    (row,) = ivfkit.rank([make_still("a", "4AA"), make_recording("a")])
    assert (row.grade, row.annotation.embryo) == ("4AA", "a")
