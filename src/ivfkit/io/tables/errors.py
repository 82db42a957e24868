"""The size limits of a table, and the errors for its unusable cells."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from ivfkit.domain.errors import InputError

MAX_BYTES = 512 << 20
MAX_ROWS = 12_000_000
MAX_COLUMNS = 16_384
MAX_CELLS = 120_000_000
MAX_WORKBOOK_CELLS = 20_000_000  # the library holds a sheet as a full rectangle
MAX_CELL_CHARACTERS = 32_767  # as in Excel


def check_table_size(
    path: Path, *, size: int = 0, rows: int = 0, columns: int = 0, cells: int = MAX_CELLS
) -> None:
    """Raise `InputError` past a limit. `size` is in bytes; `cells` limits `rows * columns`."""
    limits = (
        (size > MAX_BYTES, f"{MAX_BYTES >> 20} MB unpacked"),
        (rows > MAX_ROWS, f"{MAX_ROWS:,} rows"),
        (columns > MAX_COLUMNS, f"{MAX_COLUMNS:,} columns"),
        (rows * columns > cells, f"{cells:,} cells, counting blank ones"),
    )
    for is_exceeded, limit in limits:
        if is_exceeded:
            raise InputError(
                f"{path} is too large: the limit is {limit}. Keep only the rows and columns that "
                "you need."
            )


def create_long_cell_error(name: object) -> InputError:
    return InputError(
        f"{name} has a cell of over {MAX_CELL_CHARACTERS:,} characters, or a quotation mark that "
        "is never closed. Remove it."
    )


MAX_PRINTED_CELLS = 5_000


@dataclass(frozen=True, slots=True)
class BadCell:
    """An unusable cell; `column` is `None` for a whole row. `problem` ends with the remedy."""

    row: int
    column: str | None
    value: str | None
    problem: str

    def __str__(self) -> str:
        if self.column is None:
            return f"row {self.row} {self.problem}"
        value = " ".join((self.value or "").split())
        quoted = f'"{value[:57]}..."' if len(value) > 60 else f'"{value}"' if value else "the cell"
        return f"row {self.row}, {self.column}: {quoted} {self.problem}"


class BadCellsError(InputError):
    """A table with unusable cells, all of which are in `cells`."""

    def __init__(self, table: str, cells: Sequence[BadCell], *, can_skip: bool = True) -> None:
        self.cells = tuple(cells)
        lines = [f"{table}: {len(cells):,} cell{'s' * (len(cells) != 1)} cannot be used"]
        lines += [f"  {cell}" for cell in cells[:MAX_PRINTED_CELLS]]
        omitted = Counter(cell.column or "whole rows" for cell in cells[MAX_PRINTED_CELLS:])
        lines += [f"  and {count:,} more in {column}" for column, count in omitted.items()]
        if can_skip:
            rows = len({cell.row for cell in cells})
            lines.append(
                f"Correct the table, or leave out {rows:,} of its rows with {{parameter}}."
            )
        super().__init__("\n".join(lines), parameter="skip_bad_rows" if can_skip else None)


def collect_bad_cells(
    problems: Sequence[pl.DataFrame], bad_rows: Sequence[tuple[int, str]]
) -> tuple[BadCell, ...]:
    """Return `problems` and `bad_rows` in row order; a bad row hides its cells' problems."""
    row_problems = dict(reversed(bad_rows))
    cells = [BadCell(row, None, None, problem) for row, problem in row_problems.items()]
    for frame in problems:
        records = frame.select("row", "column", "value", "problem").iter_rows()
        cells += [BadCell(*cell) for cell in records if cell[0] not in row_problems]
    return tuple(sorted(dict.fromkeys(cells), key=lambda cell: cell.row))
