"""The cross-validation loop, for any model and any type of per-split result."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ivfkit.model_selection.splitters import Split
from ivfkit.stats.arrays import Floats, Integers


@dataclass(frozen=True)
class CrossValidation[Result]:
    """`results[i]` is the value that `fit_predict` returned for `splits[i]`."""

    splits: Sequence[Split]
    results: Sequence[Result]

    def merge_predictions(self: CrossValidation[Floats], row_count: int) -> Floats:
        """Return the results in row order, NaN for untested rows. Rows are on the last axis."""
        merged = np.full((*self.results[0].shape[:-1], row_count), np.nan)
        for (_, test), predictions in zip(self.splits, self.results, strict=True):
            merged[..., test] = predictions
        return merged


def cross_validate[Result](
    fit_predict: Callable[[Integers, Integers], Result],
    splits: Iterable[Split],
    run_tasks: Callable[[Sequence[Callable[[], Result]]], Sequence[Result]] | None = None,
) -> CrossValidation[Result]:
    """Return the results of `fit_predict(train_indices, test_indices)` for each of `splits`.

    `run_tasks` is a runner from `parallel`; by default the splits run in the calling thread.
    """
    splits = list(splits)
    tasks = [partial(fit_predict, train, test) for train, test in splits]
    return CrossValidation(splits, run_tasks(tasks) if run_tasks else [task() for task in tasks])
