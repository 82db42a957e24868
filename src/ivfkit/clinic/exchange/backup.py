"""Backup to one ZIP file with every table and blob, and restore into either database."""

import hashlib
import os
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec
import sqlalchemy as sa

from ivfkit.clinic.access import Actor, Permission
from ivfkit.clinic.db import schema
from ivfkit.clinic.db.bulk import advance_sequence, bulk_insert, get_last_id
from ivfkit.clinic.db.database import is_supported_format, translate_storage_errors
from ivfkit.clinic.errors import StorageError
from ivfkit.clinic.store import Clinic, Transaction, resolve_data_directory
from ivfkit.domain.errors import InputError
from ivfkit.domain.options import AnyPath
from ivfkit.io.json_encoding import to_json
from ivfkit.io.zip_archives import ZIP_ERRORS, read_member

_BLOB_COLUMNS = (
    *(schema.files.c.digest, schema.models.c.digest),
    *(schema.proposals.c.plain, schema.proposals.c.overlay),
)
_TABLES = schema.metadata.sorted_tables
_BATCH_SIZE = 1_000  # a recording's proposal lists every frame
_MAX_PART_BYTES = 1 << 30


@dataclass(frozen=True)
class BackupManifest:
    """`fingerprint` is a SHA-256 of all rows, and so, through their digests, of all blobs.

    `last_ids` prevents a restored database from reusing the id of a deleted row.
    """

    format_version: str
    made: datetime
    rows: dict[str, int]
    files: int
    fingerprint: str
    last_ids: dict[str, int] = field(default_factory=dict)


def _iter_json_lines(tx: Transaction, table: sa.Table) -> Iterator[tuple[int, bytes]]:
    query = table.select().order_by(table.c.id).execution_options(yield_per=_BATCH_SIZE)
    for rows in tx.connection.execute(query).partitions():
        yield len(rows), msgspec.json.Encoder().encode_lines(map(tuple, rows))


def _list_blob_digests(tx: Transaction) -> list[str]:
    query = sa.union(*(sa.select(column).where(column.is_not(None)) for column in _BLOB_COLUMNS))
    return sorted(tx.connection.scalars(query))


def _hash_tables(
    tx: Transaction,
    tables: Iterable[sa.Table],
    on_batch: Callable[[str, int, bytes], object] | None = None,
) -> str:
    checksum = hashlib.sha256()
    for table in tables:
        checksum.update(table.name.encode())
        for count, lines in _iter_json_lines(tx, table):
            checksum.update(lines)
            if on_batch:
                on_batch(table.name, count, lines)
    return checksum.hexdigest()


def compute_fingerprint(clinic: Clinic, actor: Actor) -> str:
    with clinic.begin_read(actor, Permission.ADMINISTER) as tx:
        return _hash_tables(tx, _TABLES)


def write_backup(clinic: Clinic, actor: Actor, path: Path) -> BackupManifest:
    """Write a consistent snapshot to the new file `path`, without blocking writers."""
    actor.require_permission(Permission.ADMINISTER)
    if path.exists():
        raise InputError(f"{path} exists already. Give the backup a new name.")
    if not path.parent.is_dir():
        raise InputError(f"There is no folder {path.parent}. Make it, or mount its disk.")
    try:
        with clinic.begin_write(actor, Permission.ADMINISTER) as tx:
            tx.write_audit("back up")
    except StorageError:  # a full disk must not prevent a backup to another disk
        pass
    with (
        translate_storage_errors(),
        tempfile.TemporaryDirectory(dir=path.parent, prefix=".ivfkit-") as temp_directory,
    ):
        temp_file = Path(temp_directory, "draft")
        temp_file.touch(mode=0o600)
        with temp_file.open("wb") as file:
            with zipfile.ZipFile(file, "w") as archive:
                manifest = _write_archive(clinic, actor, archive)
            file.flush()
            os.fsync(file.fileno())
        temp_file.replace(path)
    return manifest


def _write_archive(clinic: Clinic, actor: Actor, archive: zipfile.ZipFile) -> BackupManifest:
    rows = {table.name: 0 for table in _TABLES}

    def on_batch(table: str, count: int, lines: bytes) -> None:
        archive.writestr(f"tables/{table}/{rows[table]:012}.jsonl", lines, zipfile.ZIP_DEFLATED, 1)
        rows[table] += count

    with clinic.begin_read(actor, Permission.ADMINISTER) as tx:
        created_at = schema.get_utc_now()
        checksum = _hash_tables(tx, _TABLES, on_batch)
        digests = _list_blob_digests(tx)
        ids = {table.name: get_last_id(tx, table) for table in _TABLES}
    for digest in digests:
        blob_path, hasher = clinic.blobs.get_path(digest), hashlib.sha256()
        with (
            blob_path.open("rb") as file,
            archive.open(f"media/{digest}", "w", force_zip64=True) as member,
        ):
            while chunk := file.read(1 << 20):
                hasher.update(chunk)
                member.write(chunk)
        if hasher.hexdigest() != digest:
            raise StorageError(
                f"{blob_path} is damaged. Copy it from an earlier backup, and try again."
            )
    manifest = BackupManifest(schema.FORMAT_VERSION, created_at, rows, len(digests), checksum, ids)
    archive.writestr("manifest.json", msgspec.json.format(to_json(manifest)))
    return manifest


def restore_backup(
    path: Path, actor: Actor, directory: AnyPath | None, database_url: str | None = None
) -> BackupManifest:
    """Restore `path` into a new `directory` and empty database; keep it only if it verifies."""
    actor.require_permission(Permission.ADMINISTER)
    target = resolve_data_directory(directory)
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise InputError(f"{target} is not empty. Restore into a new folder, so nothing is lost.")
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    try:
        with translate_storage_errors(), zipfile.ZipFile(path) as archive:
            members = (
                info for info in archive.infolist() if not info.filename.startswith("media/")
            )
            if any(info.file_size > _MAX_PART_BYTES for info in members):
                raise zipfile.BadZipFile
            manifest = msgspec.json.decode(
                read_member(archive, "manifest.json"), type=BackupManifest
            )
            if not is_supported_format(version := manifest.format_version):
                raise InputError(
                    f"{path} has format {version}, and this ivfkit reads format "
                    f"{schema.FORMAT_VERSION}. Upgrade ivfkit."
                )
            target.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Use a temporary directory, so that an interrupted restore cannot be opened.
            with tempfile.TemporaryDirectory(dir=target, prefix=".restoring-") as temp_directory:
                with Clinic(temp_directory, database_url, create=True, version=version) as clinic:
                    _load_archive(clinic, actor, archive, manifest)
                for part in sorted(Path(temp_directory).iterdir(), key=Path.is_file):
                    part.rename(target / part.name)
            target.chmod(0o700)
    except InputError:
        raise
    except (*ZIP_ERRORS, msgspec.DecodeError):
        raise InputError(f"{path} is not an ivfkit backup, or is damaged. Try another.") from None
    return manifest


def _load_archive(
    clinic: Clinic, actor: Actor, archive: zipfile.ZipFile, manifest: BackupManifest
) -> None:
    names = sorted(name for name in archive.namelist() if name.startswith("tables/"))
    with clinic.begin_write(actor, Permission.ADMINISTER) as tx:
        tables = [_get_stored_table(tx, name) for name in manifest.rows]
        if any(tx.fetch_first(table.select().limit(1)) for table in tables):
            raise InputError("The database holds records already. Restore into an empty one.")
        for table in tables:
            column_types: Any = tuple(_get_python_type(column) | None for column in table.c)
            decoder = msgspec.json.Decoder(tuple[column_types])
            parts = (name for name in names if name.startswith(f"tables/{table.name}/"))
            rows = (
                row for part in parts for row in decoder.decode_lines(read_member(archive, part))
            )
            bulk_insert(tx, table, table.c.keys(), rows)
            advance_sequence(tx, table, manifest.last_ids.get(table.name, 0))
        for digest in _list_blob_digests(tx):
            with archive.open(f"media/{digest}") as file:
                if clinic.blobs.write_blob(file) != digest:
                    raise zipfile.BadZipFile
        if _hash_tables(tx, tables) != manifest.fingerprint:
            raise zipfile.BadZipFile


def _get_stored_table(tx: Transaction, name: str) -> sa.Table:
    """Return the table `name` with only the columns of the database's current format.

    A backup's rows are positional, so `schema` must keep the relative order of its columns.
    """
    columns = schema.metadata.tables[name].c
    stored = {column["name"] for column in sa.inspect(tx.connection).get_columns(name)}
    return sa.Table(
        name, sa.MetaData(), *(sa.Column(c.name, c.type) for c in columns if c.name in stored)
    )


def _get_python_type(column: sa.Column[Any]) -> type:
    return datetime if isinstance(column.type, schema.UtcDateTime) else column.type.python_type
