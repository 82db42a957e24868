"""The IVF Success Estimator of the US Centers for Disease Control and Prevention (CDC)."""

from dataclasses import dataclass

import polars as pl

# The CDC's form takes these ages. BMI's limits are second-hand, from another program's account.
AGE_RANGE = (20, 50)
BMI_RANGE = (17, 45)
CAUSES = (
    *("tubal", "male_factor", "endometriosis", "ovulatory"),
    *("diminished_reserve", "uterine", "unexplained"),
)


@dataclass(frozen=True)
class _CdcFormula:
    intercept: float
    age: tuple[float, float, float]
    """The coefficients of age and of a power of age, and that power."""
    bmi: tuple[float, float]
    """The coefficients of BMI and of its square."""
    pregnancies: tuple[float, float]
    """The coefficients for one, and for two or more."""
    births: tuple[float, float]
    causes: tuple[float, ...] = (0.0,) * len(CAUSES)

    def compute_log_odds(self, pregnancies: pl.Expr, births: pl.Expr) -> pl.Expr:
        age, bmi = pl.col("age"), pl.col("bmi")
        total = self.intercept + self.age[0] * age + self.age[1] * age ** self.age[2]
        total += self.bmi[0] * bmi + self.bmi[1] * bmi**2
        for count, (one, more) in ((pregnancies, self.pregnancies), (births, self.births)):
            total += one * (count == 1).cast(float) + more * (count > 1).cast(float)
        for cause, weight in zip(CAUSES, self.causes, strict=True):
            if weight:
                total += weight * pl.col(cause).fill_null(False).cast(float)
        return total


# Keyed by treatment history and by whether a cause of infertility is diagnosed.
_FORMULAS = {
    ("first IVF", True): _CdcFormula(
        -6.8392144,
        (0.3347309, -0.0003249, 2.763313),
        (0.06997997, -0.0015045),
        (0.03514055, -0.0059006),
        (0.15787934, 0.03077479),
        (0.09373152, 0.24104423, 0.02773216, 0.27949598, -0.5780511, -0.1354896, 0.2252616),
    ),
    ("first IVF", False): _CdcFormula(
        -7.5545223,
        (0.37931798, -0.0003752, 2.763313),
        (0.08057661, -0.0015304),
        (0.02240271, -0.054699),
        (0.16421628, 0.05435658),
    ),
    ("earlier IVF", True): _CdcFormula(
        -8.102508,
        (0.37506646, -0.0003171, 2.784619),
        (0.04565965, -0.0008793),
        (0.15884291, 0.16420575),
        (0.32698183, 0.21325721),
        (0.06858044, 0.23958731, -0.0128023, 0.27559287, -0.4806452, -0.1649105, 0.18150326),
    ),
    ("earlier IVF", False): _CdcFormula(
        -8.641603,
        (0.40532864, -0.0003513, 2.784619),
        (0.0534427, -0.0009225),
        (0.17347309, 0.17098727),
        (0.36910534, 0.25715519),
    ),
    ("donor eggs", True): _CdcFormula(
        -0.4033333,
        (0.02185135, -8.7e-05, 2.377287),
        (0.03918024, -0.0008828),
        (-0.0980307, -0.1001531),
        (0.06581205, 0.05371457),
        (-0.2662897, -0.0508467, -0.0203064, 0.09520576, -0.0550674, -0.1485842, -0.1974379),
    ),
    ("donor eggs", False): _CdcFormula(
        -0.20316,
        (0.012644, -6e-05, 2.377287),
        (0.032267, -0.00084),
        (-0.11476, -0.11943),
        (0.074343, 0.039223),
    ),
}


def compute_cdc_estimate(patients: pl.DataFrame) -> pl.Series:
    """Return each row's probability; null if an input is missing or out of range.

    As on CDC's form, a missing cause is absent, and no cause selects the unknown-cause formula.
    """
    if not patients["bmi"].count():
        return patients["bmi"].alias("cdc")
    pregnancies, births = pl.col("previous_pregnancies"), pl.col("previous_births")
    births = births.fill_null(pl.when(pregnancies == 0).then(0))
    pregnancies = pl.when(births > pregnancies).then(births).otherwise(pregnancies)
    donor = pl.col("donor_eggs").fill_null(False)
    histories = {
        "first IVF": ~donor & (pl.col("previous_cycles") == 0),
        "earlier IVF": ~donor & (pl.col("previous_cycles") > 0),
        "donor eggs": donor,
    }
    has_cause = pl.any_horizontal(pl.col(CAUSES).fill_null(False))
    log_odds = pl.coalesce(
        pl.when(histories[history], has_cause == expects_cause).then(
            formula.compute_log_odds(pregnancies, births)
        )
        for (history, expects_cause), formula in _FORMULAS.items()
    )
    in_range = pl.col("age").floor().is_between(*AGE_RANGE) & pl.col("bmi").is_between(*BMI_RANGE)
    probability = pl.when(in_range).then(1 / (1 + (-log_odds).exp()))
    return patients.lazy().select(probability.alias("cdc")).collect().to_series()
