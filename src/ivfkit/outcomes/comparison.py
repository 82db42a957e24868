"""Comparison of model families on patients excluded from fitting, calibration and selection."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations

import numpy as np

from ivfkit.model_selection.cross_validation import CrossValidation, cross_validate
from ivfkit.model_selection.parallel import ProgressCallback, ignore_progress, run_in_processes
from ivfkit.model_selection.splitters import (
    Split,
    StratifiedGroupFolds,
    TemporalHoldout,
    check_patient_counts,
    split_by_fold,
)
from ivfkit.outcomes.dataset import Dataset
from ivfkit.outcomes.encoding import DesignMatrix, encode_dataset
from ivfkit.outcomes.estimators.predictors import compute_scores
from ivfkit.outcomes.estimators.registry import ModelFamily
from ivfkit.outcomes.feature_selection import select_features
from ivfkit.outcomes.fitting import PARALLEL_ROWS, fit_calibration
from ivfkit.outcomes.model import PlattScaling
from ivfkit.stats.arrays import Flags, Floats, Integers, to_probability
from ivfkit.stats.discrimination import compare_auc, compute_auc

FOLD_COUNT = 5


@dataclass(frozen=True)
class ModelSelectionConfig:
    """`families` are ordered from simplest to most complex."""

    families: Sequence[ModelFamily]
    select_features: bool = False
    seed: int = 0
    progress: ProgressCallback = ignore_progress


@dataclass(frozen=True)
class ComparisonResult:
    """Calibrated probabilities for the `tested` rows, and the family to fit on all rows.

    `by_family` has a row for each family. `by_choice` comes from the family that was selected
    without the row, so it evaluates the whole procedure, including the selection.
    """

    tested: Flags
    by_family: Floats
    by_choice: Floats
    within_noise: tuple[ModelFamily, ...]
    calibration: PlattScaling

    @property
    def chosen(self) -> ModelFamily:
        return self.within_noise[0]


def compare_nested(data: Dataset, config: ModelSelectionConfig) -> ComparisonResult:
    """Return nested cross-validation results: inner folds select and calibrate the family.

    The fit that excludes folds i and j is an inner fit for both, so 15 fits replace 25.
    """
    folds = StratifiedGroupFolds(FOLD_COUNT, config.seed).assign_folds(data.outcome, data.patients)
    test_folds = [*combinations(range(FOLD_COUNT), 1), *combinations(range(FOLD_COUNT), 2)]
    masks = [np.isin(folds, indices) for indices in test_folds]
    fits = _score_splits(data, config, ((np.flatnonzero(~m), np.flatnonzero(m)) for m in masks))

    def merge_scores(indices: Sequence[int]) -> Floats:
        splits, results = [fits.splits[i] for i in indices], [fits.results[i] for i in indices]
        return CrossValidation(splits, results).merge_predictions(len(data))

    outer = merge_scores(range(FOLD_COUNT))
    by_family, by_choice = np.empty(outer.shape), np.empty(len(data))
    for fold, is_test in enumerate(masks[:FOLD_COUNT]):
        inner_fits = [i for i in range(FOLD_COUNT, len(masks)) if fold in test_folds[i]]
        inner, training = merge_scores(inner_fits)[:, ~is_test], data.select_rows(~is_test)
        by_family[:, is_test] = _calibrate_scores(outer[:, is_test], inner, training.outcome)
        by_choice[is_test] = by_family[find_noninferior_models(inner, training)[0], is_test]
    noninferior = find_noninferior_models(outer, data)
    calibration = fit_calibration(outer[noninferior[0]], data.outcome)
    families = tuple(config.families[index] for index in noninferior)
    return ComparisonResult(np.ones(len(data), bool), by_family, by_choice, families, calibration)


def compare_by_date(data: Dataset, dates: Floats, config: ModelSelectionConfig) -> ComparisonResult:
    """Return results on the latest rows, with selection and calibration on the earlier rows."""
    train, test = split_by_date(data, dates)
    training, splitter = data.select_rows(train), StratifiedGroupFolds(FOLD_COUNT, config.seed)
    folds = np.full(len(data), -1)
    folds[train] = splitter.assign_folds(training.outcome, training.patients)
    fits = _score_splits(data, config, [*split_by_fold(folds), (train, test)])
    scores = fits.merge_predictions(len(data))
    noninferior = find_noninferior_models(scores[:, train], training)
    by_family = _calibrate_scores(scores[:, test], scores[:, train], training.outcome)

    families = tuple(config.families[index] for index in noninferior)
    selected = replace(config, families=families[:1], progress=ignore_progress)
    fits = _score_splits(data, selected, splitter.split(None, data.outcome, data.patients))
    calibration = fit_calibration(fits.merge_predictions(len(data))[0], data.outcome)
    is_test = np.isin(np.arange(len(data)), test)
    return ComparisonResult(is_test, by_family, by_family[noninferior[0]], families, calibration)


def split_by_date(data: Dataset, dates: Floats) -> Split:
    """Return the temporal holdout split; raise `InputError` if a side has too few patients."""
    (split,) = TemporalHoldout(dates).split(None, None, data.patients)
    subjects = ("The earlier part of the table", "The later part, new patients only,")
    for rows, subject in zip(split, subjects, strict=True):
        check_patient_counts(data.outcome[rows], data.patients[rows], subject)
    return split


def find_noninferior_models(scores: Floats, data: Dataset) -> list[int]:
    """Return the indices of `scores` rows whose paired 95% AUC gap to the best includes 0."""
    best = scores[np.argmax([compute_auc(data.outcome, row).estimate for row in scores])]
    gaps = (compare_auc(data.outcome, best, row, data.patients).difference for row in scores)
    return [number for number, gap in enumerate(gaps) if gap.low is None or gap.low <= 0]


def _score_splits(
    data: Dataset, config: ModelSelectionConfig, splits: Iterable[Split]
) -> CrossValidation[Floats]:
    is_large = len(data) * len(config.families) >= 2 * PARALLEL_ROWS
    # The progress callback cannot be pickled for a worker process.
    fit_predict = partial(_score_split, data, replace(config, progress=ignore_progress))
    return cross_validate(
        fit_predict, splits, lambda tasks: run_in_processes(tasks, is_large, config.progress)
    )


def _score_split(
    data: Dataset, config: ModelSelectionConfig, train: Integers, test: Integers
) -> Floats:
    """Return `[family, test row]` scores. Feature selection and encoding use `train` only."""
    if config.select_features:
        data = data.select_columns(select_features(data.select_rows(train), config.seed))
    sample = encode_dataset(data.select_rows(train), config.seed)
    design = DesignMatrix(sample.design.encoders, data.values[test])
    return compute_scores([family.fit(sample) for family in config.families], design)


def _calibrate_scores(scores: Floats, inner_scores: Floats, outcome: Flags) -> Floats:
    pairs = zip(scores, inner_scores, strict=True)
    return np.array([to_probability(fit_calibration(inner, outcome)(row)) for row, inner in pairs])
