"""Entropy discretization with Fayyad and Irani's MDLP criterion, into bands and grades.

All functions work on counts in ordered bins. Cut `i` separates the bins below `i` from the rest.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import xlogy

from ivfkit.prognosis.scorecard.card import DECIMALS, MAX_POINTS, MIN_POINTS, BandBoundary, Bands
from ivfkit.stats.arrays import Flags, Floats, Integers, to_log_odds

MAX_SWEEPS = 20
MAX_CUTS = 12
MIN_BAND_SIZE = 20
MIN_GRADE_FRACTION = 0.02
GRADES_BY_COUNT = {1: "C", 2: "EA", 3: "ECA", 4: "EDBA", 5: "EDCBA"}


def find_entropy_cuts(
    cases: Floats, successes: Floats, max_cuts: int, min_size: float = 1, use_mdlp: bool = True
) -> list[int]:
    """Return up to `max_cuts` sorted cuts that leave at least `min_size` cases in each interval.

    With `use_mdlp`, a cut's gain must exceed its description length. After each new cut all cuts
    are re-optimized, because a greedy early cut can lie between two true steps.
    """
    totals = np.zeros((2, len(cases) + 1))
    totals[:, 1:] = np.cumsum([cases, successes], axis=1)
    edges = [0, len(cases)]
    while len(edges) - 2 < max_cuts:
        splits = [_find_best_cut(totals, low, high, min_size) for low, high in pairwise(edges)]
        accepted = [(gain, i) for gain, i, ok in splits if gain > 1e-9 and (ok or not use_mdlp)]
        if not accepted:
            break
        edges = sorted([*edges, max(accepted)[1]])
        for _ in range(MAX_SWEEPS):
            previous = edges.copy()
            for i in range(1, len(edges) - 1):
                edges[i] = _find_best_cut(totals, edges[i - 1], edges[i + 1], min_size)[1]
            if edges == previous:
                break
    return edges[1:-1]


def _find_best_cut(totals: Floats, low: int, high: int, min_size: float) -> tuple[float, int, bool]:
    """Return the gain in bits, the index and the MDLP verdict of the best cut in `low:high`."""
    parent = totals[:, high] - totals[:, low]
    left = totals[:, low + 1 : high] - totals[:, low, None]
    right = parent[:, None] - left
    allowed = np.minimum(left[0], right[0]) >= max(min_size, 1)
    if not allowed.any():
        return 0.0, low, False
    best = int(np.argmin(np.where(allowed, _sum_entropy(left) + _sum_entropy(right), np.inf)))
    nodes = np.column_stack([parent, left[:, best], right[:, best]])
    bits, signs = _sum_entropy(nodes), np.array([1, -1, -1])
    classes = (nodes[1] > 0).astype(int) + (nodes[1] < nodes[0])
    cost = np.log2((parent[0] - 1) * (3 ** classes[0] - 2)) - signs @ (classes * bits / nodes[0])
    gain = float(signs @ bits)
    return gain, low + 1 + best, bool(gain > cost)


def _sum_entropy(counts: Floats) -> Floats:
    """Return the class entropy in bits times the case count; `counts` is (cases, successes)."""
    cases, successes = counts
    failures = cases - successes
    nats: Floats = xlogy(cases, cases) - xlogy(successes, successes) - xlogy(failures, failures)
    return nats / math.log(2)


@dataclass(frozen=True)
class BinCounts:
    """Cases and successes in ordered bins, each spanning `minima` to `maxima`.

    A boundary snaps to one of `band_starts` if that lies in the gap between its two bins.
    """

    minima: Floats
    maxima: Floats
    cases: Floats
    successes: Floats
    band_starts: Sequence[float] = ()

    @property
    def rates(self) -> Floats:
        return self.successes / self.cases

    def merge_bins(self, cuts: list[int] | Integers) -> BinCounts:
        """Return the counts with one bin per interval between `cuts`."""
        starts = np.array([0, *cuts])
        ends = np.append(starts[1:], len(self.cases)) - 1
        cases, successes = (np.add.reduceat(c, starts) for c in (self.cases, self.successes))
        return BinCounts(self.minima[starts], self.maxima[ends], cases, successes, self.band_starts)

    @property
    def bands(self) -> Bands:
        gaps = zip(self.maxima[:-1].tolist(), self.minima[1:].tolist(), strict=True)
        boundaries = (
            next((s for s in self.band_starts if low < s <= high), round_boundary(low, high))
            for low, high in gaps
        )
        return Bands(tuple(BandBoundary(float(value)) for value in boundaries))


def count_by_value(values: Floats, outcome: Flags) -> BinCounts:
    """Return one bin per distinct value of `values`, ignoring NaN."""
    observed = ~np.isnan(values)
    rounded = np.round(values[observed], DECIMALS)
    unique, cases = np.unique(rounded, return_counts=True)
    cumulative = np.searchsorted(np.sort(rounded[outcome[observed]]), unique, side="right")
    successes = np.diff(cumulative, prepend=0)
    return BinCounts(unique, unique, cases.astype(float), successes.astype(float))


def round_boundary(low: float, high: float) -> float:
    """Return a number with the fewest decimals in the interval (`low`, `high`]."""
    for decimals in range(DECIMALS):
        for candidate in (round((low + high) / 2, decimals), round(high, decimals)):
            if low < candidate <= high:
                return candidate
    return high


def find_bands(counts: BinCounts, use_mdlp: bool = True) -> tuple[Bands, tuple[int, ...]] | None:
    """Return bands and their points, or `None` if there is no cut.

    The outcome rate is constrained to be unimodal, and bands with similar rates get equal points.
    Without `use_mdlp` the single best cut is used, whatever its gain.
    """
    max_cuts = MAX_CUTS if use_mdlp else 1
    cuts = find_entropy_cuts(counts.cases, counts.successes, max_cuts, MIN_BAND_SIZE, use_mdlp)
    if not cuts:
        return None
    bins = _merge_to_unimodal(counts.merge_bins(cuts))
    points = _assign_points(bins)
    steps = np.flatnonzero(np.diff(points)) + 1
    if not len(steps):
        return None
    return bins.merge_bins(steps).bands, tuple(points[[0, *steps]].tolist())


def _merge_to_unimodal(bins: BinCounts) -> BinCounts:
    """Return `bins` merged to the maximum-likelihood unimodal sequence of rates."""

    def fit_unimodal(peak: int) -> Floats:
        sides = ((slice(peak), True), (slice(peak, None), False))
        return np.concatenate([_fit_isotonic(bins, *side) for side in sides])

    def compute_log_likelihood(rates: Floats) -> float:
        log_odds = to_log_odds(rates, 1e-9)
        return float(bins.successes @ log_odds - bins.cases @ np.logaddexp(0, log_odds))

    best = max(map(fit_unimodal, range(len(bins.cases) + 1)), key=compute_log_likelihood)
    return bins.merge_bins(np.flatnonzero(np.diff(best)) + 1)


def _fit_isotonic(bins: BinCounts, span: slice, increasing: bool) -> Floats:
    rates, cases = bins.rates[span], bins.cases[span]
    if not len(rates):
        return rates
    return np.asarray(isotonic_regression(rates, weights=cases, increasing=increasing).x)


def _assign_points(bins: BinCounts) -> Integers:
    """Return each bin's points: up to four levels by rate, from 1 (lowest) to 4 (highest)."""
    order = np.argsort(bins.rates)
    rates = bins.rates[order]
    by_rate = BinCounts(rates, rates, bins.cases[order], bins.successes[order])
    max_cuts = MAX_POINTS - MIN_POINTS
    cuts = find_entropy_cuts(by_rate.cases, by_rate.successes, max_cuts, use_mdlp=len(order) > 2)
    points = list(range(MIN_POINTS, MAX_POINTS + 1))
    if len(cuts) == 1:
        points = [MIN_POINTS, MAX_POINTS]
    elif len(cuts) == 2:
        worst, middle, best = to_log_odds(by_rate.merge_bins(cuts).rates)
        points = [MIN_POINTS, 2 if middle - worst < best - middle else 3, MAX_POINTS]
    return np.array(points)[np.searchsorted(cuts, np.argsort(order), side="right")]


def find_grade_bands(scores: Floats, outcome: Flags) -> tuple[Bands, tuple[str, ...]]:
    """Return up to five bands of `scores` with increasing outcome rates, and their grades."""
    counts = count_by_value(scores, outcome)
    bins = counts.merge_bins(np.flatnonzero(np.diff(_fit_isotonic(counts, slice(None), True))) + 1)
    min_size = max(MIN_BAND_SIZE, MIN_GRADE_FRACTION * len(scores))
    cuts = find_entropy_cuts(bins.cases, bins.successes, len(GRADES_BY_COUNT) - 1, min_size, False)
    return bins.merge_bins(cuts).bands, tuple(GRADES_BY_COUNT[len(cuts) + 1])
