"""The result of grading one embryo."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path

from ivfkit.domain.embryo import Stage
from ivfkit.domain.estimate import Estimate
from ivfkit.domain.grade import Gardner
from ivfkit.domain.options import DataFrame
from ivfkit.grading.explanation import GradeExplanation
from ivfkit.imaging.measurements import Measurements
from ivfkit.imaging.overlays import EmbryoImages
from ivfkit.reports.document import Document

_MIN_POSITION_DIFFERENCE = 0.02


class GradingStatus(StrEnum):
    GRADED = "graded"
    NOT_BLASTOCYST = "not_blastocyst"
    NO_EMBRYO = "no_embryo"
    POOR_IMAGE = "poor_image"
    UNREADABLE = "unreadable"


@dataclass(frozen=True)
class ScalePosition:
    """Where an embryo lies on a lab's own scale.

    `labels` are in order. They run from best to worst if `best_first`; otherwise nobody has said
    which end is the better one. `position` is the expected index, from 0 at the first label to 1
    at the last, with the range in which it would fall if the model were trained again.
    """

    labels: tuple[str, ...]
    best_first: bool
    position: Estimate

    def ties_with(self, other: ScalePosition) -> bool:
        """Return whether retraining could plausibly reverse the order of the two embryos."""
        a, b = self.position, other.position
        margin = math.hypot(*(((p.high or 0) - (p.low or 0)) / 2 for p in (a, b)))
        return abs(a.estimate - b.estimate) <= max(margin, _MIN_POSITION_DIFFERENCE)


@dataclass(frozen=True, kw_only=True)
class GradingResult:
    """`image` is the focal plane that was used, out of `planes`; `folder` holds the cohort.

    `expansion`, `icm` and `te` are the parts of `grade`; `gardner` adds each one's runner-up
    and measurements. `gardner_probabilities` are calibrated, by part; a model on a lab's own scale
    gives `probabilities` and `scale` instead. `score` runs from 0 to 1, higher is better, and
    scores closer than `score_margin` cannot be separated.

    `unreadable` names each file that could not be read, with the cause. `pictures` and
    `explanation` are present only on request.
    """

    image: Path
    embryo: str
    status: GradingStatus
    reason: str
    stage: Stage | None = None
    grade: str | None = None
    expansion: int | None = None
    icm: str | None = None
    te: str | None = None
    gardner: Gardner | None = None
    probabilities: dict[str, float] | None = None
    scale: ScalePosition | None = None
    gardner_probabilities: dict[str, dict[str, float]] | None = None
    score: float | None = None
    score_margin: float | None = None
    measurements: Measurements | None = None
    planes: tuple[Path, ...]
    folder: Path
    unreadable: tuple[str, ...] = ()
    model: str
    trained: bool = False
    explanation: GradeExplanation | None = field(default=None, repr=False, compare=False)
    pictures: EmbryoImages | None = field(default=None, repr=False, compare=False)

    def with_gardner(self, gardner: Gardner) -> GradingResult:
        return replace(
            self,
            stage=Stage.BLASTOCYST,
            grade=gardner.text,
            expansion=int(gardner.expansion.likeliest),
            icm=gardner.icm.likeliest if gardner.icm else None,
            te=gardner.te.likeliest if gardner.te else None,
            gardner=gardner,
        )

    @staticmethod
    def list_to_document(results: Sequence[GradingResult]) -> Document:
        from ivfkit.grading.report import build_grades_document

        return build_grades_document(results)

    @staticmethod
    def list_to_frame(results: Sequence[GradingResult]) -> DataFrame:
        from ivfkit.grading.report import build_grades_frame

        return build_grades_frame(results)
