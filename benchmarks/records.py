"""The queries behind the workbench's pages, with 100,000 cycles and a million embryos.

No open workbench exists to compare with, so the figures stand against the targets alone. The
records are synthetic. `fill` is also used by the benchmark of the pages.
"""

import random
import runpy
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl

from ivfkit.clinic import audit
from ivfkit.clinic.access import SYSTEM, Permission
from ivfkit.clinic.db import schema
from ivfkit.clinic.db.bulk import bulk_insert
from ivfkit.clinic.fields import CYCLE, TRANSFER, normalize_key
from ivfkit.clinic.quality.indicators import compute_clinic_kpis
from ivfkit.clinic.records import cohorts, patients, review
from ivfkit.clinic.records.worklist import get_worklist
from ivfkit.clinic.store import Clinic
from ivfkit.synthetic.tables.laboratory import GIVEN_NAMES, simulate_cycles

CYCLES, EMBRYOS_EACH, YEARS = 100_000, 10, 20
USERS, TARGET_MS, PAUSE_SECONDS = 20, 150, 1.0
GRADES = ("4AA", "4AB", "4BB", "3BB", "3BC", "5AA", "2", "1", "MOR")
SERVER = Path(__file__).parents[1] / "tests" / "clinic" / "postgres_server.py"


def fill(clinic, cycles=CYCLES):
    """Fill an empty clinic. Cycle n has embryos 10n - 9 to 10n, and patient (n + 1) // 2."""
    col, number = pl.col, pl.int_range(1, pl.len() + 1)
    rows = simulate_cycles(cycles, date.today(), 365 * YEARS, 0).with_columns(
        id=number, patient_id=(number + 1) // 2, cycle=col("date").cast(pl.String)
    )
    rows = rows.with_columns(age=((col("date") - col("born")).dt.total_days() / 365.25).floor())
    patient_rows = rows.gather_every(2).select("patient", "name", "born", id="patient_id")
    patient_rows = patient_rows.with_columns(
        key=pl.Series(map(normalize_key, patient_rows["patient"]))
    )
    transfer_rows = rows.filter(col("embryos_transferred") > 0)
    index = np.arange(cycles * EMBRYOS_EACH)
    embryos = pl.DataFrame({"id": index + 1, "cycle_id": index // EMBRYOS_EACH + 1}).with_columns(
        embryo=pl.Series(index % EMBRYOS_EACH + 1).cast(pl.String),
        grade=pl.Series(GRADES).gather(
            np.random.default_rng(0).integers(len(GRADES), size=len(index))
        ),
        day=5,
        pn=2,
        fate=pl.lit("frozen"),
    )
    tables = {
        schema.patients: patient_rows,
        schema.cycles: rows.select(
            "id", "patient_id", *(n for n in CYCLE if n in rows), key="cycle"
        ),
        schema.transfers: transfer_rows.select(
            *(n for n in TRANSFER if n in rows), id=number, cycle_id="id"
        ),
        schema.embryos: embryos.with_columns(key="embryo"),
    }
    with clinic.begin_write(SYSTEM, Permission.ADMINISTER) as tx:
        tx.set_setting("synthetic", "yes")
        for table, frame in tables.items():
            bulk_insert(tx, table, frame.columns, frame.iter_rows())
        terms = [
            (p["id"], t)
            for p in patient_rows.iter_rows(named=True)
            for t in patients.get_search_terms(p)
        ]
        bulk_insert(
            tx,
            schema.search_terms,
            ["id", "patient_id", "term"],
            ((n, *t) for n, t in enumerate(terms, 1)),
        )
        names, at = (
            ["id", "patient_id", "at", "by", "action", "subject", "changes", "reason"],
            schema.get_utc_now(),
        )
        entries = (
            (n, (n + 1) // 2, at, SYSTEM.name, "import", "", "{}", "") for n in range(1, cycles + 1)
        )
        bulk_insert(tx, schema.audit, names, entries)
    clinic.synthetic = True


def build_page_queries(clinic):
    def confirm_grade(n):
        embryo = review.get_embryo(clinic, SYSTEM, n * EMBRYOS_EACH)
        review.confirm_values(clinic, SYSTEM, embryo.id, embryo.version, {"grade": "5AB"})

    return {
        "worklist": lambda n: get_worklist(clinic, SYSTEM),
        "search by name": lambda n: patients.search_patients(
            clinic, SYSTEM, f"{GIVEN_NAMES[n % 12]} ber"
        ),
        "search by number": lambda n: patients.search_patients(clinic, SYSTEM, f"syn-{n // 2:06}"),
        "patient": lambda n: patients.get_chart(clinic, SYSTEM, (n + 1) // 2),
        "cohort, no order on file": lambda n: cohorts.get_cohort(clinic, SYSTEM, n),
        "confirm a grade": confirm_grade,
        "cohort": lambda n: cohorts.get_cohort(clinic, SYSTEM, n),
        "audit trail": lambda n: audit.list_entries(clinic, SYSTEM, patient_id=(n + 1) // 2),
    }


def measure_milliseconds(call, *arguments):
    start = time.perf_counter()
    call(*arguments)
    return 1000 * (time.perf_counter() - start)


def measure_database(clinic, cycles):
    timings = {"fill (no target)": measure_milliseconds(fill, clinic, cycles)}
    # Computed orders are remembered, so each database and each round gets cycles of its own.
    cycle_ids = range(1 if clinic.engine.name == "sqlite" else 2, cycles + 1, 2)
    calls, sample = build_page_queries(clinic), random.Random(0).sample(cycle_ids, 3 * USERS)
    chosen = sample[USERS:]
    for name, call in calls.items():
        timings[name] = np.quantile([measure_milliseconds(call, n) for n in chosen], 0.95)

    def simulate_user(n):
        rng, durations = random.Random(n), []
        for call in rng.sample(list(calls.values()), len(calls)):
            time.sleep(rng.uniform(0, 2 * PAUSE_SECONDS))
            durations.append(measure_milliseconds(call, n))
        return durations

    with ThreadPoolExecutor(USERS) as pool:
        mixed = np.quantile(list(pool.map(simulate_user, sample[:USERS])), 0.95)
    timings[f"all, {USERS} users at a page a second each"] = mixed
    year = date(date.today().year - 1, 1, 1)
    timings["indicators, a year (no target)"] = measure_milliseconds(
        lambda: compute_clinic_kpis(clinic, SYSTEM, start=year, end=year.replace(month=12, day=31))
    )
    timings["indicators, all years (no target)"] = measure_milliseconds(
        compute_clinic_kpis, clinic, SYSTEM
    )
    return timings


def main(cycles=CYCLES):
    server, results = runpy.run_path(str(SERVER)), {}
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        urls = {"SQLite": None}
        if programs := server["installed"]():
            urls["PostgreSQL"] = stack.enter_context(server["running"](programs))()
        else:
            print("PostgreSQL is not installed, so only SQLite is timed.", file=sys.stderr)
        for name, url in urls.items():
            with Clinic(directory / name, url, create=True) as clinic:
                results[name] = measure_database(clinic, cycles)
    print(f"{cycles:,} cycles, {cycles * EMBRYOS_EACH:,} embryos. p95 in ms; target {TARGET_MS}.")
    print(f"{'':42}", *(f"{name:>11}" for name in results))
    for page in results["SQLite"]:
        print(f"{page:42}", *(f"{timings[page]:11,.1f}" for timings in results.values()))


if __name__ == "__main__":
    main()
