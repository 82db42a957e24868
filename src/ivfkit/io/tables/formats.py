"""Detection of a table's format, and conversion of Python objects to data frames."""

import gzip
import io
import math
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

import polars as pl
import polars.selectors as cs

from ivfkit.domain.errors import InputError
from ivfkit.io import zip_archives
from ivfkit.io.tables.delimited import SUPPORTED_FORMATS_HINT, read_delimited_grid
from ivfkit.io.tables.errors import check_table_size
from ivfkit.io.tables.header import CellGrid, TableBody, escape_column_name, strip_whitespace


def convert_to_frame(source: Any) -> pl.DataFrame:
    """Return `source`, a data frame, a dict of columns or a list of rows, as a Polars frame."""
    if isinstance(source, pl.DataFrame):
        return source
    try:
        if isinstance(source, list | tuple):
            names = dict.fromkeys(name for row in source for name in row)
            source = {name: [row.get(name) for row in source] for name in names}
        return pl.DataFrame({str(name): convert_to_series(cells) for name, cells in source.items()})
    except (
        AttributeError,
        TypeError,
        ValueError,
        OverflowError,
        pl.exceptions.PolarsError,
    ) as error:
        raise InputError(
            "A table must be a file's path, a data frame or a dict of columns of equal length."
        ) from error


def convert_to_series(cells: Any) -> pl.Series:
    """Return a list or array as a series; mixed types become text."""
    cells = cells.to_numpy() if hasattr(cells, "iloc") else cells
    if isinstance(cells, pl.Series) or getattr(cells, "dtype", object) != object:  # noqa: E721
        return pl.Series(cells)
    cells = [cells] if isinstance(cells, str) else list(cells)
    cells = [None if isinstance(cell, float) and math.isnan(cell) else cell for cell in cells]
    types = {type(cell) for cell in cells if cell is not None}
    if types == {int, float}:
        return pl.Series(cells, dtype=pl.Float64, strict=False)
    if len(types) > 1:
        cells = [None if cell is None else str(cell) for cell in cells]
    return pl.Series(cells)


def extract_frame_body(frame: pl.DataFrame) -> TableBody:
    frame = pl.DataFrame([column.alias(escape_column_name(column.name)) for column in frame])
    cells = pl.DataFrame([strip_whitespace(c) if c.dtype == pl.String else c for c in frame])
    rows = pl.int_range(1, frame.height + 1, eager=True)
    return TableBody(cells, rows, tuple(frame.columns))


_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".tab", ".xlsx", ".xlsm", ".xls", ".parquet")


@dataclass(frozen=True)
class SheetSource:
    """One sheet of a file, which `load` reads on demand."""

    name: str
    load: Callable[[], CellGrid]
    delimited: bool = False
    has_names: bool = False
    """The frame's own column names are the header, as in Parquet."""


def list_sheets(path: Path, *, chosen: bool) -> list[SheetSource]:
    """Return the sheets of `path`, whose format is detected by content.

    A hidden sheet loads as empty unless the user has `chosen` a sheet.
    """
    try:
        check_table_size(path, size=path.stat().st_size)
        with path.open("rb") as file:
            content = _decompress(_read_bounded(file, path), path)
    except IsADirectoryError:
        raise InputError(f"{path} is a folder, not a table. {SUPPORTED_FORMATS_HINT}") from None
    except InputError:
        raise
    except (*zip_archives.ZIP_ERRORS, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is damaged or has a password ({error}).") from error
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return _list_workbook_sheets(content, path, chosen)
    if content.startswith(b"PAR1") and b"\x00" in content:
        return [SheetSource("", lambda: CellGrid(_read_parquet(content, path)), has_names=True)]
    return [SheetSource("", lambda: CellGrid(read_delimited_grid(content, path)), delimited=True)]


def _read_bounded(file: IO[bytes] | gzip.GzipFile, path: Path) -> bytes:
    content = io.BytesIO()
    while block := file.read(2**22):
        content.write(block)
        check_table_size(path, size=content.tell())
    return content.getvalue()


def _decompress(content: bytes, path: Path) -> bytes:
    if content.startswith(b"\x1f\x8b"):
        return _read_bounded(gzip.GzipFile(fileobj=io.BytesIO(content)), path)
    if not content.startswith(b"PK\x03\x04"):
        return content
    archive = zipfile.ZipFile(io.BytesIO(content))
    names = archive.namelist()
    if "[Content_Types].xml" in names or "mimetype" in names:
        return content
    tables = [
        name
        for name in names
        if name.lower().endswith(_TABLE_SUFFIXES) and not PurePosixPath(name).name.startswith(".")
    ]
    tables = [name for name in tables if not name.lower().endswith(".txt")] or tables
    if len(tables) != 1:
        raise InputError(
            f"{path} must hold one table, and holds {', '.join(tables) or 'none'}. "
            "Unpack it and give the table that you want."
        )
    check_table_size(path, size=archive.getinfo(tables[0]).file_size)
    return zip_archives.read_member(archive, tables[0])


def _read_parquet(content: bytes, path: Path) -> pl.DataFrame:
    try:
        scan = pl.scan_parquet(io.BytesIO(content))
        rows = scan.select(pl.len()).collect().item()
        schema = scan.collect_schema()
        check_table_size(path, rows=rows, columns=len(schema))
        # No command reads nested columns, and their decoded size is unbounded.
        return scan.select(~cs.nested()).collect()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise InputError(f"{path} is a damaged Parquet file. Export it again.") from error


def _list_workbook_sheets(content: bytes, path: Path, chosen: bool) -> list[SheetSource]:
    from ivfkit.io.tables.workbook import Workbook

    book = Workbook(content, path)
    return [
        SheetSource(name, partial(book.read_grid, name, skip_hidden=not chosen))
        for name in book.sheet_names
    ]
