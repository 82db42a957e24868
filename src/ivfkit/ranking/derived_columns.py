"""Columns that follow from an embryo's entered and proposed values, with their bounds."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import polars as pl

from ivfkit.domain.columns import EVENTS
from ivfkit.domain.columns.embryo import CLEAVAGE_FLAGS
from ivfkit.domain.events import DIRECT_CLEAVAGE_HOURS, INTERVALS
from ivfkit.domain.genetics import SEGMENTAL_PATTERN
from ivfkit.domain.grade import FULL_BLASTOCYST
from ivfkit.domain.grade_notation import CLEAVAGE, MORULA
from ivfkit.ranking.inputs.proposals import get_low_column, get_range_columns
from ivfkit.stats.arrays import Flags

DERIVED_COLUMNS = (
    *("stage", "graded_by", "development", "quality", "scale", "cells_off", "cleavage_grade"),
    *("score_level", "days_differ", "mosaic_percent", "is_segmental", *INTERVALS),
)
DAY_2_HOURS, DAY_3_HOURS = 44.0, 68.0
_LIMIT_OFFSET = 1e-3  # orders <50% before 50% before >50%, and vanishes in display
_CELLS_BY_EVENT = {f"t{count}": count for count in range(2, 10)}
_BOUNDED_COLUMNS = (
    *(*EVENTS, *CLEAVAGE_FLAGS, "pn", "development", "expansion", "icm", "te"),
    *("fragmentation", "cells"),
)


def get_bounds(frame: pl.DataFrame, name: str) -> tuple[pl.Series, pl.Series]:
    """Return the lower and upper bounds of the column `name`; an entered value is both."""
    values, (_, low, high) = frame[name], get_range_columns(name)
    if low not in frame or not frame[low].count():
        return values, values
    return frame[low].fill_null(values), frame[high].fill_null(values)


def is_proposed(frame: pl.DataFrame, name: str) -> Flags:
    """Return whether a model, rather than a person, gave each value of the column `name`."""
    if (low := get_low_column(name)) in frame and frame[low].count():
        return np.asarray(frame[low].is_not_null().to_numpy())
    return np.zeros(frame.height, bool)


def add_derived_columns(frame: pl.DataFrame) -> pl.DataFrame:
    """Return `frame` with `DERIVED_COLUMNS` and their bounds, and its flags as 0 and 1.

    `scale`, `score_level` and `days_differ` depend on the cohort, and are null here.
    """
    null = pl.lit(None, pl.Float64)
    bounds = (bound for name in _BOUNDED_COLUMNS for bound in get_range_columns(name)[1:])
    absent = [
        name for name in (*bounds, "scale", "score_level", "days_differ") if name not in frame
    ]
    entered = pl.when(pl.col("grade").is_not_null()).then(pl.lit("person"))
    number = pl.element().str.strip_chars("<> %").str.replace(",", ".").cast(pl.Float64)
    sign = pl.element().str.starts_with(">").cast(int) - pl.element().str.starts_with("<").cast(int)
    percent = (
        pl.col("karyotype")
        .str.extract_all(r"[<>]? ?[0-9]+(?:\.[0-9]+|,[0-9])? ?%")
        .list.eval(number + sign * _LIMIT_OFFSET)
    )
    frame = frame.with_columns(
        pl.col(pl.Boolean).cast(pl.Float64),
        *map(null.alias, absent),
        cells=pl.coalesce(pl.col("cells").cast(pl.Float64), "cells_in_grade"),
        graded_by=pl.coalesce("graded_by", entered) if "graded_by" in frame else entered,
        skipped=pl.col("skipped") if "skipped" in frame else pl.lit(None, pl.String),
        mosaic_percent=pl.when(pl.col("pgt") == "mosaic").then(percent.list.max()),
        is_segmental=pl.col("karyotype").str.contains(SEGMENTAL_PATTERN).cast(pl.Float64),
    )
    intervals: list[pl.Expr] = []
    for name, (first, last) in INTERVALS.items():
        if not (frame[first.column].count() and frame[last.column].count()):
            intervals += map(null.alias, get_range_columns(name))
            continue
        start, start_low, start_high = _get_range(first.column)
        end, end_low, end_high = _get_range(last.column)
        # Rounding keeps 38.76 - 38.0 on the correct side of a threshold of 0.76.
        gaps = (end - start, end_low - start_high, end_high - start_low)
        hours = [gap.round(6).clip(0) for gap in gaps]
        intervals += _define_range(name, hours, _any_proposed(first.column, last.column))
    frame = frame.with_columns(intervals)
    direct, high, low = ((hours < DIRECT_CLEAVAGE_HOURS).cast(float) for hours in _get_range("cc2"))
    # Letters are not graded before the blastocyst is full, whatever the cell says.
    has_letters = (_get_range("development")[2] >= FULL_BLASTOCYST).fill_null(True)
    quality = [
        pl.when(has_letters).then((icm > 1).cast(pl.Float64) + (te > 1))
        for icm, te in zip(_get_range("icm"), _get_range("te"), strict=True)
    ]
    days = [(hours / 24).ceil().clip(5) for hours in _get_range("tB")]  # day 5 ends at 120 h
    frame = frame.with_columns(
        *_fill_range("direct", [direct, low, high], _any_proposed("cc2")),
        *_define_range("quality", quality, _any_proposed("icm", "te")),
    )
    return _add_cell_columns(frame).with_columns(_fill_range("day", days, _any_proposed("tB")))


@cache
def _get_range(name: str) -> tuple[pl.Expr, pl.Expr, pl.Expr]:
    _, low, high = get_range_columns(name)
    return pl.col(name), pl.coalesce(low, name), pl.coalesce(high, name)


def _any_proposed(*names: str) -> pl.Expr:
    return pl.any_horizontal(pl.col(get_low_column(name)).is_not_null() for name in names)


def _define_range(name: str, values: Sequence[pl.Expr], proposed: pl.Expr) -> list[pl.Expr]:
    """Return the column `name` from `values` (value, low, high), with bounds where `proposed`."""
    value, *bounds = values
    bounds = [pl.when(proposed & value.is_not_null()).then(bound) for bound in bounds]
    return list(map(pl.Expr.alias, (value, *bounds), get_range_columns(name), strict=True))


def _fill_range(name: str, values: Sequence[pl.Expr], proposed: pl.Expr) -> list[pl.Expr]:
    """Return `_define_range` for the null cells of `name`, keeping its other values."""
    filled = [pl.coalesce(name, values[0]), *values[1:]]
    return _define_range(name, filled, proposed & pl.col(name).is_null())


def _add_cell_columns(frame: pl.DataFrame) -> pl.DataFrame:
    """Add `cells_off` and `stage`, and fill `cells` from the timings.

    An embryo without a day is on its cohort's latest cleavage day. If no embryo has a day, that
    is day 3 when any of them has more than five cells.
    """
    is_advanced = pl.coalesce(pl.col("cells") > 5, pl.col("t6") <= DAY_3_HOURS, False)
    is_late = pl.col("day") > 2
    frame = frame.with_columns(
        _is_day_3=pl.coalesce(
            is_late, is_late.max().over("patient"), is_advanced.any().over("patient")
        ),
        _has_count=pl.col("cells").is_not_null(),
    )
    if any(frame[event].count() for event in _CELLS_BY_EVENT):
        hour = pl.when("_is_day_3").then(DAY_3_HOURS).otherwise(DAY_2_HOURS)
        counts = [
            pl.max_horizontal(
                pl.when(_get_range(event)[index] <= hour).then(count)
                for event, count in _CELLS_BY_EVENT.items()
            )
            for index in (0, 2, 1)
        ]
        counts = [count.cast(pl.Float64).fill_null(counts[0]) for count in counts]
        frame = frame.with_columns(_fill_range("cells", counts, _any_proposed(*_CELLS_BY_EVENT)))
    expected = pl.when("_is_day_3").then(8.0).otherwise(4.0)

    def compute_deviation(count: pl.Expr) -> pl.Expr:
        """One cell too few is worse than one too many."""
        return (count - expected).abs() + 0.5 * (count < expected)

    count, low, high = _get_range("cells")
    deviations = [
        compute_deviation(count),
        compute_deviation(expected.clip(low, high)),
        pl.max_horizontal(compute_deviation(low), compute_deviation(high)),
    ]
    # In a cohort of blastocysts, a cell count is an earlier observation and not the current stage.
    has_later_stage = (pl.col("development") >= MORULA).any().over("patient")
    is_current = pl.coalesce(pl.col("day") < 5, ~has_later_stage)
    development = pl.coalesce("development", pl.when(is_current, "_has_count").then(CLEAVAGE))
    stages = {CLEAVAGE: "cleavage", MORULA: "morula", MORULA + 1: "blastocyst"}
    return frame.with_columns(
        *_define_range("cells_off", deviations, _any_proposed("cells")),
        development=development,
        stage=development.sign().cast(pl.Int8).replace_strict(stages, default=None),
    ).drop("_is_day_3", "_has_count")
