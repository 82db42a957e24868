"""The results of ranking."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING

from ivfkit.domain.estimate import Estimate
from ivfkit.domain.options import DataFrame
from ivfkit.reports.document import Document

if TYPE_CHECKING:
    from ivfkit.grading.results import GradingResult
    from ivfkit.io.tables.reader import BadCell
    from ivfkit.ranking.outcomes.model import EmbryoModelMetadata
    from ivfkit.ranking.policy import Policy
    from ivfkit.timelapse.results import Annotation


class RankingStatus(StrEnum):
    RANKED = "ranked"
    UNASSESSED = "unassessed"
    INELIGIBLE = "ineligible"


@dataclass(frozen=True, slots=True)
class RankedEmbryo:
    """One embryo's result. Ties share a `rank`, and the next rank counts them all: 1, 1, 3.

    `reason` ends with the `flags`. `graded_by` is `person`, `starter` or `trained`, and `stage`
    is `cleavage`, `morula` or `blastocyst`. With an outcome model, `policy_rank` and `model_rank`
    are the two orders, and `cumulative` is the chance of a success from this embryo or one listed
    before it, transferred one at a time. `unread_columns` and `unread_files` describe the whole
    input, and are the same in every row.
    """

    patient: str
    embryo: str
    status: RankingStatus
    rank: int | None
    reason: str
    tied_with: tuple[str, ...] = ()
    grade: str | None = None
    graded_by: str | None = None
    policy_class: str | None = None
    flags: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    row: int | None = None
    grading: GradingResult | None = None
    annotation: Annotation | None = None
    chance: Estimate | None = None
    cumulative: Estimate | None = None
    policy_rank: int | None = None
    model_rank: int | None = None
    disagreement: str | None = None
    stage: str | None = None
    cycle: str | None = None
    pgt: str | None = None
    mosaic_level: str | None = None
    pgt_m: str | None = None
    pgt_sr: str | None = None
    karyotype: str | None = None
    unread_columns: tuple[str, ...] = ()
    unread_files: tuple[str, ...] = ()

    requires_complete_list = True

    @staticmethod
    def list_to_document(results: Sequence[RankedEmbryo]) -> Document:
        from ivfkit.ranking.report import build_cohort_document

        return build_cohort_document(results)

    @staticmethod
    def list_to_frame(results: Sequence[RankedEmbryo]) -> DataFrame:
        from ivfkit.ranking.report import build_cohort_frame

        return build_cohort_frame(results)

    @staticmethod
    def list_to_html(results: Sequence[RankedEmbryo]) -> str:
        from ivfkit.ranking.report import render_cohort_html

        return render_cohort_html(results)


class Ranking(list[RankedEmbryo]):
    """Each patient's embryos, best first, with the `policy` and `model` that ordered them."""

    def __init__(
        self,
        rows: Iterable[RankedEmbryo],
        policy: Policy,
        model: EmbryoModelMetadata | None = None,
        notes: tuple[str, ...] = (),
        bad_cells: tuple[BadCell, ...] = (),
    ) -> None:
        super().__init__(rows)
        self.policy, self.model, self.notes, self.bad_cells = policy, model, notes, bad_cells

    @property
    def faults(self) -> list[str]:
        """A message for each cell and file that could not be read."""
        faults = list(map(str, self.bad_cells))
        for row in self:
            faults += row.grading.unreadable if row.grading else ()
            if row.annotation:
                faults += (f"{row.embryo}: {fault}" for fault in row.annotation.faults)
        return faults

    @property
    def any_read(self) -> bool:
        """Whether any row is other than an unreadable image."""
        return any(
            row.status is not RankingStatus.UNASSESSED
            or row.grading is None
            or row.grading.status != "unreadable"
            for row in self
        )

    @property
    def cautions(self) -> tuple[str, ...]:
        return (*self.notes, *(self.model.cautions if self.model else ()))
