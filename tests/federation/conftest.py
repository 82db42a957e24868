from concurrent.futures import ThreadPoolExecutor, wait
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import pytest

import ivfkit
import ivfkit.federation.transport  # disables Flower's telemetry before any test imports it
from ivfkit.federation import protocol
from ivfkit.federation.journal import Journal

TIMEOUT_SECONDS = 300
SUM_JOB = protocol.Handshake("sum", {})


def pytest_pycollect_makemodule(module_path, parent):
    """Report each test module as skipped where Flower is absent. .ci/run fails on any skip."""
    return None if find_spec("flwr") else SkippedModule.from_parent(parent, path=module_path)


class SkippedModule(pytest.Module):
    def collect(self):
        pytest.skip("needs ivfkit[federated], in an environment of its own: see .ci/run")


class Federation:
    """A coordinator's directory with a loopback address, and a directory for each clinic."""

    def __init__(self, root, port, names):
        self.root, self.hub, self.address = root, root / "hub", f"127.0.0.1:{port}"
        self.invitation = ivfkit.federate_init(self.hub, self.address)[0].file
        for name in names:
            request = ivfkit.federate_enrol(root / name, self.invitation, name)[1].file
            ivfkit.federate_admit(self.hub, request)
        self.timeouts = {"wait": TIMEOUT_SECONDS, "patience": TIMEOUT_SECONDS, "grace": 0}

    def start_node(self, name, job, table, **options):
        """Return the future of `federate_join` at the clinic `name`."""
        options["wait"] = TIMEOUT_SECONDS
        return start_thread(ivfkit.federate_join, self.root / name, job, table, **options)

    def start_constant_node(self, name, size, value):
        """Return the future of a node with `size` patients whose every sum is `value`."""
        from ivfkit.federation.node import run_node

        names = (protocol.INITIAL_STEP, protocol.LIKELIHOOD_STEP, protocol.TEST_STEP)
        steps = dict.fromkeys(names, lambda _: [("n", np.full(3, float(value)))])
        data = {"size": size, "unit": "patients", "min_size": 100, "digest": b"%d" % value}
        task = SimpleNamespace(handshake=SUM_JOB, steps=steps, answer_query=vars, **data)
        return start_thread(run_node, self.root / name, task, TIMEOUT_SECONDS)

    def run_job(self, clinics, job, grace=0, announce=lambda _: None):
        """Return the finished futures of `job`, and of each `name: (size, value)` in `clinics`."""
        from ivfkit.federation.coordinator import run_coordinator

        nodes = {name: self.start_constant_node(name, *spec) for name, spec in clinics.items()}
        timeouts = TIMEOUT_SECONDS, TIMEOUT_SECONDS, grace
        config = protocol.RunConfig(self.hub, None, *timeouts, announce)
        run = start_thread(run_coordinator, config, SUM_JOB, job)
        wait([run, *nodes.values()], TIMEOUT_SECONDS)
        return run, nodes


def start_thread(function, *arguments, **options):
    pool = ThreadPoolExecutor(1)
    future = pool.submit(function, *arguments, **options)
    pool.shutdown(wait=False)
    return future


@pytest.fixture
def inject_disconnect(monkeypatch):
    """Return a function that makes a node fail just before it sends `step` for the `nth` time."""
    append_entry, matches = Journal.append_entry, []

    def patch_journal(name, step, nth=1):
        def append_or_fail(journal, current_step, *rest):
            if journal.file.parents[1].name == name and current_step.endswith(step):
                matches.append(current_step)
                if len(matches) == nth:
                    raise ConnectionError
            append_entry(journal, current_step, *rest)

        monkeypatch.setattr(Journal, "append_entry", append_or_fail)

    return patch_journal


@pytest.fixture
def create_federation(tmp_path, find_free_port):
    return lambda *names: Federation(tmp_path, find_free_port(), names)
