import contextlib
import io
import json
import os
import re
import shutil
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

import ivfkit
from ivfkit.cli.app import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def skip_unless_ci(reason):
    """Skip the test, or fail it under CI, where every requirement must be present."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def data():
    """Return the directory of real data beside the checkout."""
    directory = Path(__file__).parents[2] / "shared" / "data"
    if not directory.is_dir():
        skip_unless_ci("the real data (../shared/data) are not beside this checkout")
    return directory


@dataclass
class CommandResult:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(monkeypatch):
    """Return a function that runs a command in this process: `cli("meta", path, "--json").json`."""

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["ivfkit", *map(str, arguments)])
        out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
        with (
            contextlib.redirect_stdout(out),
            contextlib.redirect_stderr(err),
            pytest.raises(SystemExit) as exit_info,
        ):
            main()
        texts = (stream.buffer.getvalue().decode() for stream in (out, err))
        return CommandResult(exit_info.value.code or 0, *texts)

    return run_command


@pytest.fixture(scope="session")
def example_files(tmp_path_factory):
    directory = tmp_path_factory.mktemp("examples")
    ivfkit.demo(directory, examples=True)
    return directory


@pytest.fixture
def examples(example_files, tmp_path, monkeypatch):
    """Change to a copy of the files of `demo --examples`, with `HOME` in `tmp_path`."""
    directory = shutil.copytree(example_files, tmp_path / "examples")
    monkeypatch.chdir(directory)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("IVFKIT_DATA", raising=False)
    return directory


@pytest.fixture(scope="session")
def find_free_port():
    def find_port():
        with socket.create_server(("127.0.0.1", 0)) as probe:
            return probe.getsockname()[1]

    return find_port


@pytest.fixture(scope="module")
def start_python():
    """Return a function that starts Python with arguments. Teardown kills each process."""
    processes = []

    def start_process(*arguments, prefix=(), **options):
        environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        command = [*prefix, sys.executable, *map(str, arguments)]
        processes.append(subprocess.Popen(command, env=environment, **options))
        return processes[-1]

    yield start_process
    for process in processes:
        process.kill()
        process.communicate()


class SocketTracer:
    """Logs socket calls with strace, which sees native libraries as a patched `socket` cannot."""

    # Runs each argument as a command line. Lines joined by " & " run concurrently.
    RUN_COMMANDS = """
import sys
from concurrent.futures import ThreadPoolExecutor
from ivfkit.cli.app import app

def run_line(line):
    assert not app(line.split(), standalone_mode=False), line

with ThreadPoolExecutor() as pool:
    for line, *concurrent in (argument.split(" & ") for argument in sys.argv[1:]):
        futures = [pool.submit(run_line, other) for other in concurrent]
        run_line(line)
        [future.result() for future in futures]
"""

    def get_prefix(self, log):
        calls = "trace=socket,connect,bind,sendto,sendmsg"
        return ["strace", "-f", "--seccomp-bpf", "-e", calls, "-o", log]

    def trace_python(self, directory, script, *arguments):
        """Return the calls on internet sockets that `script` makes when run in `directory`."""
        log = directory / "calls.log"
        # Libraries disable their telemetry when CI is set, which would hide a fault.
        environment = {name: os.environ.get(name, "") for name in ("PATH", "PYTHONPATH")}
        result = subprocess.run(
            [*self.get_prefix(log), sys.executable, "-c", script, *arguments],
            cwd=directory,
            env=environment | {"HOME": str(directory), "OMP_NUM_THREADS": "1"},
            capture_output=True,
            text=True,
            check=False,
        )
        assert result.returncode == 0, result.stderr[-3000:]
        return [line for line in log.read_text().splitlines() if "AF_INET" in line]

    def trace_commands(self, directory, lines):
        return self.trace_python(directory, self.RUN_COMMANDS, *lines)

    def parse_addresses(self, log_text):
        """Return each `host:port` in `log_text`."""
        matches = re.findall(r'sin6?_port=htons\((\d+)\)[^"]*"([^"]+)"', log_text)
        # On import, urllib3 binds an unused port to detect IPv6.
        return {f"{host}:{port}" for port, host in matches} - {"::1:0"}


@pytest.fixture(scope="session")
def socket_tracer():
    if not shutil.which("strace"):
        skip_unless_ci("strace is not installed")
    return SocketTracer()
