"""The laboratory's worklist for one day."""

from collections import Counter
from dataclasses import dataclass
from datetime import date, timedelta

import sqlalchemy as sa

from ivfkit.clinic.access import Actor
from ivfkit.clinic.db.schema import cycles, embryos, jobs, not_removed, patients, transfers
from ivfkit.clinic.fields import CULTURE_DAYS
from ivfkit.clinic.jobs.job_queue import JobState
from ivfkit.clinic.records.entities import Patient, build_patient
from ivfkit.clinic.store import Clinic

MAX_BACKLOG = 100


@dataclass(frozen=True)
class WorklistItem:
    """`day` counts from retrieval, which is day 0."""

    patient: Patient
    cycle_id: int
    cycle: str
    day: int | None
    embryos: int
    to_review: int
    analysing: int
    failed: int
    transfer_today: bool


def get_worklist(clinic: Clinic, actor: Actor, day: date | None = None) -> tuple[WorklistItem, ...]:
    """Return cycles in culture, with a transfer on `day`, or with unreviewed analyses.

    Sorted by transfer that day, then pending review, then descending culture day.
    """
    day, c = day or date.today(), cycles.c
    unfinished = sa.select(jobs.c.cycle_id, jobs.c.state).where(
        jobs.c.state.in_([JobState.QUEUED, JobState.RUNNING, JobState.FAILED]),
        jobs.c.cycle_id.is_not(None),
    )
    in_culture = sa.select(c.id).where(c.date.between(day - timedelta(CULTURE_DAYS), day))
    transfer_query = sa.select(transfers.c.cycle_id).where(transfers.c.transfer_date == day)
    review_query = sa.select(c.id).where(c.to_review > 0).order_by(c.to_review.desc(), c.id.desc())
    embryo_count = (
        sa.select(sa.func.count()).where(embryos.c.cycle_id == c.id, not_removed).scalar_subquery()
    )
    with clinic.begin_read(actor) as tx:
        states = Counter((cycle, state) for cycle, state in tx.connection.execute(unfinished))
        transfer_cycle_ids = set(tx.connection.scalars(transfer_query))
        ids = transfer_cycle_ids | {cycle for cycle, _ in states}
        ids |= {
            *tx.connection.scalars(in_culture),
            *tx.connection.scalars(review_query.limit(MAX_BACKLOG)),
        }
        columns = (
            c.id.label("cycle_id"),
            c.cycle,
            c.date,
            c.to_review,
            embryo_count.label("embryos"),
        )
        rows = tx.fetch_all(
            sa.select(patients, *columns).join_from(cycles, patients).where(c.id.in_(ids))
        )
    items = [
        WorklistItem(
            patient=build_patient(row),
            cycle_id=(id := row["cycle_id"]),
            cycle=row["cycle"],
            day=(day - row["date"]).days if row["date"] else None,
            embryos=row["embryos"],
            to_review=row["to_review"],
            analysing=states[id, JobState.QUEUED] + states[id, JobState.RUNNING],
            failed=states[id, JobState.FAILED],
            transfer_today=id in transfer_cycle_ids,
        )
        for row in rows
    ]
    items.sort(
        key=lambda i: (
            not i.transfer_today,
            not (i.to_review or i.failed),
            -(i.day or 0),
            i.cycle_id,
        )
    )
    return tuple(items)
