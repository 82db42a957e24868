"""The covariates of receptivity and viability in the embryo-uterus model, and its fit.

Clinics give two embryos to patients with a poorer prognosis, which confounds the crude comparison.
The model adjusts in three ways. Stage and history are covariates. Embryos are transferred best
first, so viability depends on the embryo's rank. `paired` absorbs the residual difference of
double transfers, so that it is not attributed to the second embryo.
"""

from collections.abc import Mapping

import polars as pl

from ivfkit.prognosis.glm import ComponentProbabilities
from ivfkit.prognosis.inputs import (
    AGE_INTERACTION,
    GRADE_COLUMNS,
    GRADE_SCALES,
    HISTORY,
    IS_DONOR,
    build_age_spline,
    trim_knots,
)
from ivfkit.prognosis.live_birth.model import DONOR, describe_population
from ivfkit.prognosis.model import Submodel, build_year_terms, fit_submodel, prefix_effects
from ivfkit.prognosis.splines import ColumnArrays, Formula, Spline, Term, create_term
from ivfkit.prognosis.transfer.embryo_uterus import compute_birth_probabilities
from ivfkit.stats.arrays import Floats

TASK = "transfer"
OWN = "own_eggs"
MODEL_INPUTS = (
    *("age", "donor_eggs", "donor_age", *HISTORY),
    *("icsi", "stage", "embryos_available", *GRADE_COLUMNS),
)
MIN_TRANSFERS = 300
MIN_BIRTHS_PER_STRATEGY = 25
MIN_MULTIPLES = 5

_NAMES = ("receptivity", "later receptivity", "first viability", "second viability", "splitting")
COMPONENTS = {OWN: _NAMES, DONOR: _NAMES}
ROW_FILTERS: Mapping[str, pl.Expr] = {OWN: ~IS_DONOR, DONOR: IS_DONOR}
OUTCOME_INDEX = pl.col("babies").clip(0, 2)
IS_DOUBLE = pl.col("embryos_transferred") == 2

# 1.3% of single-embryo births in the HFEA register are multiples; one clinic has too few to fit it.
_SPLITTING_INTERCEPT = Term(prior_mean=-4.33, prior_sd=0.5)


def compute_transfer_outcomes(components: ComponentProbabilities, columns: ColumnArrays) -> Floats:
    """Return P(no birth), P(singleton) and P(multiple) for `columns["embryos"]` embryos."""
    second = components["second viability"] * (columns["embryos"] > 1)
    embryos = [components["first viability"], second]
    return compute_birth_probabilities(components["receptivity"], embryos, components["splitting"])


def has_enough_transfers(transfers: pl.DataFrame) -> bool:
    """Return whether receptivity and viability are identifiable, which needs twin births."""
    births = transfers.filter(pl.col("babies") > 0)
    double = births.filter(IS_DOUBLE)
    return (
        transfers.height >= MIN_TRANSFERS
        and min(double.height, births.height - double.height) >= MIN_BIRTHS_PER_STRATEGY
        and (double["babies"] > 1).sum() >= MIN_MULTIPLES
    )


def fit_transfer(name: str, source: str, transfers: pl.DataFrame) -> Submodel:
    """Return the submodel `name`, fitted on single and double fresh `transfers`."""
    # The likelihood ignores the second embryo of a single transfer, but the feature moments do
    # not: impute its grade by the mean given the stage and the first embryo's grade.
    means = {p: pl.col(f"second_{p}").mean().over("stage", f"first_{p}") for p in GRADE_SCALES}
    imputed = (pl.col(f"second_{p}").fill_null(pl.when(~IS_DOUBLE).then(means[p])) for p in means)
    transfers = transfers.with_columns(*imputed, outcome=OUTCOME_INDEX, paired=IS_DOUBLE)
    formula, population = _build_formula(name, transfers), describe_population(name, source)
    return fit_submodel(formula, compute_transfer_outcomes, transfers, population)


def _build_formula(name: str, transfers: pl.DataFrame) -> Formula:
    blastocyst, paired = Spline("blastocyst"), Spline("paired")
    knots = (0, 1) if name == DONOR else trim_knots((0, 1, 3), transfers["previous_cycles"])
    uterus = {
        "level": create_term(prior_sd=1.5),
        "age": create_term(AGE_INTERACTION, prior_sd=1),
        "birth_before": create_term(Spline("birth_before"), prior_sd=0.5),
        "blastocyst": create_term(blastocyst, prior_sd=1),
        "paired": create_term(paired, prior_sd=1),
        **build_year_terms(transfers),
    }
    embryo = {
        "level": create_term(prior_sd=1.5),
        "blastocyst": create_term(blastocyst, prior_sd=1),
        "icsi": create_term(Spline("icsi"), prior_sd=0.5),
    }
    if name == DONOR:
        embryo["donor's age"] = create_term(Spline("donor_age", (25, 40)), prior_sd=0.5)
    else:
        uterus["pregnant_before"] = create_term(Spline("pregnant_before"), prior_sd=0.5)
        uterus["paired blastocysts"] = create_term(paired, blastocyst, prior_sd=0.5)
        uterus["paired by age"] = create_term(paired, AGE_INTERACTION, prior_sd=0.5)
        embryo["age"] = create_term(build_age_spline(transfers["age"]))
        embryo["blastocyst by age"] = create_term(blastocyst, AGE_INTERACTION, prior_sd=0.5)
        embryo["previous cycles"] = create_term(Spline("previous_cycles", knots), prior_sd=0.5)
    # If a table records one grade per transfer, that grade is used for both embryos.
    gradable = transfers.filter(IS_DOUBLE, pl.col("stage").ne_missing("cleavage"))
    has_second_grades = 4 * gradable["second_expansion"].count() > gradable.height

    components = []
    for column in ("previous_cycles", "cycles_before_second"):
        history = create_term(Spline(column, knots), prior_sd=0.5)
        components.append(prefix_effects("receptivity", uterus | {"previous cycles": history}))
    for ordinal in ("first", "second"):
        prefix = ordinal if has_second_grades else "first"
        grade = {p: Term((Spline(f"{prefix}_{p}", k),), 1) for p, k in GRADE_SCALES.items()}
        rank = create_term(Spline(f"{ordinal}_rank", (-2, 2)), prior_sd=4)
        components.append(prefix_effects("viability", embryo | grade | {"rank": rank}))
    splitting = {"level": _SPLITTING_INTERCEPT, "blastocyst": create_term(blastocyst, prior_sd=0.3)}
    components.append(prefix_effects("splitting", splitting))
    return Formula(dict(zip(_NAMES, components, strict=True)))
