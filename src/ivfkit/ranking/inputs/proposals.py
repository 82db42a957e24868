"""Reading of the tables that `grade` and `annotate` write, whose values remain proposals.

A proposed value has its bounds in the columns `get_low_column(name)` and `get_high_column(name)`.
Where those are null or absent, a person entered the value.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path, PureWindowsPath
from typing import Any

import msgspec
import polars as pl

from ivfkit.domain.columns import EVENTS, Column
from ivfkit.domain.columns.embryo import EMBRYO_COLUMNS, STATUSES
from ivfkit.domain.errors import InputError
from ivfkit.domain.events import DIRECT_CLEAVAGE_HOURS
from ivfkit.domain.grade import EXPANSIONS, FULL_BLASTOCYST, LETTERS, Gardner, parse_grade
from ivfkit.domain.grade_notation import GradeComponents
from ivfkit.io.tables.reader import BadCell

FRAGMENTATION_MARGIN = 5.0  # percentage points either side of a measured fragmentation
FINDINGS = {
    "reverse": "reverse cleavage",
    "uneven": "uneven cells",
    "multinucleated": "multinucleation",
}
PART_LEVELS = {"expansion": ("0", *EXPANSIONS), "icm": LETTERS, "te": LETTERS}
"""The labels of each part of Gardner's grade; a label's index is its value in the frame."""
SCORE_COLUMNS = ("image_score", "image_score_margin", *(f"mean_{part}" for part in PART_LEVELS))
"""A grader's score, its margin, and each part's mean under the grader's probabilities."""

_STATUS, _ARRESTED = "\0status", "\0arrested"
_PROBABILITY_COLUMNS = {
    part: [f"p_{part}_{label}" for label in labels] for part, labels in PART_LEVELS.items()
}


def get_low_column(name: str) -> str:
    """Return the name of the column that holds the lower bound of a proposed `name`."""
    return f"{name}\0low"


def get_high_column(name: str) -> str:
    """Return the name of the column that holds the upper bound of a proposed `name`."""
    return f"{name}\0high"


def get_range_columns(name: str) -> tuple[str, str, str]:
    """Return `name` and the names of its lower and upper bounds."""
    return name, get_low_column(name), get_high_column(name)


def compute_grade_bounds(grade: Gardner) -> dict[str, float]:
    """Return each part of `grade` and its bounds by column name, valued as `GradeComponents`."""
    bounds: dict[str, float] = {}
    for name, labels in PART_LEVELS.items():
        if part := getattr(grade, name):
            values = map(labels.index, (part.likeliest, part.worst, part.best))
            bounds |= zip(get_range_columns(name), values, strict=True)
    pairs = zip(get_range_columns("development"), get_range_columns("expansion"), strict=True)
    return bounds | {name: min(bounds[source], FULL_BLASTOCYST) for name, source in pairs}


@lru_cache(maxsize=4096)
def parse_grade_bounds(text: str) -> dict[str, float]:
    """Return `compute_grade_bounds` of the grade `text`; empty if it is not a Gardner grade."""
    with suppress(InputError):
        if isinstance(grade := parse_grade(text), Gardner):
            return compute_grade_bounds(grade)
    return {}


def get_proposal_columns() -> list[Column]:
    """Return the columns of such a table that an entered table lacks or reads differently."""
    columns = [
        replace(EMBRYO_COLUMNS[event], name=name)
        for event in EVENTS
        for name in get_range_columns(event)[1:]
    ]
    columns += [
        Column(name, low=0, high=1) for names in _PROBABILITY_COLUMNS.values() for name in names
    ]
    columns += [
        Column("image_score", synonyms=("score",), low=0, high=1),
        Column("image_score_margin", synonyms=("score margin",), low=0),
        replace(EMBRYO_COLUMNS["fate"], unknown=STATUSES),
        Column(_STATUS, "category"),
        Column(_ARRESTED, "flag"),
    ]
    return [column.optional() for column in columns]


def read_grades_json(path: Path) -> pl.DataFrame:
    """Return the JSON output of `grade` at `path` as the table that `grade` writes."""
    try:
        rows = [
            {"patient": PureWindowsPath(result["folder"]).name}
            | {name: result[name] for name in ("embryo", "image", "status", "reason", "model")}
            | {name: result.get(name) for name in ("grade", "day", "score", "score_margin")}
            | {f"p_{label}": value for label, value in (result["probabilities"] or {}).items()}
            | {
                f"p_{part}_{label}": value
                for part, values in (result["gardner_probabilities"] or {}).items()
                for label, value in values.items()
            }
            for result in msgspec.json.decode(path.read_bytes(), type=list[dict[str, Any]])
        ]
        return pl.DataFrame(rows, infer_schema_length=None, strict=False)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError, OSError) as error:
        raise InputError(
            f"{path.name} is not the JSON that `grade` writes. Give other tables as CSV or XLSX."
        ) from error


def mark_proposals(frame: pl.DataFrame, headers: Sequence[str]) -> pl.DataFrame:
    """Return `frame` with bounds, `graded_by`, `alerts` and `SCORE_COLUMNS` for its proposals.

    A row whose status was cleared counts as entered, and so does a time outside its bounds.
    """
    is_proposed = pl.col(_STATUS).is_in(STATUSES).fill_null(False)
    # A direct cleavage that follows from the times takes its bounds from theirs.
    is_derived = pl.col("direct") == (pl.col("t3") - pl.col("t2") < DIRECT_CLEAVAGE_HOURS)
    labels = {**FINDINGS, "direct": "direct cleavage", _ARRESTED: "arrest"}
    alerts = [pl.when(is_proposed, pl.col(name)).then(pl.lit(labels[name])) for name in labels]
    is_trained = pl.col("image_score").is_not_null() | any(h.startswith("p_") for h in headers)
    has_grade = is_proposed & pl.col("grade").is_not_null()
    means = {
        f"mean_{part}": pl.when(pl.any_horizontal(pl.col(names).is_not_null())).then(
            pl.sum_horizontal(pl.col(name) * value for value, name in enumerate(names))
        )
        for part, names in _PROBABILITY_COLUMNS.items()
    }
    frame = frame.with_columns(
        alerts=pl.concat_str(alerts, separator=", ", ignore_nulls=True).replace("", None),
        direct=pl.when(~(is_proposed & is_derived).fill_null(False)).then("direct"),
        graded_by=pl.when(has_grade, is_trained)
        .then(pl.lit("trained"))
        .when(has_grade)
        .then(pl.lit("starter")),
        image_score=pl.when(has_grade, pl.col("development").is_not_null()).then("image_score"),
        **means,
    )
    bounds = {name: tuple(map(pl.col, get_range_columns(name)[1:])) for name in EVENTS}
    bounds |= {name: (pl.lit(0.0), pl.col(name).cast(float)) for name in (*FINDINGS, "direct")}
    percent = pl.col("fragmentation")
    bounds["fragmentation"] = percent - FRAGMENTATION_MARGIN, percent + FRAGMENTATION_MARGIN
    grades = {text: parse_grade_bounds(text) for text in frame["grade"].drop_nulls().unique()}

    def look_up_bound(name: str) -> pl.Expr:
        values = {text: float(parts[name]) for text, parts in grades.items() if name in parts}
        return pl.col("grade").replace_strict(values, default=None, return_dtype=pl.Float64)

    for name in ("development", *PART_LEVELS):
        bounds[name] = tuple(map(look_up_bound, get_range_columns(name)[1:]))
    return frame.with_columns(
        pl.when(is_proposed, pl.col(name).cast(float).is_between(pair[0], pair[1]))
        .then(bound)
        .alias(bound_name)
        for name, pair in bounds.items()
        for bound_name, bound in zip(get_range_columns(name)[1:], pair, strict=True)
    ).drop(_STATUS, _ARRESTED, *(name for names in _PROBABILITY_COLUMNS.values() for name in names))


def find_edited_parts(frame: pl.DataFrame, headers: Mapping[str, str]) -> Iterator[BadCell]:
    """Yield each `expansion`, `icm` or `te` cell that lies outside the bounds of its grade."""
    for row, grade, *cells in frame["row", "grade", *PART_LEVELS].drop_nulls("grade").iter_rows():
        bounds = parse_grade_bounds(grade)
        for (name, labels), cell in zip(PART_LEVELS.items(), cells, strict=True):
            # `add_grade_columns` checks the letters of a grade that has no range.
            is_checked = name != "expansion" and "/" not in grade
            if is_checked or name not in bounds or (label := (cell or "").upper()) not in labels:
                continue
            _, low, high = map(bounds.__getitem__, get_range_columns(name))
            if not low <= labels.index(label) <= high:
                problem = f"disagrees with the grade {grade}. Correct the grade too."
                yield BadCell(row, headers[name], cell, problem)


def drop_overridden_proposals(frame: pl.DataFrame) -> pl.DataFrame:
    """Return `frame` with each proposal null where another row of its embryo has an entered value.

    A still's grade also overrides that of a recording's last frame.
    """
    if "graded_by" not in frame:
        return frame
    keys = ("patient", "embryo")
    grade_columns = ("grade", "graded_by", *GradeComponents._fields, *SCORE_COLUMNS)
    groups = {"grade": ("graded_by", grade_columns)} | {
        name: (get_low_column(name), (name,))
        for name in frame.columns
        if get_low_column(name) in frame and name not in grade_columns
    }
    updates = []
    for name, (marker, members) in groups.items():
        is_entered = pl.col(marker).is_null()
        is_overridden = (pl.col(name).is_not_null() & is_entered).any().over(keys)
        if name == "grade":
            is_still = pl.col("image").is_not_null() & ~is_entered
            is_overridden |= is_still.any().over(keys) & ~is_still
        columns = (column for member in members for column in get_range_columns(member))
        updates += [pl.when(is_entered | ~is_overridden).then(c) for c in columns if c in frame]
    return frame.with_columns(updates)
