"""The tree families: one tree, a tree found by genetic search, a forest and two boosters."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.ensemble import (
    AdaBoostClassifier,
    HistGradientBoostingClassifier,
    RandomForestRegressor,
)
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from ivfkit.model_selection.genetic_search import Genome, run_genetic_search
from ivfkit.model_selection.splitters import StratifiedGroupFolds
from ivfkit.outcomes.encoding import EncodedSample
from ivfkit.outcomes.estimators.predictors import MAX_LEAVES, ProbabilityTreeEnsemble, TreeEnsemble
from ivfkit.stats.arrays import Floats, Integers

SEARCH_ROWS = 16_000
LEAF_COUNTS = (3, 4, 6, 8, 12, 16)
LEAF_FRACTIONS = (0.01, 0.02, 0.05, 0.1)
MAX_RULES = 24
# A split must be significant at P = 0.01, because users read the rules as findings.
MIN_CHI_SQUARE = 6.63
FOREST_TREES = 100
MAX_ROWS_PER_TREE = 4000


@dataclass(frozen=True)
class TreeNodes:
    """The node arrays of a scikit-learn tree; `left` is below 1 for a leaf."""

    left: Integers
    right: Integers
    column: Integers
    threshold: Floats
    value: Floats


def fit_tree(sample: EncodedSample) -> ProbabilityTreeEnsemble:
    leaf_count = int(np.clip(np.sqrt(len(sample)) / 6, 3, MAX_RULES))
    columns = np.arange(sample.matrix.shape[1])
    return _fit_single_tree(sample, columns, leaf_count, LEAF_FRACTIONS[0])


def fit_genetic_tree(sample: EncodedSample) -> ProbabilityTreeEnsemble:
    """Return a tree whose features, leaf count and leaf size minimize the validation error."""
    search = sample.subsample(SEARCH_ROWS)
    folds = StratifiedGroupFolds(5, sample.seed).assign_folds(search.outcome, search.patients)
    is_validation = folds < 2
    feature_indices, matrix = sample.design.feature_indices, search.matrix.astype(np.float32)
    fit_rows, fit_outcome = matrix[~is_validation], search.outcome[~is_validation].astype(float)
    validation_rows, validation_outcome = matrix[is_validation], search.outcome[is_validation]

    def decode_genome(genome: Genome) -> tuple[Integers, int, float]:
        used = np.array(genome[2:], bool)
        columns = np.flatnonzero(used[feature_indices] if used.any() else ~used[feature_indices])
        return columns, LEAF_COUNTS[genome[0]], LEAF_FRACTIONS[genome[1]]

    def compute_fitness(genome: Genome) -> float:
        columns, leaf_count, min_leaf_fraction = decode_genome(genome)
        tree = _create_regressor(leaf_count, min_leaf_fraction, len(fit_rows), sample)
        tree.fit(fit_rows[:, columns], fit_outcome, check_input=False)
        rows = np.ascontiguousarray(validation_rows[:, columns])
        error = ((tree.predict(rows, check_input=False) - validation_outcome) ** 2).sum()
        # The penalty per feature breaks ties in favour of the more readable tree.
        return float(-error - 0.02 * len(set(feature_indices[columns])))

    feature_count = len(sample.design.encoders)
    best = run_genetic_search(
        (len(LEAF_COUNTS), len(LEAF_FRACTIONS), *[2] * feature_count),
        lambda genomes: [compute_fitness(genome) for genome in genomes],
        population=12,
        generations=8,
        seed=sample.seed,
        initial_genomes=[(size, 1, *[1] * feature_count) for size in (1, 4)],
    )
    columns, leaf_count, min_leaf_fraction = decode_genome(best.genome)
    # The final tree is fitted on more rows than the candidates, so it supports more leaves.
    scaled_leaf_count = int(leaf_count * np.sqrt(len(sample) / len(fit_rows)))
    return _fit_single_tree(sample, columns, min(scaled_leaf_count, MAX_RULES), min_leaf_fraction)


def fit_forest(sample: EncodedSample) -> ProbabilityTreeEnsemble:
    # For a binary outcome, squared error selects the same splits as Gini impurity.
    forest = RandomForestRegressor(
        FOREST_TREES,
        max_leaf_nodes=MAX_LEAVES,
        min_samples_leaf=10,
        max_features=0.4,
        max_samples=min(len(sample), MAX_ROWS_PER_TREE),
        random_state=sample.seed,
    ).fit(sample.matrix, sample.outcome)
    trees = [extract_nodes(tree, tree.tree_.value[:, 0, 0] / FOREST_TREES) for tree in forest]
    return pack_trees(ProbabilityTreeEnsemble, trees)


def fit_boosting(sample: EncodedSample) -> TreeEnsemble:
    is_large = len(sample) >= 5000
    booster = HistGradientBoostingClassifier(
        learning_rate=0.1 if is_large else 0.05,
        max_iter=80,
        max_leaf_nodes=12 if is_large else 4,
        min_samples_leaf=int(np.clip(len(sample) // 100, 10, 100)),
        l2_regularization=10,
        max_bins=63,
        early_stopping=False,
        random_state=sample.seed,
    ).fit(sample.matrix, sample.outcome)
    return convert_boosted_trees(booster)


def convert_boosted_trees(booster: Any) -> TreeEnsemble:
    """Return the trees of the fitted `HistGradientBoostingClassifier` `booster` as arrays.

    scikit-learn exposes them only as private attributes. These are read at training time only, and
    a test compares the result with `decision_function`.
    """
    fields = ("left", "right", "feature_idx", "num_threshold", "value")
    trees = [TreeNodes(*(tree.nodes[field] for field in fields)) for (tree,) in booster._predictors]
    return pack_trees(TreeEnsemble, trees, float(booster._baseline_prediction[0, 0]))


def fit_adaboost(sample: EncodedSample) -> TreeEnsemble:
    base_estimator = DecisionTreeClassifier(
        max_depth=2 if len(sample) >= 5000 else 1, min_samples_leaf=10
    )
    booster = AdaBoostClassifier(base_estimator, n_estimators=40, random_state=sample.seed)
    # Without balanced class weights, the first rounds only learn the base rate.
    weights = np.where(sample.outcome, 1 - sample.base_rate, sample.base_rate)
    try:
        booster.fit(sample.matrix, sample.outcome, sample_weight=weights)
    except ValueError:  # the base estimator is no better than random
        return pack_trees(TreeEnsemble, [])
    votes = [
        extract_nodes(tree, np.where(tree.tree_.value[:, 0].argmax(1), vote_weight, -vote_weight))
        for tree, vote_weight in zip(booster.estimators_, booster.estimator_weights_, strict=False)
    ]
    return pack_trees(TreeEnsemble, votes, float(np.log(sample.base_rate / (1 - sample.base_rate))))


def _create_regressor(
    leaf_count: int, min_leaf_fraction: float, row_count: int, sample: EncodedSample
) -> Any:
    rate = sample.base_rate
    return DecisionTreeRegressor(
        max_leaf_nodes=leaf_count,
        min_samples_leaf=max(10, int(min_leaf_fraction * row_count)),
        min_impurity_decrease=MIN_CHI_SQUARE * rate * (1 - rate) / row_count,
        random_state=sample.seed,
    )


def _fit_single_tree(
    sample: EncodedSample, columns: Integers, leaf_count: int, min_leaf_fraction: float
) -> ProbabilityTreeEnsemble:
    fitted = _create_regressor(leaf_count, min_leaf_fraction, len(sample), sample)
    tree = fitted.fit(sample.matrix[:, columns], sample.outcome).tree_
    # Smoothing towards the base rate keeps a small leaf's probability above 0.
    sizes = tree.n_node_samples
    rates = (tree.value[:, 0, 0] * sizes + 2 * sample.base_rate) / (sizes + 2)
    column = columns[np.maximum(tree.feature, 0)]
    nodes = TreeNodes(tree.children_left, tree.children_right, column, tree.threshold, rates)
    return pack_trees(ProbabilityTreeEnsemble, [nodes])


def extract_nodes(fitted: Any, value: Floats) -> TreeNodes:
    tree = fitted.tree_
    return TreeNodes(tree.children_left, tree.children_right, tree.feature, tree.threshold, value)


def pack_trees[Kind: TreeEnsemble](
    ensemble_type: type[Kind], trees: Sequence[TreeNodes], intercept: float = 0.0
) -> Kind:
    """Return `trees` as an `ensemble_type`, with leaves indexed from left to right."""
    leaves = np.zeros((len(trees), MAX_LEAVES))
    splits: list[tuple[int, int, float, int, int, int]] = []

    def visit_node(tree_index: int, tree: TreeNodes, node: int, first: int) -> int:
        if tree.left[node] < 1:
            leaves[tree_index, first] = tree.value[node]
            return first + 1
        middle = visit_node(tree_index, tree, tree.left[node], first)
        last = visit_node(tree_index, tree, tree.right[node], middle)
        splits.append((tree_index, tree.column[node], tree.threshold[node], first, middle, last))
        return last

    for tree_index, tree in enumerate(trees):
        visit_node(tree_index, tree, 0, 0)
    table = np.array(splits, float).reshape(-1, 6).T
    tree_indices, column, _, first, middle, last = table.astype(np.int64)
    return ensemble_type(
        np.array([intercept]), leaves, tree_indices, column, table[2], first, middle, last
    )
