"""The scaling of a grader's inputs for ridge regression, at one clinic or over all."""

from dataclasses import dataclass

import numpy as np

from ivfkit.domain.typing import FloatArray
from ivfkit.grading.models.scorers import PROBE_SIZE

PENALTY = 1.0  # for the network's outputs and the named features, each of unit total variance


@dataclass(frozen=True)
class RidgeScaling:
    """Input statistics. An input row is the network's outputs, standardised features, and 1."""

    mean: FloatArray
    std: FloatArray

    @classmethod
    def from_sums(cls, image_count: float, sums: FloatArray, squares: FloatArray) -> RidgeScaling:
        mean = sums / image_count
        return cls(mean, np.sqrt(np.maximum(squares / image_count - mean**2, 0)))

    @property
    def features(self) -> FloatArray:
        return np.array([self.mean[PROBE_SIZE:], self.std[PROBE_SIZE:] + 1e-3])

    @property
    def offset(self) -> FloatArray:
        return np.asarray(np.r_[self.mean[:PROBE_SIZE], np.zeros(len(self.mean) - PROBE_SIZE + 1)])

    @property
    def multiplier(self) -> FloatArray:
        std, count = self.std[:PROBE_SIZE], len(self.mean) - PROBE_SIZE
        multiplier = 1 / (std + 0.1 * std.mean() + 1e-6)
        multiplier /= np.linalg.norm(std * multiplier) + 1e-6
        return np.asarray(np.r_[multiplier, np.full(count, count**-0.5), 0.3])

    def unscale_weights(self, weights: FloatArray) -> FloatArray:
        """Return weights on the inputs, from `weights` on `(inputs - offset) * multiplier`."""
        unscaled = weights * self.multiplier
        unscaled[..., -1] -= unscaled @ self.offset
        return unscaled

    def to_raw_features(self, weights: FloatArray) -> FloatArray:
        """Return weights on raw features, from `weights` on standardised ones."""
        mean, std = self.features
        return _transform_feature_weights(weights, -mean / std, 1 / std)

    def to_standardised_features(self, weights: FloatArray) -> FloatArray:
        """Return the inverse of `to_raw_features(weights)`."""
        return _transform_feature_weights(weights, *self.features)


def solve_linear_surrogate(products: FloatArray, cross_products: FloatArray) -> FloatArray:
    """Return ridge coefficients on standardised features and 1, from their sums of products."""
    count = len(products) - 1
    penalty = np.diag([*[count] * count, 0])
    return np.asarray(np.linalg.solve(products + penalty, cross_products.T).T)


def _transform_feature_weights(
    weights: FloatArray, shift: FloatArray, scale: FloatArray
) -> FloatArray:
    transformed, feature_slice = weights.copy(), slice(-len(shift) - 1, -1)
    transformed[..., -1] += weights[..., feature_slice] @ shift
    transformed[..., feature_slice] *= scale
    return transformed
