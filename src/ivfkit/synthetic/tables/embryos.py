"""Simulated embryos with planted effects. They test the methods and support no clinical claim."""

from collections.abc import Collection

import numpy as np
import polars as pl

EFFECTS = (
    *("age", "clinical", "timings", "cleavage", "morphology", "measurements", "expansion"),
    *("movement", "embedding"),
)
RECEPTIVITY = 0.7
_EVENT_GAPS = {  # hours since the previous event: (median, standard deviation of the log)
    "tPNf": (23, 0.1),
    "t2": (2.6, 0.2),
    "t3": (11, 0.12),
    "t4": (0.7, 0.8),
    "t5": (12.5, 0.2),
    "t8": (6, 0.5),
    "tM": (30, 0.15),
    "tSB": (10, 0.3),
    "tB": (9, 0.3),
}
_EMBEDDING_SIZE = 16


def simulate_embryos(
    patient_count: int,
    seed: int,
    planted: Collection[str] = (),
    *,
    embryos_per_patient: int = 4,
    strength: float = 0.8,
    doubles: float = 0.0,
) -> pl.DataFrame:
    """Return one row per embryo; each `planted` effect adds `strength` log-odds per deviation.

    Features are independent. Every embryo is transferred, the fraction `doubles` in pairs, and
    `sacs` is the count for the whole transfer. `blastocyst` does not depend on receptivity.
    `true_chance` is the single-embryo probability, and must be dropped before training.
    """
    rng, row_count = np.random.default_rng(seed), patient_count * embryos_per_patient
    patient, number = np.divmod(np.arange(row_count), embryos_per_patient)
    z = dict(zip(EFFECTS, rng.normal(size=(len(EFFECTS), row_count)), strict=True))
    z["age"], z["clinical"] = rng.normal(size=(2, patient_count))[:, patient]
    noise = rng.normal(size=(len(_EVENT_GAPS), row_count))
    times = np.cumsum(
        [m * np.exp(s * n) for (m, s), n in zip(_EVENT_GAPS.values(), noise, strict=True)], axis=0
    )
    z["timings"] = -(noise[0] + noise[2]) / np.sqrt(2)
    multinucleated = rng.random(row_count) < 0.25
    z["cleavage"] = (0.25 - multinucleated) / np.sqrt(0.25 * 0.75)
    icm, te = rng.integers(3, size=(2, row_count))
    z["morphology"] = (icm + te - 2) / np.sqrt(4 / 3)
    embedding = rng.normal(size=(_EMBEDDING_SIZE, row_count))
    z["embedding"] = embedding.sum(0) / np.sqrt(_EMBEDDING_SIZE)
    log_odds = strength * sum((z[kind] for kind in planted), np.zeros(row_count))
    viability = 1 / (1 + np.exp(-log_odds))

    paired = (rng.random(row_count) < doubles)[patient * embryos_per_patient + number // 2 * 2]
    transfer = patient * embryos_per_patient + np.where(paired, number // 2 * 2, number)
    viable = rng.random(row_count) < viability
    receptive = (rng.random(row_count) < RECEPTIVITY)[transfer]
    letters = np.array(list("CBA"))
    return pl.DataFrame(
        {
            "patient": np.char.add("simulated-", patient.astype(str)),
            "embryo": np.char.add("E", (number + 1).astype(str)),
            "age": np.clip(35 - 4 * z["age"], 20, 48).round(),
            "bmi": np.clip(26 - 3 * z["clinical"], 16, 45).round(1),
            "grade": rng.integers(3, 7, row_count).astype(str) + letters[icm] + letters[te],
            "day": rng.choice([5, 5, 6], row_count),
            **dict(zip(_EVENT_GAPS, times.round(2), strict=True)),
            "multinucleated": multinucleated,
            "diameter_um": (170 + 15 * z["measurements"]).round(1),
            "expansion_rate": (0.05 + 0.01 * z["expansion"]).round(4),
            "movement": np.exp(0.2 * z["movement"]).round(3),
            **{f"embedding_{index}": values.round(3) for index, values in enumerate(embedding)},
            "transfer": transfer - patient * embryos_per_patient + 1,
            "sacs": np.bincount(transfer, viable & receptive)[transfer].astype(int),
            "blastocyst": viable,
            "true_chance": RECEPTIVITY * viability,
        }
    )
