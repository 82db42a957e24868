"""Recalibration of a model's intercepts and slope on a small set of local cycles."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from ivfkit.domain.errors import InputError
from ivfkit.prognosis.evaluation import SubmodelPerformance, compute_performance, evaluate_submodel
from ivfkit.prognosis.glm import (
    ComponentProbabilities,
    CycleLikelihood,
    OutcomeFunction,
    find_posterior_mode,
)
from ivfkit.prognosis.inputs import get_derived_columns
from ivfkit.prognosis.live_birth import model as live_birth
from ivfkit.prognosis.model import PrognosisModel, Submodel, get_out_of_range_reason
from ivfkit.prognosis.splines import ColumnArrays
from ivfkit.prognosis.training import TRANSFER_TASK, PrognosisTask, SubmodelAdjustment
from ivfkit.prognosis.transfer import model as transfer
from ivfkit.stats.arrays import Floats

MIN_CYCLES = 100
MIN_CLASS_SIZE = 15
SLOPE_PRIOR_SD = 0.2


@dataclass(frozen=True)
class RecalibrationConfig:
    """The components whose `intercepts` and `slope` are refitted, and the observed outcome."""

    intercepts: tuple[str, ...]
    intercept_prior_sd: float
    slope: str | None
    outcomes: OutcomeFunction
    outcome_index: pl.Expr


@dataclass(frozen=True, eq=False)
class Recalibration:
    """`offsets` are in prior standard deviations: the intercepts first, then the slope."""

    config: RecalibrationConfig
    offsets: Floats
    covariance: Floats
    cycle_count: int

    @property
    def changes(self) -> Mapping[str, float]:
        """Each intercept's shift in log-odds, and the calibration slope."""
        config = self.config
        shifts = zip(config.intercepts, self.offsets * config.intercept_prior_sd, strict=False)
        slope = {"slope": 1 + float(self.offsets[-1]) * SLOPE_PRIOR_SD} if config.slope else {}
        return {f"{name} level": float(shift) for name, shift in shifts} | slope

    def update_submodel(self, submodel: Submodel) -> Submodel:
        directions, scope = _build_directions(submodel, self.config), submodel.scope
        fitted = submodel.fitted.apply_offsets(directions, self.offsets, self.covariance)
        population = f"{scope.population}, recalibrated on {self.cycle_count:,} local cycles"
        return Submodel(fitted, replace(scope, population=population))


def recalibrate_submodels(
    task: PrognosisTask, model: PrognosisModel, cycles: pl.DataFrame, seed: int
) -> tuple[PrognosisModel, tuple[SubmodelPerformance, ...], tuple[SubmodelAdjustment, ...]]:
    """Return the recalibrated model, its cross-validated performance and the adjustments.

    A submodel with too few local cycles is unchanged.
    """
    config = _select_config(task, cycles)

    def fit_recalibration(name: str, rows: pl.DataFrame) -> Recalibration:
        return _fit_offsets(model[name], config, live_birth.drop_zero_oocyte_cycles(name, rows))

    def refit_submodel(name: str, rows: pl.DataFrame) -> Submodel:
        return fit_recalibration(name, rows).update_submodel(model[name])

    updates: dict[str, Recalibration] = {}
    results, adjustments = [], []
    for name, submodel in model.items():
        rows = cycles.filter(task.row_filters[name], get_out_of_range_reason(submodel).is_null())
        if live_birth.has_enough_cycles(rows, MIN_CYCLES, MIN_CLASS_SIZE):
            fit, predict = partial(refit_submodel, name), task.predict
            results.append(evaluate_submodel(name, rows, fit, predict, can_fit=None, seed=seed))
            updates[name] = fit_recalibration(name, rows)
            before = compute_performance(name, "as it was", predict(name, submodel, rows))
            adjustments.append(SubmodelAdjustment(name, updates[name].changes, before))
    if not updates:
        raise InputError(
            f"Recalibration needs {MIN_CYCLES} cycles, at least {MIN_CLASS_SIZE} of them with a "
            f"birth and as many without. The {cycles.height:,} usable rows do not meet that."
        )
    # Otherwise entering `oocytes` would switch a patient back to the original population.
    source, target = live_birth.BEFORE_TREATMENT, live_birth.AFTER_RETRIEVAL
    if target in model.keys() - updates.keys() and source in updates:
        updates[target] = updates[source]
        adjustments.append(SubmodelAdjustment(target, updates[target].changes, None))
    updated = {name: update.update_submodel(model[name]) for name, update in updates.items()}
    return {**model, **updated}, tuple(results), tuple(adjustments)


def _select_config(task: PrognosisTask, cycles: pl.DataFrame) -> RecalibrationConfig:
    if task is TRANSFER_TASK:
        # The prior is wider because a latent component needs a larger shift for the same effect.
        intercepts, outcomes = ("receptivity", "viability"), transfer.compute_transfer_outcomes
        return RecalibrationConfig(intercepts, 1.0, None, outcomes, transfer.OUTCOME_INDEX)
    if cycles["embryos_transferred"].has_nulls():
        return RecalibrationConfig(("birth",), 0.5, "birth", _compute_binary, pl.col("live_birth"))
    observed = live_birth.compute_outcome_probabilities, live_birth.OUTCOME_INDEX
    return RecalibrationConfig(("transfer", "birth"), 0.5, "birth", *observed)


def _compute_binary(components: ComponentProbabilities, _: ColumnArrays) -> Floats:
    birth = live_birth.compute_current_cycle(components)[0]
    return np.stack([1 - birth, birth])


def _fit_offsets(
    submodel: Submodel, config: RecalibrationConfig, cycles: pl.DataFrame
) -> Recalibration:
    glm = submodel.fitted
    rows = cycles.with_columns(year=pl.lit(submodel.scope.year), paired=transfer.IS_DOUBLE)
    columns = get_derived_columns(glm.formula.columns)
    rows = rows.select(*columns, outcome=config.outcome_index, embryos="embryos_transferred")
    likelihood = CycleLikelihood.from_cycles(glm.formula, config.outcomes, rows, glm.moments)
    mode = find_posterior_mode(likelihood, glm.coefficients, _build_directions(submodel, config))
    return Recalibration(config, *mode, cycles.height)


def _build_directions(submodel: Submodel, config: RecalibrationConfig) -> Floats:
    """Return one column in coefficient space per offset, one prior standard deviation long."""
    formula, coefficients = submodel.fitted.formula, submodel.fitted.coefficients
    units = np.eye(len(coefficients))
    intercepts = {
        n: units[formula.coefficient_indices[f"{n}: level"][0]] for n in config.intercepts
    }
    directions = [config.intercept_prior_sd * unit for unit in intercepts.values()]
    if config.slope:
        # Centring on the mean log-odds keeps the slope independent of the intercept.
        index = list(formula.components).index(config.slope)
        mean = formula.build_weight_matrix(coefficients)[index] @ submodel.fitted.moments[0]
        scaling = units[formula.component_indices[index][0]].sum(axis=0) * coefficients
        directions.append(SLOPE_PRIOR_SD * (scaling - mean * intercepts[config.slope]))
    return np.column_stack(directions)
