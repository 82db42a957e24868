"""Hill-climbing feature selection."""

from collections.abc import Callable

import numpy as np

from ivfkit.model_selection.splitters import StratifiedGroupFolds, subsample_stratified
from ivfkit.outcomes.dataset import Dataset
from ivfkit.outcomes.encoding import DesignMatrix, fit_encoders
from ivfkit.outcomes.estimators.logistic import build_spline_terms, find_knots
from ivfkit.stats.logistic import compute_log_likelihood, fit_logistic

SEARCH_ROWS = 12_000
FOLD_COUNT = 3
# In units of held-out log-likelihood; a noise feature rarely gains this much.
MIN_GAIN = 1.5


def run_hill_climbing(
    item_count: int, compute_score: Callable[[list[int]], float], min_gain: float
) -> list[int]:
    """Return the item indices that locally maximize `compute_score` minus `min_gain` per item.

    The search starts from the best single item, and each step adds or removes one item.
    """
    score_cache: dict[frozenset[int], float] = {}

    def get_penalized_score(items: frozenset[int]) -> float:
        if items not in score_cache:
            score_cache[items] = compute_score(sorted(items)) - min_gain * len(items)
        return score_cache[items]

    selected = max((frozenset([item]) for item in range(item_count)), key=get_penalized_score)
    while True:
        neighbours = (selected ^ {item} for item in range(item_count))
        best = max([selected, *filter(None, neighbours)], key=get_penalized_score)
        if best == selected:
            return sorted(selected)
        selected = best


def select_features(data: Dataset, seed: int) -> list[int]:
    """Return the indices of the features that improve a cross-validated logistic model."""
    data = data.select_rows(subsample_stratified(data.outcome, SEARCH_ROWS, seed))
    design = DesignMatrix(fit_encoders(data), data.values)
    knot_columns, knots = find_knots(design.matrix)
    terms, precision = build_spline_terms(design.matrix, knot_columns, knots)
    feature_indices = np.concatenate(
        [[-1], design.feature_indices, design.feature_indices[knot_columns]]
    )
    folds = StratifiedGroupFolds(FOLD_COUNT, seed).assign_folds(data.outcome, data.patients)

    def compute_score(features: list[int]) -> float:
        used = np.isin(feature_indices, [-1, *features])
        selected_terms, total = terms[:, used], 0.0
        for is_test in (folds == fold_index for fold_index in range(FOLD_COUNT)):
            weights = fit_logistic(
                selected_terms[~is_test], data.outcome[~is_test], precision[used]
            )
            total += compute_log_likelihood(
                selected_terms[is_test] @ weights, data.outcome[is_test]
            )
        return total

    return run_hill_climbing(len(data.features), compute_score, MIN_GAIN)
