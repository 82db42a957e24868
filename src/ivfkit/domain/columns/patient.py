"""Columns that describe a patient, a cycle or an outcome.

The ranges catch typing errors. They are wider than any model's training range, which each model
checks for itself.
"""

from dataclasses import replace

from ivfkit.domain.columns.column import (
    add_levels,
    define_column,
    define_count,
    define_number,
    define_units,
)
from ivfkit.domain.identifiers import get_identifier_error

AMH_PMOL_PER_NG = 7.14

_YEAR_UNITS = define_units("years, year, yrs, yr, y")
_AMH_UNITS = define_units("ng/mL, µg/L, ug/L, mcg/L") | dict.fromkeys(
    ("pmol/L", "pM"), 1 / AMH_PMOL_PER_NG
)

PATIENT = replace(
    define_column(
        "patient",
        "label",
        "patient id, patient no, patient number, patient code, pid, mrn, woman id",
        "patient name, pat id, pat no, pat nr, pt id, pt no, patient nr, patient num, patient ref, "
        "patient identifier, female id, hospital number, hospital no, medical record number, "
        "couple, couple id, subject, subject id, subject no, woman, case id, case no, case number",
    ),
    refusal=get_identifier_error,
)
CYCLE = replace(
    define_column("cycle", "text", "cycle id, cycle no, cycle number"), refusal=get_identifier_error
)
DONOR_EGGS = add_levels(
    define_column(
        "donor_eggs",
        "flag",
        "donor egg, donor oocytes, donor oocyte, egg donation, oocyte donation",
        "egg source, oocyte source, source of eggs, source of oocytes, egg origin, oocyte origin, "
        "own or donor eggs, own/donor, donor cycle",
    ),
    yes="donor, donated, donation, donor egg, donor eggs, donor oocyte, donor oocytes, egg donor, "
    "egg donation, oocyte donation, recipient, heterologous",
    no="own, own egg, own eggs, own oocyte, own oocytes, autologous, patient, self, non donor, "
    "homologous",
)
OUTCOME = add_levels(
    define_column("outcome", "flag"),
    unknown="pending, awaited, not transferred, untransferred, discarded, lost to follow-up",
    yes="positive, pos, success",
    no="negative, neg, failure",
)
"""A binary result, such as a live birth: `OUTCOME.at("LB")`. A pending result reads as null."""
LIVE_BIRTH = replace(
    OUTCOME,
    name="live_birth",
    synonyms=("birth", "lb", "live births", "babies", "outcome"),
    levels={**OUTCOME.levels, "yes": (*OUTCOME.levels["yes"], "2", "3", "4")},
)
BABIES = replace(
    define_count(
        "babies", "live births, number of live births, births, babies born, n babies, outcome", 6
    ),
    unknown=OUTCOME.unknown,
)
EMBRYOS_TRANSFERRED = define_count(
    "embryos_transferred",
    "transferred, number transferred, n transferred, number of embryos transferred",
    10,
)
YEAR = define_count("year", "year of treatment, treatment year", 2200, low=1978)

CLINICAL_COLUMNS = (
    replace(
        define_number(
            "age",
            "female age, maternal age, patient age, woman age, woman's age, age of woman, age at "
            "treatment, patient age at treatment, age at egg collection, age at retrieval",
            _YEAR_UNITS,
            14,
            60,
        ),
        last_resorts=("egg age",),
    ),
    define_number(
        "donor_age", "egg donor age, oocyte donor age, age of donor", _YEAR_UNITS, 16, 50
    ),
    define_number("bmi", "body mass index, female bmi", define_units("kg/m², kg/m^2"), 12, 70),
    replace(
        define_number(
            "fsh",
            "basal fsh, baseline fsh, day 3 fsh, bfsh",
            define_units("IU/L, mIU/mL, U/L"),
            0,
            200,
        ),
        accepts_limits=True,
    ),
    replace(
        define_number("amh", "anti-Müllerian hormone, serum amh, amh level", _AMH_UNITS, 0, 50),
        usual_high=10,
        accepts_limits=True,
    ),
    define_number(
        "endometrium",
        "endometrial thickness, endometrium thickness, endo, EMT, lining, lining thickness",
        define_units("mm", cm=10),
        1,
        30,
    ),
    replace(
        define_count("afc", "antral follicle count, antral follicles", 150), accepts_limits=True
    ),
    define_count(
        "oocytes",
        "eggs, oocytes retrieved, oocytes collected, eggs collected, eggs retrieved, retrieved "
        "oocytes, number of oocytes, no of oocytes, number of eggs, oocyte count, egg count, "
        "n oocytes, fresh eggs collected, COC, COCs",
        100,
    ),
    define_count("previous_cycles", "prior cycles, previous ivf cycles, previous attempts", 30),
    define_count(
        "previous_births", "prior births, previous live births, prior live births, parity", 20
    ),
    define_count("previous_pregnancies", "prior pregnancies, gravidity", 30),
    define_count("embryos_available", "available embryos, usable embryos", 60),
    define_column("tubal", "flag", "tubal factor, tubal disease"),
    define_column("ovulatory", "flag", "ovulatory disorder, ovulatory dysfunction, anovulation"),
    define_column("male_factor", "flag", "male infertility, male factor infertility"),
    define_column("unexplained", "flag", "unexplained infertility, idiopathic"),
    define_column("endometriosis", "flag"),
    define_column("diminished_reserve", "flag", "diminished ovarian reserve, DOR"),
    define_column("uterine", "flag", "uterine factor"),
    DONOR_EGGS,
    define_column("icsi", "flag"),
    add_levels(
        define_column("stage", "category", "embryo stage, transfer stage, stage at transfer"),
        cleavage="cleavage stage, day 2, day 3, d2, d3",
        blastocyst="blast, blastocyst stage, day 5, day 6, day 7, d5, d6, d7",
    ),
)
