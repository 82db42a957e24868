"""Why an image cannot be graded, and which of an embryo's focal planes to use."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import pairwise

from ivfkit.domain.embryo import Region, Stage
from ivfkit.grading.results import GradingStatus
from ivfkit.imaging import quality
from ivfkit.imaging.measurements import BODY, Measurements
from ivfkit.imaging.network import RegionOutput, SegmenterOutput
from ivfkit.imaging.segmentation import AnySegmentation, Segmentation
from ivfkit.io.images import Photograph

MIN_DIAMETER_PX = 80
MIN_SHARPNESS = 0.33
MIN_MEDIAN_SHARPNESS = 0.31
MIN_PLANE_CORRELATION = 0.2
MAX_PLANE_DISPLACEMENT = 0.35  # in radii
MAX_SATURATED_SHARE = 0.35
MIN_STAGE_PROBABILITY = 0.8  # below this, a second stage is named too
COLLAPSED_FILL = 0.92
COLLAPSED_LUMEN = 0.46
STRETCHED_ZONA = 0.085


class QualityIssue(StrEnum):
    """The values are stored in trained graders, and must not change. Each starts with a status."""

    NO_EMBRYO = "no_embryo: No embryo was found: the well is empty"
    SEVERAL_EMBRYOS = "poor_image: several embryos"
    PLANES_DISPLACED = "poor_image: Its focal planes do not show the embryo in one place"
    PLANES_DIFFER = (
        "poor_image: Its files are named as focal planes but do not look like one embryo"
    )
    SATURATED = "poor_image: Much of the embryo is pure white or black"
    NEGATIVE = "poor_image: negative"
    TRUNCATED = "poor_image: The embryo is cut off by the edge of the image"
    MOSTLY_MISSING = "poor_image: mostly missing"
    TOO_SMALL = "poor_image: The embryo is too small in the image to grade"
    BLURRED = "poor_image: The image is too blurred to grade"
    COLLAPSED = "poor_image: The blastocyst looks collapsed inside its zona"
    UNCLEAR_CAVITY = "poor_image: It may be a blastocyst whose cavity is not clear in this image"
    ZYGOTE = "not_blastocyst: zygote"
    CLEAVAGE = "not_blastocyst: cleavage"
    MORULA = "not_blastocyst: morula"


_STAGE_NAMES = {
    Stage.ZYGOTE: "a single cell",
    Stage.CLEAVAGE: "a cleavage-stage embryo",
    Stage.MORULA: "a morula",
}
_EARLIER_STAGE = "It looks like {}, and Gardner's grade is for blastocysts."
_MESSAGES = {
    QualityIssue.NO_EMBRYO: (
        "No embryo was found: the well is empty, or the picture shows something else."
    ),
    QualityIssue.SEVERAL_EMBRYOS: (
        "The image shows at least {} embryos. Photograph or crop each one alone."
    ),
    QualityIssue.PLANES_DISPLACED: (
        "Its focal planes do not show the embryo in one place. Check the files' names."
    ),
    QualityIssue.PLANES_DIFFER: (
        "Its files are named as focal planes but do not look like one embryo. "
        "Rename them, or give only the sharpest plane."
    ),
    QualityIssue.SATURATED: "Much of the embryo is pure white or black. Correct the exposure.",
    QualityIssue.NEGATIVE: "The image looks like a negative. Export it without inverting it.",
    QualityIssue.TRUNCATED: "The embryo is cut off by the edge of the image. Photograph it whole.",
    QualityIssue.MOSTLY_MISSING: (
        "Most of the embryo is cut off by the edge of the image. Centre it and photograph it again."
    ),
    QualityIssue.TOO_SMALL: (
        "The embryo is too small in the image to grade. Use a higher magnification."
    ),
    QualityIssue.BLURRED: "The image is too blurred to grade. Refocus, or add other focal planes.",
    QualityIssue.COLLAPSED: (
        "The blastocyst looks collapsed inside its zona. Image it again once it re-expands."
    ),
    QualityIssue.UNCLEAR_CAVITY: (
        "It may be a blastocyst whose cavity is not clear in this image, or {}."
    ),
    QualityIssue.ZYGOTE: _EARLIER_STAGE,
    QualityIssue.CLEAVAGE: _EARLIER_STAGE,
    QualityIssue.MORULA: _EARLIER_STAGE,
}


@dataclass(frozen=True)
class Examination[Output: RegionOutput = SegmenterOutput]:
    """What focal plane `plane_index` shows. Without an `issue`, it is a blastocyst fit to grade.

    `detail` completes the issue's message.
    """

    plane_index: int
    issue: QualityIssue | None = None
    detail: str = ""
    stage: Stage | None = None
    views: tuple[Segmentation[Output], ...] = ()
    measurements: Measurements | None = None

    @property
    def status(self) -> GradingStatus:
        return GradingStatus(self.issue.partition(":")[0]) if self.issue else GradingStatus.GRADED

    @property
    def reason(self) -> str:
        return _MESSAGES[self.issue].format(self.detail) if self.issue else ""


type AnyExamination = Examination[RegionOutput]


def select_planes[Output: RegionOutput](
    examinations: Sequence[Examination[Output]], planes: Sequence[Photograph]
) -> list[Examination[Output]]:
    """Return the planes without an issue, sharpest wall first, or else one that has the issue."""
    usable = [one for one in examinations if one.issue is None]
    if not usable:
        by_depth = sorted(examinations, key=lambda one: abs(2 * one.plane_index - len(planes) + 1))
        return [min(by_depth, key=lambda one: one.issue is QualityIssue.NO_EMBRYO)]
    ordered = sort_by_sharpness(usable, Region.ZONA, Region.CELLS)
    if any(is_displaced(ordered[0].views[0], one.views[0]) for one in usable):
        return [Examination(ordered[0].plane_index, QualityIssue.PLANES_DISPLACED)]
    # Under a microscope every embryo is centred, so equal positions do not prove identity.
    for a, b in pairwise(usable):
        pair = a.views[0], planes[a.plane_index].grey, b.views[0], planes[b.plane_index].grey
        if quality.compute_texture_correlation(*pair) < MIN_PLANE_CORRELATION:
            return [Examination(ordered[0].plane_index, QualityIssue.PLANES_DIFFER)]
    return ordered


def sort_by_sharpness[Output: RegionOutput](
    examinations: Sequence[Examination[Output]], *regions: Region
) -> list[Examination[Output]]:
    """Return `examinations` in descending order of fine contrast within `regions`."""

    def compute_contrast(examination: AnyExamination) -> float:
        view = examination.views[0]
        return quality.compute_band_contrast(view, view.get_region_weights(*regions))

    if len(examinations) == 1:
        return list(examinations)
    return sorted(examinations, key=compute_contrast, reverse=True)


def is_displaced(a: AnySegmentation, b: AnySegmentation) -> bool:
    shift = abs(a.fitted_frame.centre - b.fitted_frame.centre)
    return shift + abs(a.radius - b.radius) > MAX_PLANE_DISPLACEMENT * a.radius


def describe_ungraded_stage(
    probabilities: dict[Stage | None, float],
) -> tuple[Stage, QualityIssue, str]:
    """Return the stage, issue and detail for an embryo that is not clearly a blastocyst.

    An early blastocyst resembles a morula, so where the two are close a person must decide.
    """
    stage, second = sorted(Stage, key=lambda one: -probabilities[one])[:2]
    is_certain = probabilities[stage] >= MIN_STAGE_PROBABILITY
    if not is_certain and (stage, second) == (Stage.MORULA, Stage.BLASTOCYST):
        stage, second = second, stage
    if stage is Stage.BLASTOCYST:
        return stage, QualityIssue.UNCLEAR_CAVITY, _STAGE_NAMES[second]
    stages = [stage] if is_certain or second is Stage.BLASTOCYST else [stage, second]
    return stage, QualityIssue[stage.name], " or ".join(_STAGE_NAMES[one] for one in stages)


def is_blurred(embryo: AnySegmentation) -> bool:
    body = embryo.get_region_weights(*BODY)
    return (
        quality.compute_sharpness(embryo, body) < MIN_SHARPNESS
        or quality.compute_median_sharpness(embryo, body) < MIN_MEDIAN_SHARPNESS
    )


def is_collapsed(m: Measurements) -> bool:
    """Return whether a shrunken cell mass lies in a thin zona, which only expansion stretches."""
    is_drained = (m.lumen_share or 0) < COLLAPSED_LUMEN
    return m.zona_ratio < STRETCHED_ZONA and (m.fill < COLLAPSED_FILL or is_drained)
