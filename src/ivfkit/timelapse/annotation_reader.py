"""Readers for a laboratory's annotations: EmbryoViewer and MIRI tables, and Nantes phase files."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

from ivfkit.domain.columns import STANDARD, Column
from ivfkit.domain.errors import InputError
from ivfkit.domain.events import PHASES, Event
from ivfkit.io.recordings.discovery import Recording, normalize_label
from ivfkit.io.recordings.time_tables import read_all_rows
from ivfkit.io.tables.reader import BadCell, BadCellsError, ColumnMap, TableSource, open_table

MIRI_NAMES = {event: event.value for event in PHASES[Event.T2.order : Event.T9.order]} | {
    Event.M: "Morula",
    Event.B: "Blastocyst",
}

_EVENT_COLUMNS = {
    event: replace(
        STANDARD[event.column], synonyms=(MIRI_NAMES.get(event, event.value),)
    ).optional()
    for event in PHASES
}
_IDENTIFIER_COLUMNS = (
    Column("embryo", "text", ("embryo id", "recording", "well description")).optional(),
    Column("code", "text").optional(),
    Column("well", "text", ("dish position", "well number")).optional(),
    Column("patient", "text", ("patient name",)).optional(),
    Column("patient id", "text").optional(),
)


@dataclass(frozen=True)
class AnnotationRow:
    """One embryo's event hours. `names` and `patients` are normalized identifiers."""

    row: int
    names: frozenset[str]
    well: int | None
    patients: tuple[str, ...]
    events: Mapping[Event, float]


def read_annotation_rows(
    source: TableSource, *, sheet: str | int | None = None, columns: ColumnMap | None = None
) -> list[AnnotationRow]:
    """Return the rows that identify an embryo; raise `BadCellsError` for events out of order."""
    expected = [*_IDENTIFIER_COLUMNS, *_EVENT_COLUMNS.values()]
    table = open_table(source, sheet=sheet, columns=columns, expect=expected)
    data = read_all_rows(table, expected)
    if not any(column.name in data.headers for column in _EVENT_COLUMNS.values()):
        raise InputError(f"{table.name} has no column of events, such as t2 or tB.")
    if not {"embryo", "code", "well"} & data.headers.keys():
        raise InputError(f"{table.name} has no column embryo, Well, Dish position or Code.")
    annotation_rows, bad_cells = [], []
    for row_number, row in zip(data.rows, data.frame.rows(named=True), strict=True):
        # A time of 0 means that the event was not annotated.
        events = {event: row[event.column] for event in PHASES if row[event.column]}
        for (previous, previous_hours), (following, hours) in pairwise(events.items()):
            if hours < previous_hours:
                problem = f"is before {previous} at {previous_hours:g} h. Correct one of them."
                bad_cells.append(
                    BadCell(row_number, data.headers[following.column], f"{hours:g}", problem)
                )
        well = re.search(r"\b(\d{1,3})$", normalize_label(row["well"] or ""))
        names = frozenset(
            normalize_label(row[key]) for key in ("embryo", "code", "well") if row[key]
        )
        patients = tuple(normalize_label(row[key]) for key in ("patient id", "patient") if row[key])
        if names:
            annotation_rows.append(
                AnnotationRow(row_number, names, int(well[1]) if well else None, patients, events)
            )
    if bad_cells:
        raise BadCellsError(table.name, bad_cells, can_skip=False)
    return annotation_rows


def match_annotation_rows(
    recordings: Sequence[Recording], rows: Sequence[AnnotationRow]
) -> list[AnnotationRow | None]:
    """Return each recording's row or `None`, matched by name, or by well within one patient.

    Raises `InputError` if a match is ambiguous or no recording has one.
    """
    is_single_cohort = len({r.folder for r in recordings}) == len({r.patients for r in rows}) == 1
    matches: list[AnnotationRow | None] = []
    for recording in recordings:
        keys = {normalize_label(recording.folder.name), normalize_label(recording.folder.stem)}
        patient_rows = [
            row for row in rows if is_single_cohort or keys & {*row.patients, *row.names}
        ]
        name = normalize_label(Path(recording.name).name)
        candidates = [row for row in patient_rows if name in row.names]
        if not candidates and not re.fullmatch(r"(well |embryo |e )?\d{1,2}", name):
            candidates = [row for row in rows if name in row.names]
        candidates = candidates or [
            row for row in patient_rows if row.well is not None and row.well == recording.well
        ]
        if len(candidates) > 1:
            raise InputError(
                f"Rows {candidates[0].row} and {candidates[1].row} of the annotations both fit "
                f"{recording.name}. Add a column `embryo` with each recording's name."
            )
        if candidates and candidates[0] in matches:
            other = recordings[matches.index(candidates[0])].name
            raise InputError(
                f"Row {candidates[0].row} of the annotations fits both {other} and "
                f"{recording.name}. Add a column `embryo` with each recording's name."
            )
        matches.append(candidates[0] if candidates else None)
    if not any(matches):
        raise InputError(
            f"No row of the annotations is for {recordings[0].name} or any other recording. Add a "
            "column `embryo` with each recording's name, or name each folder after its patient."
        )
    return matches


def read_phases(path: Path) -> dict[Event, tuple[int, int]]:
    """Return each phase's first and last frame number from a Nantes `NAME_phases.csv`."""
    table = open_table(path, header=False)
    if len(table.headers) != 3:
        raise InputError(f"{path.name} should have three columns: phase, first and last frame.")
    levels = {event.value: () for event in PHASES}
    columns = (
        Column("phase", "category", levels=levels),
        Column("first", "count", low=0),
        Column("last", "count", low=0),
    )
    data = read_all_rows(
        table, [c.at(header).filled() for c, header in zip(columns, table.headers, strict=True)]
    )
    phases = {Event(phase): (int(first), int(last)) for phase, first, last in data.frame.rows()}
    return {event: phases[event] for event in PHASES if event in phases}
