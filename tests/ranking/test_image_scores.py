"""Ranking of images by a grader's continuous score."""

from pathlib import Path

import pytest

import ivfkit
from ivfkit.domain.grade import parse_grade
from ivfkit.grading.results import GradingResult, GradingStatus
from ivfkit.ranking.inputs.joins import UnmatchedRowError
from ivfkit.ranking.inputs.media_values import EmbryoMedia, add_proposals
from ivfkit.ranking.inputs.sources import create_empty_table
from ivfkit.ranking.policy import load_policy
from ivfkit.ranking.ranker import rank_embryos


def make_graded(name, grade, score, te_a=None):
    """Return a result whose probabilities are certain, except for `te_a`, the chance of TE A."""
    probabilities = {
        part: {label: 1.0} for part, label in zip(("expansion", "icm", "te"), grade, strict=False)
    }
    if te_a is not None:
        probabilities["te"] = {"A": te_a, "B": 1 - te_a}
    image = Path("P", f"{name}.jpg")
    return GradingResult(
        image=image,
        embryo=name,
        status=GradingStatus.GRADED,
        reason="",
        planes=(image,),
        folder=image.parent,
        model="test",
        gardner_probabilities=probabilities,
        score=score,
        score_margin=0.05,
    ).with_gardner(parse_grade(grade))


def get_ranks(*sources):
    return {row.embryo: row.rank for row in ivfkit.rank(*sources)}


def test_score_replaces_the_morphology_order():
    images = [make_graded("a", "3BB", 0.4), make_graded("b", "5BC", 0.5)]
    assert get_ranks(images) == {"b": 1, "a": 2}


def test_scores_tie_within_the_margin_and_ties_do_not_chain():
    scores = {"a": ("4AA", 0.8), "b": ("4AB", 0.77), "c": ("4AA", 0.74), "d": ("4AA", 0.71)}
    images = [make_graded(name, *values) for name, values in scores.items()]
    assert get_ranks(images) == {"a": 1, "b": 1, "c": 3, "d": 3}


@pytest.mark.parametrize(
    ("name", "worse", "better"), [("pgt", None, "euploid"), ("pn", 1, 2), ("day", 6, 5)]
)
def test_entered_values_precede_the_score(name, worse, better):
    images = [make_graded("a", "4AA", 0.9), make_graded("b", "4BB", 0.5)]
    assert get_ranks({"embryo": ["a", "b"], name: [worse, better]}, images) == {"b": 1, "a": 2}


def test_entered_grade_is_ranked_by_grade_and_keeps_the_score_order():
    images = [
        make_graded("a", "4AA", 0.9),
        make_graded("b", "4AA", 0.8),
        make_graded("c", "4BB", 0.5),
    ]
    table = {"embryo": list("abcd"), "grade": [None, None, None, "4AB"]}
    assert get_ranks(table, images) == {"a": 1, "b": 2, "d": 3, "c": 4}


def test_entered_grade_between_contradicting_scores_does_not_reorder_them():
    images = [make_graded("a", "5AB", 0.8), make_graded("b", "3AA", 0.6)]
    table = {"embryo": list("abc"), "grade": [None, None, "4BA"]}
    assert get_ranks(table, images) == {"a": 1, "b": 2, "c": 3}


@pytest.mark.parametrize(
    ("better", "worse", "expected"),
    [
        (("3AB",), ("5BB",), "has a better inner cell mass."),
        (("5BB",), ("3BB",), "is further expanded."),
        (("4AA", 0.9), ("4AA", 0.6), "has a slightly better trophectoderm."),
    ],
)
def test_reason_names_the_part_that_differs(better, worse, expected):
    images = [
        make_graded("a", better[0], 0.8, *better[1:]),
        make_graded("b", worse[0], 0.6, *worse[1:]),
    ]
    assert ivfkit.rank(images)[1].reason.endswith(f"after a, which {expected}")


@pytest.mark.parametrize("suffix", [".csv", ".json"])
def test_output_of_grade_ranks_as_its_images(tmp_path, suffix):
    images = [
        make_graded("a", "4AA", 0.7, 0.6),
        make_graded("b", "4AA", 0.9),
        make_graded("c", "2", 0.1),
    ]
    path = tmp_path / f"grades{suffix}"
    ivfkit.save(images, path)
    actual, expected = (
        [(r.embryo, r.rank, r.reason) for r in ivfkit.rank(s)] for s in (path, images)
    )
    assert actual == expected


def test_embryo_seen_on_two_days_has_its_latest_grade_and_its_day_of_blastulation():
    def make_media(name, day_5_grade, day_6_grade, score):
        earlier = ((5, make_graded(name, day_5_grade, 0.2)),)
        latest = make_graded(name, day_6_grade, score)
        return EmbryoMedia("P", name, latest, day=6, earlier_stills=earlier)

    media = [make_media("a", "2", "4AA", 0.9), make_media("b", "3BB", "4AB", 0.7)]
    rows = rank_embryos(add_proposals(create_empty_table([]).frame, media), load_policy(), media)
    assert [(row.embryo, row.grade) for row in rows] == [("b", "4AB"), ("a", "4AA")]


def test_result_without_an_image_is_refused_if_a_directory_has_no_rows():
    images = [make_graded("E1", "4AA", 0.9)]
    results = {"patient": ["Q", "R"], "embryo": ["E2", "E3"], "pgt": ["aneuploid"] * 2}
    with pytest.raises(UnmatchedRowError) as error:
        ivfkit.rank(results, images)
    assert error.value.nearest == "P"


def test_unread_file_is_named_in_rows_and_notes(tmp_path):
    (tmp_path / "E1.jpg").write_bytes(b"not an image")
    (tmp_path / "results.docx").touch()
    ranking = ivfkit.rank(tmp_path)
    assert ranking[0].unread_files == ("results.docx",)
    assert "results.docx" in ranking.cautions[-1]
