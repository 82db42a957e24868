"""A Parquet file of results, and the part files that a run has not yet merged into it."""

import io
import shutil
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import polars as pl
from filelock import FileLock, Timeout
from polars.io.plugins import register_io_source

from ivfkit.batch.tasks import Row
from ivfkit.batch.temporary_database import open_temporary_table
from ivfkit.domain.errors import InputError
from ivfkit.io.files import make_private_directory, write_atomically

FORMAT_VERSION = 1
PART_ROWS = 1000
# A Parquet writer buffers the current row group, and the metadata of each earlier one.
_ROW_GROUP_SIZE = 4000
_MAX_BUFFERED_ROWS = 250
_KEY_SCHEMA = {"item_key": pl.Int64, "input_stamp": pl.Int64}
_INDEX_COLUMNS = "position INTEGER PRIMARY KEY, item UNIQUE, stamp, state"
_UNSEEN, _SEEN, _GONE = range(3)


class ResultStore:
    """Results that survive a kill at any point: files are replaced atomically.

    An item's last row supersedes its earlier ones. `index` holds that row's position across all
    files, and its stamp unless it has a fault. Rows whose input is missing move to `gone_output`
    instead of being deleted, since a network share may only be unmounted.
    """

    def __init__(self, output: Path, directory: Path, kind: str, index: sqlite3.Connection) -> None:
        self.output, self._directory, self._index = output, directory, index
        self.gone_output = output.with_suffix(".gone.parquet")
        self._metadata = {"ivfkit": f"{kind} {FORMAT_VERSION}"}
        for file in self._list_files():
            self._check_metadata(file, kind)
        self._buffer: list[Row] = []
        self._part = pl.DataFrame()
        self._part_number = max((int(file.stem) + 1 for file in self._list_parts()), default=0)
        self.row_count = 0
        for rows in self._read_chunks([*_KEY_SCHEMA, "fault"]):
            self._index_rows(rows, _UNSEEN)
        self._gone_row_count = _count_rows(self.gone_output)

    def mark_seen(self, item_key: int) -> None:
        self._index.execute("UPDATE entries SET state = ? WHERE item = ?", (_SEEN, item_key))

    def mark_gone(self, column: str, is_gone: Callable[[Path], bool]) -> None:
        """Mark each unseen row for which `is_gone` holds of the input path in `column`."""
        update = "UPDATE entries SET state = ? WHERE state = ? AND position < ?"
        self._index.execute(update, (_GONE, _UNSEEN, self._gone_row_count))
        if self._has_entry(f"state = {_UNSEEN}"):
            for rows in self._read_rows(f"state = {_UNSEEN}", ["item_key", column]):
                gone = [(_GONE, key) for key, path in rows.iter_rows() if is_gone(Path(path))]
                self._index.executemany("UPDATE entries SET state = ? WHERE item = ?", gone)

    def is_finished(self, item_key: int, stamp: int) -> bool:
        return self._has_entry("item = ? AND stamp = ?", item_key, stamp)

    def add_row(self, row: Row) -> None:
        self._buffer.append(row)
        if len(self._buffer) >= _MAX_BUFFERED_ROWS:
            self.save_part()

    def save_part(self) -> None:
        """Write buffered rows by rewriting the current part, until it has `PART_ROWS` rows."""
        if not self._buffer:
            return
        rows = pl.DataFrame(self._buffer, schema_overrides=_KEY_SCHEMA, infer_schema_length=None)
        self._part = pl.concat([self._part, rows], how="diagonal_relaxed", rechunk=True)
        self._buffer, content = [], io.BytesIO()
        self._part.write_parquet(content, metadata=self._metadata)
        write_atomically(self._directory / f"{self._part_number:06}.parquet", content.getvalue())
        self._index_rows(rows, _SEEN)
        if self._part.height >= PART_ROWS:
            self._part, self._part_number = pl.DataFrame(), self._part_number + 1

    def merge_parts(self) -> tuple[int, int]:
        """Merge the parts, and return the row counts of `output` and `gone_output`."""
        self.save_part()
        is_misplaced = f"(state = {_GONE}) != (position < {self._gone_row_count})"
        if (parts := self._list_parts()) or self._has_entry(is_misplaced):
            try:
                self._rewrite_outputs()
            except OSError as error:
                raise InputError(f"{self.output} cannot be written: {error}") from error
            for part in parts:
                part.unlink()
        return _count_rows(self.output), _count_rows(self.gone_output)

    def _rewrite_outputs(self) -> None:
        # Both drafts read the old files, so both are written before either is renamed.
        kept = f"state = {_GONE} AND stamp IS NOT NULL"
        gone_draft = self._write_draft("aside", kept) if self._has_entry(kept) else None
        merged = self._write_draft("merged", f"state != {_GONE}")
        # A kill between the two renames loses only rows whose inputs exist and can be redone.
        if gone_draft:
            gone_draft.replace(self.gone_output)
        else:
            self.gone_output.unlink(missing_ok=True)
        merged.replace(self.output)

    def _write_draft(self, name: str, condition: str) -> Path:
        draft, empty = self._directory / f"{name}.draft", pl.DataFrame()
        for file in self._list_files():
            file_schema = pl.DataFrame(schema=_scan_parquet(file).collect_schema())
            empty = pl.concat([empty, file_schema], how="diagonal_relaxed", rechunk=True)
        chunks = (pl.concat([empty, r], how="diagonal_relaxed") for r in self._read_rows(condition))
        # Scanning all files at once would prefetch in proportion to the number of cores.
        rows = register_io_source(lambda *_: chunks, schema=empty.schema)
        draft.touch(mode=0o600)
        rows.sink_parquet(
            draft, row_group_size=_ROW_GROUP_SIZE, metadata=self._metadata, sync_on_close="all"
        )
        return draft

    def _index_rows(self, rows: pl.DataFrame, state: int) -> None:
        valid_stamp = pl.when(pl.col("fault").is_null()).then("input_stamp")
        entries = rows.select("item_key", valid_stamp, state=state)
        values = entries.with_row_index(offset=self.row_count).iter_rows()
        self._index.executemany("REPLACE INTO entries VALUES (?, ?, ?, ?)", values)
        self.row_count += rows.height

    def _has_entry(self, condition: str, *values: int) -> bool:
        query = f"SELECT 1 FROM entries WHERE {condition}"
        return self._index.execute(query, values).fetchone() is not None

    def _read_rows(self, condition: str, columns: Sequence[str] = "*") -> Iterator[pl.DataFrame]:
        """Yield the last row of each item whose index entry meets the SQL `condition`."""
        query = f"SELECT position FROM entries WHERE position >= ? AND position < ? AND {condition}"
        end = 0
        for rows in self._read_chunks(columns):
            start, end = end, end + rows.height
            if kept := [entry[0] - start for entry in self._index.execute(query, (start, end))]:
                yield rows if len(kept) == rows.height else rows[kept]

    def _read_chunks(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        for file in self._list_files():
            rows = _scan_parquet(file).select(columns)
            for start in range(0, _count_rows(file), PART_ROWS):
                yield rows.slice(start, PART_ROWS).collect()

    def _list_parts(self) -> list[Path]:
        return sorted(self._directory.glob("[0-9]" * 6 + ".parquet"))

    def _list_files(self) -> list[Path]:
        return [*filter(Path.exists, (self.gone_output, self.output)), *self._list_parts()]

    def _check_metadata(self, file: Path, kind: str) -> None:
        try:
            marker = pl.read_parquet_metadata(file).get("ivfkit")
        except OSError, pl.exceptions.PolarsError:
            marker = None
        if marker != self._metadata["ivfkit"]:
            raise InputError(
                f"{file} does not hold results of `{kind}` that this ivfkit can resume, and would "
                "be lost. Give -o another name."
            )


def _scan_parquet(file: Path) -> pl.LazyFrame:
    return pl.scan_parquet(file, glob=False, hive_partitioning=False)


def _count_rows(file: Path) -> int:
    return int(_scan_parquet(file).select(pl.len()).collect().item()) if file.exists() else 0


@contextmanager
def open_result_store(output: Path, kind: str) -> Iterator[ResultStore]:
    """Yield the locked store of `output`, for results of the command `kind`."""
    if output.suffix.lower() != ".parquet" or output.is_dir() or not output.parent.is_dir():
        raise InputError(f"{output} must be a .parquet file in a directory that exists.")
    directory = make_private_directory(output.with_name(f"{output.name}.parts"))
    try:
        lock = FileLock(directory / "lock").acquire(timeout=0)
    except Timeout as error:
        raise InputError(f"Another run is writing to {output}.") from error
    try:
        with lock, open_temporary_table(_INDEX_COLUMNS) as index:
            yield ResultStore(output, directory, kind, index)
    finally:
        if not any(directory.glob("*.parquet")):
            shutil.rmtree(directory, ignore_errors=True)
