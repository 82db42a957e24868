"""The job worker. A job's results and final state commit in one transaction."""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Self

import filelock

from ivfkit.clinic.access import SYSTEM, Permission
from ivfkit.clinic.db.database import translate_storage_errors
from ivfkit.clinic.db.schema import jobs
from ivfkit.clinic.errors import StorageError, log_unexpected_error
from ivfkit.clinic.jobs.job_queue import Job, JobKind, JobState, build_job
from ivfkit.clinic.store import Clinic, Transaction
from ivfkit.domain.errors import InputError

ProgressCallback = Callable[[int, int], None]
SaveCallback = Callable[[Transaction], str]
"""Stores a job's results and returns a user-facing message, which may be empty."""
JobHandler = Callable[[Clinic, Job, ProgressCallback], SaveCallback]

MAX_ATTEMPTS = 5
_POLL_SECONDS, _PROGRESS_SECONDS, _STOP_SECONDS = 1.0, 0.25, 10.0
_log = logging.getLogger(__name__)


class _WorkerStopped(Exception):
    pass


class JobWorker:
    """A context manager with one thread for each job kind, so training never blocks analysis."""

    def __init__(self, clinic: Clinic, handlers: Mapping[JobKind, JobHandler]) -> None:
        self._clinic, self._handlers = clinic, handlers
        self._stopping = threading.Event()
        self._wake_events = {kind: threading.Event() for kind in handlers}
        self._threads = [
            threading.Thread(target=self._poll_queue, args=(kind,), daemon=True)
            for kind in handlers
        ]

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self.notify_threads()
        for thread in self._threads:
            thread.join(_STOP_SECONDS)

    def notify_threads(self) -> None:
        """Make the threads check the queue before their next poll."""
        for event in self._wake_events.values():
            event.set()

    def run_pending_jobs(self) -> int:
        """Run all queued jobs in the calling thread, and return their count."""
        return sum(map(self._drain_queue, self._handlers))

    def _poll_queue(self, kind: JobKind) -> None:
        while not self._stopping.is_set():
            self._wake_events[kind].clear()
            try:
                self._drain_queue(kind)
            except StorageError as error:
                _log.error("The job queue is blocked: %s", error)
            self._wake_events[kind].wait(_POLL_SECONDS)

    def _drain_queue(self, kind: JobKind) -> int:
        # The OS releases this lock on process exit, so any job still RUNNING was interrupted.
        lock = filelock.FileLock(
            self._clinic.directory / f"{kind}.lock", blocking=False, mode=0o600
        )
        count = 0
        with translate_storage_errors(), suppress(filelock.Timeout), lock:
            while not self._stopping.is_set() and (job := self._claim_job(kind)):
                self._run_job(job)
                count += 1
        return count

    def _claim_job(self, kind: JobKind) -> Job | None:
        query = jobs.select().where(
            jobs.c.state.in_([JobState.QUEUED, JobState.RUNNING]), jobs.c.kind == kind
        )
        with self._clinic.begin_read(SYSTEM) as tx:
            row = tx.fetch_first(query.order_by(jobs.c.tries, jobs.c.id).limit(1))
        if row is None:
            return None
        self._update_job(row["id"], state=JobState.RUNNING, tries=row["tries"] + 1, done=0)
        return build_job(row)

    def _update_job(self, job_id: int, **values: object) -> None:
        with self._clinic.begin_write(SYSTEM, Permission.REVIEW) as tx:
            tx.update_row(jobs, job_id, **values)

    def _run_job(self, job: Job) -> None:
        last_report_time, last_total = 0.0, 0

        def report_progress(done: int, total: int) -> None:
            nonlocal last_report_time, last_total
            if self._stopping.is_set():
                raise _WorkerStopped
            last_total = total
            if time.monotonic() - last_report_time > _PROGRESS_SECONDS:
                self._update_job(job.id, done=done, total=total)
                last_report_time = time.monotonic()

        try:
            if job.tries >= MAX_ATTEMPTS:  # the job may be crashing the process
                raise InputError(
                    f"It was cut off {MAX_ATTEMPTS} times. Retry it, or use other files."
                )
            save = self._handlers[job.kind](self._clinic, job, report_progress)
            with self._clinic.begin_write(SYSTEM, Permission.REVIEW) as tx:
                tx.update_row(
                    jobs,
                    job.id,
                    message=save(tx),
                    state=JobState.DONE,
                    done=last_total,
                    total=last_total,
                )
        except _WorkerStopped:
            self._update_job(job.id, state=JobState.QUEUED, tries=job.tries)
        except InputError as error:
            message = error.format_message(lambda name: f"“{name.replace('_', ' ').capitalize()}”")
            message = self._clinic.redact_paths(message)[:2000]
            self._update_job(job.id, state=JobState.FAILED, message=message)
        except Exception as error:
            self._update_job(
                job.id, state=JobState.FAILED, message=log_unexpected_error(error, f"Job {job.id}")
            )
