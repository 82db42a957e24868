"""Reading of a table with one row per embryo, with checks across its columns."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from ivfkit.domain.columns import EVENTS, Column
from ivfkit.domain.columns.embryo import is_model_output
from ivfkit.domain.errors import InputError
from ivfkit.domain.identifiers import normalize_identifier
from ivfkit.io.tables.cells import cast_to_text
from ivfkit.io.tables.reader import BadCell, BadCellsError, SourceTable
from ivfkit.ranking.inputs.embryo_values import get_embryo_columns, resolve_embryo_values
from ivfkit.ranking.inputs.grade_columns import add_grade_columns
from ivfkit.ranking.inputs.proposals import find_edited_parts, get_proposal_columns, mark_proposals

_POLICY_FATES = {
    "culture": "available",
    "frozen": "available",
    "transferred": "used",
    "donated": "used",
}


@dataclass(frozen=True)
class EmbryoTable:
    """`frame` has the registry's embryo columns, the fields of `GradeComponents`, and `row`.

    `headers` maps column names to the table's headers. The rows of `bad_cells` are not in `frame`.
    """

    name: str
    frame: pl.DataFrame
    headers: dict[str, str]
    bad_cells: tuple[BadCell, ...] = ()
    notes: tuple[str, ...] = ()
    unread_columns: tuple[str, ...] = ()
    unread_files: tuple[str, ...] = ()


def read_embryos(
    table: SourceTable,
    extra_columns: Sequence[Column] = (),
    *,
    own_grades: Collection[str] = (),
    skip_bad_rows: bool = False,
) -> EmbryoTable:
    """Return every embryo column that `table` has, and `extra_columns`, which take precedence.

    `own_grades` are the labels of a lab's own scale, which the grade column may then hold.
    """
    if {"status", "rank", "reason", "tied_with"} <= set(table.headers):
        raise InputError(
            f"{table.name} is an order that `rank` wrote, and lacks what the order was made from. "
            "Give the tables or images that were ranked."
        )
    columns = get_embryo_columns(table)
    if table.find(columns["patient"]):
        columns["patient"] = columns["patient"].filled()
    if has_proposals := is_model_output(table.headers):
        columns |= {column.name: column for column in get_proposal_columns()}
    columns |= {column.name: column for column in extra_columns}
    try:
        data = table.read(columns.values(), skip_bad_rows=True)
    except BadCellsError as error:
        raise BadCellsError(table.name, error.cells, can_skip=False) from None
    headers, frame = dict(data.headers), data.frame.with_columns(row=data.rows)
    frame, bad_cells = resolve_embryo_values(frame, headers, own_grades)
    bad_cells += find_edited_parts(frame, headers) if has_proposals else ()
    frame, bad_grades = add_grade_columns(frame, headers, own_grades)
    frame = _assign_embryo_ids(mark_proposals(frame, table.headers) if has_proposals else frame)
    bad_cells += (*bad_grades, *data.bad_cells, *_find_duplicate_ids(frame, headers))
    bad_cells += _find_unordered_events(frame, headers)
    bad_cells.sort(key=lambda cell: cell.row)
    frame = frame.filter(~pl.col("row").is_in([cell.row for cell in bad_cells]))
    if bad_cells and not (skip_bad_rows and frame.height):
        raise BadCellsError(table.name, bad_cells, can_skip=bool(frame.height))
    notes = list(data.notes[: -1 if data.skipped else None])  # the last note counts skipped rows
    if bad_cells:
        notes.append(f"{len(table.rows) - frame.height:,} rows with unusable cells were left out.")
    fate = pl.col("fate").replace(_POLICY_FATES)
    is_nonviable = pl.col("ended") & fate.ne_missing("used")
    frame = frame.with_columns(
        fate=pl.when(is_nonviable).then(pl.lit("non_viable")).otherwise(fate)
    ).drop("viable", "discarded", "ended")
    return EmbryoTable(table.name, frame, headers, tuple(bad_cells), tuple(notes))


def list_skipped_embryos(table: SourceTable, embryos: EmbryoTable) -> pl.DataFrame:
    """Return the ids and `row` of each embryo in a skipped row, with the reason in `skipped`.

    A row that is invalid as a whole, such as a total, counts only if its patient has valid rows.
    """
    rows = table.rows.to_frame("row")
    for name in ("patient", "cycle", "embryo", "image"):
        header = embryos.headers.get(name)
        cells = cast_to_text(table.cells[header]) if header else pl.lit(None, pl.String)
        rows = rows.with_columns(cells.alias(name))
    errors = pl.DataFrame(
        [(cell.row, str(cell), cell.column is not None) for cell in embryos.bad_cells],
        {"row": pl.Int64, "skipped": pl.String, "is_cell": pl.Boolean},
        orient="row",
    )
    errors = errors.group_by("row").agg(pl.col("skipped").str.join(" "), pl.col("is_cell").any())
    patients = {name.lower(): name for name in embryos.frame["patient"].drop_nulls().unique()}
    patient = (
        pl.col("patient")
        .str.to_lowercase()
        .replace_strict(patients, default=None, return_dtype=pl.String)
    )
    has_label = pl.col("embryo").str.contains(r"\d") & (
        pl.lit(not patients) | patient.is_not_null()
    )
    rows = _assign_embryo_ids(rows).join(errors, "row").filter(pl.col("is_cell") | has_label)
    return (
        rows.with_columns(
            patient=pl.coalesce(patient, "patient"),
            embryo=pl.coalesce("embryo", pl.format("row {}", "row")),
            skipped="Not ranked, as its row is unusable: " + pl.col("skipped"),
        )
        .drop("is_cell")
        .sort("row")
        .unique(["patient", "embryo"], keep="first", maintain_order=True)
    )


def compute_identifier_keys(identifiers: pl.Series) -> pl.Series:
    """Return `normalize_identifier` of each of `identifiers`."""
    keys = {text: normalize_identifier(text) for text in identifiers.drop_nulls().unique()}
    return identifiers.replace(keys) if keys else identifiers


def _assign_embryo_ids(frame: pl.DataFrame) -> pl.DataFrame:
    """Default `embryo` to the image's stem, and prefix it with `cycle` where ids restart."""
    stem = pl.col("image").str.replace(r"^.*[/\\]", "").str.replace(r"\.[A-Za-z]\w{1,3}$", "")
    frame = frame.with_columns(embryo=pl.coalesce("embryo", stem))
    if not frame["cycle"].count():
        return frame
    keys = pl.lit(compute_identifier_keys(frame["embryo"]))
    has_restarts = (pl.col("cycle").n_unique().over("patient", "_key") > 1).alias("_restarts")
    frame = frame.with_columns(_key=keys).with_columns(has_restarts)
    prefixed = pl.when(pl.col("_restarts").any().over("patient")).then(
        pl.col("cycle") + "/" + pl.col("embryo")
    )
    return frame.with_columns(embryo=pl.coalesce(prefixed, "embryo")).drop("_key", "_restarts")


def _find_duplicate_ids(frame: pl.DataFrame, headers: Mapping[str, str]) -> Iterator[BadCell]:
    """Yield an error for every row of a repeated id, as any of them may be the wrong one."""
    key = pl.struct("patient", "key")
    rows = frame.select("row", "patient", "embryo", key=compute_identifier_keys(frame["embryo"]))
    duplicates = rows.drop_nulls("embryo").filter(key.is_duplicated())
    first, last = pl.col("row").min().over(key), pl.col("row").max().over(key)
    other = pl.when(pl.col("row") == first).then(last).otherwise(first)
    scope = "of a patient " if "patient" in headers else ""
    for row, embryo, other_row in duplicates.select("row", "embryo", other=other).iter_rows():
        problem = f"is repeated in row {other_row}. Give each embryo {scope}its own id."
        yield BadCell(row, headers.get("embryo") or headers["image"], embryo, problem)


def _find_unordered_events(frame: pl.DataFrame, headers: Mapping[str, str]) -> Iterator[BadCell]:
    events = [event for event in EVENTS if event in headers]
    for index, event in enumerate(events[1:], 1):
        unordered = frame.select("row", *events[: index + 1]).filter(
            pl.col(event) < pl.coalesce(reversed(events[:index]))
        )
        for row, *earlier_hours, hours in unordered.iter_rows():
            pairs = zip(events, earlier_hours, strict=False)
            name, previous = [pair for pair in pairs if pair[1] is not None][-1]
            problem = f"is before {name} ({previous:g} h), so the events are out of order."
            yield BadCell(row, headers[event], f"{hours:g}", f"{problem} Check both.")
