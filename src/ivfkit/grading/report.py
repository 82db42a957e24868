"""Grades as a document and as rows."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, fields
from typing import TYPE_CHECKING

from ivfkit.grading.explanation import build_explanation_blocks
from ivfkit.grading.results import GradingResult, GradingStatus
from ivfkit.imaging.measurements import Measurements
from ivfkit.io.files import escape_surrogates
from ivfkit.reports.document import Block, Caution, Document, Heading, Table

if TYPE_CHECKING:
    import polars as pl

SHIPPED_CAUTION = (
    "These grades are proposals from a model of one clinic's embryologists, and it often differs "
    "from them on ICM and TE. Grade the embryo yourself before you act."
)
TRAINED_CAUTION = (
    "These grades come from a model of one lab's labels, and hold only for images like that lab's. "
    "Its training report says how often it is wrong. Grade the embryo yourself before you act."
)
STATUS_LABELS = {
    GradingStatus.GRADED: "Graded",
    GradingStatus.NOT_BLASTOCYST: "Not a blastocyst",
    GradingStatus.NO_EMBRYO: "No embryo found",
    GradingStatus.POOR_IMAGE: "Cannot be graded from this image",
    GradingStatus.UNREADABLE: "Unreadable",
}


def select_grade_caution(results: Iterable[GradingResult]) -> str:
    return TRAINED_CAUTION if any(result.trained for result in results) else SHIPPED_CAUTION


def build_grades_document(results: Sequence[GradingResult]) -> Document:
    several = len({result.folder for result in results}) > 1
    rows = [
        (f"{escape_surrogates(r.folder.name)}/" * several + r.embryo, r.grade or "none", r.reason)
        for r in results
    ]
    table = Table(("Embryo", "Grade", "Reason"), rows)
    blocks: list[Block] = [table, Caution(select_grade_caution(results))]
    for result in results:
        if result.explanation:
            blocks.append(Heading(f"Why {result.embryo} is {result.grade}"))
            blocks += build_explanation_blocks(result.embryo, result.explanation)
    return Document("Proposed grades", blocks)


def build_grade_row(result: GradingResult) -> dict[str, object]:
    blank = dict.fromkeys(field.name for field in fields(Measurements))
    return {
        "embryo": result.embryo,
        "image": escape_surrogates(result.image),
        "status": result.status.value,
        "reason": result.reason,
        "stage": result.stage.value if result.stage else None,
        "grade": result.grade,
        "expansion": result.expansion,
        "icm": result.icm,
        "te": result.te,
        **{f"p_{label}": p for label, p in (result.probabilities or {}).items()},
        **{
            f"p_{part}_{label}": p
            for part, probabilities in (result.gardner_probabilities or {}).items()
            for label, p in probabilities.items()
        },
        **(asdict(result.measurements) if result.measurements else blank),
        "model": result.model,
        "score": result.score,
        "score_margin": result.score_margin,
    }


def build_grades_frame(results: Sequence[GradingResult]) -> pl.DataFrame:
    import polars as pl

    rows = [
        {"patient": escape_surrogates(result.folder.name), **build_grade_row(result)}
        for result in results
    ]
    return pl.DataFrame(rows, infer_schema_length=None)
