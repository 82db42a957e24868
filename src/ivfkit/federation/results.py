"""The results of the federation commands."""

from dataclasses import dataclass
from pathlib import Path

from ivfkit.domain.estimate import Estimate
from ivfkit.domain.study import Study
from ivfkit.evidence.meta.synthesis import MetaAnalysis
from ivfkit.prognosis.training import PrognosisTrainingSummary


@dataclass(frozen=True)
class RunParticipants:
    """The `clinics` whose data are in the result, and the cause for each one `left_out`.

    Those of `clinics` that `dropped_out` are missing from the later rounds.
    """

    clinics: tuple[str, ...]
    left_out: dict[str, str]
    dropped_out: dict[str, str]


@dataclass(frozen=True)
class FederatedCounsel(RunParticipants):
    fit: PrognosisTrainingSummary


@dataclass(frozen=True)
class HeadEvaluation:
    """Held-out results on one scale. `commonest` is the majority-class accuracy.

    `confusion` has a row for each true label and a column for each predicted one.
    """

    labels: tuple[str, ...]
    images: int
    accuracy: Estimate
    commonest: float
    confusion: list[list[int]]


@dataclass(frozen=True)
class FederatedGrader(RunParticipants):
    model: Path
    held_out: dict[str, HeadEvaluation]
    evaluation: str


@dataclass(frozen=True)
class FederatedValidation(RunParticipants):
    """`auc_in_new_clinic` and `oe_in_new_clinic` are 95% prediction intervals."""

    part: str
    auc: Estimate | None
    oe: Estimate | None
    auc_in_new_clinic: Estimate | None
    oe_in_new_clinic: Estimate | None
    studies: tuple[Study, ...]
    pooled: MetaAnalysis


@dataclass(frozen=True)
class NodeRun:
    """`journal` holds every message that the clinic sent."""

    job: str
    journal: Path
    notes: tuple[str, ...]
