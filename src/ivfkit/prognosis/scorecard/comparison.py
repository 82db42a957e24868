"""The differences between two scorecards: boundaries, weights and patients' grades."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ivfkit.outcomes.dataset import Dataset
from ivfkit.prognosis.scorecard.card import Scorecard, ScorecardIndicator


@dataclass(frozen=True)
class IndicatorChange:
    """An indicator that is absent from one card has no bands and weight 0 there."""

    name: str
    old_bands: tuple[str, ...]
    new_bands: tuple[str, ...]
    old_weight: float
    new_weight: float


@dataclass(frozen=True, slots=True)
class GradeChange:
    """A row with a missing indicator can have a range of grades, such as `B to D`."""

    row: int
    patient: str | None
    old: str
    new: str


@dataclass(frozen=True)
class ScorecardChanges:
    old_cycles: int
    indicators: tuple[IndicatorChange, ...]
    old_grades: tuple[str, ...]
    new_grades: tuple[str, ...]
    moved: tuple[GradeChange, ...]


def compare_cards(
    old: Scorecard,
    new: Scorecard,
    old_cycles: int,
    data: Dataset,
    rows: Sequence[tuple[int, str | None]],
) -> ScorecardChanges:
    """Return the changes from `old` to `new`; `rows` has the row numbers and ids of `data`."""
    before, after = ({i.name: i for i in card.indicators} for card in (old, new))
    indicators = tuple(
        IndicatorChange(
            name,
            old_bands=_format_bands(before.get(name)),
            new_bands=_format_bands(after.get(name)),
            old_weight=before[name].weight if name in before else 0.0,
            new_weight=after[name].weight if name in after else 0.0,
        )
        for name in after | before
    )
    graded = zip(rows, _grade_rows(old, data), _grade_rows(new, data), strict=True)
    changed = tuple(GradeChange(*row, a, b) for row, a, b in graded if a != b)
    old_grades, new_grades = _format_cut_offs(old), _format_cut_offs(new)
    return ScorecardChanges(old_cycles, indicators, old_grades, new_grades, changed)


def _format_bands(indicator: ScorecardIndicator | None) -> tuple[str, ...]:
    pairs = zip(indicator.labels, indicator.points, strict=True) if indicator else ()
    return tuple(f"{label}: {points}" for label, points in pairs)


def _format_cut_offs(card: Scorecard) -> tuple[str, ...]:
    pairs = zip(card.grades, card.grade_bands.labels, strict=True)
    return tuple(f"{grade}: {label}" for grade, label in pairs)[::-1]


def _grade_rows(card: Scorecard, data: Dataset) -> list[str]:
    columns = dict(zip(data.names, data.values.T, strict=True))
    values = np.column_stack([columns.get(n, np.full(len(data), np.nan)) for n in card.names])
    bounds = (card.grade_bands.find_indices(s).tolist() for s in card.compute_score_range(values))
    return [
        card.grades[low] if low == high else f"{card.grades[high]} to {card.grades[low]}"
        for low, high in zip(*bounds, strict=True)
    ]
