"""Predictions given to patients, and their evaluation against observed outcomes."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any, Literal, get_args

import msgspec
import sqlalchemy as sa

from ivfkit.clinic.access import Actor, Permission
from ivfkit.clinic.db.schema import cycles, predictions, transfers
from ivfkit.clinic.errors import Conflict, InvalidFields
from ivfkit.clinic.fields import RESULTS, is_fresh, validate_text
from ivfkit.clinic.records.entities import infer_outcomes
from ivfkit.clinic.store import Clinic, Row, Transaction
from ivfkit.domain.errors import InputError
from ivfkit.domain.estimate import Estimate
from ivfkit.evidence.validation import validate_score
from ivfkit.evidence.validation.results import Validation
from ivfkit.io.json_encoding import to_json
from ivfkit.stats.intervals import compute_wilson_interval

Outcome = Literal["live_birth", "pregnancy", "fresh_live_birth"]
"""The first two are of one transfer. The last is of a cycle's fresh transfer, if it has one."""

_DUE_DAYS = {"pregnancy": 42, "live_birth": 300, "fresh_live_birth": 300}


@dataclass(frozen=True)
class StoredPrediction:
    """A prediction that was not made `in_advance` of its outcome is never evaluated."""

    id: int
    cycle_id: int
    transfer_id: int | None
    outcome: str
    model: str
    probability: Estimate
    inputs: Mapping[str, Any]
    in_advance: bool
    at: datetime
    by: str


@dataclass(frozen=True)
class PredictionCheck:
    """One model's latest prediction for each cycle or transfer, against the observed outcomes.

    `validation` is `None`, with the `reason`, while there are too few outcomes.
    """

    model: str
    outcome: str
    known: int
    pending: int
    predicted: float | None
    observed: Estimate | None
    validation: Validation | None
    reason: str


def _build_prediction(row: Row) -> StoredPrediction:
    values = dict(row)
    probability = Estimate(values.pop("estimate"), values.pop("low"), values.pop("high"))
    return StoredPrediction(
        **values | {"inputs": msgspec.json.decode(row["inputs"])}, probability=probability
    )


def store_prediction(
    clinic: Clinic,
    actor: Actor,
    cycle_id: int,
    outcome: Outcome,
    probability: Estimate,
    *,
    model: str,
    inputs: Mapping[str, Any],
    transfer_id: int | None = None,
) -> StoredPrediction:
    with clinic.begin_write(actor, Permission.COUNSEL) as tx:
        cycle = tx.lock_cycle(cycle_id)
        if outcome not in get_args(Outcome) or (outcome == "fresh_live_birth") == bool(transfer_id):
            raise InvalidFields(
                {"outcome": "is fresh_live_birth, or a transfer's live_birth or pregnancy."}
            )
        if not 0 <= probability.estimate <= 1:
            raise InvalidFields({"probability": "must be from 0 to 1."})
        transfer_rows = tx.find_rows(transfers, transfers.c.cycle_id == cycle_id)
        if transfer_id and transfer_id not in {row["id"] for row in transfer_rows}:
            raise Conflict("That transfer belongs to another cycle.")
        context = [row for row in transfer_rows if transfer_id in (None, row["id"])]
        id = tx.insert_row(
            predictions,
            cycle_id=cycle_id,
            transfer_id=transfer_id,
            outcome=outcome,
            estimate=probability.estimate,
            low=probability.low,
            high=probability.high,
            model=validate_text("model", model),
            inputs=to_json(inputs).decode(),
            in_advance=all(row[field] is None for row in context for field in RESULTS),
        )
        changes = {str(outcome): probability}
        patient_id = cycle["patient_id"]
        tx.write_audit("predict", f"cycle {cycle_id}", patient_id, changes, model=model)
        return _build_prediction(tx.get_row(predictions, id))


def list_predictions(clinic: Clinic, actor: Actor, cycle_id: int) -> tuple[StoredPrediction, ...]:
    """Return the predictions for `cycle_id`, newest first."""
    with clinic.begin_read(actor) as tx:
        return tuple(map(_build_prediction, tx.list_cycle_rows(predictions, cycle_id)))


def evaluate_predictions(clinic: Clinic, actor: Actor) -> tuple[PredictionCheck, ...]:
    p, groups = predictions.c, dict[tuple[str, str], list[tuple[Row, bool | None]]]()
    latest = sa.select(sa.func.max(p.id)).where(p.in_advance)
    latest = latest.group_by(p.model, p.outcome, p.cycle_id, p.transfer_id)
    columns = (p.model, p.outcome, p.cycle_id, p.transfer_id, p.estimate)
    context = (cycles.c.patient_id, cycles.c.age, cycles.c.date, transfers.c.transfer_date)
    query = sa.select(*columns, *context).join_from(predictions, cycles)
    query = query.outerjoin(transfers, transfers.c.id == p.transfer_id)
    with clinic.begin_read(actor, Permission.QUALITY) as tx:
        transfer_rows = _group_transfers_by_cycle(tx)
        for row in tx.fetch_all(query.where(p.id.in_(latest)).order_by(p.id)):
            observed = _get_observed_outcome(row, transfer_rows.get(row["cycle_id"], []))
            groups.setdefault((row["model"], row["outcome"]), []).append((row, observed))
    return tuple(_evaluate_model(*key, rows) for key, rows in sorted(groups.items()))


def _group_transfers_by_cycle(tx: Transaction) -> dict[int, list[Row]]:
    by_cycle: dict[int, list[Row]] = {}
    predicted = transfers.c.cycle_id.in_(sa.select(predictions.c.cycle_id))
    for row in tx.fetch_all(transfers.select().where(predicted).order_by(transfers.c.id)):
        by_cycle.setdefault(row["cycle_id"], []).append(row)
    return by_cycle


def _get_observed_outcome(prediction: Row, transfer_rows: list[Row]) -> bool | None:
    if prediction["transfer_id"]:
        transfer = next(row for row in transfer_rows if row["id"] == prediction["transfer_id"])
        return _get_transfer_outcome(transfer, prediction["outcome"])
    if prediction["date"] is None:
        return None
    fresh = [row for row in transfer_rows if is_fresh(row["transfer_date"], prediction["date"])]
    return _get_transfer_outcome(fresh[0], "live_birth") if fresh else False


def _get_transfer_outcome(transfer: Row, outcome: str) -> bool | None:
    pregnancy, birth = infer_outcomes(*(transfer[name] for name in RESULTS))
    return pregnancy if outcome == "pregnancy" else birth


def _evaluate_model(
    model: str, outcome: str, rows: list[tuple[Row, bool | None]]
) -> PredictionCheck:
    # Failures are known within weeks and births only after months. To avoid censoring bias,
    # evaluate a prediction only after `_DUE_DAYS`.
    known = [
        (row, observed)
        for row, observed in rows
        if observed is not None and _is_outcome_due(row, outcome)
    ]
    if not known:
        return PredictionCheck(
            model, outcome, 0, len(rows), None, None, None, "No outcome is due yet."
        )
    events = [float(observed) for _, observed in known]
    probabilities = [row["estimate"] for row, _ in known]
    ages = [row["age"] for row, _ in known]
    validation, reason = None, ""
    try:
        validation = validate_score(
            events,
            probabilities,
            patient=[row["patient_id"] for row, _ in known],
            age=None if all(age is None for age in ages) else ages,
            score_name=model,
            outcome_name=outcome.replace("_", " "),
            probability=True,
        )
    except InputError as error:
        reason = str(error)
    n = len(known)
    rate = compute_wilson_interval(sum(events) / n, n)
    return PredictionCheck(
        model, outcome, n, len(rows) - n, sum(probabilities) / n, rate, validation, reason
    )


def _is_outcome_due(prediction: Row, outcome: str) -> bool:
    start = prediction["transfer_date"] or prediction["date"]
    return bool(start and (date.today() - start).days >= _DUE_DAYS[outcome])
