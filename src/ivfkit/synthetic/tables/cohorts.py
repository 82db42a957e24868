"""Simulated cycles whose true model is known. They support no clinical claim."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ivfkit.stats.intervals import Floats


@dataclass(frozen=True)
class PlantedIndicator:
    """A band starts at each of `cuts`; `points` has one entry for each band."""

    cuts: Sequence[float]
    points: Sequence[int]
    weight: float


# Every indicator differs from the published card, so that a fallback to it fails recovery tests.
PLANTED_CARD = {
    "age": PlantedIndicator((30, 34, 39), (4, 3, 2, 1), 0.26),
    "bmi": PlantedIndicator((), (4,), 0.0),
    "fsh": PlantedIndicator((6, 8, 11), (4, 3, 2, 1), 0.11),
    "afc": PlantedIndicator((8, 12, 17), (1, 2, 3, 4), 0.13),
    "amh": PlantedIndicator((1.2, 2.2, 4.0), (1, 2, 3, 4), 0.16),
    "oocytes": PlantedIndicator((4, 7, 10, 14, 19), (1, 2, 3, 4, 3, 2), 0.20),
    "endometrium": PlantedIndicator((8.5, 10.5, 12.5), (1, 2, 3, 4), 0.14),
}


@dataclass(frozen=True)
class SimulatedCohort:
    """Input `columns` by standard name, with each cycle's true `probability` and `outcome`."""

    columns: dict[str, Floats]
    patient: NDArray[np.int64]
    probability: Floats
    outcome: NDArray[np.bool_]

    @property
    def table(self) -> dict[str, NDArray[Any]]:
        """The observable columns: `patient`, the inputs, and the outcome as `live_birth`."""
        return {"patient": self.patient, **self.columns, "live_birth": self.outcome}


def simulate_scorecard_cohort(
    cycle_count: int, seed: int, card: Mapping[str, PlantedIndicator] = PLANTED_CARD
) -> SimulatedCohort:
    """Return one cycle per patient, with log-odds linear in the score of `card`."""
    rng = np.random.default_rng(seed)
    columns = _sample_indicators(rng, cycle_count, reserve_loading=0.0)
    score = np.zeros(cycle_count)
    for name, planted in card.items():
        band = np.searchsorted(planted.cuts, columns[name], side="right")
        score += planted.weight * np.array(planted.points)[band]
    log_odds = -1.2 + 2.4 * (score - score.mean())
    return _sample_outcomes(rng, columns, np.arange(cycle_count), log_odds)


def simulate_outcome_cohort(cycle_count: int, seed: int) -> SimulatedCohort:
    """Return about two cycles per patient, with correlated inputs and smooth effects.

    Age, AMH, oocytes, endometrium, previous cycles and tubal factor have effects; other columns are
    noise.
    """
    rng = np.random.default_rng(seed)
    patient = np.sort(rng.integers(max(1, cycle_count // 2), size=cycle_count))
    indicators = _sample_indicators(rng, cycle_count, reserve_loading=0.5)
    columns = {name: values[patient] for name, values in indicators.items()}
    columns["oocytes"] = rng.poisson(columns["oocytes"]).astype(float)
    columns["previous_cycles"] = rng.poisson(0.9, cycle_count).astype(float)
    for flag in ("tubal", "ovulatory", "male_factor", "endometriosis"):
        columns[flag] = (rng.random(cycle_count) < 0.2).astype(float)[patient]
    log_odds = (
        -0.9
        - 0.18 * np.logaddexp(0, columns["age"] - 34)
        + 0.2 * np.log(columns["amh"])
        + 1.2 * (np.tanh(columns["oocytes"] / 7) - 0.75)
        + 0.4 * np.tanh((columns["endometrium"] - 9) / 3)
        - 0.12 * columns["previous_cycles"]
        - 0.3 * columns["tubal"]
    )
    return _sample_outcomes(rng, columns, patient, log_odds)


def _sample_indicators(
    rng: np.random.Generator, count: int, reserve_loading: float
) -> dict[str, Floats]:
    """Return indicators; `reserve_loading` links age and ovarian markers to one latent factor."""
    reserve = rng.normal(size=count)

    def sample_normal(loading: float = 0.0) -> Floats:
        return loading * reserve + math.sqrt(1 - loading**2) * rng.normal(size=count)

    return {
        "age": np.round(33 + 5 * sample_normal(-reserve_loading)).clip(20, 47),
        "bmi": np.round(23 * np.exp(0.15 * sample_normal()), 1).clip(15, 45),
        "fsh": np.round(7.5 * np.exp(0.35 * sample_normal(-reserve_loading)), 1).clip(1, 40),
        "afc": np.round(12 * np.exp(0.5 * sample_normal(reserve_loading))).clip(0, 60),
        "amh": np.round(2.2 * np.exp(0.8 * sample_normal(reserve_loading)), 2).clip(0.05, 20),
        "oocytes": np.round(10 * np.exp(0.65 * sample_normal(reserve_loading))).clip(0, 45),
        "endometrium": np.round(10.5 + 2.4 * sample_normal(), 1).clip(3, 20),
    }


def _sample_outcomes(
    rng: np.random.Generator,
    columns: dict[str, Floats],
    patient: NDArray[np.int64],
    log_odds: Floats,
) -> SimulatedCohort:
    probability = 1 / (1 + np.exp(-log_odds))
    return SimulatedCohort(columns, patient, probability, rng.random(len(patient)) < probability)
