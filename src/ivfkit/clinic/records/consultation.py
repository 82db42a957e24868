"""Defaults for the counselling form from the record, and saving its values to a cycle."""

import math
from datetime import date
from typing import Any

from ivfkit.clinic import fields
from ivfkit.clinic.access import Actor, Permission
from ivfkit.clinic.errors import InvalidFields
from ivfkit.clinic.fields import Value, Values, parse_fields
from ivfkit.clinic.records import consistency, patients
from ivfkit.clinic.records.cohorts import CycleCohort
from ivfkit.clinic.records.consistency import raise_field_errors
from ivfkit.clinic.records.entities import Cycle, Patient
from ivfkit.clinic.records.grade_parts import infer_stage
from ivfkit.clinic.records.patients import PatientChart
from ivfkit.clinic.store import Clinic
from ivfkit.ranking.results import RankingStatus

_AFTER_RETRIEVAL = ("oocytes", "endometrium")


def get_pretreatment_defaults(chart: PatientChart) -> dict[str, Value]:
    """Return the current age and the latest cycle's diagnoses; test results are not reused."""
    latest = chart.cycles[0].values if chart.cycles else {}
    return {name: latest.get(name) for name in fields.DIAGNOSES} | {
        "age": _compute_current_age(chart.patient)
    }


def get_cycle_defaults(cohort: CycleCohort) -> dict[str, Value]:
    values = dict(cohort.cycle.values)
    return (
        values
        | {"age": values["age"] or _compute_current_age(cohort.patient)}
        | _get_transfer_defaults(cohort)
    )


def _compute_current_age(patient: Patient) -> int | None:
    return consistency.compute_age(patient.born, date.today())


def _get_transfer_defaults(cohort: CycleCohort) -> dict[str, Value]:
    """Return stage, count and best grades if all are confirmed and none is transferred."""
    if cohort.transfers or cohort.ranking is None:
        return {}
    usable = [
        embryo
        for embryo, entry in zip(cohort.embryos, cohort.ranking.places, strict=True)
        if entry.status != RankingStatus.INELIGIBLE
    ]
    if not usable or any("grade" in embryo.unconfirmed for embryo in usable):
        return {}
    if (stage := infer_stage(usable[0].grade)) is None:
        return {}
    grades = [embryo.grade for embryo in usable if infer_stage(embryo.grade) == stage]
    best = zip(("grade", "second_grade"), grades if stage == "blastocyst" else (), strict=False)
    return {"stage": stage, "embryos_available": len(grades), **dict(best)}


def plan_cycle(clinic: Clinic, actor: Actor, patient_id: int, values: Values) -> Cycle:
    """Insert and return an undated cycle with the counselling `values`."""
    actor.require_permission(Permission.COUNSEL)
    new = _parse_cycle_values(patients.get_chart(clinic, actor, patient_id).patient, None, values)
    return patients.add_cycle(clinic, actor, patient_id, new | {"cycle": fields.PLANNED})


def save_cycle_values(
    clinic: Clinic, actor: Actor, cycle_id: int, version: int, values: Values
) -> None:
    """Update the cycle with the changed counselling `values`. Blanks are ignored."""
    actor.require_permission(Permission.COUNSEL)
    patient, cycle = patients.get_patient_and_cycle(clinic, actor, cycle_id)
    new = _parse_cycle_values(patient, cycle, values)
    if changed := {
        n: value for n, value in new.items() if not _is_same_value(value, cycle.values[n])
    }:
        patients.update_cycle(clinic, actor, cycle_id, version, changed, "Counselling")


def _parse_cycle_values(patient: Patient, cycle: Cycle | None, values: Values) -> dict[str, Any]:
    parsed = parse_fields(
        fields.CYCLE, {n: value for n, value in values.items() if n in fields.CYCLE}
    )
    new = {name: value for name, value in parsed.items() if value is not None}
    if cycle and cycle.cycle != fields.PLANNED:
        return new
    if premature := new.keys() & _AFTER_RETRIEVAL:
        message = "cannot go on record before the retrieval. Leave it blank to keep the figure."
        raise InvalidFields(dict.fromkeys(sorted(premature), message))
    if patient.born:  # her age at retrieval will be worked out then
        today = {"date": date.today(), "age": new.pop("age", None)}
        raise_field_errors(consistency.find_age_errors(today, patient.born))
    return new


def _is_same_value(entered: Any, stored: Any) -> bool:
    """Compare floats to the six significant digits that a form displays."""
    if isinstance(stored, float):
        return math.isclose(entered, stored, rel_tol=1e-5)
    return bool(entered == stored)
