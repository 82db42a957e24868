"""The features of an embryo model: their kinds, and censoring at a cutoff hour."""

import math
import re
from collections.abc import Sequence
from typing import Literal

import numpy as np
import polars as pl

from ivfkit.domain.columns import EVENTS
from ivfkit.domain.columns.embryo import CLEAVAGE_FLAGS, EMBRYO_COLUMNS, MEASURED
from ivfkit.domain.errors import InputError
from ivfkit.domain.events import INTERVALS
from ivfkit.outcomes.dataset import Feature
from ivfkit.ranking.derived_columns import (
    DAY_2_HOURS,
    DAY_3_HOURS,
    DERIVED_COLUMNS,
    add_derived_columns,
)
from ivfkit.ranking.outcomes.targets import OutcomeTarget
from ivfkit.ranking.policy import RESERVED_COLUMNS
from ivfkit.stats.arrays import Floats

FeatureKind = Literal[
    "age", "clinical", "timings", "cleavage", "morphology", "measurements", "expansion",
    "movement", "embedding", "pgt", "other",
]  # fmt: skip
PATIENT_KINDS = ("age", "clinical")
DAY_5_HOURS = 116.0
MAX_DEVELOPMENT_HOURS = 96.0
UNTESTED = "untested"

GRADE_PARTS = ("development", "expansion", "icm", "te", "cells_in_grade", "cleavage_grade", "day")
_DIVISIONS = ("first_division", "first_division_cells", "second_division", "second_division_cells")
BUILT_IN_KINDS: dict[str, FeatureKind] = {
    **dict.fromkeys((*EVENTS, *INTERVALS), "timings"),
    **dict.fromkeys(("pn", *CLEAVAGE_FLAGS, *_DIVISIONS), "cleavage"),
    **dict.fromkeys((*GRADE_PARTS, "cells", "fragmentation"), "morphology"),
    **dict.fromkeys(MEASURED, "measurements"),
    "expansion_rate": "expansion",
    "movement": "movement",
    "pgt": "pgt",
    "age": "age",
}
# The hour by which each feature is usually assessed. Event times and grades carry their own hour.
_KNOWN_BY_HOURS = {
    "pn": 18.0,
    **dict.fromkeys(("movement", "uneven", "multinucleated", "direct", *_DIVISIONS), DAY_2_HOURS),
    **dict.fromkeys(("reverse", "chaotic", "cells", "fragmentation"), DAY_3_HOURS),
    **dict.fromkeys((*MEASURED, "expansion_rate", "endometrium"), DAY_5_HOURS),
    **dict.fromkeys(("pgt", "embryos_available"), math.inf),
}
_LAST_DAY = 7
_LABEL_COLUMNS = ("group", "min_count", "max_count", "patient_index")


def is_unreserved_name(name: str) -> bool:
    """Return whether `name` is valid for a custom feature and collides with no internal column."""
    reserved = (
        *RESERVED_COLUMNS,
        *DERIVED_COLUMNS,
        *BUILT_IN_KINDS,
        *EMBRYO_COLUMNS,
        *_LABEL_COLUMNS,
    )
    return name not in reserved and bool(re.fullmatch(r"[^\0^*][^\0]*", name))


def resolve_cutoff_hours(target: OutcomeTarget | None, as_of: float | None) -> float | None:
    """Return the validated cutoff `as_of` in hours; development targets default to day 3."""
    if as_of is not None and not (math.isfinite(as_of) and 0 < as_of <= 240):
        raise InputError("{parameter} must be above 0 and at most 240 hours.", parameter="as_of")
    if target is None or not target.is_development:
        return as_of
    if as_of is not None and as_of > MAX_DEVELOPMENT_HOURS:
        raise InputError(
            f"By {as_of:g} h a blastocyst may have formed. Give {{parameter}} "
            f"{MAX_DEVELOPMENT_HOURS:g} or less: 44 is day 2 and 68 day 3.",
            parameter="as_of",
        )
    return as_of or DAY_3_HOURS


def get_grading_hours() -> pl.Expr:
    """Return the hour of grading: 44 on day 2, 116 on day 5, the latest possible without a day."""
    latest = pl.when(pl.col("development") < 0).then(3).otherwise(_LAST_DAY)
    return pl.coalesce("graded_hours", 24 * pl.coalesce("day", latest) - 4)


def censor_after(frame: pl.DataFrame, hours: float | None) -> pl.DataFrame:
    """Return `frame` with values recorded after `hours` set to null, and derived columns added."""
    if hours is not None:
        censored = [
            name for name, known_by in _KNOWN_BY_HOURS.items() if known_by > hours and name in frame
        ]
        is_graded = get_grading_hours() <= hours
        frame = frame.with_columns(
            *(pl.when(pl.col(event) <= hours).then(event) for event in EVENTS),
            *(pl.when(is_graded).then(name) for name in GRADE_PARTS),
            *(pl.lit(None, frame.schema[name]).alias(name) for name in censored),
        )
    # Cell counts and days derived from event times would be attributed to morphology.
    return add_derived_columns(frame).with_columns(frame["cells", "day", "development"])


def to_value_matrix(frame: pl.DataFrame, features: Sequence[Feature]) -> Floats:
    """Return values indexed `[embryo, feature]`; NaN if missing or an unseen level."""
    columns = []
    for feature in features:
        cells = frame[feature.name] if feature.name in frame else frame["age"].clear(frame.height)
        if feature.name == "pgt":
            cells = cells.fill_null(UNTESTED)
        if levels := feature.levels:
            cells = cells.cast(pl.String).replace_strict(levels, range(len(levels)), default=None)
        columns.append(cells.cast(pl.Float64).to_numpy())
    return np.column_stack(columns)


def fill_cohort_age(frame: pl.DataFrame) -> pl.DataFrame:
    """Return `frame` with a missing `age` filled from the cohort's other rows, if they agree."""
    age = pl.col("age")
    cohort_age = pl.when((age.min() == age.max()) & pl.col("patient").first().is_not_null()).then(
        age.min()
    )
    return frame.with_columns(age.fill_null(cohort_age.over("patient", "cycle")))


def use_oocyte_age(frame: pl.DataFrame) -> pl.DataFrame:
    """Return `frame` with `age` replaced by `donor_age` for donor eggs."""
    is_donor = pl.col("donor_eggs").cast(pl.Boolean)
    return frame.with_columns(age=pl.when(is_donor).then("donor_age").otherwise("age"))
