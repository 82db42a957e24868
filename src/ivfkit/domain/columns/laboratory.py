"""Columns of a laboratory's table of cycles, from which the indicators are counted."""

from dataclasses import replace

from ivfkit.domain.columns.column import Column, define_column, define_count
from ivfkit.domain.columns.patient import CLINICAL_COLUMNS, DONOR_EGGS, OUTCOME

DATE = Column(
    "date",
    "date",
    ("cycle date", "retrieval date", "opu date", "egg collection date", "date of retrieval"),
)
BORN = Column("born", "date", ("date of birth", "dob", "birth date"))
OPERATOR = Column("operator", "label", ("embryologist", "technician", "performed by"))
ICSI = replace(
    define_column("icsi", "flag"),
    synonyms=("insemination method", "method"),
    levels={"yes": ("icsi",), "no": ("ivf", "conventional ivf", "civf")},
)
OUTSIDE_REFERENCE = (
    DONOR_EGGS,
    Column("frozen_oocytes", "flag", ("frozen eggs", "vitrified oocytes", "warmed oocytes")),
    Column("surgical_sperm", "flag", ("tese", "tesa", "testicular sperm")),
    Column("pgt_cycle", "flag", ("pgt planned", "pgt done")),
)
LAB_COUNTS = (
    define_count("injected", "oocytes injected, mii injected, eggs injected, icsi injected", 100),
    define_count("damaged", "oocytes damaged, icsi damaged, degenerated, damaged at icsi", 100),
    define_count("icsi_2pn", "2pn icsi, icsi fertilised, icsi fertilized", 100),
    define_count("inseminated", "oocytes inseminated, cocs inseminated, ivf inseminated", 100),
    define_count("ivf_2pn", "2pn ivf, ivf fertilised, ivf fertilized", 100),
    define_count(
        "fertilised", "fertilized, 2pn, two pn, normally fertilised, normally fertilized", 100
    ),
    define_count("cleaved", "embryos cleaved, cleaved embryos", 100),
    define_count("four_cells", "4 cells, 4 cell, 4 cells day 2, day 2 4 cells, d2 4 cell", 100),
    define_count("eight_cells", "8 cells, 8 cell, 8 cells day 3, day 3 8 cells, d3 8 cell", 100),
    define_count(
        "blastocysts", "blastocysts day 5, day 5 blastocysts, d5 blastocysts, blasts", 100
    ),
    define_count("biopsied", "biopsies, embryos biopsied", 100),
    define_count("biopsies_with_dna", "dna detected, successful biopsies, amplified", 100),
    define_count("warmed", "blastocysts warmed, thawed, blastocysts thawed", 100),
    define_count("survived", "blastocysts survived, intact", 100),
)
TRANSFERRED = define_count("embryos_transferred", "number transferred, no transferred", 10)
PREGNANCY = replace(OUTCOME, name="pregnancy", synonyms=("clinical pregnancy",))
SACS = replace(
    define_count("sacs", "gestational sacs, number of sacs", 10),
    unknown=("pending", "awaited", "lost to follow-up"),
)
PATIENT_NAME = Column("name", "text", ("patient name", "full name"))
TRANSFER_COLUMNS = (
    Column("transfer_date", "date", ("date of transfer", "et date")),
    Column("transfer_operator", "label", ("transferred by",)),
    *(column for column in CLINICAL_COLUMNS if column.name == "stage"),
    *(TRANSFERRED, SACS),
    PREGNANCY,
    replace(OUTCOME, name="live_birth", synonyms=("lb", "live birth occurrence")),
    replace(SACS, name="babies", synonyms=("babies born", "number of live births")),
)
"""The fields of a stored transfer, in which each outcome has its own column."""
