"""The results of a stager's cross-validation."""

from dataclasses import dataclass

from ivfkit.domain.estimate import Estimate
from ivfkit.domain.events import Event
from ivfkit.domain.options import DataFrame
from ivfkit.reports.document import Document


@dataclass(frozen=True, kw_only=True)
class EventScore:
    """`median_error_hours` is predicted minus labelled, over the events not `missed`."""

    event: Event
    tolerance_hours: float
    labelled: int
    within: int
    missed: int
    median_error_hours: float | None


@dataclass(frozen=True, kw_only=True)
class StagerScores:
    """A missed event counts as outside its tolerance. `later_events` follow the last label."""

    frame_accuracy_before_decoding: Estimate | None
    frame_accuracy: Estimate | None
    events_within_tolerance: Estimate | None
    later_events: int
    by_event: tuple[EventScore, ...]


@dataclass(frozen=True)
class ExcludedRecording:
    embryo: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class StagerReport:
    """`held_out` has the trained stager's scores, cross-validated by patient.

    `starter` and `clock` score the shipped stager and the time-only baseline on the same frames.
    `flagged` recordings were excluded because their labels conflict with their frames.
    """

    held_out: StagerScores
    starter: StagerScores
    clock: StagerScores
    recordings: int
    patients: int
    frames: int
    folds: int
    flagged: tuple[ExcludedRecording, ...]
    unreadable: tuple[ExcludedRecording, ...]
    unlabelled: tuple[str, ...]
    cautions: tuple[str, ...]

    def to_document(self) -> Document:
        from ivfkit.timelapse.training.report import build_stager_document

        return build_stager_document(self)

    def to_frame(self) -> DataFrame:
        from ivfkit.timelapse.training.report import build_stager_frame

        return build_stager_frame(self)
