"""Platt calibration, and fitting of the final model with its half-sample replicates."""

from dataclasses import replace
from functools import partial

import numpy as np

from ivfkit.model_selection.parallel import run_in_processes
from ivfkit.model_selection.splitters import sample_group_half
from ivfkit.outcomes.dataset import Dataset
from ivfkit.outcomes.encoding import EncodedSample, encode_dataset
from ivfkit.outcomes.estimators.predictors import Predictor, compute_scores
from ivfkit.outcomes.estimators.registry import ModelFamily, select_families
from ivfkit.outcomes.model import REPLICATE_COUNT, OutcomeModel, PlattScaling
from ivfkit.stats.arrays import Flags, Floats
from ivfkit.stats.logistic import fit_logistic

# Below this row count, process start-up takes longer than the fits.
PARALLEL_ROWS = 20_000
SLOPE_PRIOR = 0.5
# One smooth and one tree-based family. Both return log-odds and store no training rows.
REFERENCE_FAMILIES = ("logistic", "boosting")


def fit_calibration(scores: Floats, outcome: Flags) -> PlattScaling:
    """Return Platt scaling of held-out `scores`; the slope is shrunk towards 1 and at least 0."""
    centre = scores.mean()
    terms = np.column_stack([np.ones(len(scores)), scores - centre])
    precision = np.array([1e-4, SLOPE_PRIOR**-2])
    intercept, slope = fit_logistic(terms, outcome, precision, np.array([0.0, 1.0]))
    if slope < 0:
        return PlattScaling(float(np.log(outcome.mean() / (1 - outcome.mean()))), 0.0)
    return PlattScaling(float(intercept - slope * centre), float(slope))


def fit_model(
    data: Dataset, family: ModelFamily, calibration: PlattScaling, seed: int
) -> OutcomeModel:
    """Return `family` fitted on all of `data`; `calibration` comes from cross-validation."""
    sample = encode_dataset(data, seed)
    is_large = len(data) >= PARALLEL_ROWS
    families = [
        family,
        *(other for other in select_families(REFERENCE_FAMILIES) if other != family),
    ]
    main, *references = run_in_processes([partial(f.fit, sample) for f in families], is_large)
    tasks = [
        partial(_fit_replicate, family, sample, replicate_index)
        for replicate_index in range(REPLICATE_COUNT)
    ]
    predictors, calibrations = zip(
        (main, calibration), *run_in_processes(tasks, is_large), strict=True
    )
    encoders = sample.design.encoders
    return OutcomeModel(family.name, encoders, predictors, calibrations, tuple(references))


def _fit_replicate(
    family: ModelFamily, sample: EncodedSample, replicate_index: int
) -> tuple[Predictor, PlattScaling]:
    """Return a predictor fitted on half of the patients, with its calibration on the others."""
    seed = (sample.seed * REPLICATE_COUNT + replicate_index + 1) % 2**32
    is_train = sample_group_half(sample.outcome, sample.patients, seed)
    predictor = family.fit(replace(sample.select_rows(is_train), seed=seed))
    (scores,) = compute_scores([predictor], sample.design.select_rows(~is_train))
    return predictor, fit_calibration(scores, sample.outcome[~is_train])
