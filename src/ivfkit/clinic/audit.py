"""Audit trail queries. `Transaction.write_audit` inserts; triggers reject other changes."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

import msgspec
import sqlalchemy as sa

from ivfkit.clinic.access import Actor, Permission
from ivfkit.clinic.db.schema import audit, merges, patients
from ivfkit.clinic.store import Clinic, Transaction


@dataclass(frozen=True)
class AuditEntry:
    """`changes` maps an edited field to (old, new). `patient` is the patient number."""

    id: int
    at: datetime
    by: str
    action: str
    patient_id: int | None
    subject: str
    changes: dict[str, Any]
    reason: str
    model: str | None
    patient: str | None


def build_patient_filter(tx: Transaction, patient_id: int) -> sa.ColumnElement[bool]:
    """Return a filter for the entries of `patient_id` and of records merged into it."""
    merged_ids = sa.select(merges.c.former_id).where(merges.c.patient_id == patient_id)
    return audit.c.patient_id.in_([patient_id, *tx.connection.scalars(merged_ids)])


def list_entries(
    clinic: Clinic,
    actor: Actor,
    *,
    patient_id: int | None = None,
    by: str | None = None,
    before: int | None = None,
    limit: int = 100,
) -> tuple[AuditEntry, ...]:
    """Return up to `limit` entries, newest first. Pass the last id as `before` to paginate."""
    current_id = sa.func.coalesce(merges.c.patient_id, audit.c.patient_id)
    columns = (column for column in audit.c if column.name != "patient_id")
    query = sa.select(*columns, current_id.label("patient_id"), patients.c.patient)
    query = query.outerjoin_from(audit, merges, merges.c.former_id == audit.c.patient_id)
    query = query.outerjoin(patients, patients.c.id == current_id)
    query = query.order_by(audit.c.id.desc()).limit(max(1, min(limit, 1000)))
    if by is not None:
        query = query.where(audit.c.by == by)
    if before is not None:
        query = query.where(audit.c.id < before)
    with clinic.begin_read(actor, Permission.AUDIT) as tx:
        if patient_id is not None:
            query = query.where(build_patient_filter(tx, patient_id))
        rows = [dict(row) for row in tx.fetch_all(query)]
    return tuple(
        AuditEntry(**row | {"changes": msgspec.json.decode(row["changes"])}) for row in rows
    )
