"""Bulk reads into Polars, bulk inserts and id sequences."""

from collections.abc import Iterable, Sequence
from datetime import date
from typing import Any

import polars as pl
import sqlalchemy as sa

from ivfkit.clinic.store import Transaction

_BATCH_SIZE = 500  # larger batches trigger repeated full garbage collections
_TYPES: dict[type, Any] = {int: pl.Int64, float: pl.Float64, bool: pl.Boolean, date: pl.Date}


def read_frame(tx: Transaction, query: sa.Select[Any]) -> pl.DataFrame:
    types = {c.name: _TYPES.get(c.type.python_type, pl.String) for c in query.selected_columns}
    result = tx.connection.execute(query.execution_options(yield_per=_BATCH_SIZE))
    batches = [
        pl.DataFrame(list(zip(*rows, strict=True)), types, orient="col")
        for rows in result.partitions()
    ]
    return pl.concat([pl.DataFrame(schema=types), *batches], rechunk=True)


def bulk_insert(
    tx: Transaction, table: sa.Table, names: Sequence[str], rows: Iterable[Sequence[Any]]
) -> None:
    """Insert `rows`, which include their ids, with `executemany` or PostgreSQL's `COPY`."""
    dialect = tx.connection.dialect
    column_list = ", ".join(dialect.identifier_preparer.quote(name) for name in names)
    processors = {
        index: processor
        for index, name in enumerate(names)
        if not isinstance(table.c[name].type, sa.Boolean | sa.Float)
        and (processor := table.c[name].type.dialect_impl(dialect).bind_processor(dialect))
    }
    if processors:
        rows = (
            [processors[i](v) if i in processors else v for i, v in enumerate(row)] for row in rows
        )
    driver: Any = tx.connection.connection.driver_connection
    try:
        if dialect.name == "sqlite":
            placeholders = ", ".join("?" * len(names))
            driver.executemany(
                f"INSERT INTO {table.name} ({column_list}) VALUES ({placeholders})", rows
            )
            return
        with (
            driver.cursor() as cursor,
            cursor.copy(f"COPY {table.name} ({column_list}) FROM STDIN") as copy,
        ):
            for row in rows:
                copy.write_row(row)
    except dialect.loaded_dbapi.Error as error:
        raise sa.exc.DBAPIError(None, None, error) from None
    advance_sequence(tx, table, tx.connection.scalar(sa.select(sa.func.max(table.c.id))) or 0)
    tx.connection.exec_driver_sql(f"ANALYZE {table.name}")


def get_last_id(tx: Transaction, table: sa.Table) -> int:
    """Return the last id allocated in `table`, even if that row was deleted."""
    if tx.connection.dialect.name == "sqlite":
        query = f"SELECT seq FROM sqlite_sequence WHERE name = '{table.name}'"
    else:
        query = f"SELECT last_value FROM {table.name}_id_seq WHERE is_called"
    return tx.connection.exec_driver_sql(query).scalar() or 0


def advance_sequence(tx: Transaction, table: sa.Table, id: int) -> None:
    if id <= get_last_id(tx, table):
        return
    if tx.connection.dialect.name == "sqlite":
        tx.connection.exec_driver_sql("DELETE FROM sqlite_sequence WHERE name = ?", (table.name,))
        tx.connection.exec_driver_sql("INSERT INTO sqlite_sequence VALUES (?, ?)", (table.name, id))
    else:
        tx.connection.execute(sa.select(sa.func.setval(f"{table.name}_id_seq", id)))
