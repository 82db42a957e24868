"""Reading the raters and models that the user selects from tables of ratings."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from ivfkit.domain.columns import name_key
from ivfkit.domain.errors import InputError
from ivfkit.evidence.agreement import layouts
from ivfkit.evidence.agreement.layouts import RatingReader, RatingTable, resolve_header
from ivfkit.evidence.agreement.scales import find_off_scale_ratings, normalize_rating
from ivfkit.io.tables.numbers import DATE_LIKE
from ivfkit.io.tables.reader import SourceTable

_MODEL_NAMES = ("model", "ai", "ivfkit")


@dataclass(frozen=True, kw_only=True)
class RatingColumns:
    """The arguments of `ivfkit.agreement` that select columns and define the scale."""

    raters: Sequence[str]
    models: Sequence[str]
    repeats: Mapping[str, Sequence[str]]
    subject: str | None
    rater: str | None
    rating: str | None
    levels: Sequence[str]
    missing: tuple[str, ...]


def read_ratings(
    tables: Sequence[SourceTable], names: RatingColumns, skip_bad_rows: bool
) -> tuple[RatingTable, list[str]]:
    """Return the ratings in `tables`, in any supported layout, and the names of the models."""
    levels = set(map(normalize_rating, names.levels))

    def read_layout(off_scale: set[str]) -> tuple[RatingTable, list[str]]:
        validate = partial(_validate_rating, levels, off_scale)
        reader = RatingReader(names.subject, names.missing, skip_bad_rows, validate)
        if len(tables) > 1 or names.rater or names.rating or layouts.is_long_format(tables[0]):
            return _read_long_layout(tables, reader, names)
        return _read_wide_layout(tables[0], reader, names)

    ratings, models = read_layout(set())
    if not levels and (off_scale := find_off_scale_ratings(ratings.readings.values())):
        ratings, models = read_layout(off_scale)  # the second pass reports each cell by row
    if not models and not names.raters:
        detected = [name for name in ratings.readings if name_key(name) in _MODEL_NAMES]
        if detected and len(ratings.readings) - len(detected) >= 2:
            models = detected
            ratings.notes.append(f"{', '.join(models)} was taken as a model, not as a rater.")
    return ratings, models


def _read_wide_layout(
    table: SourceTable, reader: RatingReader, names: RatingColumns
) -> tuple[RatingTable, list[str]]:
    resolve = partial(resolve_header, table)
    raters, models = list(map(resolve, names.raters)), list(map(resolve, names.models))
    repeats = {rater: list(map(resolve, headers)) for rater, headers in names.repeats.items()}
    readings = [header for headers in repeats.values() for header in headers]
    if len(set(readings)) < len(readings) or any(len(headers) < 2 for headers in repeats.values()):
        raise InputError("A rater's repeat readings must be two or more different columns.")
    ratings = layouts.read_wide_table(table, reader, raters, [*models, *readings])
    for rater, headers in repeats.items():
        columns = [ratings.readings.pop(header)[0] for header in headers]
        if rater in ratings.readings:
            raise InputError(f"{rater} is also a column. List it among that rater's readings.")
        ratings.readings[rater] = columns
    return ratings, models


def _read_long_layout(
    tables: Sequence[SourceTable], reader: RatingReader, names: RatingColumns
) -> tuple[RatingTable, list[str]]:
    if names.repeats:
        raise InputError(
            "{parameter} is for a table with a column for each reading.", parameter="repeat"
        )
    if len(tables) > 1:
        ratings = layouts.read_rater_tables(tables, reader, names.rating)
    else:
        ratings = layouts.read_long_table(tables[0], reader, names.rater, names.rating)
    raters, models = _resolve_raters(ratings, names.raters), _resolve_raters(ratings, names.models)
    if raters:
        ratings.readings = {name: ratings.readings[name] for name in (*raters, *models)}
    return ratings, models


def _resolve_raters(ratings: RatingTable, names: Sequence[str]) -> list[str]:
    raters = {name.casefold(): name for name in ratings.readings}
    if unknown := [name for name in names if name.casefold() not in raters]:
        raise InputError(f"{unknown[0]} is not among the raters: {', '.join(ratings.readings)}.")
    return [raters[name.casefold()] for name in names]


def _validate_rating(levels: set[str], off_scale: set[str], rating: str) -> str | None:
    """Return the error message for `rating`, or `None` if it is valid."""
    if levels:
        is_valid = normalize_rating(rating) in levels
        return None if is_valid else "is not one of the levels. Retype it, or list it as missing."
    if re.match(DATE_LIKE, rating):
        return "looks like a rating that a spreadsheet turned into a date. Retype it."
    if normalize_rating(rating) in off_scale:
        return (
            "is off the scale that the other raters use. Retype it, or list it as missing if it "
            'means "not rated", or among the levels if it is a category.'
        )
    return None
