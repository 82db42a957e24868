"""Report tables with one row per patient."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

from ivfkit.reports.document import Block, Caution, Table

MAX_TABLE_ROWS = 1000


class RowResult(Protocol):
    @property
    def row(self) -> int: ...
    @property
    def patient(self) -> str | None: ...
    @property
    def reason(self) -> str | None: ...
    @property
    def missing(self) -> tuple[str, ...]: ...
    @property
    def notes(self) -> tuple[str, ...]: ...


def format_row_limit_caption(count: int) -> str:
    return f"The first {MAX_TABLE_ROWS:,} of {count:,} rows; CSV, XLSX and JSON have them all."


def format_remarks(result: RowResult, omitted_notes: Sequence[str] = ()) -> str:
    missing = f"Missing: {', '.join(result.missing)}." if result.missing else None
    notes = (note for note in result.notes if note not in omitted_notes)
    return " ".join(filter(None, (result.reason, missing, *notes)))


def build_row_table[Result: RowResult](
    results: Sequence[Result],
    columns: Sequence[str],
    format_cells: Callable[[Result], Sequence[str]],
) -> Iterator[Block]:
    """Yield a table of `results`, then once each note that all answered rows share."""
    answered_count = sum(result.reason is None for result in results)
    counts = Counter(note for result in results for note in result.notes)
    shared = [note for note, count in counts.items() if count == answered_count]
    has_patients = any(result.patient for result in results)
    rows = [
        (
            str(result.row),
            *[result.patient or ""] * has_patients,
            *format_cells(result),
            format_remarks(result, shared),
        )
        for result in results[:MAX_TABLE_ROWS]
    ]
    headers = ("Row", *["Patient"] * has_patients, *columns, "Remarks")
    yield Table(
        headers,
        rows,
        format_row_limit_caption(len(results)) if len(results) > MAX_TABLE_ROWS else "",
    )
    yield from map(Caution, shared)
