"""Detection of a score column's scale and of its outliers."""

from dataclasses import replace
from typing import Literal

import polars as pl

from ivfkit.domain.columns import Column
from ivfkit.domain.errors import InputError
from ivfkit.io.tables.cells import cast_to_text
from ivfkit.io.tables.column_map import find_header_unit
from ivfkit.io.tables.reader import SourceTable

ScoreScale = Literal["auto", "probability", "percent", "score"]

_PERCENT_UNITS = {"%": 0.01, "pct": 0.01}
_SENTINELS = (-9999, -999, -99, -9, -1, 99, 999, 9999)
_OUTLIER_THRESHOLD = 5  # a skewed measurement, such as a hormone, has values between 1 and this


def get_score_column(
    table: SourceTable, name: str, header: str, scale: ScoreScale
) -> tuple[Column, int]:
    """Return the column for `header` and the divisor of its values; `45%` is read as 0.45."""
    if table.infer_column(header).kind == "flag":
        return Column(name, "flag", header=header), 1
    column, cells = Column(name, header=header), table.cells[header]
    if cells.dtype == pl.String and cells.str.ends_with("%").any():
        scale = "probability" if scale == "percent" else scale
    elif scale == "auto" and find_header_unit(Column("", units=_PERCENT_UNITS), header):
        numbers = cast_to_text(cells).str.replace(",", ".").cast(pl.Float64, strict=False)
        if not (numbers > 1).any():  # a spreadsheet shows 0.45 as 45%
            raise InputError(
                f"{header} is named as a percentage, but no value is above 1. Set "
                "{parameter} to probability or percent.",
                parameter="scale",
            )
        scale = (
            "percent"
            if numbers.filter(~_find_sentinels(numbers)).is_between(0, 100).all()
            else scale
        )
    if scale == "percent":
        return replace(column, low=0, high=100), 100
    if scale == "probability":
        return replace(column, low=0, high=1), 1
    return (replace(column, strays=find_outliers) if scale == "auto" else column), 1


def find_outliers(scores: pl.Series) -> list[tuple[pl.Series, str]]:
    """Return (mask, message) pairs for sentinels such as -1 or 999, and for 45 among fractions."""
    override = "If it is correct, set the scale to score."
    is_sentinel = _find_sentinels(scores)
    checks = [(is_sentinel, f'looks like a code for "not known". Leave the cell blank. {override}')]
    other_scores = scores.filter(~is_sentinel)
    is_in_unit_interval = other_scores.is_between(0, 1)
    is_outlier = (scores > _OUTLIER_THRESHOLD) & ~is_sentinel
    are_outliers_rare = (
        50 * is_outlier.sum() <= is_in_unit_interval.sum()
        and (is_in_unit_interval | (other_scores > _OUTLIER_THRESHOLD)).all()
    )
    if are_outliers_rare and (other_scores.is_between(0, 1, closed="none")).any():
        checks.append(
            (is_outlier, f"is far above the other scores, which lie in 0-1. Retype it. {override}")
        )
    return checks


def _find_sentinels(scores: pl.Series) -> pl.Series:
    """Return a mask of the common missing-value codes that lie far outside the other `scores`."""
    other_scores = (
        scores.filter(~scores.is_in([float(code) for code in _SENTINELS])).drop_nulls().to_numpy()
    )
    sentinels = []
    if (
        len(other_scores) >= 10
        and (
            (other_scores > (low := other_scores.min()))
            & (other_scores < (high := other_scores.max()))
        ).any()
    ):
        # -1 can be a valid integer score, but not a valid non-negative continuous one.
        is_continuous = low >= 0 and (other_scores % 1 != 0).any()
        sentinels = [
            float(code)
            for code in _SENTINELS
            if max(low - code, code - high) >= high - low or (is_continuous and code < 0)
        ]
    return scores.is_in(sentinels).fill_null(False)
