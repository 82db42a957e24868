"""Indicator weights from a random forest's out-of-bag permutation importance.

Discretized rows repeat: 60,000 rows have about 3,000 distinct patterns. Trees are therefore fitted
on patterns with bootstrap counts as weights, which is equivalent to and faster than
`RandomForestRegressor` on the rows (benchmarks/scorecard.py).
"""

from typing import Any

import numpy as np
import sklearn
from numpy.typing import NDArray
from sklearn.tree import DecisionTreeRegressor

from ivfkit.stats.arrays import Flags, Floats, Integers, find_unique_rows

TREE_COUNT = 100
MIN_LEAF_SIZE = 20
MAX_LEAVES = 128

type Patterns = NDArray[np.float32]


def compute_oob_importance(points: Floats, outcome: Flags, seed: int) -> Floats:
    """Return the mean increase in out-of-bag squared error from permuting each column."""
    unique, inverse = find_unique_rows(points)
    patterns = unique.astype(np.float32)
    cells, cell_count = 2 * inverse + outcome, 2 * len(patterns)
    totals = np.bincount(cells, minlength=cell_count)
    rng = np.random.default_rng(seed)
    # All trees share one generator: seeding a new one costs as much as fitting a small tree.
    tree = DecisionTreeRegressor(
        max_features="sqrt",
        max_leaf_nodes=MAX_LEAVES,
        min_weight_fraction_leaf=min(0.25, MIN_LEAF_SIZE / len(outcome)),
        random_state=np.random.RandomState(seed),
    )
    importance = np.zeros(patterns.shape[1])
    with sklearn.config_context(skip_parameter_validation=True, assume_finite=True):
        for _ in range(TREE_COUNT):
            sample = rng.integers(len(cells), size=len(cells))
            in_bag = np.zeros(len(cells), bool)
            in_bag[sample] = True
            bag = np.bincount(cells.take(sample), minlength=cell_count).reshape(-1, 2)
            oob = (totals - np.bincount(cells.compress(in_bag), minlength=cell_count)).reshape(
                -1, 2
            )
            cases = bag[:, 0] + bag[:, 1]
            tree.fit(patterns, bag[:, 1] / np.maximum(cases, 1), cases, check_input=False)
            tested = np.flatnonzero(oob[:, 0] + oob[:, 1])
            substitutes = patterns[inverse[rng.integers(len(cells), size=len(tested))]]
            importance += _compute_error_increase(tree, patterns[tested], oob[tested], substitutes)
    return importance / TREE_COUNT


def _compute_error_increase(
    tree: Any, patterns: Patterns, counts: Integers, substitutes: Patterns
) -> Floats:
    """Return the error increase per column when it is replaced by that of `substitutes`.

    `counts` holds each pattern's failures and successes.
    """
    column, row = np.nonzero((patterns != substitutes).T)
    permuted = patterns.take(row, axis=0)
    permuted[np.arange(len(row)), column] = substitutes[row, column]
    predicted = tree.tree_.value.ravel().take(tree.tree_.apply(np.vstack([patterns, permuted])))
    before, after = predicted.take(row), predicted[len(patterns) :]
    failures, successes = counts.take(row, axis=0).T
    increase = (after - before) * ((after + before) * (failures + successes) - 2 * successes)
    mean: Floats = np.bincount(column, increase, patterns.shape[1]) / counts.sum()
    return mean


def normalize_weights(values: Floats) -> Floats:
    """Return `values` clipped at 0 and scaled to sum to 1; uniform if none is positive."""
    positive = np.maximum(values, 0)
    return positive / positive.sum() if positive.any() else np.full(len(values), 1 / len(values))


def compute_point_weights(importance: Floats, points: Floats) -> Floats:
    """Return the normalized effect of one point of each indicator.

    Importance is proportional to the squared effect times the variance of `points`. Used directly
    as a weight, it overweights strong indicators and almost ignores a rare severe finding.
    """
    variance = points.var(0)
    squared_effects = np.maximum(importance, 0) / np.where(variance > 0, variance, np.inf)
    return normalize_weights(np.sqrt(squared_effects))
