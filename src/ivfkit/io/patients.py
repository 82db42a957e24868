"""Patients or cycles in standard columns, from options, a clinic's table or the HFEA register."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from ivfkit.domain.columns import Column, name_key
from ivfkit.domain.columns.risks import RISK_DESCRIPTIONS, Risk
from ivfkit.domain.errors import InputError
from ivfkit.io.hfea import OUTCOMES, find_register_headers, is_register, parse_register
from ivfkit.io.tables.header import TableBody
from ivfkit.io.tables.options import TableOptions
from ivfkit.io.tables.reader import BadCell, BadCellsError, SourceTable, TableSource, read_table
from ivfkit.io.unread_columns import (
    UnreadColumnError,
    check_unread_columns,
    describe_unread_columns,
)

INVALID_CELLS_REASON = "unusable cells"
_ABSENT_VALUES = {"no", "n", "false", "0", "0.0", "untested", "not tested", "not done", "no pgt"}


@dataclass(frozen=True)
class PatientRows:
    """One row per input row, so that results align with the input.

    `frame` has the requested columns, the spreadsheet row number `row`, and `excluded`: null, or
    the reason why the row must not be used.
    """

    frame: pl.DataFrame
    notes: tuple[str, ...] = ()
    bad_cells: tuple[BadCell, ...] = ()
    is_register: bool = False
    table_name: str | None = None
    """`None` for a single patient passed as values."""
    unread_headers: tuple[str, ...] = ()
    limits: Mapping[str, pl.Series] = field(default_factory=dict)
    """For each column with an assay limit, each row's `<`, `<=`, `>`, `>=` or null."""

    @property
    def included(self) -> pl.DataFrame:
        return self.frame.filter(pl.col("excluded").is_null())


def read_patients(
    source: TableSource | None,
    expected: Sequence[Column],
    options: TableOptions,
    patient: Mapping[str, object] | None = None,
    checked_risks: Collection[Risk] = (Risk.EGG_SOURCE,),
) -> PatientRows:
    """Return the `expected` columns of `source` or, if that is `None`, of the single `patient`.

    Raises `InputError` if an unread column suggests one of `checked_risks`.
    """
    values = {name: value for name, value in (patient or {}).items() if value is not None}
    if source is None:
        return _read_values(values, expected)
    if values:
        raise InputError(
            f"Give a table or one patient's values, not both: put {', '.join(values)} in the table."
        )
    table = options.open_table(source, expected)
    if is_register(table.headers):
        return _read_register(table, expected)
    data = table.read(expected, skip_bad_rows=options.skip_bad_rows)
    frame = data.frame.with_columns(row=data.rows, excluded=pl.lit(None, pl.String))
    unread = check_unread_patient_columns(table, data.headers.values(), checked_risks, frame)
    limits = dict(data.limits)
    if data.skipped:
        limits = {
            name: table.rows.replace_strict(data.rows, signs, default=None)
            for name, signs in limits.items()
        }
        skipped = pl.DataFrame({"row": table.rows}).join(frame, on="row", how="anti")
        skipped = skipped.with_columns(excluded=pl.lit(INVALID_CELLS_REASON))
        frame = pl.concat([frame, skipped], how="diagonal").sort("row")
    notes = (*data.notes, *describe_unread_columns(table.name, unread))
    return PatientRows(frame, notes, data.bad_cells, False, table.name, unread, limits)


def check_unread_patient_columns(
    table: SourceTable, read: Collection[str], risks: Collection[Risk], frame: pl.DataFrame
) -> tuple[str, ...]:
    """Return the unread, non-empty headers; raise `InputError` if one suggests any of `risks`."""
    unread = tuple(h for h in table.headers if h not in read and table.cells[h].count())
    # A column that says "no" on every row, such as PGT, cannot reverse a result.
    harmless = [header for header in unread if _is_all_absent(table.cells[header])]
    try:
        values = frame.select(pl.col("row", "^donor_eggs$"))
        check_unread_columns(table, [*read, *harmless], risks, values)
    except UnreadColumnError as error:
        if error.risk is Risk.EGG_SOURCE:
            raise
        raise InputError(
            f'{table.name}: the column "{error.header}" suggests {RISK_DESCRIPTIONS[error.risk]}, '
            "which the model does not take, so its figures could be far off for those rows. Remove "
            f'those rows, or give "{error.header}=ignore" in {{parameter}} to accept that.',
            parameter="columns",
        ) from error
    return unread


def _is_all_absent(cells: pl.Series) -> bool:
    if cells.dtype.is_nested():
        return False
    values = cells.drop_nulls().unique().cast(pl.String).str.strip_chars().str.to_lowercase()
    return bool(values.is_in(_ABSENT_VALUES).all())


def exclude_bad_rows(patients: PatientRows, cells: Sequence[BadCell], skip: bool) -> PatientRows:
    """Raise for the invalid `cells` or, with `skip`, return `patients` with their rows excluded."""
    if not cells:
        return patients
    cells = sorted(cells, key=lambda cell: cell.row)
    if patients.table_name is None:
        raise _create_value_error(cells)
    if not skip:
        raise BadCellsError(patients.table_name, cells)
    is_bad = pl.col("row").is_in([cell.row for cell in cells])
    excluded = pl.when(is_bad).then(pl.lit(INVALID_CELLS_REASON)).otherwise("excluded")
    frame = patients.frame.with_columns(excluded=excluded)
    return replace(patients, frame=frame, bad_cells=(*patients.bad_cells, *cells))


def _create_value_error(cells: Sequence[BadCell]) -> InputError:
    return InputError("\n".join(str(cell).removeprefix("row 1, ") for cell in cells))


def _read_values(values: Mapping[str, object], expected: Sequence[Column]) -> PatientRows:
    missing = [
        column.name for column in expected if column.must_exist and column.name not in values
    ]
    if missing or not values:
        raise InputError(f"Give a table, or one patient's {' and '.join(missing) or 'values'}.")
    try:
        data = read_table({name: [value] for name, value in values.items()}, expected)
    except BadCellsError as error:
        raise _create_value_error(error.cells) from None
    frame = data.frame.with_columns(row=1, excluded=pl.lit(None, pl.String))
    return PatientRows(frame, data.notes, limits=data.limits)


def _read_register(table: SourceTable, expected: Sequence[Column]) -> PatientRows:
    rows = parse_register(table.cells).rows
    headers = find_register_headers(table.headers)
    for column in expected:
        roles = OUTCOMES if column.name in OUTCOMES else (column.name,)
        names = {name_key(n) for name in roles for n in (name, headers.get(name, name))}
        if column.header is not None and name_key(column.header) not in names:
            raise InputError(
                f"{table.name} is the HFEA register, whose columns are known, so "
                f'"{column.header}" cannot be chosen as {column.name}. Leave that option out.'
            )
    present = [name for name in rows.columns if name in headers or rows[name].count()]
    # Values of excluded rows are dropped, as they need not be plausible for a treatment cycle.
    cells = rows.select(pl.when(pl.col("excluded").is_null()).then(pl.col(present)))
    standardized = SourceTable(table.name, TableBody(cells, table.rows, tuple(cells.columns)), {})
    data = standardized.read([replace(column, header=None) for column in expected])
    frame = data.frame.with_columns(row=table.rows, excluded=rows["excluded"])
    note = "Read as the HFEA register: 18-34 is taken as 31, and any other band as its middle."
    return PatientRows(frame, (note,), is_register=True, table_name=table.name)
