"""A trained grader's input: a centred, aligned crop, invariant to exposure, tint and stamps."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from ivfkit.domain.embryo import Region
from ivfkit.domain.typing import FloatArray
from ivfkit.grading.examination import average_latents
from ivfkit.grading.models.network import GraderOutput
from ivfkit.grading.quality_checks import Examination
from ivfkit.imaging.measurements import BODY, Measurements, measure_embryo
from ivfkit.imaging.segmentation import align_to_shading
from ivfkit.imaging.transforms import CropFrame, extract_crop, get_pixel_offsets
from ivfkit.io.images import Photograph

NORMALIZED_CROP_VERSION = 1
NORMALIZED_CROP_PX = 128
RADIUS_PX = 56.5


@dataclass(frozen=True)
class NormalizedCrop:
    """`view` is 0 in the medium and has unit variance in the embryo, whose darker side is left.

    `body`, `icm` and `cavity` are each pixel's membership of that region. `latents` are the shipped
    grader's, if its network examined the embryo.
    """

    frame: CropFrame
    view: FloatArray
    body: FloatArray
    icm: FloatArray
    cavity: FloatArray
    measurements: Measurements
    latents: FloatArray | None = None


@cache
def get_pixel_radii() -> FloatArray:
    """Return each pixel's distance from the centre, in embryo radii."""
    return np.abs(get_pixel_offsets(NORMALIZED_CROP_PX)) / np.float32(RADIUS_PX)


def extract_normalized_crop(examination: Examination[Any], photo: Photograph) -> NormalizedCrop:
    """Return the crop of the embryo that `examination` found in `photo`."""
    aligned = align_to_shading(photo.grey, examination.views[0].fitted_frame)
    step = aligned.x_step / abs(aligned.x_step) * examination.views[0].radius / RADIUS_PX
    frame = CropFrame(aligned.centre, step, step * 1j * aligned.mirror, NORMALIZED_CROP_PX)
    grey = extract_crop(photo.grey, frame)
    contrast = grey - np.median(grey[(get_pixel_radii() > 1.06) & (get_pixel_radii() < 1.3)])
    deviation = np.sqrt(np.mean(contrast[get_pixel_radii() < 1] ** 2)) + 1e-3
    view = np.clip(contrast / deviation, -6, 6) * np.clip((1.17 - get_pixel_radii()) / 0.1, 0, 1)

    def resample_regions(*regions: Region) -> FloatArray:
        maps = [
            frame.resample_map(one.get_region_weights(*regions), one.map_frame)
            for one in examination.views[:2]
        ]
        return np.asarray(np.mean(maps, axis=0), np.float32)

    measurements = examination.measurements
    if measurements is None or measurements.cavity_share is None:
        measurements = measure_embryo(examination.views, photo.scale, blastocyst=True)
    regions = resample_regions(*BODY), resample_regions(Region.ICM), resample_regions(Region.CAVITY)
    has_latents = isinstance(examination.views[0].output, GraderOutput)
    latents = average_latents(examination.views) if has_latents else None
    return NormalizedCrop(frame, view.astype(np.float32), *regions, measurements, latents)


def create_blank_crop() -> NormalizedCrop:
    """Return an empty crop, from which the feature names can be listed."""
    empty = np.zeros((NORMALIZED_CROP_PX, NORMALIZED_CROP_PX), np.float32)
    measurements = Measurements(
        centre_x_px=0, centre_y_px=0, diameter_px=0, zona_ratio=0, zona_cover=0, fill=0
    )
    return NormalizedCrop(
        CropFrame(0, 1, 1j, NORMALIZED_CROP_PX), empty, empty, empty, empty, measurements
    )
