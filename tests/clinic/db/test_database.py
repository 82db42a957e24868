"""What SQLite and PostgreSQL each do with formats, locks and time zones."""

import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from ivfkit.clinic import sessions, users
from ivfkit.clinic.access import Permission
from ivfkit.clinic.db import database, schema
from ivfkit.clinic.exchange import backup
from ivfkit.clinic.media import uploads
from ivfkit.clinic.records import cohorts, patients
from ivfkit.clinic.records.transfer_report import build_transfer_report
from ivfkit.clinic.store import Clinic

FORMAT_1 = Path(__file__).with_name("format_1.zip")  # synthetic; made by the code of that format
FORMAT_2 = Path(__file__).parents[2] / "compatibility" / "fixtures" / "backup.zip"


@pytest.mark.parametrize("server", [None, "postgres"])
def test_records_of_format_1_are_migrated_when_they_are_opened(
    tmp_path, administrator, request, server
):
    url = server and request.getfixturevalue(server)()
    backup.restore_backup(FORMAT_1, administrator, tmp_path, url)
    with Clinic(tmp_path, version="1") as old:
        assert not sa.inspect(old.engine).has_table("merges")
    with Clinic(tmp_path) as clinic, clinic.engine.connect() as sql:
        assert compare_metadata(MigrationContext.configure(sql), schema.metadata) == []
        result = cohorts.get_cohort(clinic, administrator, 1)
        assert [(e.embryo, e.grade, e.fate) for e in result.embryos] == [
            ("E1", "4AB", "culture"),
            ("E2", "5AA", "transferred"),
        ]
        (upload,) = uploads.list_uploads(clinic, administrator, 1)
        assert upload.options == uploads.UploadOptions(day=5, start=1.5, grade_at=116)
        assert (
            build_transfer_report(clinic, administrator, 1).counselled.outcome == "fresh_live_birth"
        )


@pytest.mark.parametrize("server", [None, "postgres"])
def test_migration_from_format_2_keeps_every_embryo_value(tmp_path, administrator, request, server):
    url = server and request.getfixturevalue(server)()
    backup.restore_backup(FORMAT_2, administrator, tmp_path, url)
    query = sa.text("SELECT * FROM embryos ORDER BY id")
    with Clinic(tmp_path, version="2") as old, old.begin_read(administrator) as tx:
        before = [dict(row) for row in tx.fetch_all(query)]
    assert "pgt_m" not in before[0]
    with Clinic(tmp_path) as clinic, clinic.begin_read(administrator) as tx:
        assert compare_metadata(MigrationContext.configure(tx.connection), schema.metadata) == []
        blanks = dict.fromkeys(schema.embryos.c.keys())
        assert [dict(row) for row in tx.fetch_all(query)] == [blanks | row for row in before]


def test_a_failed_migration_rolls_back(tmp_path, administrator):
    backup.restore_backup(FORMAT_1, administrator, tmp_path)
    with closing(sqlite3.connect(tmp_path / "records.sqlite")) as sql:
        sql.execute("CREATE TABLE sketches (in_the_way)")
        with pytest.raises(database.StorageError):
            Clinic(tmp_path)
        assert sql.execute("SELECT * FROM alembic_version").fetchall() == [("1",)]
        assert sql.execute("SELECT * FROM sqlite_master WHERE name = 'merges'").fetchall() == []


def test_timestamps_round_trip_in_any_time_zone(clinic, administrator):
    tokyo = datetime(2026, 3, 29, 10, 30, tzinfo=timezone(timedelta(hours=9)))
    with clinic.begin_write(administrator, Permission.EDIT) as tx:
        if clinic.engine.name == "postgresql":
            tx.connection.exec_driver_sql("SET LOCAL TIME ZONE 'America/New_York'")
        id = tx.insert_row(schema.exercises, title="", at=tokyo)
    with clinic.begin_read(administrator) as tx:
        assert tx.get_row(schema.exercises, id)["at"] == datetime(2026, 3, 29, 1, 30, tzinfo=UTC)


def test_reads_succeed_while_sqlite_is_write_locked(tmp_path, fast_password_hasher, monkeypatch):
    with Clinic(tmp_path, create=True) as clinic:
        users.add_first_administrator(clinic, "Ann", "correct horse battery")
        secret = sessions.sign_in(clinic, "Ann", "correct horse battery").secret
        later = schema.get_utc_now() + timedelta(minutes=5)
        monkeypatch.setattr(schema, "get_utc_now", lambda: later)
        monkeypatch.setattr(database, "LOCK_TIMEOUT_SECONDS", 3600)
        with (
            ThreadPoolExecutor(1) as pool,
            closing(sqlite3.connect(clinic.engine.url.database)) as other,
        ):
            other.execute("BEGIN IMMEDIATE")
            assert (
                pool.submit(sessions.authenticate_session, clinic, secret).result(60).name == "Ann"
            )


@pytest.mark.parametrize("clinic", ["postgresql"], indirect=True)
def test_a_new_cycle_waits_for_an_import_and_does_not_deadlock_it(
    clinic, administrator, create_cycle
):
    patient = create_cycle().patient_id
    with ThreadPoolExecutor(1) as pool, clinic.begin_write(administrator, Permission.EDIT) as tx:
        tx.lock_table(schema.cycles)
        adding = pool.submit(
            patients.add_cycle, clinic, administrator, patient, {"cycle": "second"}
        )
        while not tx.connection.scalar(sa.text("SELECT count(*) FROM pg_locks WHERE NOT granted")):
            assert not adding.done()
            time.sleep(0.02)
        tx.lock_table(schema.patients)
    assert adding.result().cycle == "second"


@pytest.mark.parametrize("default", [r"read\ committed", r"repeatable\ read"])
def test_concurrent_processes_migrate_an_old_format_once(
    tmp_path, administrator, postgres, default
):
    setting = {"options": f"-c default_transaction_isolation={default}"}
    url = sa.make_url(postgres()).update_query_dict(setting).render_as_string(hide_password=False)
    backup.restore_backup(FORMAT_1, administrator, tmp_path, url)
    opening = "import sys; from ivfkit.clinic.store import Clinic; Clinic(sys.argv[1]).close()"
    with Clinic(tmp_path, version="1") as old, old.engine.connect() as sql:
        sql.exec_driver_sql("LOCK TABLE uploads")  # holds the first up until the second is waiting
        both = [subprocess.Popen([sys.executable, "-c", opening, tmp_path]) for _ in range(2)]
        waiting = sa.text("SELECT count(*) FROM pg_locks WHERE NOT granted")
        while sql.scalar(waiting) < 2 and all(item.poll() is None for item in both):
            time.sleep(0.05)
    assert [item.wait() for item in both] == [0, 0]
    with Clinic(tmp_path) as clinic:
        assert uploads.list_uploads(clinic, administrator, 1)[0].options.start == 1.5
