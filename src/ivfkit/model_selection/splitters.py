"""Splitters that keep every group (usually a patient) on one side of each split.

They follow scikit-learn's splitter protocol without importing it. Its `StratifiedGroupKFold` is
not used because it would change the folds of every existing seed.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ivfkit.domain.errors import InputError
from ivfkit.stats.arrays import Flags, Floats, Integers

MIN_PATIENTS_PER_CLASS = 20

type Split = tuple[Integers, Integers]
"""The training row indices and the test row indices."""


class GroupSplitter(ABC):
    """`groups` has one label for each row. `X` is accepted for the protocol and ignored."""

    @abstractmethod
    def split(self, X: object, y: NDArray[Any], groups: NDArray[Any]) -> Iterator[Split]:
        """Yield the training and test row indices of each split."""

    def get_n_splits(self, X: object, y: NDArray[Any], groups: NDArray[Any]) -> int:
        """Return the number of splits that `split` yields for the same arguments."""
        return sum(1 for _ in self.split(X, y, groups))


def split_by_fold(folds: Integers) -> Iterator[Split]:
    """Yield one split for each fold index in `folds`. Rows with index -1 are in no split."""
    for fold in np.unique(folds[folds >= 0]):
        yield np.flatnonzero((folds != fold) & (folds >= 0)), np.flatnonzero(folds == fold)


@dataclass(frozen=True)
class StratifiedGroupFolds(GroupSplitter):
    """Round-robin assignment of groups, sorted by positive count in binary `y`, then by size."""

    n_splits: int = 5
    seed: int = 0

    def assign_folds(self, y: Flags, groups: NDArray[Any]) -> Integers:
        """Return the fold index of each row."""
        _, group_indices, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        tie_breakers = np.random.default_rng(self.seed).random(len(sizes))
        order = np.lexsort((tie_breakers, sizes, np.bincount(group_indices, y)))
        group_folds = np.empty(len(sizes), np.int64)
        group_folds[order] = np.arange(len(sizes)) % self.n_splits
        return group_folds[group_indices]

    def split(self, X: object, y: NDArray[Any], groups: NDArray[Any]) -> Iterator[Split]:
        return split_by_fold(self.assign_folds(y, groups))


@dataclass(frozen=True)
class BalancedGroupFolds(GroupSplitter):
    """Greedy assignment of groups, largest first, so that row counts approach `fractions`.

    `y` is an ordinal target from -1 to 1, whose levels are spread over the folds. NaN counts as 0.
    """

    fractions: Sequence[float] = (1.0,) * 5
    seed: int = 0

    def assign_folds(self, y: Floats, groups: NDArray[Any]) -> Integers:
        """Return the fold index of each row."""
        _, group_indices, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        mean_targets = np.bincount(group_indices, np.nan_to_num(y)) / sizes
        jitter = np.random.default_rng(self.seed).normal(0, 0.25, len(sizes))
        row_counts, group_folds = np.zeros(len(self.fractions)), np.empty(len(sizes), np.int64)
        for index in np.lexsort((mean_targets + jitter, -np.round(np.log2(sizes)))):
            group_folds[index] = np.argmin(row_counts / self.fractions)
            row_counts[group_folds[index]] += sizes[index]
        return group_folds[group_indices]

    def split(self, X: object, y: NDArray[Any], groups: NDArray[Any]) -> Iterator[Split]:
        return split_by_fold(self.assign_folds(y, groups))


@dataclass(frozen=True)
class GroupHoldout(GroupSplitter):
    """One split that tests on a random `test_fraction` of the groups, and on at least one."""

    test_fraction: float = 0.2
    seed: int = 0

    def split(self, X: object, y: NDArray[Any] | None, groups: NDArray[Any]) -> Iterator[Split]:
        labels, group_indices = np.unique(groups, return_inverse=True)
        order = np.random.default_rng(self.seed).permutation(len(labels))
        is_test = np.isin(group_indices, order[: max(1, round(self.test_fraction * len(order)))])
        yield np.flatnonzero(~is_test), np.flatnonzero(is_test)


@dataclass(frozen=True)
class TemporalHoldout(GroupSplitter):
    """One split that tests on about the latest `test_fraction` of rows, cut between two `dates`.

    A later row of a group seen earlier is on neither side: dropping the earlier row instead would
    remove mostly failed cycles from training.
    """

    dates: Floats
    test_fraction: float = 0.25

    def compute_masks(self, groups: NDArray[Any]) -> tuple[Flags, Flags]:
        """Return the training mask and the test mask."""
        days, counts = np.unique(self.dates, return_counts=True)
        if len(days) < 2:
            raise InputError("Every row has the same date, so there are no later rows to test on.")
        later_fractions = 1 - np.cumsum(counts)[:-1] / len(self.dates)
        is_train = self.dates <= days[np.argmin(np.abs(later_fractions - self.test_fraction))]
        return is_train, ~np.isin(groups, groups[is_train])

    def split(self, X: object, y: NDArray[Any] | None, groups: NDArray[Any]) -> Iterator[Split]:
        is_train, is_test = self.compute_masks(groups)
        yield np.flatnonzero(is_train), np.flatnonzero(is_test)


def subsample_stratified(outcome: Flags, limit: int, seed: int) -> Integers:
    """Return the sorted indices of at most `limit` random rows, stratified by `outcome`."""
    if len(outcome) <= limit:
        return np.arange(len(outcome))
    order = np.lexsort((np.random.default_rng(seed).random(len(outcome)), outcome))
    return np.sort(order[np.linspace(0, len(order) - 1, limit).astype(np.int64)])


def sample_group_half(outcome: Flags, patients: Integers, seed: int) -> Flags:
    """Return a row mask for a random half of `patients`, with both classes on both sides."""
    rng = np.random.default_rng(seed)
    while True:
        mask: Flags = (rng.random(patients.max() + 1) < 0.5)[patients]
        if np.bincount(2 * mask + outcome, minlength=4).all():
            return mask


def check_patient_counts(outcome: Flags, patients: Integers, subject: str = "The table") -> None:
    """Raise `InputError` naming `subject` if a class has under `MIN_PATIENTS_PER_CLASS`."""
    positives, negatives = (len(np.unique(patients[mask])) for mask in (outcome, ~outcome))
    if min(positives, negatives) < MIN_PATIENTS_PER_CLASS:
        raise InputError(
            f"{subject} has {positives:,} patients with the outcome and {negatives:,} without it. "
            f"Fitting and testing a model takes at least {MIN_PATIENTS_PER_CLASS} of each."
        )
