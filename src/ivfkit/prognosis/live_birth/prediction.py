"""Each patient's probability of a live birth within one to three fresh cycles."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import polars as pl

from ivfkit.domain.estimate import Estimate
from ivfkit.io.patients import PatientRows
from ivfkit.prognosis.inputs import DIAGNOSES, HISTORY, IS_DONOR
from ivfkit.prognosis.live_birth.cdc import CAUSES, compute_cdc_estimate
from ivfkit.prognosis.live_birth.model import (
    AFTER_RETRIEVAL,
    BEFORE_TREATMENT,
    DONOR,
    HAS_NO_OOCYTES,
    MODEL_INPUTS,
    compute_later_cycles,
    predict_current_cycle,
)
from ivfkit.prognosis.model import PrognosisModel
from ivfkit.prognosis.patients import (
    assign_submodels,
    build_common_notes,
    build_result_texts,
    build_unused_input_notes,
    group_by_submodel,
)
from ivfkit.prognosis.results import PatientResults, deduplicate_rows, to_estimate_series
from ivfkit.reports.document import Document
from ivfkit.stats.arrays import Floats

INPUTS = tuple(dict.fromkeys((*MODEL_INPUTS, "donor_eggs", "bmi", *CAUSES)))
FEW_EGGS_NOTE = "Later cycles suppose an egg count usual for her age, so they may be too hopeful."

_OUTPUTS = ("live_birth", "per_transfer", "two_cycles", "three_cycles")
_IS_AFTER_RETRIEVAL = pl.col("submodel") == AFTER_RETRIEVAL
_IS_HIGH_RESPONSE = _IS_AFTER_RETRIEVAL & (pl.col("oocytes") > 20)


@dataclass(frozen=True, slots=True)
class InputContribution:
    """The `change` in the probability per cycle from adding `input`, and the value `reached`."""

    input: str
    change: float
    reached: float


@dataclass(frozen=True, slots=True)
class Counsel:
    """Probabilities of a live birth from a fresh transfer; if they are `None`, see `reason`."""

    live_birth: Estimate | None
    """Per cycle started. A freeze-all cycle counts as no birth."""
    per_transfer: Estimate | None
    two_cycles: Estimate | None
    """A birth within two fresh cycles at this age, assuming no dropout."""
    three_cycles: Estimate | None
    cdc: Estimate | None
    """The CDC estimator's probability: another outcome and population, with no interval."""
    basis: Literal["before_treatment", "after_retrieval", "donor_eggs"] | None
    lead: Literal["live_birth", "per_transfer"] | None
    """The field to present first."""
    outcome: str
    population: str | None
    missing: tuple[str, ...]
    """Missing inputs. The probabilities are marginalized over them, with wider intervals."""
    notes: tuple[str, ...]
    reason: str | None
    moved_by: tuple[InputContribution, ...]
    """Sequential contributions from the population mean to `live_birth`, if requested."""
    unread_columns: tuple[str, ...]
    """The headers of the table's columns that were not read."""

    requires_complete_list = True

    @staticmethod
    def list_to_document(results: PatientResults[Counsel]) -> Document:
        from ivfkit.prognosis.live_birth.report import build_counsel_document

        return build_counsel_document(results)

    @staticmethod
    def list_to_pdf(results: PatientResults[Counsel]) -> bytes | None:
        """Return the patient handout, or `None` unless `results` has exactly one row."""
        from ivfkit.prognosis.handout import render_counsel_handout

        return render_counsel_handout(results) if len(results) == 1 else None


def predict_live_birth(
    model: PrognosisModel, patients: PatientRows, *, explain: bool
) -> PatientResults[Counsel]:
    """Return a `Counsel` for each row of `patients`, with `moved_by` if `explain`."""
    rows, indices = deduplicate_rows(patients.frame.select(*INPUTS, "excluded"))
    rows = assign_submodels(model, rows, _select_submodel(model))
    outputs = _predict_outputs(model, rows, intervals=True)
    outputs.round(6, out=outputs)
    cdc = np.full((3, rows.height), np.nan)
    cdc[0] = compute_cdc_estimate(rows).to_numpy().round(6)
    cdc[0, np.isnan(outputs[0, 0])] = np.nan
    columns = [to_estimate_series(name, outputs[:, i]) for i, name in enumerate(_OUTPUTS)]
    values = pl.DataFrame([*columns, to_estimate_series("cdc", cdc)]).with_columns(
        moved_by=_compute_contributions(model, rows) if explain else pl.lit([], pl.List(pl.Null))
    )
    notes = _build_notes(model)
    texts = build_result_texts(model, rows, notes, _get_fields, high_response=_IS_HIGH_RESPONSE)
    return PatientResults(Counsel, patients, values, texts, indices)


def _get_fields(key: Mapping[str, Any]) -> dict[str, str | None]:
    lead = "per_transfer" if key["high_response"] else "live_birth"
    return {
        "basis": None if key["reason"] else key["submodel"],
        "lead": None if key["reason"] else lead,
        "outcome": "live birth from the fresh transfer",
    }


def _select_submodel(model: PrognosisModel) -> pl.Expr:
    uses_oocytes = pl.col("oocytes").is_not_null() & (AFTER_RETRIEVAL in model)
    own = pl.when(uses_oocytes).then(pl.lit(AFTER_RETRIEVAL)).otherwise(pl.lit(BEFORE_TREATMENT))
    return pl.when(IS_DONOR).then(pl.lit(DONOR)).otherwise(own)


def _predict_outputs(model: PrognosisModel, assigned: pl.DataFrame, *, intervals: bool) -> Floats:
    """Return the estimates and limits of `_OUTPUTS`, with shape (3, 4, rows)."""
    result = np.full((3, len(_OUTPUTS), assigned.height), np.nan)
    for name, indices, rows in group_by_submodel(model, assigned):
        current = predict_current_cycle(model[name], rows, intervals=intervals)
        # The register does not link cycles, so later cycles cannot use this oocyte count.
        submodel = model[BEFORE_TREATMENT if name == AFTER_RETRIEVAL else name]
        later = submodel.predict_outputs(rows, compute_later_cycles, intervals=intervals)
        later *= 1 - current[:, :1]
        later += current[:, :1]
        result[:, :2, indices], result[:, 2:, indices] = current, later
    return result


def _build_notes(model: PrognosisModel) -> dict[str, pl.Expr]:
    notes = {
        "No eggs were collected, so this cycle cannot give a birth.": HAS_NO_OOCYTES,
        FEW_EGGS_NOTE: ~IS_DONOR & (pl.col("oocytes") <= 3),
        "With this many eggs all embryos are often frozen, which counts as no fresh birth: "
        "read the chance per transfer first.": _IS_HIGH_RESPONSE,
        "oocytes was not used, as the model has no egg counts for this kind of cycle.": (
            ~_IS_AFTER_RETRIEVAL & pl.col("oocytes").is_not_null() & ~HAS_NO_OOCYTES
        ),
        "Diminished reserve and uterine factors count only in the CDC figure, so the others may "
        "be too hopeful.": pl.col("diminished_reserve") | pl.col("uterine"),
        **build_unused_input_notes(model, (*HISTORY, *DIAGNOSES)),
        **build_common_notes(model),
    }
    if any(submodel.scope.banded_ages for submodel in model.values()):
        note = "The register counts only pregnancies from treatment; hers is given that weight."
        was_pregnant = pl.max_horizontal("previous_pregnancies", "previous_births") > 0
        notes[note] = (pl.col("previous_cycles") == 0) & was_pregnant
    return notes


def _compute_contributions(model: PrognosisModel, assigned: pl.DataFrame) -> pl.Series:
    """Return `moved_by` for each row, unmasking one input at a time so that the changes sum up."""
    has_result = assigned["reason"].is_null()
    columns, previous = [], np.zeros(assigned.height)
    for index, name in enumerate(("average", *MODEL_INPUTS)):
        masked = (pl.lit(None, assigned[c].dtype).alias(c) for c in MODEL_INPUTS[index:])
        rows = assigned.with_columns(masked).with_columns(submodel=_select_submodel(model))
        value = _predict_outputs(model, rows, intervals=False)[0, 0].round(6)
        users = [key for key in model if name in model[key].inputs]
        applies = has_result
        if index:
            applies = applies & assigned["submodel"].is_in(users) & assigned[name].is_not_null()
        if name == "oocytes":
            applies |= has_result & assigned.select(HAS_NO_OOCYTES).to_series()
        step = pl.DataFrame(
            {"input": name, "change": (value - previous).round(6), "reached": value}
        )
        columns.append(step.select(pl.when(applies).then(pl.struct(pl.all())).alias(name))[name])
        previous = np.where(applies.to_numpy(), value, previous)
    return pl.DataFrame(columns).select(pl.concat_list(pl.all()).list.drop_nulls()).to_series()
