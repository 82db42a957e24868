"""Reading a table's cells as the fields of the records, through the column registry."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from ivfkit.clinic import fields
from ivfkit.domain.columns import Column
from ivfkit.domain.columns.embryo import EMBRYO_COLUMNS, is_model_output
from ivfkit.domain.columns.risks import Risk
from ivfkit.domain.errors import InputError
from ivfkit.domain.grade_notation import CLEAVAGE, parse_grade_notation
from ivfkit.io.tables.reader import BadCellsError, SourceTable, TableData
from ivfkit.io.unread_columns import check_unread_columns
from ivfkit.ranking.inputs.embryo_values import get_embryo_columns, resolve_embryo_values
from ivfkit.ranking.inputs.grade_columns import add_grade_columns

_PARENT_FIELDS = {**fields.PATIENT, **fields.CYCLE, **fields.TRANSFER}
_CORE_FIELDS = ("embryo", "day", "pn", "pgt", "fate", *fields.CONFIRMED)
EMBRYO_FIELDS = {name: fields.STORED_EMBRYO[name] for name in _CORE_FIELDS} | fields.STORED_EMBRYO
ALL_FIELDS = _PARENT_FIELDS | EMBRYO_FIELDS
"""In the order of an export's columns."""


def read_fields(table: SourceTable, scale: Sequence[str]) -> tuple[TableData, tuple[str, ...]]:
    """Return canonical `ALL_FIELDS` with `row`, and the headers that were not read.

    `scale` holds the lab's own grade labels. Raises `BadCellsError`, or `UnreadColumnError` if an
    unread column could reverse a ranking.
    """
    has_embryos = table.find(EMBRYO_COLUMNS["embryo"]) is not None
    try:
        data = table.read(_select_columns(table, has_embryos))
    except BadCellsError as error:
        raise BadCellsError(table.name, error.cells, can_skip=False) from None
    frame = _add_absent_columns(data.frame).with_columns(row=data.rows)
    frame, bad_cells = resolve_embryo_values(frame, data.headers, scale)
    graded, bad_grades = add_grade_columns(frame, dict(data.headers), scale)
    if not _is_export(table):  # the records may hold a grade that conflicts with its day
        bad_cells += bad_grades
    if bad_cells:
        raise BadCellsError(table.name, sorted(bad_cells, key=lambda c: c.row), can_skip=False)
    frame = frame.with_columns(grade=_spell_out_grades(graded))
    risks = tuple(Risk) if has_embryos else (Risk.EGG_SOURCE, Risk.PATIENT)
    unread = check_unread_columns(table, data.headers.values(), risks, frame)
    frame = frame.select("row", *ALL_FIELDS).with_columns(
        pl.col(name).cast(pl.Int32) for name, column in ALL_FIELDS.items() if column.kind == "count"
    )
    return replace(data, frame=frame), unread


def _is_export(table: SourceTable) -> bool:
    return {"warmed", "survived", "pgt_cycle"} <= set(table.headers)


def _select_columns(table: SourceTable, has_embryos: bool) -> list[Column]:
    """Return the columns to read, giving each header that two records share to one of them."""
    columns = {name: column.optional() for name, column in _PARENT_FIELDS.items()}
    columns["patient"] = columns["patient"].filled()
    embryo_columns = get_embryo_columns(table)
    del embryo_columns["image"]
    if not has_embryos:  # "Status" or "Survived" then describes the cycle
        names = (*_CORE_FIELDS, *fields.GENETIC)
        embryo_columns = {name: replace(embryo_columns[name], last_resorts=()) for name in names}
    elif is_model_output(table.headers):
        embryo_columns["fate"] = replace(embryo_columns["fate"], last_resorts=())

    for name in ("biopsied", "warmed", "survived") if has_embryos else ():
        if header := table.find(columns[name]):
            counts = table.cells[header].cast(pl.String).cast(pl.Float64, strict=False)
            # Yes/no, or only 0 and 1, describes the row's embryo and is not the cycle's count.
            if not _is_export(table) and not (counts > 1).any():
                del columns[name]
            elif header == table.find(EMBRYO_COLUMNS["warming_survival"]):
                del embryo_columns["warming_survival"]
    return list((embryo_columns | columns).values())


def _add_absent_columns(frame: pl.DataFrame) -> pl.DataFrame:
    types = {"number": pl.Float64, "count": pl.Float64, "flag": pl.Boolean}
    columns = {name: EMBRYO_COLUMNS[name] for name in ("expansion", "icm", "te")} | ALL_FIELDS
    return frame.with_columns(
        pl.lit(None, types.get(column.kind, pl.String)).alias(name)
        for name, column in columns.items()
        if name not in frame
    )


def _spell_out_grades(graded: pl.DataFrame) -> pl.Series:
    """Return the grades, with `4A` as `4 cells A` where only the other rows say that it is one."""
    is_short = pl.col("grade").str.contains(r"^(?i)\d+ ?[A-D]$")
    is_cleavage = is_short & (pl.col("development") == CLEAVAGE)
    short_grades = graded.filter(is_cleavage)["grade"].unique()
    spellings = {
        text: spelled
        for text in short_grades
        if not _is_same_grade(text, spelled := f"{text[:-1].strip()} cells {text[-1]}")
    }
    grade = pl.when(is_cleavage).then(pl.col("grade").replace(spellings)).otherwise("grade")
    return graded.select(grade).to_series()


def _is_same_grade(text: str, spelled: str) -> bool:
    try:
        return parse_grade_notation(text) == parse_grade_notation(spelled)
    except InputError:
        return False
