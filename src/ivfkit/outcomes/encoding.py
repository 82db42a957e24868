"""Numeric encoding of features, with parameters fitted on training rows only."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ivfkit.model_selection.splitters import subsample_stratified
from ivfkit.outcomes.dataset import Dataset, Feature
from ivfkit.stats.arrays import Flags, Floats, Integers

# Tails are clipped so that one outlier cannot set a feature's scale or its outermost slope.
TAIL_FRACTION = 0.001
MIN_STEPS_TO_CLIP = 10


@dataclass(frozen=True)
class FeatureEncoder:
    """The encoding of one feature; `typical` is its median or modal level.

    Numbers are clipped to [`low`, `high`] and scaled, and categories are one-hot encoded.
    `has_zeros` adds a zero indicator, as the step from 1 to 0 eggs is not linear. `has_blanks` adds
    a missing-value indicator; a missing number is imputed as `typical`.
    """

    feature: Feature
    typical: float
    scale: float
    low: float
    high: float
    has_blanks: bool
    has_zeros: bool = False

    @property
    def width(self) -> int:
        return max(len(self.feature.levels), 1) + self.has_zeros + self.has_blanks

    def clip(self, values: Floats) -> Floats:
        """Return `values` clipped to the fitted range."""
        return values if self.feature.levels else np.clip(values, self.low, self.high)

    def encode(self, values: Floats) -> Floats:
        is_missing = np.isnan(values)
        filled = np.where(is_missing, self.typical, self.clip(values))
        block = np.empty((self.width, len(values)))
        if levels := len(self.feature.levels):
            known = values if self.has_blanks else filled
            block[:levels] = known == np.arange(levels)[:, None]
        else:
            block[0] = (filled - self.typical) / self.scale
        if self.has_zeros:
            block[1] = filled == 0
        if self.has_blanks:
            block[-1] = is_missing
        return block.T


@dataclass(frozen=True)
class DesignMatrix:
    """`values` is indexed `[row, feature]` and may hold NaN; `matrix` is its numeric encoding."""

    encoders: tuple[FeatureEncoder, ...]
    values: Floats

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def matrix(self) -> Floats:
        blocks = [
            c.encode(column).T for c, column in zip(self.encoders, self.values.T, strict=True)
        ]
        return np.concatenate(blocks).T

    @property
    def feature_indices(self) -> Integers:
        """The feature index of each column of `matrix`."""
        return np.repeat(np.arange(len(self.encoders)), [c.width for c in self.encoders])

    def select_rows(self, indices: Flags | Integers | slice) -> DesignMatrix:
        return DesignMatrix(self.encoders, self.values[indices])


def fit_encoders(data: Dataset) -> tuple[FeatureEncoder, ...]:
    return tuple(
        _fit_encoder(f, column) for f, column in zip(data.features, data.values.T, strict=True)
    )


def _fit_encoder(feature: Feature, values: Floats) -> FeatureEncoder:
    known = np.sort(values[~np.isnan(values)])
    has_blanks = len(known) < len(values)
    if not len(known):
        return FeatureEncoder(feature, 0.0, 1.0, 0.0, 0.0, has_blanks)
    if feature.levels:
        mode = float(np.bincount(known.astype(np.int64)).argmax())
        return FeatureEncoder(feature, mode, 1.0, 0.0, len(feature.levels) - 1.0, has_blanks)
    step_count = np.count_nonzero(np.diff(known))
    tail_count = int(TAIL_FRACTION * len(known)) if step_count >= MIN_STEPS_TO_CLIP else 0
    low, high = float(known[tail_count]), float(known[-1 - tail_count])
    # Scaling a rare binary feature by its small standard deviation would weaken its penalty.
    scale = high - low if step_count == 1 else float(np.clip(known, low, high).std())
    scale = scale if high > low else 1.0
    median, has_zeros = float(known[len(known) // 2]), bool(low == 0 and step_count > 1)
    return FeatureEncoder(feature, median, scale, low, high, has_blanks, has_zeros)


@dataclass(frozen=True)
class EncodedSample:
    design: DesignMatrix
    outcome: Flags
    patients: Integers
    seed: int

    def __len__(self) -> int:
        return len(self.outcome)

    @property
    def matrix(self) -> Floats:
        return self.design.matrix

    @property
    def base_rate(self) -> float:
        return float(self.outcome.mean())

    def select_rows(self, indices: Flags | Integers) -> EncodedSample:
        design = self.design.select_rows(indices)
        return EncodedSample(design, self.outcome[indices], self.patients[indices], self.seed)

    def subsample(self, limit: int) -> EncodedSample:
        if len(self) <= limit:
            return self
        return self.select_rows(subsample_stratified(self.outcome, limit, self.seed))


def encode_dataset(data: Dataset, seed: int) -> EncodedSample:
    design = DesignMatrix(fit_encoders(data), data.values)
    return EncodedSample(design, data.outcome, data.patients, seed)
