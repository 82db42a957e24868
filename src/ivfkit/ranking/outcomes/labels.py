"""Outcome labels of embryos, grouped by transfer."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from ivfkit.domain.columns import OUTCOME, Column
from ivfkit.domain.columns.embryo import EMBRYO_COLUMNS
from ivfkit.domain.columns.outcomes import (
    MAX_TRANSFER_SIZE,
    OUTCOME_COUNT,
    TRANSFER_ID,
    TRANSFER_SIZE,
)
from ivfkit.domain.errors import InputError
from ivfkit.io.tables.reader import BadCell, BadCellsError, SourceTable
from ivfkit.outcomes.tables.columns import create_no_outcome_error
from ivfkit.ranking.outcomes.regression import TransferLabels
from ivfkit.ranking.outcomes.targets import OutcomeTarget


@dataclass(frozen=True)
class LabelledEmbryos:
    """`frame` holds the embryos with a known outcome; `transfers` refers to its row indices."""

    frame: pl.DataFrame
    transfers: TransferLabels
    excluded: dict[str, int]
    notes: tuple[str, ...]


def find_target(
    table: SourceTable, outcome: str | None, target: str | None, transfer: str | None
) -> tuple[OutcomeTarget, list[Column]]:
    """Return the target and its label columns, which are none if the labels can be derived."""
    inferred = OutcomeTarget.from_header(outcome or "")
    if outcome is None and target is None and not table.find(OUTCOME):
        raise create_no_outcome_error(table)
    selected = OutcomeTarget.from_name(target) if target else inferred or OutcomeTarget.IMPLANTATION
    roles = [
        TRANSFER_ID.optional().at(transfer),
        TRANSFER_SIZE.optional(),
    ] * selected.needs_transfer
    header = table.find(OUTCOME_COUNT.at(outcome))
    is_pgt = header is not None and header == table.find(EMBRYO_COLUMNS["pgt"])
    is_derivable = not selected.needs_transfer and (outcome is None or selected is inferred)
    if is_pgt or (header is None and is_derivable):
        return selected, roles
    return selected, [OUTCOME_COUNT.at(outcome), *roles]


def read_outcome_labels(
    frame: pl.DataFrame, target: OutcomeTarget, table_name: str, headers: dict[str, str]
) -> LabelledEmbryos:
    """Return the embryos labelled for `target`, excluding untransferred ones if it needs one."""
    labels = pl.col("outcome") if "outcome" in frame else _derive_labels(frame, target, table_name)
    frame = frame.drop_nulls("row").with_columns(outcome=labels.cast(pl.Float64))
    header, excluded = headers.get("outcome", "outcome"), {}
    if target.needs_transfer:
        is_untransferred = _is_untransferred(frame, headers)
        untransferred, frame = frame.filter(is_untransferred), frame.filter(~is_untransferred)
        reason = "is a success for an embryo that was not transferred. Check the row."
        _raise_for_rows(untransferred.filter(pl.col("outcome") > 0), table_name, header, reason)
        excluded["not transferred"] = untransferred.height
        frame, notes = _group_transfers(frame, table_name, header, headers)
    else:
        reason = "is not yes or no (1 or 0)."
        _raise_for_rows(frame.filter(pl.col("outcome") > 1), table_name, header, reason)
        frame, notes = frame.with_columns(group="row", min_count="outcome", max_count="outcome"), []
    excluded["outcome unknown"] = frame["min_count"].null_count()
    frame = frame.drop_nulls("min_count").sort("patient", "embryo", "row", nulls_last=True)
    if frame.is_empty():
        raise InputError(f"{table_name} has no embryo whose {target} outcome is known.")
    patient_index = pl.coalesce("patient", "\0" + pl.col("group").cast(pl.String)).rank("dense") - 1
    indexed = frame.with_columns(patient_index=patient_index).with_row_index("_index")
    per_transfer = indexed.group_by("group", maintain_order=True).agg(
        pl.col("_index").cast(pl.Int64),
        pl.col("min_count", "max_count", "patient_index").first().cast(pl.Int64),
    )
    positions = range(int(per_transfer["_index"].list.len().to_numpy().max()))
    embryos = np.column_stack(
        [per_transfer["_index"].list.get(n, null_on_oob=True).fill_null(-1) for n in positions]
    )
    transfers = TransferLabels(
        embryos,
        *(per_transfer[part].to_numpy() for part in ("min_count", "max_count", "patient_index")),
    )
    return LabelledEmbryos(
        frame, transfers, {reason: n for reason, n in excluded.items() if n}, tuple(notes)
    )


def _derive_labels(frame: pl.DataFrame, target: OutcomeTarget, table_name: str) -> pl.Expr:
    """Return labels from PGT or development; null without evidence of formation or arrest."""
    if target is OutcomeTarget.EUPLOID:
        return pl.when(pl.col("pgt") != "no_result").then(
            (pl.col("pgt") == "euploid").cast(pl.Float64)
        )
    formed = (pl.col("development") > 0) | pl.any_horizontal(
        pl.col("tB", "tEB", "tHB").is_not_null()
    )
    is_discarded = pl.col("fate").is_in(["non_viable", "discarded"])
    is_arrested = is_discarded | ((pl.col("development") <= 0) & (pl.col("day") >= 6))
    if target is OutcomeTarget.USABLE:
        is_unusable = (
            (is_discarded & pl.col("pgt").is_null()) | (pl.col("icm") == 0) | (pl.col("te") == 0)
        )
        formed, is_arrested = formed & ~is_unusable.fill_null(False), is_arrested | is_unusable
    result = pl.when(formed).then(1.0).when(is_arrested).then(0.0)
    if not frame.select((result == 0).any()).item():
        raise InputError(
            f"{table_name} shows no embryo that arrested. Name a binary column with {{parameter}}.",
            parameter="outcome",
        )
    return result


def _is_untransferred(frame: pl.DataFrame, headers: dict[str, str]) -> pl.Expr:
    """Return the mask of untransferred embryos; frozen ones count unless one has a success."""
    is_stored = pl.col("fate") == "available"
    has_thawed = frame.select((is_stored & (pl.col("outcome") > 0)).any()).item()
    conditions = [
        pl.col("used") == 0,
        pl.col("fate").is_in(["discarded", "non_viable"]),
        is_stored & (not has_thawed) & pl.col("used").ne_missing(1),
        pl.col("embryos_transferred") == 0,
        pl.col("transfer").is_null() & ("transfer" in headers) & pl.col("fate").ne_missing("used"),
    ]
    return pl.any_horizontal(condition.fill_null(False) for condition in conditions)


def _group_transfers(
    frame: pl.DataFrame, table_name: str, header: str, headers: dict[str, str]
) -> tuple[pl.DataFrame, list[str]]:
    """Return `frame` grouped by transfer id, or by cycle for multiple transfers, and notes."""
    outcome, stated_size = pl.col("outcome"), pl.col("embryos_transferred")
    is_id = ~pl.col("transfer").str.to_lowercase().is_in(["yes", "y", "true"])
    row_key = "\0" + pl.col("row").cast(pl.String)
    transfer_key = pl.coalesce(
        pl.when(is_id).then("transfer"), pl.when(stated_size > 1).then(pl.lit("")), row_key
    )
    frame = frame.with_columns(group=pl.col("row").min().over("patient", "cycle", transfer_key))
    size = pl.len().over("group")
    reason = (
        f"is in a transfer whose rows number more than {MAX_TRANSFER_SIZE}, or not as stated. Give "
        "each transfer an id in a column named transfer, and each of its embryos a row."
    )
    has_invalid_size = (size > MAX_TRANSFER_SIZE) | (size != stated_size)
    _raise_for_rows(frame.filter(has_invalid_size), table_name, header, reason)
    multiple = frame.filter(size > 1)
    has_conflict = outcome.drop_nulls().n_unique().over("group") > 1
    has_counts = bool((multiple["outcome"] > 1).any())
    if multiple.filter(has_conflict).height and has_counts:
        reason = "differs within one transfer. Write the transfer's count on each of its rows."
        _raise_for_rows(multiple.filter(has_conflict), table_name, header, reason)
    min_count: pl.Expr
    max_count: pl.Expr
    if multiple.filter(has_conflict).height:
        known = outcome.is_not_null().all().over("group")
        min_count = max_count = pl.when(known).then(outcome.sum().over("group"))
        interpretation = "each embryo's own result, and summed for each transfer"
    else:
        # Monozygotic twins can give more sacs than embryos.
        min_count = pl.min_horizontal(outcome.max().over("group"), size)
        min_count = pl.when(outcome.count().over("group") > 0).then(min_count)
        max_count = min_count if has_counts else min_count * size
        interpretation = (
            "the count for the transfer" if has_counts else "yes or no for the transfer as a whole"
        )
    note = f"Where embryos went together, {header} was read as {interpretation}."
    notes = [note] if multiple.height else []
    if not {"transfer", "embryos_transferred"} & set(headers):
        notes.append("No column names the transfer, so each result counts as a single transfer's.")
    return frame.with_columns(min_count=min_count, max_count=max_count), notes


def _raise_for_rows(rows: pl.DataFrame, table_name: str, header: str, reason: str) -> None:
    if rows.height:
        cells = rows.sort("row")["row", "outcome"].iter_rows()
        bad_cells = [
            BadCell(row, header, None if value is None else f"{value:g}", reason)
            for row, value in cells
        ]
        raise BadCellsError(table_name, bad_cells, can_skip=False)
