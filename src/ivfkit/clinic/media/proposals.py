"""Storing an upload's analysis results as proposals, and reading their images."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from ivfkit.clinic.access import SYSTEM, Actor
from ivfkit.clinic.db.schema import embryos, patients, proposals, sketches, uploads
from ivfkit.clinic.errors import NotFound
from ivfkit.clinic.fields import MAX_NAME_LENGTH
from ivfkit.clinic.jobs.worker import SaveCallback
from ivfkit.clinic.media.duplicate_detection import compute_perceptual_hash, reject_duplicate_images
from ivfkit.clinic.media.uploads import Upload, lock_active_upload, materialize_upload
from ivfkit.clinic.records.cohorts import track_ranking
from ivfkit.clinic.records.embryo_values import match_embryos
from ivfkit.clinic.records.embryos import Proposal, build_proposal, decode_json
from ivfkit.clinic.records.entities import is_removed
from ivfkit.clinic.records.review import find_embryo_id, insert_embryo
from ivfkit.clinic.store import Clinic, Row, Transaction
from ivfkit.domain.errors import InputError
from ivfkit.grading.results import GradingResult
from ivfkit.io.json_encoding import to_json
from ivfkit.timelapse.results import AnnotatedFrame, Annotation


def prepare_proposals(
    clinic: Clinic,
    upload: Upload,
    directory: Path,
    results_with_models: Sequence[tuple[GradingResult | Annotation, str | None]],
    days: Mapping[str, int],
    message: str = "",
) -> SaveCallback:
    """Write the crops to the blob store, and return the callback that inserts the proposals.

    Each result is paired with its model's registry name, or `None` for a shipped model. `days`
    maps a result's `embryo` to the culture day in its file names, which only fills a blank day.
    """
    results = [result for result, _ in results_with_models]
    if not results:
        raise InputError("The upload holds no image or recording. Withdraw it.")
    if len({result.folder for result in results}) > 1:
        raise InputError(
            "The upload holds embryos from several folders, which may be several patients'. "
            "Withdraw it, and upload one cohort at a time."
        )
    if upload.embryo_id is not None and len({result.embryo for result in results}) > 1:
        raise InputError(f"The upload is for one embryo, but holds {len(results)}. Withdraw it.")
    labels = [result.embryo.strip()[:MAX_NAME_LENGTH] or "unnamed" for result in results]
    crops = [_get_embryo_crop(result) for result in results]
    with clinic.begin_read(SYSTEM) as tx:  # analyses are serialized, so this cannot race
        matches = {label: jpeg for label, jpeg in zip(labels, crops, strict=True) if jpeg}
        reject_duplicate_images(tx, upload.cycle_id, matches)
    rows = [_serialize_result(clinic, directory, *pair) for pair in results_with_models]
    hashes = [jpeg and compute_perceptual_hash(jpeg) for jpeg in crops]

    def save_proposals(tx: Transaction) -> str:
        _, cycle = lock_active_upload(tx, upload.id)
        # A re-run matches its embryos by source, since they may have been renamed.
        query = sa.select(proposals.c.source, proposals.c.embryo_id).where(
            proposals.c.upload_id == upload.id
        )
        previous_ids = dict(tx.connection.execute(query).all())
        stored = tx.find_rows(embryos, embryos.c.cycle_id == cycle["id"])
        number = tx.get_row(patients, cycle["patient_id"])["patient"]
        matched_ids = {label: e["id"] for label, e in match_embryos(labels, stored, number).items()}
        used: set[tuple[int, bool]] = set()
        with track_ranking(tx, cycle["id"], "Analysed"):
            for label, row, image_hash in zip(labels, rows, hashes, strict=True):
                id = upload.embryo_id or previous_ids.get(row["source"])
                id = id or matched_ids.get(label) or find_embryo_id(tx, cycle["id"], label)
                day = (
                    upload.options.day
                    if upload.options.day is not None
                    else days.get(row["source"])
                )
                id = id or insert_embryo(tx, cycle["id"], {"embryo": label, "day": day})
                if (use := (id, "annotation" in row)) in used:
                    raise InputError(f"The upload holds two embryos called {label}. Rename one.")
                used.add(use)
                if is_removed(embryo := tx.get_row(embryos, id)):
                    continue
                may_set_day = upload.options.day is not None or embryo["day"] is None
                if may_set_day and day not in (None, embryo["day"]) and not previous_ids:
                    tx.update_versioned(embryos, embryo, embryo["version"], {"day": day})
                proposal_id = tx.insert_row(proposals, embryo_id=id, upload_id=upload.id, **row)
                if image_hash:
                    tx.insert_row(sketches, proposal_id=proposal_id, bits=image_hash)
        models = ", ".join(sorted({row["model"] for row in rows}))
        changes, patient_id = {"embryos": labels}, cycle["patient_id"]
        tx.write_audit("propose", f"upload {upload.id}", patient_id, changes, model=models)
        return message

    return save_proposals


def _get_embryo_crop(result: GradingResult | Annotation) -> bytes | None:
    """Return the JPEG crop if an embryo was found; empty wells would all match each other."""
    graded = result if isinstance(result, GradingResult) else result.graded
    return graded.pictures.plain if graded and graded.pictures and graded.pictures.overlay else None


def _serialize_result(
    clinic: Clinic, directory: Path, result: GradingResult | Annotation, model: str | None
) -> dict[str, Any]:
    def make_relative(path: Path) -> Path:
        return path.relative_to(directory) if path.is_relative_to(directory) else Path()

    row: dict[str, Any] = {"model": model or result.model, "source": result.embryo}
    graded = result if isinstance(result, GradingResult) else result.graded
    if isinstance(result, Annotation):
        paths: dict[str, Any] = {
            "source": make_relative(result.source),
            "folder": make_relative(result.folder),
        }
        row["annotation"] = to_json(replace(result, graded=None, frames=(), **paths)).decode()
        row["frames"] = to_json(result.frames).decode()
    if graded:
        paths = {"image": make_relative(graded.image), "folder": make_relative(graded.folder)}
        row["graded"] = to_json(
            replace(graded, planes=tuple(map(make_relative, graded.planes)), **paths)
        ).decode()
    if graded and (pictures := graded.pictures):
        row |= {"span_px": float(pictures.span_px), "source_px": int(pictures.source_px)}
        row["plain"] = clinic.blobs.write_blob(pictures.plain)
        row["overlay"] = pictures.overlay and clinic.blobs.write_blob(pictures.overlay)
    return row


def _get_active_proposal(tx: Transaction, proposal_id: int) -> Row:
    row = tx.get_row(proposals, proposal_id)
    if tx.get_row(uploads, row["upload_id"])["withdrawn"]:
        raise NotFound("This proposal's upload was withdrawn.")
    return row


def get_image_path(
    clinic: Clinic, actor: Actor, proposal_id: int, *, overlay: bool = False
) -> Path:
    """Return the path of the proposal's JPEG crop, with outlines if `overlay`."""
    with clinic.begin_read(actor) as tx:
        digest = _get_active_proposal(tx, proposal_id)["overlay" if overlay else "plain"]
    if digest is None:
        raise NotFound("There is no such picture.")
    return clinic.blobs.get_path(digest)


def get_proposal_source(clinic: Clinic, actor: Actor, proposal_id: int) -> tuple[Proposal, Path]:
    """Return the proposal and the directory that its paths are relative to."""
    with clinic.begin_read(actor) as tx:
        row = _get_active_proposal(tx, proposal_id)
        return build_proposal(row), materialize_upload(tx, row["upload_id"])


def list_frames(clinic: Clinic, actor: Actor, proposal_id: int) -> tuple[AnnotatedFrame, ...]:
    """Return the time and phase of each frame of a recording; empty for a still."""
    with clinic.begin_read(actor) as tx:
        return (
            decode_json(_get_active_proposal(tx, proposal_id)["frames"], tuple[AnnotatedFrame, ...])
            or ()
        )


def get_upload_id(clinic: Clinic, actor: Actor, proposal_id: int) -> int:
    """Return the id of the proposal's upload; raise `NotFound` if it was withdrawn."""
    query = sa.select(uploads.c.id).join_from(proposals, uploads).where(~uploads.c.withdrawn)
    with clinic.begin_read(actor) as tx:
        matches: int | None = tx.connection.scalar(query.where(proposals.c.id == proposal_id))
    if matches is None:
        raise NotFound("There is no such proposal, or its upload was withdrawn.")
    return matches
