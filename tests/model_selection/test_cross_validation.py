import numpy as np
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.model_selection import cross_val_score

from ivfkit.model_selection.cross_validation import cross_validate
from ivfkit.model_selection.splitters import (
    BalancedGroupFolds,
    GroupHoldout,
    StratifiedGroupFolds,
    TemporalHoldout,
    split_by_fold,
)

GROUPS = np.arange(60) // 3
TARGETS = np.arange(60) % 4 == 0
SPLITTERS = [
    (StratifiedGroupFolds(), 5),
    (BalancedGroupFolds((0.7, 0.15, 0.15)), 3),
    (GroupHoldout(), 1),
    (TemporalHoldout(np.arange(60.0) + 1, 0.3), 1),
]


@pytest.mark.parametrize("splitter", [splitter for splitter, _ in SPLITTERS])
def test_training_and_test_groups_are_disjoint(splitter):
    for train, test in splitter.split(None, TARGETS, GROUPS):
        assert set(GROUPS[train]).isdisjoint(GROUPS[test])


@pytest.mark.parametrize(("splitter", "expected_count"), SPLITTERS)
def test_scikit_learn_accepts_the_splitter(splitter, expected_count):
    features = np.zeros((60, 1))
    scores = cross_val_score(DummyClassifier(), features, TARGETS, groups=GROUPS, cv=splitter)
    assert len(scores) == expected_count


def test_predictions_are_merged_in_row_order_with_nan_for_untested_rows():
    values = np.array([1.0, 10, 100, 1000])
    splits = split_by_fold(np.array([1, 0, -1, 1]))
    result = cross_validate(lambda train, test: np.full(len(test), values[train].sum()), splits)
    np.testing.assert_array_equal(result.merge_predictions(4), [10, 1001, np.nan, 10])
