"""Result types of score validation."""

from dataclasses import dataclass
from typing import Literal

from ivfkit.domain.estimate import Estimate
from ivfkit.domain.options import DataFrame
from ivfkit.io.tables.errors import BadCell
from ivfkit.reports.document import Document
from ivfkit.stats.calibration import Calibration, CalibrationPoint
from ivfkit.stats.classification import DecisionCurve, RocCurve, ThresholdMetrics
from ivfkit.stats.discrimination import Concordance


@dataclass(frozen=True)
class RowExclusion:
    reason: str
    rows: int


@dataclass(frozen=True)
class RowFlow:
    """Row counts: `read` minus `exclusions` is `analysed`. A row counts under its first reason."""

    read: int
    exclusions: tuple[RowExclusion, ...]
    analysed: int


@dataclass(frozen=True)
class ScoreComparison:
    """A paired comparison on the rows with both scores; `difference` > 0 favours the main score."""

    name: str
    lower_is_better: bool
    rows: int
    score_auc: Estimate
    auc: Estimate
    difference: Estimate
    p: float | None
    roc: RocCurve


@dataclass(frozen=True)
class Subgroup:
    """Metrics of one group; `value` is `None` for blanks. `p` compares its AUC with the rest."""

    column: str
    value: str | None
    rows: int
    events: int
    auc: Estimate | None
    p: float | None
    observed_expected: Estimate | None


@dataclass(frozen=True)
class Validation:
    """The performance of one score for one outcome. Undefined statistics are `None`."""

    score: str
    outcome: str
    lower_is_better: bool
    is_probability: bool
    rows: int
    events: int
    patients: int | None
    auc: Estimate
    auc_method: str
    calibration_slope: Estimate | None
    calibration: Calibration | None
    classification: ThresholdMetrics | None
    threshold_source: Literal["given", "default", "youden"]
    age_alone: ScoreComparison | None
    comparisons: tuple[ScoreComparison, ...]
    age_stratified: Concordance | None
    age_bands: tuple[Subgroup, ...]
    within_cohort: Concordance | None
    subgroups: tuple[Subgroup, ...]
    too_few_events: bool
    flow: RowFlow
    notes: tuple[str, ...]
    roc: RocCurve
    calibration_curve: tuple[CalibrationPoint, ...]
    decision_curve: DecisionCurve | None
    bad_cells: tuple[BadCell, ...] = ()

    def to_document(self) -> Document:
        from ivfkit.evidence.validation.report import build_validation_document

        return build_validation_document(self)

    def to_frame(self) -> DataFrame:
        from ivfkit.evidence.validation.report import build_validation_frame

        return build_validation_frame(self)
