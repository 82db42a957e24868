"""The HTTP server of the workbench."""

import ipaddress
import logging
import os
import socket
import ssl
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

import filelock
import uvicorn

from ivfkit.api.clinic.jobs import create_worker, preload_models
from ivfkit.clinic import users
from ivfkit.clinic.access_log import AccessLog
from ivfkit.clinic.media.frame_cache import FrameCache
from ivfkit.clinic.store import Clinic
from ivfkit.domain.errors import InputError
from ivfkit.domain.options import AnyPath
from ivfkit.web.app import create_app
from ivfkit.web.state import AppState

DEFAULT_PORT = 8000
_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
# Each query releases the GIL. By default, reacquiring it during an analysis takes 5 ms.
_SWITCH_INTERVAL_SECONDS = 0.0005


@dataclass(frozen=True)
class ServerConfig:
    """Listener settings. `names` are accepted besides `host`; `port` 0 selects a free port."""

    host: str = "127.0.0.1"
    port: int = DEFAULT_PORT
    certificate: AnyPath | None = None
    key: AnyPath | None = None
    names: Sequence[str] = ()

    def check_options(self) -> None:
        try:
            ip = ipaddress.ip_address("127.0.0.1" if self.host == "localhost" else self.host)
        except ValueError:
            raise InputError("--host must be an IP address. Pass a host name as --name.") from None
        if not 0 <= self.port <= 65535:
            raise InputError("The port must be from 0 to 65535.")
        if self.certificate is None:
            if self.names or self.key or not ip.is_loopback:
                raise InputError("Serving other computers needs TLS. Pass --certificate and --key.")
            return
        if ip.is_unspecified and not self.names:
            raise InputError(f"--host {self.host} requires --name, the host name in users' URLs.")
        try:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(self.certificate, self.key, password="")
        except OSError:
            raise InputError(
                "The certificate or its key is invalid. They must be matching PEM files, "
                "and the key must have no passphrase."
            ) from None

    def open_socket(self) -> socket.socket:
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        try:
            listener = socket.create_server((self.host, self.port), family=family)
        except OSError as error:
            cause = os.strerror(error.errno or 0)
            raise InputError(f"Port {self.port} cannot be opened: {cause}. Try --port 0.") from None
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener


@dataclass(frozen=True)
class WorkbenchServer:
    """A server whose socket is bound. `run` serves requests until `stop` is called."""

    state: AppState
    url: str
    _server: uvicorn.Server
    _listener: socket.socket

    @property
    def setup_url(self) -> str:
        return f"{self.url}/setup?code={self.state.setup_code}"

    def run(self) -> None:
        self._server.run([self._listener])

    def stop(self) -> None:
        self._server.should_exit = True


@contextmanager
def open_server(clinic: Clinic, config: ServerConfig) -> Iterator[WorkbenchServer]:
    config.check_options()
    with ExitStack() as stack:
        try:
            lock = filelock.FileLock(clinic.directory / "serve.lock", blocking=False, mode=0o600)
            stack.enter_context(lock)
        except filelock.Timeout:
            raise InputError(f"A workbench is already running on {clinic.directory}.") from None
        clinic.blobs.remove_temp_directories()
        listener = stack.enter_context(config.open_socket())
        port, secure = listener.getsockname()[1], config.certificate is not None
        state = AppState(
            clinic,
            stack.enter_context(create_worker(clinic)),
            stack.enter_context(AccessLog(clinic)),
            FrameCache(clinic),
            frozenset(name.lower() for name in (*_LOOPBACK_HOSTS, config.host, *config.names)),
            # Browsers share a host's cookies among its ports.
            cookie_name=f"{'__Host-' * secure}ivfkit-{port}",
        )
        uvicorn_config = uvicorn.Config(
            create_app(state),
            ssl_certfile=config.certificate,
            ssl_keyfile=config.key,
            access_log=False,
            log_config=None,
            proxy_headers=False,
            server_header=False,
            lifespan="off",
            ws="none",
            timeout_keep_alive=75,
            timeout_graceful_shutdown=10,
        )
        for logger_name in (
            "uvicorn.access",
            "python_multipart",
        ):  # they log patient data
            logging.getLogger(logger_name).setLevel(logging.CRITICAL)
        name = next(iter(config.names), config.host)
        url = f"http{'s' * secure}://{f'[{name}]' if ':' in name else name}:{port}"
        yield WorkbenchServer(state, url, uvicorn.Server(uvicorn_config), listener)


def serve(
    data: AnyPath | None = None,
    *,
    database: str | None = None,
    host: str = "127.0.0.1",
    port: int = DEFAULT_PORT,
    certificate: AnyPath | None = None,
    key: AnyPath | None = None,
    name: Sequence[str] = (),
    announce: Callable[[str], object] = print,
) -> None:
    """Run the workbench until interrupted. The directory `data` is created if it is missing."""
    config = ServerConfig(host, port, certificate, key, [name] if isinstance(name, str) else name)
    config.check_options()
    with Clinic(data, database, create=True) as clinic, open_server(clinic, config) as server:
        sys.setswitchinterval(_SWITCH_INTERVAL_SECONDS)
        threading.Thread(target=preload_models).start()
        announce(f"The workbench is at {server.url}")
        announce(f"Its records are in {clinic.directory}. Ctrl+C stops it.")
        if users.needs_first_administrator(clinic):
            announce(f"Make the first administrator at {server.setup_url}")
        with suppress(KeyboardInterrupt):
            server.run()
