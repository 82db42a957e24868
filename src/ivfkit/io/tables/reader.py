"""The entry points for reading any table.

`read_table` returns typed columns. To inspect the headers first, call `open_table` and then
`SourceTable.read`.
"""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import polars as pl
import polars.selectors as cs

from ivfkit.domain.columns import STANDARD, Column, name_key
from ivfkit.domain.errors import InputError
from ivfkit.io.tables.column_map import read_column_map
from ivfkit.io.tables.errors import (
    MAX_CELL_CHARACTERS,
    BadCell,
    BadCellsError,
    create_long_cell_error,
)
from ivfkit.io.tables.formats import SheetSource, convert_to_frame, extract_frame_body, list_sheets
from ivfkit.io.tables.header import extract_grid_body
from ivfkit.io.tables.options import ColumnMap, TableSource
from ivfkit.io.tables.table import SourceTable, TableData

__all__ = [
    "BadCell",
    "BadCellsError",
    "ColumnMap",
    "SourceTable",
    "TableData",
    "TableSource",
    "open_table",
    "read_table",
]


def open_table(
    source: TableSource,
    *,
    sheet: str | int | None = None,
    columns: ColumnMap | None = None,
    expect: Sequence[Column] = (),
    header: bool = True,
) -> SourceTable:
    """Return the table in `source`: a file, a data frame or a dict of columns.

    `sheet` is a name or a number from 1. Without it, exactly one sheet of a workbook must have the
    columns in `expect`. `columns` is the user's column map.
    """
    if isinstance(source, SourceTable):
        return source
    mapping = read_column_map(columns)
    if not isinstance(source, str | PathLike):
        return _require_rows(
            SourceTable("The table", extract_frame_body(convert_to_frame(source)), mapping)
        )
    path = Path(source)
    known_headers = {
        name_key(name)
        for column in (*STANDARD.values(), *expect)
        for name in (column.header or column.name, *column.synonyms, *column.last_resorts)
    } | {name_key(entry.column) for entry in mapping.values() if entry.column}
    sheets = list_sheets(path, chosen=sheet is not None)

    def open_sheet(candidate: SheetSource) -> SourceTable:
        grid = candidate.load()
        _check_cell_lengths(grid.cells, path)
        body = (
            extract_frame_body(grid.cells)
            if candidate.has_names
            else extract_grid_body(
                grid, known_headers, delimited=candidate.delimited, header=header
            )
        )
        name = f'{path.name}, sheet "{candidate.name}"' if len(sheets) > 1 else path.name
        return SourceTable(name, body, mapping, delimited=candidate.delimited)

    if sheet is not None or len(sheets) == 1:
        return _require_rows(open_sheet(_select_sheet(sheets, sheet, path)))
    tables = [table for candidate in sheets if len((table := open_sheet(candidate)).rows)]
    tables = [table for table in tables if len(table.headers) > 1] or tables
    matching = [table for table in tables if _has_columns(table, expect)] or tables
    if len(matching) != 1:
        names = ", ".join(f'"{candidate.name}"' for candidate in sheets)
        raise InputError(
            f"{path.name} has the sheets {names}. Choose one with {{parameter}}.", parameter="sheet"
        )
    return matching[0]


def read_table(
    source: TableSource,
    requested: Sequence[Column],
    *,
    sheet: str | int | None = None,
    columns: ColumnMap | None = None,
    skip_bad_rows: bool = False,
) -> TableData:
    """Return the `requested` columns of `source`, typed and validated."""
    table = open_table(source, sheet=sheet, columns=columns, expect=requested)
    return table.read(requested, skip_bad_rows=skip_bad_rows)


def _check_cell_lengths(grid: pl.DataFrame, path: Path) -> None:
    lengths = grid.select(cs.string().str.len_chars().max()).rows()
    if any((length or 0) > MAX_CELL_CHARACTERS for row in lengths for length in row):
        raise create_long_cell_error(path)


def _has_columns(table: SourceTable, columns: Sequence[Column]) -> bool:
    try:
        return all(table.find(column) for column in columns if column.must_exist)
    except InputError:  # it has the column twice, which reading it will explain
        return True


def _require_rows(table: SourceTable) -> SourceTable:
    if table.rows.is_empty():
        raise InputError(f"{table.name} has no rows of data.")
    return table


def _select_sheet(sheets: Sequence[SheetSource], name: str | int | None, path: Path) -> SheetSource:
    if name is None:
        return sheets[0]
    if not sheets[0].name:
        raise InputError(
            f"{path.name} is not a workbook, so it has no sheets. Leave out {{parameter}}.",
            parameter="sheet",
        )
    key = str(name).strip().casefold()
    by_name = [candidate for candidate in sheets if candidate.name.strip().casefold() == key]
    by_number = [
        candidate for number, candidate in enumerate(sheets, start=1) if str(number) == key
    ]
    if not by_name + by_number:
        names = ", ".join(f'"{candidate.name}"' for candidate in sheets)
        raise InputError(f'{path.name} has no sheet "{name}". Its sheets are {names}.')
    return (by_name + by_number)[0]
