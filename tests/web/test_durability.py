import hashlib
import itertools
import os
import random
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from ivfkit.clinic import sessions, users
from ivfkit.clinic.access import SYSTEM, Role
from ivfkit.clinic.db import schema
from ivfkit.clinic.exchange import backup
from ivfkit.clinic.exchange.exporter import export_table
from ivfkit.clinic.records import patients
from ivfkit.clinic.store import Clinic

KILL_COUNT = 25  # for each database backend


def edit_cycle(api, name):
    version = api.get("/patients/1").json()["cycles"][0]["version"]
    return api.patch("/cycles/1", json={"version": version, "operator": name})


def upload_files(api, name):
    files = [("files", (f"{n}.png", f"{name} {n}".encode() * 9999)) for n in "abc"]
    return api.post("/cycles/1/uploads", files=files)


def import_rows(api, name):
    rows = "patient,cycle,embryo\n" + "".join(f"{name},1,{n}\n" for n in "abcde")
    return api.post("/import", files={"file": ("rows.csv", rows.encode())})


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_killed_server_keeps_acknowledged_writes_and_recovers_jobs(clinic, start_workbench):
    patients.add_patient(clinic, SYSTEM, {"patient": "P1", "name": "Ida", "born": "1990-01-01"})
    patients.add_cycle(clinic, SYSTEM, 1, {"date": "2025-01-01"})
    user = users.add_user(clinic, SYSTEM, "records", Role.DIRECTOR, "correct horse battery")
    token = {"Authorization": f"Bearer {sessions.add_token(clinic, SYSTEM, user.id, 't').secret}"}
    acknowledged, rng = {edit_cycle: [], upload_files: [], import_rows: []}, random.Random(0)

    def send_until_killed(action, api, generation, responded):
        try:
            for name in (f"{generation}-{index}" for index in itertools.count()):
                action(api, name).raise_for_status()
                acknowledged[action].append(name)
                responded[action].set()
        except httpx.TransportError:
            return
        finally:
            responded[action].set()

    command = [sys.executable, Path(__file__).with_name("forking_server.py"), clinic.directory]
    with (
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as launcher,
        httpx.Client(headers=token, timeout=120, trust_env=False) as api,
        ThreadPoolExecutor(3) as pool,
    ):
        for generation in range(KILL_COUNT):
            print(file=launcher.stdin, flush=True)
            pid, url = launcher.stdout.readline().split()
            api.base_url, responded = (
                f"{url}/api/v1",
                {action: threading.Event() for action in acknowledged},
            )
            senders = [
                pool.submit(send_until_killed, action, api, generation, responded)
                for action in acknowledged
            ]
            responded[list(acknowledged)[generation % 3]].wait(120)
            time.sleep(rng.uniform(0, 0.1))
            os.kill(int(pid), signal.SIGKILL)
            for sender in senders:
                sender.result()
    workbench = start_workbench(clinic)

    def select_rows(table):
        with clinic.begin_read(SYSTEM) as transaction:
            return transaction.fetch_all(table.select())

    workbench.wait_until(
        lambda: not {job["state"] for job in select_rows(schema.jobs)} & {"queued", "running"}
    )
    audit_rows, files = select_rows(schema.audit), select_rows(schema.files)
    assert min(map(len, acknowledged.values())) >= KILL_COUNT // 3
    edits = {row["changes"].split('"')[-2] for row in audit_rows if row["action"] == "edit cycle"}
    assert edits >= set(acknowledged[edit_cycle])
    stored = {row["digest"]: clinic.blobs.get_path(row["digest"]).read_bytes() for row in files}
    assert all(hashlib.sha256(content).hexdigest() == d for d, content in stored.items())
    uploaded = Counter(content.split()[0].decode() for content in stored.values())
    imported = Counter(export_table(clinic, SYSTEM, identified=True)["patient"])
    del imported["P1"]
    assert set(uploaded.values()) == {3}
    assert set(imported.values()) == {5}
    assert uploaded.keys() >= set(acknowledged[upload_files])
    assert imported.keys() >= set(acknowledged[import_rows])
    assert [job["state"] for job in select_rows(schema.jobs)] == ["done"] * len(uploaded)
    assert list(clinic.blobs.directory.glob(".*")) == []


def test_downloaded_backup_restores_identical_records(workbench, stills, cli, tmp_path):
    browser = workbench.sign_in("administrator")
    browser.submit(
        f"/cycles/{workbench.add_cycle().id}/uploads", [("files", still) for still in stills]
    )
    workbench.wait_for_jobs()
    (tmp_path / "backup.zip").write_bytes(browser.submit("/backup").content)
    assert cli("restore", tmp_path / "backup.zip", "--data", tmp_path / "restored").status == 0
    with Clinic(tmp_path / "restored") as restored:
        assert backup.compute_fingerprint(restored, SYSTEM) == backup.compute_fingerprint(
            workbench.clinic, SYSTEM
        )
        for name, content in stills:
            digest = hashlib.sha256(content).hexdigest()
            assert restored.blobs.get_path(digest).read_bytes() == content, name
