"""Metrics of how well an image shows a segmented embryo."""

import cv2
import numpy as np

from ivfkit.domain.typing import FloatArray
from ivfkit.imaging.measurements import BODY
from ivfkit.imaging.network import Segmenter
from ivfkit.imaging.segmentation import AnySegmentation
from ivfkit.imaging.transforms import CROP_RADIUS_PX, CropFrame, get_pixel_offsets

_FINE_BAND_PX, _COARSE_BAND_PX = (0.7, 1.4), (1.4, 4.0)


def _filter_band(view: FloatArray, sigmas: tuple[float, float]) -> FloatArray:
    return cv2.GaussianBlur(view, (0, 0), sigmas[0]) - cv2.GaussianBlur(view, (0, 0), sigmas[1])


def compute_band_contrast(
    embryo: AnySegmentation, weights: FloatArray, sigmas: tuple[float, float] = _FINE_BAND_PX
) -> float:
    """Return the root mean square difference of two Gaussian blurs, weighted by a region map."""
    weights, band = cv2.resize(weights, embryo.view.shape), _filter_band(embryo.view, sigmas)
    return float(np.sqrt((weights * band * band).sum() / (weights.sum() + 1)))


def compute_sharpness(embryo: AnySegmentation, weights: FloatArray) -> float:
    """Return the ratio of fine to coarse contrast, which blur lowers and exposure does not."""
    coarse = compute_band_contrast(embryo, weights, _COARSE_BAND_PX)
    return compute_band_contrast(embryo, weights) / (coarse + 1e-6)


def compute_median_sharpness(embryo: AnySegmentation, weights: FloatArray) -> float:
    """Return the median of the local sharpness, which a sharp caption or scale bar cannot raise."""
    fine, coarse = (
        cv2.GaussianBlur(
            cv2.resize(band * band, weights.shape, interpolation=cv2.INTER_AREA), (0, 0), 2
        )
        for band in (_filter_band(embryo.view, s) for s in (_FINE_BAND_PX, _COARSE_BAND_PX))
    )
    ratios = (fine / (coarse + 1e-9))[weights > 0.5]
    return float(np.sqrt(np.median(ratios))) if ratios.size else 0.0


def compute_texture_correlation(
    first: AnySegmentation, first_grey: FloatArray, second: AnySegmentation, second_grey: FloatArray
) -> float:
    """Return the correlation of two embryos' inner texture: near 0 unless they are one embryo.

    It is the larger of two: at the same image position, and centre on centre, as a dish can move.
    """

    def extract_texture(grey: FloatArray, centre: complex) -> FloatArray:
        frame = CropFrame.from_disc(centre, first.radius)
        band = _filter_band(Segmenter.extract_view(grey, frame), (1.5, 5.0))
        inner = band[np.abs(get_pixel_offsets(frame.size)) < 0.6 * CROP_RADIUS_PX]
        inner -= inner.mean()
        unit: FloatArray = inner / (np.linalg.norm(inner) + 1e-9)
        return unit

    reference = extract_texture(first_grey, first.fitted_frame.centre)
    centres = (one.fitted_frame.centre for one in (first, second))
    return max(float(reference @ extract_texture(second_grey, centre)) for centre in centres)


def compute_saturated_share(embryo: AnySegmentation, grey: FloatArray) -> float:
    """Return the share of the cell mass that is pure black or pure white."""
    values = embryo.map_frame.sample_image(grey, cv2.INTER_NEAREST)
    body = embryo.get_region_weights(*BODY)
    return float((body * ((values <= 2) | (values >= 253))).sum() / (body.sum() + 1e-6))


def compute_truncated_share(embryo: AnySegmentation, grey: FloatArray) -> float:
    """Return the share of the cell mass's outline that is on or past the edge of the image.

    A patch of constant grey is past the edge too: it is a screenshot's margin, not camera data.
    """
    body = (embryo.get_region_weights(*BODY) > 0.5).astype(np.uint8)
    outline = body - cv2.erode(body, np.ones((3, 3)), borderValue=(0,))
    coverage, kernel = embryo.map_frame.compute_coverage(grey.shape), np.ones((7, 7))
    values = embryo.map_frame.sample_image(grey, cv2.INTER_NEAREST)
    is_constant = cv2.morphologyEx(values, cv2.MORPH_GRADIENT, kernel) == 0
    margin = cv2.dilate(is_constant * coverage, kernel)
    interior = cv2.erode(coverage * (margin == 0), np.ones((3, 3)))
    return float((outline * (1 - interior)).sum() / max(outline.sum(), 1))
