"""Kills a forked writer again and again. Each prints what the records acknowledged to it."""

import itertools
import os
import random
import signal
import sys
import time

from ivfkit.clinic.access import SYSTEM
from ivfkit.clinic.db import schema
from ivfkit.clinic.exchange import importer
from ivfkit.clinic.jobs.job_queue import JobKind
from ivfkit.clinic.jobs.worker import JobWorker
from ivfkit.clinic.media import uploads
from ivfkit.clinic.records import patients
from ivfkit.clinic.store import Clinic
from ivfkit.io.tables.reader import open_table


def run_fake_analysis(clinic, job, progress):
    progress(1, 2)
    return lambda tx: tx.write_audit("analysed", str(job.id)) or ""


def run_writer(directory, iteration, ready):
    def acknowledge(line):
        os.write(1, f"{line}\n".encode())

    with Clinic(directory) as clinic:
        worker = JobWorker(clinic, {JobKind.ANALYSE: run_fake_analysis})
        for step_index in itertools.count():
            name = f"{iteration}-{step_index}"
            with clinic.begin_read(SYSTEM) as tx:
                version = tx.get_row(schema.cycles, 1)["version"]
            patients.update_cycle(clinic, SYSTEM, 1, version, {"operator": name})
            acknowledge(f"edit {name}")
            files = [(f"{name}-{n}.png", f"{name}-{n}".encode() * 999) for n in range(3)]
            uploads.add_upload(clinic, SYSTEM, 1, files)
            acknowledge(f"upload {name}")
            worker.run_pending_jobs()
            rows = {"patient": [name] * 5, "cycle": ["1"] * 5, "embryo": list("abcde")}
            importer.import_table(clinic, SYSTEM, open_table(rows))
            acknowledge(f"import {name}")
            if not step_index:
                os.write(ready, b".")


if __name__ == "__main__":
    rng = random.Random(0)
    for iteration in range(int(sys.argv[2])):
        waiting, ready = os.pipe()
        started = time.monotonic()
        if not (child := os.fork()):
            run_writer(sys.argv[1], iteration, ready)
        os.close(ready)
        if not os.read(waiting, 1):
            sys.exit("The writer failed.")
        # The first turn's length is a fair guess at the next one's, however busy the machine is.
        time.sleep(rng.uniform(0, (time.monotonic() - started) / 2))
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
