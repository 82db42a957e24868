"""From scores to calibrated probabilities on an ordered scale: a proportional-odds model."""

from dataclasses import dataclass

import numpy as np

from ivfkit.domain.typing import FloatArray

ABSTAINED = -1
_SHRINKAGE = 2.0
_ABSTENTION_QUANTILE = 0.01
_MARGIN_OVER_CHANCE = 0.1


@dataclass(frozen=True)
class OrdinalLink:
    """`weights` combine the heads' scores, and the ascending `cuts` separate adjacent labels.

    A grader abstains where the most probable label has less than `min_probability`.
    """

    weights: FloatArray
    cuts: FloatArray
    min_probability: float

    def compute_probabilities(self, scores: FloatArray) -> FloatArray:
        """Return `[..., label]` probabilities for `scores[..., head]`."""
        cumulative = 0.5 + 0.5 * np.tanh((self.cuts - (scores @ self.weights)[..., None]) / 2)
        return np.asarray(np.diff(cumulative.astype(np.float64), prepend=0, append=1))

    def to_arrays(self) -> dict[str, FloatArray]:
        """Return the link under the names that model files store."""
        return {
            "weights": self.weights,
            "cuts": self.cuts,
            "least": np.array([self.min_probability]),
        }

    def compute_position(self, scores: FloatArray) -> FloatArray:
        """Return the expected label index, scaled from 0 at the first label to 1 at the last."""
        position: FloatArray = self.compute_probabilities(scores) @ np.linspace(
            0, 1, len(self.cuts) + 1
        )
        return position


def fit_ordinal_link(scores: FloatArray, agreed: FloatArray, shares: FloatArray) -> OrdinalLink:
    """Return the link fitted to out-of-fold `scores[image, head]`, with non-negative weights.

    `agreed` is each image's label index; where it is negative, the vote `shares` are the target.
    """
    from scipy.optimize import minimize

    heads, labels = scores.shape[1], shares.shape[1]
    targets = np.where(agreed[:, None] >= 0, np.eye(labels)[agreed], shares)
    scores, targets = scores[targets.any(axis=1)], targets[targets.any(axis=1)]
    if not len(targets):
        scores, targets = np.zeros((1, heads)), np.zeros((1, labels))
    targets = targets + 0.25 / len(targets)  # smoothing, for a label with no votes
    mean, deviations = scores.mean(axis=0), scores.std(axis=0) + 1e-6
    standard = (scores - mean) / deviations

    def compute_loss(x: FloatArray) -> float:
        probabilities = OrdinalLink(x[:heads], np.cumsum(x[heads:]), 0).compute_probabilities(
            standard
        )
        return float(
            -(targets * np.log(probabilities + 1e-12)).sum()
            + _SHRINKAGE * x[:heads] @ x[:heads] / 2
        )

    cumulative_shares = np.cumsum(targets.sum(axis=0))[:-1] / targets.sum()
    start = np.r_[
        np.full(heads, 0.3), np.diff(np.log(cumulative_shares / (1 - cumulative_shares)), prepend=0)
    ]
    bounds = [(0, None)] * heads + [(None, None)] + [(1e-4, None)] * (labels - 2)
    x = minimize(compute_loss, start, method="L-BFGS-B", bounds=bounds).x
    weights = x[:heads] / deviations
    link = OrdinalLink(weights, np.cumsum(x[heads:]) + weights @ mean, 0)
    quantile = np.quantile(link.compute_probabilities(scores).max(axis=1), _ABSTENTION_QUANTILE)
    return OrdinalLink(
        link.weights, link.cuts, float(min(quantile, 1 / labels + _MARGIN_OVER_CHANCE))
    )
