"""The registry of the clinic's own models, and the active model for each task."""

import hashlib
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import IO, Any

import msgspec

from ivfkit.clinic.access import Actor, Permission
from ivfkit.clinic.db.schema import activations, models
from ivfkit.clinic.errors import Conflict
from ivfkit.clinic.fields import CYCLE, STORED_EMBRYO, validate_reason
from ivfkit.clinic.store import Clinic, Row, Transaction
from ivfkit.domain.errors import InputError
from ivfkit.domain.estimate import Estimate
from ivfkit.io.json_encoding import to_json
from ivfkit.io.model_file import MAX_UNPACKED_BYTES, ModelCard, read_model
from ivfkit.ranking.outcomes.serialization import TASK as OUTCOME
from ivfkit.ranking.outcomes.serialization import load_embryo_model

GRADER, STAGER = "grader", "stager"


@dataclass(frozen=True)
class PartComparison:
    """Two models against confirmed grades for one component; abstention is disagreement.

    `gain` is the new model's exact agreement minus the old one's, clustered by patient.
    """

    part: str
    embryos: int
    new_kappa: Estimate | None
    old_kappa: Estimate | None
    new_agreement: float
    old_agreement: float
    gain: Estimate


@dataclass(frozen=True)
class GraderComparison:
    """Results on held-out patients, whom no model trained from these records has seen."""

    against: str
    patients: int
    parts: tuple[PartComparison, ...]
    cautions: tuple[str, ...]


@dataclass(frozen=True)
class RegisteredModel:
    id: int
    task: str
    name: str
    card: ModelCard
    comparison: GraderComparison | None
    active: bool
    path: Path
    at: datetime
    by: str


def _build_model(tx: Transaction, row: Row, active: bool) -> RegisteredModel:
    card = msgspec.json.decode(row["card"], type=ModelCard)
    comparison = row["comparison"] and msgspec.json.decode(row["comparison"], type=GraderComparison)
    name = f"{row['task']} {row['id']} ({row['digest'][:12]})"
    path = tx.blobs.get_path(row["digest"])
    return RegisteredModel(
        row["id"], row["task"], name, card, comparison, active, path, row["at"], row["by"]
    )


def _get_latest_activation(tx: Transaction, task: str) -> Row | None:
    latest = (
        activations.select().where(activations.c.task == task).order_by(activations.c.id.desc())
    )
    return tx.fetch_first(latest.limit(1))


def find_active_model(tx: Transaction, task: str) -> RegisteredModel | None:
    activation = _get_latest_activation(tx, task)
    if activation is None or activation["model_id"] is None:
        return None
    return _build_model(tx, tx.get_row(models, activation["model_id"]), True)


def get_active_model(clinic: Clinic, actor: Actor, task: str) -> RegisteredModel | None:
    """Return the active model for `task`, or `None` if the shipped model is used."""
    with clinic.begin_read(actor) as tx:
        return find_active_model(tx, task)


def get_active_model_name(clinic: Clinic, actor: Actor, task: str, shipped: Path) -> str:
    """Return the name stored with results: the active model's, or one for the file `shipped`."""
    if model := get_active_model(clinic, actor, task):
        return model.name
    return f"shipped {task} ({hashlib.sha256(shipped.read_bytes()).hexdigest()[:12]})"


def list_models(clinic: Clinic, actor: Actor) -> tuple[RegisteredModel, ...]:
    """Return all registered models, newest first."""
    with clinic.begin_read(actor, Permission.MODELS) as tx:
        rows = tx.fetch_all(models.select().order_by(models.c.id.desc()))
        latest_activations = (
            _get_latest_activation(tx, task) for task in {row["task"] for row in rows}
        )
        active = {activation["model_id"] for activation in latest_activations if activation}
        return tuple(_build_model(tx, row, row["id"] in active) for row in rows)


def insert_model(
    tx: Transaction,
    digest: str,
    card: ModelCard,
    comparison: GraderComparison | None,
    **author: Any,
) -> int:
    stored = {
        "card": to_json(card).decode(),
        "comparison": comparison and to_json(comparison).decode(),
    }
    id = tx.insert_row(models, task=card.task, digest=digest, **stored, **author)
    tx.write_audit("register model", f"model {id}", model=f"{card.task} {id} ({digest[:12]})")
    return id


def _check_inputs(path: Path) -> None:
    model, stored_fields = load_embryo_model(path), (*CYCLE, *STORED_EMBRYO)
    missing = [c.name for c in model.get_table_columns() if c.name not in stored_fields]
    if missing := missing + ["embeddings of the images"] * bool(model.metadata.network):
        raise InputError(
            f"The model needs {', '.join(missing[:10])}, which the records do not hold. Train it "
            "without them, for instance on an export of the records."
        )


def register_model(
    clinic: Clinic, actor: Actor, content: bytes | IO[bytes], *tasks: str
) -> RegisteredModel:
    """Store a model file whose card names one of `tasks`, and return it, inactive."""
    actor.require_permission(Permission.MODELS)
    with clinic.blobs.stage_blobs() as staged:
        digest = staged.write_blob(content, MAX_UNPACKED_BYTES)
        try:
            card = read_model(staged.directory / digest, *tasks).card
            if card.task == OUTCOME:
                _check_inputs(staged.directory / digest)
        except InputError as error:
            raise InputError(
                str(error).replace(str(staged.directory / digest), "The file")
            ) from None
        staged.commit()
    with clinic.begin_write(actor, Permission.MODELS) as tx:
        return _build_model(tx, tx.get_row(models, insert_model(tx, digest, card, None)), False)


def activate_model(clinic: Clinic, actor: Actor, model_id: int, reason: str) -> RegisteredModel:
    """Use `model_id` for new analyses. Stored results do not change."""
    with clinic.begin_write(actor, Permission.MODELS) as tx:
        tx.lock_table(activations)
        model = _build_model(tx, tx.get_row(models, model_id), True)
        previous = _get_latest_activation(tx, model.task)
        if previous and previous["model_id"] == model_id:
            raise Conflict("This model is already in use.")
        tx.insert_row(
            activations, task=model.task, model_id=model_id, previous_id=previous and previous["id"]
        )
        reason = validate_reason(reason)
        tx.write_audit("activate model", f"model {model_id}", reason=reason, model=model.name)
        return model


def roll_back_model(clinic: Clinic, actor: Actor, task: str, reason: str) -> RegisteredModel | None:
    """Undo the last activation for `task`; return the active model, `None` if shipped."""
    with clinic.begin_write(actor, Permission.MODELS) as tx:
        tx.lock_table(activations)
        activation = _get_latest_activation(tx, task)
        if activation is None or activation["model_id"] is None:
            raise Conflict("The shipped model is in use, so there is nothing to roll back.")
        previous = activation["previous_id"] and tx.get_row(activations, activation["previous_id"])
        values = {
            name: previous[name] if previous else None for name in ("model_id", "previous_id")
        }
        tx.insert_row(activations, task=task, **values)
        model = find_active_model(tx, task)
        reason = validate_reason(reason)
        name = model.name if model else f"shipped {task}"
        tx.write_audit(
            "roll back model", f"model {activation['model_id']}", reason=reason, model=name
        )
        return model
