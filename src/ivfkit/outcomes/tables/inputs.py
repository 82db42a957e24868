"""Reading of prediction inputs, and conversion of cells to feature values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from ivfkit.domain.columns import STANDARD, Column, name_key
from ivfkit.domain.columns.outcomes import PATIENT_COLUMNS
from ivfkit.domain.columns.risks import Risk
from ivfkit.domain.errors import InputError
from ivfkit.io.patients import INVALID_CELLS_REASON, read_patients
from ivfkit.io.tables.options import TableOptions
from ivfkit.io.tables.reader import TableSource
from ivfkit.outcomes.bulk import pause_garbage_collection
from ivfkit.outcomes.dataset import Feature, PatientRow
from ivfkit.stats.arrays import Floats

OTHER_LEVEL = "(other)"
MAX_MAGNITUDE = 1e15
_ROW_FIELDS = ("patient", "age", "donor_eggs")


@dataclass(frozen=True)
class PredictionInputs:
    """`unseen_levels` maps a row index to its category values that were absent in training."""

    values: Floats
    rows: list[PatientRow]
    notes: tuple[str, ...]
    unseen_levels: Mapping[int, list[str]]
    limits: Mapping[str, pl.Series]


def get_feature_column(feature: Feature) -> Column:
    """Return the column to read for `feature`, with the registry's synonyms, units and range."""
    standard = STANDARD.get(feature.name)
    if standard and standard.kind != "text":
        return standard
    synonyms = standard.synonyms if standard else ()
    return limit_magnitude(Column(feature.name, feature.column_kind, synonyms))


def validate_features(features: Sequence[Feature]) -> None:
    """Raise `ValueError` unless the `features` of an untrusted model are valid table columns."""
    names = {feature.name for feature in features}
    if len(names) < len(features) or names & {"row", "excluded", "patient"}:
        raise ValueError("a feature name is duplicated or reserved")
    for feature in features:
        kind = get_feature_column(feature).kind
        if not feature.name or kind == "date" or (kind == "category") != bool(feature.levels):
            raise ValueError(f'feature "{feature.name}" has an empty name or the wrong type')


def limit_magnitude(column: Column) -> Column:
    """Return a custom number `column` limited to ±`MAX_MAGNITUDE`, which prevents overflow."""
    return (
        replace(column, low=-MAX_MAGNITUDE, high=MAX_MAGNITUDE)
        if column.kind == "number"
        else column
    )


def to_feature_values(cells: pl.Series, feature: Feature) -> Floats:
    """Return `cells` as floats; NaN if missing, or an unseen level without `OTHER_LEVEL`."""
    if feature.name == "donor_eggs":
        cells = cells.fill_null(False)
    if levels := feature.levels:
        other = levels.index(OTHER_LEVEL) if OTHER_LEVEL in levels else None
        codes = cells.replace_strict(levels, range(len(levels)), default=other)
        cells = pl.select(pl.when(cells.is_not_null()).then(codes)).to_series()
    return cells.cast(pl.Float64).to_numpy(writable=True)


@pause_garbage_collection()
def read_inputs(
    table: TableSource | None,
    features: Sequence[Feature],
    optional: Sequence[str],
    patient: Mapping[str, object],
    options: TableOptions,
    checked_risks: Sequence[Risk] = (Risk.EGG_SOURCE,),
) -> PredictionInputs:
    """Return one row per input row. Only the `optional` features may lack a column."""
    columns = {name: STANDARD[name].optional() for name in _ROW_FIELDS}
    for feature in features:
        column = get_feature_column(feature)
        columns[feature.name] = column.optional() if feature.name in optional else column
    spellings = {name_key(name): name for name in columns}
    patient = {spellings.get(name_key(k), k): v for k, v in patient.items() if v is not None}
    unused = [name for name in patient if name not in columns]
    if unknown := [name for name in unused if name not in PATIENT_COLUMNS]:
        names = ", ".join(feature.name for feature in features)
        raise InputError(f"{unknown[0]} is not one of the inputs, which are {names}.")
    # Unused values are validated too, since an implausible one indicates a typing error.
    columns |= {name: PATIENT_COLUMNS[name].optional() for name in unused}
    parsed = read_patients(table, list(columns.values()), options, patient, checked_risks)
    frame = parsed.frame
    values = np.column_stack([to_feature_values(frame[f.name], f) for f in features])
    errors_by_row: dict[int, list[str]] = {}
    for cell in parsed.bad_cells:
        errors_by_row.setdefault(cell.row, []).append(str(cell))
    rows = []
    for *fields, reason in frame["row", *_ROW_FIELDS, "excluded"].iter_rows():
        if reason:
            message = " ".join(errors_by_row.get(fields[0], [])) or reason
            fields += [message, reason == INVALID_CELLS_REASON]
        rows.append(PatientRow(*fields))
    unseen_levels: dict[int, list[str]] = {}
    for feature, feature_values in zip(features, values.T, strict=True):
        cells = frame[feature.name]
        is_unseen = np.isnan(feature_values) & cells.is_not_null().to_numpy()
        for index in np.flatnonzero(is_unseen).tolist():
            unseen_levels.setdefault(index, []).append(f'{feature.name} "{cells[index]}"')
    notes = [f"The model does not use {', '.join(unused)}."] if unused else []
    return PredictionInputs(values, rows, (*parsed.notes, *notes), unseen_levels, parsed.limits)
