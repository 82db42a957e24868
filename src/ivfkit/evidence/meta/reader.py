"""Reading a table with one row per study into `Study` records."""

import copy
import operator
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from ivfkit.domain.columns import Column, name_key
from ivfkit.domain.columns import studies as study_columns
from ivfkit.domain.errors import InputError
from ivfkit.domain.study import ExcludedStudy, Probast, Study, get_worst_judgement
from ivfkit.io.tables.options import TableOptions
from ivfkit.io.tables.reader import (
    BadCell,
    BadCellsError,
    SourceTable,
    TableSource,
)
from ivfkit.io.unread_columns import check_unread_columns, describe_unread_columns

MAX_STUDIES = 2_000

StudyRow = dict[str, Any]

_TOTAL_LABEL = re.compile(r"(grand|sub)?totals?|sum|summe|gesamt|overall|pooled|all(studies)?")
_RULE_PATTERN = re.compile(r"\s*(.+?)\s*(!=|<=|>=|==|=|<|>)\s*(.+?)\s*", re.DOTALL)
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


@dataclass(frozen=True)
class StudyTable:
    included: tuple[Study, ...]
    excluded: tuple[ExcludedStudy, ...]
    notes: tuple[str, ...]


@dataclass(frozen=True)
class _ExclusionRule:
    text: str
    column: Column
    applies: Callable[[Any], bool]
    must_apply: bool


def read_studies(
    source: TableSource,
    *,
    group: str | None = None,
    exclude: Sequence[str] = (),
    options: TableOptions,
) -> StudyTable:
    """Return the studies of `source`, apart from those matching a rule in `exclude`.

    Rules have the forms `type=abstract`, `overall!=low` and `year<2015`.
    """
    table = options.open_table(source, study_columns.ANY)
    if len(table.rows) > MAX_STUDIES:
        raise InputError(
            f"{table.name} has {len(table.rows):,} rows, and at most {MAX_STUDIES:,} studies can "
            "be pooled. A row is a study's summary; for a row per patient, use ivfkit validate."
        )
    results = _find_result_columns(table)
    judgements = [column for column in results if column.levels]
    table = _expand_probast_symbols(table, judgements)
    name = _find_name_column(
        table, {table.find(column) for column in (*results, study_columns.GROUP)}
    )
    group_judgement = _find_judgement_column(table, group, judgements) if group else None
    rules = [_parse_rule(table, text, judgements) for text in exclude]
    requested = [
        name,
        *results,
        group_judgement or study_columns.GROUP.optional().at(group),
        *(r.column for r in rules),
    ]
    data = table.read({c.name: c for c in requested}.values(), skip_bad_rows=options.skip_bad_rows)

    rows = data.frame.to_dicts()
    for row in rows:
        _complete_judgements(row)
    _require_rule_matches(table, rules, rows)
    included, errors = [], []
    excluded = [
        ExcludedStudy(f"Row {cell.row}", str(cell)) for cell in _deduplicate_by_row(data.bad_cells)
    ]
    spellings: dict[str, str | None] = {}
    counts_only = all(column in study_columns.COUNTS for column in results)
    for row_number, row in zip(data.rows, rows, strict=True):
        label = row["study"] or f"Row {row_number}"
        row_errors = [
            BadCell(
                row_number,
                data.headers[key],
                None if row[key] is None else f"{row[key]:g}",
                message,
            )
            for key, message in _find_contradictions(row, counts_only)
        ]
        if _is_total(row, rows):
            row_errors = [
                BadCell(row_number, None, None, "sums up other rows and is no study. Delete it.")
            ]
        if rule := next((rule for rule in rules if rule.applies(row[rule.column.name])), None):
            excluded.append(ExcludedStudy(label, rule.text))
        elif row_errors:
            errors += row_errors
            excluded.append(ExcludedStudy(label, str(row_errors[0])))
        else:
            group_name = row[group_judgement.name if group_judgement else "group"]
            included.append(
                _build_study(
                    label, spellings.setdefault(_normalize_value(group_name), group_name), row
                )
            )
    if errors and not (options.skip_bad_rows and included):
        raise BadCellsError(table.name, errors, can_skip=bool(included))
    if not included:
        raise InputError(f"{table.name}: every study is excluded, so nothing is left to pool.")
    unread = check_unread_columns(table, data.headers.values(), checked_risks=())
    notes = (*data.notes, *describe_unread_columns(table.name, unread))
    return StudyTable(tuple(included), tuple(excluded), notes)


def _find_result_columns(table: SourceTable) -> list[Column]:
    """Return all columns of each result type present in `table`, so a missing one is reported."""
    columns: list[Column] = []
    has_counts = any(map(table.find, study_columns.COUNTS))
    if has_counts:
        columns += study_columns.COUNTS
    if table.find(study_columns.EXPECTED):
        columns += [study_columns.OBSERVED, study_columns.EXPECTED, study_columns.N.optional()]
    if table.find(study_columns.C):
        # Beside 2 by 2 counts, a bare "SE" or "lower" may be the sensitivity's.
        short_names = (
            [(), (), ()]
            if has_counts
            else [
                ("se", "standard error"),
                study_columns.LOWER_LIMIT_NAMES,
                study_columns.UPPER_LIMIT_NAMES,
            ]
        )
        columns += [study_columns.C] + [
            (column if table.find(column) else replace(column, synonyms=names)).optional()
            for column, names in zip(study_columns.C_PRECISION, short_names, strict=True)
        ]
        columns += (
            []
            if study_columns.EXPECTED in columns
            else [study_columns.OBSERVED.optional(), study_columns.N.optional()]
        )
    # Any table of studies may have "Participants" and "Outcome".
    if sum(table.find(column) is not None for column in study_columns.DOMAINS) >= 3:
        columns += [column.filled() for column in study_columns.DOMAINS]
        columns += [
            column.optional() for column in (study_columns.OVERALL, *study_columns.APPLICABILITY)
        ]
    if not columns:
        raise InputError(
            f"{table.name} has nothing to pool. It needs the columns TP, FP, FN and TN; or N, O "
            "and E; or cstat; or PROBAST's Participants, Predictors, Outcome and Analysis. Its "
            f"header has: {', '.join(table.headers[:60])}. "
            "Name yours with {parameter} NAME=HEADER.",
            parameter="columns",
        )
    return columns


def _find_name_column(table: SourceTable, used_headers: set[str | None]) -> Column:
    """Return the study name column: a known header, else the first, outside `used_headers`."""
    matches = (table.find(Column(name, "text")) for name in study_columns.STUDY_NAMES)
    unused_headers = (
        header for header in (*matches, table.headers[0]) if header and header not in used_headers
    )
    return Column("study", "text").optional().at(next(unused_headers, None))


def _normalize_value(value: str | None) -> str:
    """Return `value` with case, width and spacing normalized; `<35` and `>35` stay distinct."""
    return " ".join(unicodedata.normalize("NFKC", value or "").casefold().split()).rstrip(".")


def _deduplicate_by_row(cells: Sequence[BadCell]) -> list[BadCell]:
    return list({cell.row: cell for cell in cells}.values())


def _expand_probast_symbols(table: SourceTable, judgements: list[Column]) -> SourceTable:
    """Return `table` with `?` as unclear, and a dash as high where it is PROBAST notation."""
    headers = [header for column in judgements if (header := table.find(column))]
    cells = table.cells.with_columns(pl.col(header).cast(pl.String) for header in headers)
    symbols = {"?": "unclear"}
    if not any(cells[header].str.contains("[A-Za-z]").any() for header in headers) or any(
        (cells[header] == "+").any() for header in headers
    ):
        symbols |= dict.fromkeys("-–—", "high")
    normalized = copy.copy(table)
    normalized.cells = cells.with_columns(cells[header].replace(symbols) for header in headers)
    return normalized


def _find_judgement_column(
    table: SourceTable, name: str, judgements: list[Column]
) -> Column | None:
    """Return the PROBAST column called `name`, which may be an overall one that is derived."""
    names = ((c, (c.name, table.find(c) or c.name)) for c in judgements)
    return next((c for c, both in names if name_key(name) in map(name_key, both)), None)


def _parse_rule(table: SourceTable, text: str, judgements: list[Column]) -> _ExclusionRule:
    if not (parts := _RULE_PATTERN.fullmatch(text)):
        raise InputError(
            f'{{parameter}} "{text}" must look like type=abstract or year<2015.',
            parameter="exclude",
        )
    name, symbol, value = parts.groups()
    if symbol in _COMPARISONS:
        if not re.fullmatch(r"-?\d*\.?\d+", value):
            raise InputError(
                f'{{parameter}} "{text}": {symbol} needs a number such as 100 or 0.5.',
                parameter="exclude",
            )
        column = Column(f"rule {text}").at(name)
        return _ExclusionRule(
            text, column, lambda x: x is not None and _COMPARISONS[symbol](x, float(value)), False
        )
    column = _find_judgement_column(table, name, judgements) or Column(f"rule {text}", "text").at(
        name
    )
    return _ExclusionRule(
        text,
        column,
        lambda x: (_normalize_value(x) == _normalize_value(value)) != (symbol == "!="),
        True,
    )


def _require_rule_matches(
    table: SourceTable, rules: list[_ExclusionRule], rows: list[StudyRow]
) -> None:
    """Raise `InputError` if an equality rule matches no row, as its value is probably misspelt."""
    for rule in rules:
        values = [row[rule.column.name] for row in rows]
        if rule.must_apply and not any(map(rule.applies, values)):
            present_values = ", ".join(list(dict.fromkeys(filter(None, values)))[:30])
            raise InputError(
                f'{table.name}: {{parameter}} "{rule.text}" fits no study. '
                f"The column has: {present_values}.",
                parameter="exclude",
            )


def _complete_judgements(row: StudyRow) -> None:
    for overall, *domains in (
        (study_columns.OVERALL, *study_columns.DOMAINS),
        study_columns.APPLICABILITY[::-1],
    ):
        judged = [row.get(column.name) for column in domains]
        if all(judged) and row[overall.name] is None:
            row[overall.name] = get_worst_judgement(*filter(None, judged))


def _is_total(row: StudyRow, rows: list[StudyRow]) -> bool:
    """Return whether `row` holds the totals of `rows`, which would count every subject twice."""
    if row["study"]:
        return len(rows) > 2 and bool(_TOTAL_LABEL.fullmatch(name_key(row["study"])))
    keys = [key for key in ("TP", "FP", "FN", "TN", "N", "O") if row.get(key)]
    if not keys or len(rows) < 3 or row is not rows[-1] or not rows[0]["study"]:
        return False
    return all(2 * row[key] == sum(other[key] or 0 for other in rows) for key in keys)


def _find_contradictions(row: StudyRow, counts_only: bool) -> Iterator[tuple[str, str]]:
    """Yield (column, message) for each cell that is inconsistent with the rest of `row`."""
    cells = {column.name: row[column.name] for column in study_columns.COUNTS if column.name in row}
    if counts_only or any(count is not None for count in cells.values()):
        blank = "is blank, and a 2×2 table needs all four counts. Fill it in."
        yield from ((key, blank) for key, count in cells.items() if count is None)
    if cells and all(count == 0 for count in cells.values()):
        yield "TP", "and the other three counts are 0, so the study is empty. Check them."
    for key in ("O", "E"):
        if (row.get(key) or 0) > (row.get("N") or float("inf")):
            yield key, f"is more than the study's {row['N']:g} subjects. Check both."
    if row.get("E") == 0 and row["O"]:
        yield "E", "is an expected count of 0 beside observed events. Give it more decimals."
    if 0 < (row.get("E") or 0) <= 1 and (row["O"] or 0) >= 10:
        yield "E", f"looks like a share, beside {row['O']:g} observed events. Multiply it by N."
    if (c := row.get("cstat")) is not None:
        if (row["cstat_lo"] or 0) > c:
            yield "cstat_lo", f"is above the c-statistic of {c:g}. Check both."
        if row["cstat_hi"] is not None and row["cstat_hi"] < c:
            yield "cstat_hi", f"is below the c-statistic of {c:g}. Check both."


def _build_study(name: str, group: str | None, row: StudyRow) -> Study:
    counts = probast = None
    if row.get("TP") is not None:
        counts = int(row["TP"]), int(row["FP"]), int(row["FN"]), int(row["TN"])
    if "analysis" in row:
        judged = (*study_columns.DOMAINS, study_columns.OVERALL, *study_columns.APPLICABILITY)
        probast = Probast(**{column.name: row[column.name] for column in judged})
    return Study(
        name,
        group,
        counts,
        n=row.get("N"),
        observed=row.get("O"),
        expected=row.get("E"),
        c=row.get("cstat"),
        c_se=row.get("cstat_se"),
        c_low=row.get("cstat_lo"),
        c_high=row.get("cstat_hi"),
        probast=probast,
    )
