"""Encoding of ratings as ordered or unordered categories."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import polars as pl
from numpy.typing import ArrayLike

from ivfkit.domain.errors import InputError
from ivfkit.evidence.validation.subgroups import get_natural_sort_key
from ivfkit.io.tables.cells import cast_to_text
from ivfkit.io.tables.formats import convert_to_series
from ivfkit.stats.intervals import Codes

MAX_CATEGORIES = 200
MAX_NUMBERS = 30

_NUMBER = re.compile(r"[-+]?\d{1,15}([.,]\d+)?")
_LETTER = re.compile("[a-f]")


@dataclass(frozen=True)
class RatingScale:
    labels: tuple[str, ...]
    positions: tuple[float, ...] | None
    """Each category's coordinate for weighted kappa; `None` if the scale is unordered."""


def normalize_rating(rating: object) -> str:
    """Return the canonical spelling of `rating`: `4 a b` equals `4AB`, and `2.0` equals `2`."""
    text = "".join(str(rating).split()).casefold()
    return f"{float(text.replace(',', '.')):.15g}" if _NUMBER.fullmatch(text) else text


def find_off_scale_ratings(raters: Iterable[Sequence[pl.Series]]) -> set[str]:
    """Return the normalized ratings, such as `ND` or -1, that are outside the shared scale.

    Only ratings used by a single rater qualify. As categories, they would count as disagreement and
    make the scale unordered.
    """
    rater_counts = Counter(
        key
        for readings in raters
        for key in {
            normalize_rating(text)
            for reading in readings
            for text in reading.drop_nulls().unique().head(20 * MAX_CATEGORIES)
        }
    )
    shared = [key for key, count in rater_counts.items() if count > 1]
    unshared = rater_counts.keys() - shared
    if len(shared) < 2:
        return set()
    if all(map(_LETTER.fullmatch, shared)):
        return {key for key in unshared if not _LETTER.fullmatch(key)}
    if not all(map(_NUMBER.fullmatch, shared)):
        return set()
    low, high = min(map(float, shared)), max(map(float, shared))
    margin = max(high - low, 4)
    minimum = 0 if low >= 0 else low - margin
    return {
        k for k in unshared if not (_NUMBER.fullmatch(k) and minimum <= float(k) <= high + margin)
    }


def encode_ratings(
    readings: Sequence[ArrayLike], levels: Sequence[str] | None
) -> tuple[RatingScale, list[Codes]]:
    """Return the scale of `readings`, and each reading as category indices with -1 for missing."""
    series = [cast_to_text(convert_to_series(reading)) for reading in readings]
    if len({len(column) for column in series}) > 1:
        raise InputError("Each rater must have one entry for each subject.")
    spellings = pl.concat(column.alias("").unique(maintain_order=True) for column in series)
    spellings = spellings.drop_nulls().unique(maintain_order=True)
    if spellings.is_empty():
        raise InputError("There are no ratings: every cell is blank.")
    keys = {text: normalize_rating(text) for text in spellings.head(20 * MAX_CATEGORIES)}
    if len(set(keys.values())) > MAX_CATEGORIES or len(keys) < len(spellings):
        raise InputError(
            f"The ratings take more than {MAX_CATEGORIES} different values. Kappa is for "
            "categories: put measurements into bands, and leave out columns that are not raters."
        )
    scale = _infer_scale(keys) if levels is None else _build_scale(levels)
    indices = {normalize_rating(label): i for i, label in enumerate(scale.labels)}
    if unknown_ratings := [text for text, key in keys.items() if key not in indices]:
        raise InputError(f"These ratings are not among the levels: {', '.join(unknown_ratings)}.")
    lookup = {text: indices[key] for text, key in keys.items()}
    codes = [column.replace_strict(lookup, default=-1, return_dtype=pl.Int64) for column in series]
    return scale, [column.to_numpy() for column in codes]


def _build_scale(levels: Sequence[str]) -> RatingScale:
    labels = tuple(str(level).strip() for level in levels)
    if len({normalize_rating(label) for label in labels}) < max(2, len(labels)):
        raise InputError("The levels must be two or more different categories, in order.")
    return RatingScale(labels, tuple(range(len(labels))))


def _infer_scale(keys: dict[str, str]) -> RatingScale:
    """Return the scale of `keys`; numbers and letters keep their distances across unused values."""
    first_spellings = {key: text for text, key in reversed(keys.items())}
    if all(_NUMBER.fullmatch(key) for key in first_spellings):
        if len(first_spellings) > MAX_NUMBERS:
            raise InputError(
                f"The ratings are {len(first_spellings)} different numbers, so they look like "
                "measurements, on which kappa is near 0 however close they are. Put them into "
                "bands, or list them in {parameter} if they are categories.",
                parameter="levels",
            )
        labels = tuple(sorted(first_spellings, key=float))
        return RatingScale(labels, tuple(map(float, labels)))
    if all(_LETTER.fullmatch(key) for key in first_spellings):
        labels = tuple(key.upper() for key in sorted(first_spellings))
        return RatingScale(labels, tuple(map(ord, labels)))
    return RatingScale(tuple(sorted(first_spellings.values(), key=get_natural_sort_key)), None)
