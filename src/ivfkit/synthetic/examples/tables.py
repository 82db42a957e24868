"""Synthetic example tables. Their effects are planted, and they support no clinical claim."""

from datetime import date

import numpy as np
import polars as pl

from ivfkit.synthetic.tables.embryos import simulate_embryos
from ivfkit.synthetic.tables.laboratory import simulate_cycles
from ivfkit.synthetic.tables.transfers import TransferEffects, simulate_transfers

PATIENT = "SYN-A"
_PATIENTS = f"""\
patient,age,bmi,fsh,afc,amh (ng/mL),oocytes,endometrium,previous_cycles,previous_births,tubal,icsi
{PATIENT},36,23,7.1,12,2.1,9,10.5,0,0,yes,yes
SYN-B,41,27,11.4,6,0.7,4,8.2,2,0,no,yes
SYN-C,29,21,5.8,19,4.3,16,11.3,1,1,no,no
"""
_EMBRYOS = f"""\
patient,embryo,age,grade,day,pn,t2,t3,t4,t5,t8,tB,clinic,vendor
{PATIENT},E1,36,3BB,5,2,26.5,37.4,38.1,51.0,57.2,109,North,5.8
{PATIENT},E2,36,4AA,5,2,25.1,35.9,36.4,49.3,54.0,103,North,8.1
{PATIENT},E3,36,MOR,5,2,29.8,42.0,44.9,58.6,70.1,,North,2.4
{PATIENT},E4,36,2,5,2,27.7,39.3,40.2,54.4,62.5,116,North,4.0
{PATIENT},E5,36,4CC,5,2,26.9,38.6,39.0,52.8,60.3,108,North,3.7
{PATIENT},E6,36,5AA,5,2,24.6,35.2,35.8,48.9,53.1,101,North,8.6
"""
_PGT = f"patient,embryo,pgt\n{PATIENT},E2,euploid\n{PATIENT},E6,aneuploid\n{PATIENT},E5,mosaic\n"
_STUDIES = """\
study,year,type,input,TP,FP,FN,TN,Participants,Predictors,Outcome,Analysis
Synthetic A,2014,paper,still,40,15,10,85,low,low,low,low
Synthetic B,2017,paper,still,70,60,50,120,low,low,low,low
Synthetic C,2019,abstract,still,22,14,12,30,unclear,low,low,high
Synthetic D,2020,paper,time-lapse,96,51,33,140,low,low,low,low
Synthetic E,2021,paper,time-lapse,58,44,19,71,low,low,low,low
Synthetic F,2023,paper,time-lapse,131,70,62,205,high,low,low,low
"""


def build_example_tables() -> dict[str, pl.DataFrame]:
    """Return each example table by its file name."""
    csv_texts = {"patients": _PATIENTS, "embryos": _EMBRYOS, "pgt": _PGT, "studies": _STUDIES}
    transfers = simulate_transfers(600, 0, TransferEffects()).drop("^true_.*$")
    return {
        **{f"{name}.csv": pl.read_csv(text.encode()) for name, text in csv_texts.items()},
        "cycles.xlsx": _build_cycles(),
        "transfers.xlsx": transfers,
        "history.xlsx": _build_history(),
        "grades.csv": _build_ratings(),
    }


def _build_cycles() -> pl.DataFrame:
    cycles = simulate_cycles(1200, date(2026, 6, 30), 2000, 0).rename({"amh": "amh (ng/mL)"})
    noise = np.random.default_rng(0).normal(0, 2, cycles.height)
    age = ((pl.col("date") - pl.col("born")).dt.total_days() / 365.25).floor()
    return (
        cycles.with_columns(age=age)
        .drop("born")
        .with_columns(
            live_birth=pl.when(pl.col("embryos_transferred") > 0)
            .then("live_birth")
            .otherwise(False),
            vendor=(pl.col("blastocysts") - pl.col("age") / 3 + 15 + noise).round(1),
        )
    )


def _build_history() -> pl.DataFrame:
    """Return single-embryo transfers with a vendor score from 1 to 10."""
    embryos = simulate_embryos(150, 0, ("age", "timings", "morphology"))
    rng, size = np.random.default_rng(0), embryos.height
    return embryos.select(
        *("patient", "embryo", "age", "grade", "day", "t2", "t3", "t4", "t5", "t8", "tB"),
        *("transfer", "sacs", "blastocyst"),
        live_birth=(pl.col("sacs") > 0) & pl.Series(rng.random(size) < 0.85),
        clinic=pl.Series(np.repeat(["North", "South"], size // 2)),
    ).with_columns(
        vendor=(2 + 9 * embryos["true_chance"] + pl.Series(rng.normal(0, 1.5, size)))
        .clip(1, 10)
        .round(1)
    )


def _build_ratings() -> pl.DataFrame:
    rng = np.random.default_rng(0)
    truth, letters = rng.integers(3, size=60), np.array(list("ABC"))
    ratings = {
        rater: letters[np.where(rng.random(60) < 0.75, truth, rng.integers(3, size=60))]
        for rater in ("anna", "ben", "cara", "network")
    }
    return pl.DataFrame({"image": [f"synthetic-{n}" for n in range(1, 61)], **ratings})
