"""Training a grader on confirmed records, and comparing it with the active one."""

import os
from collections.abc import Sequence
from pathlib import Path

from ivfkit.api.grading_training import train_grader
from ivfkit.clinic.access import SYSTEM
from ivfkit.clinic.jobs.job_queue import Job
from ivfkit.clinic.jobs.worker import ProgressCallback, SaveCallback
from ivfkit.clinic.models import registry
from ivfkit.clinic.models.training_data import (
    ConfirmedExample,
    compare_graders,
    list_confirmed_examples,
)
from ivfkit.clinic.settings import read_settings
from ivfkit.clinic.store import Clinic, Transaction
from ivfkit.grading.pipeline import grade_files
from ivfkit.io.image_discovery import EmbryoFiles
from ivfkit.io.model_file import read_model


def train_from_records(clinic: Clinic, job: Job, progress: ProgressCallback) -> SaveCallback:
    with clinic.begin_read(SYSTEM) as tx:
        examples, scale = list_confirmed_examples(tx), read_settings(tx).scale
        current = registry.find_active_model(tx, registry.GRADER)
    with clinic.blobs.create_temp_directory() as temp_directory:
        model, method = temp_directory / "grader.ivfkit", job.payload["method"]
        _fit_grader([e for e in examples if not e.held_out], scale, method, model, progress)
        digest = clinic.blobs.write_blob(model.read_bytes())
    path, test = clinic.blobs.get_path(digest), [e for e in examples if e.held_out]
    stills = [EmbryoFiles(str(e.embryo_id), e.image.parent, (e.image,)) for e in test]
    new, old = (
        list(grade_files(stills, model=m)) for m in (path, current.path if current else None)
    )
    comparison = compare_graders(test, new, old, current.name if current else old[0].model, scale)
    card = read_model(path, registry.GRADER).card

    def save_model(tx: Transaction) -> str:
        return (
            f"Registered as model {registry.insert_model(tx, digest, card, comparison, by=job.by)}."
        )

    return save_model


def _fit_grader(
    examples: Sequence[ConfirmedExample],
    scale: Sequence[str],
    method: str,
    model: Path,
    progress: ProgressCallback,
) -> None:
    images = model.with_name("images")
    images.mkdir()
    names = [f"embryo{example.embryo_id}{example.suffix}" for example in examples]
    for example, name in zip(examples, names, strict=True):
        os.link(example.image, images / name)
    labels = {
        "image": names,
        "grade": [example.grade for example in examples],
        "patient": [f"p{example.patient_id}" for example in examples],
    }
    train_grader(
        labels,
        images=images,
        target=["grade"],
        group="patient",
        method=method,
        levels=list(scale) or None,
        output=model,
        progress=lambda stage, done, total: progress(done, total),
    )
