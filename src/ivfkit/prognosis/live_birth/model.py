"""The live-birth model: P(fresh transfer) times P(live birth | transfer).

With separate components, a freeze-all cycle counts as no fresh birth without lowering the
probability per transfer.
"""

from collections.abc import Mapping

import numpy as np
import polars as pl

from ivfkit.prognosis.glm import ComponentProbabilities
from ivfkit.prognosis.inputs import (
    AGE_INTERACTION,
    DIAGNOSES,
    HISTORY,
    IS_DONOR,
    build_age_spline,
    trim_knots,
)
from ivfkit.prognosis.model import Submodel, build_year_terms, fit_submodel, prefix_effects
from ivfkit.prognosis.splines import ColumnArrays, Formula, Spline, Term, create_term
from ivfkit.stats.arrays import Floats

TASK = "live birth"
BEFORE_TREATMENT, AFTER_RETRIEVAL, DONOR = "before_treatment", "after_retrieval", "donor_eggs"
MODEL_INPUTS = ("age", "donor_age", *HISTORY, *DIAGNOSES, "oocytes")
MIN_CYCLES = 1000
MIN_CLASS_SIZE = 150

# The previous-cycle count of this cycle and of the next two, by component prefix.
_CYCLE_COLUMNS = {
    "": "previous_cycles",
    "second ": "cycles_before_second",
    "third ": "cycles_before_third",
}
_STEPS = ("transfer", "birth")
_ALL_CYCLES = tuple(prefix + step for prefix in _CYCLE_COLUMNS for step in _STEPS)
COMPONENTS = {BEFORE_TREATMENT: _ALL_CYCLES, AFTER_RETRIEVAL: _STEPS, DONOR: _ALL_CYCLES}

HAS_NO_OOCYTES = ~IS_DONOR & pl.col("oocytes").eq_missing(0)
ROW_FILTERS: Mapping[str, pl.Expr] = {
    BEFORE_TREATMENT: ~IS_DONOR,
    AFTER_RETRIEVAL: ~IS_DONOR & pl.col("oocytes").is_not_null(),
    DONOR: IS_DONOR,
}
"""The training cycles of each submodel."""
OUTCOME_INDEX = (pl.col("embryos_transferred") > 0).cast(pl.Int8) + pl.col("live_birth")


def compute_outcome_probabilities(components: ComponentProbabilities, _: ColumnArrays) -> Floats:
    """Return the probabilities of no transfer, a transfer without a birth, and a birth."""
    transfer, birth = components["transfer"], components["birth"]
    return np.stack([1 - transfer, transfer * (1 - birth), transfer * birth])


def compute_current_cycle(components: ComponentProbabilities) -> Floats:
    """Return the live-birth probabilities per cycle started and per transfer."""
    return np.stack([components["transfer"] * components["birth"], components["birth"]])


def compute_later_cycles(components: ComponentProbabilities) -> Floats:
    """Return the live-birth probabilities within one and within two cycles after a failed one."""
    second, third = (
        components[f"{cycle} transfer"] * components[f"{cycle} birth"]
        for cycle in ("second", "third")
    )
    return np.stack([second, second + (1 - second) * third])


def has_enough_cycles(
    cycles: pl.DataFrame, min_cycles: int = MIN_CYCLES, min_class_size: int = MIN_CLASS_SIZE
) -> bool:
    """Return whether there are `min_cycles` cycles, and `min_class_size` with each outcome."""
    births = int(cycles["live_birth"].sum())
    return cycles.height >= min_cycles and min(births, cycles.height - births) >= min_class_size


def fit_live_birth(name: str, source: str, cycles: pl.DataFrame) -> Submodel:
    """Return the submodel `name`, fitted on `cycles`; `source` describes their population."""
    cycles = drop_zero_oocyte_cycles(name, cycles).with_columns(outcome=OUTCOME_INDEX)
    formula, population = build_formula(name, cycles), describe_population(name, source)
    return fit_submodel(formula, compute_outcome_probabilities, cycles, population)


def drop_zero_oocyte_cycles(name: str, cycles: pl.DataFrame) -> pl.DataFrame:
    """Return `cycles` without those whose failure is certain for the submodel `name`."""
    return cycles.filter(~HAS_NO_OOCYTES) if name == AFTER_RETRIEVAL else cycles


def describe_population(name: str, source: str) -> str:
    return f"{source}, {'donor' if name == DONOR else 'own'} eggs"


def predict_current_cycle(submodel: Submodel, patients: pl.DataFrame, *, intervals: bool) -> Floats:
    """Return `compute_current_cycle` with limits, shape (3, 2, rows); 0 and NaN for no oocytes."""
    result = submodel.predict_outputs(patients, compute_current_cycle, intervals=intervals)
    has_no_oocytes = patients.select(HAS_NO_OOCYTES).to_series().to_numpy()
    result[:, 0, has_no_oocytes], result[:, 1, has_no_oocytes] = 0, np.nan
    return result


def build_formula(name: str, cycles: pl.DataFrame) -> Formula:
    """Return the formula of the submodel `name`, with knots that `cycles` cover."""
    shared = _build_donor_effects() if name == DONOR else _build_own_egg_effects(name, cycles)
    shared |= {"level": create_term(), **build_year_terms(cycles)}
    knots = (0, 1) if name == DONOR else trim_knots((0, 1, 2, 6), cycles["previous_cycles"])
    components: dict[str, dict[str, Term]] = {}
    for prefix, column in _CYCLE_COLUMNS.items():
        effects = shared | {"previous cycles": create_term(Spline(column, knots), prior_sd=0.5)}
        components |= {prefix + step: prefix_effects(step, effects) for step in _STEPS}
    return Formula({component: components[component] for component in COMPONENTS[name]})


def _build_own_egg_effects(name: str, cycles: pl.DataFrame) -> dict[str, Term]:
    flags = ("pregnant_before", "birth_before", *DIAGNOSES)
    effects = {"age": create_term(build_age_spline(cycles["age"]))}
    effects |= {flag: create_term(Spline(flag), prior_sd=0.5) for flag in flags}
    if name == AFTER_RETRIEVAL:
        knots = trim_knots((1, 2, 4, 8, 14, 20, 28, 40), cycles["oocytes"])
        effects["eggs"] = create_term(Spline("oocytes", knots))
        effects["eggs by age"] = Term((Spline("oocytes", (1, 15)), AGE_INTERACTION), prior_sd=0.5)
    return effects


def _build_donor_effects() -> dict[str, Term]:
    # Donor cycles are few, so this formula is small and was prespecified.
    return {
        "age": create_term(Spline("age", (34, 50)), prior_sd=0.5),
        "donor's age": create_term(Spline("donor_age", (25, 40)), prior_sd=0.5),
        "birth_before": create_term(Spline("birth_before"), prior_sd=0.5),
    }
