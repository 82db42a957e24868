"""A cycle's embryos with their ranking, manual overrides and append-only ranking history."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime

import msgspec

from ivfkit.clinic.access import Actor, Permission
from ivfkit.clinic.db.schema import cycles, patients, rankings, transfers
from ivfkit.clinic.errors import Conflict, InvalidFields
from ivfkit.clinic.fields import validate_reason
from ivfkit.clinic.models.registry import find_active_model
from ivfkit.clinic.records.embryos import Embryo, load_embryos
from ivfkit.clinic.records.entities import (
    Cycle,
    Patient,
    Transfer,
    build_cycle,
    build_patient,
    build_transfer,
)
from ivfkit.clinic.records.ordering import RankingEntry, compute_ranking
from ivfkit.clinic.store import Clinic, Row, Transaction
from ivfkit.io.json_encoding import to_json
from ivfkit.ranking.outcomes.serialization import TASK as OUTCOME
from ivfkit.ranking.results import RankingStatus

_OVERRIDE_REASON = "Placed here by a person."


@dataclass(frozen=True)
class StoredRanking:
    """`reason` is the user's for an `override`, and otherwise the change that caused it.

    `id` is 0 for an imported cohort that has no stored ranking yet.
    """

    id: int
    places: tuple[RankingEntry, ...]
    policy: str
    override: bool
    reason: str
    at: datetime | None
    by: str

    @property
    def rules(self) -> str:
        """The policy's name with any outcome model, to complete "by the ... policy"."""
        model = next(filter(None, (entry.outcome_model for entry in self.places)), None)
        return f"model {model} and the {self.policy}" if model else self.policy


@dataclass(frozen=True)
class CycleCohort:
    """`embryos` are in the order of `ranking.places`, or by label while the ranking is hidden.

    `superseded` is the last override, if a computed ranking has replaced it.
    """

    patient: Patient
    cycle: Cycle
    embryos: tuple[Embryo, ...]
    ranking: StoredRanking | None
    superseded: StoredRanking | None
    transfers: tuple[Transfer, ...]


def _build_ranking(row: Row) -> StoredRanking:
    entries = msgspec.json.decode(row["places"], type=tuple[RankingEntry, ...])
    return StoredRanking(
        row["id"], entries, *(row[n] for n in ("policy", "override", "reason", "at", "by"))
    )


def _get_latest_ranking(
    tx: Transaction, cycle_id: int, override: bool | None = None
) -> StoredRanking | None:
    query = rankings.select().where(rankings.c.cycle_id == cycle_id).order_by(rankings.c.id.desc())
    if override is not None:
        query = query.where(rankings.c.override == override)
    row = tx.fetch_first(query.limit(1))
    return None if row is None else _build_ranking(row)


def get_ranking_id(tx: Transaction, cycle_id: int) -> int | None:
    """Return the id of the current stored ranking of `cycle_id`, if any."""
    ranking = _get_latest_ranking(tx, cycle_id)
    return ranking.id if ranking else None


def _insert_ranking(
    tx: Transaction,
    cycle_id: int,
    entries: Sequence[RankingEntry],
    policy: str,
    reason: str,
    override: bool = False,
    **author: object,
) -> None:
    values = {"places": to_json(entries).decode(), "policy": policy, "reason": reason}
    tx.insert_row(rankings, cycle_id=cycle_id, override=override, **values, **author)


def _get_ranks(entries: Sequence[RankingEntry]) -> dict[int, tuple[RankingStatus, int | None]]:
    return {entry.embryo_id: (entry.status, entry.rank) for entry in entries}


def store_initial_ranking(tx: Transaction, cycle_id: int) -> None:
    """Store the ranking of an imported cohort before its first change."""
    if _get_latest_ranking(tx, cycle_id) is None and (embryos := load_embryos(tx, cycle_id)):
        _insert_ranking(tx, cycle_id, *compute_ranking(tx, embryos), "As first recorded")


def refresh_ranking(tx: Transaction, cycle_id: int, cause: str) -> None:
    """Recompute and store the ranking. An override persists while computed ranks are equal."""
    embryos = load_embryos(tx, cycle_id)
    tx.update_row(
        cycles, cycle_id, to_review=sum(bool(e.available and e.unconfirmed) for e in embryos)
    )
    entries, policy = compute_ranking(tx, embryos)
    previous = _get_latest_ranking(tx, cycle_id, override=False)
    current = _get_latest_ranking(tx, cycle_id)
    if previous is None or current is None:
        if entries:
            _insert_ranking(tx, cycle_id, entries, policy, cause)
    elif (entries, policy) != (previous.places, previous.policy):
        _insert_ranking(tx, cycle_id, entries, policy, cause)
        if current.override and _get_ranks(entries) == _get_ranks(previous.places):
            selected = [entry.embryo_id for entry in current.places if entry.by_hand]
            overridden, author = (
                _apply_override(entries, selected),
                {"at": current.at, "by": current.by},
            )
            _insert_ranking(tx, cycle_id, overridden, policy, current.reason, True, **author)


def refresh_model_rankings(tx: Transaction, cycle_ids: Sequence[int]) -> None:
    """Refresh the rankings of `cycle_ids` if an outcome model, which reads cycles, is active."""
    if find_active_model(tx, OUTCOME):
        for id in cycle_ids:
            if get_ranking_id(tx, id):
                refresh_ranking(tx, id, "Cycle details changed")


@contextmanager
def track_ranking(tx: Transaction, cycle_id: int, cause: str) -> Iterator[None]:
    """Store the ranking before and after a change to a cohort. The cycle must be locked."""
    store_initial_ranking(tx, cycle_id)
    yield
    refresh_ranking(tx, cycle_id, cause)


def get_cohort(
    clinic: Clinic, actor: Actor, cycle_id: int, *, grade_first: bool = False
) -> CycleCohort:
    """Return the cohort. `grade_first` hides proposals and ranking until grades are confirmed."""
    with clinic.begin_read(actor) as tx:
        cycle = tx.get_row(cycles, cycle_id)
        patient, embryos = tx.get_row(patients, cycle["patient_id"]), load_embryos(tx, cycle_id)
        query = transfers.select().where(transfers.c.cycle_id == cycle_id).order_by(transfers.c.id)
        history = tuple(map(build_transfer, tx.fetch_all(query)))
        ranking, superseded = _get_latest_ranking(tx, cycle_id), None
        if ranking is None:
            ranking = StoredRanking(0, *compute_ranking(tx, embryos), False, "", None, "")
        elif not ranking.override:
            superseded = _get_latest_ranking(tx, cycle_id, override=True)
    identity = (build_patient(patient), build_cycle(cycle))
    if grade_first and any(e.available and "grade" in e.unconfirmed for e in embryos):
        return CycleCohort(*identity, tuple(map(_hide_proposals, embryos)), None, None, history)
    by_id = {embryo.id: embryo for embryo in embryos}
    ordered = tuple(by_id[entry.embryo_id] for entry in ranking.places)
    return CycleCohort(*identity, ordered, ranking, superseded, history)


def _hide_proposals(embryo: Embryo) -> Embryo:
    if "grade" not in embryo.unconfirmed:
        return embryo
    proposal, recording = (
        p and replace(p, graded=None, annotation=None, has_overlay=False)
        for p in (embryo.proposal, embryo.recording)
    )
    return replace(embryo, proposal=proposal, recording=recording)


def list_rankings(clinic: Clinic, actor: Actor, cycle_id: int) -> tuple[StoredRanking, ...]:
    """Return the stored rankings of `cycle_id`, newest first."""
    with clinic.begin_read(actor) as tx:
        return tuple(map(_build_ranking, tx.list_cycle_rows(rankings, cycle_id)))


def override_ranking(
    clinic: Clinic,
    actor: Actor,
    cycle_id: int,
    ranking_id: int,
    first_ids: Sequence[int],
    reason: str,
) -> StoredRanking:
    """Store and return a ranking with `first_ids` at the top, in that order.

    `ranking_id` is the displayed ranking. Empty `first_ids` restores the computed order.
    """
    with clinic.begin_write(actor, Permission.REVIEW) as tx:
        cycle = tx.lock_cycle(cycle_id)
        reason = validate_reason(reason)
        current = _get_latest_ranking(tx, cycle_id)
        if (current.id if current else 0) != ranking_id:
            raise Conflict("The order changed after you opened it. Look at it again first.")
        store_initial_ranking(tx, cycle_id)
        computed = _get_latest_ranking(tx, cycle_id, override=False)
        eligible_ids = {
            p.embryo_id
            for p in (computed.places if computed else ())
            if p.status != RankingStatus.INELIGIBLE
        }
        if computed is None or len(eligible_ids.intersection(first_ids)) < len(first_ids):
            raise InvalidFields({"order": "must name eligible embryos of this cycle, each once."})
        entries = _apply_override(computed.places, first_ids) if first_ids else computed.places
        _insert_ranking(tx, cycle_id, entries, computed.policy, reason, override=True)
        order = {"order": [entry.embryo for entry in entries if entry.rank]}
        patient_id, model = cycle["patient_id"], computed.rules
        tx.write_audit(
            "override ranking", f"cycle {cycle_id}", patient_id, order, reason=reason, model=model
        )
        stored = _get_latest_ranking(tx, cycle_id)
        assert stored is not None
        return stored


def _apply_override(
    entries: Sequence[RankingEntry], first_ids: Sequence[int]
) -> tuple[RankingEntry, ...]:
    by_id = {entry.embryo_id: entry for entry in entries}
    selected = [
        replace(
            by_id[id],
            status=RankingStatus.RANKED,
            rank=rank,
            reason=_OVERRIDE_REASON,
            tied_with=(),
            by_hand=True,
        )
        for rank, id in enumerate(first_ids, start=1)
    ]
    remaining = [entry for entry in entries if entry.embryo_id not in first_ids]
    ranks = [entry.rank for entry in remaining]
    for entry in remaining:
        ties = tuple(
            p.embryo for p in remaining if entry.rank and p.rank == entry.rank and p is not entry
        )
        rank = entry.rank and len(first_ids) + ranks.index(entry.rank) + 1
        selected.append(replace(entry, rank=rank, tied_with=ties))
    return tuple(selected)
