"""Joining a table of scores, such as the output of `rank`, to a table of outcomes."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from ivfkit.domain.columns import STANDARD, Column, name_key
from ivfkit.domain.columns.embryo import EMBRYO_COLUMNS
from ivfkit.domain.columns.evaluation import SOURCE_ROW
from ivfkit.domain.errors import InputError
from ivfkit.io.tables.reader import SourceTable, TableData
from ivfkit.io.unread_columns import check_unread_columns, describe_unread_columns


def is_ivfkit_rank(table: SourceTable, header: str) -> bool:
    """Return whether `header` is the rank column written by `ivfkit rank`, where 1 is best."""
    return name_key(header) == "rank" and table.find(Column("graded_by", "text")) is not None


def join_scores(
    source: SourceTable,
    data: TableData,
    score_table: SourceTable,
    scores: Sequence[Column],
    patient: str | None,
    skip_bad_rows: bool,
) -> TableData:
    """Return `data` with the columns `scores`, joined by patient, cycle and embryo.

    Where these keys are not unique, the `row` column that ivfkit writes is added to them, provided
    that each row it refers to still has the same keys. Otherwise raises `InputError`.
    """
    optional_keys = (EMBRYO_COLUMNS["cycle"], STANDARD["embryo"])
    shared = [
        column for column in optional_keys if source.find(column) and score_table.find(column)
    ]
    keys = [column.name for column in (STANDARD["patient"], *shared)]
    if not source.find(STANDARD["patient"].at(patient)) or not score_table.find(
        STANDARD["patient"]
    ):
        raise InputError("To be matched, the outcomes and the scores each need a patient column.")
    ids = source.read([STANDARD["patient"].at(patient), *shared], skip_bad_rows=True)
    outcome_keys = _normalize_keys(ids.frame[keys], keys).with_columns(row=ids.rows.cast(pl.Int64))
    score_data = score_table.read(
        [STANDARD["patient"], *shared, *scores], skip_bad_rows=skip_bad_rows
    )
    score_rows = _normalize_keys(score_data.frame, keys)
    sides = {
        score_table: score_rows.drop_nulls(keys),
        source: outcome_keys.join(score_rows, on=keys, how="semi"),
    }
    ambiguous_tables = [table for table, rows in sides.items() if rows[keys].is_duplicated().any()]
    if ambiguous_tables:
        if score_table.find(SOURCE_ROW):
            row_numbers = score_table.read([SOURCE_ROW], skip_bad_rows=True)
            score_rows = score_rows.with_columns(
                row=score_data.rows.replace_strict(
                    row_numbers.rows, row_numbers.frame["row"], default=None, return_dtype=pl.Int64
                )
            )
        if "row" not in score_rows or not _have_same_row_numbers(score_rows, outcome_keys, keys):
            raise InputError(
                f"{ambiguous_tables[0].name} has several rows for one {' and '.join(keys)}. "
                "Give both tables a cycle or embryo column, or score the table of outcomes as it "
                "is now."
            )
        keys.append("row")
    rows = data.rows.cast(pl.Int64).to_frame("row")
    for right, on in ((outcome_keys, ["row"]), (score_rows.with_columns(matched=True), keys)):
        rows = rows.join(right, on=on, how="left", maintain_order="left")
    match_count, key_names = rows["matched"].count(), " and ".join(keys)
    if not match_count:
        raise InputError(f"No row with an outcome has the same {key_names} as a row of the scores.")
    note = f"{match_count:,} of {rows.height:,} rows were matched with the scores by {key_names}."
    if ambiguous_tables:
        note += " That holds only if no patient's rows have changed places since they were scored."
    frame = data.frame.hstack(rows.select(column.name for column in scores))
    row_header = score_table.find(SOURCE_ROW) if ambiguous_tables else None
    read_headers = filter(None, (*score_data.headers.values(), row_header))
    unread = check_unread_columns(score_table, read_headers, checked_risks=())
    return replace(
        data,
        headers={**data.headers, **{f"key {name}": h for name, h in ids.headers.items()}},
        frame=frame,
        notes=(
            *data.notes,
            *score_data.notes,
            *describe_unread_columns(score_table.name, unread),
            note,
        ),
        bad_cells=(*data.bad_cells, *score_data.bad_cells),
    )


def _normalize_keys(frame: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """Return `frame` with lower-case `keys`, and without the `cycle/` prefix that `rank` adds."""
    frame = frame.with_columns(pl.col(keys).str.to_lowercase())
    if "cycle" in keys and "embryo" in keys:
        cycle = pl.col("cycle").fill_null("")
        return frame.with_columns(cycle, pl.col("embryo").str.strip_prefix(cycle + "/"))
    return frame


def _have_same_row_numbers(
    score_rows: pl.DataFrame, outcome_keys: pl.DataFrame, keys: list[str]
) -> bool:
    mismatches = score_rows.drop_nulls(keys).join(outcome_keys, on=[*keys, "row"], how="anti")
    return mismatches.is_empty() and score_rows["row"].is_unique().all()
