"""Formatting of statistics as text and as data frame rows."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import polars as pl

from ivfkit.domain.estimate import Estimate
from ivfkit.io.tables.errors import BadCell
from ivfkit.reports.document import Block, Heading, Paragraph

_MAX_LISTED_ROWS = 20


class StatisticRow(NamedTuple):
    statistic: str
    of: str
    value: Estimate | float | None
    n: int | None = None
    p: float | None = None


def format_estimate(value: Estimate | None) -> str:
    return "undefined" if value is None else f"{value:z.3f}"


def format_p_value(p: float | None) -> str:
    return "" if p is None else "<0.001" if p < 0.001 else f"{p:.3f}"


def build_statistics_frame(rows: Iterable[StatisticRow]) -> pl.DataFrame:
    """Return `rows` in long format: statistic, of, estimate, low, high, n and p."""

    def flatten_row(row: StatisticRow) -> tuple[object, ...]:
        value = row.value
        bounds = (
            (value.estimate, value.low, value.high)
            if isinstance(value, Estimate)
            else (value, None, None)
        )
        return (row.statistic, row.of, *bounds, row.n, row.p)

    numbers = dict.fromkeys(("estimate", "low", "high"), pl.Float64)
    schema = {"statistic": pl.String, "of": pl.String, **numbers, "n": pl.Int64, "p": pl.Float64}
    return pl.DataFrame([flatten_row(row) for row in rows], schema=schema, orient="row")


def build_bad_cell_blocks(cells: Sequence[BadCell]) -> Iterator[Block]:
    """Yield blocks with the row numbers of `cells`, but not their confidential values."""
    if not cells:
        return
    yield Heading("Rows left out for unusable cells")
    rows: dict[str, list[int]] = {}
    for cell in cells:
        rows.setdefault(cell.column or "The whole row", []).append(cell.row)
    for column, numbers in rows.items():
        remainder = (
            f" and {len(numbers) - _MAX_LISTED_ROWS:,} more"
            if len(numbers) > _MAX_LISTED_ROWS
            else ""
        )
        yield Paragraph(
            f"{column}: row {', '.join(map(str, numbers[:_MAX_LISTED_ROWS]))}{remainder}."
        )
    yield Paragraph("To see each cell with its remedy, run again without skipping bad rows.")
