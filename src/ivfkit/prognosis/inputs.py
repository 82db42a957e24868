"""The numeric model inputs, derived from the standard columns."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from statistics import NormalDist

import numpy as np
import polars as pl

from ivfkit.domain.errors import InputError
from ivfkit.domain.grade import LETTERS, Gardner, parse_grade
from ivfkit.io import hfea
from ivfkit.io.patients import PatientRows, exclude_bad_rows
from ivfkit.io.tables.reader import BadCell
from ivfkit.prognosis.splines import Spline

DIAGNOSES = ("tubal", "ovulatory", "male_factor", "unexplained", "endometriosis")
HISTORY = ("previous_cycles", "previous_pregnancies", "previous_births")
FIXED_COLUMNS = ("year", "paired")
"""Covariates of the training cycles. At prediction the model sets them, not the patient."""
GRADE_SCALES = {"expansion": (1, 6), "icm": (1, 3), "te": (1, 3)}
GRADE_COLUMNS = ("grade", "second_grade")
GRADE_FEATURES = {
    f"{embryo}_{component}": column
    for embryo, column in zip(("first", "second"), GRADE_COLUMNS, strict=True)
    for component in GRADE_SCALES
}
"""The source column of each numeric grade feature."""
MAX_EMBRYO_COUNT = 8
"""`embryos_available` is clipped to this value."""
AGE_INTERACTION = Spline("age", (hfea.YOUNGEST_BAND[1], 44), level_start=True)
"""A single-coefficient age spline for interaction terms."""
IS_DONOR = pl.col("donor_eggs").fill_null(False)
_LABELS = {
    "average": "average of all cycles",
    "bmi": "BMI",
    "icsi": "ICSI",
    "oocytes": "eggs collected",
    "donor_age": "donor's age",
    "previous_cycles": "earlier IVF cycles",
    "previous_pregnancies": "earlier pregnancies",
    "previous_births": "earlier births",
    "tubal": "tubal disease",
    "ovulatory": "ovulatory disorder",
    "unexplained": "unexplained infertility",
    "uterine": "uterine factor",
    "stage": "embryo stage",
}


def get_input_label(name: str) -> str:
    return _LABELS.get(name, name.replace("_", " "))


def compute_rank_score(rank: int, embryo_count: int) -> float:
    """Return the expected normal order statistic of the embryo at `rank` (Blom's approximation).

    An `embryo_count` below `rank` is raised to `rank`.
    """
    embryo_count = max(embryo_count, rank)
    return NormalDist().inv_cdf((embryo_count - rank + 0.625) / (embryo_count + 0.25))


def _build_rank_column(rank: int) -> pl.Expr:
    scores = {float(n): compute_rank_score(rank, n) for n in range(1, MAX_EMBRYO_COUNT + 1)}
    embryo_count = pl.col("embryos_available").clip(1, MAX_EMBRYO_COUNT)
    return embryo_count.replace_strict(scores, default=None, return_dtype=pl.Float64)


_pregnancies, _births = pl.col("previous_pregnancies"), pl.col("previous_births")

# The source column and the expression of each derived column. Model files store these keys.
_DERIVED: Mapping[str, tuple[str, pl.Expr]] = {
    # Rounding to 0.1 years is finer than the data, and lets `deduplicate_rows` merge more rows.
    "age": ("age", pl.col("age").round(1)),
    "donor_age": ("donor_age", pl.col("donor_age").round(1)),
    "pregnant_before": (
        "previous_pregnancies",
        pl.when(_births > 0).then(True).otherwise(_pregnancies > 0),
    ),
    "birth_before": (
        "previous_births",
        pl.coalesce(_births > 0, pl.when(_pregnancies == 0).then(False)),
    ),
    "cycles_before_second": ("previous_cycles", pl.col("previous_cycles") + 1),
    "cycles_before_third": ("previous_cycles", pl.col("previous_cycles") + 2),
    "blastocyst": ("stage", pl.col("stage") == "blastocyst"),
    "first_rank": ("embryos_available", _build_rank_column(1)),
    "second_rank": ("embryos_available", _build_rank_column(2)),
}
NUMERIC_COLUMNS = frozenset(
    (*_DERIVED, *GRADE_FEATURES, *FIXED_COLUMNS, *DIAGNOSES, "previous_cycles", "oocytes", "icsi")
)
"""The columns that a spline may use."""


def get_source_column(column: str) -> str:
    """Return the standard column from which the formula column `column` is derived."""
    return _DERIVED[column][0] if column in _DERIVED else GRADE_FEATURES.get(column, column)


def get_derived_column(column: str) -> pl.Expr:
    """Return the expression of a formula column. Flags stay Boolean, which is faster to hash."""
    return (_DERIVED[column][1] if column in _DERIVED else pl.col(column)).alias(column)


def get_derived_columns(columns: Iterable[str]) -> list[pl.Expr]:
    """Return the expressions of the formula columns `columns` as Float64."""
    return [get_derived_column(column).cast(pl.Float64) for column in columns]


def has_register_age_bands(ages: pl.Series) -> bool:
    """Return whether all `ages` are the representative values of the HFEA register's bands."""
    band_ages = (hfea.YOUNGEST_BAND_AGE, *hfea.AGE_BAND_MIDDLES)
    return bool(ages.is_in(band_ages).all()) and hfea.YOUNGEST_BAND_AGE in ages


def compute_age_range(ages: pl.Series) -> tuple[float, float]:
    """Return the minimum and maximum age, in completed years, that `ages` cover."""
    low, high = float(np.floor(ages.to_numpy().min())), float(np.floor(ages.to_numpy().max()))
    if has_register_age_bands(ages):
        return hfea.YOUNGEST_BAND[0], hfea.OLDEST_AGE if hfea.AGE_BAND_MIDDLES[-1] in ages else high
    return low, high


def build_age_spline(ages: pl.Series) -> Spline:
    """Return an age spline with quantile knots; for banded ages it is flat in the first band."""
    if has_register_age_bands(ages):
        band_knots = (hfea.YOUNGEST_BAND[1], *hfea.AGE_BAND_MIDDLES[:-1], hfea.OLDEST_AGE)
        return Spline("age", trim_knots(band_knots, ages), level_start=True)
    quantiles = (0.02, 0.35, 0.65, 0.9, 1) if len(ages) >= 3000 else (0.02, 0.6, 1)
    knots = np.unique(np.quantile(ages.to_numpy(), quantiles).round(1)).tolist()
    return Spline("age", (*knots, knots[0] + 1) if len(knots) == 1 else tuple(knots), True)


def trim_knots(knots: tuple[float, ...], values: pl.Series) -> tuple[float, ...]:
    """Return `knots` up to the first one at or above the maximum of `values`; at least two."""
    maximum = values.drop_nulls().to_numpy().max(initial=knots[0])
    return knots[: max(2, int(np.searchsorted(knots, maximum)) + 1)]


def encode_grade(text: str) -> tuple[float | None, ...] | None:
    """Return expansion, ICM and TE (A is 3), or `None` for an invalid or non-viable grade.

    A range, as in `3-4 A/B B`, is encoded as its midpoint, and a morula as expansion 1.
    """
    try:
        grade = parse_grade(text)
    except InputError:
        return None
    if not isinstance(grade, Gardner):
        return 1.0, None, None
    letters = [
        (LETTERS.index(span.worst) + LETTERS.index(span.best)) / 2 if span else None
        for span in (grade.icm, grade.te)
    ]
    expansion = (int(grade.expansion.worst) + int(grade.expansion.best)) / 2
    return None if 0 in letters else (expansion, *letters)


def add_grade_features(patients: PatientRows, *, strict: bool, skip_bad_rows: bool) -> PatientRows:
    """Return `patients` with `GRADE_FEATURES`. If `strict`, an invalid grade is a bad cell."""
    frame, bad_cells = patients.frame, []
    gradable = frame["stage"].ne_missing("cleavage")
    for column in GRADE_COLUMNS:
        text = frame.select(pl.when(gradable).then(column)).to_series()
        encoded = {cell: encode_grade(cell) for cell in text.drop_nulls().unique()}
        names = [name for name, source in GRADE_FEATURES.items() if source == column]
        for index, name in enumerate(names):
            numbers = {cell: values[index] for cell, values in encoded.items() if values}
            values = text.replace_strict(numbers, default=None, return_dtype=pl.Float64)
            # A cleavage embryo has no Gardner grade: 1 is the first knot, where the effect is 0.
            frame = frame.with_columns(pl.when(gradable).then(values).otherwise(1.0).alias(name))
        invalid = frame.filter(text.is_not_null(), pl.col(names[0]).is_null())["row", column]
        reason = "is not a viable embryo's grade, such as 4AB. Retype it, or leave it blank."
        bad_cells += [BadCell(row, column, cell, reason) for row, cell in invalid.iter_rows()]
    patients = replace(patients, frame=frame)
    return exclude_bad_rows(patients, bad_cells, skip_bad_rows) if strict else patients
