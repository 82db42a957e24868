"""Detection of the header row in a grid of cells, and of the rows that are not data."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import polars as pl

from ivfkit.domain.columns import STANDARD, name_key
from ivfkit.io.tables.delimited import FIELD_COUNT_COLUMN

_NUMBER = re.compile(r"[-+]?[\d.,:]*\d([eE][-+]?\d+)?%?")
_SUMMARY = r"(?i)^(grand |sub)?(totals?|sum|summe|gesamt|mean|average|median)\s*:?$"
_UNITS = {name_key(unit) for column in STANDARD.values() for unit in column.units} - {
    "n",
    "no",
    "y",
}
_SAMPLE_ROWS = 200


@dataclass(frozen=True)
class CellGrid:
    """A sheet's cells before header detection. Row `i` is row `i + 1` in a spreadsheet.

    `displayed` has, by column name, the text of columns whose number format pads or prefixes it.
    """

    cells: pl.DataFrame
    displayed: Mapping[str, pl.Series] = field(default_factory=dict)


@dataclass(frozen=True)
class TableBody:
    """A table's data under unique column names, with each row's number in its file."""

    cells: pl.DataFrame
    rows: pl.Series
    headers: tuple[str, ...]
    """The headers as written in the file, which may repeat."""
    header_row: int = 0
    bad_rows: Sequence[tuple[int, str]] = ()
    displayed: Mapping[str, pl.Series] = field(default_factory=dict)
    """`CellGrid.displayed`, by header and aligned with `cells`."""


def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text) is not None


def escape_column_name(header: str) -> str:
    """Return `header`, with a space appended if Polars would take it for a pattern."""
    return header + " " if re.fullmatch(r"\*|\^.*\$", header, re.S) else header


def strip_whitespace(cells: pl.Series) -> pl.Series:
    """Return `cells` without surrounding whitespace, and null where nothing remains."""
    stripped = cells.str.strip_chars(" \t\n\r\u00a0\u202f\u200b\ufeff").replace("", None)
    return cells if stripped.equals(cells) else stripped  # so that a clean table is not held twice


def extract_grid_body(
    source: CellGrid, known_headers: Collection[str], *, delimited: bool, header: bool
) -> TableBody:
    """Return the rows of `source` below its header, without empty rows and unnamed columns."""
    grid = source.cells
    field_counts = grid[FIELD_COUNT_COLUMN] if FIELD_COUNT_COLUMN in grid.columns else None
    grid = grid.drop(FIELD_COUNT_COLUMN, strict=False)
    all_columns = grid.columns
    columns = [
        c for c in (strip_whitespace(c) for c in grid if c.null_count() < len(c)) if c.count()
    ]
    if not columns:
        return TableBody(pl.DataFrame(), pl.Series(dtype=pl.Int64), ())
    grid = pl.DataFrame(columns)
    used = grid.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
    rows = used.arg_true().cast(pl.Int64) + 1
    grid = grid if used.all() else grid.filter(used)
    if not header:
        names = tuple(f"column {i + 1}" for i in range(grid.width))
        return TableBody(grid.rename(dict(zip(grid.columns, names, strict=True))), rows, names)

    index = _find_header_row(
        grid.head(_SAMPLE_ROWS).rows(), rows.head(_SAMPLE_ROWS).to_list(), known_headers
    )
    header_cells, header_row = grid.row(index), rows[index]
    grid, rows = grid[index + 1 :], rows[index + 1 :]
    last_named = max(i for i, name in enumerate(header_cells) if name)
    # A stray separator pushes cells just past the header. A legend stands further off.
    header_width = all_columns.index(grid.columns[last_named]) + 1
    overflow_columns = [
        name for name in all_columns[header_width : header_width + 2] if name in grid.columns
    ]
    bad_rows = _find_non_data_rows(grid, rows, header_cells, overflow_columns if delimited else [])
    if field_counts is not None:
        bad_rows += _find_short_rows(
            field_counts.gather(rows - 1), rows, grid[:, last_named], header_width
        )
    kept = [
        (escape_column_name(" ".join(name.split())) if name else f"column {i + 1}", column)
        for i, (name, column) in enumerate(zip(header_cells, grid, strict=True))
        if name or (column.count() and not (delimited and i > last_named))
    ]
    headers = tuple(name for name, _ in kept)
    cells = [
        column.alias(name)
        for name, (_, column) in zip(_deduplicate_headers(headers), kept, strict=True)
    ]
    displayed = {
        renamed.name: strip_whitespace(source.displayed[column.name].gather(rows - 1))
        for renamed, (_, column) in zip(cells, kept, strict=True)
        if column.name in source.displayed
    }
    return TableBody(pl.DataFrame(cells), rows, headers, header_row, bad_rows, displayed)


def _deduplicate_headers(headers: Sequence[str]) -> list[str]:
    taken, seen, names = set(headers), set(), []
    for position, header in enumerate(headers, start=1):
        name = header
        while name in seen or (name != header and name in taken):
            name += f" #{position}"
        seen.add(name)
        names.append(name)
    return names


def _find_header_row(
    rows: Sequence[Sequence[str | None]], numbers: Sequence[int], known_headers: Collection[str]
) -> int:
    """Return the index of the first row that spans the data, or of a better one just after it."""
    filled = [{i for i, cell in enumerate(row) if cell} for row in rows]
    wide = [cells for cells in filled if len(cells) > 1] or filled
    data_columns = {
        i for i in range(len(rows[0])) if 2 * sum(i in cells for cells in wide) > len(wide)
    }

    def spans_data(index: int) -> bool:
        # An exported index has no header, and neither has the odd column of remarks.
        unnamed = data_columns - filled[index] - {min(data_columns, default=0)}
        is_lone_cell = len(filled[index]) == 1 and wide is not filled
        return not is_lone_cell and len(unnamed) <= len(data_columns) // 5

    def count_known_headers(index: int) -> int:
        return sum(name_key(cell) in known_headers for cell in rows[index] if cell)

    def has_numeric_cell(index: int) -> bool:
        return any(is_number(cell) for cell in rows[index] if cell)

    first = next(
        (
            index
            for index in range(min(len(rows), 50))
            if spans_data(index) or count_known_headers(index) > 1
        ),
        0,
    )
    if count_known_headers(0) and not has_numeric_cell(0) and first and has_numeric_cell(first):
        return 0
    best = first
    for index in range(first + 1, min(len(rows) - 1, first + 12)):
        if spans_data(index) and not has_numeric_cell(index) and has_numeric_cell(index + 1):
            after_gap = numbers[index] > numbers[index - 1] + 1
            wider = len(filled[index]) > len(filled[best])
            if count_known_headers(index) > count_known_headers(best) or (
                not count_known_headers(best) and after_gap and wider
            ):
                best = index
    return best


def _find_non_data_rows(
    grid: pl.DataFrame,
    rows: pl.Series,
    header_cells: Sequence[str | None],
    overflow_columns: Sequence[str],
) -> list[tuple[int, str]]:
    """Return `(row, problem)` for repeated headers, totals, units and overflowing rows."""
    checks = {
        "repeats the header. Delete it.": pl.all_horizontal(
            pl.col(column) == name
            for column, name in zip(grid.columns, header_cells, strict=True)
            if name
        ),
    }
    if overflow_columns:
        checks[
            "has more cells than the header. Put quotation marks round a cell that holds the "
            "separator, or name the last column."
        ] = pl.any_horizontal(pl.col(overflow_columns).is_not_null())
    bad = [
        (row, problem)
        for problem, check in checks.items()
        for row in rows.filter(grid.select(check).to_series())
    ]
    if grid.height > 1:
        first = grid.select(pl.coalesce(grid.columns[:3])).to_series()
        totals = first.str.contains(_SUMMARY).fill_null(False)
        if 2 * totals.sum() <= grid.height:
            bad += [(row, "is a total or an average. Delete it.") for row in rows.filter(totals)]
        if _is_units_row(grid.row(0)):
            problem = "holds units. Put each in its header, as in AMH (pmol/L), and delete the row."
            bad.append((rows[0], problem))
    return bad + _find_footnotes(grid, rows)


def _is_units_row(row: Sequence[str | None]) -> bool:
    """Return whether `row` has only known or bracketed units, and dashes."""
    words = [cell for cell in row if cell and cell.strip("-–—()[]")]
    return len(row) > 1 and all(
        name_key(word) in _UNITS or (word[0] in "([" and not re.search(r"\d", word))
        for word in words
    )


def _find_short_rows(
    field_counts: pl.Series, rows: pl.Series, last_column: pl.Series, width: int
) -> list[tuple[int, str]]:
    """Return rows with too few fields, unless the file generally omits trailing blanks."""
    short = field_counts < width
    pads_its_rows = (last_column.is_null() & ~short).any()
    if not pads_its_rows and 20 * short.sum() > len(short):
        return []
    problem = "has fewer cells than the header, so some may be out of place. Add what is missing."
    return [(row, problem) for row in rows.filter(short & (field_counts > 1))]


def _find_footnotes(grid: pl.DataFrame, rows: pl.Series) -> list[tuple[int, str]]:
    """Return the single-cell sentences that an empty row separates from the table's end."""
    notes: list[tuple[int, str]] = []
    for index in range(grid.height - 1, max(0, grid.height - 20), -1) if grid.width > 1 else ():
        cells = [cell for cell in grid.row(index) if cell]
        if len(cells) > 1 or " " not in cells[0]:
            break
        notes.append((rows[index], "is a note under the table. Delete it."))
        if rows[index] > rows[index - 1] + 1:
            return notes
    return []
