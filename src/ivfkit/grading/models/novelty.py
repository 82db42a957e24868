"""Novelty detection by the Mahalanobis distance of an embedding from the training set."""

from dataclasses import dataclass

import numpy as np

from ivfkit.domain.typing import FloatArray

# The limit is `_MARGIN` times this quantile of the out-of-fold distances.
_QUANTILE, _MARGIN = 0.9, 1.6
_SHRINKAGE = 0.2


@dataclass(frozen=True)
class NoveltyDetector:
    mean: FloatArray
    whitening: FloatArray
    limit: float

    def compute_distance(self, embeddings: FloatArray) -> FloatArray:
        whitened = (embeddings - self.mean) @ self.whitening
        return np.asarray(np.sqrt((whitened * whitened).mean(axis=-1)))


def fit_novelty_detector(
    embeddings: FloatArray, folds: FloatArray
) -> tuple[NoveltyDetector, FloatArray]:
    """Return the detector, and which images it rejects when fitted without their fold."""
    distances = np.empty(len(folds))
    is_novel = np.zeros(len(folds), bool)
    for fold in np.unique(folds):
        is_test = folds == fold
        distances[is_test] = _fit_gaussian(embeddings[~is_test], 0).compute_distance(
            embeddings[is_test]
        )
    for fold in np.unique(folds):
        is_test = folds == fold
        is_novel[is_test] = distances[is_test] > compute_distance_limit(distances[~is_test])
    return _fit_gaussian(embeddings, compute_distance_limit(distances)), is_novel


def compute_distance_limit(distances: FloatArray) -> float:
    return float(_MARGIN * np.quantile(distances, _QUANTILE))


def regularize_deviations(deviations: FloatArray) -> FloatArray:
    """Return `deviations` with a floor, so that a nearly constant feature does not dominate."""
    return np.asarray(deviations + 0.25 * np.median(deviations) + 1e-4)


def _fit_gaussian(embeddings: FloatArray, limit: float) -> NoveltyDetector:
    mean, deviations = embeddings.mean(axis=0), regularize_deviations(embeddings.std(axis=0))
    standard = ((embeddings - mean) / deviations).astype(np.float64)
    variances, axes = np.linalg.eigh(standard.T @ standard / len(standard))
    whitening = axes / np.sqrt(np.maximum(variances, 0) + _SHRINKAGE) / deviations[:, None]
    return NoveltyDetector(mean, whitening.astype(np.float32), limit)
