"""Reading patients for `counsel` and `transfer`, assigning submodels, and per-row notes."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, TypedDict

import polars as pl

from ivfkit.domain.columns import Column
from ivfkit.domain.columns.outcomes import PATIENT_COLUMNS
from ivfkit.domain.columns.risks import Risk
from ivfkit.domain.errors import InputError
from ivfkit.io.patients import PatientRows, read_patients
from ivfkit.io.tables.options import TableOptions
from ivfkit.io.tables.reader import TableSource
from ivfkit.prognosis.inputs import (
    GRADE_COLUMNS,
    get_derived_column,
    get_input_label,
    get_source_column,
)
from ivfkit.prognosis.model import PrognosisModel, get_out_of_range_reason
from ivfkit.prognosis.results import ResultTexts
from ivfkit.stats.arrays import Integers

Number = float | str | None
Flag = bool | int | str | None

CHECKED_RISKS = (Risk.EGG_SOURCE, Risk.GENETICS, Risk.SURVIVAL)
"""An unread column that suggests one of these stops `counsel`, `transfer` and `scorecard`."""
UNUSED_INPUT_NOTE = "{} was not used, as the model has no effect of it for this kind of cycle."
_AMBIGUOUS_EGG_SOURCE = "The donor's age is given, but not whether donor eggs are used."


class PatientValues(TypedDict, total=False):
    """The standard columns as keywords. `None` is missing; text is parsed like a table cell."""

    age: Number
    bmi: Number
    fsh: Number
    afc: Number
    amh: Number
    oocytes: Number
    endometrium: Number
    previous_cycles: Number
    previous_pregnancies: Number
    previous_births: Number
    tubal: Flag
    ovulatory: Flag
    male_factor: Flag
    unexplained: Flag
    endometriosis: Flag
    diminished_reserve: Flag
    uterine: Flag
    donor_eggs: Flag
    donor_age: Number
    icsi: Flag
    stage: str | None
    embryos_available: Number
    grade: str | None
    second_grade: str | None


def get_input_columns(names: Collection[str]) -> list[Column]:
    """Return the registry's columns for `names`; only `age` is required."""
    return [
        PATIENT_COLUMNS[name] if name == "age" else PATIENT_COLUMNS[name].optional()
        for name in names
    ]


def read_patient_inputs(
    table: TableSource | None,
    inputs: Collection[str],
    values: Mapping[str, object],
    options: TableOptions,
) -> PatientRows:
    """Return the rows of `table`, or one row of `values`, with the columns `inputs`.

    A value outside `inputs` is validated too, and is named in a note.
    """
    if unknown := [name for name in values if name not in PatientValues.__annotations__]:
        raise InputError(f"{unknown[0]} is not one of the inputs, which are {', '.join(inputs)}.")
    unused = [name for name, value in values.items() if value is not None and name not in inputs]
    expected = get_input_columns([*inputs, *unused, "patient"])
    patients = read_patients(table, expected, options, values, CHECKED_RISKS)
    if table is None:
        _validate_single_patient(patients.frame.row(0, named=True))
    if unused:
        note = f"Not used, as the model does not take them: {', '.join(unused)}."
        return replace(patients, notes=(*patients.notes, note))
    return patients


def _validate_single_patient(values: Mapping[str, Any]) -> None:
    """Raise `InputError` for values that in a table only get a note or a reason on their row."""
    if values["age"] is None:
        raise InputError("age is needed.")
    if values["previous_births"] and values["previous_pregnancies"] == 0:
        raise InputError(
            "{parameter} cannot be above 0 with no earlier pregnancy.", parameter="previous_births"
        )
    if values["donor_age"] is not None and values["donor_eggs"] is None:
        raise InputError(f"{_AMBIGUOUS_EGG_SOURCE} Give {{parameter}}.", parameter="donor_eggs")


def assign_submodels(
    model: PrognosisModel, patients: pl.DataFrame, selector: pl.Expr, *extra_reasons: pl.Expr
) -> pl.DataFrame:
    """Return `patients` with `submodel` from `selector`, and `reason` if there is no prediction."""
    name = pl.col("submodel")
    absent = "The model was fitted on too few cycles of this kind (" + name + ") to give a figure."
    is_ambiguous = pl.col("donor_age").is_not_null() & pl.col("donor_eggs").is_null()
    reasons = [
        "This row is left out: " + pl.col("excluded") + ".",
        pl.when(pl.col("age").is_null()).then(pl.lit("age is missing, and is always needed.")),
        pl.when(is_ambiguous).then(pl.lit(_AMBIGUOUS_EGG_SOURCE)),
        *extra_reasons,
        *(pl.when(name == key).then(get_out_of_range_reason(model[key])) for key in model),
        pl.when(~name.is_in(list(model))).then(absent),
    ]
    return patients.with_columns(submodel=selector).with_columns(reason=pl.coalesce(reasons))


def group_by_submodel(
    model: PrognosisModel, assigned: pl.DataFrame
) -> Iterator[tuple[str, Integers, pl.DataFrame]]:
    """Yield each submodel's name with the indices and the rows that it predicts."""
    for name in model:
        mask = (assigned["submodel"] == name) & assigned["reason"].is_null()
        if mask.any():
            yield name, mask.arg_true().to_numpy(), assigned.filter(mask)


def build_unused_input_notes(model: PrognosisModel, names: Iterable[str]) -> dict[str, pl.Expr]:
    """Return a note and its row condition for each of `names` that some submodel ignores."""
    notes = {}
    for name in names:
        if ignoring := [key for key, submodel in model.items() if name not in submodel.inputs]:
            is_text = name in ("stage", *GRADE_COLUMNS)
            is_set = pl.col(name).is_not_null() if is_text else pl.col(name).cast(pl.Boolean)
            note = UNUSED_INPUT_NOTE.format(get_input_label(name))
            notes[note] = pl.col("submodel").is_in(ignoring) & is_set
    return notes


def build_common_notes(model: PrognosisModel) -> dict[str, pl.Expr]:
    """Return the notes that `counsel` and `transfer` share, each with its row condition."""
    banded = [name for name in model if model[name].scope.banded_ages and name != "donor_eggs"]
    return {
        "The register pools ages 45 to 50 and holds few such births, so the fall inside that band "
        "is only a continuation of the curve.": (
            pl.col("submodel").is_in(banded) & (pl.col("age") >= 45)
        ),
        "No earlier pregnancy was given, but a birth was, which is counted as a pregnancy.": (
            (pl.col("previous_births") > 0) & (pl.col("previous_pregnancies") == 0)
        ),
        "The donor's age was not used, as the eggs are her own.": (
            pl.col("donor_age").is_not_null() & ~pl.col("donor_eggs")
        ),
    }


def build_result_texts(
    model: PrognosisModel,
    assigned: pl.DataFrame,
    notes: Mapping[str, pl.Expr],
    get_task_fields: Callable[[Mapping[str, Any]], Mapping[str, str | None]],
    **extra_keys: pl.Expr,
) -> ResultTexts:
    """Return the text fields of each row of `assigned`.

    `notes` maps each note to its row condition. `get_task_fields` returns the task's own fields
    from a row's `submodel`, `reason` and `extra_keys`.
    """
    inputs = sorted({name for submodel in model.values() for name in submodel.inputs})
    columns = {column for submodel in model.values() for column in submodel.fitted.formula.columns}
    # An input that another implies, as 0 pregnancies imply 0 births, is not missing.
    is_missing = [
        pl.all_horizontal(
            get_derived_column(c).is_null() for c in columns if get_source_column(c) == name
        )
        for name in inputs
    ]

    def get_fields(key: Mapping[str, Any]) -> dict[str, Any]:
        submodel = None if key["reason"] else model[key["submodel"]]
        missing = _unpack_bits(inputs, key["missing"])
        return {
            **get_task_fields(key),
            "population": submodel.scope.population if submodel else None,
            "missing": [name for name in missing if submodel and name in submodel.inputs],
            "notes": _unpack_bits(notes, key["notes"]) if submodel else [],
            "reason": key["reason"],
        }

    masks = {"missing": _pack_bits(is_missing), "notes": _pack_bits(notes.values())}
    keys = assigned.select("submodel", "reason", **masks, **extra_keys)
    return ResultTexts.from_keys(keys, get_fields)


def _pack_bits(conditions: Iterable[pl.Expr]) -> pl.Expr:
    bits = (c.fill_null(False).cast(pl.Int32) * 2**bit for bit, c in enumerate(conditions))
    return pl.sum_horizontal(pl.lit(0, pl.Int32), *bits)


def _unpack_bits(names: Iterable[str], mask: int) -> list[str]:
    return [name for bit, name in enumerate(names) if mask >> bit & 1]
