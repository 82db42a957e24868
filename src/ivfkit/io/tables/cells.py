"""Parsing of one column's cells to typed values, with a reason for each invalid cell."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from ivfkit.domain.columns import Column, name_key
from ivfkit.io.tables.column_map import ColumnMapping
from ivfkit.io.tables.dates import looks_like_date, parse_dates
from ivfkit.io.tables.header import strip_whitespace
from ivfkit.io.tables.numbers import DATE_LIKE, FAILED_FORMULA, NumberFormat, parse_numbers
from ivfkit.io.tables.worksheet_xml import UNCACHED_FORMULA

DTYPES = {"number": pl.Float64, "count": pl.Float64, "flag": pl.Boolean, "date": pl.Date}

_UNKNOWN = (
    *("na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "\\n", "-", "--", "–", "—", "?", "."),
    *("unknown", "not known", "missing", "not recorded"),
)
_YES = ("yes", "y", "true", "t", "1", "ja", "oui", "si", "sim", "wahr", "vrai")
_NO = ("no", "n", "false", "f", "0", "nein", "non", "nee", "nao", "falsch", "faux")
_SHEET_ERRORS = ["#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", UNCACHED_FORMULA]
LIMIT_PATTERN = r"^([<>]=?|[≤≥]) ?([\d.,])"
_BAND = r"^([<>≤≥]=? ?\d+|\d+ ?[-–] ?\d+|\d+ ?\+)$"


@dataclass(frozen=True)
class ParsedColumn:
    values: pl.Series
    problems: pl.DataFrame | None
    """The `at` (row index), `value` and `problem` of each unusable cell, if there is one."""


def cast_to_text(cells: pl.Series) -> pl.Series:
    """Return `cells` as text; whole numbers have no `.0`, so that ids read as typed."""
    if cells.dtype == pl.String:
        return cells
    if cells.dtype.is_float():
        return cells.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if cells.dtype.is_nested() or cells.dtype in (pl.Object, pl.Binary, pl.Duration):
        return pl.Series([None if c is None else str(c) for c in cells.to_list()], dtype=pl.String)
    return strip_whitespace(cells.cast(pl.String))


def normalize_text(cells: pl.Series, column: Column, mapped: ColumnMapping) -> pl.Series:
    """Return `cells` as text with `mapped.values` applied and missing-value codes as null."""
    text = cast_to_text(cells)
    if (text.str.len_bytes() != text.str.len_chars()).any():  # é and 1 can be typed in two ways
        text = text.str.normalize("NFC" if column.kind in ("text", "label") else "NFKC")
        text = text.str.replace_all("[\u00a0\u202f]", " ")
    if column.kind in ("text", "label") and text.str.starts_with("'").any():
        text = text.str.replace(r"^'([-=+@])", "$1")  # the formula guard that `writer` adds
    if mapped.values:
        replacements = {old.strip().lower(): str(new) for old, new in mapped.values.items()}
        text = strip_whitespace(text.str.to_lowercase().replace_strict(replacements, default=text))
    if column.accepts_limits:
        text = text.str.replace(LIMIT_PATTERN, "$2")
    if column.normalize:
        spellings = {cell: column.normalize(cell) for cell in text.drop_nulls().unique()}
        text = text.replace(spellings) if spellings else text
    if column.kind == "flag" and (text == "+").any():  # beside a plus, a dash is not "unknown"
        text = text.replace({"+": "yes"} | dict.fromkeys("-–−", "no"))
    codes = [f"{code}.0" for code in column.unknown]  # as -1 comes back from a float column
    return _set_null(text, text.str.to_lowercase().is_in([*_UNKNOWN, *column.unknown, *codes]))


def _set_null(values: pl.Series, mask: pl.Series) -> pl.Series:
    return pl.select(pl.when(~mask.fill_null(False)).then(values)).to_series()


def parse_column(
    cells: pl.Series, column: Column, mapped: ColumnMapping, style: NumberFormat
) -> ParsedColumn:
    """Return the values of `cells` as `column.kind`, and the problem of each invalid cell."""
    is_number = column.kind in ("number", "count")
    reasons: Mapping[str, str] = {}
    if is_number and cells.dtype.is_numeric() and not mapped.values:
        text = cells.cast(pl.Float64).fill_nan(None)
        values = text * style.factor
    else:
        is_numeric = is_number and not (mapped.values or column.unknown) and _is_all_numeric(cells)
        text = cells if is_numeric else normalize_text(cells, column, mapped)
        values, reasons = (
            parse_numbers(text, column, style)
            if is_number
            else _parse_non_numeric(text, column, mapped)
        )
    if not is_number and column.kind != "date" and (failed := text.is_in(_SHEET_ERRORS)).any():
        values = _set_null(values, failed)
        reasons = {**reasons, **dict.fromkeys(_SHEET_ERRORS, FAILED_FORMULA)}
    checks: list[tuple[pl.Series, str | Mapping[str, str]]] = []
    if values.null_count() > text.null_count():
        checks.append((values.is_null() & text.is_not_null(), reasons))
    if not column.allow_blank and text.null_count():
        checks.append((text.is_null(), "is blank, and a value is needed. Fill it in."))
    if is_number:
        checks += _build_number_checks(values, column, style)
    problem_frames = [
        _build_problem_frame(text, failed, reason) for failed, reason in checks if failed.any()
    ]
    return ParsedColumn(
        values, pl.concat(problem_frames).unique("at", keep="first") if problem_frames else None
    )


def _is_all_numeric(cells: pl.Series) -> bool:
    """Return whether all `cells` are finite numbers, so the missing-value scan can be skipped."""
    return cells.dtype == pl.String and (
        cells.cast(pl.Float64, strict=False).is_finite().sum() == cells.count()
    )


def _build_problem_frame(
    text: pl.Series, failed: pl.Series, reason: str | Mapping[str, str]
) -> pl.DataFrame:
    """Return the `failed` cells; `reason` is one message, or one for each spelling."""
    indices = failed.arg_true()
    problem = pl.lit(reason) if isinstance(reason, str) else pl.col("value").replace(dict(reason))
    return pl.DataFrame({"at": indices, "value": cast_to_text(text.gather(indices))}).with_columns(
        problem=problem
    )


def _build_number_checks(
    values: pl.Series, column: Column, style: NumberFormat
) -> list[tuple[pl.Series, str]]:
    checks = [(values.is_infinite(), "is not a finite number. Retype it, or leave the cell blank.")]
    if column.kind == "count":
        checks.append((values != values.round(), "is not a whole number. Retype it."))
    low, high = column.low, column.high
    unit = f" {column.unit}" if column.unit else ""
    converted = "" if style.factor == 1 else " once converted"
    remedy = "Check the decimal point and the unit." if unit else "Check it."
    if low is not None and high is not None:
        outside = f"is outside {low:g}-{high:g}{unit}{converted}. {remedy}"
        checks.append((~values.is_between(low, high), outside))
    elif low is not None:
        checks.append((values < low, f"is below {low:g}{unit}. {remedy}"))
    elif high is not None:
        checks.append((values > high, f"is above {high:g}{unit}. {remedy}"))
    if column.strays:
        checks += column.strays(values)
    return checks


def _parse_non_numeric(
    text: pl.Series, column: Column, mapped: ColumnMapping
) -> tuple[pl.Series, Mapping[str, str]]:
    if column.refusal:
        rejected = {c: reason for c in text.drop_nulls().unique() if (reason := column.refusal(c))}
        if rejected:
            return _set_null(text, text.is_in(list(rejected))), rejected
    if column.kind == "text":
        return text, {}
    if column.kind == "label":
        frame = text.to_frame("text").with_columns(key=text.str.to_lowercase())
        if frame["key"].equals(text) or text.str.to_uppercase().equals(text):
            return text, {}
        return frame.select(pl.col("text").first().over("key")).to_series(), {}
    if column.kind == "category" and not column.levels:
        return text.str.to_lowercase().str.replace(r"^(-?\d+)\.0+$", "$1"), {}
    spellings = text.drop_nulls().unique().to_list()
    values: Mapping[str, object]
    if column.kind == "date":
        values, reasons = parse_dates(spellings, mapped.dates)
    else:
        levels = _build_level_lookup(column)
        if column.kind == "flag":
            levels = {**_find_negated_pair(spellings), **levels}
        values = {
            cell: levels[key] for cell in spellings if (key := _normalize_level(cell)) in levels
        }
        allowed = "yes or no (1 or 0)" if column.kind == "flag" else ", ".join(column.levels)
        reason = f"is not {'' if column.kind == 'flag' else 'one of '}{allowed}. Retype it, or say "
        reason += "what it means under values in the column map."
        reasons = {cell: reason for cell in spellings if cell not in values}
    dtype = DTYPES.get(column.kind, pl.String)
    if not values:
        return pl.Series(dtype=dtype).extend_constant(None, len(text)), reasons
    return text.replace_strict(values, default=None, return_dtype=dtype), reasons


def _build_level_lookup(column: Column) -> Mapping[str, object]:
    if column.kind == "flag":
        yes, no = _YES + column.levels.get("yes", ()), _NO + column.levels.get("no", ())
        return {_normalize_level(word): word in yes for word in yes + no}
    return {
        _normalize_level(word): level
        for level, others in column.levels.items()
        for word in (level, *others)
    }


def _find_negated_pair(spellings: list[str]) -> dict[str, bool]:
    """Return the flag values of two `spellings` such as `pregnant` and `not pregnant`."""
    keys = sorted({_normalize_level(cell) for cell in spellings}, key=len)
    if len(keys) == 2 and keys[1] in (word + keys[0] for word in ("no", "not", "non")):
        return {keys[0]: True, keys[1]: False}
    return {}


def _normalize_level(cell: str) -> str:
    """Return `cell` without case, and without punctuation between words (`-1` is not `1`)."""
    if re.fullmatch(r"[^\W\d][\w -]*\w\.?", cell):
        return name_key(cell)
    return re.sub(r"(?<=\d)[.,]0+$", "", cell.casefold())


def infer_column_kind(cells: pl.Series, name: str, mapped: ColumnMapping) -> Column:
    """Return a column of the kind that most `cells` have, so that outliers are reported."""
    all_numbers = cells.dtype.is_numeric() or (
        cast_to_text(cells).cast(pl.Float64, strict=False).count() == cells.count()
    )
    if all_numbers and not mapped.values:
        return Column(name, "number")
    counts = normalize_text(cells, Column(name), mapped).drop_nulls().alias("text").value_counts()
    text, frequencies = counts["text"], counts["count"]
    if text.is_empty():
        return Column(name, "number")

    def is_majority(mask: pl.Series) -> bool:
        return 2 * frequencies.filter(mask).sum() > frequencies.sum()

    numeric = text.str.contains(r"^[-+\u2212']?[\d.,'’ \u00a0\u202f]*\d([eE][-+]?\d+)? ?%?$")
    if len(text) <= 30:
        words = _build_level_lookup(Column(name, "flag"))
        keys = {_normalize_level(cell) for cell in text}
        # F and T alone could be anything, and 0 and 1 alone are as well read as numbers.
        if keys <= set(words) and not numeric.all() and not keys <= {"f"}:
            return Column(name, "flag")
        if not numeric.all() and (numeric | text.str.contains(_BAND)).all():
            return Column(name, "category")
    sample = text.sort().gather_every(len(text) // 200 + 1)
    if 10 * sum(map(looks_like_date, sample)) >= 9 * len(sample):
        return Column(name, "date")
    if numeric.any() and is_majority(numeric | text.str.contains(DATE_LIKE)):
        return Column(name, "number")
    return Column(name, "category")
