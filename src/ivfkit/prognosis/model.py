"""A live-birth or transfer model: one submodel per kind of cycle, each with its valid ranges."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from ivfkit.outcomes.dataset import BoundedText
from ivfkit.prognosis.glm import FittedGlm, OutcomeFunction, OutputFunction, fit_glm
from ivfkit.prognosis.inputs import (
    FIXED_COLUMNS,
    compute_age_range,
    get_derived_column,
    get_derived_columns,
    get_input_label,
    get_source_column,
    has_register_age_bands,
)
from ivfkit.prognosis.results import deduplicate_rows
from ivfkit.prognosis.splines import Formula, Spline, Term, create_term
from ivfkit.stats.arrays import Floats

PREPROCESSING_VERSION = 1
# The register's donor bands run from "20 or under" to "over 35", read as five years wide.
_REGISTER_DONOR_AGES = (18.0, 40.0)


@dataclass(frozen=True, kw_only=True)
class SubmodelScope:
    """The training population. `ranges` are in completed years, and 0 or 1 for `blastocyst`."""

    population: BoundedText
    cycles: int
    year: float | None
    ranges: dict[str, tuple[float, float]]
    banded_ages: bool


@dataclass(frozen=True, eq=False)
class Submodel:
    fitted: FittedGlm
    scope: SubmodelScope

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        """The standard columns that this submodel uses."""
        columns = (c for c in self.fitted.formula.columns if c not in FIXED_COLUMNS)
        return tuple(dict.fromkeys(map(get_source_column, columns)))

    def predict_outputs(
        self,
        patients: pl.DataFrame,
        output: OutputFunction,
        *,
        paired: bool = False,
        intervals: bool = True,
    ) -> Floats:
        """Return `FittedGlm.predict_outputs` for `patients`, with `year` at its latest value."""
        frame = patients.with_columns(year=pl.lit(self.scope.year), paired=pl.lit(paired))
        names = self.fitted.formula.columns or ["age"]
        unique, indices = deduplicate_rows(frame.select(map(get_derived_column, names)))
        columns = {column.name: column.cast(pl.Float64).to_numpy() for column in unique}
        result = self.fitted.predict_outputs(columns, unique.height, output, intervals=intervals)
        return result if unique.height == patients.height else result.take(indices, axis=2)


type PrognosisModel = Mapping[str, Submodel]
"""Submodels by name. One with too few training cycles is absent."""


def fit_submodel(
    formula: Formula, outcomes: OutcomeFunction, cycles: pl.DataFrame, population: str
) -> Submodel:
    formula, scope = prepare_submodel(formula, cycles, population)
    columns = get_derived_columns(formula.columns)
    rows = cycles.select(*columns, "outcome", embryos="embryos_transferred")
    return Submodel(fit_glm(formula, outcomes, rows), scope)


def prepare_submodel(
    formula: Formula, cycles: pl.DataFrame, population: str
) -> tuple[Formula, SubmodelScope]:
    """Return `formula` without columns that are constant or over 75% missing, and the scope."""
    values = cycles.select(get_derived_columns(formula.columns))
    sparse = [c.name for c in values if 4 * c.count() < len(c) or c.drop_nulls().n_unique() < 2]
    # `second_*` columns exist only for double transfers, and share the first embryo's effects.
    formula = formula.drop_columns([name for name in sparse if not name.startswith("second_")])
    years = cycles["year"].drop_nulls().to_numpy()
    if len(years):
        first, last = int(years.min()), int(years.max())
        population += f", {first}" if first == last else f", {first}-{last} at {last}'s level"
    banded_ages = has_register_age_bands(cycles["age"])
    ranges = {"age": compute_age_range(cycles["age"])}
    for name in ("donor_age", "blastocyst"):
        if name in values.columns and values[name].count():
            observed = np.floor(values[name].drop_nulls().to_numpy())
            ranges[name] = (float(observed.min()), float(observed.max()))
    if "donor_age" in ranges and banded_ages:
        ranges["donor_age"] = _REGISTER_DONOR_AGES
    return formula, SubmodelScope(
        population=population,
        cycles=cycles.height,
        year=float(years.max()) if len(years) else None,
        ranges=ranges,
        banded_ages=banded_ages,
    )


def build_year_terms(cycles: pl.DataFrame) -> dict[str, Term]:
    """Return a linear trend in `year`, or no term if `cycles` span fewer than two years."""
    years = cycles["year"].drop_nulls().unique().sort().to_list()
    if len(years) < 2:
        return {}
    return {"year": create_term(Spline("year", (years[0], years[-1])), prior_sd=0.2)}


def prefix_effects(prefix: str, effects: Mapping[str, Term]) -> dict[str, Term]:
    return {f"{prefix}: {name}": term for name, term in effects.items()}


def get_out_of_range_reason(submodel: Submodel) -> pl.Expr:
    """Return an expression for why a row is outside `submodel.scope.ranges`; null if inside."""
    reasons = []
    for name, (low, high) in submodel.scope.ranges.items():
        value = get_derived_columns([name])[0] if name == "blastocyst" else pl.col(name).floor()
        reason = (
            "The model was fitted on no transfer at this stage, so it gives no figure."
            if name == "blastocyst"
            else f"The model was fitted on {get_input_label(name)} {low:g}-{high:g}, and gives no "
            "figure outside it."
        )
        reasons.append(pl.when(~value.is_between(low, high)).then(pl.lit(reason)))
    return pl.coalesce(reasons)
