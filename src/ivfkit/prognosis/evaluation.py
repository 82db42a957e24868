"""Held-out performance of a live-birth or transfer submodel."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from ivfkit.domain.estimate import Estimate
from ivfkit.model_selection.cross_validation import cross_validate
from ivfkit.model_selection.splitters import Split, StratifiedGroupFolds, TemporalHoldout
from ivfkit.prognosis.live_birth.model import AFTER_RETRIEVAL, predict_current_cycle
from ivfkit.prognosis.model import Submodel
from ivfkit.prognosis.transfer.model import IS_DOUBLE
from ivfkit.prognosis.transfer.prediction import compute_strategy_outcomes
from ivfkit.stats.arrays import Integers
from ivfkit.stats.calibration import compute_calibration, compute_oe_ratio
from ivfkit.stats.discrimination import compute_auc
from ivfkit.stats.intervals import compute_wilson_interval

FOLD_COUNT = 5
_MIN_TEST_CLASS_SIZE = 100
_AGE_BANDS = {35: "under 35", 38: "35-37", 40: "38-39", 43: "40-42", 45: "43-44", 99: "45 or over"}

type CyclePredictor = Callable[[str, Submodel, pl.DataFrame], pl.DataFrame]
"""Takes a submodel's name, the submodel and cycles; adds the birth probability as `predicted`."""


@dataclass(frozen=True)
class MultipleBirthRate:
    """The proportion of multiples among births after a double transfer, in one group."""

    age: str
    stage: str | None
    births: int
    observed: Estimate
    predicted: float


@dataclass(frozen=True)
class TransferCalibration:
    """O:E ratios of births after single and double transfers, with `paired` as observed."""

    one: Estimate | None
    two: Estimate | None
    two_as_advised: Estimate | None
    """With `paired=False`, as in `transfer`. Below 1, double transfers had a poorer prognosis."""
    multiples: tuple[MultipleBirthRate, ...]


@dataclass(frozen=True)
class SubmodelPerformance:
    part: str
    method: str
    cycles: int
    births: int
    auc: Estimate
    age_alone_auc: Estimate
    observed_expected: Estimate | None
    calibration_slope: Estimate | None
    brier: float
    transfer: TransferCalibration | None = None


def predict_births(name: str, submodel: Submodel, cycles: pl.DataFrame) -> pl.DataFrame:
    """Return `cycles` with `predicted`; only the after-retrieval submodel gets `oocytes`."""
    inputs = cycles if name == AFTER_RETRIEVAL else cycles.with_columns(oocytes=None)
    result = predict_current_cycle(submodel, inputs, intervals=False)
    return cycles.with_columns(predicted=result[0, 0])


def predict_transfers(name: str, submodel: Submodel, transfers: pl.DataFrame) -> pl.DataFrame:
    """Return `transfers` with `predicted`, and `two_birth` and `two_multiple` as in `transfer`."""
    single, double = (
        submodel.predict_outputs(transfers, compute_strategy_outcomes, paired=p, intervals=False)[0]
        for p in (False, True)
    )
    is_double = transfers.select(IS_DOUBLE).to_series().to_numpy()
    predicted = np.where(is_double, double[7], single[3])
    return transfers.with_columns(predicted=predicted, two_birth=single[7], two_multiple=single[6])


def evaluate_submodel(
    name: str,
    cycles: pl.DataFrame,
    fit: Callable[[pl.DataFrame], Submodel],
    predict: CyclePredictor,
    *,
    can_fit: Callable[[pl.DataFrame], bool] | None,
    seed: int,
) -> SubmodelPerformance:
    """Return performance on the latest year if `can_fit` the earlier ones, else cross-validated."""
    splits, method = _select_splits(cycles, can_fit, seed)
    tested = cross_validate(lambda a, b: predict(name, fit(cycles[a]), cycles[b]), splits)
    return compute_performance(name, method, pl.concat(tested.results))


def compute_performance(name: str, method: str, tested: pl.DataFrame) -> SubmodelPerformance:
    """Return the discrimination and calibration of the `predicted` column of `tested`."""
    births, predicted = tested["live_birth"].to_numpy(), tested["predicted"].to_numpy()
    clusters = _get_clusters(tested)
    calibration = compute_calibration(births, predicted, clusters)
    return SubmodelPerformance(
        part=name,
        method=method,
        cycles=tested.height,
        births=int(births.sum()),
        auc=compute_auc(births, predicted, clusters),
        age_alone_auc=compute_auc(births, -tested["age"].to_numpy(), clusters),
        observed_expected=calibration.observed_expected,
        calibration_slope=calibration.slope,
        brier=calibration.brier.estimate,
        transfer=_compute_transfer_calibration(tested) if "two_birth" in tested.columns else None,
    )


def _select_splits(
    cycles: pl.DataFrame, can_fit: Callable[[pl.DataFrame], bool] | None, seed: int
) -> tuple[list[Split], str]:
    """Return the train and test indices of each split, and a description of the method."""
    years, births = cycles["year"], cycles["live_birth"].to_numpy()
    groups = encode_patient_ids(cycles)
    if can_fit is not None and not years.has_nulls() and years.n_unique() > 1:
        ((train, test),) = TemporalHoldout(years.to_numpy(), 0).split(None, births, groups)
        class_sizes = np.bincount(births[test], minlength=2)
        if class_sizes.min() >= _MIN_TEST_CLASS_SIZE and can_fit(cycles[train]):
            return [(train, test)], f"fitted before {years.to_numpy().max():g}, tested on it"
    splits = StratifiedGroupFolds(FOLD_COUNT, seed).split(None, births, groups)
    return list(splits), f"{FOLD_COUNT} folds{' by patient' if cycles['patient'].count() else ''}"


def encode_patient_ids(cycles: pl.DataFrame) -> Integers:
    """Return an integer code per row; each row without a patient id gets a unique one."""
    codes = pl.col("patient").rank("dense").cast(pl.Int64).fill_null(-pl.int_range(1, pl.len() + 1))
    return cycles.select(codes).to_series().to_numpy()


def _get_clusters(cycles: pl.DataFrame) -> Integers | None:
    return encode_patient_ids(cycles) if cycles["patient"].count() else None


def _compute_ratio(rows: pl.DataFrame, column: str) -> Estimate | None:
    births, predicted = rows["live_birth"].to_numpy(), rows[column].to_numpy()
    return compute_oe_ratio(births, predicted, _get_clusters(rows)) if rows.height else None


def _compute_transfer_calibration(tested: pl.DataFrame) -> TransferCalibration:
    single, double = tested.filter(~IS_DOUBLE), tested.filter(IS_DOUBLE)
    band = pl.coalesce(pl.when(pl.col("age") < limit).then(limit) for limit in _AGE_BANDS)
    groups = double.group_by("stage", band=band).agg(
        births=pl.col("live_birth").sum(),
        multiples=(pl.col("babies") > 1).sum(),
        predicted=pl.col("two_multiple").sum() / pl.col("two_birth").sum(),
    )
    rates = tuple(
        MultipleBirthRate(_AGE_BANDS[limit], stage, n, compute_wilson_interval(k / n, n), predicted)
        for stage, limit, n, k, predicted in groups.sort("stage", "band").iter_rows()
        if n
    )
    one, two = _compute_ratio(single, "predicted"), _compute_ratio(double, "predicted")
    return TransferCalibration(one, two, _compute_ratio(double, "two_birth"), rates)
