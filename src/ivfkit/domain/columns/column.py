"""The definition of one table column, and constructors for the registry's common kinds."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, Literal

Kind = Literal["number", "count", "flag", "category", "label", "text", "date"]


@dataclass(frozen=True)
class Column:
    """A column to read, which is returned under `name`.

    Kinds: `number` and `count` (integral) give Float64, `flag` Boolean and `date` Date. `category`
    gives one of `levels`, or lower-case text if there are none. `label` is text in which spellings
    that differ only in letter case are equal. `text` is only trimmed.
    """

    name: str
    kind: Kind = "number"
    synonyms: tuple[str, ...] = ()
    unit: str = ""
    units: Mapping[str, float] = field(default_factory=dict)
    """Spellings of units, each with the factor that converts a value to `unit`."""
    low: float | None = None
    high: float | None = None
    usual_high: float | None = None
    """A median above this, in a column that names no unit, suggests another unit."""
    levels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Each value with its other spellings. A flag may add spellings of `yes` and `no`."""
    unknown: tuple[str, ...] = ()
    """Additional spellings of a missing value."""
    refusal: Callable[[str], str | None] | None = None
    """For `text` and `label`: returns a cell's error message, or `None` if the cell is valid."""
    strays: Callable[[Any], Iterable[tuple[Any, str]]] | None = None
    """For numbers: returns a mask and an error message for each kind of outlier in the column."""
    last_resorts: tuple[str, ...] = ()
    """Headers that match only if the table has neither `name` nor a synonym."""
    header: str | None = None
    """The user's header for the column, which is then the only one matched."""
    must_exist: bool = True
    allow_blank: bool = True
    normalize: Callable[[str], str | None] | None = None
    """Rewrites a cell before it is parsed. Returns `None` for a missing value."""
    accepts_limits: bool = False
    """Whether an assay limit such as `<0.1` is read as its number; see `Data.limits`."""

    def at(self, header: str | None) -> Column:
        """Return this column bound to `header`; `None` keeps the registry's names."""
        return self if header is None else replace(self, header=header, must_exist=True)

    def optional(self) -> Column:
        """Return this column reading as null if absent, unless it is bound to a header."""
        return replace(self, must_exist=self.header is not None, allow_blank=True)

    def filled(self) -> Column:
        """Return this column as required, with a blank cell as an error."""
        return replace(self, must_exist=True, allow_blank=False)


@lru_cache(4096)
def name_key(text: str) -> str:
    """Return `text` without letter case, accents, spaces and punctuation."""
    folded = unicodedata.normalize("NFKD", text).casefold().replace("%", "percent")
    return re.sub(r"[\W_]+", "", folded) or folded.strip()


def split_names(names: str) -> tuple[str, ...]:
    """Return the items of the comma-separated list `names`."""
    return tuple(filter(None, names.split(", ")))


def define_units(equal_units: str, **factors: float) -> dict[str, float]:
    """Return conversion factors: 1 for each of the comma-separated `equal_units`, and `factors`."""
    return dict.fromkeys(split_names(equal_units), 1.0) | factors


def define_column(name: str, kind: Kind, synonyms: str = "", fallbacks: str = "") -> Column:
    """Return a column with the comma-separated `synonyms`, and `fallbacks` as `last_resorts`."""
    return Column(name, kind, split_names(synonyms), last_resorts=split_names(fallbacks))


def define_number(
    name: str, synonyms: str, units: Mapping[str, float], low: float, high: float
) -> Column:
    """Return a number column from `low` to `high`, in the first of `units`."""
    return Column(name, "number", split_names(synonyms), next(iter(units)), units, low, high)


def define_count(name: str, synonyms: str, high: float, low: float = 0) -> Column:
    """Return an integer column from `low` to `high`."""
    units = define_units("n, no, count")
    return Column(name, "count", split_names(synonyms), units=units, low=low, high=high)


def add_levels(column: Column, unknown: str = "", **levels: str) -> Column:
    """Return `column` with `levels` and `unknown`, each a comma-separated list of spellings."""
    spellings = {level: split_names(names) for level, names in levels.items()}
    return replace(column, levels=spellings, unknown=split_names(unknown))
