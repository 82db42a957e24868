import os
import runpy
from datetime import date, timedelta
from pathlib import Path

import argon2
import cv2
import pytest

from ivfkit.clinic import users
from ivfkit.clinic.access import Actor, Role
from ivfkit.clinic.records import patients
from ivfkit.clinic.store import Clinic
from ivfkit.synthetic.embryos.cohort import render_cohort


@pytest.fixture(scope="session")
def postgres():
    """Makes empty databases on a real server of our own, on loopback."""
    server = runpy.run_path(str(Path(__file__).with_name("postgres_server.py")))
    if not (programs := server["installed"]()):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL is not installed")
    with server["running"](programs, "-c fsync=off") as new_database:
        yield new_database


@pytest.fixture(params=["sqlite", "postgresql"])
def clinic(request, tmp_path):
    url = request.getfixturevalue("postgres")() if request.param == "postgresql" else None
    with Clinic(tmp_path / "clinic", url, create=True) as opened:
        yield opened


@pytest.fixture
def fast_password_hasher(monkeypatch):
    monkeypatch.setattr(users, "_HASHER", argon2.PasswordHasher(1, 8, 1))


@pytest.fixture
def embryologist():
    return Actor(None, "Eve", Role.EMBRYOLOGIST)


@pytest.fixture
def administrator():
    return Actor(None, "Ann", Role.ADMINISTRATOR)


@pytest.fixture
def create_cycle(clinic, embryologist):
    def add(number="P1", days_ago=5, **values):
        identifiers = {"patient": number, "name": "Zoë Müller-Smith", "born": "1990-04-23"}
        patient = patients.add_patient(clinic, embryologist, identifiers)
        day = date.today() - timedelta(days_ago)
        return patients.add_cycle(clinic, embryologist, patient.id, {"date": day, **values})

    return add


@pytest.fixture(scope="session")
def stills():
    """Three rendered embryos, as the files of an upload."""
    images = zip(range(1, 4), render_cohort(0), strict=False)
    return [(f"E{n}.png", cv2.imencode(".png", image)[1].tobytes()) for n, image in images]
