"""Adding, editing and finding patients and their cycles."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from typing import Any

import sqlalchemy as sa

from ivfkit.clinic import fields
from ivfkit.clinic.access import Actor, Permission
from ivfkit.clinic.db.schema import cycles, merges, patients, search_terms, transfers
from ivfkit.clinic.errors import Conflict
from ivfkit.clinic.fields import Values, normalize_key, parse_fields
from ivfkit.clinic.records import consistency
from ivfkit.clinic.records.cohorts import refresh_model_rankings
from ivfkit.clinic.records.consistency import raise_field_errors
from ivfkit.clinic.records.entities import (
    Cycle,
    Patient,
    Transfer,
    build_cycle,
    build_patient,
    build_transfer,
)
from ivfkit.clinic.store import Clinic, Transaction
from ivfkit.domain.columns import name_key

MAX_SEARCH_RESULTS = 50
_DATE_PATTERN = re.compile(r"(\d{1,4})[./-](\d{1,2})[./-](\d{1,4})")


@dataclass(frozen=True)
class PatientChart:
    """One patient's cycles and transfers, newest first."""

    patient: Patient
    cycles: tuple[Cycle, ...]
    transfers: tuple[Transfer, ...]

    @property
    def planned(self) -> Cycle | None:
        """The cycle opened at counselling that has no retrieval date yet."""
        return next((c for c in self.cycles if c.cycle == fields.PLANNED and not c.date), None)


def add_patient(clinic: Clinic, actor: Actor, values: Values) -> Patient:
    """Insert and return a patient. `values` requires the number, name and date of birth."""
    with clinic.begin_write(actor, Permission.EDIT) as tx:
        new = parse_fields(fields.PATIENT, values, *fields.PATIENT)
        raise_field_errors(consistency.find_patient_errors(new))
        id = tx.insert_row(patients, key=_get_unique_key(tx, new["patient"], None), **new)
        index_patients(tx, {id: new})
        tx.write_audit("add patient", f"patient {id}", id, new)
        return build_patient(tx.get_row(patients, id))


def update_patient(
    clinic: Clinic, actor: Actor, patient_id: int, version: int, values: Values, reason: str = ""
) -> Patient:
    with clinic.begin_write(actor, Permission.EDIT) as tx:
        row = tx.lock_patient(patient_id)
        # An identifier may be corrected, but not cleared.
        new = parse_fields(
            fields.PATIENT, values, *(n for n in fields.PATIENT if n in values and row[n])
        )
        raise_field_errors(consistency.find_patient_errors(new))
        key = _get_unique_key(tx, new.get("patient", row["patient"]), patient_id)
        changes = tx.update_versioned(patients, row, version, new | {"key": key})
        index_patients(tx, {patient_id: {**row, **new}})
        if "born" in changes:
            recompute_ages(tx, patient_id, *changes["born"])
        subject = f"patient {patient_id}"
        tx.write_audit("edit patient", subject, patient_id, changes, reason=reason)
        return build_patient(tx.get_row(patients, patient_id))


def recompute_ages(tx: Transaction, patient_id: int, old: date | None, new: date) -> None:
    """Update the cycle ages that were derived from birth date `old` to match `new`."""
    query = cycles.select().where(cycles.c.patient_id == patient_id, cycles.c.date.is_not(None))
    for cycle in tx.fetch_all(query.with_for_update(key_share=True)):
        if cycle["age"] in (None, consistency.compute_age(old, cycle["date"])):
            raise_field_errors(consistency.find_age_errors({"date": cycle["date"]}, new))
            age = {"age": consistency.compute_age(new, cycle["date"])}
            tx.update_versioned(cycles, cycle, cycle["version"], age)
            refresh_model_rankings(tx, [cycle["id"]])


def _get_unique_key(tx: Transaction, number: str, own_id: int | None) -> str:
    if tx.find_row(patients, patients.c.key == normalize_key(number), patients.c.id != own_id):
        raise Conflict("Another patient already has this number. Find her by it, or correct it.")
    return normalize_key(number)


def get_search_terms(patient: Mapping[Any, Any]) -> set[str]:
    number, name = patient["patient"], unicodedata.normalize("NFC", patient.get("name") or "")
    words = [number, *re.findall(r"[1-9]\d*$", number), *name.split(), *re.findall(r"\w+", name)]
    born = patient.get("born")
    return {name_key(word) for word in words} | ({born.isoformat()} if born else set())


def index_patients(tx: Transaction, by_id: Mapping[int, Mapping[Any, Any]]) -> None:
    old = search_terms.delete().where(search_terms.c.patient_id == sa.bindparam("owner"))
    tx.execute_many(old, [{"owner": id} for id in by_id])
    terms = [
        {"patient_id": id, "term": t}
        for id, p in by_id.items()
        for t in sorted(get_search_terms(p))
    ]
    tx.execute_many(search_terms.insert(), terms)


def search_patients(clinic: Clinic, actor: Actor, text: str) -> tuple[Patient, ...]:
    """Return patients whose name, number or birth date has each word of `text` as a prefix.

    Ignores case and accents. Returns at most `MAX_SEARCH_RESULTS`, an exact number first.
    """
    text = "".join(c if c.isprintable() else " " for c in text[: fields.MAX_NAME_LENGTH])
    words = sorted(text.split(), key=len, reverse=True)[:5]
    with clinic.begin_read(actor) as tx:
        if not words:
            return ()
        first = search_terms.alias()
        ids = sa.select(first.c.patient_id).where(_build_prefix_filter(first.c.term, words[0]))
        for word in words[1:]:
            other = search_terms.alias()
            joined = other.c.patient_id == first.c.patient_id
            ids = ids.where(sa.exists().where(joined, _build_prefix_filter(other.c.term, word)))
        ids = ids.order_by(first.c.term, first.c.patient_id).limit(4 * MAX_SEARCH_RESULTS)
        patient_ids = list(dict.fromkeys(tx.connection.scalars(ids)))[:MAX_SEARCH_RESULTS]
        key = normalize_key(text)
        # Dishes and straws keep the number of a record that was merged away.
        patient_ids += tx.connection.scalars(
            sa.select(merges.c.patient_id).where(merges.c.key == key)
        )
        rows = tx.find_rows(patients, patients.c.id.in_(patient_ids) | (patients.c.key == key))
    rows.sort(key=lambda row: (row["key"] != key, name_key(row["name"] or ""), row["key"]))
    return tuple(map(build_patient, rows[:MAX_SEARCH_RESULTS]))


def _build_prefix_filter(term: sa.ColumnElement[str], word: str) -> sa.ColumnElement[bool]:
    prefix = name_key(word)
    match = (term >= prefix) & (term < prefix + "\U0010ffff")
    if day := _DATE_PATTERN.fullmatch(word):
        # 03/04/1990 matches both day-first and month-first.
        a, b, c = map(int, day.groups())
        candidates = [(a, b, c)] if a > 31 else [(c, b, a), (c, a, b)]
        return match | term.in_([f"{y:04}-{m:02}-{d:02}" for y, m, d in candidates])
    return match


def get_chart(clinic: Clinic, actor: Actor, patient_id: int) -> PatientChart:
    with clinic.begin_read(actor) as tx:
        patient, of_patient = tx.get_row(patients, patient_id), cycles.c.patient_id == patient_id
        cycle_rows = tx.find_rows(cycles, of_patient)
        transfer_rows = tx.fetch_all(sa.select(transfers).join(cycles).where(of_patient))
    cycle_rows.sort(key=lambda row: (row["date"] or date.min, row["id"]), reverse=True)
    transfer_rows.sort(key=lambda row: (row["transfer_date"] or date.min, row["id"]), reverse=True)
    history = tuple(map(build_cycle, cycle_rows)), tuple(map(build_transfer, transfer_rows))
    return PatientChart(build_patient(patient), *history)


def add_cycle(clinic: Clinic, actor: Actor, patient_id: int, values: Values) -> Cycle:
    """Insert and return a cycle. Its label defaults to its `date`, and the age is derived."""
    with clinic.begin_write(actor, Permission.EDIT) as tx:
        patient, new = tx.lock_patient(patient_id), parse_fields(fields.CYCLE, values)
        if not new.get("cycle"):
            new["cycle"] = str(
                parse_fields(fields.CYCLE, {"date": new.get("date")}, "date")["date"]
            )
        id = tx.insert_row(cycles, patient_id=patient_id, **_complete_cycle(tx, patient, {}, new))
        tx.write_audit("add cycle", f"cycle {id}", patient_id, new)
        return build_cycle(tx.get_row(cycles, id))


def update_cycle(
    clinic: Clinic, actor: Actor, cycle_id: int, version: int, values: Values, reason: str = ""
) -> Cycle:
    """Update the fields in `values` and return the cycle. A blank value clears its field."""
    with clinic.begin_write(actor, Permission.EDIT) as tx:
        row = tx.lock_cycle(cycle_id)
        patient = tx.get_row(patients, row["patient_id"])
        new = parse_fields(fields.CYCLE, values, *({"cycle"} & values.keys()))
        changes = tx.update_versioned(cycles, row, version, _complete_cycle(tx, patient, row, new))
        refresh_model_rankings(tx, [cycle_id])
        subject = f"cycle {cycle_id}"
        tx.write_audit("edit cycle", subject, patient["id"], changes, reason=reason)
        return build_cycle(tx.get_row(cycles, cycle_id))


def _complete_cycle(
    tx: Transaction, patient: Mapping[Any, Any], old: Mapping[Any, Any], new: dict[str, Any]
) -> dict[str, Any]:
    cycle = {**old, **new}
    if "cycle" not in new and cycle["date"] and old["cycle"] == fields.PLANNED:
        cycle["cycle"] = new["cycle"] = str(cycle["date"])
    derived_age = consistency.compute_age(patient["born"], old.get("date"))
    is_age_derived = old.get("age") == cycle.get("age") == derived_age
    if cycle.get("age") is None or (is_age_derived and cycle.get("date")):
        cycle["age"] = new["age"] = consistency.compute_age(patient["born"], cycle.get("date"))
    raise_field_errors(consistency.find_age_errors(cycle, patient["born"]))
    raise_field_errors(error[1:] for error in consistency.find_count_errors([cycle]))
    key = normalize_key(cycle["cycle"])
    c = cycles.c
    if tx.find_row(cycles, c.patient_id == patient["id"], c.key == key, c.id != old.get("id")):
        raise Conflict("This patient already has a cycle of that name or date. Open that one.")
    return new | {"key": key}


def get_patient_and_cycle(clinic: Clinic, actor: Actor, cycle_id: int) -> tuple[Patient, Cycle]:
    with clinic.begin_read(actor) as tx:
        cycle = tx.get_row(cycles, cycle_id)
        return build_patient(tx.get_row(patients, cycle["patient_id"])), build_cycle(cycle)
