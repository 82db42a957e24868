"""SQLite and PostgreSQL engines, transactions, migration and error translation."""

import errno
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from ivfkit.clinic.db.schema import FORMAT_VERSION
from ivfkit.clinic.errors import DISK_FULL, Conflict, StorageError
from ivfkit.domain.errors import InputError

LOCK_TIMEOUT_SECONDS = 30
_MIGRATION_LOCK_ID = int.from_bytes(b"ivfk")
_DAMAGED = "The database file is damaged. Restore a backup into a new folder."
BUSY = "The records are busy with a long change, so nothing was saved. Try again."
_MESSAGES_BY_CODE = {
    "SQLITE_FULL": DISK_FULL,
    "SQLITE_IOERR_WRITE": "The disk is full or failing, so nothing was saved. Check it.",
    "SQLITE_IOERR_SHMSIZE": DISK_FULL,
    "SQLITE_BUSY": BUSY,
    "SQLITE_CORRUPT": _DAMAGED,
    "SQLITE_NOTADB": _DAMAGED,
    "53100": DISK_FULL,
    "55P03": BUSY,
    "40P01": BUSY,
}


def create_engine(url: str | sa.URL) -> sa.Engine:
    options: dict[str, Any] = {"hide_parameters": True, "pool_size": 10, "max_overflow": 30}
    parsed_url = sa.make_url(url)
    if parsed_url.get_backend_name() == "sqlite":
        engine = sa.create_engine(
            parsed_url, connect_args={"timeout": LOCK_TIMEOUT_SECONDS}, **options
        )
        sa.event.listen(engine, "connect", _configure_sqlite)
        return engine
    # connect_args override the URL's `options`, which may set a schema, so prepend those.
    url_options = parsed_url.normalized_query.get("options", ())
    settings = {
        "options": " ".join((*url_options, f"-c lock_timeout={LOCK_TIMEOUT_SECONDS}s")),
        "connect_timeout": 10,
        "client_encoding": "utf8",
    }
    try:
        parsed_url = parsed_url.set(drivername="postgresql+psycopg")
        # A stricter server default would give a writer stale rows after it acquires a lock.
        options |= {"isolation_level": "READ COMMITTED", "pool_pre_ping": True}
        return sa.create_engine(parsed_url, connect_args=settings, **options)
    except ImportError as error:
        raise InputError('PostgreSQL needs its driver: pip install "ivfkit[postgres]".') from error


def _configure_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # `begin_transaction` issues BEGIN itself
    for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
        connection.execute(f"PRAGMA {pragma}")


@contextmanager
def begin_transaction(
    engine: sa.Engine, *, write: bool, wait: bool = True
) -> Iterator[sa.Connection]:
    """Yield a connection: a snapshot for a reader, committed durably on exit for a writer."""
    with translate_storage_errors(), engine.connect() as connection:
        if engine.name == "sqlite":
            connection.exec_driver_sql(f"PRAGMA busy_timeout={1000 * LOCK_TIMEOUT_SECONDS * wait}")
            connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
        elif not write:
            connection.execution_options(isolation_level="REPEATABLE READ")
        yield connection
        connection.commit()


@contextmanager
def translate_storage_errors() -> Iterator[None]:
    """Raise `StorageError` by error code only, since driver messages quote row values."""
    try:
        yield
    except sa.exc.DBAPIError as error:
        code = getattr(error.orig, "sqlite_errorname", None) or getattr(
            error.orig, "sqlstate", None
        )
        if code in ("23505", "SQLITE_CONSTRAINT_UNIQUE"):
            raise Conflict("Someone has just saved the same record. Reload it.") from None
        if code is None:
            raise StorageError(
                "The database cannot be reached. Check its server, address and password."
            ) from None
        raise StorageError(_MESSAGES_BY_CODE.get(code, f"Database error {code}.")) from None
    except sa.exc.TimeoutError:  # every connection of the pool is in use
        raise StorageError(BUSY) from None
    except sa.exc.StatementError as error:
        raise StorageError(f"Database error {type(error).__name__}.") from None
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise StorageError(DISK_FULL) from None
        raise StorageError(f"A file cannot be read or written: {error.strerror}.") from None


def is_supported_format(version: str) -> bool:
    return version in map(str, range(1, int(FORMAT_VERSION) + 1))


def migrate_schema(engine: sa.Engine, version: str = FORMAT_VERSION) -> None:
    """Upgrade the schema to format `version` in one transaction; reject a newer format."""
    with begin_transaction(engine, write=False) as connection:
        stored_version = None
        if sa.inspect(connection).has_table("alembic_version"):
            stored_version = connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
    if stored_version == version:
        return
    if stored_version is not None and not is_supported_format(stored_version):
        raise InputError(
            f"The database has format {stored_version}; this ivfkit reads format {FORMAT_VERSION}. "
            "Upgrade ivfkit."
        )
    from alembic import command
    from alembic.config import Config

    script_location = str(Path(__file__).with_name("migrations")).replace("%", "%%")
    with begin_transaction(engine, write=True) as connection:
        if engine.name == "postgresql":  # Alembic takes no lock, and two processes may migrate
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK_ID)))
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", script_location)
        command.upgrade(config, version)
