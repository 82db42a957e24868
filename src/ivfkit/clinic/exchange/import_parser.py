"""Parsing a table's rows into patient, cycle, transfer and embryo records."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from ivfkit.clinic import fields
from ivfkit.clinic.errors import TooLarge
from ivfkit.clinic.exchange.import_columns import ALL_FIELDS, EMBRYO_FIELDS, read_fields
from ivfkit.clinic.fields import MAX_NAME_LENGTH, Fate, normalize_key
from ivfkit.domain.columns import Column
from ivfkit.domain.columns.embryo import FATE_SOURCES
from ivfkit.domain.identifiers import ROUNDED_ID_ERROR, find_rounded_identifiers
from ivfkit.io.tables.reader import BadCell, BadCellsError, SourceTable

MAX_ROWS = 2_000_000
UNDATED = "Undated"
"""The cycle label of embryo rows in a table with neither a date nor a cycle column."""

Record = dict[str, Any]
"""The fields that are not blank, with the file's `row` and the keys `p`, `c`, `t` and `e`."""


@dataclass
class ParsedImport:
    name: str
    headers: Mapping[str, str]
    rows: int
    ignored: tuple[str, ...]
    notes: list[str]
    problems: list[BadCell] = field(default_factory=list)
    patients: list[Record] = field(default_factory=list)
    cycles: list[Record] = field(default_factory=list)
    transfers: list[Record] = field(default_factory=list)
    embryos: list[Record] = field(default_factory=list)

    @property
    def is_undated(self) -> bool:
        return self.headers.keys().isdisjoint({"cycle", "date"})

    @property
    def is_result_table(self) -> bool:
        """Whether the table only gives genetic results or fates of embryos that it names."""
        names = self.headers.keys() - {*fields.PATIENT, "cycle", "date", "embryo"}
        return bool(names) and names <= {*fields.GENETIC, "fate", *(c.name for c in FATE_SOURCES)}

    def add_error(self, record: Mapping[str, Any], name: str, problem: str) -> None:
        value = record.get(name)
        text = None if value is None else f"{value:g}" if isinstance(value, float) else str(value)
        self.problems.append(BadCell(record["row"], self.headers.get(name, name), text, problem))

    def raise_errors(self) -> None:
        if self.problems:
            raise BadCellsError(
                self.name, sorted(self.problems, key=lambda c: c.row), can_skip=False
            )


def parse_import(table: SourceTable, scale: Sequence[str]) -> ParsedImport:
    """Return the records in `table`. `scale` holds the lab's own grade labels."""
    if len(table.rows) > MAX_ROWS:
        raise TooLarge(f"{table.name} has more than {MAX_ROWS:,} rows. Import it in parts.")
    data, unread = read_fields(table, scale)
    parsed = ParsedImport(table.name, data.headers, len(data.rows), unread, [*data.notes])
    col, rows = pl.col, data.frame
    rows = rows.with_columns(p=_normalize_keys(rows["patient"]), e=_normalize_keys(rows["embryo"]))
    if parsed.is_undated:
        rows = rows.with_columns(cycle=pl.when(col("e").is_not_null()).then(pl.lit(UNDATED)))
    label = pl.when(col("date").is_not_null()).then(col("cycle").min().over("p", "date"))
    rows = rows.with_columns(named=pl.coalesce("cycle", label, col("date").cast(pl.String)))
    # A cycle's transfer is often repeated on the rows of embryos that were not part of it.
    linked = col("e").is_not_null() & pl.coalesce(
        col("fate") == Fate.TRANSFERRED, col("transfer_date").is_not_null()
    )
    results = pl.any_horizontal(col(fields.RESULTS).is_not_null())
    count = col("embryos_transferred")
    success = pl.any_horizontal(col(fields.RESULTS).cast(pl.Int32) > 0)
    has_transfer = pl.coalesce(count > 0, col("transfer_date").is_not_null() | results)
    rows = rows.with_columns(
        c=_normalize_keys(rows["named"]),
        t=pl.when(has_transfer | success | (linked & (count == 0))).then(
            col("transfer_date").cast(pl.String).fill_null("")
        ),
        linked=linked,
    )
    _validate_rows(parsed, rows)
    parsed.patients = _group_records(parsed, rows, ["p"], fields.PATIENT)
    parsed.cycles = _group_records(parsed, rows, ["p", "c"], fields.CYCLE)
    parsed.transfers = _group_records(parsed, rows, ["p", "c", "t"], fields.TRANSFER)
    rows = rows.with_columns(
        t=pl.when("linked").then("t"),
        fate=pl.when("linked").then(pl.lit(Fate.TRANSFERRED.value)).otherwise("fate"),
    )
    parsed.embryos = _group_records(
        parsed, rows, ["p", "c", "e"], {**EMBRYO_FIELDS, "t": ALL_FIELDS["transfer_date"]}
    )
    parsed.raise_errors()
    if undated := sum(not record["t"] for record in parsed.transfers):
        parsed.notes.append(f"{undated:,} transfers have no transfer_date, and are taken as fresh.")
    return parsed


def _normalize_keys(labels: pl.Series) -> pl.Series:
    distinct = labels.drop_nulls().unique()
    return labels.replace(distinct, pl.Series(map(normalize_key, distinct), dtype=pl.String))


def _validate_rows(parsed: ParsedImport, rows: pl.DataFrame) -> None:
    def has_any_value(names: Sequence[str]) -> pl.Expr:
        return pl.any_horizontal(pl.col(names).is_not_null())

    def add_errors(where: pl.Expr, name: str, problem: str) -> None:
        for record in rows.filter(where).select("row", name).iter_rows(named=True):
            parsed.add_error(record, name, problem)

    is_separator = ~pl.col("patient").str.contains(r"[\p{L}\p{N}]")
    add_errors(
        is_separator, "patient", "has no letter or digit, so it names no patient. Delete the row."
    )
    lacks_cycle = pl.col("c").is_null() & has_any_value(
        [n for n in ALL_FIELDS if n not in fields.PATIENT]
    )
    add_errors(
        lacks_cycle, "date", "is blank, so the row has no cycle. Give a date or a cycle column."
    )
    lacks_label = pl.col("e").is_null() & has_any_value(list(EMBRYO_FIELDS))
    add_errors(
        lacks_label, "embryo", "is blank, though the row describes an embryo. Give its label."
    )
    rounded = find_rounded_identifiers(rows["patient"].unique())
    add_errors(pl.col("patient").is_in(rounded), "patient", ROUNDED_ID_ERROR)
    for name in (
        n for n, c in ALL_FIELDS.items() if c.kind in ("text", "label") and rows[n].count()
    ):
        text = pl.col(name).str
        add_errors(
            text.len_chars() > MAX_NAME_LENGTH,
            name,
            f"is over {MAX_NAME_LENGTH} characters. Shorten it.",
        )
        add_errors(
            text.contains(r"[\p{Cc}&&[^\r\n\t]]"), name, "holds a control character. Retype it."
        )


def _group_records(
    parsed: ParsedImport, rows: pl.DataFrame, keys: list[str], columns: Mapping[str, Column]
) -> list[Record]:
    """Return one record for each value of `keys`. Its rows' non-blank values must agree."""
    rows = rows.drop_nulls(keys)
    names = [name for name in columns if rows[name].null_count() < rows.height]
    rows = rows.select("row", *keys, *names)
    if rows.select(keys).is_duplicated().any():
        for name in names:
            if name in ("patient", "cycle", "embryo"):  # they have one key, however written
                continue
            value = pl.col(name)
            if rows[name].dtype == pl.String:
                value = value.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"\s", "")
            filled = rows.select("row", *keys, name).drop_nulls(name)
            filled = filled.with_columns(first=pl.col("row").first().over(keys))
            for record in filled.filter(value != value.first().over(keys)).iter_rows(named=True):
                problem = (
                    f"differs from row {record['first']}, which is the same record. Correct one."
                )
                parsed.add_error(record, name, problem)
        rows = rows.group_by(keys, maintain_order=True).agg(pl.all().drop_nulls().first())
    names = rows.columns
    return [
        {n: v for n, v in zip(names, row, strict=True) if v is not None} for row in rows.iter_rows()
    ]
