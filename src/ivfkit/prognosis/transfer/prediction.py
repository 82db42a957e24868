"""Birth probabilities for a single, a double and two sequential single transfers."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
import polars as pl

from ivfkit.domain.estimate import Estimate
from ivfkit.io.patients import PatientRows
from ivfkit.prognosis.glm import ComponentProbabilities
from ivfkit.prognosis.inputs import GRADE_COLUMNS, GRADE_FEATURES, HISTORY, IS_DONOR
from ivfkit.prognosis.live_birth.model import DONOR
from ivfkit.prognosis.model import PrognosisModel
from ivfkit.prognosis.patients import (
    assign_submodels,
    build_common_notes,
    build_result_texts,
    build_unused_input_notes,
    group_by_submodel,
)
from ivfkit.prognosis.results import PatientResults, deduplicate_rows, to_estimate_series
from ivfkit.prognosis.transfer.embryo_uterus import (
    combine_sequential_transfers,
    compute_birth_probabilities,
)
from ivfkit.prognosis.transfer.model import MODEL_INPUTS, OWN
from ivfkit.reports.document import Document
from ivfkit.stats.arrays import Floats

INPUTS = (*MODEL_INPUTS, "oocytes")
"""`oocytes` is not a covariate, but 0 or 1 bounds `embryos_available`."""
ONLY_ONE_NOTE = (
    "Only one embryo is available, so two is no choice. Any figure for two supposes a second."
)
THAW_SURVIVAL = 0.9
"""The Vienna consensus's competency value for blastocysts (2017, second-hand)."""

_STRATEGIES = ("one", "two", "two_in_turn")
_OUTCOMES = ("none", "singleton", "multiple", "birth")
_LATENT = ("receptivity", "viability", "second_viability")
_CONSTANT_FIELDS = {"default": "one", "outcome": "babies born alive, per fresh transfer"}


@dataclass(frozen=True, slots=True)
class TransferOutcomes:
    """`none`, `singleton` and `multiple` sum to 1; `birth` is `singleton + multiple`."""

    none: Estimate
    singleton: Estimate
    multiple: Estimate
    birth: Estimate


@dataclass(frozen=True, slots=True)
class TransferAdvice:
    """Three transfer strategies for one patient; if they are `None`, see `reason`."""

    one: TransferOutcomes | None
    two: TransferOutcomes | None
    two_in_turn: TransferOutcomes | None
    """A fresh transfer of the best embryo and, if no birth follows, a frozen one of the second."""
    receptivity: Estimate | None
    viability: Estimate | None
    second_viability: Estimate | None
    thaw_survival: float
    """The thaw survival probability that `two_in_turn` assumes."""
    default: Literal["one"]
    outcome: str
    population: str | None
    missing: tuple[str, ...]
    """Missing inputs. The probabilities are marginalized over them, with wider intervals."""
    notes: tuple[str, ...]
    reason: str | None
    unread_columns: tuple[str, ...]
    """The headers of the table's columns that were not read."""

    requires_complete_list = True

    @staticmethod
    def list_to_document(results: PatientResults[TransferAdvice]) -> Document:
        from ivfkit.prognosis.transfer.report import build_transfer_document

        return build_transfer_document(results)

    @staticmethod
    def list_to_pdf(results: PatientResults[TransferAdvice]) -> bytes | None:
        """Return the patient handout, or `None` unless `results` has exactly one row."""
        from ivfkit.prognosis.handout import render_transfer_handout

        return render_transfer_handout(results) if len(results) == 1 else None


def compute_strategy_outcomes(
    components: ComponentProbabilities, thaw_survival: float = THAW_SURVIVAL
) -> Floats:
    """Return 15 stacked probabilities: `_OUTCOMES` for each of `_STRATEGIES`, then `_LATENT`."""
    receptivity, splitting = components["receptivity"], components["splitting"]
    first, second = components["first viability"], components["second viability"]
    single = compute_birth_probabilities(receptivity, [first], splitting)
    double = compute_birth_probabilities(receptivity, [first, second], splitting)
    thawed = [second * thaw_survival]
    frozen = compute_birth_probabilities(components["later receptivity"], thawed, splitting)
    strategies = (single, double, combine_sequential_transfers(single, frozen))
    outcomes = [row for strategy in strategies for row in (*strategy, 1 - strategy[0])]
    return np.array([*outcomes, receptivity, first, second])


def predict_transfer(
    model: PrognosisModel, patients: PatientRows, thaw_survival: float
) -> PatientResults[TransferAdvice]:
    """Return a `TransferAdvice` for each row; `patients` has `INPUTS` and `GRADE_FEATURES`."""
    oocyte_bound = pl.when(~IS_DONOR & (pl.col("oocytes") <= 1)).then("oocytes")
    frame = patients.frame.with_columns(pl.col("embryos_available").fill_null(oocyte_bound))
    rows, indices = deduplicate_rows(frame.select(*MODEL_INPUTS, *GRADE_FEATURES, "excluded"))
    no_embryo = pl.when(pl.col("embryos_available") == 0).then(pl.lit("No embryo is available."))
    selector = pl.when(IS_DONOR).then(pl.lit(DONOR)).otherwise(pl.lit(OWN))
    rows = assign_submodels(model, rows, selector, no_embryo)
    outputs = iter(_predict_outputs(model, rows, thaw_survival).swapaxes(0, 1))
    struct = pl.when(pl.col("none").is_not_null()).then(pl.struct(_OUTCOMES))
    columns = [
        pl.DataFrame([to_estimate_series(outcome, next(outputs)) for outcome in _OUTCOMES])
        .select(struct.alias(strategy))
        .to_series()
        for strategy in _STRATEGIES
    ]
    columns += [to_estimate_series(name, next(outputs)) for name in _LATENT]
    values = pl.DataFrame(columns).with_columns(thaw_survival=pl.lit(thaw_survival, pl.Float64))
    texts = build_result_texts(model, rows, _build_notes(model), lambda _: _CONSTANT_FIELDS)
    return PatientResults(TransferAdvice, patients, values, texts, indices)


def _predict_outputs(model: PrognosisModel, assigned: pl.DataFrame, thaw_survival: float) -> Floats:
    """Return `compute_strategy_outcomes` with limits, shape (3, 15, rows).

    Estimates use `paired=False`, as single transfer is the default. A patient's `paired` is
    unobserved, so each interval is the union of the intervals for both values.
    """
    result = np.full((3, len(_STRATEGIES) * len(_OUTCOMES) + len(_LATENT), assigned.height), np.nan)
    output = partial(compute_strategy_outcomes, thaw_survival=thaw_survival)
    for name, indices, rows in group_by_submodel(model, assigned):
        single = model[name].predict_outputs(rows, output)
        paired = model[name].predict_outputs(rows, output, paired=True)
        allows_double = rows["embryos_available"].ne_missing(1).to_numpy()
        np.minimum(single[1], paired[1], out=single[1], where=allows_double)
        np.maximum(single[2], paired[2], out=single[2], where=allows_double)
        result[:, :, indices] = single
    return result


def _build_notes(model: PrognosisModel) -> dict[str, pl.Expr]:
    ungraded = [name for name, submodel in model.items() if "grade" not in submodel.inputs]
    return {
        ONLY_ONE_NOTE: pl.col("embryos_available") == 1,
        **build_unused_input_notes(model, (*HISTORY, "icsi", "stage", *GRADE_COLUMNS)),
        "Gardner grades are for blastocysts, so none was used for these cleavage embryos.": (
            ~pl.col("submodel").is_in(ungraded)
            & pl.col("grade").is_not_null()
            & (pl.col("stage") == "cleavage")
        ),
        **build_common_notes(model),
    }
