"""Transfers and their outcomes."""

from collections.abc import Mapping

from ivfkit.clinic import fields
from ivfkit.clinic.access import Actor, Permission
from ivfkit.clinic.db.schema import embryos, predictions, transfers
from ivfkit.clinic.errors import Conflict, InvalidFields
from ivfkit.clinic.fields import Fate, Values, parse_fields, validate_reason
from ivfkit.clinic.records import consistency
from ivfkit.clinic.records.cohorts import get_ranking_id, track_ranking
from ivfkit.clinic.records.consistency import raise_field_errors
from ivfkit.clinic.records.embryo_values import is_available
from ivfkit.clinic.records.entities import Transfer, build_transfer, get_embryo_row
from ivfkit.clinic.records.grade_parts import infer_stage
from ivfkit.clinic.store import Clinic, Row, Transaction


def record_transfer(
    clinic: Clinic,
    actor: Actor,
    cycle_id: int,
    embryo_versions: Mapping[int, int],
    values: Values,
    reason: str = "",
) -> Transfer:
    """Insert and return a transfer. A blank `stage` is inferred from the confirmed grades.

    `embryo_versions` maps embryo ids to their displayed versions, so that a concurrent PGT
    result raises `Conflict`. An embryo excluded by its PGT result or pronuclei needs a `reason`.
    """
    with clinic.begin_write(actor, Permission.EDIT) as tx:
        cycle = tx.lock_cycle(cycle_id)
        entered = {**values, "embryos_transferred": len(embryo_versions)}
        new = parse_fields(fields.TRANSFER, entered, "transfer_date")
        raise_field_errors(consistency.find_transfer_errors(new, cycle["date"]))
        _check_unique_date(tx, cycle_id, new["transfer_date"], None)
        embryo_rows = [get_embryo_row(tx, id) for id in embryo_versions]
        if any(e["cycle_id"] != cycle_id for e in embryo_rows):
            raise Conflict("One of these embryos belongs to another cycle.")
        if not all(is_available(e["fate"]) for e in embryo_rows):
            raise Conflict("One of these embryos is no longer available. Reload.")
        new["stage"] = _resolve_stage(new.get("stage"), embryo_rows)
        labels = [e["embryo"] for e in embryo_rows]
        with track_ranking(tx, cycle_id, f"{', '.join(labels)} transferred"):
            order = get_ranking_id(tx, cycle_id)
            id = tx.insert_row(transfers, cycle_id=cycle_id, **new)
            for e in embryo_rows:
                update = {"fate": Fate.TRANSFERRED, "transfer_id": id}
                tx.update_versioned(embryos, e, embryo_versions[e["id"]], update)
        if not reason.strip() and any(map(_is_excluded, embryo_rows)):
            raise InvalidFields(
                {"reason": "is needed to transfer an embryo with abnormal PGT or 3PN."}
            )
        changes, patient_id = new | {"embryos": labels, "order": order}, cycle["patient_id"]
        tx.write_audit("add transfer", f"transfer {id}", patient_id, changes, reason=reason)
        return build_transfer(tx.get_row(transfers, id))


def _is_excluded(embryo: Row) -> bool:
    results = {embryo[name] for name in ("pgt", "pgt_m", "pgt_sr")}
    return bool(results & {"aneuploid", "affected", "unbalanced"}) or (embryo["pn"] or 0) > 2


def _resolve_stage(entered: str | None, embryo_rows: list[Row]) -> str:
    stages = {infer_stage(e["grade"]) for e in embryo_rows}
    if stage := entered or (stages.pop() if len(stages) == 1 else None):
        return stage
    raise InvalidFields({"stage": "is needed, as the confirmed grades do not settle it."})


def _check_unique_date(tx: Transaction, cycle_id: int, day: object, own_id: int | None) -> None:
    t = transfers.c
    duplicate = tx.find_row(transfers, t.cycle_id == cycle_id, t.transfer_date == day)
    if duplicate and duplicate["id"] != own_id:
        raise Conflict("This cycle already has a transfer on that day. Check the date.")


def _lock_transfer(tx: Transaction, transfer_id: int) -> tuple[Row, Row]:
    cycle = tx.lock_cycle(tx.get_row(transfers, transfer_id)["cycle_id"])
    return tx.get_row(transfers, transfer_id), cycle


def update_transfer(
    clinic: Clinic, actor: Actor, transfer_id: int, version: int, values: Values, reason: str = ""
) -> Transfer:
    """Update the outcome (`sacs`, `pregnancy`, `live_birth`, `babies`) or another field."""
    with clinic.begin_write(actor, Permission.EDIT) as tx:
        row, cycle = _lock_transfer(tx, transfer_id)
        required = ["transfer_date"] if "transfer_date" in values and row["transfer_date"] else []
        new = parse_fields(fields.TRANSFER, values, *required)
        merged = {**row, **new}
        embryo_count = len(tx.find_rows(embryos, embryos.c.transfer_id == transfer_id))
        if embryo_count and merged["embryos_transferred"] != row["embryos_transferred"]:
            raise InvalidFields(
                {"embryos_transferred": "follows the embryos. Cancel the transfer."}
            )
        raise_field_errors(consistency.find_transfer_errors(merged, cycle["date"]))
        _check_unique_date(tx, cycle["id"], merged["transfer_date"], transfer_id)
        changes, patient_id = tx.update_versioned(transfers, row, version, new), cycle["patient_id"]
        tx.write_audit(
            "edit transfer", f"transfer {transfer_id}", patient_id, changes, reason=reason
        )
        return build_transfer(tx.get_row(transfers, transfer_id))


def cancel_transfer(
    clinic: Clinic, actor: Actor, transfer_id: int, version: int, reason: str
) -> None:
    """Delete a transfer entered in error; reset its embryos to culture, or frozen if not fresh."""
    with clinic.begin_write(actor, Permission.EDIT) as tx:
        row, cycle = _lock_transfer(tx, transfer_id)
        tx.update_versioned(transfers, row, version, {})
        fresh = fields.is_fresh(row["transfer_date"], cycle["date"])
        update = {"fate": Fate.CULTURE if fresh else Fate.FROZEN, "transfer_id": None}
        with track_ranking(tx, cycle["id"], "Transfer cancelled"):
            for e in tx.find_rows(embryos, embryos.c.transfer_id == transfer_id):
                tx.update_versioned(embryos, e, e["version"], update)
        tx.delete_rows(predictions, predictions.c.transfer_id == transfer_id)
        tx.delete_rows(transfers, transfers.c.id == transfer_id)
        reason, patient_id = validate_reason(reason), cycle["patient_id"]
        tx.write_audit(
            "cancel transfer", f"transfer {transfer_id}", patient_id, dict(row), reason=reason
        )
