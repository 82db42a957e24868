"""A clinic's data directory, and database transactions on behalf of one user."""

import os
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import sqlalchemy as sa

from ivfkit.clinic.access import SYSTEM, Actor, Permission
from ivfkit.clinic.db import database, schema
from ivfkit.clinic.db.blob_store import BlobStore
from ivfkit.clinic.errors import Conflict, NotFound, StorageError
from ivfkit.clinic.fields import validate_reason
from ivfkit.domain.errors import InputError
from ivfkit.domain.options import AnyPath
from ivfkit.io.files import make_private_directory, write_atomically
from ivfkit.io.json_encoding import to_json

SQLITE_FILE, URL_FILE = "records.sqlite", "database-url"
MAX_ID = 2**31 - 1

Row = sa.RowMapping


def resolve_data_directory(directory: AnyPath | None) -> Path:
    return (
        Path(directory or os.environ.get("IVFKIT_DATA") or "~/ivfkit-data").expanduser().absolute()
    )


def is_clinic_directory(directory: Path) -> bool:
    return any((directory / name).exists() for name in (SQLITE_FILE, URL_FILE))


@dataclass(frozen=True)
class Transaction:
    """One database transaction, with the `actor` that its audit entries name."""

    connection: sa.Connection
    actor: Actor
    blobs: BlobStore

    def fetch_all(self, query: sa.Executable) -> list[Row]:
        return list(self.connection.execute(query).mappings())

    def fetch_first(self, query: sa.Executable) -> Row | None:
        return self.connection.execute(query).mappings().first()

    def find_rows(self, table: sa.Table, *conditions: sa.ColumnElement[bool]) -> list[Row]:
        return self.fetch_all(table.select().where(*conditions))

    def find_row(self, table: sa.Table, *conditions: sa.ColumnElement[bool]) -> Row | None:
        return self.fetch_first(table.select().where(*conditions).limit(1))

    def delete_rows(self, table: sa.Table, *conditions: sa.ColumnElement[bool]) -> None:
        self.connection.execute(table.delete().where(*conditions))

    def list_cycle_rows(self, table: sa.Table, cycle_id: int) -> list[Row]:
        """Return the rows of `table` for `cycle_id`, newest first; raise if the cycle is absent."""
        self.get_row(schema.cycles, cycle_id)
        query = table.select().where(table.c.cycle_id == cycle_id)
        return self.fetch_all(query.order_by(table.c.id.desc()))

    def get_row(self, table: sa.Table, id: int, *, lock: bool = False) -> Row:
        """Return the row with `id`, or raise `NotFound`. `lock` blocks its other writers."""
        query = table.select().where(table.c.id == id)
        if lock:  # FOR NO KEY UPDATE; plain FOR UPDATE would also stop rows that refer to this one
            query = query.with_for_update(key_share=True)
        row = self.fetch_first(query) if 0 < id <= MAX_ID else None
        if row is None:
            raise NotFound(f"There is no record {id} among the {table.name.replace('_', ' ')}.")
        return row

    def insert_row(self, table: sa.Table, /, **values: Any) -> int:
        author = {"by": self.actor.name} if "by" in table.c else {}
        return int(
            self.connection.execute(
                table.insert().returning(table.c.id), author | values
            ).scalar_one()
        )

    def lock_cycle(self, id: int) -> Row:
        return self.get_row(schema.cycles, id, lock=True)

    def update_row(self, table: sa.Table, id: int, /, **values: Any) -> None:
        self.connection.execute(table.update().where(table.c.id == id), values)

    def execute_many(self, statement: sa.Executable, rows: Sequence[Mapping[str, Any]]) -> None:
        if rows:
            self.connection.execute(statement, rows)

    def update_versioned(
        self, table: sa.Table, row: Row, version: int, values: Mapping[str, Any]
    ) -> dict[str, tuple[Any, Any]]:
        """Update the locked `row` if it is still at `version`; return {field: (old, new)}."""
        if row["version"] != version:
            raise Conflict(
                "Someone else changed this record after you opened it, so your change was not "
                "saved. Look at the new values and enter yours again."
            )
        self.update_row(table, row["id"], **values, version=version + 1)
        return {n: (row[n], new) for n, new in values.items() if row[n] != new and n != "key"}

    def write_audit(
        self,
        action: str,
        subject: str = "",
        patient_id: int | None = None,
        changes: Mapping[str, object] | None = None,
        *,
        reason: str = "",
        model: str | None = None,
    ) -> None:
        """Insert an audit entry in the same transaction as the change."""
        self.insert_row(
            schema.audit,
            action=action,
            subject=subject,
            patient_id=patient_id,
            changes=to_json(changes or {}).decode(),
            reason=validate_reason(reason, required=False),
            model=model,
        )

    def lock_patient(self, id: int) -> Row:
        """Return the locked patient row. Locks `cycles` first, like an import, against deadlock."""
        if self.connection.dialect.name == "postgresql":
            self.connection.exec_driver_sql("LOCK TABLE cycles IN ROW SHARE MODE")
        return self.get_row(schema.patients, id, lock=True)

    def lock_table(self, table: sa.Table) -> None:
        """Block other writers of `table`. A no-op on SQLite, which has a single writer."""
        if self.connection.dialect.name == "postgresql":
            self.connection.exec_driver_sql(f"LOCK TABLE {table.name} IN EXCLUSIVE MODE")

    def get_setting(self, name: str) -> str | None:
        table = schema.settings
        value: str | None = self.connection.scalar(
            sa.select(table.c.value).where(table.c.name == name)
        )
        return value

    def set_setting(self, name: str, value: str) -> None:
        self.delete_rows(schema.settings, schema.settings.c.name == name)
        self.insert_row(schema.settings, name=name, value=value)


class Clinic:
    """The records and media of one clinic. Thread-safe; close it after use."""

    def __init__(
        self,
        directory: AnyPath | None = None,
        database_url: str | None = None,
        *,
        create: bool = False,
        version: str = schema.FORMAT_VERSION,
    ) -> None:
        """Open `folder`. A new one uses SQLite, or PostgreSQL at `database_url`, which it stores.

        An earlier format `version` is only for restoring a backup of that format.
        """
        self.directory = resolve_data_directory(directory)
        self.blobs, self._write_lock = BlobStore(self.directory / "media"), threading.Lock()
        with database.translate_storage_errors():
            self._prepare_directory(create)
            self.engine = database.create_engine(self._resolve_url(database_url))
        try:
            database.migrate_schema(self.engine, version)
            if database_url:
                write_atomically(self.directory / URL_FILE, database_url.encode())
            with self.begin_read(SYSTEM) as tx:
                self.synthetic = tx.get_setting("synthetic") is not None
        except BaseException:
            self.close()
            raise

    def _prepare_directory(self, create: bool) -> None:
        if not is_clinic_directory(self.directory):
            if not create:
                raise InputError(f"{self.directory} holds no records. Name the folder with --data.")
            if any(make_private_directory(self.directory).iterdir()):
                raise InputError(f"{self.directory} holds other files. Give a new or empty folder.")
        self.directory.chmod(0o700)

    def _resolve_url(self, url: str | None) -> sa.URL:
        sqlite_path, url_path = self.directory / SQLITE_FILE, self.directory / URL_FILE
        if url and sqlite_path.exists():
            raise InputError(
                f"{self.directory} keeps its records in SQLite. To move them to PostgreSQL, back "
                "them up and restore with --database."
            )
        if not url and not url_path.exists():
            if not sqlite_path.exists():
                sqlite_path.touch(mode=0o600)
            return sa.URL.create("sqlite", database=str(sqlite_path))
        try:
            parsed_url = sa.make_url(url or url_path.read_text().strip())
        except sa.exc.ArgumentError, ValueError:
            parsed_url = None
        if parsed_url is None or parsed_url.get_backend_name() not in ("postgresql", "postgres"):
            raise InputError("Write the database as postgresql://user:password@host/name.")
        return parsed_url

    @contextmanager
    def begin_read(
        self, actor: Actor, permission: Permission = Permission.VIEW
    ) -> Iterator[Transaction]:
        actor.require_permission(permission)
        with database.begin_transaction(self.engine, write=False) as connection:
            yield Transaction(connection, actor, self.blobs)

    @contextmanager
    def begin_write(
        self, actor: Actor, permission: Permission, *, wait: bool = True
    ) -> Iterator[Transaction]:
        """Yield a write transaction. Without `wait`, fail at once if SQLite has another writer."""
        actor.require_permission(permission)
        with (
            self._acquire_write_lock(wait),
            database.begin_transaction(self.engine, write=True, wait=wait) as connection,
        ):
            yield Transaction(connection, actor, self.blobs)

    @contextmanager
    def _acquire_write_lock(self, wait: bool) -> Iterator[None]:
        """Serialize SQLite writers; its own busy handler polls and can starve one for seconds."""
        if self.engine.name != "sqlite":
            yield
            return
        if not self._write_lock.acquire(timeout=database.LOCK_TIMEOUT_SECONDS * wait):
            raise StorageError(database.BUSY)
        try:
            yield
        finally:
            self._write_lock.release()

    def redact_paths(self, message: str) -> str:
        """Return `message` with server paths reduced to uploaded file names."""
        pattern = (
            re.escape(str(self.directory)) + r".(?:views.upload-\d+|media.\.draft-\w+)([/\\])?"
        )
        return re.sub(pattern, lambda match: "" if match[1] else "the upload", message)

    def close(self) -> None:
        self.engine.dispose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
