"""Recordings in an EmbryoScope `.pdb` file: an SQLite database with a row for each image."""

import math
import re
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ivfkit.domain.errors import InputError
from ivfkit.io.images import MAX_BYTES, decode_jpeg
from ivfkit.io.recordings.frames import (
    MAX_FRAMES,
    MISSING_FRAME,
    FrameDecoder,
    FrameSource,
    RecordingTooLongError,
    create_failing_decoder,
)

MAX_WELLS = 400
MAX_PICTURES = 15 * MAX_FRAMES  # of one well
_MAX_CULTURE_DAYS = 14  # a later time is a date
_DAMAGED_FRAME = create_failing_decoder("The frame is damaged. Export the recording again.")


@contextmanager
def _open_database(path: Path) -> Iterator[tuple[sqlite3.Connection, list[str]]]:
    """Yield a read-only connection and the quoted columns of well, run, plane, days and JPEG."""
    if not path.is_file():
        raise InputError("It is not a file that can be opened.")
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as database:
            database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_BYTES)
            database.set_authorizer(_authorize_plain_reads)
            # A virtual table has no root page, and a computed column is hidden.
            schema = database.execute("SELECT name, rootpage FROM sqlite_master").fetchall()
            is_stored = any(str(name).upper() == "IMAGES" and page for name, page in schema)
            columns = database.execute("PRAGMA table_xinfo(IMAGES)").fetchall() if is_stored else []
            if len(columns) < 5 or any(hidden for *_, hidden in columns):
                raise InputError("It has no table IMAGES of well, run, plane, time and picture.")
            yield database, ['"' + name.replace('"', '""') + '"' for _, name, *_ in columns[:5]]
    except (sqlite3.Error, UnicodeError, MemoryError) as error:
        raise InputError("It is not an EmbryoScope database, or is damaged.") from error


def _authorize_plain_reads(action: int, *details: str | None) -> int:
    """Deny views, virtual tables and computed columns, which would run untrusted SQL."""
    is_read = action in (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_PRAGMA)
    is_in_view = details[-1] is not None
    return sqlite3.SQLITE_OK if is_read and not is_in_view else sqlite3.SQLITE_DENY


def _parse_integer(value: object, field_name: str) -> int:
    """Parse strictly: SQLite would cast the wells `A1` and `A2` both to 0, and merge embryos."""
    if match := re.fullmatch(r" *([-+]?[0-9]{1,15})(\.0*)? *", str(value)):
        return int(match[1])
    raise InputError(
        f"One of its {field_name} is not a whole number, so it is not an EmbryoScope's."
    )


def list_pdb_wells(path: Path) -> list[int]:
    """Return the well numbers in the database at `path`, in ascending order."""
    with _open_database(path) as (database, (well, *_)):
        query = f"SELECT DISTINCT {well} FROM IMAGES WHERE {well} NOT NULL LIMIT ?"
        wells = {
            _parse_integer(value, "wells") for (value,) in database.execute(query, (MAX_WELLS + 1,))
        }
    if not wells:
        raise InputError("It holds no images.")
    if len(wells) > MAX_WELLS:
        raise RecordingTooLongError(f"It has over {MAX_WELLS} wells. Export one slide to a file.")
    return sorted(wells)


@dataclass(frozen=True, kw_only=True)
class PdbFrames(FrameSource):
    path: Path
    rows: Mapping[tuple[int, int], int]
    """The SQLite rowid of each `(run, plane)`."""

    @property
    def central_plane(self) -> int:
        return 0 if self.planes[0] < 0 and 0 in self.planes else self.planes[len(self.planes) // 2]

    def iter_decoders(self, indices: Sequence[int], plane: int) -> Iterator[FrameDecoder]:
        with _open_database(self.path) as (database, (*_, image_column)):
            for index in indices:
                if (row := self.rows.get((self.numbers[index], plane))) is None:
                    yield MISSING_FRAME
                    continue
                result = database.execute(
                    f"SELECT {image_column} FROM IMAGES WHERE rowid = ?", (row,)
                )
                (content,) = result.fetchone() or (None,)
                yield (
                    partial(decode_jpeg, content) if isinstance(content, bytes) else _DAMAGED_FRAME
                )


def open_pdb(path: Path, well: int) -> FrameSource:
    """Return the frames of `well` in the database at `path`."""
    rows: dict[tuple[int, int], int] = {}
    days_by_run: dict[int, float] = {}
    with _open_database(path) as (database, (well_, run_, plane_, days_, _)):
        cursor = database.execute(
            f"SELECT {run_}, {plane_}, rowid, {days_} FROM IMAGES "
            f"WHERE CAST({well_} AS INTEGER) = ? AND {run_} NOT NULL AND {plane_} NOT NULL",
            (well,),
        )
        for count, (run, plane, row, days) in enumerate(cursor):
            if count == MAX_PICTURES:
                raise RecordingTooLongError(f"It has over {MAX_PICTURES:,} pictures. Export fewer.")
            rows[run := _parse_integer(run, "runs"), _parse_integer(plane, "focal planes")] = row
            if isinstance(days, int | float) and math.isfinite(days):
                days_by_run[run] = max(days, days_by_run.get(run, days))
    if not rows:
        raise InputError("It holds no images.")
    numbers = tuple(sorted({run for run, _ in rows}))
    has_dates = max(days_by_run.values(), default=0) > _MAX_CULTURE_DAYS
    origin = min(days_by_run.values()) if has_dates else 0
    has_times = len(days_by_run) == len(numbers)
    return PdbFrames(
        numbers=numbers,
        planes=tuple(sorted({plane for _, plane in rows})),
        hours=tuple(24 * (days_by_run[run] - origin) for run in numbers) if has_times else None,
        from_insemination=not has_dates,
        path=path,
        rows=rows,
    )
