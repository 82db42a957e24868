"""Merging and removing records entered in error. Audit entries retain their values."""

import sqlalchemy as sa

from ivfkit.clinic import fields
from ivfkit.clinic.access import Actor, Permission
from ivfkit.clinic.db.schema import (
    REMOVED_PREFIX,
    cycles,
    embryos,
    files,
    jobs,
    media,
    merges,
    patients,
    predictions,
    search_terms,
    transfers,
    uploads,
)
from ivfkit.clinic.errors import Conflict, InvalidFields
from ivfkit.clinic.fields import normalize_key, validate_reason, validate_text
from ivfkit.clinic.records.cohorts import track_ranking
from ivfkit.clinic.records.consistency import find_age_errors
from ivfkit.clinic.records.embryo_values import has_genetic_result
from ivfkit.clinic.records.entities import Patient, build_patient, lock_embryo
from ivfkit.clinic.records.patients import index_patients, recompute_ages
from ivfkit.clinic.store import Clinic, Row, Transaction
from ivfkit.domain.columns import name_key

_MAX_DUPLICATES = 3
_AGE_TOLERANCE_YEARS = 3  # each of two ages may be off by as much as `find_age_errors` allows


def find_duplicate_patients(clinic: Clinic, actor: Actor, patient_id: int) -> tuple[Patient, ...]:
    """Return other patients with the birth date and all name words of `patient_id`."""
    with clinic.begin_read(actor) as tx:
        patient = tx.get_row(patients, patient_id)
        if not (patient["born"] and patient["name"]):
            return ()
        t, query = search_terms.c, patients.select().where(patients.c.id != patient_id)
        born, *words = (patient["born"].isoformat(), *map(name_key, patient["name"].split()[:5]))
        query = query.where(patients.c.id.in_(sa.select(t.patient_id).where(t.term == born)))
        for word in words:
            query = query.where(sa.exists().where(t.patient_id == patients.c.id, t.term == word))
        return tuple(
            map(build_patient, tx.fetch_all(query.order_by(patients.c.id).limit(_MAX_DUPLICATES)))
        )


def merge_patients(
    clinic: Clinic, actor: Actor, patient_id: int, version: int, into: str, reason: str
) -> Patient:
    """Move all records to the patient numbered `into`, and return that patient."""
    with clinic.begin_write(actor, Permission.MERGE) as tx:
        tx.lock_table(cycles)
        source = tx.lock_patient(patient_id)
        reason = validate_reason(reason)
        target_query = patients.select().where(
            patients.c.key == normalize_key(validate_text("into", into))
        )
        target = tx.fetch_first(target_query.with_for_update())
        if target is None or target["id"] == patient_id:
            raise InvalidFields({"into": "must be the other record's patient number."})
        tx.update_versioned(patients, source, version, {})
        _check_same_patient(tx, source, target)
        blanks = {name: source[name] for name in ("name", "born") if target[name] is None}
        tx.update_versioned(patients, target, target["version"], blanks)
        for table in (cycles, media, merges):
            statement = table.update().where(table.c.patient_id == patient_id)
            tx.connection.execute(statement.values(patient_id=target["id"]))
        tx.insert_row(merges, patient_id=target["id"], former_id=patient_id, key=source["key"])
        _delete_patient(tx, patient_id)
        target = tx.get_row(patients, target["id"])
        index_patients(tx, {target["id"]: target})
        if target["born"]:
            recompute_ages(tx, target["id"], None, target["born"])
        values, subject = {name: source[name] for name in fields.PATIENT}, f"patient {patient_id}"
        tx.write_audit("merge patient", subject, target["id"], values, reason=reason)
        return build_patient(target)


def _check_same_patient(tx: Transaction, source: Row, target: Row) -> None:
    if source["born"] and target["born"] and source["born"] != target["born"]:
        raise Conflict(
            "The two records have different dates of birth. If they are one woman's, correct the "
            "wrong date first."
        )
    if not (source["born"] and target["born"]):
        _check_names_and_ages(tx, source, target)
    left, right = cycles.alias(), cycles.alias()
    is_same = (left.c.key == right.c.key) | (left.c.date == right.c.date)
    query = sa.select(left.c.cycle).join_from(left, right, is_same)
    query = query.where(left.c.patient_id == source["id"], right.c.patient_id == target["id"])
    if duplicate := tx.connection.scalar(query):
        raise Conflict(
            f"Both records have a cycle with the name or date of {duplicate}. In Details, remove "
            "the one that was entered twice, or correct its name and date."
        )


def _check_names_and_ages(tx: Transaction, source: Row, target: Row) -> None:
    """Raise `Conflict` if names or ages disagree, for records without a birth date."""
    left, right = ({*map(name_key, (row["name"] or "").split())} for row in (source, target))
    if left and right and not (left <= right or right <= left):
        raise Conflict(
            f"Number {target['patient']} is {target['name']}. If that is the same woman, give both "
            "records her date of birth first."
        )
    known = (cycles.c.date.is_not(None), cycles.c.age.is_not(None))
    dated = tx.find_rows(cycles, cycles.c.patient_id.in_([source["id"], target["id"]]), *known)
    born = source["born"] or target["born"]
    years = [cycle["date"].toordinal() / 365.25 - cycle["age"] for cycle in dated]
    if any(any(find_age_errors(cycle, born)) for cycle in dated) or (
        years and max(years) - min(years) > _AGE_TOLERANCE_YEARS
    ):
        raise Conflict(
            "The ages in the two records' cycles are not one woman's. Check the number, or correct "
            "the wrong age first."
        )


def _delete_patient(tx: Transaction, patient_id: int) -> None:
    tx.delete_rows(search_terms, search_terms.c.patient_id == patient_id)
    tx.delete_rows(patients, patients.c.id == patient_id)


def remove_patient(
    clinic: Clinic, actor: Actor, patient_id: int, version: int, reason: str
) -> None:
    """Delete a patient that has no cycle and is not the target of a merge."""
    with clinic.begin_write(actor, Permission.EDIT) as tx:
        row = tx.lock_patient(patient_id)
        reason = validate_reason(reason)
        tx.update_versioned(patients, row, version, {})
        if tx.find_row(cycles, cycles.c.patient_id == patient_id):
            raise Conflict("She has a cycle. Remove that first, or merge her into her own record.")
        if tx.find_row(merges, merges.c.patient_id == patient_id):
            raise Conflict("Another record was merged into this one, so it stays.")
        _delete_patient(tx, patient_id)
        values, subject = {name: row[name] for name in fields.PATIENT}, f"patient {patient_id}"
        tx.write_audit("remove patient", subject, patient_id, values, reason=reason)


def remove_cycle(clinic: Clinic, actor: Actor, cycle_id: int, version: int, reason: str) -> int:
    """Delete a cycle with no embryo, transfer or active upload; return its patient's id."""
    with clinic.begin_write(actor, Permission.EDIT) as tx:
        row = tx.lock_cycle(cycle_id)
        reason = validate_reason(reason)
        tx.update_versioned(cycles, row, version, {})
        patient = uploads.c.cycle_id == cycle_id
        blockers = {
            "It has or had embryos, whose history stays on record.": embryos.c.cycle_id == cycle_id,
            "It has a transfer. Cancel that first.": transfers.c.cycle_id == cycle_id,
            "It has an upload. Withdraw that first, under History.": patient & ~uploads.c.withdrawn,
        }
        for message, query in blockers.items():
            if tx.connection.scalar(sa.select(sa.exists().where(query))):
                raise Conflict(f"This cycle cannot be removed. {message}")
        upload_ids = sa.select(uploads.c.id).where(patient)
        tx.delete_rows(files, files.c.upload_id.in_(upload_ids))
        for table in (uploads, jobs, predictions):
            tx.delete_rows(table, table.c.cycle_id == cycle_id)
        tx.delete_rows(cycles, cycles.c.id == cycle_id)
        patient_id: int = row["patient_id"]
        values = {name: row[name] for name in fields.CYCLE if row[name] is not None}
        tx.write_audit("remove cycle", f"cycle {cycle_id}", patient_id, values, reason=reason)
        return patient_id


def remove_embryo(clinic: Clinic, actor: Actor, embryo_id: int, version: int, reason: str) -> int:
    """Soft-delete an embryo that is not transferred, frozen or tested; return its cycle's id."""
    with clinic.begin_write(actor, Permission.REVIEW) as tx:
        (row, cycle) = lock_embryo(tx, embryo_id)
        reason = validate_reason(reason)
        if row["transfer_id"]:
            raise Conflict("This embryo is part of a transfer. Cancel that first.")
        # A later upload would re-create it as an untested embryo.
        if has_genetic_result(row) or row["fate"] == fields.Fate.FROZEN:
            raise Conflict("This embryo is frozen or has a PGT result. Correct that first.")
        with track_ranking(tx, cycle["id"], f"{row['embryo']} removed"):
            tx.update_versioned(embryos, row, version, {"key": f"{REMOVED_PREFIX}{embryo_id}"})
        values = {n: row[n] for n in fields.STORED_EMBRYO if row[n] is not None}
        subject, patient_id = f"embryo {embryo_id}", cycle["patient_id"]
        tx.write_audit("remove embryo", subject, patient_id, values, reason=reason)
        return int(cycle["id"])
