"""A real PostgreSQL server in a temporary folder, on loopback, for tests and benchmarks."""

import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import psycopg


def installed():
    """The folder of the server's programs, or `None`."""
    result = [shutil.which("initdb"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))]
    return result[-1] and Path(result[-1]).resolve().parent


@contextmanager
def running(programs, settings=""):
    """Gives a function that makes an empty database and returns its URL."""
    password = uuid.uuid4().hex
    user = "nobody" if os.geteuid() == 0 else None  # the server refuses to run as root
    with tempfile.TemporaryDirectory() as directory, socket.socket() as probe:
        Path(directory, "password").write_text(password)
        for path in (directory, f"{directory}/password") if user else ():
            shutil.chown(path, user)
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()

        def run(program, *arguments):
            command = [programs / program, "-D", f"{directory}/data", *arguments]
            subprocess.run(command, check=True, user=user, cwd=directory, stdout=subprocess.DEVNULL)

        run("initdb", "-U", "ivfkit", "-A", "md5", "--pwfile=password", "-E", "UTF8", "--no-sync")
        options = f"-h 127.0.0.1 -p {port} -k '' {settings}"
        run("pg_ctl", "-w", "-l", "log", "-o", options, "start")
        base = f"postgresql://ivfkit:{password}@127.0.0.1:{port}"

        def new_database():
            name = f"test_{uuid.uuid4().hex}"
            with psycopg.connect(f"{base}/postgres", autocommit=True) as connection:
                connection.execute(f"CREATE DATABASE {name}")
            return f"{base}/{name}"

        try:
            yield new_database
        finally:
            run("pg_ctl", "-w", "-m", "immediate", "stop")
