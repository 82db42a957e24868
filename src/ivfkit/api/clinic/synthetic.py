"""A synthetic clinic for the demo."""

import secrets
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date, timedelta
from pathlib import Path

import cv2
import numpy as np
import sqlalchemy as sa

from ivfkit.api.clinic.jobs import create_worker
from ivfkit.api.prognosis import counsel
from ivfkit.clinic import users
from ivfkit.clinic.access import SYSTEM, Actor, Permission, Role
from ivfkit.clinic.db import schema
from ivfkit.clinic.exchange.importer import import_table
from ivfkit.clinic.fields import Values
from ivfkit.clinic.media import uploads
from ivfkit.clinic.models import registry
from ivfkit.clinic.quality import exercises
from ivfkit.clinic.records import cohorts, patients, review
from ivfkit.clinic.store import Clinic, is_clinic_directory, resolve_data_directory
from ivfkit.domain.errors import InputError
from ivfkit.domain.options import AnyPath
from ivfkit.io.tables.reader import open_table
from ivfkit.prognosis.live_birth.model import TASK
from ivfkit.prognosis.serialization import SHIPPED_MODELS
from ivfkit.synthetic.embryos.cohort import PIXEL_SIZE_UM, render_cohort
from ivfkit.synthetic.recordings.development import sample_development
from ivfkit.synthetic.recordings.rendering import render_recording
from ivfkit.synthetic.tables.laboratory import simulate_cycles

_CURRENT_PATIENTS = (
    ("Mina Example", 33, 5),
    ("Nora Sample", 38, 5),
    ("Oda Specimen", 29, 1),
    ("Pia Replica", 35, 4),
)
_RECORDING_DAY, _RECORDING_HOURS = 4, range(1, 101)


@dataclass(frozen=True)
class SyntheticClinic:
    """Each account is named after its role. All share the randomly generated `password`."""

    directory: Path
    accounts: tuple[str, ...]
    password: str = field(repr=False)
    synthetic: bool = True


def create_synthetic_clinic(
    directory: AnyPath, *, cycles: int = 900, seed: int = 0
) -> SyntheticClinic:
    """Fill the new `directory` with two years of synthetic records and current cohorts.

    An existing synthetic directory keeps its records and gets a new password.
    """
    is_new = not is_clinic_directory(resolve_data_directory(directory))
    password = secrets.token_urlsafe(12)
    with Clinic(directory, create=True) as clinic:
        if not is_new and not clinic.synthetic:
            raise InputError(
                f"{clinic.directory} holds real records. Give the demonstration its own folder."
            )
        if is_new:
            with clinic.begin_write(SYSTEM, Permission.ADMINISTER) as tx:
                tx.set_setting("synthetic", "yes")
        existing_users = {user.name: user for user in users.list_users(clinic, SYSTEM)}
        actors = {}
        for role in Role:
            if user := existing_users.get(role):
                users.reset_password(clinic, SYSTEM, user.id, password)
            actors[role] = (user or users.add_user(clinic, SYSTEM, role, role, password)).actor
        if is_new:
            history = simulate_cycles(cycles, date.today() - timedelta(9), 730, seed)
            import_table(clinic, actors[Role.DIRECTOR], open_table(history))
            _insert_past_predictions(clinic, actors[Role.DOCTOR])
            _add_current_cycles(clinic, actors, seed)
        return SyntheticClinic(clinic.directory, tuple(map(str, Role)), password)


def _insert_past_predictions(clinic: Clinic, doctor: Actor) -> None:
    name = registry.get_active_model_name(clinic, doctor, TASK, SHIPPED_MODELS[TASK])
    c = schema.cycles.c
    with clinic.begin_write(doctor, Permission.COUNSEL) as tx:
        rows = tx.fetch_all(sa.select(c.id, c.age).order_by(c.id))
        shared = {
            "outcome": "fresh_live_birth",
            "model": name,
            "in_advance": True,
            "by": doctor.name,
        }
        stored = [
            shared
            | {"cycle_id": row["id"], "inputs": f'{{"age": {row["age"]}}}'}
            | {"estimate": probability.estimate, "low": probability.low, "high": probability.high}
            for row, answer in zip(
                rows, counsel({"age": [row["age"] for row in rows]}), strict=True
            )
            if (probability := answer.live_birth)
        ]
        tx.execute_many(schema.predictions.insert(), stored)


def _render_stills(seed: int) -> Iterator[tuple[str, bytes]]:
    for number, image in enumerate(render_cohort(seed), start=1):
        cv2.putText(image, "SYNTHETIC", (8, 18), cv2.FONT_HERSHEY_SIMPLEX, 0.45, (255,))
        yield f"E{number}.png", cv2.imencode(".png", image)[1].tobytes()


def _render_recordings(seed: int) -> Iterator[tuple[str, bytes]]:
    for well in (1, 2):
        life = sample_development(np.random.default_rng([seed, well]))
        for run, image in enumerate(render_recording(life, _RECORDING_HOURS, seed + well), start=1):
            image[-24:] = 0  # the renderer stamps a random well and hour there
            name = f"W{well}/SYNTHETIC_WELL{well}_RUN{run}.jpg"
            yield name, cv2.imencode(".jpg", image)[1].tobytes()


def _add_current_cycles(clinic: Clinic, actors: Mapping[Role, Actor], seed: int) -> None:
    embryologist, today, cycle_ids = actors[Role.EMBRYOLOGIST], date.today(), []
    for number, (name, age, day) in enumerate(_CURRENT_PATIENTS, start=1):
        born = today - timedelta(round(age * 365.25) + 100)
        identifiers: Values = {
            "patient": f"SYN-TODAY-{number}",
            "name": f"{name} (synthetic)",
            "born": born,
        }
        counts: Values = {
            "date": today - timedelta(day),
            "oocytes": 11,
            "injected": 9,
            "fertilised": 6,
        }
        cycle = patients.add_cycle(
            clinic, embryologist, patients.add_patient(clinic, embryologist, identifiers).id, counts
        )
        cycle_ids.append(cycle.id)
        if day == 5:
            options = uploads.UploadOptions(day=day, pixel_size_um=PIXEL_SIZE_UM)
            uploads.add_upload(
                clinic, embryologist, cycle.id, _render_stills(seed + number), options
            )
        elif day == _RECORDING_DAY:
            options = uploads.UploadOptions(day=day, interval=60, start=_RECORDING_HOURS[0])
            uploads.add_upload(clinic, embryologist, cycle.id, _render_recordings(seed), options)
    create_worker(clinic).run_pending_jobs()
    for embryo in cohorts.get_cohort(clinic, embryologist, cycle_ids[1]).embryos:
        if embryo.proposal and embryo.proposal.values:
            review.accept_proposal(
                clinic, embryologist, embryo.id, embryo.version, embryo.proposal.id
            )
    exercises.start_exercise(clinic, actors[Role.DIRECTOR], "Synthetic exercise", 10)
