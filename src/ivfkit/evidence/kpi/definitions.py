"""Definitions of the Vienna laboratory indicators."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Indicator:
    """One ratio, with its minimum (`competency`) and target (`benchmark`) proportions."""

    name: str
    title: str
    numerator: str
    denominator: str
    definition: str
    competency: float
    benchmark: float | None
    lower_is_better: bool = False
    reference_only: bool = True


# The values are second-hand quotations of the Vienna consensus (2017), so users may replace them.
# fmt: off
INDICATORS = (
    Indicator("icsi_damage", "ICSI damage", "damaged", "injected",
              "oocytes damaged / oocytes injected", 0.10, 0.05, lower_is_better=True),
    Indicator("icsi_fertilisation", "ICSI fertilisation", "icsi_2pn", "injected",
              "2PN / oocytes injected", 0.65, 0.80),
    Indicator("ivf_fertilisation", "IVF fertilisation", "ivf_2pn", "inseminated",
              "2PN / oocytes inseminated", 0.60, 0.75),
    Indicator("failed_fertilisation", "Failed IVF fertilisation", "ivf_failed", "ivf_cycle",
              "IVF cycles with no 2PN / IVF cycles", 0.05, None, lower_is_better=True),
    Indicator("cleavage", "Cleavage", "cleaved", "fertilised", "cleaved / 2PN", 0.95, 0.99),
    Indicator("day2_development", "4 cells on day 2", "four_cells", "fertilised",
              "4-cell embryos on day 2 / 2PN", 0.50, 0.80),
    Indicator("day3_development", "8 cells on day 3", "eight_cells", "fertilised",
              "8-cell embryos on day 3 / 2PN", 0.45, 0.70),
    Indicator("blastocyst_development", "Blastocysts on day 5", "blastocysts", "fertilised",
              "blastocysts on day 5 / 2PN", 0.40, 0.60),
    Indicator("biopsy", "Successful biopsy", "biopsies_with_dna", "biopsied",
              "biopsies with DNA detected / biopsies", 0.90, 0.95, reference_only=False),
    Indicator("cryosurvival", "Blastocyst cryosurvival", "survived", "warmed",
              "blastocysts intact / blastocysts warmed", 0.90, 0.99, reference_only=False),
    Indicator("implantation_cleavage", "Implantation, cleavage stage", "sacs",
              "cleavage_transferred", "sacs / embryos transferred", 0.25, 0.35),
    Indicator("implantation_blastocyst", "Implantation, blastocyst", "sacs",
              "blastocyst_transferred", "sacs / blastocysts transferred", 0.35, 0.60),
)
# fmt: on


COUNT_BOUNDS = (
    ("damaged", "injected"),
    ("icsi_2pn", "injected"),
    ("ivf_2pn", "inseminated"),
    *((part, "fertilised") for part in ("cleaved", "four_cells", "eight_cells", "blastocysts")),
    ("biopsies_with_dna", "biopsied"),
    ("survived", "warmed"),
)
"""Pairs of a count and the count that it cannot exceed."""
