import os
import re
import runpy
import shutil
import threading
import time
from contextlib import ExitStack, contextmanager
from datetime import date, timedelta
from pathlib import Path

import argon2
import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from ivfkit.clinic import sessions, users
from ivfkit.clinic.access import SYSTEM, Role
from ivfkit.clinic.jobs import job_queue
from ivfkit.clinic.records import patients
from ivfkit.clinic.store import Clinic
from ivfkit.web.server import ServerConfig, open_server

_clinic_fixtures = runpy.run_path(str(Path(__file__).parents[1] / "clinic" / "conftest.py"))
postgres, clinic, stills = (_clinic_fixtures[name] for name in ("postgres", "clinic", "stills"))

PASSWORD = "correct horse battery"
TIMEOUT_SECONDS = 120
VIEWPORTS = {"laptop": {"width": 1366, "height": 768}, "tablet": {"width": 820, "height": 1180}}


class Workbench:
    """A running workbench. Each account is named after its role."""

    password = PASSWORD

    def __init__(self, server, stack):
        self.server, self.url, self.clinic = server, server.url, server.state.clinic
        self._stack = stack

    def add_staff(self):
        self.users = {r: users.add_user(self.clinic, SYSTEM, r, r, PASSWORD) for r in Role}
        return self

    def create_client(self, **options):
        client = httpx.Client(
            base_url=self.url, timeout=TIMEOUT_SECONDS, trust_env=False, **options
        )
        return self._stack.enter_context(client)

    def sign_in(self, role, **options):
        """Return a client with a session. Its `submit` posts a form like the page's JavaScript."""
        client, headers = self.create_client(**options), {"Accept": "application/json"}
        client.post("/sign-in", data={"name": role, "password": PASSWORD})
        client.csrf = re.search(r'name="csrf" value="(\w+)"', client.get("/account").text)[1]
        client.submit = lambda url, files=None, **data: client.post(
            url, data={"csrf": client.csrf, **data}, files=files, headers=headers
        )
        return client

    def create_api_client(self, role="administrator"):
        token = sessions.add_token(self.clinic, SYSTEM, self.users[role].id, "test").secret
        client = self.create_client(headers={"Authorization": f"Bearer {token}"})
        client.base_url = f"{self.url}/api/v1"
        return client

    def add_cycle(self, number="P1", name="Zoë Müller", **values):
        identifiers = {"patient": number, "name": name, "born": date(date.today().year - 35, 1, 1)}
        patient = patients.add_patient(self.clinic, SYSTEM, identifiers)
        values = {"date": date.today() - timedelta(5), **values}
        return patients.add_cycle(self.clinic, SYSTEM, patient.id, values)

    def wait_until(self, condition):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.05)

    def wait_for_jobs(self):
        self.server.state.worker.notify_threads()
        active_states = {"queued", "running"}
        self.wait_until(
            lambda: not {j.state for j in job_queue.list_jobs(self.clinic, SYSTEM)} & active_states
        )


@contextmanager
def _run_server(clinic, config):
    with open_server(clinic, config) as server:
        thread = threading.Thread(target=server.run)
        thread.start()
        try:
            with ExitStack() as stack:
                yield Workbench(server, stack)
        finally:
            server.stop()
            thread.join()


@pytest.fixture
def start_workbench(tmp_path, monkeypatch):
    """Return a function that serves `clinic` (default: a new one) on a free loopback port."""
    monkeypatch.setattr(users, "_HASHER", argon2.PasswordHasher(1, 8, 1))
    with ExitStack() as stack:

        def start_server(clinic=None, **config):
            clinic = clinic or stack.enter_context(Clinic(tmp_path / "data", create=True))
            return stack.enter_context(_run_server(clinic, ServerConfig(port=0, **config)))

        yield start_server


@pytest.fixture
def workbench(start_workbench):
    return start_workbench().add_staff()


@pytest.fixture(scope="session")
def find_program():
    def find_executable(name):
        if not (path := shutil.which(name)):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
        return path

    return find_executable


@pytest.fixture(scope="module")
def chromium(find_program):
    path = find_program("chromium")
    expect.set_options(timeout=1000 * TIMEOUT_SECONDS)
    with sync_playwright() as driver:
        flags = ["--disable-background-networking", "--disable-gpu"]
        browser = driver.chromium.launch(executable_path=path, args=flags)
        yield browser
        browser.close()


_FIND_UNLABELLED_FIELDS = """
  [...document.querySelectorAll("input:not([type=hidden]), select, textarea")]
  .filter((field) => !field.labels.length && !field.ariaLabel).map((field) => field.name)"""
_FIND_CLIPPED_INPUTS = """[...document.querySelectorAll(".confirm input")]
  .filter((input) => input.scrollWidth > input.clientWidth).map((input) => input.value)"""


@pytest.fixture
def open_page(chromium, start_workbench):
    """Return a function that opens a page as `role`. A script error fails the test.

    So does an external request. `page.check_layout(name)` checks both viewports, and saves
    screenshots in $IVFKIT_SCREENS if it is set.
    """
    errors, contexts = [], []

    def create_page(workbench, role=None):
        contexts.append(chromium.new_context(base_url=workbench.url, viewport=VIEWPORTS["laptop"]))
        page = contexts[-1].new_page()
        page.set_default_timeout(1000 * TIMEOUT_SECONDS)
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.on("console", lambda m: "Content Security" in m.text and errors.append(m.text))
        allowed_prefixes = (workbench.url, "blob:", "data:")
        page.on("request", lambda r: r.url.startswith(allowed_prefixes) or errors.append(r.url))
        page.on("response", lambda r: r.status >= 500 and errors.append(r.url))

        def check_layout(name):
            assert page.evaluate(_FIND_UNLABELLED_FIELDS) == []
            for size in ("tablet", "laptop"):
                page.set_viewport_size(VIEWPORTS[size])
                if directory := os.environ.get("IVFKIT_SCREENS"):
                    page.screenshot(path=f"{directory}/{name}-{size}.png")
                assert page.evaluate(_FIND_CLIPPED_INPUTS) == [], name
                assert page.evaluate("document.body.scrollWidth") <= VIEWPORTS[size]["width"], name

        page.check_layout = check_layout
        if role:
            page.goto("/")
            page.get_by_label("Name").fill(role)
            page.get_by_label("Password").fill(PASSWORD)
            page.keyboard.press("Enter")
            expect(page.locator("h1")).to_contain_text("Today")
            page.wait_for_load_state()
        return page

    yield create_page
    for context in contexts:
        context.close()
    assert errors == []
