"""Reading of a table of each frame's hour after insemination."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ivfkit.domain.columns import STANDARD, Column
from ivfkit.domain.errors import InputError
from ivfkit.domain.typing import FloatArray
from ivfkit.io.recordings.discovery import Recording, normalize_label
from ivfkit.io.recordings.frames import FrameSource
from ivfkit.io.recordings.image_sequences import parse_frame_name

if TYPE_CHECKING:
    import polars as pl

    from ivfkit.io.tables.reader import TableData, TableSource

MAX_HOURS = 336.0

RowsByEmbryo = dict[str, list[dict[str, Any]]]

_HOURS = replace(
    STANDARD["t2"],
    name="hours",
    synonyms=(
        "time",
        "hour",
        "hpi",
        "time elapsed",
        "elapsed",
        "time h",
        "hours post insemination",
        "hours after insemination",
        "time hours",
        "time hpi",
        "time after insemination",
        "time post insemination",
        "elapsed hours",
        "elapsed time",
    ),
    high=MAX_HOURS,
)
_FRAME = Column(
    "frame",
    "text",
    ("frame index", "frame number", "frame no", "frame id", "run", "run number"),
    last_resorts=("index", "image", "file", "file name", "image name", "image file"),
)


def read_all_rows(source: TableSource, columns: Sequence[Column]) -> TableData:
    """Return `columns` of `source`. An error does not suggest skipping rows."""
    from ivfkit.io.tables.reader import (
        BadCellsError,
        open_table,  # Polars is slow to load
    )

    table = open_table(source, expect=columns)
    try:
        return table.read(columns)
    except BadCellsError as error:
        raise BadCellsError(table.name, error.cells, can_skip=False) from None


def read_time_table(source: TableSource) -> RowsByEmbryo:
    """Return the rows of `source` by normalized embryo label; the header is optional."""
    from ivfkit.io.tables.header import is_number
    from ivfkit.io.tables.reader import open_table  # Polars is slow to load

    columns = [_HOURS, _FRAME.optional(), STANDARD["embryo"].optional()]
    table = open_table(source, expect=columns)
    is_file = isinstance(source, str | PathLike)
    if is_file and len(table.headers) <= 2 and is_number(table.headers[-1].split(" #")[0]):
        table = open_table(source, header=False)
        columns = [_HOURS.at(table.headers[-1]), *columns[1:]]
        columns[1] = _FRAME.at(table.headers[0]) if len(table.headers) == 2 else columns[1]
    elif not table.find(_HOURS):  # the reader would suggest `columns`, which maps the annotations
        raise InputError(
            f"{table.name} has no column of hours after insemination. Its first row should be "
            f"frame,hours, and is {', '.join(table.headers)}."
        )
    frame = read_all_rows(table, columns).frame
    if columns[0].header:
        _check_column_order(table.name, frame)
    by_embryo: RowsByEmbryo = {}
    for row in frame.iter_rows(named=True):
        by_embryo.setdefault(normalize_label(row["embryo"] or ""), []).append(row)
    return by_embryo


def _check_column_order(name: str, frame: pl.DataFrame) -> None:
    """Raise `InputError` unless the first column of a headerless table is the frame number."""
    numbers = np.array([_parse_frame_number(cell) for cell in frame["frame"]])
    hours = frame["hours"].to_numpy()
    is_counter = len(hours) > 1 and np.median(np.diff(hours)) == 1 and not (hours % 1).any()
    if (numbers % 1 > 0).any() or (is_counter and np.median(np.diff(numbers)) != 1):
        raise InputError(f"{name} does not say which column is which. Add a header: frame,hours.")


def look_up_hours(table: RowsByEmbryo, recording: Recording, frames: FrameSource) -> FloatArray:
    """Return the hour of each of `frames`, interpolated from the rows for `recording`."""
    recording_keys = {
        normalize_label(recording.name),
        normalize_label(Path(recording.name).name),
        str(recording.well),
    }
    rows = [
        row for key in (recording_keys if len(table) > 1 else table) for row in table.get(key, ())
    ]
    if not rows:
        raise InputError("The table of times has no row for it in its embryo column.")
    hours = np.array([row["hours"] for row in rows], float)
    numbers = np.array([_parse_frame_number(row["frame"]) for row in rows], float)
    if np.isnan(numbers).all():
        numbers = np.array(frames.numbers if len(rows) == len(frames) else [], float)
        if len(numbers) != len(rows):
            raise InputError(
                f"It has {len(frames):,} frames and the table of times {len(rows):,} rows. "
                "Add a column `frame` with each frame's number."
            )
    order = np.argsort(numbers, kind="stable")
    numbers, hours = numbers[order], hours[order]
    if len(duplicates := np.flatnonzero((np.diff(numbers) == 0) & (np.diff(hours) != 0))):
        raise InputError(f"The table of times gives frame {numbers[duplicates[0]]:g} two times.")
    # A row for each frame, counted another way: from 0, or by runs where the frames are a video's.
    is_contiguous = frames.numbers[-1] - frames.numbers[0] + 1 == len(frames)
    if len(numbers) == len(frames) and (is_contiguous or numbers[0] != frames.numbers[0]):
        numbers = np.where(np.isnan(numbers), np.nan, frames.numbers)
    known = ~np.isnan(numbers + hours)
    if 2 * np.isin(frames.numbers, numbers[known]).sum() < len(frames):
        raise InputError("The table of times has no time for most of its frames.")
    frame_hours: FloatArray = np.interp(
        frames.numbers, numbers[known], hours[known], np.nan, np.nan
    )
    return frame_hours


def _parse_frame_number(cell: str | None) -> float:
    if cell is None:
        return math.nan
    if name := parse_frame_name(cell):
        return name.number
    if not re.fullmatch(r"\d{1,15}([.,]\d*)?", cell):
        raise InputError(f'"{cell[:60]}" in the table of times is not a frame or its number.')
    return float(cell.replace(",", "."))
