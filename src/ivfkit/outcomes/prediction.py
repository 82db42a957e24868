"""Predictions with confidence intervals and feature effects, one per input row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, repeat
from typing import NamedTuple

import numpy as np

from ivfkit.domain.columns.outcomes import is_cycle_ending_count, is_transfer_count_header
from ivfkit.domain.estimate import Estimate
from ivfkit.domain.options import DataFrame
from ivfkit.outcomes.bulk import ChunkedJsonList, pause_garbage_collection
from ivfkit.outcomes.dataset import AgeRange, BoundedCautions, BoundedText, Dataset, PatientRow
from ivfkit.outcomes.encoding import FeatureEncoder
from ivfkit.outcomes.model import OutcomeModel
from ivfkit.reports.document import Document
from ivfkit.stats.arrays import Flags, Floats, find_unique_rows, to_probability

# In standard deviations from the typical value; covers about 95% of a feature's values.
MISSING_VALUE_SD_RANGE = 2
_CHUNK_ROWS = 4096


@dataclass(frozen=True)
class ExplainedPredictions:
    """`effects[row, feature]` is the probability minus that at the feature's typical value."""

    probability: Floats
    low: Floats
    high: Floats
    effects: Floats


def explain_predictions(model: OutcomeModel, values: Floats) -> ExplainedPredictions:
    """Return predictions for `values`; a NaN widens the interval to cover its plausible values."""
    parts = np.array_split(values, len(values) // _CHUNK_ROWS + 1)
    return ExplainedPredictions(
        *map(np.concatenate, zip(*(_explain_chunk(model, p) for p in parts), strict=True))
    )


def _explain_chunk(model: OutcomeModel, values: Floats) -> tuple[Floats, ...]:
    log_odds = model.predict_log_odds(values)
    below, above = np.square(model.compute_margins(values))
    for column, encoder in enumerate(model.encoders):
        is_missing = np.isnan(values[:, column])
        shifts = _compute_shifts(
            model, values, log_odds, is_missing, column, _get_plausible_values(encoder)
        )
        below[is_missing] += np.minimum(shifts.min(0), 0) ** 2
        above[is_missing] += np.maximum(shifts.max(0), 0) ** 2
    low, high = log_odds - np.sqrt(below), log_odds + np.sqrt(above)
    effects = compute_effects(model, values, log_odds)
    return *map(to_probability, (log_odds, low, high)), effects


def compute_effects(model: OutcomeModel, values: Floats, log_odds: Floats) -> Floats:
    """Return `ExplainedPredictions.effects` for `values`, whose predictions are `log_odds`."""
    effects = np.zeros(values.shape)
    for column, encoder in enumerate(model.encoders):
        is_atypical = values[:, column] != encoder.typical
        (shift,) = _compute_shifts(
            model, values, log_odds, is_atypical, column, np.array([encoder.typical])
        )
        selected = log_odds[is_atypical]
        effects[is_atypical, column] = to_probability(selected) - to_probability(selected + shift)
    return effects


def _compute_shifts(
    model: OutcomeModel,
    values: Floats,
    log_odds: Floats,
    rows: Flags,
    column: int,
    candidates: Floats,
) -> Floats:
    """Return the change in log-odds `[candidate, row]` with `column` set to each candidate."""
    if additive := model.extract_additive_model(column):
        return additive.predict_log_odds(candidates[:, None])[:, None] - additive.predict_log_odds(
            values[rows, column, None]
        )
    changed = np.tile(values[rows], (len(candidates), 1))
    changed[:, column] = np.repeat(candidates, rows.sum())
    return model.predict_log_odds(changed).reshape(len(candidates), -1) - log_odds[rows]


def _get_plausible_values(encoder: FeatureEncoder) -> Floats:
    if encoder.feature.levels:
        return np.arange(len(encoder.feature.levels), dtype=float)
    offsets = np.linspace(-MISSING_VALUE_SD_RANGE, MISSING_VALUE_SD_RANGE, 5)
    return np.unique(encoder.clip(encoder.typical + encoder.scale * offsets))


MAX_EFFECTS = 5
MIN_EFFECT = 0.001
TRANSFER_COUNT_NOTE = (
    "Poorer embryos are transferred in pairs, so this model cannot say what a second embryo would "
    "do. The model of one embryo or two (transfer) can."
)


@dataclass(frozen=True)
class ModelScope:
    """A model's outcome and training population; `dead_ends` lists its structural zeros."""

    outcome: BoundedText
    ages: AgeRange | None
    ranges: Mapping[str, tuple[float, float]]
    has_donors: bool
    cautions: BoundedCautions = ()
    dead_ends: tuple[str, ...] = ()


def find_structural_zeros(data: Dataset) -> tuple[str, ...]:
    """Return the egg or embryo counts for which 0 occurs in `data` and always implies failure.

    A smooth model would extrapolate a positive probability at 0, so these are predicted by rule.
    """
    return tuple(
        name
        for name, column in zip(data.names, data.values.T, strict=True)
        if is_cycle_ending_count(name)
        and (column == 0).any()
        and not data.outcome[column == 0].any()
    )


@dataclass(frozen=True, slots=True)
class FeatureEffect:
    """`change` is the probability minus that with this feature at `typical`; it is not causal."""

    name: str
    value: float | str | None
    typical: float | str | None
    change: float


@dataclass(frozen=True, slots=True)
class Prediction:
    """`status` is `predicted`, or else `not_applicable` or `unreadable` with a `reason`."""

    row: int
    patient: str | None
    status: str
    reason: str | None
    outcome: str
    probability: Estimate | None = None
    moved_by: tuple[FeatureEffect, ...] = ()
    missing: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @staticmethod
    def list_to_document(results: Sequence[Prediction]) -> Document:
        from ivfkit.outcomes.reports.predictions import build_predictions_document

        return build_predictions_document(results)

    @staticmethod
    def list_to_frame(results: Sequence[Prediction]) -> DataFrame:
        from ivfkit.outcomes.reports.predictions import build_predictions_frame

        return build_predictions_frame(results)


class _SharedResult(NamedTuple):
    """The part of a `Prediction` that rows with equal feature values share."""

    probability: Estimate
    moved_by: tuple[FeatureEffect, ...]
    missing: tuple[str, ...]
    notes: tuple[str, ...]
    refusal: str | None


@pause_garbage_collection()
def predict_rows(
    model: OutcomeModel,
    scope: ModelScope,
    values: Floats,
    rows: Sequence[PatientRow],
    notes: tuple[str, ...] = (),
    unseen_levels: Mapping[int, list[str]] | None = None,
) -> list[Prediction]:
    """Return a prediction for each of `rows`; `values` is indexed `[row, feature]`."""
    distinct, indices = find_unique_rows(_impute_donor_ages(model, values))
    results = _compute_shared_results(model, scope, distinct)
    names = [encoder.feature.name for encoder in model.encoders]
    if any(map(is_transfer_count_header, names)):
        notes += (TRANSFER_COUNT_NOTE,)
    structural_zeros = {
        index: name
        for name, column in zip(names, values.T, strict=True)
        if name in scope.dead_ends
        for index in np.flatnonzero(column == 0).tolist()
        # In a donor-egg cycle, the recipient has no oocytes retrieved.
        if not (name == "oocytes" and rows[index].donor_eggs)
    }
    predictions, shared_notes = ChunkedJsonList[Prediction](), scope.cautions + notes
    for index, (row, result_index) in enumerate(zip(rows, indices.tolist(), strict=True)):
        result, identifiers = results[result_index], (row.number, row.patient)
        if reason := row.excluded or _get_scope_error(scope, row) or result.refusal:
            predictions.append(Prediction(*identifiers, row.status, reason, scope.outcome))
            continue
        if index in structural_zeros:
            note = f"{structural_zeros[index]} is 0, and no such cycle had the outcome."
            zero, notes = Estimate(0.0, 0.0, 0.0), (note, *shared_notes)
            predictions.append(
                Prediction(*identifiers, "predicted", None, scope.outcome, zero, (), (), notes)
            )
            continue
        row_notes = shared_notes + result.notes
        if unseen_levels and index in unseen_levels:
            levels = ", ".join(unseen_levels[index])
            row_notes += (f"Never seen in training, so taken as missing: {levels}.",)
        details = (result.probability, result.moved_by, result.missing, row_notes)
        predictions.append(Prediction(*identifiers, "predicted", None, scope.outcome, *details))
    return predictions


def _get_scope_error(scope: ModelScope, row: PatientRow) -> str | None:
    if row.donor_eggs and not scope.has_donors:
        return "The model was not fitted on cycles with donor eggs."
    return row.get_age_error(scope.ages)


def _impute_donor_ages(model: OutcomeModel, values: Floats) -> Floats:
    """Return `values` with the typical `donor_age` for own-egg rows, as in training."""
    names = [encoder.feature.name for encoder in model.encoders]
    if not {"donor_eggs", "donor_age"} <= set(names):
        return values
    values, column = values.copy(), names.index("donor_age")
    values[values[:, names.index("donor_eggs")] == 0, column] = model.encoders[column].typical
    return values


def _compute_shared_results(
    model: OutcomeModel, scope: ModelScope, values: Floats
) -> list[_SharedResult]:
    explained = explain_predictions(model, values)
    features = [encoder.feature for encoder in model.encoders]
    missing: dict[int, tuple[str, ...]] = {}
    for index, column in np.argwhere(np.isnan(values)).tolist():
        missing[index] = (*missing.get(index, ()), features[column].name)
    notes, refusals = _check_feature_ranges(model, scope, values)
    refusals |= {i: "Every input is blank." for i in missing if len(missing[i]) == len(features)}
    arrays = (explained.probability, explained.low, explained.high)
    estimates = map(Estimate, *(array.tolist() for array in arrays), strict=True)
    effects = select_largest_effects(model.encoders, values, explained.effects)
    return [
        _SharedResult(estimate, effects[i], missing.get(i, ()), notes.get(i, ()), refusals.get(i))
        for i, estimate in enumerate(estimates)
    ]


def select_largest_effects(
    encoders: Sequence[FeatureEncoder], values: Floats, changes: Floats
) -> list[tuple[FeatureEffect, ...]]:
    """Return up to `MAX_EFFECTS` effects per row, by descending magnitude of `changes`."""
    order = np.argsort(-np.abs(changes), axis=1, kind="stable")[:, :MAX_EFFECTS]
    is_large = np.abs(np.take_along_axis(changes, order, 1)) >= MIN_EFFECT
    rows, columns = np.nonzero(is_large)[0], order[is_large]
    effects = np.empty(len(rows), object)
    for column, encoder in enumerate(encoders):
        feature, selected = encoder.feature, np.flatnonzero(columns == column)
        distinct, indices = np.unique(values[rows[selected], column], return_inverse=True)
        levels = np.array(list(map(feature.decode_value, distinct.tolist())), object)
        decoded = levels[indices].tolist()
        typical = feature.decode_value(encoder.typical)
        column_changes = changes[rows[selected], column].tolist()
        created = map(FeatureEffect, repeat(feature.name), decoded, repeat(typical), column_changes)
        effects[selected] = np.fromiter(created, object, len(selected))
    iterator = iter(effects.tolist())
    return [tuple(islice(iterator, count)) for count in is_large.sum(axis=1).tolist()]


def _check_feature_ranges(
    model: OutcomeModel, scope: ModelScope, values: Floats
) -> tuple[dict[int, tuple[str, ...]], dict[int, str]]:
    notes: dict[int, tuple[str, ...]] = {}
    refusals: dict[int, str] = {}
    for encoder, column in zip(model.encoders, values.T, strict=True):
        name = encoder.feature.name
        if name == "age" or name not in scope.ranges:
            continue
        low, high = scope.ranges[name]
        for index in np.flatnonzero((column < low) | (column > high)).tolist():
            # Clipping to the fitted range would treat 0 as the smallest positive count.
            if column[index] == 0 and is_cycle_ending_count(name):
                refusals[index] = f"{name} is 0, and the model was fitted on cycles that had some."
            note = f"{name} {column[index]:g} is outside the fitted {low:g}-{high:g}"
            notes[index] = (*notes.get(index, ()), f"{note}, and counts as the nearer end.")
    return notes, refusals
