"""Conversion of an embryo table's cells to the registry's canonical values.

Every reader of embryo rows uses it, so that the command line and the importer agree.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import polars as pl

from ivfkit.domain.columns import Column, name_key
from ivfkit.domain.columns.embryo import (
    DAILY_GRADES,
    EMBRYO_COLUMNS,
    FATE_BY_KEY,
    FATE_PRECEDENCE,
    FATE_SOURCES,
    MICROPRONUCLEUS_PATTERN,
    NONVIABLE_OOCYTE_PATTERN,
    normalize_pronuclei,
)
from ivfkit.domain.columns.risks import get_fates
from ivfkit.domain.errors import InputError
from ivfkit.domain.genetics import (
    RESULT_LEVELS,
    is_rearrangement_only,
    parse_genetic_result,
    to_percentage,
)
from ivfkit.domain.grade_notation import GradeComponents, parse_grade_notation
from ivfkit.io.tables.reader import BadCell, SourceTable

LAST_CLEAVAGE_DAY = 3
RESOLVED_COLUMNS = (
    *("grade", "day", "pn", "micropronucleus", *RESULT_LEVELS, "karyotype", "fate"),
)
"""The columns that `resolve_embryo_values` writes. Reading them again changes nothing."""

_GENETIC_COLUMNS = (*RESULT_LEVELS, "karyotype")
_DAILY_COLUMNS = tuple(column.name for column in DAILY_GRADES.values())
_RESULT_EXAMPLES = {
    "pgt": "euploid, low mosaic, Aneuploid +21 or no result",
    "mosaic_level": "low, high or 40%",
    "pgt_m": "unaffected, carrier, affected or no result",
    "pgt_sr": "balanced, unbalanced or no result",
    "karyotype": "46,XX or 47,XY,+21, or give the result in a pgt column",
}


class _CellError(Exception):
    """Its arguments are the name of the column at fault and the message for `BadCell`."""


def get_embryo_columns(table: SourceTable | None = None) -> dict[str, Column]:
    """Return the optional columns to read from `table` for `resolve_embryo_values`, by name.

    A column such as `Day 5` is left out unless it has a grade or only fates; it may hold dates.
    """
    columns = {name: column.optional() for name, column in EMBRYO_COLUMNS.items()}
    for name in (*RESULT_LEVELS, "pn"):
        columns[name] = replace(columns[name], kind="text", levels={}, normalize=None)
    for day, column in DAILY_GRADES.items():
        if table and (header := table.find(column)):
            cells = table.cells[header].drop_nulls().unique().cast(pl.String)
            has_grade = any(_parse_observation(cell, day)[1] for cell in cells)
            if not (has_grade or get_fates(cells)):
                del columns[column.name]
    return columns


def resolve_embryo_values(
    frame: pl.DataFrame, headers: Mapping[str, str], own_grades: Collection[str] = ()
) -> tuple[pl.DataFrame, list[BadCell]]:
    """Return `frame` with canonical `RESOLVED_COLUMNS`, and the cells that could not be resolved.

    `frame` has `row` and any of `get_embryo_columns`; `headers` maps their names to the table's.
    Daily grades are merged into `grade` and `day`, and `FATE_SOURCES` into `fate`, with the cause
    in `fate_detail`. `own_grades` are the labels of a lab's own scale.
    """
    types = {"flag": pl.Boolean, "count": pl.Float64}
    required = (*RESOLVED_COLUMNS, *_DAILY_COLUMNS, *(column.name for column in FATE_SOURCES))
    columns = get_embryo_columns()
    frame = frame.with_columns(
        pl.lit(None, types.get(columns[name].kind, pl.String)).alias(name)
        for name in required
        if name not in frame
    )
    bad_cells: list[BadCell] = []
    apply = partial(_map_distinct_rows, headers=headers, bad_cells=bad_cells)
    frame = apply(frame, _GENETIC_COLUMNS, _resolve_genetics, dict.fromkeys(_GENETIC_COLUMNS, str))
    frame = apply(frame, ["pn"], _resolve_pronuclei, {"pn": float, "_micro": bool, "_oocyte": str})
    frame = frame.with_columns(_daily_fate=pl.lit(None, pl.String))
    if any(frame[name].count() for name in _DAILY_COLUMNS):
        resolve = partial(_resolve_daily_grades, {label.lower() for label in own_grades})
        outputs = {"grade": str, "day": float, "_daily_fate": str}
        frame = apply(frame, ("grade", "day", *_DAILY_COLUMNS), resolve, outputs)

    sources = [pl.col(name) for name in ("fate", "fate_decision", "_daily_fate")]
    did_not_survive = ~pl.col("warming_survival")
    implied = {
        "transferred": pl.col("used"),
        "non_viable": ~pl.col("viable") | did_not_survive | pl.col("_oocyte").is_not_null(),
        "discarded": pl.col("discarded"),
    }
    fates = [
        pl.when(pl.any_horizontal(implied.get(fate, False), *(s == fate for s in sources))).then(
            pl.lit(fate)
        )
        for fate in FATE_PRECEDENCE
    ]
    frame = frame.with_columns(
        fate=pl.coalesce(*fates, *sources),
        fate_detail=pl.when(did_not_survive)
        .then(pl.lit("did not survive warming"))
        .otherwise("oocyte recorded as " + pl.col("_oocyte")),
        micropronucleus=pl.coalesce("_micro", "micropronucleus"),
    )
    return frame.drop("_micro", "_oocyte", "_daily_fate", *_DAILY_COLUMNS), bad_cells


def select_current_grade(
    observations: Sequence[tuple[float, GradeComponents]],
) -> tuple[int, float]:
    """Return the index of the latest of the `(day, grade)` pairs, and the day it is ranked by.

    For a morula or blastocyst that is the first day on which it had its current development.
    """
    index = max(range(len(observations)), key=lambda index: observations[index][0])
    day, latest = observations[index]
    if latest.development is None or latest.development < 0:
        return index, day
    return index, min(day for day, grade in observations if grade.development == latest.development)


def _map_distinct_rows(
    frame: pl.DataFrame,
    inputs: Sequence[str],
    function: Callable[..., Iterable[Any]],
    outputs: Mapping[str, Any],
    *,
    headers: Mapping[str, str],
    bad_cells: list[BadCell],
) -> pl.DataFrame:
    """Return `frame` with `outputs`, calling `function` once per distinct row of `inputs`."""
    keys = [name for name in inputs if frame[name].count()] or inputs[:1]
    distinct, results = frame[list(inputs)].unique(keys), []
    for values in distinct.iter_rows():
        try:
            results.append((*function(*values), None, None))
        except _CellError as error:
            results.append((*[None] * len(outputs), *error.args))
    schema = {f"_new_{name}": dtype for name, dtype in outputs.items()}
    resolved = pl.DataFrame(results, schema | {"_column": str, "_error": str}, orient="row")
    frame = frame.join(
        distinct[list(keys)].hstack(resolved), keys, "left", nulls_equal=True, maintain_order="left"
    )
    for row in frame.drop_nulls("_error")["row", "_column", "_error", *inputs].iter_rows(
        named=True
    ):
        name = row["_column"]
        bad_cells.append(BadCell(row["row"], headers.get(name, name), row[name], row["_error"]))
    frame = frame.with_columns(pl.col(f"_new_{name}").alias(name) for name in outputs)
    return frame.drop(resolved.columns)


def _resolve_genetics(*cells: str | None) -> tuple[str | None, ...]:
    """Return `_GENETIC_COLUMNS` for one embryo. `karyotype` keeps text beyond a plain result."""
    values: dict[str, str] = {}
    details = []
    for name, cell in zip(_GENETIC_COLUMNS, cells, strict=True):
        if cell is None:
            continue
        is_karyotype = name == "karyotype"
        cell = to_percentage(cell) if name == "mosaic_level" else cell
        result = parse_genetic_result(cell, "pgt" if is_karyotype else name)
        if is_karyotype or (result and re.search(r"(?i)\d|seg|complex|chaotic|[ia]ploid", cell)):
            details.append(cell)
        if (
            is_karyotype
            and values.get("pgt") in ("mosaic", "aneuploid")
            and not (result and result.mosaic_level and values["pgt"] == "mosaic")
        ):
            continue
        if is_karyotype and values.get("pgt_sr") and is_rearrangement_only(cell):
            continue
        if result is None:
            if is_karyotype and values:
                continue
            raise _CellError(
                name,
                f"is not a known result. Write it like {_RESULT_EXAMPLES[name]}, or say what it "
                "means under values in the column map.",
            )
        for field, level in result._asdict().items():
            previous = values.get(field)
            if level is None or (name == "mosaic_level" and previous == "aneuploid"):
                continue
            if name == "mosaic_level" and cell.strip("% ") == "0":
                continue
            if previous not in (None, level) and not (
                is_karyotype and values.get("pgt_sr") == "unbalanced"
            ):
                raise _CellError(name, f"disagrees with the result {previous}. Check both.")
            values.setdefault(field, level)
    if values.get("pgt") != "mosaic":
        values.pop("mosaic_level", None)
    return *map(values.get, RESULT_LEVELS), "; ".join(dict.fromkeys(details)) or None


def _resolve_pronuclei(cell: str | None) -> tuple[float | None, bool | None, str | None]:
    """Return the count, whether there is a micropronucleus, and a non-viable oocyte's label."""
    if cell is None or NONVIABLE_OOCYTE_PATTERN.fullmatch(cell):
        return None, None, cell
    if match := MICROPRONUCLEUS_PATTERN.fullmatch(cell):
        return float(match[1]), True, None
    if match := re.fullmatch(r"(\d)(?:[.,]0+)?", normalize_pronuclei(cell)):
        return float(match[1]), None, None
    raise _CellError("pn", "is not a number of pronuclei. Write it like 2, 2PN, 2.1PN or GV.")


@lru_cache(4096)
def _parse_observation(
    cell: str, day: float | None
) -> tuple[str | None, GradeComponents | None, str | None]:
    """Return the grade text, its components and the fate in a cell such as `4AA frozen`."""
    if day is not None and day <= LAST_CLEAVAGE_DAY:
        cell = re.sub(r"(?i)^(\d\d?)(?:\.0)?(?: ?([ABD]))?$", r"\1 cells \2", cell).strip()
    splits = [(cell, ""), ("", cell)]
    splits += [(cell[: m.start()], cell[m.end() :]) for m in re.finditer(r"[ ,;(-]+", cell[:40])]
    for text, suffix in splits:
        fate = FATE_BY_KEY.get(name_key(suffix))
        if suffix and not fate:
            continue
        try:
            return text or None, parse_grade_notation(text) if text else None, fate
        except InputError:
            continue
    return cell, None, None


def _resolve_daily_grades(
    own_grades: Collection[str], grade: str | None, day: float | None, *cells: str | None
) -> tuple[str | None, float | None, str | None]:
    """Return the current grade, its day and any fate, from `grade` and the daily `cells`."""
    texts, observations, fate, invalid_day = [], [], None, None
    for cell_day, cell in zip(DAILY_GRADES, cells, strict=True):
        if cell is None:
            continue
        text, components, cell_fate = _parse_observation(cell, cell_day)
        fate = cell_fate or fate
        if text and text.lower() in own_grades:
            components = GradeComponents(text)
        if components:
            texts.append(text)
            observations.append((float(cell_day), components))
        if text:  # a later grade supersedes a cell in an unknown notation
            invalid_day = None if components else cell_day
    if invalid_day and not (grade and invalid_day <= (day or LAST_CLEAVAGE_DAY + 1)):
        problem = "is not a grade. Write it like 4AB, MOR, 8 cells or DEG."
        raise _CellError(DAILY_GRADES[invalid_day].name, problem)
    if not observations:
        return grade, day, fate
    index, grade_day = select_current_grade(observations)
    latest_day, latest = observations[index]
    if grade is None:
        return texts[index], day if day and day <= latest_day and grade_day > 4 else grade_day, fate
    entered = _parse_observation(grade, day)[1]
    if (
        entered is None
        or entered.ended
        or (day is not None and day >= latest_day and not latest.ended)
    ):
        return grade, day, fate
    if day is not None:
        if day > latest_day:
            return grade, day, fate
        return texts[index], select_current_grade([*observations, (day, entered)])[1], fate
    # An undated grade is the later one if it is further developed.
    entered_stage, latest_stage = (
        (g.development or 0, g.expansion or 0) for g in (entered, latest)
    )
    if not latest.ended and entered_stage > latest_stage:
        return grade, grade_day if entered_stage[0] == latest_stage[0] else None, fate
    return texts[index], grade_day, fate
