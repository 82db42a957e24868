"""Simulated laboratory cycles. The rates are arbitrary, and support no clinical claim."""

from datetime import date, timedelta

import numpy as np
import polars as pl

OPERATORS = ("Synthetic A", "Synthetic B", "Synthetic C")
GIVEN_NAMES = (
    *("Ada", "Bea", "Cleo", "Dora", "Elif", "Faye"),
    *("Gita", "Hana", "Inès", "Juno", "Kira", "Lena"),
)
_SYLLABLES = ("al", "ber", "cor", "dan", "el", "fin", "gar", "hol", "ka", "lin", "mor", "nes")


def simulate_cycles(count: int, last_day: date, days: int, seed: int) -> pl.DataFrame:
    """Return `count` cycles over `days` days, two per patient, in the columns of `import`.

    The ICSI fertilisation rate is lowered in the fourth month before `last_day`.
    """
    rng = np.random.default_rng(seed)
    patient = np.arange(count) // 2
    days_ago = rng.permutation(count) * days // count
    days_ago[1::2] += days_ago[1::2] == days_ago[: count // 2 * 2 : 2]
    dates = pl.Series("date", np.datetime64(last_day) - days_ago.astype("timedelta64[D]"))
    final_age = np.clip(rng.normal(35, 4, count), 24 + days / 365, 45)[patient]
    born = np.datetime64(last_day) - (final_age * 365.25).astype("timedelta64[D]")
    age = np.floor(final_age - days_ago / 365.25)
    oocytes, icsi = rng.poisson(np.clip(22 - 0.35 * age, 2, None)) + 1, rng.random(count) < 0.65
    treated = np.where(icsi, np.maximum(rng.binomial(oocytes, 0.82), 1), oocytes)
    affected_month = (last_day - timedelta(120)).replace(day=1)
    is_affected_month = (dates.dt.truncate("1mo") == affected_month).to_numpy()
    damaged = rng.binomial(treated, 0.05 * icsi)
    rate = np.where(icsi, np.where(is_affected_month, 0.5, 0.78), 0.66 * (rng.random(count) > 0.03))
    fertilised = rng.binomial(treated - damaged, rate)
    cleaved = rng.binomial(fertilised, 0.97)
    blastocysts = rng.binomial(cleaved, 0.5)
    transferred = np.minimum(blastocysts, 1 + (rng.random(count) < 0.2))
    sacs = rng.binomial(transferred, np.clip(1.15 - 0.021 * age, 0.05, 0.6))
    babies = rng.binomial(sacs, 0.82)
    given_names, syllables = rng.choice(GIVEN_NAMES, count), rng.choice(_SYLLABLES, (count, 3))
    col, operator = pl.col, rng.choice(OPERATORS, count)
    frame = pl.DataFrame(
        {
            "patient": [f"SYN-{n + 1:06}" for n in patient],
            "name": [
                f"{given_names[n]} {''.join(syllables[n]).capitalize()} (synthetic)"
                for n in patient
            ],
            "born": born,
            "date": dates,
            "operator": operator,
            "icsi": icsi,
            "amh": np.round(rng.lognormal(0.7, 0.5, count), 1),
            "bmi": np.round(np.clip(rng.normal(24, 3, count), 17, 40), 1),
            "oocytes": oocytes,
            "injected": treated * icsi,
            "inseminated": treated * ~icsi,
            "damaged": damaged,
            "fertilised": fertilised,
            "cleaved": cleaved,
            "four_cells": rng.binomial(cleaved, 0.62),
            "eight_cells": rng.binomial(cleaved, 0.55),
            "blastocysts": blastocysts,
            "embryos_transferred": transferred,
            "sacs": sacs,
            "babies": babies,
        }
    )
    has_transfer, elapsed_days = col("embryos_transferred") > 0, pl.lit(pl.Series(days_ago))
    return frame.with_columns(
        transfer_date=pl.when(has_transfer).then(col("date") + timedelta(5)),
        transfer_operator=pl.when(has_transfer).then("operator"),
        stage=pl.when(has_transfer).then(pl.lit("blastocyst")),
        sacs=pl.when(has_transfer & (elapsed_days > 40)).then("sacs"),
        babies=pl.when(has_transfer & (elapsed_days > 280)).then("babies"),
        live_birth=pl.when(has_transfer & (elapsed_days > 280)).then(col("babies") > 0),
    )
