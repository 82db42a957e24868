"""Annotation results. Times are hours after insemination, and unknown values are `None`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from ivfkit.domain.estimate import Estimate
from ivfkit.domain.events import Event
from ivfkit.domain.options import DataFrame
from ivfkit.grading.results import GradingResult
from ivfkit.io.json_encoding import JsonExcluded
from ivfkit.reports.document import Document


class AnnotationStatus(StrEnum):
    ANNOTATED = "annotated"
    NO_EMBRYO = "no_embryo"
    UNREADABLE = "unreadable"


@dataclass(frozen=True, slots=True)
class Blastomere:
    """A cell as a circle in file pixels, with its count of visible nuclei."""

    x_px: float
    y_px: float
    radius_px: float
    nuclei: int


@dataclass(frozen=True, kw_only=True, slots=True)
class Morphology:
    """The measurements of one segmented frame, in file pixels.

    `zona_ratio` is the zona's thickness divided by the diameter, and `cytoplasm_px2` is the
    cross-section of the cells and cavity. `evenness` is the ratio of the smallest to the largest
    blastomere diameter, and `fragmentation` is the fragments' fraction of cell and fragment area.
    """

    centre_x_px: float
    centre_y_px: float
    diameter_px: float
    zona_ratio: float
    cytoplasm_px2: float
    pronuclei: int | None = None
    blastomeres: tuple[Blastomere, ...] = ()
    evenness: float | None = None
    multinucleated: bool | None = None
    fragmentation: float | None = None
    cavity_share: float | None = None
    te_cells: float | None = None


@dataclass(frozen=True, kw_only=True, slots=True)
class AnnotatedFrame:
    """One frame, with its `index` in the `Recording` and the incubator's frame `number`.

    `phase` is `None` if the frame has no embryo or was skipped. `change` is the difference from the
    previous frame, from 0 (identical) to 1. Only segmented frames have a `morphology`.
    """

    index: int
    number: int
    hours: float
    phase: Event | None
    change: float | None = None
    morphology: Morphology | None = None


@dataclass(frozen=True, kw_only=True)
class Cleavage:
    """Cleavage-stage findings, each aggregated over the frames of the relevant phase.

    `pronuclei` is 3 for three or more. `direct` is a cc2 under 5 hours. `reverse` is a persistent
    decrease in cell count, at `reverse_hours`. Evenness is as in `Morphology`. `movement` is the
    mean cytoplasm speed before t2, in percent of the diameter per hour.

    `doubtful` lists the findings that a user must confirm. It includes `pronuclei` whenever there
    is a count, because 1PN and 3PN can be misclassified as 2PN.
    """

    pronuclei: int | None = None
    direct: bool | None = None
    reverse: bool | None = None
    reverse_hours: float | None = None
    uneven: bool | None = None
    evenness_2_cells: float | None = None
    evenness_4_cells: float | None = None
    multinucleated: bool | None = None
    fragmentation: float | None = None
    movement: float | None = None
    doubtful: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Collapse:
    """A blastocyst collapse. `depth` is the fraction of the cross-section lost."""

    hours: float
    depth: float
    recovered_hours: float | None


@dataclass(frozen=True, kw_only=True)
class Expansion:
    """The blastocyst's growth curve. `area` is the cross-section relative to that at tSB.

    `rate` is the slope of `area` per hour from tB on, excluding collapses. `te_cells` counts
    trophectoderm cells in the focal plane.
    """

    hours: tuple[float, ...]
    area: tuple[float, ...]
    te_cells: tuple[float, ...]
    rate: float | None
    collapses: tuple[Collapse, ...]


class EventImages(JsonExcluded):
    """JPEG crops by frame index; `pairs` has the indices before and at each event."""

    def __init__(self, jpegs: dict[int, bytes], pairs: dict[str, tuple[int, int]]) -> None:
        self.jpegs, self.pairs = jpegs, pairs


@dataclass(frozen=True, kw_only=True)
class Annotation:
    """The result for one recording. `events` has only observed events, keyed by `Event` value.

    A recording that starts late has no time for `first_phase` or earlier events. `doubtful` lists
    the events to review, and `entered` those supplied by a user, which have no interval.
    `last_hours` is the time of the last frame with an embryo, so a missing event may only mean that
    the recording ended. `graded` is the grading result at `grade_hours`. `skipped` lists damaged
    frames, and `folder` is the cohort's directory.

    The bounds of `events` and `intervals` are posterior quantiles, and narrower than a true 95%
    interval: they covered 6 of 9 labels on the one real recording scored.
    """

    embryo: str
    status: AnnotationStatus
    reason: str = ""
    events: dict[str, Estimate] = field(default_factory=dict)
    doubtful: tuple[str, ...] = ()
    entered: tuple[str, ...] = ()
    intervals: dict[str, Estimate] = field(default_factory=dict)
    first_phase: Event | None = None
    last_phase: Event | None = None
    first_hours: float | None = None
    last_hours: float | None = None
    arrested: bool = False
    cleavage: Cleavage = field(default_factory=Cleavage)
    expansion: Expansion | None = None
    grade: str | None = None
    grade_hours: float | None = None
    graded: GradingResult | None = None
    notes: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()
    source: Path
    folder: Path
    well: int | None = None
    planes: tuple[int, ...] = ()
    model: str = ""
    frames: tuple[AnnotatedFrame, ...] = field(default=(), repr=False)
    strip: EventImages | None = field(default=None, repr=False, compare=False)

    @property
    def faults(self) -> tuple[str, ...]:
        """The read errors. An empty well is a valid result and has none."""
        return (self.reason,) if self.status is AnnotationStatus.UNREADABLE else self.skipped

    @staticmethod
    def list_to_document(results: Sequence[Annotation]) -> Document:
        from ivfkit.timelapse.report.document import build_annotation_document

        return build_annotation_document(results)

    @staticmethod
    def list_to_frame(results: Sequence[Annotation]) -> DataFrame:
        from ivfkit.timelapse.report.tables import build_annotation_frame

        return build_annotation_frame(results)
