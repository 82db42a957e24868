"""Training data as arrays, and the summary of the table that it was read from."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import msgspec
import numpy as np

from ivfkit.domain.columns import Kind
from ivfkit.stats.arrays import Flags, Floats, Integers

AgeRange = tuple[float, float]


@dataclass(frozen=True, slots=True)
class PatientRow:
    """`number` is the spreadsheet row; `excluded` is the reason why it gets no prediction."""

    number: int
    patient: str | None = None
    age: float | None = None
    donor_eggs: bool | None = None
    excluded: str | None = None
    unreadable: bool = False

    @property
    def status(self) -> str:
        """The status to report if the row is excluded."""
        return "unreadable" if self.unreadable else "not_applicable"

    def get_age_error(self, ages: AgeRange | None) -> str | None:
        """Return a message if `age`, in completed years, is outside the range `ages`."""
        if ages is None or self.age is None or ages[0] <= math.floor(self.age) <= ages[1]:
            return None
        return f"Age {self.age:g} is outside the fitted range of {ages[0]:g}-{ages[1]:g} years."


def compute_age_range(ages: Floats) -> AgeRange | None:
    known = np.floor(ages[~np.isnan(ages)])
    return (float(known.min()), float(known.max())) if len(known) else None


BoundedText = Annotated[str, msgspec.Meta(max_length=2000)]
"""Text from a model file, length-limited because every result row may repeat it."""
BoundedCautions = Annotated[tuple[BoundedText, ...], msgspec.Meta(max_length=10)]


@dataclass(frozen=True)
class Feature:
    """An input column. Values are indices into `levels` if it has any, and 0 or 1 if `flag`."""

    name: BoundedText
    unit: BoundedText | None = None
    levels: tuple[BoundedText, ...] = ()
    flag: bool = False

    @property
    def column_kind(self) -> Kind:
        return "category" if self.levels else "flag" if self.flag else "number"

    def decode_value(self, value: float) -> float | str | None:
        """Return `value` as a number, level name or yes/no, or `None` if it is NaN."""
        if math.isnan(value):
            return None
        if self.flag:
            return "yes" if value else "no"
        return self.levels[int(value)] if self.levels else value


@dataclass(frozen=True)
class Dataset:
    """`values` is indexed `[cycle, feature]`, with NaN for a missing value."""

    features: tuple[Feature, ...]
    values: Floats
    outcome: Flags
    patients: Integers

    def __len__(self) -> int:
        return len(self.outcome)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(feature.name for feature in self.features)

    def select_rows(self, indices: Flags | Integers) -> Dataset:
        return Dataset(
            self.features, self.values[indices], self.outcome[indices], self.patients[indices]
        )

    def select_columns(self, indices: Sequence[int]) -> Dataset:
        features = tuple(self.features[i] for i in indices)
        return Dataset(features, self.values[:, list(indices)], self.outcome, self.patients)

    def get_range(self, name: str) -> tuple[float, float]:
        values = self.values[:, self.names.index(name)]
        return float(np.nanmin(values)), float(np.nanmax(values))

    def compute_hash(self) -> str:
        digest = hashlib.sha256(self.values.tobytes())
        digest.update(self.outcome.tobytes())
        return digest.hexdigest()


@dataclass(frozen=True)
class ExcludedColumn:
    """A column that the model does not use; `leaks` marks target leakage."""

    column: str
    reason: str
    leaks: bool = False


@dataclass(frozen=True)
class DatasetSummary:
    """Row counts, exclusions, missing-value counts and notes for a training table."""

    outcome: str
    cycles: int
    patients: int
    successes: int
    excluded_rows: dict[str, int]
    left_out: tuple[ExcludedColumn, ...]
    blanks: dict[str, int]
    bad_cells: tuple[str, ...]
    notes: tuple[str, ...]
    unread_columns: tuple[str, ...] = ()

    @property
    def counts(self) -> dict[str, int]:
        return {"cycles": self.cycles, "patients": self.patients, "successes": self.successes}
