"""Simulated fresh transfers with planted effects. They support no clinical claim."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import expit


@dataclass(frozen=True, kw_only=True)
class TransferEffects:
    """Effects in log-odds, relative to a first cycle at age 30 with an average cleavage embryo."""

    receptivity: float = 0.8
    receptivity_per_cycle: float = -0.15
    viability: float = -0.3
    viability_per_year: float = -0.12
    blastocyst: float = 0.6
    icsi: float = 0.0
    per_te_letter: float = 0.0
    splitting: float = -4.2
    paired: float = 0.0
    """The unobserved shift in receptivity of patients who receive two embryos."""


def simulate_transfers(count: int, seed: int, effects: TransferEffects) -> pl.DataFrame:
    """Return `count` transfers in standard columns, with latent probabilities in `true_*`.

    Double transfer is more frequent at higher ages and at the cleavage stage.
    """
    rng = np.random.default_rng(seed)
    age = rng.uniform(27, 43, count).round(1)
    cycles = rng.choice(4, count, p=(0.55, 0.25, 0.12, 0.08))
    blastocyst, icsi = rng.random(count) < 0.65, rng.random(count) < 0.5
    is_double = rng.random(count) < expit(0.15 * (age - 35) - 0.8 * blastocyst + 0.3 * cycles)
    te = np.sort(rng.integers(0, 3, (2, count)), axis=0)[::-1]
    receptivity = expit(
        effects.receptivity + effects.receptivity_per_cycle * cycles + effects.paired * is_double
    )
    viability = expit(
        effects.viability
        + effects.viability_per_year * (age - 30)
        + effects.icsi * icsi
        + blastocyst * (effects.blastocyst + effects.per_te_letter * (te - 1))
    )
    implanted = (rng.random((2, count)) < viability) & (rng.random(count) < receptivity)
    implanted[1] &= is_double
    split = implanted & (rng.random((2, count)) < expit(effects.splitting))
    grades = np.where(blastocyst, np.array(["4BC", "4BB", "4BA"])[te], "")
    return pl.DataFrame(
        {
            "age": age,
            "previous_cycles": cycles,
            "icsi": icsi,
            "stage": np.where(blastocyst, "blastocyst", "cleavage"),
            "grade": grades[0],
            "second_grade": np.where(is_double, grades[1], ""),
            "embryos_transferred": 1 + is_double,
            "babies": implanted.sum(axis=0) + split.sum(axis=0),
            "true_receptivity": receptivity,
            "true_viability": viability[0],
            "true_second_viability": viability[1],
        }
    )
