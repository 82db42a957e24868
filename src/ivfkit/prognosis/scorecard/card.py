"""A scorecard: bands of 1 to 4 points, indicator weights, and grades of the weighted mean.

The field names of these classes are stored in model files.
"""

from dataclasses import astuple, dataclass
from itertools import pairwise
from typing import Literal

import numpy as np

from ivfkit.domain.estimate import Estimate
from ivfkit.outcomes.dataset import BoundedCautions, BoundedText, Feature
from ivfkit.stats.arrays import Floats, Integers

MIN_POINTS, MAX_POINTS = 1, 4
# Rounding stops floating-point error in a unit conversion or a sum from crossing a boundary.
DECIMALS = 9
MAX_BANDS = 32
MAX_INDICATORS = 300


@dataclass(frozen=True)
class BandBoundary:
    """A boundary; `belongs` is the side that contains `value` itself."""

    value: float
    belongs: Literal["below", "above"] = "above"


@dataclass(frozen=True)
class Bands:
    """A partition of the real line by strictly increasing `cuts`."""

    cuts: tuple[BandBoundary, ...]

    def __post_init__(self) -> None:
        if not all(low.value < high.value for low, high in pairwise(self.cuts)):
            raise ValueError("its boundaries are not strictly increasing")
        if len(self) > MAX_BANDS:
            raise ValueError(f"it has more than {MAX_BANDS} bands")

    def __len__(self) -> int:
        return len(self.cuts) + 1

    def find_indices(self, values: Floats) -> Integers:
        """Return each value's band index, from 0; NaN gets `len(self)`."""
        starts = [
            np.nextafter(cut.value, np.inf) if cut.belongs == "below" else cut.value
            for cut in self.cuts
        ]
        return np.searchsorted([*starts, np.inf], np.round(values, DECIMALS), side="right")

    @property
    def labels(self) -> tuple[str, ...]:
        """One label per band, such as `<35`, `35 to <38` and `≥38`."""
        if not self.cuts:
            return ("any",)
        first, last = self.cuts[0], self.cuts[-1]
        inner = (
            f"{'>' if low.belongs == 'below' else ''}{low.value:.9g} to "
            f"{'<' if high.belongs == 'above' else ''}{high.value:.9g}"
            for low, high in pairwise(self.cuts)
        )
        return (
            f"{'≤' if first.belongs == 'below' else '<'}{first.value:.9g}",
            *inner,
            f"{'>' if last.belongs == 'below' else '≥'}{last.value:.9g}",
        )


@dataclass(frozen=True)
class ScorecardIndicator:
    """`source` is the origin of the bands: `published`, `entropy`, `WHO` or `best cut`."""

    name: BoundedText
    unit: BoundedText | None
    bands: Bands
    points: tuple[int, ...]
    weight: float
    source: str
    flag: bool = False

    def __post_init__(self) -> None:
        in_range = all(MIN_POINTS <= points <= MAX_POINTS for points in self.points)
        if len(self.points) != len(self.bands) or not in_range or not 0 <= self.weight <= 1:
            raise ValueError(f"the points or the weight of {self.name} are out of range")

    @property
    def labels(self) -> tuple[str, ...]:
        return ("no", "yes") if self.flag and len(self.bands) == 2 else self.bands.labels

    def get_points(self, values: Floats, missing_points: float) -> Floats:
        """Return the points of each of `values`, and `missing_points` for NaN."""
        return np.asarray(
            np.array([*self.points, missing_points], float)[self.bands.find_indices(values)]
        )


@dataclass(frozen=True)
class Scorecard:
    """`grades`, their outcome `rates` and `grade_bands` are ordered from worst to best.

    `ages` is the training range, in years; outside it no outcome rate is reported.
    """

    indicators: tuple[ScorecardIndicator, ...]
    grade_bands: Bands
    grades: tuple[BoundedText, ...]
    rates: tuple[Estimate | None, ...]
    outcome: BoundedText
    population: BoundedText
    ages: tuple[float, float] | None = None
    cautions: BoundedCautions = ()

    def __post_init__(self) -> None:
        if not len(self.grades) == len(self.rates) == len(self.grade_bands):
            raise ValueError("its grades do not match its cut-offs")
        if abs(sum(indicator.weight for indicator in self.indicators) - 1) > 1e-6:
            raise ValueError("its weights do not sum to 1")
        if len(self.indicators) > MAX_INDICATORS:
            raise ValueError(f"it has more than {MAX_INDICATORS} indicators")
        if not all(0 <= (end or 0) <= 1 for rate in self.rates if rate for end in astuple(rate)):
            raise ValueError("its rates are outside 0 to 1")

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(indicator.name for indicator in self.indicators)

    @property
    def features(self) -> list[Feature]:
        return [Feature(i.name, i.unit, flag=i.flag) for i in self.indicators]

    def compute_score_range(self, values: Floats) -> tuple[Floats, Floats]:
        """Return each row's minimum and maximum score over all values of its missing inputs."""
        low, high = (
            compute_scores(self.indicators, values, [bound(i.points) for i in self.indicators])
            for bound in (min, max)
        )
        return low, high


def compute_scores(
    indicators: tuple[ScorecardIndicator, ...], values: Floats, missing_points: list[int]
) -> Floats:
    """Return the scores of `values`, shape (rows, indicators); NaN gets `missing_points`."""
    total = np.zeros(len(values))
    for indicator, column, points in zip(indicators, values.T, missing_points, strict=True):
        total += indicator.weight * indicator.get_points(column, points)
    return np.round(total, DECIMALS)
