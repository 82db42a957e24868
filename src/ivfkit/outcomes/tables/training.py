"""Reading of a clinic's table or the HFEA register as training data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from ivfkit.domain.columns import OUTCOME, STANDARD, Column, name_key
from ivfkit.domain.columns.risks import Risk
from ivfkit.domain.errors import InputError
from ivfkit.io import hfea
from ivfkit.io.patients import INVALID_CELLS_REASON, check_unread_patient_columns
from ivfkit.io.tables.options import TableOptions
from ivfkit.io.tables.reader import BadCell, SourceTable, TableData, TableSource
from ivfkit.io.unread_columns import describe_unread_columns
from ivfkit.model_selection.splitters import check_patient_counts
from ivfkit.outcomes.dataset import (
    AgeRange,
    Dataset,
    DatasetSummary,
    ExcludedColumn,
    Feature,
    compute_age_range,
)
from ivfkit.outcomes.leakage import find_value_leak
from ivfkit.outcomes.tables.columns import (
    FeatureOptions,
    build_feature,
    create_no_features_error,
    create_no_outcome_error,
    raise_if_requested,
    resolve_header,
    resolve_headers,
    select_candidate_columns,
)
from ivfkit.outcomes.tables.inputs import to_feature_values
from ivfkit.outcomes.tables.register import (
    REGISTER_NOTES,
    expand_register_age_range,
    translate_register,
)
from ivfkit.stats.arrays import Floats
from ivfkit.stats.clusters import encode_clusters

MAX_CELLS = 50_000_000
# A larger fraction of out-of-range values indicates a wrong unit or column.
MAX_CLEANED_FRACTION = 0.1


@dataclass(frozen=True)
class TrainingTable:
    """`ages` is set even if age is not a feature. `rows` has each row's number and patient."""

    data: Dataset
    summary: DatasetSummary
    ages: Floats | None
    age_range: AgeRange | None
    dates: Floats | None
    rows: pl.DataFrame
    headers: Mapping[str, str]
    has_donors: bool
    is_register: bool


def read_training_table(
    source: TableSource,
    outcome: str | None,
    options: FeatureOptions,
    table_options: TableOptions,
    *,
    patient: str | None = None,
    date: str | None = None,
    clean_ranges: bool = False,
) -> TrainingTable:
    """Return the `outcome` column and every feature that does not leak it.

    With `clean_ranges`, an out-of-range number is reported and set to missing instead of raising.
    """
    table = table_options.open_table(source, [OUTCOME.at(outcome)])
    excluded: dict[str, int] = {}
    excluded_columns: list[ExcludedColumn] = []
    if is_register := hfea.is_register(table.headers):
        table, outcome, options, excluded, excluded_columns = translate_register(
            table, outcome, patient, options
        )
    if outcome is None and table.find(OUTCOME) is None:
        raise create_no_outcome_error(table)
    roles = [OUTCOME.at(outcome), STANDARD["patient"].optional().at(patient)]
    if date is not None:
        roles.append(resolve_date_column(table, date))
    role_headers = table.require(roles)
    candidates, rejected = select_candidate_columns(table, role_headers.values(), options)
    if len(table.rows) * len(candidates) > MAX_CELLS:
        raise InputError(f"{table.name} is past the limit of {MAX_CELLS:,} cells to learn from.")
    columns = list(candidates)
    ignored = resolve_headers(table, options.ignore)
    for column in (STANDARD["age"], STANDARD["donor_eggs"]):
        if column not in columns and table.find(column) not in ignored:
            columns.append(column.optional())
    lenient = [replace(c, low=None, high=None) if clean_ranges else c for c in columns]
    parsed = table.read([*roles, *lenient], skip_bad_rows=table_options.skip_bad_rows)
    frame, cleaned = _mask_out_of_range(parsed, columns) if clean_ranges else (parsed.frame, [])
    excluded[INVALID_CELLS_REASON] = parsed.skipped
    excluded["outcome unknown"] = frame["outcome"].null_count()
    frame = frame.with_columns(row=parsed.rows).drop_nulls("outcome")
    success, patients = frame["outcome"].to_numpy(), encode_clusters(frame["patient"])
    check_patient_counts(success, patients, table.name)

    features, values, dropped = _build_features(table, frame, candidates, parsed, options)
    excluded_columns += [*rejected, *dropped]
    if not features:
        raise create_no_features_error(table, excluded_columns)
    listed = {*parsed.headers.values(), *ignored, *(column.column for column in excluded_columns)}
    unread = check_unread_patient_columns(table, listed, [Risk.EGG_SOURCE], frame)
    notes = REGISTER_NOTES if is_register else _get_patient_notes(frame, role_headers)
    data = Dataset(tuple(features), np.column_stack(values), success, patients)
    ages = frame["age"].to_numpy() if "age" in frame and frame["age"].count() else None
    missing_counts = zip(data.names, np.isnan(data.values).sum(0).tolist(), strict=True)
    summary = DatasetSummary(
        outcome=role_headers["outcome"],
        cycles=len(data),
        patients=int(patients.max()) + 1,
        successes=int(success.sum()),
        excluded_rows={reason: count for reason, count in excluded.items() if count},
        left_out=tuple(excluded_columns),
        blanks={name: count for name, count in missing_counts if count},
        bad_cells=tuple(map(str, (*parsed.bad_cells, *cleaned))),
        notes=(*parsed.notes, *notes, *describe_unread_columns(table.name, unread)),
        unread_columns=unread,
    )
    dates = None if date is None else frame["date"].to_physical().cast(pl.Float64).to_numpy()
    has_donors = "donor_eggs" in frame and bool(frame["donor_eggs"].any())
    rows, age_range = frame["row", "patient"], None if ages is None else compute_age_range(ages)
    age_range = expand_register_age_range(age_range) if age_range and is_register else age_range
    return TrainingTable(
        data, summary, ages, age_range, dates, rows, parsed.headers, has_donors, is_register
    )


def resolve_date_column(table: SourceTable, name: str) -> Column:
    """Return the column `name` as a date, or as a number such as the year."""
    is_register_year = name_key(name) == "yearoftreatment" and "year" in table.headers
    header = resolve_header(table, "year" if is_register_year else name)
    kind = table.infer_column(header).kind
    return Column("date", "number" if kind == "number" else "date").at(header).filled()


def _mask_out_of_range(
    parsed: TableData, columns: Sequence[Column]
) -> tuple[pl.DataFrame, list[BadCell]]:
    frame, cells = parsed.frame, []
    for column in columns:
        if column.low is None or column.high is None or column.name not in parsed.headers:
            continue
        values, header = frame[column.name], parsed.headers[column.name]
        is_invalid = ~values.is_between(column.low, column.high).fill_null(True)
        description = f"outside {column.low:g}-{column.high:g} {column.unit}".strip()
        if is_invalid.sum() > MAX_CLEANED_FRACTION * values.count():
            raise InputError(
                f"{header}: {is_invalid.sum():,} of {values.count():,} values are {description}. "
                "Check its unit, and whether a code such as 999 stands for unknown."
            )
        problem = f"is {description}, and was taken as blank."
        invalid = zip(parsed.rows.filter(is_invalid), values.filter(is_invalid), strict=True)
        cells += [BadCell(row, header, f"{value:g}", problem) for row, value in invalid]
        frame = frame.with_columns(pl.when(~is_invalid).then(values).alias(column.name))
    return frame, sorted(cells, key=lambda cell: cell.row)


def _build_features(
    table: SourceTable,
    frame: pl.DataFrame,
    candidates: Sequence[Column],
    parsed: TableData,
    options: FeatureOptions,
) -> tuple[list[Feature], list[Floats], list[ExcludedColumn]]:
    allowed = resolve_headers(table, options.allow_leak)
    outcome, is_requested = frame["outcome"].to_numpy(), bool(options.inputs)
    features, columns, excluded_columns = [], [], []
    # Sorted by name, so that results do not depend on column order.
    order = {name: index for index, name in enumerate(STANDARD)}
    for column in sorted(
        candidates, key=lambda c: (order.get(c.name, len(order)), name_key(c.name))
    ):
        header, cells = parsed.headers[column.name], frame[column.name]
        if column.name == "donor_age" and "donor_eggs" in frame:
            cells = _impute_donor_ages(cells, frame["donor_eggs"].fill_null(False))
        feature = build_feature(column, cells, is_requested)
        if isinstance(feature, str):
            excluded_columns.append(ExcludedColumn(header, feature))
            continue
        values = to_feature_values(cells, feature)
        if header not in allowed and (reason := find_value_leak(feature, values, outcome)):
            leak = ExcludedColumn(header, reason, leaks=True)
            excluded_columns.append(raise_if_requested(is_requested, leak))
        else:
            features.append(feature)
            columns.append(values)
    return features, columns, excluded_columns


def _impute_donor_ages(ages: pl.Series, is_donor: pl.Series) -> pl.Series:
    """Return `ages` with the median donor age on own-egg rows, where it is not missing data."""
    typical = ages.filter(is_donor).quantile(0.5, "nearest")
    return pl.select(pl.when(is_donor).then(ages).otherwise(typical)).to_series()


def _get_patient_notes(frame: pl.DataFrame, headers: Mapping[str, str]) -> list[str]:
    if "patient" not in headers:
        return [
            "No column names the patient, so each row counts as a different one. If some have "
            "several cycles the results are optimistic: name the patient column."
        ]
    count = frame["patient"].null_count()
    return [f"{count:,} rows name no patient; each counts as a different one."] if count else []
