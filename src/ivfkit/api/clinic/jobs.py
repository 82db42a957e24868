"""Handlers of the background jobs, which call the same functions as the command line."""

import importlib
from dataclasses import replace
from pathlib import Path

from ivfkit.clinic.access import SYSTEM
from ivfkit.clinic.db.schema import uploads
from ivfkit.clinic.jobs.job_queue import Job, JobKind
from ivfkit.clinic.jobs.worker import JobWorker, ProgressCallback, SaveCallback
from ivfkit.clinic.media.proposals import prepare_proposals
from ivfkit.clinic.media.uploads import UploadOptions, build_upload, materialize_upload
from ivfkit.clinic.models import registry
from ivfkit.clinic.store import Clinic
from ivfkit.grading.results import GradingResult
from ivfkit.io.image_discovery import find_unread_files
from ivfkit.io.recordings.timing import TimingError
from ivfkit.ranking.inputs.media_values import EmbryoMedia, compute_ranking_day
from ivfkit.ranking.inputs.sources import AnalysisOptions, analyze_media, describe_merged_frames
from ivfkit.timelapse.results import Annotation

_MAX_LISTED_FILES = 10


def create_worker(clinic: Clinic) -> JobWorker:
    return JobWorker(clinic, {JobKind.ANALYSE: _run_analysis, JobKind.TRAIN: _run_training})


def _run_training(clinic: Clinic, job: Job, progress: ProgressCallback) -> SaveCallback:
    from ivfkit.api.clinic.training import train_from_records

    return train_from_records(clinic, job, progress)


def _run_analysis(clinic: Clinic, job: Job, progress: ProgressCallback) -> SaveCallback:
    with clinic.begin_read(SYSTEM) as tx:
        upload = build_upload(tx.get_row(uploads, job.payload["upload_id"]))
        directory = materialize_upload(tx, upload.id)
        grader, stager = (
            registry.find_active_model(tx, t) for t in (registry.GRADER, registry.STAGER)
        )
    options = upload.options
    analysis = AnalysisOptions(
        grader=grader.path if grader else None,
        stager=stager.path if stager else None,
        pixel_size_um=options.pixel_size_um,
        pictures=True,
        clock={
            "times": directory / options.times if options.times else None,
            "interval": options.interval,
            "start": options.start,
            "grade_at": options.grade_at,
        },
        progress=progress,
    )
    results: list[tuple[GradingResult | Annotation, str | None]] = []
    media = _analyse_directory(directory, analysis)
    for item in media:
        if item.recording:
            name, graded = stager.name if stager else item.recording.model, item.recording.graded
            if grader and graded and graded.trained:
                name += f", graded by {grader.name}"
            results.append((item.recording, name))
        if item.still:
            results.append((item.still, grader.name if grader else None))
    days = {
        item.still.embryo: int(compute_ranking_day(item, item.day))
        for item in media
        if item.still and item.day is not None
    }
    notes = [*describe_merged_frames(media), *_describe_unread_files(directory, options)]
    return prepare_proposals(clinic, upload, directory, results, days, " ".join(notes))


def _describe_unread_files(directory: Path, options: UploadOptions) -> list[str]:
    names = [file.relative_to(directory).as_posix() for file in find_unread_files([directory])]
    if not (names := [name for name in names if name != options.times]):
        return []
    listed = ", ".join(names[:_MAX_LISTED_FILES]) + " and others" * (len(names) > _MAX_LISTED_FILES)
    return [
        f"Not read as an image or recording: {listed}. Import a table of results under Records."
    ]


def _analyse_directory(directory: Path, analysis: AnalysisOptions) -> list[EmbryoMedia]:
    """Analyse `directory`. A recording without frame times uses the only uploaded table."""
    try:
        return analyze_media([directory], (), analysis)
    except TimingError:
        tables = [file for file in directory.rglob("*") if file.suffix.lower() in (".csv", ".xlsx")]
        if len(tables) != 1 or any(
            analysis.clock[n] is not None for n in ("times", "interval", "start")
        ):
            raise
        return analyze_media(
            [directory], (), replace(analysis, clock={**analysis.clock, "times": tables[0]})
        )


def preload_models() -> None:
    """Load the grader and its libraries, so that the first upload does not wait for them."""
    from ivfkit.grading.models.shipped import get_shipped_grader

    for name in ("api.grading", "io.recordings"):
        importlib.import_module(f"ivfkit.{name}")
    get_shipped_grader()
