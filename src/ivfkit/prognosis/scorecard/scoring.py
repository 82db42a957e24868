"""Patients' scores, with each indicator's band, points and weight."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from ivfkit.domain.errors import InputError
from ivfkit.domain.estimate import Estimate
from ivfkit.domain.options import DataFrame
from ivfkit.outcomes.bulk import ChunkedJsonList, pause_garbage_collection
from ivfkit.outcomes.tables.inputs import PredictionInputs, get_feature_column
from ivfkit.prognosis.results import deduplicate_rows
from ivfkit.prognosis.scorecard.card import DECIMALS, MAX_POINTS, Scorecard, ScorecardIndicator
from ivfkit.reports.document import Document
from ivfkit.stats.arrays import Floats, Integers

DONOR_NOTE = "With donor eggs the card's outcome rates do not apply: the donor's age counts."


@dataclass(frozen=True, slots=True)
class IndicatorScore:
    """`category` runs from A (normal, 4 points) to D. A missing indicator has only its weight."""

    name: str
    value: float | None
    unit: str | None
    band: str | None
    category: str | None
    points: int | None
    weight: float
    limit: str | None = None
    """`<`, `<=`, `>` or `>=` if `value` is an assay limit. One that spans bands has no points."""


@dataclass(frozen=True, slots=True)
class PatientScore:
    """If an indicator has no points, `score` is `None` and bounded by `score_low` and `score_high`.

    `grade` is then set only if both bounds have the same grade. `outcome_rate` is the rate of
    `outcome` for that grade in `population`, not this patient's probability.
    """

    row: int
    patient: str | None
    status: str
    reason: str | None = None
    score: float | None = None
    grade: str | None = None
    score_low: float | None = None
    score_high: float | None = None
    possible_grades: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    indicators: tuple[IndicatorScore, ...] = ()
    outcome_rate: Estimate | None = None
    outcome: str | None = None
    population: str | None = None
    notes: tuple[str, ...] = ()

    @staticmethod
    def list_to_document(results: Sequence[PatientScore]) -> Document:
        from ivfkit.prognosis.scorecard.report import build_scorecard_document

        return build_scorecard_document(results)

    @staticmethod
    def list_to_frame(results: Sequence[PatientScore]) -> DataFrame:
        from ivfkit.prognosis.scorecard.report import build_scorecard_frame

        return build_scorecard_frame(results)


@pause_garbage_collection()
def score_patients(card: Scorecard, inputs: PredictionInputs) -> list[PatientScore]:
    """Return a `PatientScore` for each row of `inputs`, which has the features of `card`."""
    is_blank = np.isnan(inputs.values).all(axis=1)
    if is_blank.all():
        raise InputError(f"None of the card's indicators was found: {', '.join(card.names)}.")
    notes = card.cautions + inputs.notes
    details, bounds, is_partial = [], np.zeros((2, len(is_blank))), np.zeros_like(is_blank)
    for indicator, feature, values in zip(
        card.indicators, card.features, inputs.values.T, strict=True
    ):
        is_count = get_feature_column(feature).kind == "count"
        signs = inputs.limits.get(indicator.name)
        bands = _find_band_ranges(indicator, values, signs, is_count)
        results, points = _score_indicator(indicator, values, bands, signs)
        details.append(results)
        bounds += indicator.weight * points
        is_partial |= np.isnan(values) | (bands[0] != bands[1])
    bounds = bounds.round(DECIMALS)
    columns = [
        c.tolist() for c in (is_blank, is_partial, *bounds, *card.grade_bands.find_indices(bounds))
    ]
    scores = ChunkedJsonList[PatientScore]()
    for row, indicators, blank, partial, low, high, worst, best in zip(
        inputs.rows, zip(*details, strict=True), *columns, strict=True
    ):
        if row.excluded or blank:
            reason = row.excluded or "Every indicator is blank."
            scores.append(PatientScore(row.number, row.patient, row.status, reason))
            continue
        is_unmodelled_donor = row.donor_eggs and "donor_eggs" not in card.names
        caveat = DONOR_NOTE if is_unmodelled_donor else row.get_age_error(card.ages)
        scores.append(
            PatientScore(
                row.number,
                row.patient,
                "incomplete" if partial else "scored",
                score=None if partial else low,
                grade=card.grades[worst] if worst == best else None,
                score_low=low,
                score_high=high,
                possible_grades=card.grades[worst : best + 1][::-1],
                missing=tuple(i.name for i in indicators if not i.points) if partial else (),
                indicators=indicators,
                outcome_rate=card.rates[worst] if worst == best and not caveat else None,
                outcome=card.outcome,
                population=card.population,
                notes=(*notes, caveat) if caveat else notes,
            )
        )
    return scores


def _find_band_ranges(
    indicator: ScorecardIndicator, values: Floats, signs: pl.Series | None, is_count: bool
) -> Integers:
    """Return the first and last band that each value can be in, with shape (2, rows)."""
    low = high = values
    if signs is not None:
        sign, step = signs.fill_null("").to_numpy(), 1 if is_count else 10 ** (1 - DECIMALS)
        # Only concentrations and counts have limits, and neither is negative.
        low = np.where((sign == "<") | (sign == "<="), 0, values + step * (sign == ">"))
        high = np.where((sign == ">") | (sign == ">="), 1e15, values - step * (sign == "<"))
    first, last = indicator.bands.find_indices(low), indicator.bands.find_indices(high)
    return np.where(np.isnan(values), [[0], [len(indicator.bands) - 1]], np.sort([first, last], 0))


def _score_indicator(
    indicator: ScorecardIndicator, values: Floats, bands: Integers, signs: pl.Series | None
) -> tuple[list[IndicatorScore], Floats]:
    """Return each row's `IndicatorScore`, and its minimum and maximum points, shape (2, rows)."""
    cells = pl.DataFrame({"value": values, "first": bands[0], "last": bands[1]}, nan_to_null=True)
    unique, inverse = deduplicate_rows(cells.with_columns(limit=signs))
    name, unit, weight, labels = indicator.name, indicator.unit, indicator.weight, indicator.labels
    scores, ranges = [], []
    for value, first, last, limit in unique.iter_rows():
        points = indicator.points[first : last + 1]
        ranges.append((min(points), max(points)))
        if value is None or first != last:
            scores.append(IndicatorScore(name, value, unit, None, None, None, weight, limit))
        else:
            band = labels[first], "ABCD"[MAX_POINTS - points[0]], points[0]
            scores.append(IndicatorScore(name, value, unit, *band, weight, limit))
    return [scores[index] for index in inverse.tolist()], np.array(ranges, float)[inverse].T
