"""Parsing of delimited text to a grid of cells."""

import csv
import io
import re
from collections import Counter
from itertools import islice
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ivfkit.domain.errors import InputError
from ivfkit.io.files import decode_text
from ivfkit.io.tables.errors import check_table_size, create_long_cell_error

FIELD_COUNT_COLUMN = "written"
"""The last column of a CSV file's grid: the number of cells that each row had in the file."""

_SEPARATORS = "\t;|,"  # on a tie the comma loses, as it may be a decimal mark
SUPPORTED_FORMATS_HINT = "Give a CSV, TSV, XLSX, XLS or Parquet file, or a gzip or zip of one."


def read_delimited_grid(content: bytes, path: Path) -> pl.DataFrame:
    """Return the cells of `content` as text, followed by `FIELD_COUNT_COLUMN`."""
    check_table_size(path, rows=content.count(b"\n"))
    text = decode_text(content).rstrip("\x1a")
    if "\x00" in text:
        raise InputError(
            f"{path} holds NUL bytes, so it is damaged or is not a table. {SUPPORTED_FORMATS_HINT}"
        )
    if text.startswith(("%PDF", "<?xml", "<html", "<!DOCTYPE", '{"', '[{"')):
        raise InputError(f"{path} is not a table. {SUPPORTED_FORMATS_HINT}")
    if "\r" in text:  # Polars ends a row at one character only
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    if not text or text.isspace():
        return pl.DataFrame()
    if text.startswith("```"):  # pasted from a message
        text = re.sub(r"(?m)^```\w*$", "", text)
    declared = re.match(r'"?sep=([\t;|,])"?(?=\n)', text)
    text = text[declared.end() :] if declared else text
    separator, width = _detect_separator(
        text[:1_000_000], declared[1] if declared else _SEPARATORS, path
    )
    check_table_size(path, rows=text.count("\n"), columns=width)
    content = text.encode()
    if not _has_regular_quotes(content, separator):
        content = _normalize_quotes(text, separator, path)
    del text
    # Spare columns catch a row with more cells than the header, which must not pass unseen.
    names = separator.join(f"c{i}" for i in range(width + 3))
    grid = pl.read_csv(
        names.encode() + b"\n" + content,
        separator=separator,
        infer_schema=False,
        truncate_ragged_lines=True,
    )
    return grid.with_columns(
        pl.Series(FIELD_COUNT_COLUMN, _count_fields(content, separator)[: grid.height])
    )


def _count_fields(content: bytes, separator: str) -> NDArray[np.intp]:
    """Return each row's field count, because Polars pads short rows silently."""
    data = np.frombuffer(content + b"\n", np.uint8)
    is_end = data == ord("\n")
    is_break = is_end | (data == ord(separator))
    if b'"' in content:
        is_break &= ~np.logical_xor.accumulate(data == ord('"'))
    return np.diff(np.flatnonzero(is_end[is_break]), prepend=-1)


def _detect_separator(sample: str, separators: str, path: Path) -> tuple[str, int]:
    """Return the separator that splits most rows of `sample` evenly, and the largest width."""
    best = (-1, ",", 1)
    for separator in separators:
        try:
            rows = list(islice(csv.reader(io.StringIO(sample), delimiter=separator), 200))
        except csv.Error:  # a cell is past the module's limit
            continue
        widths = Counter(len(row) for row in rows if len(row) > 1)
        score = widths.total() + max(widths.values(), default=0)
        if score > best[0]:
            best = (score, separator, max(widths, default=1))
    if best[0] < 0:
        raise create_long_cell_error(path)
    return best[1], best[2]


def _has_regular_quotes(content: bytes, separator: str) -> bool:
    """Return whether every quotation mark opens or closes a cell, as Polars requires."""
    if b'"' not in content:
        return True
    data = np.frombuffer(b"\n" + content + b"\n", np.uint8)
    quotes = np.flatnonzero(data == ord('"'))
    is_delimiter = np.zeros(256, bool)
    is_delimiter[list(f'{separator}\n"'.encode())] = True
    opened, closed = data[quotes[::2] - 1], data[quotes[1::2] + 1]
    return len(quotes) % 2 == 0 and bool(is_delimiter[opened].all() and is_delimiter[closed].all())


def _normalize_quotes(text: str, separator: str, path: Path) -> bytes:
    """Return `text` requoted, for files with inch marks or spaces around quoted cells."""
    text = re.sub(f'" +(?=[{separator}\n])', '"', text)
    rows = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    output = io.StringIO()
    writer = csv.writer(output, delimiter=separator, lineterminator="\n")
    row_count = 0
    try:
        for row in rows:
            writer.writerow(row)
            row_count += 1
    except csv.Error as error:
        raise InputError(
            f"{path}: row {row_count + 1} has a quotation mark that is not closed at the end of "
            "its cell. Remove it, or save the file again from a spreadsheet."
        ) from error
    return output.getvalue().encode()
