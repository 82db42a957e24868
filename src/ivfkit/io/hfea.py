"""The HFEA's anonymised register, in its layout up to 2016 and its layout from 2017.

Only the columns named here are read, so those that leak the outcome (early outcome,
foetal sacs, `Heart ...`) cannot become a model's inputs.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import polars as pl

from ivfkit.domain.errors import InputError

# The columns by the treatment step at which they become known.
BEFORE_TREATMENT = (
    *("age", "previous_cycles", "previous_pregnancies", "previous_births"),
    *("tubal", "ovulatory", "male_factor", "unexplained", "endometriosis"),
    *("donor_eggs", "donor_age"),
)
AFTER_RETRIEVAL = ("oocytes",)
AT_TRANSFER = ("icsi", "stage", "embryos_transferred", "embryos_available")
OUTCOMES = ("live_birth", "babies")

# The widest band holds mostly women near its top, so its midpoint would be too low.
YOUNGEST_BAND = (18, 34)
YOUNGEST_BAND_AGE = 31.0
AGE_BAND_MIDDLES = (36.0, 38.5, 41.0, 43.5, 47.5)
OLDEST_AGE = 50

# Headers without spaces or punctuation, in lower case; the misspellings are the register's.
_HEADER_PATTERNS = {
    "age": "patientageattreatment",
    "previous_cycles": "totalnumberofpreviousivfcycles",
    "previous_pregnancies": "totalnumberofpreviouspregnancies(both)?ivfanddi",
    "previous_births": "totalnumberof(previouslivebirths|livebirthsconceivedthrough)ivfordi",
    "tubal": "causes?ofinfertilitytubaldisease",
    "ovulatory": "causes?ofinfertilityovulatorydisorder",
    "male_factor": "causes?ofinfertilitymalefactor",
    "unexplained": "causes?ofinfertilitypatientunexplained",
    "endometriosis": "causes?ofinfertilityendometriosis",
    "purpose": "mainreasonforproducingembr(oy|yo)sstoringeggs",
    "treatment": "typeoftreatmentivfordi",
    "method": "specifictreatmenttype",
    "egg_source": "eggsource",
    "donor_age": "eggdonorageatregistration",
    "fresh": "freshcycle",
    "eggs_thawed": "eggsthawed(01)?",
    "oocytes": "fresheggscollected",
    "embryos_transferred": "embryostransferr?ed",
    "stored": "embryosstoredforusebypatient",
    "day": "dateofembryotransfer",
    "year": "yearoftreatment",
    "live_birth": "livebirthoccurrence",
    "babies": "numberoflivebirths",
}
_REQUIRED_ROLES = ("age", "previous_cycles")
_MISSING_CODE = 999


@dataclass(frozen=True)
class HfeaRegister:
    """The register in standard columns, with a row for each of its rows.

    `excluded` holds the reason why a row is not a fresh IVF cycle meant for transfer, or null.
    """

    rows: pl.DataFrame

    @property
    def cycles(self) -> pl.DataFrame:
        """The fresh treatment cycles. Equal rows are different cycles, and stay."""
        return self.rows.filter(pl.col("excluded").is_null()).drop("excluded")

    @property
    def exclusions(self) -> dict[str, int]:
        return count_exclusions(self.rows)


def count_exclusions(rows: pl.DataFrame) -> dict[str, int]:
    """Return the row count of each reason in the column `excluded`, most frequent first."""
    counts = rows["excluded"].drop_nulls().value_counts(name="rows")
    return dict(counts.sort("rows", "excluded", descending=True).iter_rows())


def find_register_headers(headers: Iterable[str]) -> dict[str, str]:
    """Return the headers that `parse_register` reads, by role; empty for any other table."""
    matches = {
        role: header
        for header in headers
        for role, pattern in _HEADER_PATTERNS.items()
        if re.fullmatch(pattern, re.sub(r"[^a-z0-9]", "", header.lower()))
    }
    return matches if all(role in matches for role in _REQUIRED_ROLES) else {}


def is_register(headers: Iterable[str]) -> bool:
    return bool(find_register_headers(headers))


def parse_register(cells: pl.DataFrame) -> HfeaRegister:
    """Return `cells` in standard columns. A band becomes its midpoint, and `>5` becomes 6."""
    headers = find_register_headers(cells.columns)
    text = cells.select(
        pl.col(header).cast(pl.String).str.strip_chars().str.to_lowercase().alias(role)
        for role, header in headers.items()
    )
    absent = [role for role in _HEADER_PATTERNS if role not in headers]
    text = text.with_columns(pl.lit(None, pl.String).alias(role) for role in absent)
    text_roles = ("purpose", "treatment", "method", "egg_source")
    values = text.with_columns(
        _parse_column(text[role], header)
        for role, header in headers.items()
        if role not in text_roles
    ).with_columns(pl.col(role).cast(pl.Float64) for role in absent if role not in text_roles)
    # The register writes 0 as a blank in these columns.
    zero_if_blank = ("previous_pregnancies", "previous_births", "live_birth")
    values = values.with_columns(pl.col(c).fill_null(0) for c in zero_if_blank if c in headers)
    return HfeaRegister(
        values.select(*_build_standard_columns(), _build_exclusion_reason().alias("excluded"))
    )


def _build_standard_columns() -> list[pl.Expr]:
    col = pl.col
    donor = col("egg_source").eq_missing("donor")
    flags = ("tubal", "ovulatory", "male_factor", "unexplained", "endometriosis")
    day = pl.when(col("embryos_transferred") > 0).then(col("day"))
    # Day 4 is a morula, which is neither stage.
    stage = (
        pl.when(day.is_between(2, 3))
        .then(pl.lit("cleavage"))
        .when(day.is_between(5, 7))
        .then(pl.lit("blastocyst"))
    )
    return [
        col("age", "previous_cycles", "previous_pregnancies", "previous_births"),
        col(*flags) > 0,
        donor.alias("donor_eggs"),
        pl.when(donor).then(col("donor_age")),
        # A recipient's row shows no eggs collected: they are on her donor's row.
        pl.when(~donor).then(col("oocytes")),
        pl.when(col("method").str.contains("icsi|ivf"))
        .then(col("method").str.contains("icsi"))
        .alias("icsi"),
        stage.alias("stage"),
        col("embryos_transferred"),
        (col("embryos_transferred") + col("stored")).alias("embryos_available"),
        col("year"),
        col("live_birth") > 0,
        col("babies"),
    ]


def _build_exclusion_reason() -> pl.Expr:
    col = pl.col
    return (
        pl.when(col("treatment") == "di")
        .then(pl.lit("donor insemination"))
        .when(col("fresh") == 0)
        .then(pl.lit("frozen embryo cycle"))
        .when(~col("purpose").str.starts_with("treatment"))
        .then(pl.lit("cycle for storage, donation or research"))
        .when((col("eggs_thawed") > 0) & col("egg_source").ne_missing("donor"))
        .then(pl.lit("own thawed eggs, of unknown age"))
        .when(col("age").is_null())
        .then(pl.lit("age unknown"))
    )


def _parse_column(cells: pl.Series, header: str) -> pl.Series:
    unique = cells.drop_nulls().unique(maintain_order=True)
    numbers = pl.Series([_parse_cell(cell, header) for cell in unique], dtype=pl.Float64)
    return cells.replace_strict(unique, numbers, default=None, return_dtype=pl.Float64)


def _parse_cell(cell: str, header: str) -> float | None:
    if not cell:
        return None
    if band := re.fullmatch(r"(?:between )?(\d+) ?(?:-|–|and) ?(\d+)", cell):
        low, high = map(int, band.groups())
        return YOUNGEST_BAND_AGE if (low, high) == YOUNGEST_BAND else (low + high) / 2
    if single := re.fullmatch(r"(>=?|<=)? ?(\d+(?:[.,]\d+)?)", cell):
        # The earlier layout writes ">=5" beside a plain "5", so it too means more than five.
        value = float(single[2].replace(",", ".")) + cell.startswith(">")
        return None if value == _MISSING_CODE else value
    raise InputError(
        f'{header}: "{cell[:40]}" is neither a number nor one of the HFEA register\'s bands. '
        "A spreadsheet may have turned a band such as 1-5 into a date: use the file as downloaded."
    )
