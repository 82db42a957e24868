"""Features of one frame, from the segmenter's output."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from ivfkit.domain.embryo import MAX_CELLS, Disc, Region
from ivfkit.domain.typing import FloatArray
from ivfkit.imaging.measurements import BODY, Measurements, measure_embryo
from ivfkit.imaging.network import Segmenter, SegmenterOutput
from ivfkit.imaging.segmentation import (
    Segmentation,
    average_stage_probabilities,
    find_embryos_in_image,
    segment_crop,
)
from ivfkit.imaging.transforms import CropFrame
from ivfkit.io.images import Photograph
from ivfkit.timelapse.results import Blastomere, Morphology

_MAX_FRAMING_ERROR = 0.15  # in radii
_MIN_NUCLEUS_AREA_PX = 4
_GOLDEN_ROTATION = np.exp(2.39996j)


@dataclass(frozen=True)
class FrameFeatures:
    """`disc` is in working pixels; the probability arrays are as in `SegmenterOutput`.

    `centre_count` is the sum of the cell density map. Unlike `cells`, it can exceed nine.
    """

    disc: Disc
    stage: FloatArray
    cells: FloatArray
    pronuclei: FloatArray
    centre_count: float
    measurements: Measurements
    morphology: Morphology


def extract_frame_features(
    image: Photograph, network: Segmenter, last_disc: Disc | None, index: int
) -> FrameFeatures | None:
    """Return the features of the embryo nearest to `last_disc`, or `None` for an empty well.

    The crop's rotation depends on the frame `index`, which decorrelates errors between frames.
    """
    rotation = complex(_GOLDEN_ROTATION**index)
    segmentation = last_disc and _segment_at(image.grey, network, last_disc, rotation)
    if not segmentation:
        candidates = find_embryos_in_image(image.grey, network)
        if last_disc:
            candidates.sort(key=lambda other: abs(other.fitted_frame.centre - last_disc.centre))
        segmentation = candidates[0] if candidates else None
    return _summarize_segmentation(segmentation, image.scale) if segmentation else None


def _segment_at(
    grey: FloatArray, network: Segmenter, disc: Disc, rotation: complex
) -> Segmentation | None:
    for _ in range(2):
        segmentation = segment_crop(grey, CropFrame.from_disc(*disc, rotation), network)
        if segmentation is None:
            return None
        previous, disc = disc, Disc(segmentation.fitted_frame.centre, segmentation.radius)
        if compute_displacement(previous, disc) < _MAX_FRAMING_ERROR:
            return segmentation if average_stage_probabilities([segmentation])[None] < 0.5 else None
    return None


def compute_displacement(previous: Disc, current: Disc) -> float:
    """Return the larger of the centre shift and the radius change, divided by `previous.radius`."""
    shift = max(abs(previous.centre - current.centre), abs(previous.radius - current.radius))
    return shift / previous.radius


def _summarize_segmentation(segmentation: Segmentation, scale: float) -> FrameFeatures:
    output = segmentation.output
    measurements = measure_embryo([segmentation], scale, blastocyst=output.stage[:2].sum() < 0.9)
    body_area = float(segmentation.get_region_weights(*BODY).sum())
    fragment_area = float(segmentation.get_region_weights(Region.FRAGMENT).sum())
    cells = _locate_blastomeres(segmentation, scale)
    pronuclei = compute_pronuclei_probabilities(output)
    radii = [cell.radius_px for cell in cells]
    morphology = Morphology(
        centre_x_px=measurements.centre_x_px,
        centre_y_px=measurements.centre_y_px,
        diameter_px=measurements.diameter_px,
        zona_ratio=measurements.zona_ratio,
        cytoplasm_px2=body_area * (abs(segmentation.map_frame.x_step) * scale) ** 2,
        pronuclei=int(pronuclei.argmax()),
        blastomeres=cells,
        evenness=min(radii) / max(radii) if len(cells) > 1 else None,
        multinucleated=any(cell.nuclei > 1 for cell in cells) if len(cells) > 1 else None,
        fragmentation=fragment_area / (body_area + fragment_area + 1e-6),
        cavity_share=measurements.cavity_share,
        te_cells=measurements.te_cells,
    )
    disc = Disc(segmentation.fitted_frame.centre, segmentation.radius)
    centre_count = float((output.cell_density * segmentation.blob.mask).sum())
    return FrameFeatures(
        disc, output.stage, output.cells, pronuclei, centre_count, measurements, morphology
    )


def _find_peaks(density: FloatArray, min_fraction: float) -> FloatArray:
    """Return the `x, y` of each peak above `min_fraction` of the maximum, highest first."""
    smoothed = cv2.GaussianBlur(density, (5, 5), 1)
    is_peak = smoothed == cv2.dilate(smoothed, np.ones((5, 5)))
    is_peak &= smoothed > min_fraction * smoothed.max()
    return np.argwhere(is_peak)[np.argsort(-smoothed[is_peak]), ::-1]


def compute_pronuclei_probabilities(output: SegmenterOutput) -> FloatArray:
    """Return the probabilities of 0 to 3 pronuclei; 3 requires three density peaks.

    Two large pronuclei can otherwise be counted as three.
    """
    none, one, two, three = probabilities = output.pronuclei
    if three > 0.05 and len(_find_peaks(output.pronuclei_density, 0.35)) < 3:
        return np.array([none, one, two + three, 0])
    return probabilities


def _locate_blastomeres(segmentation: Segmentation, scale: float) -> tuple[Blastomere, ...]:
    """Return a blastomere at each of the highest density peaks, up to the predicted count."""
    count = int(segmentation.output.cells.argmax()) + 1
    points = _find_peaks(segmentation.output.cell_density * segmentation.blob.mask, 0.15)
    points = points[: count if count < MAX_CELLS else 2 * count]
    if not len(points):
        return ()
    radii = segmentation.output.cell_radius[points[:, 1], points[:, 0]] * segmentation.blob.radius
    nucleus_mask = (segmentation.get_region_weights(Region.NUCLEUS) > 0.5).astype(np.uint8)
    _, _, stats, nuclei = cv2.connectedComponentsWithStats(nucleus_mask)
    nuclei = nuclei[1:][stats[1:, cv2.CC_STAT_AREA] >= _MIN_NUCLEUS_AREA_PX]
    distances = np.linalg.norm(nuclei[:, None] - points, axis=2) / radii
    nearest_cells = distances.argmin(axis=1)[distances.min(axis=1) < 0.7]
    nucleus_counts = np.bincount(nearest_cells, minlength=len(points))
    frame = segmentation.map_frame
    file_points = (points @ frame.matrix[:, :2].T + frame.matrix[:, 2] + 0.5) * scale - 0.5
    return tuple(
        Blastomere(x, y, float(radius) * abs(frame.x_step) * scale, int(nucleus_count))
        for (x, y), radius, nucleus_count in zip(
            file_points.tolist(), radii, nucleus_counts, strict=True
        )
    )


def restrict_to_phase(morphology: Morphology, cell_count: int | None) -> Morphology:
    """Return `morphology` without the fields undefined at `cell_count`; `None` is compacted."""
    if cell_count is None:
        compacted = replace(morphology, blastomeres=(), evenness=None, multinucleated=None)
        return replace(compacted, pronuclei=None, fragmentation=None)
    without_cavity = replace(morphology, cavity_share=None, te_cells=None)
    if cell_count == 1:
        blastomeres = morphology.blastomeres[:1]
        return replace(without_cavity, blastomeres=blastomeres, evenness=None, multinucleated=None)
    return replace(without_cavity, pronuclei=None)
