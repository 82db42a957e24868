"""Report sections that describe a training table."""

from collections.abc import Iterator, Sequence

import polars as pl

from ivfkit.outcomes.dataset import DatasetSummary
from ivfkit.reports.document import Block, Caution, Heading, Paragraph, Table

MAX_LISTED_ROWS = 200
TRAINING_DATA_CAUTION = Caution(
    "This model holds training rows. Keep it as private as the records."
)


def format_leak_warnings(data: DatasetSummary) -> list[str]:
    """Return one warning per leakage reason, naming the columns excluded for it."""
    reasons: dict[str, list[str]] = {}
    for column in data.left_out:
        if column.leaks:
            reasons.setdefault(column.reason, []).append(f'"{column.column}"')
    return [
        f"Refused as a leak of the outcome ({reason}): {', '.join(names)}."
        for reason, names in reasons.items()
    ]


def build_summary_blocks(data: DatasetSummary, cautions: tuple[str, ...]) -> Iterator[Block]:
    yield Paragraph(
        f"Fitted on {data.cycles:,} cycles of {data.patients:,} patients; {data.successes:,} "
        f"({data.successes / data.cycles:.1%}) had the outcome."
    )
    yield from map(Caution, (*cautions, *format_leak_warnings(data)))


def build_dataset_blocks(data: DatasetSummary, missing_values_caption: str) -> Iterator[Block]:
    yield Heading("The table")
    yield from map(Paragraph, data.notes)
    if data.excluded_rows:
        rows = [(reason, f"{count:,}") for reason, count in data.excluded_rows.items()]
        yield Table(("Rows left out", "Count"), rows)
    if unused := [(c.column, c.reason) for c in data.left_out if not c.leaks]:
        yield Table(("Column left out", "Why"), unused)
    if data.blanks:
        rows = [(name, f"{n:,} ({n / data.cycles:.1%})") for name, n in data.blanks.items()]
        yield Table(("Column", "Blank cells"), rows, missing_values_caption)
    if data.bad_cells:
        cell_rows = [(cell,) for cell in data.bad_cells[:MAX_LISTED_ROWS]]
        yield Table(("Unusable cells",), cell_rows, format_truncation_caption(len(data.bad_cells)))


def format_truncation_caption(count: int) -> str:
    """Return a truncation notice if `count` exceeds `MAX_LISTED_ROWS`, else an empty string."""
    return f"The first {MAX_LISTED_ROWS} of {count:,}; the JSON has them all." * (
        count > MAX_LISTED_ROWS
    )


def add_unread_columns(frame: pl.DataFrame, headers: Sequence[str]) -> pl.DataFrame:
    """Return `frame` with an `unread_columns` column that lists `headers`, if there are any."""
    return frame.with_columns(unread_columns=pl.lit("; ".join(headers))) if headers else frame
