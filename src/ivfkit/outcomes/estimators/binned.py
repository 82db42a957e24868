"""Families that score each feature by its bin: naive Bayes, and RIMARC with SERA."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import isotonic_regression

from ivfkit.outcomes.encoding import EncodedSample
from ivfkit.outcomes.estimators.predictors import NaiveBayesModel, RimarcModel
from ivfkit.stats.arrays import Flags, Floats, to_log_odds

PRIOR_CASES = 5
HULL_POINTS = 256
MAX_WINDOWS = 4096


@dataclass(frozen=True)
class FeatureHistogram:
    """Case and success counts per bin; `upper_edges` are inclusive."""

    upper_edges: Floats
    cases: Floats
    successes: Floats

    @property
    def rates(self) -> Floats:
        return self.successes / self.cases

    @property
    def auc(self) -> float:
        """The AUC obtained by scoring each bin with its success rate."""
        order = np.argsort(self.rates)
        successes, failures = self.successes[order], (self.cases - self.successes)[order]
        pairs = successes.sum() * failures.sum()
        return float(successes @ (np.cumsum(failures) - failures / 2) / pairs) if pairs else 0.5

    def merge(self, starts: np.typing.ArrayLike) -> FeatureHistogram:
        """Return the counts with consecutive bins merged; `starts` are the first indices."""
        first = np.asarray(starts)
        ends = np.append(first[1:], len(self.upper_edges)) - 1
        sums = (np.add.reduceat(counts, first) for counts in (self.cases, self.successes))
        return FeatureHistogram(self.upper_edges[ends], *sums)


def count_bins(values: Floats, outcome: Flags, max_bins: int | None) -> FeatureHistogram:
    """Return one bin per distinct non-NaN value, merged into at most `max_bins` quantile bins."""
    known = ~np.isnan(values)
    if not known.any():
        return FeatureHistogram(np.zeros(1), np.ones(1), np.array([outcome.mean()]))
    distinct, cases = np.unique(values[known], return_counts=True)
    success_counts = np.searchsorted(np.sort(values[known & outcome]), distinct, side="right")
    upper_edges = np.append((distinct[:-1] + distinct[1:]) / 2, distinct[-1])
    bins = FeatureHistogram(
        upper_edges, cases.astype(float), np.diff(success_counts, prepend=0).astype(float)
    )
    if max_bins is None or len(distinct) <= max_bins:
        return bins
    fraction = (np.cumsum(cases) - cases / 2) / cases.sum()
    return bins.merge(np.unique((fraction * max_bins).astype(int), return_index=True)[1])


def merge_bins_by_roc_hull(bins: FeatureHistogram) -> FeatureHistogram:
    """Return `bins` merged into the segments of the ROC convex hull, in the better direction.

    The segments equal the blocks of an isotonic regression.
    """
    hulls = (
        bins.merge(
            isotonic_regression(bins.rates, weights=bins.cases, increasing=increasing).blocks[:-1]
        )
        for increasing in (True, False)
    )
    return max(hulls, key=lambda hull: hull.auc)


def fit_naive_bayes(sample: EncodedSample) -> NaiveBayesModel:
    """Return naive Bayes on quantile bins, which fit skewed features better than a Gaussian."""
    base = sample.base_rate
    intercept = to_log_odds(np.array([base]))

    def compute_log_ratio(successes: Floats, cases: Floats) -> Floats:
        return to_log_odds((successes + PRIOR_CASES * base) / (cases + PRIOR_CASES)) - intercept

    bins = _bin_features(sample, int(np.clip(len(sample) ** (1 / 3) / 2, 3, 16)))
    is_missing = np.isnan(sample.design.values)
    return NaiveBayesModel(
        intercept,
        _pad_rows([b.upper_edges for b in bins]),
        _pad_rows([compute_log_ratio(b.successes, b.cases) for b in bins]),
        compute_log_ratio(is_missing[sample.outcome].sum(0, float), is_missing.sum(0, float)),
    )


def fit_rimarc(sample: EncodedSample) -> RimarcModel:
    """Return a model that scores bins by success rate and weights features by `2 * AUC - 1`."""
    bins = [
        counts if encoder.feature.levels else merge_bins_by_roc_hull(counts)
        for encoder, counts in zip(
            sample.design.encoders, _bin_features(sample, HULL_POINTS), strict=True
        )
    ]
    ranker = RimarcModel(
        _pad_rows([b.upper_edges for b in bins]),
        _pad_rows([b.rates for b in bins]),
        np.array([2 * b.auc - 1 for b in bins]),
        np.array([sample.base_rate]),
        np.zeros(1),
        np.zeros(1),
    )
    k = max(min(100, len(sample) // 4), len(sample) // 50)
    scores = ranker.compute_ranking_scores(sample.design.values)
    upper_edges, rates = compute_sera_windows(scores, sample.outcome, k)
    return replace(ranker, window_tops=upper_edges, window_rates=rates)


def compute_sera_windows(scores: Floats, outcome: Flags, k: int) -> tuple[Floats, Floats]:
    """Return the upper score edge and success rate of each window of `k` cases sorted by score.

    Outcomes are averaged over tied `scores`, so the result does not depend on row order.
    """
    distinct, inverse, cases = np.unique(scores, return_inverse=True, return_counts=True)
    ordered = np.repeat(distinct, cases)
    success_counts = np.append(
        0, np.cumsum(np.repeat(np.bincount(inverse, outcome) / cases, cases))
    )
    upper_edges = np.append((ordered[:-k] + ordered[k:]) / 2, ordered[-1])
    rates = (success_counts[k:] - success_counts[:-k]) / k
    indices = np.linspace(0, len(upper_edges) - 1, min(len(upper_edges), MAX_WINDOWS)).astype(int)
    return upper_edges[indices], rates[indices]


def _bin_features(sample: EncodedSample, max_bins: int) -> list[FeatureHistogram]:
    columns = zip(sample.design.encoders, sample.design.values.T, strict=True)
    return [
        count_bins(x, sample.outcome, None if c.feature.levels else max_bins) for c, x in columns
    ]


def _pad_rows(rows: list[Floats]) -> Floats:
    width = max(map(len, rows))
    return np.stack([np.pad(row, (0, width - len(row)), mode="edge") for row in rows])
