"""The background job queue, stored in the database so that it survives a restart."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any

import msgspec
import sqlalchemy as sa

from ivfkit.clinic.access import Actor, Permission
from ivfkit.clinic.db.schema import jobs
from ivfkit.clinic.errors import Conflict, Throttled
from ivfkit.clinic.store import Clinic, Row, Transaction
from ivfkit.io.json_encoding import to_json

MAX_QUEUED_JOBS = 500


class JobState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    DISMISSED = "dismissed"


class JobKind(StrEnum):
    ANALYSE = "analyse"
    TRAIN = "train"


_PERMISSIONS = {JobKind.ANALYSE: Permission.REVIEW, JobKind.TRAIN: Permission.MODELS}


@dataclass(frozen=True)
class Job:
    """`total` is 0 until the size is known. `message` holds the error or a warning."""

    id: int
    kind: JobKind
    state: JobState
    payload: Mapping[str, Any]
    cycle_id: int | None
    done: int
    total: int
    tries: int
    message: str
    at: datetime
    by: str


def build_job(row: Row) -> Job:
    typed = {"kind": JobKind(row["kind"]), "state": JobState(row["state"])}
    return Job(**{**row, **typed, "payload": msgspec.json.decode(row["payload"])})


def enqueue_job(
    tx: Transaction, kind: JobKind, payload: Mapping[str, Any], cycle_id: int | None = None
) -> Job:
    queued_count = sa.select(sa.func.count()).where(
        jobs.c.state == JobState.QUEUED, jobs.c.kind == kind
    )
    if tx.connection.execute(queued_count).scalar_one() >= MAX_QUEUED_JOBS:
        raise Throttled(f"{MAX_QUEUED_JOBS} jobs are waiting already, so nothing was saved.", 60)
    text = to_json(payload).decode()
    id = tx.insert_row(jobs, kind=kind, state=JobState.QUEUED, payload=text, cycle_id=cycle_id)
    return build_job(tx.get_row(jobs, id))


def get_job(clinic: Clinic, actor: Actor, job_id: int) -> Job:
    with clinic.begin_read(actor) as tx:
        return build_job(tx.get_row(jobs, job_id))


def list_jobs(
    clinic: Clinic, actor: Actor, *, cycle_id: int | None = None, kind: JobKind | None = None
) -> tuple[Job, ...]:
    """Return the 50 newest jobs, optionally filtered by `cycle_id` and `kind`."""
    query = jobs.select().order_by(jobs.c.id.desc()).limit(50)
    if cycle_id is not None:
        query = query.where(jobs.c.cycle_id == cycle_id)
    if kind is not None:
        query = query.where(jobs.c.kind == kind)
    with clinic.begin_read(actor) as tx:
        return tuple(map(build_job, tx.fetch_all(query)))


def retry_job(clinic: Clinic, actor: Actor, job_id: int) -> Job:
    return _update_failed_job(
        clinic, actor, job_id, "retry job", state=JobState.QUEUED, tries=0, message=""
    )


def dismiss_job(clinic: Clinic, actor: Actor, job_id: int) -> Job:
    """Remove a failed job from the worklist."""
    return _update_failed_job(clinic, actor, job_id, "dismiss job", state=JobState.DISMISSED)


def _update_failed_job(
    clinic: Clinic, actor: Actor, job_id: int, action: str, **values: object
) -> Job:
    with clinic.begin_write(actor, _PERMISSIONS[get_job(clinic, actor, job_id).kind]) as tx:
        if tx.get_row(jobs, job_id, lock=True)["state"] != JobState.FAILED:
            raise Conflict("This job has not failed.")
        tx.update_row(jobs, job_id, **values)
        tx.write_audit(action, f"job {job_id}")
        return build_job(tx.get_row(jobs, job_id))
