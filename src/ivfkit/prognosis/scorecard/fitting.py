"""One scorecard fit: screening, discretization, weighting and grade cut-offs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import fdtrc

from ivfkit.domain.errors import InputError
from ivfkit.outcomes.dataset import Dataset, Feature
from ivfkit.prognosis.scorecard import weights as weighting
from ivfkit.prognosis.scorecard.card import Bands, ScorecardIndicator, compute_scores
from ivfkit.prognosis.scorecard.discretization import (
    BinCounts,
    count_by_value,
    find_bands,
    find_grade_bands,
)
from ivfkit.prognosis.scorecard.published import PUBLISHED_SCORECARD
from ivfkit.stats.arrays import Flags, Floats, Integers

SIGNIFICANCE = 0.01
_PUBLISHED = {indicator.name: indicator for indicator in PUBLISHED_SCORECARD.indicators}


class NoIndicatorError(InputError):
    """No column passed the screening."""


@dataclass(frozen=True)
class ScorecardSettings:
    """`forced` indicators skip the screening. `paper_weights` uses importances as weights.

    `band_starts` gives the valid boundaries of indicators that were recorded in bands.
    """

    forced: tuple[str, ...] = ("bmi",)
    paper_weights: bool = False
    seed: int = 0
    band_starts: Mapping[str, Sequence[float]] = field(default_factory=dict)


@dataclass(frozen=True)
class ScreeningResult:
    """A candidate column's one-way ANOVA between the two outcomes, and whether it was kept."""

    name: str
    mean_with_outcome: float | None
    mean_without: float | None
    p_value: float | None
    kept: bool
    reason: str


@dataclass(frozen=True)
class FittedScorecard:
    """`missing_points` is each indicator's modal points, which the paper imputes for training."""

    indicators: tuple[ScorecardIndicator, ...]
    missing_points: list[int]
    importance: Floats
    grade_bands: Bands
    grades: tuple[str, ...]
    screening: tuple[ScreeningResult, ...]

    def score_dataset(self, data: Dataset) -> Floats:
        columns = [data.names.index(indicator.name) for indicator in self.indicators]
        return compute_scores(self.indicators, data.values[:, columns], self.missing_points)

    def encode_grades(self, scores: Floats) -> Integers:
        """Return the grades of `scores` as code points, which are comparable between cards."""
        return np.array(list(map(ord, self.grades)))[self.grade_bands.find_indices(scores)]


def fit_scorecard(data: Dataset, settings: ScorecardSettings) -> FittedScorecard:
    """Return the card fitted on `data`; raise `NoIndicatorError` if no column is kept."""
    screened = [
        _screen_feature(feature, column, data.outcome, settings)
        for feature, column in zip(data.features, data.values.T, strict=True)
    ]
    kept = {index: indicator for index, (_, indicator) in enumerate(screened) if indicator}
    if not kept:
        raise NoIndicatorError(
            f"No column differs between the two outcomes (P < {SIGNIFICANCE}) and splits into "
            f"bands in {len(data):,} cycles, so no card can be fitted. Add cycles, or force "
            "indicators to be kept."
        )
    values = data.values[:, list(kept)]
    points = np.column_stack([i.get_points(data.values[:, j], 0) for j, i in kept.items()])
    missing_points = [int(np.bincount(x[x > 0].astype(int)).argmax()) for x in points.T]
    points = np.where(points > 0, points, missing_points)
    raw_importance = weighting.compute_oob_importance(points, data.outcome, settings.seed)
    weights = importance = weighting.normalize_weights(raw_importance)
    if not settings.paper_weights:
        weights = weighting.compute_point_weights(raw_importance, points)
    indicators = tuple(
        replace(indicator, weight=weight)
        for indicator, weight in zip(kept.values(), _round_weights(weights), strict=True)
    )
    grading = find_grade_bands(compute_scores(indicators, values, missing_points), data.outcome)
    screening = tuple(result for result, _ in screened)
    return FittedScorecard(indicators, missing_points, importance, *grading, screening)


def compute_anova_p_value(first: Floats, second: Floats) -> float | None:
    """Return the p-value of a one-way ANOVA of two groups, or `None` if it is undefined."""
    if min(len(first), len(second)) < 2:
        return None
    dof = len(first) + len(second) - 2
    within = (first.var() * len(first) + second.var() * len(second)) / dof
    between = (first.mean() - second.mean()) ** 2 / (1 / len(first) + 1 / len(second))
    return float(fdtrc(1, dof, between / within)) if within > 0 else None


def _screen_feature(
    feature: Feature, values: Floats, outcome: Flags, settings: ScorecardSettings
) -> tuple[ScreeningResult, ScorecardIndicator | None]:
    forced, observed = feature.name in settings.forced, ~np.isnan(values)
    groups = values[observed & outcome], values[observed & ~outcome]
    positive, negative = (float(group.mean()) if len(group) else None for group in groups)
    p_value = compute_anova_p_value(*groups)
    significant = p_value is not None and p_value < SIGNIFICANCE
    starts = settings.band_starts.get(feature.name, ())
    counts = replace(count_by_value(values, outcome), band_starts=starts)
    indicator = _fit_indicator(feature, counts, significant or forced) if observed.any() else None
    if indicator is None:
        reason = "no bands found" if significant or forced else f"P ≥ {SIGNIFICANCE}"
    elif significant:
        reason = f"P < {SIGNIFICANCE}"
    else:
        # A non-monotonic indicator can have equal means and still have entropy cuts.
        reason = "forced" if forced else "entropy finds bands"
    kept = indicator is not None
    return ScreeningResult(feature.name, positive, negative, p_value, kept, reason), indicator


def _fit_indicator(feature: Feature, bins: BinCounts, required: bool) -> ScorecardIndicator | None:
    if bands := find_bands(bins):
        return ScorecardIndicator(feature.name, feature.unit, *bands, 0.0, "entropy", feature.flag)
    if required and feature.name in _PUBLISHED:
        return _PUBLISHED[feature.name]
    if required and (bands := find_bands(bins, use_mdlp=False)):
        return ScorecardIndicator(feature.name, feature.unit, *bands, 0.0, "best cut", feature.flag)
    return None


def _round_weights(weights: Floats) -> list[float]:
    """Return `weights` at the four printed decimals, still summing to 1."""
    scaled = np.round(weights * 10_000)
    scaled[scaled.argmax()] += 10_000 - scaled.sum()
    return [value / 10_000 for value in scaled.tolist()]
