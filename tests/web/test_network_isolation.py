"""Runs `ivfkit serve` under strace, which also records the system calls of native libraries."""

import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import httpx

import ivfkit

# Prints the server's pid first, so that the test can interrupt it and strace flushes its log.
_SERVE_SCRIPT = (
    "import os, runpy; print(os.getpid()); runpy.run_module('ivfkit', run_name='__main__')"
)


def test_server_opens_one_loopback_socket_and_no_outbound_connection(
    find_program, tmp_path, stills
):
    trace = [
        find_program("strace"),
        "-f",
        "--seccomp-bpf",
        "-e",
        "trace=%network",
        "-o",
        "calls.log",
    ]
    command = [*trace, sys.executable, "-u", "-c", _SERVE_SCRIPT, "serve", "--port", "0"]
    # A minimal environment: libraries disable telemetry when $CI is set.
    environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
    environment["PYTHONPATH"] = str(Path(ivfkit.__file__).parents[1])
    with subprocess.Popen(
        command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True
    ) as process:
        pid = int(process.stdout.readline())
        try:
            url, _, setup_url = (process.stdout.readline().split()[-1] for _ in range(3))
            with httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
                _exercise_routes(client, setup_url.partition("=")[2], stills)
        finally:
            os.kill(pid, signal.SIGINT)
    calls = re.findall(r"^\d+ +(\w+)\((.*)", (tmp_path / "calls.log").read_text(), re.MULTILINE)
    assert [name for name, arguments in calls if name == "socket" and "AF_INET" in arguments] == [
        "socket"
    ]
    assert ["127.0.0.1" in arguments for name, arguments in calls if name == "bind"] == [True]
    assert [
        arguments for name, arguments in calls if name == "connect" and "AF_UNIX" not in arguments
    ] == []


def _exercise_routes(client, code, stills):
    password = "correct horse battery"
    client.post(
        "/setup", data={"code": code, "name": "Ann", "password": password, "again": password}
    )
    csrf = re.search(r'"csrf" value="(\w+)"', client.get("/").text)[1]

    def post_form(url, files=None, **data):
        assert client.post(url, data={"csrf": csrf, **data}, files=files).status_code < 400, url

    post_form("/patients", patient="P1", name="Ida", born="1990-01-01")
    post_form("/patients/1/cycles", date="2026-01-05", injected=9, icsi_2pn=7)
    post_form("/cycles/1/uploads", [("files", stills[0])])
    while (state := client.get("/jobs/1").json()["state"]) != "done":
        assert state != "failed"
        time.sleep(0.2)
    post_form("/handouts/birth", age=35)
    post_form("/export", form="xlsx")
    post_form("/backup")
    assert "<img" in client.get("/quality?start=2026-01-01&end=2026-02-01").text
