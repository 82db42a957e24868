"""A fitted outcome model: encoders, a predictor, and replicates for confidence intervals."""

from dataclasses import dataclass

import numpy as np

from ivfkit.outcomes.encoding import DesignMatrix, FeatureEncoder
from ivfkit.outcomes.estimators.predictors import LinearSplineModel, Predictor, compute_scores
from ivfkit.stats.arrays import Floats, to_probability

REPLICATE_COUNT = 20
# The 97.5% quantile of Student's t with `REPLICATE_COUNT - 1` degrees of freedom.
T_QUANTILE = 2.093


@dataclass(frozen=True)
class PlattScaling:
    """The affine map from a predictor's score to calibrated log-odds."""

    intercept: float
    slope: float

    def __call__(self, scores: Floats) -> Floats:
        return self.intercept + self.slope * scores


@dataclass(frozen=True)
class OutcomeModel:
    """`predictors[0]` gives the estimate; the others are fitted on random halves of the patients.

    The standard deviation of the half-sample fits estimates the standard error of the full fit. It
    omits model misspecification, which is estimated from the disagreement with `reference_models`
    of other families.
    """

    family: str
    encoders: tuple[FeatureEncoder, ...]
    predictors: tuple[Predictor, ...]
    calibrations: tuple[PlattScaling, ...]
    reference_models: tuple[Predictor, ...]

    def predict_log_odds(self, values: Floats) -> Floats:
        """Return calibrated log-odds for `values`, indexed `[row, feature]`."""
        (scores,) = compute_scores([self.predictors[0]], DesignMatrix(self.encoders, values))
        return self.calibrations[0](scores)

    def predict_probability(self, values: Floats) -> Floats:
        return to_probability(self.predict_log_odds(values))

    def extract_additive_model(self, column: int) -> OutcomeModel | None:
        """Return the term of feature `column`, up to a constant, or `None` unless a spline."""
        full_fit = self.predictors[0]
        if not isinstance(full_fit, LinearSplineModel):
            return None
        encoder, start = self.encoders[column], sum(c.width for c in self.encoders[:column])
        spline = full_fit.select_columns(np.arange(start, start + encoder.width))
        return OutcomeModel(self.family, (encoder,), (spline,), self.calibrations[:1], ())

    def compute_margins(self, values: Floats) -> tuple[Floats, Floats]:
        """Return the distances from the estimate to the 95% bounds (low, high), in log-odds."""
        scores = compute_scores(
            [*self.predictors, *self.reference_models], DesignMatrix(self.encoders, values)
        )
        own_scores, reference_models = np.split(scores, [len(self.predictors)])
        estimate, *replicates = (
            c(row) for c, row in zip(self.calibrations, own_scores, strict=True)
        )
        sampling_margin = T_QUANTILE * np.std(replicates, axis=0, ddof=1)
        differences = reference_models - estimate
        return sampling_margin - differences.min(0, initial=0), sampling_margin + differences.max(
            0, initial=0
        )
