"""Reporting of the columns that a command did not read."""

from collections.abc import Collection, Iterable

import polars as pl

from ivfkit.domain.columns import name_key, risks
from ivfkit.domain.columns.risks import Risk
from ivfkit.domain.errors import InputError
from ivfkit.io.tables.reader import SourceTable

_NEGATIVE_VALUES = ("", "-", "--", "–", "—", ".", "?", "na", "n/a", "none", "unknown", "pending")
_YES_VALUES = ("yes", "y", "true")
_EXCLUDING_VALUES = {
    "pgt": ["aneuploid"],
    "pgt_m": ["affected"],
    "pgt_sr": ["unbalanced"],
    "fate": ["transferred", "donated", "discarded", "non_viable"],
}


class UnreadColumnError(InputError):
    """The unread column `header` could reverse the result, as it suggests `risk`."""

    def __init__(self, table_name: str, header: str, risk: Risk, value: str, row: int) -> None:
        self.header, self.risk = header, risk
        super().__init__(
            f'{table_name}: the column "{header}" was not read, and "{value[:60]}" in row {row} '
            f"suggests {risks.RISK_DESCRIPTIONS[risk]}. Rename the column to {risk}, or put its "
            f'values in that column, or give "{risk}={header}" in the column map'
            f"{' (pgt_m and pgt_sr for those tests)' * (risk is Risk.GENETICS)}. If it does not "
            f'matter, remove it or give "{header}=ignore".'
        )
        self.parameter = "columns"


def check_unread_columns(
    table: SourceTable,
    read_headers: Iterable[str],
    checked_risks: Collection[Risk] = tuple(Risk),
    values: pl.DataFrame | None = None,
) -> tuple[str, ...]:
    """Return the headers of the non-empty columns of `table` that are not in `read_headers`.

    Raises `UnreadColumnError` if one suggests any of `checked_risks`, unless the column map marks
    it `ignore`. `values` holds the registry columns that were read, with each `row` number; a cell
    that only repeats them, or is on the row of an excluded embryo, cannot reverse a result.
    """
    read_headers = set(read_headers)
    unread = [h for h in table.headers if h not in read_headers and table.cells[h].count()]
    rows = table.rows.to_frame("row")
    if unread and values is not None:
        rows = rows.join(values, "row", "left", maintain_order="left")
    absent = {"patient", "grade", "donor_eggs", *_EXCLUDING_VALUES} - set(rows.columns)
    rows = rows.with_columns(pl.lit(None, pl.String).alias(name) for name in absent)
    rows = rows.with_columns(_cohort_size=pl.len().over("patient")) if unread else rows
    for header in unread:
        if table.is_ignored(header) or table.cells[header].dtype.is_nested():
            continue
        text = table.cells[header].cast(pl.String)
        if _is_transfer_history(table, header, text):
            continue
        cells = rows.with_columns(_text=text, _key=text.str.to_lowercase().str.strip_chars())
        cells = cells.filter(~pl.col("_key").is_in(_NEGATIVE_VALUES))
        for risk in (risk for risk in Risk if risk in checked_risks):
            if risk is Risk.PATIENT:
                suspects = _find_other_patients(header, cells, rows)
            else:
                suspects = _find_results(header, risk, cells, rows)
            if suspects.height:
                value, row = suspects["_text"][0], suspects["row"][0]
                raise UnreadColumnError(table.name, header, risk, value, row)
    return tuple(unread)


def describe_unread_columns(table_name: str, headers: Collection[str]) -> list[str]:
    """Return a list with one note that names `headers`, or an empty list if there are none."""
    return [f"Columns of {table_name} that were not read: {', '.join(headers)}."] if headers else []


def _is_transfer_history(table: SourceTable, header: str, text: pl.Series) -> bool:
    """Return whether `header` numbers a transfer on every row of a table of live births.

    Such a table is ranked to test the order against its outcomes, and all its fates are alike.
    """
    has_births = "livebirth" in map(name_key, table.headers)
    is_numbered = text.str.contains(r"^[1-9]\d*(\.0)?$").fill_null(False).all()
    return name_key(header) == "transfer" and has_births and is_numbered


def _find_results(header: str, risk: Risk, cells: pl.DataFrame, rows: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of `cells` that suggest `risk` and add to the values that were read."""
    if risk is Risk.GRADE and rows["grade"].count() and not risks.is_regrade_header(header):
        return cells.clear()
    key = pl.col("_key")
    suspects = cells.filter(_build_suspect_mask(header, risk, cells, rows.height))
    if suspects.is_empty():
        return suspects
    if risk is Risk.EGG_SOURCE:
        return suspects.filter(~pl.col("donor_eggs").cast(pl.String).eq_missing("true"))
    for name, levels in _EXCLUDING_VALUES.items():
        suspects = suspects.filter(~pl.col(name).is_in(levels).fill_null(False))
    if risk is Risk.PRONUCLEI and "pn" in suspects:
        count = key.str.extract(r"(\d)(?:\.1)? ?(?:pn|$)").cast(pl.Float64)
        return suspects.filter(~(count == pl.col("pn")).fill_null(False))
    if risk is not Risk.GENETICS:
        return suspects
    names = ["_key", *(n for n in ("pgt", "mosaic_level", "pgt_m", "pgt_sr") if n in suspects)]
    for cell, *known in suspects[names].unique(maintain_order=True).iter_rows():
        levels_in_cell = risks.get_reported_levels(cell)
        if levels_in_cell is None or not levels_in_cell <= set(known):
            pairs = zip(names, (cell, *known), strict=True)
            return suspects.filter(pl.col(name).eq_missing(value) for name, value in pairs)
    return suspects.clear()


def _build_suspect_mask(header: str, risk: Risk, cells: pl.DataFrame, row_count: int) -> pl.Expr:
    """Return whether each of `cells`, the non-blank ones of `row_count` rows, suggests `risk`."""
    key, distinct = pl.col("_key"), cells["_key"].unique()

    def match_values(pattern: str) -> pl.Expr:
        matches = distinct.filter(distinct.str.contains(pattern))
        return key.is_in(matches.implode()) if len(matches) else pl.lit(False)

    is_varying_result = pl.lit(False)
    if (
        risk is Risk.GENETICS
        and "embryo" in cells
        and distinct.str.contains(risks.PER_EMBRYO_RESULT_PATTERN).any()
    ):
        is_varying = key.n_unique().over("patient") > 1
        is_varying_result = match_values(risks.PER_EMBRYO_RESULT_PATTERN) & is_varying
    if risks.has_other_subject(header):
        return is_varying_result
    if risks.is_event_header(header, risk):
        # A value on every row belongs to the cycle, and says nothing about one embryo.
        is_unexplained = pl.col("fate").is_null()
        if "warming_survival" in cells:
            is_unexplained &= pl.col("warming_survival").is_null()
        if risk is Risk.FATE:  # a stale fate, unless the value belongs to an excluded sibling
            is_excluded = pl.col("fate").is_in(_EXCLUDING_VALUES["fate"])
            is_partial = pl.len().over("patient") < pl.col("_cohort_size")
            is_unexplained |= is_partial & ~is_excluded.any().over("patient", "_key")
        is_suspect = pl.lit(cells.height < row_count) & is_unexplained
        return is_suspect | match_values(risks.get_value_pattern(header, risk))
    fates = risks.get_fates(distinct) if risk is Risk.FATE else {}
    excluding = [cell for cell, fate in fates.items() if fate in _EXCLUDING_VALUES["fate"]]
    if risks.is_result_header(header, risk):
        is_all_yes = cells.height == row_count and distinct.is_in(_YES_VALUES).all()
        is_favourable = risk is not Risk.GENETICS and risks.is_favourable_header(header)
        is_all_frozen = set(fates.values()) == {"frozen"}
        return pl.lit(not (is_all_frozen or (is_all_yes and is_favourable)))
    is_suspect = match_values(risks.get_value_pattern(header, risk)) | is_varying_result
    # `ET` alone may be initials; beside `Cryo` it is a fate, unless it is a type of cycle.
    if "frozen" in fates.values() and not {"type", "cycle"} & {*risks.split_header(header).split()}:
        is_suspect |= key.is_in(excluding)
    return is_suspect


def _find_other_patients(header: str, cells: pl.DataFrame, rows: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of `cells` that seem to be of another patient than their cohort's first."""
    if rows["patient"].count():
        if not risks.is_person_header(header):
            return cells.clear()
        words = pl.col("_key").str.extract_all(r"\w+").list.sort().list.join(" ")
        cells = cells.drop_nulls("patient").with_columns(_key=words)
        return cells.filter(pl.col("_key") != pl.col("_key").first().over("patient"))
    has_repeats = cells["_key"].n_unique() < cells.height
    if risks.is_cohort_header(header) or (
        not risks.is_equipment_header(header)
        and (
            (has_repeats and risks.is_identifier_header(header))
            or cells["_text"].str.contains(risks.IDENTITY_VALUE_PATTERN).all()
        )
    ):
        return cells.filter(pl.col("_key") != pl.col("_key").first())
    return cells.clear()
