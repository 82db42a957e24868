import errno
import hashlib
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import sqlalchemy as sa

from ivfkit.clinic import sessions
from ivfkit.clinic.db import schema
from ivfkit.clinic.errors import StorageError, Unauthenticated
from ivfkit.clinic.exchange import backup
from ivfkit.clinic.exchange.exporter import export_table
from ivfkit.clinic.exchange.importer import import_table
from ivfkit.clinic.jobs import job_queue, worker
from ivfkit.clinic.media import uploads
from ivfkit.clinic.records import cohorts, patients
from ivfkit.clinic.records.worklist import get_worklist
from ivfkit.clinic.store import Clinic
from ivfkit.io.tables.reader import open_table

KILLS = 25  # on each of the two databases


def run_fake_analysis(clinic, job, progress):
    return lambda tx: tx.write_audit("analysed", str(job.id)) or ""


def test_killing_the_writer_loses_nothing_acknowledged_and_leaves_no_stuck_job(
    clinic, administrator, create_cycle
):
    create_cycle()
    command = [
        sys.executable,
        Path(__file__).with_name("killed_writer.py"),
        clinic.directory,
        str(KILLS),
    ]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    worker.JobWorker(clinic, {job_queue.JobKind.ANALYSE: run_fake_analysis}).run_pending_jobs()
    with clinic.begin_read(administrator) as tx:
        audit_entries, files, queue = (
            tx.fetch_all(t.select()) for t in (schema.audit, schema.files, schema.jobs)
        )
        version = tx.get_row(schema.cycles, 1)["version"]
    edits = [row["changes"] for row in audit_entries if row["action"] == "edit cycle"]
    uploaded = Counter(row["name"].rsplit("-", 1)[0] for row in files)
    rows = export_table(clinic, administrator, identified=True)
    imported = Counter(name for name in rows["patient"] if name != "P1")
    kept = {"edit": {e.split('"')[-2] for e in edits}, "upload": uploaded, "import": imported}
    assert len(output) >= 3 * KILLS
    assert [line for line in output if line.split()[1] not in kept[line.split()[0]]] == []
    assert set(uploaded.values()) == {3}
    assert set(imported.values()) == {5}
    assert version == len(edits) + 1
    for row in files:
        assert (
            hashlib.sha256(clinic.blobs.get_path(row["digest"]).read_bytes()).hexdigest()
            == row["digest"]
        )
    assert {row["state"] for row in queue} == {"done"}
    analysed = sorted(int(row["subject"]) for row in audit_entries if row["action"] == "analysed")
    assert analysed == sorted(row["id"] for row in queue)


def test_a_crashing_job_fails_after_max_attempts(clinic, embryologist, create_cycle):
    def crash(clinic, job, progress):
        raise SystemExit

    job = uploads.add_upload(clinic, embryologist, create_cycle().id, [("a.png", b"x")])
    runner = worker.JobWorker(clinic, {job_queue.JobKind.ANALYSE: crash})
    for _ in range(worker.MAX_ATTEMPTS):
        with pytest.raises(SystemExit):
            runner.run_pending_jobs()
        assert job_queue.get_job(clinic, embryologist, job.id).state == "running"
    runner.run_pending_jobs()
    assert "cut off 5 times" in job_queue.get_job(clinic, embryologist, job.id).message


def test_a_full_database_gives_a_clear_error_and_keeps_what_it_had(tmp_path, administrator):
    with Clinic(tmp_path, create=True) as clinic:
        import_table(clinic, administrator, open_table({"patient": ["kept"]}))
        before = backup.compute_fingerprint(clinic, administrator)
        # SQLite reports this limit with the same code as a full disk.
        sa.event.listen(
            clinic.engine, "checkout", lambda c, *_: c.execute("PRAGMA max_page_count=1")
        )
        with pytest.raises(StorageError, match="disk is full"):
            import_table(
                clinic, administrator, open_table({"patient": [f"P{n}" for n in range(2000)]})
            )
        assert backup.compute_fingerprint(clinic, administrator) == before


def test_a_full_disk_refuses_an_upload_or_a_backup_and_leaves_no_part(
    clinic, administrator, create_cycle, monkeypatch, tmp_path
):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    cycle = create_cycle()
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(StorageError, match="disk is full"):
        uploads.add_upload(clinic, administrator, cycle.id, [("a.png", b"x")])
    with pytest.raises(StorageError, match="disk is full"):
        backup.write_backup(clinic, administrator, tmp_path / "b.zip")
    assert uploads.list_uploads(clinic, administrator, cycle.id) == ()
    assert list(clinic.blobs.directory.iterdir()) == []
    assert list(tmp_path.iterdir()) == [clinic.directory]


def test_no_frequent_query_scans_a_table(tmp_path, administrator):
    with Clinic(tmp_path, create=True) as clinic:
        row = {"patient": ["P1"], "name": ["Ada Lind"], "date": ["2024-03-14"], "embryo": ["1"]}
        import_table(clinic, administrator, open_table(row))
        queries = []
        sa.event.listen(clinic.engine, "before_cursor_execute", lambda *a: queries.append(a[2:4]))
        get_worklist(clinic, administrator)
        patients.search_patients(clinic, administrator, "ada li")
        patients.get_chart(clinic, administrator, 1)
        cohorts.get_cohort(clinic, administrator, 1)
        job_queue.list_jobs(clinic, administrator, cycle_id=1)
        with pytest.raises(Unauthenticated):
            sessions.authenticate_session(clinic, "none")
        selects = [query for query in queries if query[0].startswith("SELECT")]
        with clinic.engine.connect() as sql:
            steps = [
                s[-1]
                for text, values in selects
                for s in sql.exec_driver_sql(f"EXPLAIN QUERY PLAN {text}", values)
            ]
    assert len(selects) > 15
    assert [
        step
        for step in steps
        if step.startswith("SCAN") and step.split()[1].rstrip("_123") in schema.metadata.tables
    ] == []
