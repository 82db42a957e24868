"""From the network's latents to calibrated probabilities, one Gardner grade and a score."""

from dataclasses import dataclass

import numpy as np

from ivfkit.domain.grade import FULL_BLASTOCYST
from ivfkit.domain.typing import FloatArray

LABELS = {"expansion": tuple("123456"), "icm": tuple("CBA"), "te": tuple("CBA")}


@dataclass(frozen=True)
class GardnerCalibration:
    """A cumulative-logit model for each latent: expansion 1 to 4, hatching, ICM and TE.

    The probability of exceeding level `k` is `expit(slopes[i] * latent - thresholds[i][k])`.
    `noise` is each latent's standard deviation between rotated crops of one image.
    `letter_cuts` are the latents that separate C, B and A, for ICM and for TE.
    """

    slopes: tuple[float, float, float, float]
    thresholds: tuple[tuple[float, ...], ...]
    noise: tuple[float, float, float, float]
    letter_cuts: tuple[tuple[float, float], tuple[float, float]]

    def compute_probabilities(
        self, latents: FloatArray, *, hatched: bool = False
    ) -> list[FloatArray]:
        """Return the probabilities of `LABELS` by part. ICM and TE assume expansion 3 or more.

        No hatched embryo was in the training set, so the caller decides that from the zona.
        """
        expansion, (_, hatching), icm, te = (
            -np.diff(
                0.5 + 0.5 * np.tanh((slope * latent - np.array(cuts)) / 2), prepend=1, append=0
            )
            for slope, latent, cuts in zip(
                self.slopes, latents.tolist(), self.thresholds, strict=True
            )
        )
        shares = (0, 0, 1) if hatched else (1 - hatching, hatching, 0)
        return [np.r_[expansion[:3], expansion[3] * np.array(shares)], icm, te]

    def select_grade(self, latents: FloatArray, *, hatched: bool = False) -> tuple[int, ...]:
        """Return each part's index in `LABELS`; below expansion 3, only that of expansion.

        Expansion is the most probable value. The letters are cut so that each is given as often
        as embryologists give it: the most probable letter would nearly always be A.
        """
        expansion = int(self.compute_probabilities(latents, hatched=hatched)[0].argmax())
        if expansion + 1 < FULL_BLASTOCYST:
            return (expansion,)
        letters = zip(self.letter_cuts, latents[2:], strict=True)
        return expansion, *(int(np.searchsorted(cuts, latent)) for cuts, latent in letters)

    def is_grade_uncertain(self, latents: FloatArray, deviations: float) -> bool:
        """Return whether moving `latents` by `deviations` times `noise` changes the grade."""
        step = deviations * np.array(self.noise)
        return self.select_grade(latents - step) != self.select_grade(latents + step)

    def compute_score_margin(self, latents: FloatArray) -> float:
        """Return the standard deviation of the score that `noise` implies."""
        changes = [
            compute_score(self.compute_probabilities(latents + step))
            - compute_score(self.compute_probabilities(latents - step))
            for step in np.diag(self.noise)
        ]
        return float(np.linalg.norm(changes) / 2)


def compute_score(probabilities: list[FloatArray]) -> float:
    """Return the mean of the three parts' expected levels, each scaled from 0 (worst) to 1.

    ICM and TE count as 0 below expansion 3. The weights are equal because none are agreed.
    """
    expansion, icm, te = (part @ np.linspace(0, 1, len(part)) for part in probabilities)
    return float(expansion + probabilities[0][FULL_BLASTOCYST - 1 :].sum() * (icm + te)) / 3
