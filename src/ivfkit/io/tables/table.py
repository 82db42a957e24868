"""An opened table, and the reading of typed and validated columns from it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cached_property

import polars as pl

from ivfkit.domain.columns import STANDARD, Column, name_key
from ivfkit.domain.errors import InputError
from ivfkit.io.tables import column_map
from ivfkit.io.tables.cells import (
    DTYPES,
    LIMIT_PATTERN,
    cast_to_text,
    infer_column_kind,
    parse_column,
)
from ivfkit.io.tables.column_map import ColumnMapping, match_headers, match_qualified_headers
from ivfkit.io.tables.errors import BadCell, BadCellsError, collect_bad_cells
from ivfkit.io.tables.header import TableBody
from ivfkit.io.tables.numbers import DURATION_OVER_24_HOURS, NumberFormat, detect_decimal_marks


@dataclass(frozen=True)
class TableData:
    """Validated columns under their requested names. A blank cell is null."""

    frame: pl.DataFrame
    rows: pl.Series
    """Each row's number in its file, as a spreadsheet shows it."""
    headers: Mapping[str, str]
    """The table's header for each column that it has."""
    skipped: int
    """How many rows `skip_bad_rows` left out, for the reasons in `bad_cells`."""
    bad_cells: tuple[BadCell, ...]
    notes: tuple[str, ...]
    """Messages for the user about unit conversions and skipped rows."""
    limits: Mapping[str, pl.Series] = field(default_factory=dict)
    """For each column with an assay limit, each row's `<`, `<=`, `>`, `>=` or null."""


class SourceTable:
    """An opened table. `cells` holds its unparsed content under `headers`."""

    def __init__(
        self,
        name: str,
        body: TableBody,
        mapping: Mapping[str, ColumnMapping],
        *,
        delimited: bool = False,
    ) -> None:
        self.name = name
        self.cells = body.cells
        self.rows = body.rows
        self.headers = tuple(body.cells.columns)
        self._body, self._mapping, self._delimited = body, mapping, delimited

    def find(self, column: Column) -> str | None:
        """Return the header of `column`, or `None`; raise `InputError` if several match equally."""
        user_header = self._get_user_header(column)
        headers = self._body.headers
        if user_header in self.headers and user_header not in headers:
            return user_header
        matched = match_headers(column, headers, user_header)
        if (
            not matched and user_header is None
        ):  # a header that the map gives to another column is taken
            mapped_keys = {name_key(m.column) for m in self._mapping.values() if m.column}
            ambiguous = [
                h
                for h in match_qualified_headers(column, headers)
                if name_key(h) not in mapped_keys
            ]
            if ambiguous and column.units and self._get_mapping(column).unit is None:
                raise InputError(
                    f'{self.name}: it is not clear that "{ambiguous[0]}" is {column.name}, as what '
                    f"is in its brackets is not a known unit ({', '.join(column.units)}). Rename "
                    "it, or give its column and unit in the column map ({parameter}).",
                    parameter="columns",
                )
        if not matched and (user_header is not None or column.units):
            matched = (
                match_qualified_headers(column, headers, user_header)
                if user_header or self._get_mapping(column).unit
                else []
            )
        if (
            not matched
            and user_header is not None
            and (standard := _STANDARD_KEYS.get(name_key(user_header)))
        ):
            matched = match_headers(standard, headers)
        if len(matched) > 1:
            names = [new for new, old in zip(self.headers, headers, strict=True) if old in matched]
            raise InputError(
                f"{self.name}: {len(matched)} columns could be {user_header or column.name}: "
                f"{', '.join(names)}. Rename or remove all but one, or choose with {{parameter}}.",
                parameter="columns",
            )
        return self.headers[headers.index(matched[0])] if matched else None

    def is_ignored(self, header: str) -> bool:
        """Return whether the column map has the entry `header=ignore`."""
        return self._mapping.get(name_key(header), ColumnMapping()).column == "ignore"

    def infer_column(self, header: str) -> Column:
        """Return a column for `header` of the kind inferred: number, flag, date or category."""
        column, matched = Column(header, header=header), self.header(header)
        return infer_column_kind(
            self.cells[matched], header, self._get_mapping(column, matched)
        ).at(matched)

    def header(self, name: str) -> str:
        """Return the header that the user's `name` refers to."""
        return self.require([Column(name, header=name)])[name]

    def find_standard_column(self, header: str) -> Column | None:
        """Return the standard column that `header` holds, or `None`."""
        for column in STANDARD.values():
            user_header = self._get_user_header(column)
            if match_headers(column, [header], user_header) and self.find(column) == header:
                return column
        return None

    def require(self, columns: Iterable[Column]) -> dict[str, str]:
        """Return the header of each of `columns` present; raise `InputError` for required ones."""
        matched, missing = {}, []
        for column in columns:
            if (header := self.find(column)) is not None:
                matched[column.name] = header
            elif column.must_exist or self._get_user_header(column):
                expected = self._get_user_header(column) or column.name
                by_key = {name_key(header): header for header in self.headers}
                suggestions = [
                    by_key[key] for key in get_close_matches(name_key(expected), by_key, n=1)
                ]
                missing.append(
                    f'"{expected}"' + (f' (is it "{suggestions[0]}"?)' if suggestions else "")
                )
        if missing:
            header_list = ", ".join(self.headers[:60]) + (", ..." if len(self.headers) > 60 else "")
            row = f" (row {self._body.header_row})" if self._body.header_row else ""
            raise InputError(
                f"{self.name} has no column {', '.join(missing)}. Its header{row} has: "
                f"{header_list}. Rename a column, or say which one is meant with "
                "{parameter} NAME=HEADER.",
                parameter="columns",
            )
        return matched

    def read(self, columns: Iterable[Column], *, skip_bad_rows: bool = False) -> TableData:
        """Return `columns` parsed; raise `BadCellsError` with every bad cell unless skipping."""
        columns = list(columns)
        headers = self.require(columns)
        values, problems, notes = [], [], []
        limits: dict[str, pl.Series] = {}
        for column in columns:
            if (header := headers.get(column.name)) is None:
                blank = pl.Series(column.name, dtype=DTYPES.get(column.kind, pl.String))
                values.append(blank.extend_constant(None, len(self.rows)))
                continue
            mapped = self._get_mapping(column, header)
            unit = mapped.unit or column_map.find_header_unit(column, header)
            style = self._build_number_format(column, header, unit, mapped)
            cells = self.cells[header]
            if column.kind in ("text", "label"):  # an identifier is what the sheet displays
                cells = self._body.displayed.get(header, cells)
            parsed = parse_column(cells, column, mapped, style)
            if style.factor != 1:
                notes.append(f"{header} was converted from {unit} to {column.unit or 'a share'}.")
            if unit is None and column.usual_high is not None:
                notes += self._check_unstated_unit(column, header, parsed.values)
            if column.accepts_limits and self.cells[header].dtype == pl.String:
                signs = self.cells[header].str.extract(LIMIT_PATTERN)
                if count := signs.count():
                    limits[column.name] = signs.replace({"≤": "<=", "≥": ">="})
                    notes.append(f"{header}: {count:,} assay limits were read as their numbers.")
            values.append(parsed.values.alias(column.name))
            if parsed.problems is not None:
                rows = self.rows.gather(parsed.problems["at"])
                problems.append(parsed.problems.with_columns(row=rows, column=pl.lit(header)))
        bad_cells = collect_bad_cells(problems, self._body.bad_rows)
        frame, rows = pl.DataFrame(values), self.rows
        if bad_cells:
            usable = ~rows.is_in(list({cell.row for cell in bad_cells}))
            if not (skip_bad_rows and usable.any()):
                raise BadCellsError(self.name, bad_cells, can_skip=bool(usable.any()))
            frame, rows = frame.filter(usable), rows.filter(usable)
            limits = {name: signs.filter(usable) for name, signs in limits.items()}
            notes.append(
                f"{len(self.rows) - len(rows):,} of {len(self.rows):,} rows were left out "
                "because they have unusable cells."
            )
        skipped = len(self.rows) - len(rows)
        return TableData(frame, rows, headers, skipped, bad_cells, tuple(notes), limits)

    def _get_user_header(self, column: Column) -> str | None:
        if column.header in self.headers:
            return column.header
        return self._get_mapping(column).column or column.header

    def _get_mapping(self, column: Column, header: str | None = None) -> ColumnMapping:
        """Return the column map's entry for the user's header, or else for the standard name."""
        for name in (column.header, column.name, header):
            entry = self._mapping.get(name_key(name or ""))
            default_header = entry and entry.column and name == column.name and column.header
            if entry and not (
                default_header and not match_headers(column, [default_header], entry.column)
            ):
                return entry
        return ColumnMapping()

    def _build_number_format(
        self, column: Column, header: str, unit: str | None, mapped: ColumnMapping
    ) -> NumberFormat:
        factor = 1.0 if unit is None else column_map.get_unit_factor(column, unit)
        if factor is None or (
            unit is None and column.usual_high and column_map.get_bracketed_text(header)
        ):
            raise InputError(
                f'{self.name}: the unit of "{header}" is not one of '
                f"{', '.join(column.units) or 'a column that has units'}. "
                "Give its unit in the column map."
            )
        mark = self._decimal_mark if column.kind in ("number", "count") else None
        elapsed = column.unit == "h" and factor == 1 and (unit is not None or self._has_durations)
        return NumberFormat(factor, mapped.decimal, mark, not self._delimited, elapsed)

    @cached_property
    def _has_durations(self) -> bool:
        """Whether some cell is in hours and minutes and exceeds 24 hours."""
        texts = (c for c in self.cells if c.dtype == pl.String)
        return any(cells.str.contains(DURATION_OVER_24_HOURS).any() for cells in texts)

    @cached_property
    def _decimal_mark(self) -> str | None:
        marks = detect_decimal_marks(
            pl.concat(cast_to_text(c).alias("") for c in self.cells.head(200))
        )
        return marks.pop() if len(marks) == 1 else None

    def _check_unstated_unit(self, column: Column, header: str, values: pl.Series) -> list[str]:
        if not values.count() or cast_to_text(self.cells[header]).str.contains("(?i)/m?l$").any():
            return []
        median = values.median()
        if values.count() >= 5 and isinstance(median, float) and median > (column.usual_high or 0):
            other = next(unit for unit, factor in column.units.items() if factor != 1)
            raise InputError(
                f'{self.name}: "{header}" names no unit, and its median of {median:g} is high for '
                f'{column.unit}. Name it "{header} ({other})" or "{header} ({column.unit})", or '
                "give the unit in the column map."
            )
        return [f"{header} names no unit and was read as {column.unit}."]


_STANDARD_KEYS = {name_key(name): column for name, column in STANDARD.items()}
