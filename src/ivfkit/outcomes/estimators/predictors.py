"""Fitted models as NumPy arrays, with their inference code. Scores are uncalibrated log-odds.

The same code scores a model before and after saving. skops would import scikit-learn for every
prediction and tie files to its version. skl2onnx would put a graph in the model file, and could not
read the arrays that existing files hold.

`SHAPES` names each array's axes for validation: `f` is features, `c` is encoded columns, `1` has
length one, and any other letter must have the same length in all arrays. Field names are keys in
model files.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray

from ivfkit.domain.errors import InputError
from ivfkit.outcomes.encoding import DesignMatrix
from ivfkit.stats.arrays import Floats, Integers, to_log_odds

MAX_LEAVES = 64


@dataclass(frozen=True)
class TreeEnsemble:
    """A sum of trees, with leaves indexed from left to right.

    A node sends values up to `threshold` to the leaves in [`first`, `middle`), and greater values
    to those in [`middle`, `last`).
    """

    SHAPES: ClassVar = {
        "intercept": "1",
        "leaves": "tl",
        **dict.fromkeys(("tree", "column", "threshold", "first", "middle", "last"), "n"),
    }
    intercept: Floats
    leaves: Floats
    tree: Integers
    column: Integers
    threshold: Floats
    first: Integers
    middle: Integers
    last: Integers

    @cached_property
    def _leaf_masks(self) -> list[tuple[int, Floats, NDArray[np.uint64]]]:
        """Per column: its thresholds and, per interval, each tree's bit mask of reachable leaves.

        Node-by-node traversal is slow in NumPy. With masks, a row needs one lookup per column for
        all trees, and its leaf is the lowest set bit.
        """
        one = np.uint64(1)
        left = (one << self.middle.astype(np.uint64)) - (one << self.first.astype(np.uint64))
        tables = []
        for column in np.unique(self.column):
            is_column = self.column == column
            thresholds, bin_indices = np.unique(self.threshold[is_column], return_inverse=True)
            unreachable = np.zeros((len(thresholds) + 1, len(self.leaves)), np.uint64)
            np.bitwise_or.at(unreachable, (bin_indices + 1, self.tree[is_column]), left[is_column])
            tables.append((int(column), thresholds, ~np.bitwise_or.accumulate(unreachable)))
        return tables

    def find_leaves(self, design: DesignMatrix) -> Integers:
        """Return leaf indices, indexed `[row, tree]`."""
        reachable = np.full((len(design), len(self.leaves)), ~np.uint64(0))
        for column, thresholds, table in self._leaf_masks:
            reachable &= table.take(np.searchsorted(thresholds, design.matrix[:, column]), axis=0)
        return np.bitwise_count(~reachable & (reachable - np.uint64(1))).astype(np.int64)

    def sum_leaves(self, design: DesignMatrix) -> Floats:
        starts = np.arange(len(self.leaves)) * self.leaves.shape[1]
        total: Floats = self.intercept + self.leaves.take(self.find_leaves(design) + starts).sum(1)
        return total

    def score(self, design: DesignMatrix) -> Floats:
        return self.sum_leaves(design)


@dataclass(frozen=True)
class ProbabilityTreeEnsemble(TreeEnsemble):
    """A tree ensemble whose sum is a probability."""

    def score(self, design: DesignMatrix) -> Floats:
        return to_log_odds(self.sum_leaves(design))


CHUNK_ROWS = 2048


class Predictor(Protocol):
    SHAPES: ClassVar[dict[str, str]]

    def score(self, design: DesignMatrix) -> Floats: ...


def compute_scores(predictors: list[Predictor], design: DesignMatrix) -> Floats:
    """Return scores indexed `[predictor, row]`, computed in chunks of `CHUNK_ROWS`."""
    scores = np.empty((len(predictors), len(design)))
    for start in range(0, len(design), CHUNK_ROWS):
        rows = slice(start, start + CHUNK_ROWS)
        chunk = design.select_rows(rows)
        with np.errstate(all="ignore"):
            scores[:, rows] = [predictor.score(chunk) for predictor in predictors]
    if not (np.abs(scores) < 1e100).all():
        raise InputError("The model gives no number for these values, so its file is damaged.")
    return scores


@dataclass(frozen=True)
class LinearSplineModel:
    """An additive linear spline; column `bent[i]` changes slope by `bends[i]` at `knots[i]`."""

    SHAPES: ClassVar = {"intercept": "1", "slopes": "c", "bent": "k", "knots": "k", "bends": "k"}
    intercept: Floats
    slopes: Floats
    bent: Integers
    knots: Floats
    bends: Floats

    def score(self, design: DesignMatrix) -> Floats:
        hinges = compute_hinges(design.matrix, self.bent, self.knots)
        return np.asarray(self.intercept + design.matrix @ self.slopes + hinges @ self.bends)

    def select_columns(self, columns: Integers) -> LinearSplineModel:
        """Return the model restricted to the consecutive `columns`."""
        is_selected = np.isin(self.bent, columns)
        knot_columns = self.bent[is_selected] - columns[0]
        return LinearSplineModel(
            self.intercept,
            self.slopes[columns],
            knot_columns,
            self.knots[is_selected],
            self.bends[is_selected],
        )


def compute_hinges(matrix: Floats, knot_columns: Integers, knots: Floats) -> Floats:
    """Return each value's distance beyond its knot, on the side away from 0."""
    return np.maximum((matrix[:, knot_columns] - knots) * np.where(knots < 0, -1, 1), 0)


@dataclass(frozen=True)
class NaiveBayesModel:
    """A sum of per-bin log-odds `values`; `tops` are the bins' inclusive upper edges."""

    SHAPES: ClassVar = {"intercept": "1", "tops": "fb", "values": "fb", "blank": "f"}
    intercept: Floats
    tops: Floats
    values: Floats
    blank: Floats

    def score(self, design: DesignMatrix) -> Floats:
        bin_values = look_up_bins(design.values, self.tops, self.values)
        total: Floats = np.where(np.isnan(design.values), self.blank, bin_values).sum(1)
        return self.intercept + total


def look_up_bins(rows: Floats, tops: Floats, values: Floats) -> Floats:
    """Return the entry of `values` for each cell's bin; the last bin is unbounded."""
    columns = zip(rows.T, tops, values, strict=True)
    return np.stack([value[np.searchsorted(top[:-1], x)] for x, top, value in columns], axis=1)


@dataclass(frozen=True)
class RimarcModel:
    """RIMARC's ranking score, mapped by SERA to the success rate of the nearest-scoring cases."""

    SHAPES: ClassVar = {
        "tops": "fb",
        "rates": "fb",
        "weights": "f",
        "base_rate": "1",
        "window_tops": "w",
        "window_rates": "w",
    }
    tops: Floats
    rates: Floats
    weights: Floats
    base_rate: Floats
    window_tops: Floats
    window_rates: Floats

    def compute_ranking_scores(self, rows: Floats) -> Floats:
        """Return the weighted mean of bin success rates over each row's non-missing features."""
        weights = self.weights * ~np.isnan(rows)
        total = weights.sum(1)
        summed = (weights * look_up_bins(rows, self.tops, self.rates)).sum(1)
        return np.where(total > 0, summed / np.where(total > 0, total, 1), self.base_rate)

    def score(self, design: DesignMatrix) -> Floats:
        window = np.searchsorted(self.window_tops[:-1], self.compute_ranking_scores(design.values))
        return to_log_odds(self.window_rates[window])


@dataclass(frozen=True)
class NearestNeighboursModel:
    """The smoothed success rate of the `k` nearest `points`, including ties."""

    SHAPES: ClassVar = {"points": "pc", "cases": "p", "successes": "p", "k": "1", "base_rate": "1"}
    points: Floats
    cases: Floats
    successes: Floats
    k: Integers
    base_rate: Floats

    def score(self, design: DesignMatrix) -> Floats:
        distances = compute_relative_distances(design.matrix, self.points)
        last = int(self.k[0]) - 1
        is_neighbour = distances <= np.partition(distances, last, axis=1)[:, last, None] + 1e-9
        cases, successes = (is_neighbour @ np.stack([self.cases, self.successes], axis=1)).T
        return to_log_odds((successes + self.base_rate) / (cases + 1))


def compute_relative_distances(rows: Floats, points: Floats) -> Floats:
    """Return squared distances `[row, point]` minus each row's squared norm."""
    distances = rows @ (-2 * points.T)
    distances += (points**2).sum(1)
    return np.asarray(distances)


@dataclass(frozen=True)
class KernelSvmModel:
    """A weighted sum of RBF kernels centred on `points`, fitted to labels -1 and 1."""

    SHAPES: ClassVar = {"intercept": "1", "points": "pc", "weights": "p", "gamma": "1"}
    intercept: Floats
    points: Floats
    weights: Floats
    gamma: Floats

    def score(self, design: DesignMatrix) -> Floats:
        distances = (
            compute_relative_distances(design.matrix, self.points)
            + (design.matrix**2).sum(1)[:, None]
        )
        margin = self.intercept + np.exp(-self.gamma * distances) @ self.weights
        # The squared hinge loss is minimized at `margin = 2 * probability - 1`.
        return to_log_odds((margin + 1) / 2, floor=0.01)


@dataclass(frozen=True)
class MlpModel:
    """A multilayer perceptron with one tanh hidden layer."""

    SHAPES: ClassVar = {"hidden": "ch", "hidden_bias": "h", "output": "h", "intercept": "1"}
    hidden: Floats
    hidden_bias: Floats
    output: Floats
    intercept: Floats

    def score(self, design: DesignMatrix) -> Floats:
        activations: Floats = np.tanh(design.matrix @ self.hidden + self.hidden_bias)
        return np.asarray(self.intercept + activations @ self.output)
