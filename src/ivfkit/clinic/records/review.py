"""Embryo edits and confirmations: the only path from a proposal into the record."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from ivfkit.clinic import fields, settings
from ivfkit.clinic.access import Actor, Permission
from ivfkit.clinic.db.schema import confirmations, embryos, not_removed, proposals, uploads
from ivfkit.clinic.errors import Conflict, InvalidFields, TooLarge
from ivfkit.clinic.fields import Fate, Values, normalize_key, parse_fields, validate_reason
from ivfkit.clinic.records import consistency
from ivfkit.clinic.records.cohorts import track_ranking
from ivfkit.clinic.records.consistency import raise_field_errors
from ivfkit.clinic.records.embryo_values import parse_embryo_edit
from ivfkit.clinic.records.embryos import Embryo, Proposal, build_proposal, load_embryo
from ivfkit.clinic.records.entities import get_embryo_row, lock_embryo
from ivfkit.clinic.store import Clinic, Row, Transaction

MAX_EMBRYOS = 200


@dataclass(frozen=True)
class Confirmation:
    """`proposed` is the output of `model`; `blind` means that it was hidden from the user."""

    item: str
    value: str | None
    proposed: str | None
    model: str | None
    blind: bool
    reason: str
    at: datetime
    by: str


def get_embryo(clinic: Clinic, actor: Actor, embryo_id: int) -> Embryo:
    with clinic.begin_read(actor) as tx:
        return load_embryo(tx, get_embryo_row(tx, embryo_id))


def find_embryo_id(tx: Transaction, cycle_id: int, label: str) -> int | None:
    conditions = (embryos.c.cycle_id == cycle_id, embryos.c.key == normalize_key(label))
    id: int | None = tx.connection.scalar(sa.select(embryos.c.id).where(*conditions))
    return id


def insert_embryo(tx: Transaction, cycle_id: int, values: Mapping[str, Any]) -> int:
    count_query = sa.select(sa.func.count()).where(embryos.c.cycle_id == cycle_id, not_removed)
    if tx.connection.execute(count_query).scalar_one() >= MAX_EMBRYOS:
        raise TooLarge(f"A cycle holds at most {MAX_EMBRYOS} embryos.")
    return tx.insert_row(embryos, cycle_id=cycle_id, key=normalize_key(values["embryo"]), **values)


def add_embryo(clinic: Clinic, actor: Actor, cycle_id: int, values: Values) -> Embryo:
    """Insert and return an embryo without an image. Uploads insert their own embryos."""
    with clinic.begin_write(actor, Permission.REVIEW) as tx:
        cycle = tx.lock_cycle(cycle_id)
        new = parse_embryo_edit({}, values, "embryo")
        _validate_embryo(tx, {"cycle_id": cycle_id}, new)
        with track_ranking(tx, cycle_id, f"{new['embryo']} added"):
            id = insert_embryo(tx, cycle_id, new)
        tx.write_audit("add embryo", f"embryo {id}", cycle["patient_id"], new)
        return load_embryo(tx, tx.get_row(embryos, id))


def update_embryo(
    clinic: Clinic, actor: Actor, embryo_id: int, version: int, values: Values, reason: str = ""
) -> Embryo:
    """Update the `fields.EMBRYO` and `fields.MORPHOLOGY` in `values` and return the embryo."""
    with clinic.begin_write(actor, Permission.REVIEW) as tx:
        row, cycle = lock_embryo(tx, embryo_id)
        with track_ranking(tx, cycle["id"], _describe_edit(row, values)):
            _apply_edit(tx, cycle, row, version, values, reason)
        return load_embryo(tx, row)


def update_embryos(
    clinic: Clinic,
    actor: Actor,
    cycle_id: int,
    edits: Mapping[int, tuple[int, Values]],
    reason: str = "",
) -> None:
    """Apply `edits`, {embryo id: (version, values)}, in one transaction."""
    with clinic.begin_write(actor, Permission.REVIEW) as tx:
        cycle = tx.lock_cycle(cycle_id)
        rows = [get_embryo_row(tx, id) for id in edits]
        if not rows or any(row["cycle_id"] != cycle_id for row in rows):
            raise Conflict("Nothing of this cycle was changed. Choose a value first.")
        cause = "; ".join(_describe_edit(row, edits[row["id"]][1]) for row in rows)
        with track_ranking(tx, cycle_id, cause):
            for row in rows:
                try:
                    _apply_edit(tx, cycle, row, *edits[row["id"]], reason)
                except InvalidFields as error:
                    errors = {f"{name}-{row['id']}": text for name, text in error.problems.items()}
                    raise InvalidFields(errors) from None


def _describe_edit(row: Row, values: Values) -> str:
    return f"{row['embryo']}: {', '.join(values)} changed"


def _apply_edit(
    tx: Transaction, cycle: Row, row: Row, version: int, values: Values, reason: str
) -> None:
    new = parse_embryo_edit(row, values, *({"embryo"} & values.keys()))
    _validate_embryo(tx, row, new)
    key = normalize_key(new.get("embryo", row["embryo"]))
    changes = tx.update_versioned(embryos, row, version, new | {"key": key})
    subject, patient_id = f"embryo {row['id']}", cycle["patient_id"]
    tx.write_audit("edit embryo", subject, patient_id, changes, reason=reason)


def _validate_embryo(tx: Transaction, old: Mapping[Any, Any], new: Mapping[str, Any]) -> None:
    existing_id = find_embryo_id(tx, old["cycle_id"], new["embryo"]) if "embryo" in new else None
    if existing_id not in (None, old.get("id")):
        raise Conflict("This cycle already has an embryo with that label. Give another.")
    if new.get("fate", old.get("fate")) != old.get("fate") and (
        new["fate"] == Fate.TRANSFERRED or old.get("transfer_id")
    ):
        raise InvalidFields({"fate": "follows the transfers. Record or cancel the transfer."})


def confirm_values(
    clinic: Clinic,
    actor: Actor,
    embryo_id: int,
    version: int,
    values: Values,
    *,
    proposal_id: int | None = None,
    blind: bool = False,
    reason: str = "",
) -> Embryo:
    """Store a grade or events, such as `{"grade": "4AB", "t2": 26.1}`; return the embryo.

    `proposal_id` is the displayed proposal. A blank value against it means "not seen".
    """
    with clinic.begin_write(actor, Permission.REVIEW) as tx:
        row, cycle = lock_embryo(tx, embryo_id)
        proposal = None if proposal_id is None else _get_proposal(tx, proposal_id, embryo_id)
        new = parse_fields(fields.CONFIRMED, values)
        if new.get("grade"):
            scale = proposal and proposal.graded and proposal.graded.scale
            labels = (*(scale.labels if scale else ()), *settings.read_settings(tx).scale)
            new["grade"] = consistency.normalize_grade(new["grade"], labels)
        return _apply_confirmation(tx, row, cycle, version, new, proposal, blind, reason)


def accept_proposal(
    clinic: Clinic,
    actor: Actor,
    embryo_id: int,
    version: int,
    proposal_id: int,
    items: Collection[str] | None = None,
) -> Embryo:
    """Confirm the proposed `items` unchanged, by default all unconfirmed ones."""
    with clinic.begin_write(actor, Permission.REVIEW) as tx:
        row, cycle = lock_embryo(tx, embryo_id)
        proposal = _get_proposal(tx, proposal_id, embryo_id)
        selected = load_embryo(tx, row).unconfirmed if items is None else items
        new = {item: value for item, value in proposal.values.items() if item in selected}
        return _apply_confirmation(tx, row, cycle, version, new, proposal, False, "")


def _get_proposal(tx: Transaction, proposal_id: int, embryo_id: int) -> Proposal:
    row = tx.get_row(proposals, proposal_id)
    if row["embryo_id"] != embryo_id or tx.get_row(uploads, row["upload_id"])["withdrawn"]:
        raise Conflict("That proposal is not this embryo's, or its upload was withdrawn.")
    return build_proposal(row)


def _apply_confirmation(
    tx: Transaction,
    row: Row,
    cycle: Row,
    version: int,
    new: Mapping[str, Any],
    proposal: Proposal | None,
    blind: bool,
    reason: str,
) -> Embryo:
    with track_ranking(tx, cycle["id"], f"{row['embryo']}: {', '.join(new)} confirmed"):
        write_confirmations(tx, row, cycle, version, new, proposal, blind=blind, reason=reason)
        if not new:
            raise InvalidFields({"grade": "Nothing to confirm. Enter a grade or an event."})
        raise_field_errors(consistency.find_event_errors({**row, **new}))
    return load_embryo(tx, row)


def write_confirmations(
    tx: Transaction,
    row: Row,
    cycle: Row,
    version: int,
    new: Mapping[str, Any],
    proposal: Proposal | None,
    *,
    blind: bool = False,
    reason: str,
) -> None:
    reason = validate_reason(reason, required=False)
    tx.update_versioned(embryos, row, version, new)
    proposed, model = (proposal.values, proposal.model) if proposal else ({}, None)
    common = {"proposal_id": proposal and proposal.id, "model": model, "blind": blind}
    for item, value in new.items():
        texts = {"value": _format_value(value), "proposed": _format_value(proposed.get(item))}
        tx.insert_row(
            confirmations, embryo_id=row["id"], item=item, reason=reason, **common, **texts
        )
    changes = {item: (row[item], value) for item, value in new.items()}
    patient_id = cycle["patient_id"]
    tx.write_audit(
        "confirm", f"embryo {row['id']}", patient_id, changes, reason=reason, model=model
    )


def _format_value(value: object) -> str | None:
    return None if value is None else str(value)


def list_confirmations(clinic: Clinic, actor: Actor, embryo_id: int) -> tuple[Confirmation, ...]:
    """Return the confirmations of `embryo_id`, newest first."""
    c = confirmations.c
    query = sa.select(c.item, c.value, c.proposed, c.model, c.blind, c.reason, c.at, c.by)
    with clinic.begin_read(actor) as tx:
        tx.get_row(embryos, embryo_id)
        rows = tx.connection.execute(query.where(c.embryo_id == embryo_id).order_by(c.id.desc()))
        return tuple(Confirmation(*row) for row in rows)
