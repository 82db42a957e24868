"""The input records of a meta-analysis."""

from dataclasses import dataclass
from typing import Literal

Judgement = Literal["low", "high", "unclear"]


@dataclass(frozen=True)
class Probast:
    """A study's PROBAST judgements of risk of bias and of applicability."""

    participants: Judgement
    predictors: Judgement
    outcome: Judgement
    analysis: Judgement
    overall: Judgement
    participants_applicability: Judgement | None = None
    predictors_applicability: Judgement | None = None
    outcome_applicability: Judgement | None = None
    overall_applicability: Judgement | None = None

    @property
    def is_lenient(self) -> bool:
        """Whether the overall risk is lower than that of the worst domain."""
        domains = get_worst_judgement(
            self.participants, self.predictors, self.outcome, self.analysis
        )
        return get_worst_judgement(domains, self.overall) != self.overall


def get_worst_judgement(*judgements: Judgement) -> Judgement:
    """Return `high` if any of `judgements` is high, `low` if all are low, else `unclear`."""
    return max(judgements, key=("low", "unclear", "high").index)


@dataclass(frozen=True)
class Study:
    """One study's or clinic's results. Each measure is pooled over the studies that report it.

    `counts` is (TP, FP, FN, TN). `n` is the number of subjects, `observed` that of events, and
    `expected` the sum of the predicted probabilities. `c` is the c-statistic (AUC), with its
    standard error or its 95% limits.
    """

    name: str
    group: str | None = None
    counts: tuple[int, int, int, int] | None = None
    n: float | None = None
    observed: float | None = None
    expected: float | None = None
    c: float | None = None
    c_se: float | None = None
    c_low: float | None = None
    c_high: float | None = None
    probast: Probast | None = None


@dataclass(frozen=True)
class ExcludedStudy:
    study: str
    reason: str
