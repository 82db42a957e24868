"""Synthetic tables for the benchmarks. Each builder takes a size and a random generator."""

from datetime import date

import numpy as np
import polars as pl

from ivfkit.synthetic.tables.cohorts import simulate_outcome_cohort
from ivfkit.synthetic.tables.embryos import simulate_embryos
from ivfkit.synthetic.tables.laboratory import simulate_cycles
from ivfkit.synthetic.tables.transfers import TransferEffects, simulate_transfers

DIAGNOSES = {
    "tubal": 0.12,
    "ovulatory": 0.12,
    "male_factor": 0.38,
    "unexplained": 0.31,
    "endometriosis": 0.07,
}


def sample_seed(rng):
    return int(rng.integers(2**31))


def add_missing_values(table, names, rng):
    return table.with_columns(
        pl.when(pl.Series(rng.random(table.height) > 0.1)).then(name) for name in names
    )


def build_patients(row_count, rng, varied=True):
    """Return patients; `varied` adds fractional ages, BMI and 10% missing values."""
    cycles = rng.choice(7, row_count, p=(0.58, 0.2, 0.1, 0.05, 0.03, 0.02, 0.02))
    pregnancies = rng.binomial(cycles, 0.15)
    table = pl.DataFrame(
        {
            "age": rng.normal(35, 4.5, row_count).clip(20, 48).round(2 if varied else 0),
            "oocytes": rng.negative_binomial(2.5, 0.21, row_count).clip(0, 60),
            "previous_cycles": cycles,
            "previous_pregnancies": pregnancies,
            "previous_births": rng.binomial(pregnancies, 0.7),
            **{
                name: rng.binomial(1, prevalence, row_count)
                for name, prevalence in DIAGNOSES.items()
            },
        }
    )
    if not varied:
        return table
    table = table.with_columns(bmi=rng.normal(25, 4, row_count).clip(16, 48).round(1))
    return add_missing_values(table, table.columns[1:], rng)


def build_cycles(row_count, rng):
    """Return cycles with twelve inputs, three of them with missing values, and the outcome."""
    table = pl.DataFrame(simulate_outcome_cohort(row_count, sample_seed(rng)).table)
    transferred = pl.col("live_birth") | (
        pl.Series(rng.random(row_count) < 0.8) & (pl.col("oocytes") > 0)
    )
    table = table.with_columns(live_birth=pl.col("live_birth") & (pl.col("oocytes") > 0))
    table = table.with_columns(embryos_transferred=transferred.cast(pl.Int8))
    return add_missing_values(table, ("amh", "fsh", "bmi"), rng)


def build_wide_cycles(column_count, rng):
    """Return 2,000 cycles with `column_count` extra columns; every fifth has eight categories."""
    markers = {
        f"marker_{index}": rng.normal(size=2000).round(3)
        if index % 5
        else rng.choice(list("abcdefgh"), 2000)
        for index in range(column_count)
    }
    return build_cycles(2000, rng).hstack(pl.DataFrame(markers))


def build_transfers(row_count, rng):
    table = simulate_transfers(row_count, sample_seed(rng), TransferEffects(per_te_letter=0.3))
    available = pl.col("embryos_transferred") + pl.Series(rng.poisson(1.5, row_count))
    return table.drop(pl.selectors.starts_with("true_")).with_columns(embryos_available=available)


def build_embryos(row_count, rng):
    table = simulate_embryos(row_count // 4, sample_seed(rng), ("age", "timings", "morphology"))
    return table.drop("true_chance", "blastocyst", pl.selectors.starts_with("embedding"))


def build_laboratory_cycles(row_count, rng):
    return simulate_cycles(row_count, date(2026, 1, 1), 1825, sample_seed(rng))


def build_scores(row_count, rng, clinics=4):
    """Return about three embryos per patient, with true risk, a vendor score and the outcome."""
    patient = rng.integers(row_count // 3, size=row_count)
    age = rng.integers(24, 46, row_count // 3)[patient]
    logit = -0.6 - 0.08 * (age - 34) + rng.normal(0, 0.6, row_count)
    risk = 1 / (1 + np.exp(-logit))
    return pl.DataFrame(
        {
            "patient": patient,
            "age": age,
            "clinic": rng.integers(clinics, size=row_count),
            "risk": risk.round(6),
            "vendor": (5 + logit + rng.normal(0, 1, row_count)).round(1),
            "born": (rng.random(row_count) < risk).astype(int),
        }
    ).with_columns(pl.format("P{}", "patient"), pl.format("clinic {}", "clinic"))


def build_ratings(subjects, rng, raters=12, categories=5):
    truth = rng.integers(categories, size=subjects)
    rated = np.where(
        rng.random((raters, subjects)) < 0.6,
        truth,
        rng.integers(categories, size=(raters, subjects)),
    )
    labels = np.array([f"kind {index}" for index in range(categories)])
    table = pl.DataFrame({f"rater {index}": labels[row] for index, row in enumerate(rated)})
    return add_missing_values(table, table.columns, rng).with_row_index("id")


def build_studies(row_count, rng):
    totals = rng.integers(40, 300, (2, row_count))
    rates = 1 / (1 + np.exp(-rng.normal([[1], [-1.5]], 0.6, (2, row_count))))
    (tp, fp), (fn, tn) = (calls := rng.binomial(totals, rates)), totals - calls
    names = {
        "study": [f"Study {index}" for index in range(row_count)],
        "group": rng.choice(["a", "b"], row_count),
    }
    return pl.DataFrame({**names, "TP": tp, "FP": fp, "FN": fn, "TN": tn})
