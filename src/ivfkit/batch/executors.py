"""Executors for batch tasks: local processes, or a Dask cluster."""

import ipaddress
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from weakref import WeakSet

from ivfkit.domain.errors import InputError
from ivfkit.domain.extras import require_extra

CONNECT_TIMEOUT_SECONDS = 60
TLS_FILES = ("ca.pem", "cert.pem", "key.pem")
_RESUME_HINT = "Run again to resume."


@dataclass(frozen=True)
class TaskExecutor:
    """A pool of workers. A task that kills its worker fails with `crash_error`."""

    submit: Callable[..., Future[Any]]
    count_threads: Callable[[], int]
    crash_error: type[BaseException]


def select_executor(address: str | None, tls: Path | None) -> AbstractContextManager[TaskExecutor]:
    """Return an unopened executor: the Dask scheduler at `address`, or local processes if None."""
    if address is None:
        if tls is not None:
            raise InputError("--tls needs --cluster.")
        return open_local_executor()
    check_address(address, tls)
    require_extra("distributed", "cluster", "Dask")
    return _open_dask_executor(address, tls)


@cache
def _get_process_pool(worker_count: int) -> Executor:
    """Return a pool of our own: `joblib.Parallel` fails on a shared one that others created."""
    from joblib.externals.loky import ProcessPoolExecutor

    pool: Executor = ProcessPoolExecutor(
        worker_count, timeout=10, env={"OPENBLAS_NUM_THREADS": "1"}
    )
    return pool


@contextmanager
def open_local_executor() -> Iterator[TaskExecutor]:
    """Yield an executor with one process per core, which isolates a crash in a decoder."""
    from joblib.externals.loky import cpu_count

    def submit_task(*task: Any) -> Future[Any]:
        try:
            future = _get_process_pool(core_count).submit(*task)
        except BrokenExecutor:  # a pool rejects tasks after a crash
            _get_process_pool.cache_clear()
            future = _get_process_pool(core_count).submit(*task)
        futures.add(future)
        return future

    core_count = int(cpu_count())
    futures: WeakSet[Future[Any]] = WeakSet()
    try:
        yield TaskExecutor(submit_task, lambda: core_count, BrokenExecutor)
    finally:
        for future in list(futures):
            future.cancel()


@contextmanager
def _open_dask_executor(address: str, tls: Path | None) -> Iterator[TaskExecutor]:
    distributed: Any = import_module("distributed")  # mostly untyped
    security = None
    if tls is not None:
        ca, certificate, key = (str(tls / name) for name in TLS_FILES)
        security = distributed.Security(
            require_encryption=True, tls_ca_file=ca, tls_client_cert=certificate, tls_client_key=key
        )
    try:
        # By default the client logs its last 1,000 messages, each of which holds a task.
        with import_module("dask").config.set({"distributed.admin.low-level-log-length": 0}):
            client = distributed.Client(
                address, security=security, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False
            )
    except OSError as error:
        cause = error.__cause__ or error
        raise InputError(f"The Dask scheduler at {address} cannot be reached: {cause}") from error

    def count_threads() -> int:
        try:
            if not (threads := client.nthreads()):
                client.wait_for_workers(1, timeout=CONNECT_TIMEOUT_SECONDS)
                threads = client.nthreads()
        except (OSError, RuntimeError) as error:
            raise InputError(
                f"The Dask scheduler at {address} is unreachable or has no workers. {_RESUME_HINT}"
            ) from error
        if insecure := [worker for worker in threads if not _is_tls_or_loopback(worker)]:
            raise InputError(f"The worker {insecure[0]} is on another computer and lacks TLS.")
        return int(sum(threads.values()))

    # Closing the client drops its tasks. Cancelling them through its executor races with results.
    with client:
        try:
            count_threads()
            _check_versions(client)
            submit = client.get_executor(pure=False).submit
            yield TaskExecutor(submit, count_threads, distributed.KilledWorker)
        except Exception as error:
            # A client that has lost its scheduler raises errors of several types.
            if isinstance(error, CancelledError) or client.status != "running":
                raise InputError(f"The cluster at {address} was lost. {_RESUME_HINT}") from error
            raise


def _check_versions(client: Any) -> None:
    # The scheduler unpickles each task, so it needs ivfkit as the workers do.
    versions, expected = client.get_versions(packages=["ivfkit"]), version("ivfkit")
    for name, host in {"The scheduler": versions["scheduler"], **versions["workers"]}.items():
        if host["packages"].get("ivfkit") != expected:
            raise InputError(f"{name} lacks ivfkit {expected}. Install it on every computer.")


def check_address(address: str, tls: Path | None) -> None:
    """Raise `InputError` unless `address` is loopback, or tls:// with `TLS_FILES` in `tls`."""
    if not _is_tls_or_loopback(address):
        raise InputError(
            f"{address} is not on this computer, so it needs TLS. Give --cluster tls://HOST:PORT "
            f"and --tls with a directory that holds {', '.join(TLS_FILES)}."
        )
    if address.startswith("tls://") != (tls is not None):
        raise InputError("A tls:// address and --tls must be given together.")
    if tls and (missing := [name for name in TLS_FILES if not (tls / name).is_file()]):
        raise InputError(f"{tls} lacks {', '.join(missing)}.")


def _is_tls_or_loopback(address: str) -> bool:
    """Return whether traffic to `address` is encrypted or local, without resolving its host."""
    try:
        url = urlsplit(address if "://" in address else f"tcp://{address}")
        host, port = url.hostname, url.port
    except ValueError:
        host = port = None
    if not host or not port or url.scheme not in ("tcp", "tls") or "@" in address:
        raise InputError(f'"{address}" is not an address. Write it as tls://HOST:PORT.')
    try:
        return url.scheme == "tls" or host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
