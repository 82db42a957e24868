"""The workbench over HTTP and in Chromium, with 100,000 cycles and a million embryos.

No comparable open workbench exists, so the results are compared with the targets only. The
records and images are synthetic. The users, the browser and the server share this machine.
"""

import http.client
import random
import re
import runpy
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import cv2
import httpx
import numpy as np
from playwright.sync_api import expect, sync_playwright

from ivfkit.clinic import sessions, users
from ivfkit.clinic.access import SYSTEM, Role
from ivfkit.clinic.records import patients
from ivfkit.clinic.store import Clinic
from ivfkit.synthetic.embryos.cohort import render_cohort
from ivfkit.synthetic.recordings.development import sample_development
from ivfkit.synthetic.recordings.rendering import render_recording, save_frames
from ivfkit.synthetic.tables.laboratory import GIVEN_NAMES

RECORDS = runpy.run_path(str(Path(__file__).with_name("records.py")))
USER_COUNT, PAUSE_SECONDS, DURATION_SECONDS = 20, 1.0, 14
PASSWORD = "a synthetic clinic"
TARGETS = {
    "Pages and search, p95 ms": "150",
    "  of which search": "150",
    "  of which a cohort with no order on file": "150",
    "Confirming a grade, p95 ms": "none",
    "Pages and search during an analysis, p95 ms": "400",
    "10 stills, from choosing to ranked, s": "2",
    "Scrubbing 800 px frames, uncached, a second": "20",
    "The server's peak memory, MB": "1000",
}
WAIT_FOR_IMAGES_SCRIPT = """async () => {
    const getImages = () => [...document.querySelectorAll(".card img:not(.overlay)")];
    while (getImages().length < 10) await new Promise(requestAnimationFrame);
    await Promise.all(getImages().map((img) => img.decode()));
}"""
# Each step waits until its frame is fetched, decoded and displayed.
SCRUB_SCRIPT = """async () => {
    const viewer = document.querySelector(".image-stack"), start = performance.now();
    for (let step = 0; step < 100; step++) {
        const before = viewer.dataset.displayed;
        const key = new KeyboardEvent("keydown", {key: "ArrowLeft", bubbles: true});
        document.body.dispatchEvent(key);
        do await new Promise(requestAnimationFrame);
        while (viewer.dataset.displayed === before);
    }
    return 100_000 / (performance.now() - start);
}"""


def create_media(directory):
    (directory / "stills").mkdir()
    for index, image in enumerate([*render_cohort(0), *render_cohort(1)][:10]):
        cv2.imwrite(directory / "stills" / f"S{index}.jpg", image)
    frames = render_recording(sample_development(np.random.default_rng(0)), np.arange(1, 121), 0)
    save_frames((cv2.resize(frame, (800, 800)) for frame in frames), directory / "recording")


@contextmanager
def run_server(directory):
    command = [sys.executable, "-m", "ivfkit", "serve", "--data", directory, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.pid, process.stdout.readline().split()[-1]
        finally:
            process.terminate()


def simulate_user(url, cookie, index, cycle_count, deadline, latencies):
    """Search, open a cohort and confirm a grade until `deadline`; add ms to `latencies`."""
    rng = random.Random(f"{index} {deadline}")
    with closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=120)) as connection:

        def send_request(kind, path, form=None):
            time.sleep(rng.uniform(0, 2 * PAUSE_SECONDS))
            if time.monotonic() > deadline:
                raise TimeoutError
            start, headers = time.perf_counter(), {"Cookie": cookie}
            if form:
                headers["Content-Type"] = "application/x-www-form-urlencoded"
            connection.request("POST" if form else "GET", path, form and urlencode(form), headers)
            response = connection.getresponse()
            text = response.read().decode()
            latencies[kind].append(1000 * (time.perf_counter() - start))
            assert response.status == (303 if form else 200), (path, response.status)
            return text

        csrf = re.search(r'"csrf" value="(\w+)"', send_request("page", "/"))[1]
        try:
            while True:
                n = rng.randrange(USER_COUNT, cycle_count - USER_COUNT)
                grade = {"csrf": csrf, "version": 1, "grade": "5AB"}
                query = rng.choice([f"{GIVEN_NAMES[n % 12]} ber", f"syn-{n // 2:06}"])
                steps = [
                    ("page", "/"),
                    ("search", f"/patients?{urlencode({'q': query})}"),
                    ("page", f"/patients/{(n + 1) // 2}"),
                    ("cohort", f"/cycles/{n}"),
                    ("confirm", f"/embryos/{10 * n - rng.randrange(10)}/confirm", grade),
                    ("page", f"/cycles/{n}"),
                    ("page", f"/embryos/{10 * n}"),
                    ("page", f"/cycles/{n}/details"),
                ]
                # Users begin at different steps, or they would all confirm at once.
                for step in steps[index % 8 :]:
                    send_request(*step)
                index = 0
        except TimeoutError:
            pass


def measure_latencies(url, cookies, cycle_count):
    latencies, deadline = defaultdict(list), time.monotonic() + DURATION_SECONDS
    with ThreadPoolExecutor(USER_COUNT) as pool:
        list(
            pool.map(
                lambda n: simulate_user(url, cookies[n], n, cycle_count, deadline, latencies),
                range(USER_COUNT),
            )
        )
    latencies["all"] = [*latencies["page"], *latencies["search"], *latencies["cohort"]]
    return {kind: np.quantile(times, 0.95) for kind, times in latencies.items()}


@contextmanager
def keep_worker_busy(api, cycle_id, media_directory):
    """Upload the recording repeatedly, so that an analysis is always running."""
    files = [
        ("files", (f"W/{f.name}", f.read_bytes()))
        for f in (media_directory / "recording").iterdir()
    ]
    stop = threading.Event()

    def submit_uploads():
        while not stop.is_set():
            options = {"interval": 60, "start": 1}
            job = api.post(f"/cycles/{cycle_id}/uploads", files=files, data=options).json()
            while (state := api.get(f"/jobs/{job['id']}").json()["state"]) != "done":
                assert state != "failed"
                time.sleep(0.2)

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(submit_uploads)
        try:
            yield
        finally:
            stop.set()
        future.result()


def measure_in_chromium(url, cookie, stills_cycles, recording_cycle, media_directory):
    with sync_playwright() as driver:
        flags = ["--disable-background-networking", "--disable-gpu"]
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page, (name, _, value), seconds = browser.new_page(), cookie.partition("="), []
        page.context.add_cookies([{"name": name, "value": value, "url": url}])
        for cycle_id in stills_cycles:
            page.goto(f"{url}/cycles/{cycle_id}")
            start = time.perf_counter()
            page.get_by_label("Choose files").set_input_files(
                list((media_directory / "stills").iterdir())
            )
            page.evaluate(WAIT_FOR_IMAGES_SCRIPT)
            seconds.append(time.perf_counter() - start)
        yield max(seconds)
        page.goto(f"{url}/cycles/{recording_cycle}")
        page.goto(url + page.locator(".card h2 a").get_attribute("href"))
        expect(page.get_by_label("Hour")).to_be_visible()
        page.get_by_label("Hour").press("End")
        page.get_by_label("Hour").blur()
        yield page.evaluate(SCRUB_SCRIPT)
        browser.close()


def measure_workbench(directory, database, cycle_count, media_directory):
    """Yield the measurement for each entry of `TARGETS`, in order."""
    with Clinic(directory, database, create=True) as clinic:
        RECORDS["fill"](clinic, cycle_count)
        lab = users.add_user(clinic, SYSTEM, "lab", Role.EMBRYOLOGIST, PASSWORD)
        secrets = [sessions.sign_in(clinic, "lab", PASSWORD).secret for _ in range(USER_COUNT)]
        token = {
            "Authorization": f"Bearer {sessions.add_token(clinic, SYSTEM, lab.id, 'b').secret}"
        }
        patient = patients.add_patient(
            clinic, SYSTEM, {"patient": "B", "name": "B", "born": "1990-01-01"}
        )
        *stills_cycles, recording_cycle = (
            patients.add_cycle(clinic, SYSTEM, patient.id, {"cycle": c}).id for c in "abcd"
        )
    with (
        run_server(directory) as (pid, url),
        httpx.Client(base_url=f"{url}/api/v1", headers=token, timeout=120, trust_env=False) as api,
    ):
        cookies = [f"ivfkit-{urlsplit(url).port}={secret}" for secret in secrets]
        api.get("/worklist").raise_for_status()
        idle = measure_latencies(url, cookies, cycle_count)
        yield from (idle[kind] for kind in ("all", "search", "cohort", "confirm"))
        with keep_worker_busy(api, recording_cycle, media_directory):
            yield measure_latencies(url, cookies, cycle_count)["all"]
        yield from measure_in_chromium(
            url, cookies[0], stills_cycles, recording_cycle, media_directory
        )
        peak = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]
        yield int(peak) / 1000


def print_results(database, results):
    print(f"{database:44} {'Measured':>10} {'Target':>10}", flush=True)
    for (name, target), result in zip(TARGETS.items(), results, strict=True):
        print(f"{name:44} {result:10.1f} {target:>10}", flush=True)


def main(cycle_count=RECORDS["CYCLES"]):
    postgres = runpy.run_path(str(RECORDS["SERVER"]))
    if not (programs := postgres["installed"]()) or not shutil.which("chromium"):
        sys.exit("This needs PostgreSQL and Chromium: apt-get install postgresql chromium")
    print(f"{cycle_count:,} cycles, {10 * cycle_count:,} embryos, {USER_COUNT} users at 1 page/s.")
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        create_media(directory)
        print_results(
            "SQLite", measure_workbench(directory / "sqlite", None, cycle_count, directory)
        )
        database = stack.enter_context(postgres["running"](programs))()
        print_results(
            "PostgreSQL",
            measure_workbench(directory / "postgres", database, cycle_count, directory),
        )


if __name__ == "__main__":
    main()
