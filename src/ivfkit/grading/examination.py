"""Examination of an embryo's focal planes by the grader's network."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import cv2
import numpy as np

from ivfkit.domain.embryo import Region, Stage
from ivfkit.domain.typing import FloatArray
from ivfkit.grading.models.network import GraderNetwork, GraderOutput, mask_padding
from ivfkit.grading.quality_checks import (
    MAX_SATURATED_SHARE,
    MIN_DIAMETER_PX,
    Examination,
    QualityIssue,
    describe_ungraded_stage,
    is_blurred,
    is_collapsed,
    is_displaced,
    select_planes,
)
from ivfkit.imaging.measurements import BODY, measure_embryo
from ivfkit.imaging.network import get_shipped_segmenter
from ivfkit.imaging.quality import compute_saturated_share, compute_truncated_share
from ivfkit.imaging.segmentation import (
    AnySegmentation,
    Segmentation,
    average_stage_probabilities,
    find_embryos_in_image,
    refine_crop,
    segment_augmented_crops,
)
from ivfkit.io.images import Photograph

MIN_VISIBLE_SHARE = 0.4
MIN_BLASTOCYST_PROBABILITY = 0.5
MAX_AVERAGED_PLANES = 3
TIGHT_FRAMING_RADIUS = 0.35  # as a share of the longer side of the image
MIN_ASPECT_RATIO = 0.45  # of a circular segment with about `MIN_VISIBLE_SHARE` of the area
MIN_CLEAR_CAVITY_SHARE = 0.15
MIN_CERTAIN_PROBABILITY = 0.9
MAX_CLEAVAGE_PROBABILITY = 0.3
MIN_SUSPECTED_NEGATIVE_LOGIT = -3.6  # below this, a tightly framed image skips the second pass
BRIGHTNESS_WEIGHT, MIN_NEGATIVE_EVIDENCE = 2.0, 1.0

type GraderViews = Sequence[Segmentation[GraderOutput]]


def examine_embryo(
    planes: Sequence[Photograph],
    network: GraderNetwork,
    needs_another_view: Callable[[GraderViews], bool],
) -> Examination[GraderOutput]:
    """Return the embryo's stage and measurements, and the views whose mean gives its grade.

    The views are the sharpest planes, and then augmented crops while `needs_another_view`.
    """
    images = [mask_padding(photo.grey) for photo in planes]
    located = [_locate_embryo(i, image, planes[i], network) for i, image in enumerate(images)]
    best, *_ = usable = select_planes(located, planes)
    if best.issue:
        return best
    views = [one.views[0] for one in usable[:MAX_AVERAGED_PLANES]]
    augmented = segment_augmented_crops(images[best.plane_index], views[0], network)
    while _is_uncertain(views, needs_another_view) and (view := next(augmented, None)):
        views.append(view)

    views[0] = best.views[-1]
    stages, scale = average_stage_probabilities(views), planes[best.plane_index].scale
    m = measure_embryo(views[:1], scale, blastocyst=True)
    result = replace(best, views=tuple(views), stage=Stage.BLASTOCYST, measurements=m)
    if (m.cavity_share or 0) < MIN_CLEAR_CAVITY_SHARE:
        stages = _consult_segmenter(stages, views[0], planes[best.plane_index])
    if stages[Stage.BLASTOCYST] < MIN_BLASTOCYST_PROBABILITY:
        stage, issue, detail = describe_ungraded_stage(stages)
        m = m.drop_blastocyst_values()
        return replace(result, issue=issue, detail=detail, stage=stage, measurements=m)
    # The test needs the zona's thickness, which a truncated image underestimates.
    is_whole = views[0].visible_share > 0.9
    return replace(result, issue=QualityIssue.COLLAPSED) if is_whole and is_collapsed(m) else result


def _consult_segmenter(
    stages: dict[Stage | None, float], embryo: AnySegmentation, photo: Photograph
) -> dict[Stage | None, float]:
    """Return `stages`, or the segmenter's probabilities where those are more reliable.

    The grader learned early blastocysts from one camera, and mistakes fragmented cleavage stages on
    others for them. The segmenter makes the opposite error, and calls early blastocysts morulae.
    """
    if stages[Stage.BLASTOCYST] < MIN_BLASTOCYST_PROBABILITY:
        return stages
    segmenter = get_shipped_segmenter()
    output = segmenter.predict(segmenter.extract_view(photo.grey, embryo.fitted_frame))
    second = dict(zip(stages, output.stage.tolist(), strict=True))
    is_cleaving = second[Stage.ZYGOTE] + second[Stage.CLEAVAGE] > MAX_CLEAVAGE_PROBABILITY
    return second if is_cleaving or stages[Stage.BLASTOCYST] < MIN_CERTAIN_PROBABILITY else stages


def average_latents(views: GraderViews) -> FloatArray:
    return np.asarray(np.mean([view.output.latents for view in views], axis=0))


def _is_uncertain(views: GraderViews, needs_another_view: Callable[[GraderViews], bool]) -> bool:
    probability = average_stage_probabilities(views)[Stage.BLASTOCYST]
    if abs(probability - MIN_BLASTOCYST_PROBABILITY) < 0.3 / len(views):
        return True
    return probability > MIN_BLASTOCYST_PROBABILITY and needs_another_view(views)


def _locate_embryo(
    plane_index: int, image: FloatArray, photo: Photograph, network: GraderNetwork
) -> Examination[GraderOutput]:
    """Return the embryo's view and, where the segmenter outlined it too, one with those maps.

    The grader learned mostly from tight framing. In a wider field the segmenter is the better
    detector, and the better at telling a zona from the rim of a well.
    """
    embryos, outlined = find_embryos_in_image(image, network), []
    if (
        not embryos
        or embryos[0].radius < TIGHT_FRAMING_RADIUS * max(image.shape)
        or not embryos[0].is_truncated
    ):
        outlined = find_embryos_in_image(photo.grey, get_shipped_segmenter())
        outlined = [one for one in outlined if compute_truncated_share(one, photo.grey) < 0.5]
    if not embryos and outlined:
        if compute_saturated_share(outlined[0], photo.grey) > MAX_SATURATED_SHARE:
            return Examination(plane_index, QualityIssue.SATURATED)
        embryos = [one for one in [refine_crop(image, outlined[0].fitted_frame, network)] if one]
    if not embryos:
        return Examination(plane_index, QualityIssue.NO_EMBRYO)
    # A neighbour that is mostly outside the image is not the subject.
    whole = [embryo for embryo in embryos if embryo.visible_share > 0.6]
    if (count := max(len(whole), len(outlined))) > 1:
        return Examination(plane_index, QualityIssue.SEVERAL_EMBRYOS, str(count))
    views = [embryo := (whole or embryos)[0]]
    if outlined and not embryo.is_truncated and not is_displaced(embryo, outlined[0]):
        views.append(replace_maps(embryo, outlined[0], photo))
    return Examination(plane_index, _find_issue(embryo, photo, network), views=tuple(views))


def replace_maps(
    embryo: Segmentation[GraderOutput], outlined: AnySegmentation, photo: Photograph
) -> Segmentation[GraderOutput]:
    """Return `embryo` with the frame and the maps of `outlined`, and its own stage and latents."""
    coverage = outlined.map_frame.compute_coverage(photo.grey.shape)
    regions, te_density = outlined.output.regions * coverage, outlined.output.te_density * coverage
    output = replace(embryo.output, coverage=coverage, regions=regions, te_density=te_density)
    return Segmentation(outlined.frame, outlined.view, output, outlined.blob)


def _find_issue(
    embryo: Segmentation[GraderOutput], photo: Photograph, network: GraderNetwork
) -> QualityIssue | None:
    checks = {
        QualityIssue.SATURATED: compute_saturated_share(embryo, photo.grey) > MAX_SATURATED_SHARE,
        QualityIssue.NEGATIVE: _is_negative(embryo, photo, network),
        QualityIssue.MOSTLY_MISSING: _is_mostly_missing(embryo),
        QualityIssue.TOO_SMALL: 2 * embryo.radius < MIN_DIAMETER_PX,
        QualityIssue.BLURRED: is_blurred(embryo),
    }
    return next((issue for issue, failed in checks.items() if failed), None)


def _is_negative(
    embryo: Segmentation[GraderOutput], photo: Photograph, network: GraderNetwork
) -> bool:
    """Return whether the view looks more like a negative than its inverse, and has light cells.

    The network's logit alone is unreliable, as few training views were negatives. In bright field,
    where it fails, cells are much darker than the zona.
    """
    if embryo.output.negative_logit < MIN_SUSPECTED_NEGATIVE_LOGIT and embryo.is_truncated:
        return False
    evidence = embryo.output.negative_logit - network.predict(-embryo.view).negative_logit
    values = embryo.map_frame.sample_image(photo.grey)
    cells, zona, body = (
        values[embryo.get_region_weights(*regions) > 0.5]
        for regions in ((Region.CELLS, Region.ICM), (Region.ZONA,), BODY)
    )
    if cells.size and zona.size:
        evidence += BRIGHTNESS_WEIGHT * float(
            (np.median(cells) - np.median(zona)) / (body.std() + 1e-3)
        )
    return evidence > MIN_NEGATIVE_EVIDENCE


def _is_mostly_missing(embryo: AnySegmentation) -> bool:
    if not embryo.is_truncated:
        return False
    # A short arc fits no reliable circle, but its segment is narrow.
    points = cv2.findNonZero((embryo.get_region_weights(*BODY) > 0.5).astype(np.uint8))
    sides = (0, 1) if points is None else cv2.minAreaRect(points)[1]
    return embryo.visible_share < MIN_VISIBLE_SHARE or min(sides) < MIN_ASPECT_RATIO * max(sides)
