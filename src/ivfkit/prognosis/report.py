"""Report sections that `counsel`, `transfer` and their handouts share."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from ivfkit.io.patients import PatientRows
from ivfkit.prognosis.inputs import get_input_label
from ivfkit.prognosis.live_birth.prediction import Counsel
from ivfkit.prognosis.results import PatientResults
from ivfkit.prognosis.transfer.prediction import TransferAdvice
from ivfkit.reports.document import Block, Caution, Paragraph, Table
from ivfkit.reports.row_results import MAX_TABLE_ROWS, format_row_limit_caption

type PatientResult = Counsel | TransferAdvice


def format_inputs(patients: PatientRows, names: Sequence[str]) -> dict[str, str]:
    """Return the first patient's non-missing values among `names`, as text."""

    def format_value(value: object) -> str:
        if isinstance(value, bool):
            return "yes" if value else "no"
        return f"{value:g}" if isinstance(value, float) else str(value)

    values = patients.frame.row(0, named=True)
    return {name: format_value(values[name]) for name in names if values[name] is not None}


def join_inputs(values: dict[str, str]) -> str:
    return "; ".join(f"{get_input_label(name)}: {value}" for name, value in values.items())


def build_cautions(result: PatientResult, patients: PatientRows) -> Iterator[Block]:
    if result.missing:
        yield Caution(
            f"Not given: {', '.join(map(get_input_label, result.missing))}. The figures average "
            f"over what {'these' if len(result.missing) > 1 else 'this'} could be, with wider "
            "ranges."
        )
    yield from map(Caution, (*result.notes, *patients.notes))


def build_result_table[Result: PatientResult](
    results: PatientResults[Result],
    headers: Sequence[str],
    format_cells: Callable[[Result], Sequence[str]],
    caption: str,
) -> Iterator[Block]:
    """Yield a table of the first `MAX_TABLE_ROWS` results, with numbered footnotes."""
    head, frame = results[:MAX_TABLE_ROWS], results.patients.frame.head(MAX_TABLE_ROWS)
    names = ["row", *(["patient"] if frame["patient"].count() else [])]
    footnotes: dict[str, int] = {}
    rows = []
    for ids, result in zip(frame.select(names).iter_rows(), head, strict=True):
        notes = [result.reason] if result.reason else list(result.notes)
        if result.missing:
            notes.insert(0, f"Not given, and averaged over: {', '.join(result.missing)}.")
        numbers = ", ".join(str(footnotes.setdefault(text, len(footnotes) + 1)) for text in notes)
        rows.append([*(str(value or "") for value in ids), *format_cells(result), numbers])
    yield Table([*map(str.capitalize, names), *headers, "Notes"], rows, caption)
    yield from (Paragraph(f"{number}. {text}") for text, number in footnotes.items())
    populations = Counter(result.population for result in head if result.population)
    yield from (Paragraph(f"Population of {n:,} of the rows: {p}.") for p, n in populations.items())
    if len(results) > len(head):
        yield Caution(format_row_limit_caption(len(results)))
    yield from map(Caution, results.patients.notes)
