"""Checks for tables in which every cell is valid, but which would be ranked wrongly."""

from collections.abc import Collection
from dataclasses import replace

import polars as pl

from ivfkit.domain.columns.embryo import is_model_output
from ivfkit.domain.columns.risks import Risk
from ivfkit.domain.errors import InputError
from ivfkit.domain.grade import FULL_BLASTOCYST
from ivfkit.domain.identifiers import ROUNDED_ID_ERROR, find_rounded_identifiers
from ivfkit.io.tables.reader import SourceTable
from ivfkit.io.unread_columns import check_unread_columns, describe_unread_columns
from ivfkit.ranking.inputs.embryo_table import EmbryoTable


def check_table(table: SourceTable, embryos: EmbryoTable, risks: Collection[Risk]) -> EmbryoTable:
    """Return `embryos` with the unread columns of `table`, or raise `InputError`.

    `risks` are the kinds of unread column that could reverse the result.
    """
    _check_identifiers(embryos)
    _check_single_cohort(embryos)
    _check_grade_scale(embryos)
    frame, read_headers = embryos.frame, set(embryos.headers.values())
    if is_model_output(table.headers):
        _check_image_directories(embryos)
        read_headers |= {"reason", "stage", "model"}
    # An embryo whose row was skipped is not ranked, whatever its other cells hold.
    skipped = pl.DataFrame({"row": [cell.row for cell in embryos.bad_cells]}, {"row": pl.Int64})
    skipped = skipped.unique().with_columns(fate=pl.lit("discarded"))
    values = pl.concat((frame, skipped), how="diagonal") if skipped.height else frame
    values = values.with_columns(pl.col("fate").replace("used", "transferred"))
    if "used" in embryos.headers:
        values = values.with_columns(pl.col("fate").fill_null("available"))
    unread = check_unread_columns(table, read_headers, risks, values)
    notes = (*embryos.notes, *describe_unread_columns(table.name, unread))
    return replace(embryos, notes=notes, unread_columns=unread)


def _check_identifiers(embryos: EmbryoTable) -> None:
    patients = embryos.frame["patient"].drop_nulls().unique().sort()
    if rounded := find_rounded_identifiers(patients):
        raise InputError(f'{embryos.name}: patient "{rounded[0]}" {ROUNDED_ID_ERROR}')
    unpadded = patients.str.replace(r"^(\D*)0+(\d)", "$1$2")
    if unpadded.is_duplicated().any():
        first, second = patients.filter(unpadded == unpadded.filter(unpadded.is_duplicated())[0])[
            :2
        ]
        raise InputError(
            f'{embryos.name} has the patients "{first}" and "{second}", who may be one. Spell '
            "her id in one way, or give them ids that differ by more than leading zeros."
        )


def _check_single_cohort(embryos: EmbryoTable) -> None:
    for name in () if "patient" in embryos.headers else ("cycle", "age"):
        if embryos.frame[name].drop_nulls().n_unique() > 1:
            raise InputError(
                f'{embryos.name} has no patient column, yet "{embryos.headers[name]}" differs '
                "between its rows. Embryos of two patients are never ranked together: add the "
                "column, or name it with --columns patient=HEADER."
            )


def _check_image_directories(embryos: EmbryoTable) -> None:
    """`grade` names a patient after her directory, so `A/day5` and `B/day5` share a name."""
    parents: dict[str | None, str] = {}
    for patient, image in embryos.frame["patient", "image"].drop_nulls("image").iter_rows():
        path = "/" + image.replace("\\", "/")
        parent = path.rpartition(f"/{patient}/" if patient else "/")[0]
        if parents.setdefault(patient, parent) != parent:
            raise InputError(
                f"{embryos.name} has images from several folders for {patient or 'one cohort'}. "
                "Embryos of two patients are never ranked together: give each her own id in a "
                "patient column."
            )


def _check_grade_scale(embryos: EmbryoTable) -> None:
    """Reject bare numbers as grades: 1 is the best on most scales, but the worst expansion."""
    graded = embryos.frame.drop_nulls("grade")
    if "graded_by" in graded:  # a proposed number is an expansion
        graded = graded.filter(pl.col("graded_by").is_null())
    if "grade" not in embryos.headers or not graded["grade"].str.contains(r"^\d$").all():
        return
    expansions = graded["expansion"].drop_nulls()
    has_cell_counts = graded.filter(pl.col("day").is_null())["cells"].count()
    if expansions.n_unique() > 1 and (has_cell_counts or (expansions >= FULL_BLASTOCYST).any()):
        raise InputError(
            f'{embryos.name}: "{embryos.headers["grade"]}" holds bare numbers, and nothing says '
            "which end is better. If they are Gardner expansions, name the column expansion. If "
            "they are cleavage grades, give cells and day. For a scale of your own, list its "
            "order in a policy."
        )
