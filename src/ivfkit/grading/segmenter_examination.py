"""Examination of an embryo by the segmenter's measurements.

Models that were fitted on these measurements store answers that depend on every constant here.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

from ivfkit.domain.embryo import Region, Stage
from ivfkit.grading.quality_checks import (
    MAX_SATURATED_SHARE,
    MIN_DIAMETER_PX,
    MIN_STAGE_PROBABILITY,
    Examination,
    QualityIssue,
    describe_ungraded_stage,
    is_blurred,
    is_collapsed,
    select_planes,
    sort_by_sharpness,
)
from ivfkit.grading.rules import is_near_threshold
from ivfkit.imaging import quality
from ivfkit.imaging.measurements import Measurements, average_measurements, measure_embryo
from ivfkit.imaging.network import Segmenter
from ivfkit.imaging.segmentation import (
    Segmentation,
    average_stage_probabilities,
    find_embryos_in_image,
    segment_augmented_crops,
)
from ivfkit.io.images import Photograph

MAX_TRUNCATED_SHARE = 0.22
MIN_BLASTOCYST_PROBABILITY = 0.7
MIN_CAVITY_SHARE = 0.08


def examine_planes(planes: Sequence[Photograph], network: Segmenter) -> Examination:
    """Return measurements from the plane with the sharpest wall, and the ICM from its own best."""
    located = [_locate_embryo(index, photo, network) for index, photo in enumerate(planes)]
    best, *_ = usable = select_planes(located, planes)
    if best.issue:
        return best
    result = _classify_stage(best, planes[best.plane_index], network)
    icm_plane = sort_by_sharpness(usable, Region.ICM)[0]
    if result.issue or icm_plane is best:
        return result
    other = _classify_stage(icm_plane, planes[icm_plane.plane_index], network)
    if other.issue or not other.measurements or not result.measurements:
        return result
    icm = {name: getattr(other.measurements, name) for name in ("icm_share", "icm_compactness")}
    return replace(result, measurements=replace(result.measurements, **icm))


def _locate_embryo(plane_index: int, photo: Photograph, network: Segmenter) -> Examination:
    embryos = find_embryos_in_image(photo.grey, network)
    if not embryos:
        return Examination(plane_index, QualityIssue.NO_EMBRYO)
    shares = [quality.compute_truncated_share(embryo, photo.grey) for embryo in embryos]
    # A neighbour that is mostly outside the image is not the subject.
    if (count := sum(share < 0.5 for share in shares)) > 1:
        return Examination(plane_index, QualityIssue.SEVERAL_EMBRYOS, str(count))
    embryo = embryos[shares.index(min(shares))]
    return Examination(plane_index, _find_issue(embryo, photo, min(shares)), views=(embryo,))


def _find_issue(embryo: Segmentation, photo: Photograph, truncated: float) -> QualityIssue | None:
    if quality.compute_saturated_share(embryo, photo.grey) > MAX_SATURATED_SHARE:
        return QualityIssue.SATURATED
    if truncated > MAX_TRUNCATED_SHARE:
        return QualityIssue.TRUNCATED
    if 2 * embryo.radius < MIN_DIAMETER_PX:
        return QualityIssue.TOO_SMALL
    return QualityIssue.BLURRED if is_blurred(embryo) else None


def _average_until_stable(
    first: Segmentation, photo: Photograph, network: Segmenter
) -> tuple[list[Segmentation], Measurements]:
    """Return augmented crops and their mean, stopping when one more would cross no threshold."""
    views, measurements = [], []
    for view in chain([first], segment_augmented_crops(photo.grey, first, network)):
        views.append(view)
        measurements.append(measure_embryo([view], photo.scale, blastocyst=True))
        stages, mean = average_stage_probabilities(views), average_measurements(measurements)
        if max(stages.values()) >= MIN_STAGE_PROBABILITY and not (
            stages[Stage.BLASTOCYST] >= MIN_STAGE_PROBABILITY
            and is_near_threshold(mean, len(views))
        ):
            break
    return views, mean


def _classify_stage(located: Examination, photo: Photograph, network: Segmenter) -> Examination:
    views, m = _average_until_stable(located.views[0], photo, network)
    stages = average_stage_probabilities(views)
    result = replace(located, views=tuple(views), stage=Stage.BLASTOCYST, measurements=m)
    if stages[Stage.BLASTOCYST] + stages[Stage.MORULA] > 0.5 and is_collapsed(m):
        return replace(result, issue=QualityIssue.COLLAPSED)
    has_cavity = (m.cavity_share or 0) >= MIN_CAVITY_SHARE
    if stages[Stage.BLASTOCYST] >= MIN_BLASTOCYST_PROBABILITY and has_cavity:
        return result
    stage, issue, detail = describe_ungraded_stage(stages)
    m = m.drop_blastocyst_values()
    return replace(result, issue=issue, detail=detail, stage=stage, measurements=m)
