"""Reading cycles with outcomes, to fit or recalibrate a live-birth or transfer model."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from ivfkit.domain.columns import STANDARD
from ivfkit.domain.columns.patient import BABIES, EMBRYOS_TRANSFERRED, LIVE_BIRTH, YEAR
from ivfkit.domain.errors import InputError
from ivfkit.io.hfea import count_exclusions
from ivfkit.io.patients import PatientRows, exclude_bad_rows, read_patients
from ivfkit.io.tables.options import TableOptions
from ivfkit.io.tables.reader import BadCell, TableSource
from ivfkit.prognosis.inputs import add_grade_features
from ivfkit.prognosis.live_birth import model as live_birth
from ivfkit.prognosis.patients import get_input_columns
from ivfkit.prognosis.transfer import model as transfer


@dataclass(frozen=True)
class CycleTableOptions:
    """The headers of the outcome, embryo count and patient columns, and the reader options."""

    outcome: str | None = None
    transferred: str | None = None
    patient: str | None = None
    table: TableOptions = field(default_factory=TableOptions)


@dataclass(frozen=True)
class CycleDataset:
    cycles: pl.DataFrame
    source: str
    exclusions: dict[str, int]
    notes: tuple[str, ...]


def read_cycles(
    tables: Sequence[TableSource],
    task: str,
    options: CycleTableOptions,
    *,
    require_embryo_count: bool = True,
) -> CycleDataset:
    """Return the usable cycles of all `tables` for `task`, always with a `live_birth` column."""
    if not tables:
        raise InputError("Give at least one table of cycles.")
    is_transfer = task == transfer.TASK
    sources = [_read_table(table, is_transfer, options, require_embryo_count) for table in tables]
    rows = pl.concat([source.frame for source in sources], how="vertical_relaxed")
    unit = "transfers" if is_transfer else "cycles"
    is_register = all(source.is_register for source in sources)
    return CycleDataset(
        rows.filter(pl.col("excluded").is_null()),
        f"UK fresh {unit} in the HFEA register" if is_register else f"Local fresh {unit}",
        count_exclusions(rows),
        tuple(dict.fromkeys(note for source in sources for note in source.notes)),
    )


def _read_table(
    table: TableSource, is_transfer: bool, options: CycleTableOptions, require_embryo_count: bool
) -> PatientRows:
    inputs = transfer.MODEL_INPUTS if is_transfer else (*live_birth.MODEL_INPUTS, "donor_eggs")
    transferred, skip = EMBRYOS_TRANSFERRED.at(options.transferred), options.table.skip_bad_rows
    expected = [
        *get_input_columns(inputs),
        (BABIES if is_transfer else LIVE_BIRTH).at(options.outcome),
        transferred if require_embryo_count else transferred.optional(),
        STANDARD["patient"].optional().at(options.patient),
        YEAR.optional(),
    ]
    rows = read_patients(table, expected, options.table)
    if is_transfer:
        rows = add_grade_features(rows, strict=True, skip_bad_rows=skip)
        rows = replace(rows, frame=rows.frame.with_columns(live_birth=pl.col("babies") > 0))
    contradictions = _find_contradictions(rows.included, is_transfer)
    rows = exclude_bad_rows(rows, contradictions, skip or rows.is_register)
    count = pl.col("embryos_transferred")
    has_counts = require_embryo_count or rows.frame["embryos_transferred"].count() > 0
    conditions = {
        "age unknown": pl.col("age").is_null(),
        "number of embryos transferred unknown": count.is_null() & has_counts,
        "no embryo transferred": (count == 0) & is_transfer,
        "more than two embryos transferred": (count > 2) & is_transfer,
        "outcome not known": pl.col("live_birth").is_null(),
    }
    reasons = (pl.when(condition).then(pl.lit(text)) for text, condition in conditions.items())
    # Without a transfer there is no fresh birth, so a blank outcome there is not pending.
    frame = rows.frame.with_columns(pl.col("live_birth").fill_null(pl.when(count == 0).then(False)))
    return replace(rows, frame=frame.with_columns(pl.coalesce("excluded", *reasons)))


def _find_contradictions(cycles: pl.DataFrame, is_transfer: bool) -> list[BadCell]:
    count, has_birth = pl.col("embryos_transferred"), pl.col("live_birth")
    impossible = "cannot give a birth. Count only births from the fresh transfer."
    checks = {"embryos_transferred": (has_birth & (count == 0), impossible)}
    if is_transfer:
        too_few = "is fewer than were transferred. Count transferred plus stored."
        checks["embryos_available"] = (pl.col("embryos_available") < count, too_few)
    else:
        checks["oocytes"] = (has_birth & live_birth.HAS_NO_OOCYTES, impossible)
    return [
        BadCell(row, column, f"{value:g}", reason)
        for column, (condition, reason) in checks.items()
        for row, value in cycles.filter(condition)["row", column].iter_rows()
    ]
