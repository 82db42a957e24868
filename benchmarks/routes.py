"""CPU time of every page, API route and record command, at CYCLES and at 10 times CYCLES.

    python benchmarks/routes.py [CYCLES] [--all]

The records are synthetic, in SQLite. Each route is called over HTTP by one user, and a route that
this script does not call is an error. The figure is the server's and the client's CPU time.
"""

import os
import re
import sys
import tempfile
import threading
from contextlib import contextmanager
from datetime import date, timedelta
from functools import partial
from pathlib import Path

import cv2
import httpx
import polars as pl
from measuring import measure_call
from records import fill

import ivfkit
from ivfkit.api.clinic.jobs import create_worker
from ivfkit.clinic.access import SYSTEM, Permission
from ivfkit.clinic.db import schema
from ivfkit.clinic.db.bulk import bulk_insert
from ivfkit.clinic.media import uploads
from ivfkit.clinic.store import Clinic
from ivfkit.io.model_file import SHIPPED_MODEL_DIRECTORY
from ivfkit.synthetic.embryos.cohort import render_cohort
from ivfkit.synthetic.tables.laboratory import simulate_cycles
from ivfkit.web.app import ROUTERS
from ivfkit.web.server import ServerConfig, open_server

DEFAULT_CYCLE_COUNT, DEFAULT_ROW_COUNT = 4_000, 16
PASSWORD = "a synthetic clinic"
ROUTES = [(method, r) for router in ROUTERS for r in router.routes for method in r.methods]
STUDIES = "study,TP,FP,FN,TN\n" + "".join(
    f"{n},{30 + n * 3},{20 - n},{9 + n},60\n" for n in range(9)
)


def add_history(clinic, cycle_count, stills):
    """Analyse `stills` in cycle 1, copy its proposals to a fifth of cycles, and add predictions."""
    uploads.add_upload(clinic, SYSTEM, 1, stills)
    create_worker(clinic).run_pending_jobs()
    cycle_ids, timestamp = range(2, cycle_count // 5), schema.get_utc_now()
    with clinic.begin_write(SYSTEM, Permission.ADMINISTER) as transaction:

        def insert_copies(table, changes):
            template = transaction.get_row(table, 1)
            rows = (
                {**template, **item, "id": record_id} for record_id, item in enumerate(changes, 10)
            )
            bulk_insert(transaction, table, list(template), (tuple(row.values()) for row in rows))

        insert_copies(schema.uploads, ({"cycle_id": n} for n in cycle_ids))
        insert_copies(schema.jobs, ({"cycle_id": n} for n in cycle_ids))
        proposals = [
            {"upload_id": n + 8, "embryo_id": 10 * n - e} for n in cycle_ids for e in range(5)
        ]
        insert_copies(schema.proposals, proposals)
        hashes = (
            {"proposal_id": 10 + n, "bits": os.urandom(32).hex()} for n in range(len(proposals))
        )
        insert_copies(schema.sketches, hashes)
        prediction = {
            "outcome": "fresh_live_birth",
            "model": "m",
            "inputs": "{}",
            "in_advance": True,
        }
        estimates = [
            {"cycle_id": n, "estimate": 0.1 + n % 40 / 100} for n in range(1, cycle_count + 1)
        ]
        transaction.execute_many(
            schema.predictions.insert(),
            [prediction | c | {"at": timestamp, "by": "d"} for c in estimates],
        )


@contextmanager
def run_server(clinic):
    with open_server(clinic, ServerConfig(port=0)) as server:
        thread = threading.Thread(target=server.run)
        thread.start()
        try:
            with httpx.Client(base_url=server.url, timeout=600, trust_env=False) as client:
                yield server.state, client
        finally:
            server.stop()
            thread.join()


class TimedClient:
    """Records the CPU time of each route. A GET is sent twice, and the second is timed."""

    def __init__(self, client):
        self.http, self.cpu_seconds, self.csrf = client, {}, ""

    def call(self, method, url, expect_error=False, **options):
        path = url.partition("?")[0]
        name = next(f"{m} {r.path}" for m, r in ROUTES if m == method and r.path_regex.match(path))
        for _ in range(2 if method == "GET" else 1):
            timing = measure_call(partial(self.http.request, method, url, **options))
        assert (timing.result.status_code >= 400) == expect_error, (url, timing.result.text[:300])
        self.cpu_seconds[name] = max(timing.cpu, self.cpu_seconds.get(name, 0))
        return timing.result

    def get(self, *urls):
        return [self.call("GET", url) for url in urls][-1]

    def post(self, url, files=None, expect_error=False, **data):
        options = {"data": {"csrf": self.csrf, **data}, "headers": {"Accept": "application/json"}}
        return self.call("POST", url, expect_error, files=files, **options)

    def call_api(self, url, method="POST", **body):
        return self.call(method, f"/api/v1{url}", json=body).json()

    def get_json(self, url):
        return self.http.get(f"/api/v1{url}").json()

    def sign_in(self):
        self.post("/sign-in", name="Ann", password=PASSWORD)
        self.csrf = re.search(r'"csrf" value="(\w+)"', self.get("/account").text)[1]


def call_account_routes(client, state):
    client.get("/setup")
    client.post("/setup", code=state.setup_code, name="Ann", password=PASSWORD, again=PASSWORD)
    client.sign_in()
    client.post("/account", old=PASSWORD, password=PASSWORD, again=PASSWORD)
    client.sign_in()
    client.post("/users", name="Eve", role="doctor", password=PASSWORD)
    client.post("/users/2", role="director", active="yes")
    client.post("/users/2/password", password=PASSWORD)
    for _ in range(2):
        token = re.search(
            r'secret">(.+)</code', client.post("/tokens", user=1, label="b", days=1).text
        )
    client.http.headers["Authorization"] = f"Bearer {token[1]}"
    client.post(re.search(r"/tokens/\d+/revoke", client.get("/users").text)[0])
    client.get("/sign-in", "/session", "/api/v1/openapi.json")


def call_patient_routes(client, cycle_count):
    identifiers, n, day = (
        {"name": "Ida Berg", "born": "1990-01-01"},
        cycle_count // 2,
        str(date.today()),
    )
    for number in "abc":
        client.post("/patients", patient=number, **identifiers)
    client.call_api("/patients", patient="d", **identifiers)
    client.post(f"/patients/{n + 1}", version=1, name="Ida Lind")
    client.call_api(f"/patients/{n + 1}", "PATCH", version=2, name="Ida Berg")
    client.post(f"/patients/{n + 2}/remove", version=1, reason="r")
    client.post(f"/patients/{n + 3}/counsel", age=date.today().year - 1990)
    client.post(f"/patients/{n + 3}/merge", version=1, into="a", reason="r")
    client.post(f"/patients/{n + 4}/cycles", date=day)
    client.call_api(f"/patients/{n + 4}/merge", version=1, into="a", reason="r")
    client.call_api(f"/patients/{n + 1}/cycles", cycle="x")
    client.post(f"/cycles/{cycle_count + 3}/details", version=1, bmi=22)
    client.call_api(f"/cycles/{cycle_count + 3}", "PATCH", version=2, bmi=23)
    client.post(f"/cycles/{cycle_count + 3}/remove", version=3, reason="r")
    for prefix in ("", "/api/v1"):
        client.get(
            f"{prefix}/patients?q=mina ber", f"{prefix}/patients/1", f"{prefix}/audit?patient_id=1"
        )
    client.get(
        "/", "/api/v1/worklist", "/counsel", "/patients/1/counsel", "/audit", "/audit?by=Ann"
    )
    for url in ("/counsel", "/handouts/birth", "/handouts/transfer"):
        client.post(url, age=35)
    for url in ("/counsel", "/transfer", "/scorecard", "/cycles/1/counsel"):
        client.call_api(url, age=35, amh=2)
    client.post(f"/cycles/{cycle_count + 1}/counsel", version=1, age=date.today().year - 1990)


def call_cohort_routes(client, stills):
    def get_version(record_id):
        return next(
            e["version"] for e in client.get_json("/cycles/1")["embryos"] if e["id"] == record_id
        )

    def build_override():
        return {
            "ranking_id": client.get_json("/cycles/1")["ranking"]["id"],
            "first": [3],
            "reason": "r",
        }

    tabs = ("", "/history", "/details", "/transfers", "/counsel", "/fates")
    client.get(*(f"/cycles/1{tab}" for tab in tabs), "/api/v1/cycles/1", "/embryos/1")
    client.get(*(f"/proposals/1/{part}" for part in ("picture", "reel", "frames/0/0")))
    client.get("/api/v1/proposals/1/picture", "/jobs/1", "/api/v1/jobs/1")
    client.post("/grade-first", on="no")
    client.post("/embryos/1/confirm", version=1, grade="4AB", proposal_id=1)
    client.post(
        "/embryos/1/accept", expect_error=True, version=get_version(1), proposal_id=1, item="t2"
    )
    client.call_api("/embryos/2/confirm", version=1, grade="4BB")
    client.post("/embryos/2", version=2, pgt="euploid")
    client.call_api("/embryos/2", "PATCH", version=3, pgt="mosaic")
    client.post("/cycles/1/fates", embryos=4, **{"version-4": 1, "pgt-4": "euploid"})
    client.post("/cycles/1/embryos", embryo="x")
    added = client.call_api("/cycles/1/embryos", embryo="y")
    client.post(f"/embryos/{added['id']}/remove", version=1, reason="r")
    client.post("/cycles/1/order", **build_override())
    client.call_api("/cycles/1/order", **build_override())
    transfer = {"transfer_date": str(date.today()), "stage": "blastocyst"}
    record_id = client.call_api(
        "/cycles/1/transfers", embryo_versions={1: get_version(1)}, **transfer
    )["id"]
    client.post(f"/transfers/{record_id}", version=1, sacs=1)
    client.call_api(f"/transfers/{record_id}", "PATCH", version=2, babies=1)
    client.get(f"/transfers/{record_id}/report", f"/api/v1/transfers/{record_id}/report")
    client.post(f"/transfers/{record_id}/cancel", version=3, reason="r")
    client.post("/cycles/1/transfers", embryos=1, **{"version-1": get_version(1)}, **transfer)
    client.post("/exercises", title="t", size=30)
    client.post("/exercise-items/1", grade="4AA")
    client.post("/exercises/1/close")
    client.get("/exercises", "/exercises/1", "/exercise-items/1")
    for prefix in ("", "/api/v1"):
        job = client.post(f"{prefix}/cycles/1/uploads", [("files", item) for item in stills]).json()
    for url in ("/jobs/1/retry", "/jobs/1/dismiss"):  # rejected: the job has not failed
        client.post(url, expect_error=True)
    client.post("/uploads/1/rerun")
    client.post(f"/uploads/{job['payload']['upload_id']}/withdraw", reason="r")


def call_management_routes(client, table):
    file = {"file": ("cycles.csv", table.write_csv())}
    raters = table.select(
        id=pl.int_range(pl.len()), a=pl.col("oocytes") > 9, b=pl.col("injected") > 7
    )
    forms = {
        "validate": (file, {"score": "oocytes", "outcome": "live_birth"}),
        "kpi": (file, {}),
        "meta": ({"file": ("studies.csv", STUDIES)}, {}),
        "agreement": ({"file": ("grades.csv", raters.write_csv())}, {}),
    }
    for name, (files, fields) in forms.items():
        client.post(f"/evidence/{name}", files, **fields)
        client.post(f"/api/v1/{name}", files, **fields)
    client.post("/table-headers", file)
    client.post("/import", file)
    client.post("/api/v1/import", file, preview="yes")
    client.post("/export", form="csv")
    client.post("/backup")
    client.call("GET", "/api/v1/export?by_cycle=1")
    client.get("/quality", "/quality/predictions", "/evidence/meta", "/records", "/api/v1/kpi")
    client.post(
        "/models",
        {"file": ("m.ivfkit", (SHIPPED_MODEL_DIRECTORY / "transfer.ivfkit").read_bytes())},
    )
    client.post("/models/1/activate", reason="r")
    client.post("/roll-back", task="transfer", reason="r")
    client.post("/policy", policy="blastocyst")
    client.post("/training", expect_error=True, method="ann-ga")  # too few grades are confirmed
    client.get("/models")
    client.post("/sign-out")


def time_commands(directory):
    data, table, archive = directory / "data", directory / "records.csv", directory / "backup.zip"
    steps = {
        "export": lambda: ivfkit.export(data=data, identified=True).write_csv(table),
        "import": lambda: ivfkit.import_records(table, data=directory / "imported"),
        "backup": lambda: ivfkit.backup(archive, data=data),
        "restore": lambda: ivfkit.restore(archive, data=directory / "restored"),
        "kpi": lambda: ivfkit.kpi(data=data),
    }
    return {f"ivfkit.{name}": measure_call(step).cpu for name, step in steps.items()}


def measure_routes(cycle_count, stills):
    with tempfile.TemporaryDirectory() as temp_directory:
        with Clinic(Path(temp_directory, "data"), create=True) as clinic:
            fill(clinic, cycle_count)
            add_history(clinic, cycle_count, stills)
            table = simulate_cycles(cycle_count, date.today() - timedelta(400), 3000, 1)
            with run_server(clinic) as (state, client):
                state.worker.__exit__()  # or analysis CPU time is attributed to routes
                call_account_routes(client := TimedClient(client), state)
                call_patient_routes(client, cycle_count)
                call_cohort_routes(client, stills)
                call_management_routes(
                    client, table.with_columns(patient="new-" + pl.col("patient"))
                )
            job = measure_call(create_worker(clinic).run_pending_jobs).cpu
        if (
            untimed := {f"{method} {route.path}" for method, route in ROUTES}
            - client.cpu_seconds.keys()
        ):
            sys.exit(f"Not timed: {', '.join(sorted(untimed))}")
        return (
            client.cpu_seconds
            | time_commands(Path(temp_directory))
            | {"3 analyses of 2 stills": job}
        )


def main(cycle_count=DEFAULT_CYCLE_COUNT, row_count=DEFAULT_ROW_COUNT):
    images = enumerate(list(render_cohort(0))[:2], 1)
    stills = [(f"{n}.jpg", cv2.imencode(".jpg", image)[1].tobytes()) for n, image in images]
    measure_routes(200, stills)  # loads the libraries
    baseline, large = (measure_routes(size, stills) for size in (cycle_count, 10 * cycle_count))
    names = sorted(large, key=large.get, reverse=True)
    print(f"{len(ROUTES)} routes. CPU ms, by cycles on record; each has 10 embryos.")
    print(f"{'':48} {cycle_count:9,} {10 * cycle_count:9,}  growth")
    for name in names[:row_count]:
        growth = large[name] / baseline[name]
        print(f"{name:48} {1000 * baseline[name]:9,.0f} {1000 * large[name]:9,.0f} {growth:6.1f}x")
    if remaining := names[row_count:]:
        maxima = (1000 * max(costs[name] for name in remaining) for costs in (baseline, large))
        print(f"{f'The other {len(remaining)}, at most':48}", *(f"{ms:9,.0f}" for ms in maxima))


if __name__ == "__main__":
    sizes = [int(argument) for argument in sys.argv[1:] if argument.isdigit()]
    main(*sizes, row_count=len(ROUTES) + 10 if "--all" in sys.argv else DEFAULT_ROW_COUNT)
