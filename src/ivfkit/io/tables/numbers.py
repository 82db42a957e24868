"""Parsing of numbers with either decimal mark, thousands separators, units or per cent."""

import math
import re
from dataclasses import dataclass

import polars as pl

from ivfkit.domain.columns import Column
from ivfkit.io.tables.column_map import get_unit_factor

# `1,234` and `1.234` are a thousand apart by the writer's country. `0,234` and `1,23` are not.
_AMBIGUOUS = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
_DECIMAL = {".": r"^[-+]?\d*\.\d+([eE][-+]?\d+)?$", ",": r"^[-+]?\d*,\d+([eE][-+]?\d+)?$"}
_GROUPED = {
    ".": r"^[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?$",
    ",": r"^[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d+)?$",
}
_SPACED = re.compile(r"[-+]?[1-9]\d{0,2}([ '’\u00a0\u202f]\d{3})+([.,]\d+)?")
_WITH_UNIT = re.compile(r"([-+]?[\d.,]*\d)\s*([^\d\s.,+-].*)")
_MONTH = (
    "(j[aä]n|f[eé][bv]|m[aä]r|mrz|a[pbv]r|ma[iyg]|j[u]i?[nl]|giu|lug|a[uo][gû]|ago|se[pt]|o[ckut]t"
    r"|nov|d[eéi][cz]|ene|gen)[a-zé]{0,6}\.?"
)
_DURATION = re.compile(r"(\d{1,3}) ?[:h] ?([0-5]\d)(?::([0-5]\d(?:\.\d+)?)| ?m(?:in)?)?")
# A workbook's duration is read as a date in the first month of its 1900 or 1904 date system.
_WORKBOOK_DURATION = re.compile(
    r"(?:1899-12-31|190([04])-01-(\d\d)) (\d\d):(\d\d):(\d\d(?:\.\d+)?)"
)
DURATION_OVER_24_HOURS = (
    r"^((2[4-9]|[3-9]\d|[1-9]\d\d):[0-5]\d(:[0-5]\d(\.\d+)?)?$"
    r"|1900-01-\d\d |1904-01-(0[2-9]|[1-3]\d) )"
)
FAILED_FORMULA = "is a formula that gave no value. Correct it and save the workbook again."
_TIME_OF_DAY = (
    "could be a time of day. If it is hours and minutes after insemination, end the header with "
    '"(hh:mm)".'
)
DATE_LIKE = (
    rf"(?i)^(\d{{1,2}}[-./ ]+{_MONTH}([-./ ]+\d{{2,4}})?|{_MONTH}[-./ ]+\d{{1,4}}"
    r"|\d{4}-\d\d-\d\d([ T].*)?|\d{1,2}[./]\d{1,2}[./](\d\d|[12]\d{3}))$"
)


@dataclass(frozen=True)
class NumberFormat:
    """The conversion factor and decimal mark of a column, from its header and its table."""

    factor: float = 1.0
    declared_mark: str | None = None
    table_mark: str | None = None
    point_is_decimal: bool = False
    """True in a workbook or a data frame, where a program formatted the number."""
    elapsed: bool = False
    """`09:30` is nine and a half hours, and not a time of day."""


def detect_decimal_marks(text: pl.Series) -> set[str]:
    """Return the decimal marks that some cell of `text` uses unambiguously."""
    unambiguous = text.filter(~text.str.contains(_AMBIGUOUS))
    return {m for m in ".," if unambiguous.str.contains(f"{_DECIMAL[m]}|{_GROUPED[m]}").any()}


def parse_numbers(
    text: pl.Series, column: Column, style: NumberFormat
) -> tuple[pl.Series, dict[str, str]]:
    """Return `text` as values in `column.unit`, and the problem of each invalid spelling."""
    values = text.cast(pl.Float64, strict=False)
    if values.null_count() > text.null_count():
        values = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    values = values * style.factor
    needs_parser = text.is_not_null() & ~values.is_finite().fill_null(False)
    is_ambiguous = text.str.contains(_AMBIGUOUS)
    if not needs_parser.any() and not is_ambiguous.any():
        return values, {}
    parser = _NumberParser(text, column, style)
    # What `1.234` means depends on its column alone, so one cell answers for all like it.
    for mark in (mark for mark in ".," if parser.parse_cell(f"1{mark}500") != 1.5 * style.factor):
        needs_parser |= is_ambiguous & text.str.contains(mark, literal=True)
    if not needs_parser.any():
        return values, {}
    results = {cell: parser.parse_cell(cell) for cell in text.filter(needs_parser).unique()}
    parsed_values = {cell: value for cell, value in results.items() if isinstance(value, float)}
    exact = text.replace_strict(parsed_values, default=None, return_dtype=pl.Float64)
    problems = {cell: value for cell, value in results.items() if isinstance(value, str)}
    return exact.zip_with(needs_parser.fill_null(False), values), problems


def _parse_duration_hours(text: str) -> float | None:
    """Return the hours in `25:30`, `25:30:00`, `25h30` or a workbook's duration, or `None`."""
    if parts := _DURATION.fullmatch(text):
        days, (hours, minutes, seconds) = 0, parts.groups("0")
    elif parts := _WORKBOOK_DURATION.fullmatch(text):
        year, day, hours, minutes, seconds = parts.groups("0")
        days = int(day) - (year == "4")  # 1904-01-01 is day 0, and 1900-01-01 is day 1
    else:
        return None
    return 24 * days + int(hours) + int(minutes) / 60 + float(seconds) / 3600


class _NumberParser:
    """A parser for the cells that a plain cast cannot read, using the rest of their column."""

    def __init__(self, text: pl.Series, column: Column, style: NumberFormat) -> None:
        self.column, self.style = column, style
        without_units = text.str.replace(r"\s*[^\d\s.,+-]\D*$", "")
        marks = detect_decimal_marks(without_units)
        column_mark = marks.pop() if len(marks) == 1 else None if marks else style.table_mark
        self.mark = style.declared_mark or column_mark
        grouped = without_units.filter(~without_units.str.contains(_AMBIGUOUS)).str.contains(
            "|".join(_GROUPED.values())
        )
        self.uses_thousands = bool(style.declared_mark or grouped.any())
        self.all_have_marks = bool(without_units.str.contains("[.,]").all())
        self.has_plain_over_one = bool((text.cast(pl.Float64, strict=False).abs() > 1).any())

    def parse_cell(self, cell: str) -> float | str:
        """Return the value of `cell`, or the message for its problem."""
        text, factor = cell.replace("\u2212", "-").removeprefix("'"), self.style.factor
        if self.column.unit == "h" and (hours := _parse_duration_hours(text)) is not None:
            return hours if self.style.elapsed or ("h" in text and factor == 1) else _TIME_OF_DAY
        if re.match(DATE_LIKE, text):
            return "looks like a number that a spreadsheet turned into a date. Retype it."
        if text.startswith(("#", "=")):
            return FAILED_FORMULA
        if text[:1] in tuple("<>≤≥"):
            return "is a limit, not a value. Type the number to use, or leave the cell blank."
        if _SPACED.fullmatch(text):
            text = re.sub(r"[^-\d.,]", "", text)
        elif (parts := _WITH_UNIT.fullmatch(text)) and not re.fullmatch(r"[eE][-+]?\d+", parts[2]):
            text, unit = parts.groups()
            if unit == "%" and not self.column.unit:
                if self.has_plain_over_one and factor == 1:
                    return "is a percentage among plain numbers. Write them all the same way."
                factor = 0.01
            elif (known := get_unit_factor(self.column, unit)) is not None:
                factor = known
            else:
                return "is not a number. Type the number alone, or leave the cell blank."
        value = self._parse_decimal(text)
        return value if isinstance(value, str) else value * factor

    def _parse_decimal(self, text: str) -> float | str:
        if re.match(_AMBIGUOUS, text):
            return self._resolve_ambiguous(text)
        for mark, thousands in (".,", ",."):
            if re.match(_GROUPED[mark], text):
                text = text.replace(thousands, "")
        try:
            value = math.nan if "_" in text else float(text.replace(",", "."))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            return "is not a number. Retype it, or leave the cell blank."
        return value

    def _resolve_ambiguous(self, text: str) -> float | str:
        separator = text[-4]
        as_decimal, as_thousands = float(text.replace(",", ".")), float(text.replace(separator, ""))
        is_count = self.column.kind == "count"
        if separator == self.style.declared_mark or (
            separator == "." and self.style.point_is_decimal
        ):
            return as_decimal
        if separator == self.mark and (not is_count or self.all_have_marks):
            return as_decimal
        if separator != self.mark and (
            (self.mark and self.uses_thousands) or (is_count and (self.mark or separator == ","))
        ):
            return as_thousands
        if separator == "." and self.mark is None and (not is_count or self.all_have_marks):
            return as_decimal
        return (
            f"could be {as_decimal:g} or {as_thousands:g}. Retype it without a thousands mark, "
            'or give the column\'s decimal mark in the column map (decimal = ",").'
        )
