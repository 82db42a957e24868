"""Reading a laboratory's table of cycles, with each cycle's counts taken once."""

from dataclasses import dataclass, replace

import polars as pl

from ivfkit.domain.columns import STANDARD, laboratory
from ivfkit.domain.columns.patient import CYCLE
from ivfkit.domain.columns.risks import Risk
from ivfkit.domain.errors import InputError
from ivfkit.evidence.kpi.analysis import find_inconsistent_counts
from ivfkit.io.tables.options import TableOptions, TableSource
from ivfkit.io.tables.reader import BadCell, BadCellsError, SourceTable, TableData
from ivfkit.io.unread_columns import check_unread_columns, describe_unread_columns

COUNT_COLUMNS = (*laboratory.LAB_COUNTS, laboratory.TRANSFERRED, laboratory.SACS)
_COLUMNS = (
    *(STANDARD[name] for name in ("patient", "age", "stage")),
    *(laboratory.BORN, CYCLE, replace(laboratory.DATE, last_resorts=("transfer date",))),
    *(laboratory.OPERATOR, laboratory.ICSI, *laboratory.OUTSIDE_REFERENCE[:-1]),
    replace(laboratory.OUTSIDE_REFERENCE[-1], last_resorts=("pgt", "pgt-a")),
    *(*COUNT_COLUMNS, STANDARD["embryo"]),
)
_WARMING, _BIOPSY = ("warmed", "survived"), ("biopsied", "biopsies_with_dna")
_CULTURE = tuple(c.name for c in laboratory.LAB_COUNTS if c.name not in (*_WARMING, *_BIOPSY))


@dataclass(frozen=True)
class LaboratoryTable:
    name: str
    rows: pl.DataFrame
    notes: tuple[str, ...]
    bad_cells: tuple[BadCell, ...]


def read_laboratory_table(source: TableSource, options: TableOptions) -> LaboratoryTable:
    """Return the rows of `source` in the form that `compute_kpis` takes."""
    table = options.open_table(source)
    data = table.read([c.optional() for c in _COLUMNS], skip_bad_rows=options.skip_bad_rows)
    if "embryo" in data.headers:
        raise InputError(
            f"{table.name} has a row for each embryo, so its cycles would be counted several "
            "times. Give a table with a row for each cycle."
        )
    violations = sorted(find_inconsistent_counts(data.frame))
    bad_cells = [
        BadCell(data.rows[index], data.headers[name], f"{data.frame[name][index]:g}", message)
        for index, name, message in violations
    ]
    if bad_cells and not options.skip_bad_rows:
        raise BadCellsError(table.name, bad_cells)
    data = _infer_zero_sacs(table, data)
    rows = data.frame
    # Donor cycles are outside the reference population, so an unread egg source changes the rates.
    unread = check_unread_columns(
        table, data.headers.values(), [Risk.EGG_SOURCE], rows.with_columns(row=data.rows)
    )
    notes = [*data.notes, *describe_unread_columns(table.name, unread)]
    rows = rows.filter(~pl.int_range(pl.len()).is_in([index for index, _, _ in violations]))
    date, born = (pl.col(name).dt.strftime("%Y%m%d").cast(pl.Int64) for name in ("date", "born"))
    rows = rows.with_columns(age=pl.coalesce("age", (date - born) // 10_000))
    rows, duplicate_count = _deduplicate_cycle_counts(rows)
    if duplicate_count:
        notes.append(f"{duplicate_count:,} of the rows repeat a cycle's counts, which count once.")
    return LaboratoryTable(table.name, rows, tuple(notes), (*data.bad_cells, *bad_cells))


def _infer_zero_sacs(table: SourceTable, data: TableData) -> TableData:
    """Return `data` with 0 for each blank `sacs` whose pregnancy result is negative.

    A result other than yes or no, such as "biochemical", leaves `sacs` unknown.
    """
    # Without any count of sacs, only the failed transfers would be counted.
    if not data.frame["sacs"].count():
        return data
    try:
        results = table.read([laboratory.PREGNANCY], skip_bad_rows=True)
    except InputError:  # absent or unparsable; in the latter case it is reported as unread
        return data
    is_negative = data.rows.is_in(results.rows.filter(~results.frame["pregnancy"]).implode())
    frame = data.frame.with_columns(sacs=pl.coalesce("sacs", pl.when(is_negative).then(0.0)))
    return replace(data, frame=frame, headers={**data.headers, **results.headers})


def _deduplicate_cycle_counts(rows: pl.DataFrame) -> tuple[pl.DataFrame, int]:
    """Return `rows` with counts repeated within a cycle set to null, and the number of such rows.

    A cycle with several transfers has a row for each, and each row may repeat the cycle's counts.
    """
    col = pl.col
    # With a cycle number, `date` may be the transfer's. A value such as "fresh" is not a number.
    date = pl.when(~col("cycle").str.contains(r"\d").fill_null(False)).then("date")
    has_key = col("patient").is_not_null() & (
        col("cycle").is_not_null() | col("date").is_not_null()
    )
    cycle = (col("patient"), col("cycle"), date)
    # Equal counts are not duplicates if the oocytes were split between methods or operators.
    has_transfer = (col("embryos_transferred").fill_null(0) > 0) | col("sacs").is_not_null()
    method = col("icsi").fill_null(col("icsi").drop_nulls().first().over(*cycle))
    split = (method, pl.when(~has_transfer.any().over(*cycle)).then("operator"))
    keys: dict[tuple[str, ...], tuple[pl.Expr, ...]]
    keys = dict.fromkeys((_CULTURE, _BIOPSY), (*cycle, *split))
    # If warming counts differ within any cycle, the table records them per row.
    warmings_differ = pl.any_horizontal(col(_WARMING).n_unique().over(*cycle) > 1)
    if not rows.select((has_key & warmings_differ).any()).item():
        keys[_WARMING] = (col("patient"), col("cycle"), col("date"))
    duplicates = {
        names: has_key
        & pl.any_horizontal(col(names).is_not_null())
        & ~pl.struct(*key, *names).is_first_distinct()
        for names, key in keys.items()
    }
    if _WARMING in duplicates:
        # A row with no other count exists only to record its own warming.
        duplicates[_WARMING] &= has_transfer | pl.any_horizontal(
            col(_CULTURE + _BIOPSY).is_not_null()
        )
    deduplicated = rows.with_columns(
        *(pl.when(~mask).then(name) for names, mask in duplicates.items() for name in names),
        pgt_cycle=col("pgt_cycle") | (col("biopsied") > 0),
    )
    return deduplicated, rows.select(pl.any_horizontal(duplicates.values()).sum()).item()
