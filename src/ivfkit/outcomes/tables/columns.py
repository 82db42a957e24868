"""Selection of a table's columns as features, with a reason for each exclusion."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import polars as pl

from ivfkit.domain.columns import STANDARD, Column, name_key
from ivfkit.domain.columns.outcomes import (
    CycleStep,
    infer_cycle_step,
    is_metadata_header,
    is_outcome_header,
    is_transfer_count_header,
)
from ivfkit.domain.errors import InputError
from ivfkit.io.tables.reader import SourceTable
from ivfkit.outcomes.dataset import ExcludedColumn, Feature
from ivfkit.outcomes.tables.inputs import OTHER_LEVEL, limit_magnitude

MAX_LEVELS = 30
MIN_LEVEL_COUNT = 5
MAX_FEATURES = 300
POST_OUTCOME_REASON = "its name says that it is known only afterwards"
# Names of the columns that the readers add to a frame.
RESERVED_NAMES = frozenset({"row", "excluded", "outcome", "date"})


@dataclass(frozen=True)
class FeatureOptions:
    """Column selection options. If `inputs` is not empty, only those columns are used."""

    inputs: Sequence[str] = ()
    ignore: Sequence[str] = ()
    allow_leak: Sequence[str] = ()
    known_at: CycleStep | None = None
    numbers_only: bool = False


def resolve_headers(table: SourceTable, names: Sequence[str]) -> set[str]:
    """Return the headers for `names`; a name is split at commas unless it is a header itself."""
    return {resolve_header(table, name) for name in split_column_names(names, table.headers)}


def split_column_names(names: Sequence[str], headers: Collection[str] = ()) -> list[str]:
    lists = ([name] if name in headers else name.split(",") for name in names)
    return [part.strip() for parts in lists for part in parts if part.strip()]


def resolve_header(table: SourceTable, name: str) -> str:
    """Return the header of `table` that matches `name`, directly or through the registry."""
    return table.require([Column(name, header=name)])[name]


def select_candidate_columns(
    table: SourceTable, role_headers: Collection[str], options: FeatureOptions
) -> tuple[list[Column], list[ExcludedColumn]]:
    """Return the columns that qualify by name and type, and those excluded; skip `role_headers`."""
    inputs, ignored, allowed = (
        resolve_headers(table, names)
        for names in (options.inputs, options.ignore, options.allow_leak)
    )
    if conflicts := inputs & set(role_headers):
        raise InputError(
            f'"{min(conflicts)}" is the outcome, patient or date, so it is not an input.'
        )
    headers = [h for h in table.headers if h not in role_headers and (h in inputs or not inputs)]
    if len(set(headers) - ignored) > MAX_FEATURES:
        raise InputError(
            f"{table.name} has {len(headers):,} columns, and the limit is {MAX_FEATURES}. "
            "Choose among them with {parameter}.",
            parameter="inputs",
        )
    columns, excluded_columns = [], []
    for header in headers:
        result = (
            ExcludedColumn(header, "ignored on request")
            if header in ignored
            else _classify_column(table, header, options, header in inputs, header in allowed)
        )
        if isinstance(result, Column):
            columns.append(result)
        else:
            excluded_columns.append(raise_if_requested(header in inputs, result))
    return columns, excluded_columns


def raise_if_requested(is_requested: bool, column: ExcludedColumn) -> ExcludedColumn:
    """Return the excluded `column`, or raise `InputError` if the user requested it by name."""
    if is_requested and column.leaks:
        raise InputError(
            f'"{column.column}" leaks the outcome: {column.reason}. Leave it out or, if it really '
            f'is known beforehand, pass {{parameter}} "{column.column}".',
            parameter="allow_leak",
        )
    if is_requested:
        raise InputError(f'"{column.column}" cannot be an input: {column.reason}.')
    return column


def _classify_column(
    table: SourceTable, header: str, options: FeatureOptions, is_requested: bool, is_allowed: bool
) -> Column | ExcludedColumn:
    standard = table.find_standard_column(header)
    if standard is None and is_outcome_header(header) and not is_allowed:
        return ExcludedColumn(header, POST_OUTCOME_REASON, leaks=True)
    if standard and standard.name in ("patient", "embryo"):
        return ExcludedColumn(header, "an identifier")
    if (
        standard is None
        and not is_requested
        and (is_metadata_header(header) or not name_key(header))
    ):
        return ExcludedColumn(header, "an identifier, a date or a note")
    if standard is None and (header in RESERVED_NAMES or header in STANDARD):
        return ExcludedColumn(header, "its name is in use for something else")
    step = infer_cycle_step(standard.name if standard else header)
    if options.known_at is not None and step > options.known_at:
        return ExcludedColumn(header, f"not known until {step}")
    column = standard or limit_magnitude(table.infer_column(header))
    if column.kind == "date":
        return ExcludedColumn(header, "a date")
    if column.kind == "text":
        column = replace(column, kind="category")
    if options.numbers_only and column.kind == "category":
        return ExcludedColumn(header, "not a number")
    if options.numbers_only and column.name == "donor_age":
        return ExcludedColumn(header, "only some patients have one")
    if options.numbers_only and not is_requested and is_transfer_count_header(header):
        return ExcludedColumn(header, "the clinic's choice, and no part of her condition")
    return column


def build_feature(column: Column, cells: pl.Series, is_requested: bool) -> Feature | str:
    """Return the feature for the `cells` of `column`, or the reason why they are unusable."""
    known = cells.drop_nulls()
    if column.name == "donor_eggs":
        known = cells.fill_null(False)
    if known.is_empty():
        return "blank throughout"
    if known.n_unique() == 1 and len(known) == len(cells):
        return "the same in every row"
    if column.kind == "category":
        counts = known.alias("level").value_counts().sort("count", "level", descending=True)
        common = counts.filter(pl.col("count") >= MIN_LEVEL_COUNT).head(MAX_LEVELS)
        if 2 * common["count"].sum() < len(known):
            return "an identifier or free text"
        levels = {*common["level"], *([OTHER_LEVEL] if len(common) < len(counts) else [])}
        return Feature(column.name, levels=tuple(sorted(levels)))
    is_custom = column.name not in STANDARD
    if column.kind == "flag" or (is_custom and known.is_in([0.0, 1.0]).all()):
        return Feature(column.name, flag=True)
    if is_custom and not is_requested and _is_row_counter(known):
        return "it numbers the rows"
    return Feature(column.name, column.unit or None)


def _is_row_counter(values: pl.Series) -> bool:
    return bool((values == values.round()).all() and (values.diff().drop_nulls() > 0).all())


def create_no_outcome_error(table: SourceTable) -> InputError:
    message = f"Name the column to predict with {{parameter}}: {', '.join(table.headers)}."
    return InputError(message, parameter="outcome")


def create_no_features_error(
    table: SourceTable, excluded_columns: Sequence[ExcludedColumn]
) -> InputError:
    reasons = "".join(f"\n  {column.column}: {column.reason}" for column in excluded_columns)
    return InputError(f"{table.name} has no column that can be an input.{reasons}")
