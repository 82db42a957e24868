"""`ivfkit import`, `export`, `backup` and `restore`."""

import tempfile
from pathlib import Path

import polars as pl

from ivfkit.clinic.access import folder_owner
from ivfkit.clinic.exchange.backup import BackupManifest, restore_backup, write_backup
from ivfkit.clinic.exchange.exporter import export_table
from ivfkit.clinic.exchange.importer import ImportResult, import_table
from ivfkit.clinic.store import Clinic, is_clinic_directory, resolve_data_directory
from ivfkit.domain.columns import STANDARD
from ivfkit.domain.options import AnyPath
from ivfkit.io.tables.reader import ColumnMap, TableSource, open_table


def backup(file: AnyPath, *, data: AnyPath | None = None) -> BackupManifest:
    """Write every record, image and model to a new ZIP file. The workbench may be running."""
    with Clinic(data) as clinic:
        return write_backup(clinic, folder_owner(), Path(file))


def restore(
    file: AnyPath, *, data: AnyPath | None = None, database: str | None = None
) -> BackupManifest:
    """Restore `file` into the new directory `data`, on SQLite or an empty PostgreSQL `database`."""
    return restore_backup(Path(file), folder_owner(), data, database)


def export(
    *, data: AnyPath | None = None, identified: bool = False, by_cycle: bool = False
) -> pl.DataFrame:
    """Return the confirmed records, a row for each embryo or, with `by_cycle`, each transfer.

    Names, numbers, labels and dates are omitted or coded unless `identified`.
    """
    with Clinic(data) as clinic:
        return export_table(clinic, folder_owner(), identified=identified, by_cycle=by_cycle)


def import_records(
    table: TableSource,
    *,
    data: AnyPath | None = None,
    database: str | None = None,
    preview: bool = False,
    update: bool = False,
    sheet: str | int | None = None,
    columns: ColumnMap | None = None,
) -> ImportResult:
    """Import the patients, cycles, embryos and transfers of `table` in one transaction.

    Idempotent. A value that differs from the record stops the import, unless `update`.
    With `preview` nothing is saved.
    """
    source = open_table(table, sheet=sheet, columns=columns, expect=[STANDARD["patient"]])
    with tempfile.TemporaryDirectory() as temp_directory:
        if preview and not database and not is_clinic_directory(resolve_data_directory(data)):
            data = temp_directory
        with Clinic(data, database, create=True) as clinic:
            return import_table(clinic, folder_owner(), source, preview=preview, update=update)
