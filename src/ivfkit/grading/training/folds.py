"""The input and the result of either training method."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ivfkit.domain.typing import FloatArray
from ivfkit.grading.models.ordinal import OrdinalLink, fit_ordinal_link
from ivfkit.grading.models.perceptron import PerceptronDesign
from ivfkit.grading.training.dataset import ScaleLabels
from ivfkit.model_selection.splitters import BalancedGroupFolds

FOLD_COUNT = 5
SEED_COUNT = 3


@dataclass(frozen=True)
class GradingDataset:
    """A row for each image. `features` are standardized."""

    views: FloatArray
    features: FloatArray
    labels: tuple[ScaleLabels, ...]
    groups: FloatArray

    @property
    def targets(self) -> FloatArray:
        """`[image, scale]`, from -1 at the first label to 1 at the last; NaN with no vote."""
        return np.stack([2 * labels.positions - 1 for labels in self.labels], axis=1)

    def links(self, scores: FloatArray, rows: FloatArray) -> tuple[OrdinalLink, ...]:
        """Return a link for each scale, fitted to `scores[image, scale, head]` on `rows`."""
        return tuple(
            fit_ordinal_link(scores[rows, index], labels.agreed[rows], labels.shares[rows])
            for index, labels in enumerate(self.labels)
        )

    def split_groups(
        self, shares: Sequence[float], seed: int, rows: FloatArray | None = None
    ) -> FloatArray:
        """Return each row's part, or -1 outside `rows`, with groups whole and grades balanced."""
        rows = np.ones(len(self.groups), bool) if rows is None else rows
        parts = np.full(len(rows), -1)
        splitter = BalancedGroupFolds(shares, seed)
        parts[rows] = splitter.assign_folds(self.targets[rows, 0], self.groups[rows])
        return parts

    def folds(self, seed: int, rows: FloatArray | None = None) -> FloatArray:
        """Return a fold index for each of `rows`, of `FOLD_COUNT` folds or one for each group."""
        return self.split_groups([1.0] * FOLD_COUNT, seed, rows)


@dataclass(frozen=True)
class HeldOutScores:
    """Scores as `[image, scale, head]` for `rows` that had no part in them or in `links`."""

    rows: FloatArray
    scores: FloatArray
    links: tuple[OrdinalLink, ...]


@dataclass(frozen=True)
class FittedEnsemble:
    """`reruns` repeat the first of the `trials` with other seeds.

    `scores` are every image's from members that did not train on it.
    """

    arrays: dict[str, FloatArray]
    links: tuple[OrdinalLink, ...]
    scores: FloatArray
    embeddings: FloatArray
    trials: tuple[HeldOutScores, ...]
    reruns: tuple[HeldOutScores, ...]
    evaluation: str
    designs: tuple[PerceptronDesign, ...] = ()
    search: tuple[float, ...] = ()
