"""Uploads of images and recordings to a cycle. Each file digest belongs to one patient."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import IO

import msgspec
import sqlalchemy as sa

from ivfkit.clinic.access import Actor, Permission
from ivfkit.clinic.db.blob_store import MAX_FILE_BYTES, StagingArea
from ivfkit.clinic.db.database import translate_storage_errors
from ivfkit.clinic.db.schema import cycles, embryos, files, jobs, media, patients, uploads
from ivfkit.clinic.errors import Conflict, InvalidFields, TooLarge, WrongPatient
from ivfkit.clinic.fields import find_text_error, validate_reason
from ivfkit.clinic.jobs.job_queue import Job, JobKind, JobState, build_job, enqueue_job
from ivfkit.clinic.records.cohorts import track_ranking
from ivfkit.clinic.records.embryos import get_confirmation_sources
from ivfkit.clinic.records.entities import get_embryo_row
from ivfkit.clinic.records.review import write_confirmations
from ivfkit.clinic.store import Clinic, Row, Transaction
from ivfkit.io.json_encoding import to_json

MAX_FILES, MAX_BYTES, MAX_DEPTH = 100_000, MAX_FILE_BYTES, 16
_NOT_MEDIA = (".csv", ".txt", ".md", ".xml", ".json", ".xlsx", ".pdf", ".db", ".ini", ".log")
_BATCH_SIZE = 5_000


@dataclass(frozen=True)
class UploadOptions:
    """Options of `grade` and `annotate`. `times` names the uploaded table of frame times."""

    day: int | None = None
    pixel_size_um: float | None = None
    interval: float | None = None
    start: float | None = None
    grade_at: float | None = None
    times: str | None = None


@dataclass(frozen=True)
class Upload:
    id: int
    cycle_id: int
    embryo_id: int | None
    options: UploadOptions
    withdrawn: bool
    at: datetime
    by: str


def build_upload(row: Row) -> Upload:
    return Upload(**{**row, "options": msgspec.json.decode(row["options"], type=UploadOptions)})


def add_upload(
    clinic: Clinic,
    actor: Actor,
    cycle_id: int,
    contents: Iterable[tuple[str, bytes | IO[bytes]]],
    options: UploadOptions | None = None,
    *,
    embryo_id: int | None = None,
) -> Job:
    """Store `contents`, (relative path, data) pairs, atomically and return the analysis job.

    Embryos are matched or added by file name, unless `embryo_id` is given.
    """
    options = options or UploadOptions()
    with clinic.begin_read(actor, Permission.REVIEW) as tx:
        tx.get_row(cycles, cycle_id)
        if embryo_id is not None and get_embryo_row(tx, embryo_id)["cycle_id"] != cycle_id:
            raise Conflict("That embryo belongs to another cycle.")
    with clinic.blobs.stage_blobs() as staged:
        digests = _stage_files(staged, contents)
        _check_options(options, digests)
        images = {d: name for name, d in digests.items() if not name.lower().endswith(_NOT_MEDIA)}
        with clinic.begin_write(actor, Permission.REVIEW) as tx:
            patient_id = tx.lock_cycle(cycle_id)["patient_id"]
            _assign_media_owner(tx, patient_id, images)
            options_json = to_json(options).decode()
            id = tx.insert_row(
                uploads, cycle_id=cycle_id, embryo_id=embryo_id, options=options_json
            )
            rows = [{"upload_id": id, "name": name, "digest": d} for name, d in digests.items()]
            tx.execute_many(files.insert(), rows)
            tx.write_audit("upload", f"upload {id}", patient_id, {"files": len(digests)})
            job = enqueue_job(tx, JobKind.ANALYSE, {"upload_id": id}, cycle_id)
            staged.commit()
    return job


def _check_options(options: UploadOptions, digests: dict[str, str]) -> None:
    if options.times is not None and options.times not in digests:
        raise InvalidFields({"times": "must be one of the uploaded files."})
    if options.day is not None and not 0 <= options.day <= 8:
        raise InvalidFields({"day": "must be from 0 to 8."})


def _stage_files(
    staged: StagingArea, contents: Iterable[tuple[str, bytes | IO[bytes]]]
) -> dict[str, str]:
    digests: dict[str, str] = {}
    seen_names, directories, remaining_bytes = set[str](), set[str](), MAX_BYTES
    for raw_name, content in contents:
        parts = raw_name.replace("\\", "/").split("/")
        if find_text_error(raw_name, 1000) or any(
            part in ("", ".", "..") or ":" in part or len(part.encode()) > 200 for part in parts
        ):
            raise InvalidFields({"files": "One has a name that cannot be used. Rename it."})
        if len(parts) - 1 > MAX_DEPTH:
            raise TooLarge(f"A file lies more than {MAX_DEPTH} folders deep. Choose an inner one.")
        if any(part.startswith(".") for part in parts):
            continue
        name = "/".join(parts)
        parents = {"/".join(parts[:n]).casefold() for n in range(1, len(parts))}
        if name.casefold() in seen_names or name.casefold() in directories or parents & seen_names:
            raise InvalidFields({"files": f"Two are both called {name}. Rename one."})
        if len(digests) >= MAX_FILES:
            raise TooLarge(f"An upload holds at most {MAX_FILES:,} files. Send them in parts.")
        seen_names.add(name.casefold())
        directories |= parents
        digests[name] = staged.write_blob(content, remaining_bytes)
        if not (size := (staged.directory / digests[name]).stat().st_size):
            raise InvalidFields({"files": f"{name} is empty. Export it again, or leave it out."})
        remaining_bytes -= size
    if not digests:
        raise InvalidFields({"files": "Choose at least one image or recording."})
    return digests


def _assign_media_owner(tx: Transaction, patient_id: int, names: dict[str, str]) -> None:
    tx.lock_table(media)
    digests = list(names)
    for start in range(0, len(digests), _BATCH_SIZE):
        chunk = digests[start : start + _BATCH_SIZE]
        existing = tx.find_rows(media, media.c.digest.in_(chunk))
        for row in existing:
            if row["patient_id"] != patient_id:
                other = tx.get_row(patients, row["patient_id"])["patient"]
                raise WrongPatient(
                    f"{names[row['digest']]} is already on another patient's record (number "
                    f"{other}), so nothing was saved. Check whose it is. If the earlier upload was "
                    "wrong, withdraw it; if the two are one woman, merge them.",
                    row["patient_id"],
                )
        new = sorted(set(chunk) - {row["digest"] for row in existing})
        tx.execute_many(
            media.insert(), [{"digest": digest, "patient_id": patient_id} for digest in new]
        )


def list_uploads(clinic: Clinic, actor: Actor, cycle_id: int) -> tuple[Upload, ...]:
    """Return the uploads of `cycle_id`, newest first."""
    with clinic.begin_read(actor) as tx:
        return tuple(map(build_upload, tx.list_cycle_rows(uploads, cycle_id)))


def lock_active_upload(tx: Transaction, upload_id: int) -> tuple[Row, Row]:
    """Return the upload row and its locked cycle row; raise `Conflict` if it was withdrawn."""
    cycle = tx.lock_cycle(tx.get_row(uploads, upload_id)["cycle_id"])
    if (row := tx.get_row(uploads, upload_id))["withdrawn"]:
        raise Conflict("This upload was withdrawn.")
    return row, cycle


def rerun_analysis(
    clinic: Clinic, actor: Actor, upload_id: int, options: UploadOptions | None = None
) -> Job:
    """Queue a new analysis with the active models and any new `options`; keep confirmations."""
    with clinic.begin_write(actor, Permission.REVIEW) as tx:
        _, cycle = lock_active_upload(tx, upload_id)
        if options is not None:
            _check_options(options, _get_file_digests(tx, upload_id))
            tx.update_row(uploads, upload_id, options=to_json(options).decode())
        _dismiss_failures(tx, cycle["id"], upload_id)
        tx.write_audit("re-run", f"upload {upload_id}", cycle["patient_id"])
        return enqueue_job(tx, JobKind.ANALYSE, {"upload_id": upload_id}, cycle["id"])


def withdraw_upload(clinic: Clinic, actor: Actor, upload_id: int, reason: str) -> None:
    """Mark an upload withdrawn and clear the values confirmed from it.

    Its files can then be uploaded for another patient. Its embryos are kept.
    """
    with clinic.begin_write(actor, Permission.REVIEW) as tx:
        _, cycle = lock_active_upload(tx, upload_id)
        reason = validate_reason(reason)
        with track_ranking(tx, cycle["id"], "Upload withdrawn"):
            tx.update_row(uploads, upload_id, withdrawn=True)
            for (id, item), source in get_confirmation_sources(tx, cycle["id"]).items():
                if source == upload_id:
                    row = tx.get_row(embryos, id)
                    write_confirmations(
                        tx, row, cycle, row["version"], {item: None}, None, reason=reason
                    )
        _dismiss_failures(tx, cycle["id"], upload_id)
        tx.lock_table(media)
        query = sa.select(files.c.digest).where(files.c.upload_id == upload_id)
        in_use = (
            sa.select(files.c.id)
            .join(uploads)
            .where(files.c.digest == media.c.digest, ~uploads.c.withdrawn)
        )
        tx.delete_rows(media, media.c.digest.in_(query), ~in_use.exists())
        tx.write_audit("withdraw upload", f"upload {upload_id}", cycle["patient_id"], reason=reason)


def _dismiss_failures(tx: Transaction, cycle_id: int, upload_id: int) -> None:
    """Remove the failed jobs of `upload_id` from the worklist."""
    failed = jobs.select().where(jobs.c.cycle_id == cycle_id, jobs.c.state == JobState.FAILED)
    for job in map(build_job, tx.fetch_all(failed)):
        if job.payload["upload_id"] == upload_id:
            tx.update_row(jobs, job.id, state=JobState.DISMISSED)


def _get_file_digests(tx: Transaction, upload_id: int) -> dict[str, str]:
    query = sa.select(files.c.name, files.c.digest).where(files.c.upload_id == upload_id)
    return dict(tx.connection.execute(query).all())


def materialize_upload(tx: Transaction, upload_id: int) -> Path:
    """Return a directory of hard links to the upload's blobs under their original names."""
    directory = tx.blobs.directory.with_name("views") / f"upload-{upload_id}"
    if directory.is_dir():
        return directory
    with translate_storage_errors():
        directory.parent.mkdir(mode=0o700, exist_ok=True)
        with tx.blobs.create_temp_directory() as temp_directory:
            partial = temp_directory / "draft"
            for name, digest in _get_file_digests(tx, upload_id).items():
                (partial / name).parent.mkdir(parents=True, exist_ok=True)
                os.link(tx.blobs.get_path(digest), partial / name)
            try:
                partial.rename(directory)
            except OSError:
                if not directory.is_dir():  # otherwise another thread created it
                    raise
    return directory
