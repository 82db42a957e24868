"""Parsing of a table's grade columns, in which `4A` or `2` depends on the neighbouring cells."""

from collections.abc import Collection, Mapping

import polars as pl

from ivfkit.domain.errors import InputError
from ivfkit.domain.grade import LETTERS
from ivfkit.domain.grade_notation import GradeComponents, parse_grade_notation
from ivfkit.io.tables.reader import BadCell
from ivfkit.ranking.inputs.embryo_values import LAST_CLEAVAGE_DAY

_SCHEMA = {"_text": pl.String, "_is_own": pl.Boolean} | (
    dict.fromkeys(GradeComponents._fields, pl.Float64)
    | {"described": pl.String, "ended": pl.Boolean}
)
_LETTER_COLUMNS = {"icm": "_icm_cell", "te": "_te_cell"}


def add_grade_columns(
    frame: pl.DataFrame, headers: Mapping[str, str], own_grades: Collection[str]
) -> tuple[pl.DataFrame, list[BadCell]]:
    """Return `frame` with the fields of `GradeComponents`, and the invalid grade cells.

    A grade may be in one column or in `expansion`, `icm` and `te`, or be one of `own_grades`.
    """
    labels = [label.lower() for label in own_grades]
    is_own = pl.col("grade").str.to_lowercase().is_in(labels).fill_null(False)
    frame = frame.with_columns(_is_own=is_own)
    frame = frame.with_columns(grade=_combine_grade_parts(), _text=_expand_cleavage_grades(frame))
    frame = frame.with_columns(_is_own=is_own, _text=pl.coalesce("_text", "grade"))
    frame = frame.drop("expansion").rename(_LETTER_COLUMNS)
    parsed, errors = [], {}
    for text, is_label in frame["_text", "_is_own"].drop_nulls().unique().iter_rows():
        try:
            components = (
                GradeComponents(f"Grade {text}") if is_label else parse_grade_notation(text)
            )
            parsed.append((text, is_label, *components))
        except InputError as error:
            errors[text] = str(error)
    lookup = pl.DataFrame(parsed, _SCHEMA, orient="row")
    frame = frame.join(lookup, ["_text", "_is_own"], "left", maintain_order="left")

    header = headers.get("grade", "expansion, ICM and TE")
    invalid = frame.filter(pl.col("_text").is_in(list(errors)))["row", "grade", "_text"]
    bad_cells = [BadCell(row, header, grade, errors[text]) for row, grade, text in invalid.rows()]
    too_early = frame.filter(pl.col("development") > 0, pl.col("day") <= LAST_CLEAVAGE_DAY)
    for row, grade, day in too_early["row", "grade", "day"].iter_rows():
        problem = (
            f"is a blastocyst's grade, on day {day:g}. Check the day, or write it like 8 cells."
        )
        bad_cells.append(BadCell(row, header, grade, problem))
    for name in (name for name in _LETTER_COLUMNS if name in headers):
        letter = pl.col(_LETTER_COLUMNS[name]).str.to_uppercase().str.strip_chars_end("+-")
        level = letter.replace_strict(LETTERS, [0.0, 1.0, 2.0, 3.0], default=None)
        conflicts = frame.filter(level != pl.col(name), ~pl.col("grade").str.contains("/"))
        bad_cells += [
            BadCell(row, headers[name], cell, f"disagrees with the grade {grade}. Check both.")
            for row, cell, grade in conflicts["row", _LETTER_COLUMNS[name], "grade"].iter_rows()
        ]
        frame = frame.with_columns(pl.coalesce(name, pl.when("_is_own").then(level)))
    return frame.drop("_is_own", "_text", *_LETTER_COLUMNS.values()), bad_cells


def _combine_grade_parts() -> pl.Expr:
    """Return the full grade where `grade` holds only the letters, only the expansion, or null."""
    grade = pl.when(~pl.col("_is_own")).then("grade")

    def append_letters(expansion_column: str) -> pl.Expr:
        parts = pl.concat_str(expansion_column, "icm", "te", separator=" ", ignore_nulls=True)
        return parts.replace("", None)

    has_only_letters = grade.str.contains(r"^(?i)[A-D][-+]?[A-D][-+]?$")
    return pl.coalesce(
        pl.when(has_only_letters).then(pl.col("expansion") + grade),
        pl.when(grade.str.contains(r"^[1-6]$")).then(append_letters("grade")),
        "grade",
        append_letters("expansion"),
    )


def _expand_cleavage_grades(frame: pl.DataFrame) -> pl.Expr:
    """Return an ambiguous cleavage grade in the form `4 cells A`, and null for other grades.

    `4A` is four cells on day 2 or 3, or in a table of grades such as `8A`; otherwise it is an
    incomplete Gardner grade. In a table with `8A`, the C of `8C` is a grade too.
    """
    grade = pl.when(~pl.col("_is_own")).then(pl.col("grade").str.to_uppercase())
    distinct = frame.select(grade.unique()).to_series()
    uses_letters = distinct.str.contains(r"^\d+ ?[ABD]$").any()
    has_only_cleavage = (
        distinct.str.contains(r"^([7-9]|\d\d) ?[ABD]$").any()
        and not distinct.str.contains(r"[A-D][-+]? ?[A-D][-+]?$").any()
    )
    is_cleavage_day = pl.col("day") <= LAST_CLEAVAGE_DAY
    is_short = grade.str.contains(r"^[1-6] ?[A-D]$") & is_cleavage_day.fill_null(has_only_cleavage)
    return (
        pl.when(pl.lit(uses_letters) & (is_short | grade.str.contains(r"^([7-9]|\d\d) ?C$")))
        .then(grade.str.replace(r"^(\d+) ?", "$1 cells "))
        .when(is_cleavage_day & grade.str.contains(r"^[1-4]$"))
        .then(pl.col("cells").cast(pl.Int64).cast(pl.String) + " cells " + grade)
    )
