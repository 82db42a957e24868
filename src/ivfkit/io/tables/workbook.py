"""A workbook's sheets as grids of text."""

import io
import re
import subprocess
import sys
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree

import fastexcel
import numpy as np
import polars as pl
from numpy.typing import NDArray

from ivfkit.domain.errors import InputError
from ivfkit.io import zip_archives
from ivfkit.io.tables import worksheet_xml
from ivfkit.io.tables.errors import MAX_BYTES, MAX_ROWS, MAX_WORKBOOK_CELLS, check_table_size
from ivfkit.io.tables.header import CellGrid

_REFERENCE = rb"""r ?= ?["']%s["'][^>/]*>"""  # of a row or cell that is not empty
_COLUMN_LETTERS = re.compile(_REFERENCE % rb"([A-Za-z]+)\d+")
_CELL_WITHOUT_REFERENCE = re.compile(rb"<(?:\w+:)?c(?:\s(?!(?:[^>]*\s)?r=)[^>]*)?>")
_SHARED_STRING_INDEX = re.compile(rb"""t=["']s["'][^>]*>\s*<(?:\w+:)?v>(\d{1,9})""")
_XML_SUFFIXES = (".xml", ".rels")
_MAX_PARTS = 10_000
_MAX_METADATA_BYTES = 8 << 20  # of each part that lists the sheets
_PROBE_TIMEOUT_SECONDS = 120
_PROBE_SCRIPT = """
import contextlib, sys, fastexcel
with contextlib.suppress(ImportError, OSError, ValueError):  # not Linux, or capped already
    import resource
    used = int(open("/proc/self/statm").read().split()[5]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_DATA, (used + 2**30,) * 2)
fastexcel.read_excel(sys.stdin.buffer.read())
"""


class Workbook:
    """An XLSX or XLS file, opened from `content`; `path` names it in errors."""

    def __init__(self, content: bytes, path: Path) -> None:
        self._path = path
        self._sheet_parts: dict[str, str] = {}
        self._formats: dict[bytes, worksheet_xml.FormatTokens] = {}
        with self._translate_errors():
            if content.startswith(b"PK"):
                content = self._repack_uncompressed(zipfile.ZipFile(io.BytesIO(content)))
                self._archive = zipfile.ZipFile(io.BytesIO(content))
                self._sheet_parts = self._find_sheet_parts()
                self._formats = self._read_formats()
            else:
                _probe_in_subprocess(content)
            self._reader = fastexcel.read_excel(content)

    @property
    def sheet_names(self) -> list[str]:
        return self._reader.sheet_names

    def read_grid(self, name: str, *, skip_hidden: bool = False) -> CellGrid:
        """Return the cells of sheet `name`; with `skip_hidden`, none if hidden or a chart."""
        if skip_hidden and "chartsheet" in self._sheet_parts.get(name, ""):
            return CellGrid(pl.DataFrame())
        with self._translate_errors():
            xml = self._archive.read(self._sheet_parts[name]) if self._sheet_parts else b""
            if xml:
                self._check_dimensions(xml)
                self._check_shared_strings(xml)
            sheet = self._reader.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
            if skip_hidden and sheet.visible != "visible":
                return CellGrid(pl.DataFrame())
            text = self._restore_precision(name, sheet.to_polars())
            indices = [column.absolute_index for column in sheet.selected_columns]
            columns = dict(zip(indices, text, strict=True))
            columns = _pad_columns(columns, failed := list(worksheet_xml.find_failed_cells(xml)))
            columns |= _replace_cells(columns, failed)
        formatted = worksheet_xml.find_formatted_identifiers(xml, self._formats)
        displayed = _replace_cells(columns, formatted)
        for index, source_rows in _map_merged_rows(columns, xml).items():
            for grid in (columns, displayed):
                if index in grid:
                    grid[index] = grid[index].gather(source_rows)
        return CellGrid(
            pl.DataFrame([columns[index] for index in sorted(columns)]),
            displayed={column.name: column for column in displayed.values()},
        )

    def _repack_uncompressed(self, archive: zipfile.ZipFile) -> bytes:
        """fastexcel decompresses a part whatever size it declares, so it gets them checked."""
        names = [n for n in dict.fromkeys(archive.namelist()) if n.lower().endswith(_XML_SUFFIXES)]
        if "xl/workbook.xml" not in names or len(names) > _MAX_PARTS:
            raise InputError(f"{self._path} is not an XLSX workbook. Save it as XLSX or CSV.")
        check_table_size(self._path, size=sum(archive.getinfo(name).file_size for name in names))
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as repacked:
            for name in names:
                part = zip_archives.read_member(archive, name)
                if "sharedstrings" in name.lower():  # fastexcel allocates by this attribute
                    part = re.sub(rb"""uniqueCount(?=\s*=\s*["'])""", b"statedCount", part)
                repacked.writestr(name, part)
        return content.getvalue()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError, KeyboardInterrupt, SystemExit, MemoryError:
            raise
        except BaseException as error:  # a damaged XLS file makes the library's Rust code panic
            raise InputError(
                f"{self._path} cannot be opened as a workbook: it is damaged, has a password or "
                "is another kind of file. Save it again as XLSX or CSV, without a password."
            ) from error

    def _parse_part(self, name: str) -> ElementTree.Element:
        with self._archive.open(name) as part:
            return ElementTree.fromstring(part.read(_MAX_METADATA_BYTES))

    def _find_sheet_parts(self) -> dict[str, str]:
        """Return the archive member that holds each sheet, by sheet name."""
        links = self._parse_part("xl/_rels/workbook.xml.rels")
        targets = {link.attrib["Id"]: PurePosixPath("/xl", link.attrib["Target"]) for link in links}
        return {
            sheet.attrib["name"]: str(targets[link]).lstrip("/")
            for sheet in self._parse_part("xl/workbook.xml").iterfind(".//{*}sheet")
            for key, link in sheet.items()
            if key.endswith("}id")
        }

    def _read_formats(self) -> dict[bytes, worksheet_xml.FormatTokens]:
        if "xl/styles.xml" not in self._archive.namelist():
            return {}
        # Years of pasting leave tens of megabytes of named styles, which follow `cellXfs`.
        with self._archive.open("xl/styles.xml") as part:
            events = ElementTree.iterparse(part, ("start", "end"))
            _, root = next(events)
            for event, element in events:
                if event == "end" and element.tag.endswith("cellXfs"):
                    break
        return worksheet_xml.read_identifier_formats(root)

    def _restore_precision(self, name: str, text: pl.DataFrame) -> pl.DataFrame:
        """fastexcel rounds numbers to nine decimals as text, which would tie small scores."""
        rounded = [column.name for column in text if column.str.contains(r"^-?\d+\.\d{6,9}$").any()]
        if not rounded:
            return text
        sheet = self._reader.load_sheet(name, header_row=None, skip_rows=0, dtypes="float")
        numbers = sheet.to_polars()
        # A spreadsheet displays 15 significant digits; beyond them 0.1 + 0.2 is not 0.3.
        return text.with_columns(
            pl.when(pl.col(column).cast(pl.Float64, strict=False) != numbers[column])
            .then(numbers[column].round_sig_figs(15).cast(pl.String))
            .otherwise(pl.col(column))
            .alias(column)
            for column in rounded
        )

    def _check_dimensions(self, xml: bytes) -> None:
        """A sheet is allocated as a dense array, so one distant cell could exhaust memory."""
        letters = {match.upper()[:4] for match in set(_COLUMN_LETTERS.findall(xml))}
        width = 1 + max(map(worksheet_xml.parse_column_index, letters), default=0)
        if unreferenced := _CELL_WITHOUT_REFERENCE.search(xml):  # it follows the previous cell
            width += max(row.count(b"<c") + row.count(b":c") for row in xml.split(b"row>"))
        column_pattern = b"[A-Za-z]*" if unreferenced else b"[A-Za-z]+"
        digit_count = len(str(min(MAX_WORKBOOK_CELLS // width, MAX_ROWS)))
        distant_rows = re.findall(
            _REFERENCE % (rb"%s(\d{%d,})" % (column_pattern, digit_count)), xml
        )
        height = max([xml.count(b"row>"), *(int(row[:20]) for row in distant_rows)])
        check_table_size(self._path, rows=height, columns=width, cells=MAX_WORKBOOK_CELLS)

    def _check_shared_strings(self, xml: bytes) -> None:
        """A shared string is stored once, but fastexcel copies it into every cell that uses it."""
        parts = [name for name in self._archive.namelist() if "sharedstrings" in name.lower()]
        for strings in map(self._archive.read, parts):
            sizes = list(map(len, re.split(rb"<(?:\w+:)?si[\s/>]", strings)[1:]))
            if max(sizes, default=0) * xml.count(b"v>") > 2 * MAX_BYTES:
                indices = map(int, _SHARED_STRING_INDEX.findall(xml))
                total_size = sum(sizes[index] for index in indices if index < len(sizes))
                check_table_size(self._path, size=total_size)


def _pad_columns(
    columns: dict[int, pl.Series], cells: list[tuple[int, int, str]]
) -> dict[int, pl.Series]:
    """Return `columns` extended with blanks to cover `cells`, which fastexcel took as empty."""
    if not cells:
        return columns
    height = max([*map(len, columns.values()), *(row + 1 for _, row, _ in cells)])
    blank = {index: pl.Series(f"blank {index}", dtype=pl.String) for index in {c[0] for c in cells}}
    return {i: c.extend_constant(None, height - len(c)) for i, c in (blank | columns).items()}


def _replace_cells(
    columns: dict[int, pl.Series], cells: Iterable[tuple[int, int, str]]
) -> dict[int, pl.Series]:
    """Return copies of the `columns` that `cells` refer to, with those cells' text."""
    by_column: defaultdict[int, dict[int, str]] = defaultdict(dict)
    for index, row, text in sorted(cells):
        if index in columns and 0 <= row < len(columns[index]):
            by_column[index][row] = text
    return {
        index: columns[index].clone().scatter(list(texts), list(texts.values()))
        for index, texts in by_column.items()
    }


def _map_merged_rows(columns: dict[int, pl.Series], xml: bytes) -> dict[int, pl.Series]:
    """Return, for each column with merged cells, the row that holds each row's value.

    A value is repeated downwards only, so that a merged title does not become a header, and not
    into rows that are otherwise empty.
    """
    ranges = [r for r in worksheet_xml.find_merged_ranges(xml) if r[0] in columns and r[2] > r[1]]
    if not ranges:
        return {}
    is_used = pl.select(pl.any_horizontal(c.is_not_null() for c in columns.values())).to_series()
    rows = np.arange(len(is_used))
    source_rows: defaultdict[int, NDArray[np.intp]] = defaultdict(rows.copy)
    for index, first_row, last_row in ranges:
        source_rows[index][first_row : last_row + 1] = first_row
    return {i: pl.Series(np.where(is_used, source, rows)) for i, source in source_rows.items()}


def _probe_in_subprocess(content: bytes) -> None:
    """One wrong byte in an XLS file can make fastexcel request terabytes and abort the process."""
    command = [sys.executable, "-P", "-c", _PROBE_SCRIPT]
    subprocess.run(
        command, input=content, capture_output=True, timeout=_PROBE_TIMEOUT_SECONDS, check=True
    )
