"""Measurements of a segmented embryo.

They are sums of probabilities and not counts of thresholded pixels, so they move smoothly when
the image changes a little.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cache
from statistics import fmean

import cv2
import numpy as np

from ivfkit.domain.embryo import Disc, Region
from ivfkit.domain.typing import FloatArray
from ivfkit.imaging.detection import INSIDE_ZONA, apply_soft_threshold
from ivfkit.imaging.segmentation import AnySegmentation
from ivfkit.imaging.transforms import get_pixel_offsets

BODY = (Region.CELLS, Region.CAVITY, Region.ICM, Region.NUCLEUS)
_RAY_COUNT = 72
_RAY_STEP_PX = 0.5


@dataclass(frozen=True, kw_only=True)
class Measurements:
    """Shares are of the cell mass's cross-section, cavity included. Pixels are the file's.

    In a truncated embryo, shares are of the visible part, and the centre and the diameter are
    extrapolated. A value that does not apply to the stage, or needs an unknown pixel size, is
    `None`. docs/methods/grading.md defines each.
    """

    centre_x_px: float
    centre_y_px: float
    diameter_px: float
    zona_ratio: float
    zona_cover: float
    fill: float
    cavity_share: float | None = None
    lumen_share: float | None = None
    icm_share: float | None = None
    icm_compactness: float | None = None
    te_cells: float | None = None
    te_evenness: float | None = None
    hernia_share: float | None = None
    diameter_um: float | None = None
    zona_thickness_um: float | None = None
    icm_area_um2: float | None = None

    def drop_blastocyst_values(self) -> Measurements:
        """Return only the measurements that earlier stages have too."""
        return Measurements(
            **{f.name: getattr(self, f.name) for f in fields(self) if f.default is not None}
        )

    def with_pixel_size(self, pixel_size_um: float) -> Measurements:
        """Return a copy with the lengths in µm that follow from `pixel_size_um`."""
        diameter = self.diameter_px * pixel_size_um
        body = np.pi * (diameter * (0.5 - self.zona_ratio)) ** 2 * self.fill
        return replace(
            self,
            diameter_um=diameter,
            zona_thickness_um=diameter * self.zona_ratio,
            icm_area_um2=None if self.icm_share is None else body * self.icm_share,
        )


def measure_embryo(
    views: Sequence[AnySegmentation], scale: float, *, blastocyst: bool
) -> Measurements:
    """Return the mean over `views` of one embryo. `scale` is file pixels per image pixel."""
    values = (
        _measure_shape(view, scale) | (_measure_blastocyst(view) if blastocyst else {})
        for view in views
    )
    return average_measurements([Measurements(**one) for one in values])


def average_measurements(items: Sequence[Measurements]) -> Measurements:
    names = (name for name, value in vars(items[0]).items() if value is not None)
    return Measurements(**{name: fmean(getattr(m, name) for m in items) for name in names})


def _measure_shape(view: AnySegmentation, scale: float) -> dict[str, float]:
    # A thin zona is under a pixel wide, so it is the difference of two filled outlines.
    inside = view.get_region_weights(*INSIDE_ZONA)
    band = view.get_region_weights(Region.ZONA, *INSIDE_ZONA) - inside
    zona = _sum_along_rays(view, band) * _RAY_STEP_PX
    # The interquartile mean, as a well's rim or a hernia hides the zona on one side.
    thickness = float(np.sort(zona)[len(zona) // 4 : len(zona) - len(zona) // 4].mean())
    disc, frame = Disc(view.blob.centre, view.blob.radius), view.map_frame
    if circle := view.inner_circle:
        disc = Disc(circle.centre, circle.radius + thickness)
    centre = frame.centre + frame.map_offset(disc.centre)
    return {
        "centre_x_px": (centre.real + 0.5) * scale - 0.5,
        "centre_y_px": (centre.imag + 0.5) * scale - 0.5,
        "diameter_px": 2 * disc.radius * abs(frame.x_step) * scale,
        "zona_ratio": thickness / (2 * disc.radius),
        "zona_cover": float(np.clip(zona / 0.6 - 0.3, 0, 1).mean()),
        "fill": float(view.get_region_weights(*BODY).sum() / inside.sum()),
    }


def _measure_blastocyst(view: AnySegmentation) -> dict[str, float]:
    body = float(view.get_region_weights(*BODY).sum()) + 1e-6
    icm = _keep_largest_component(view.get_region_weights(Region.ICM))
    density = view.output.te_density * view.blob.mask
    hernia = apply_soft_threshold(view.output.regions[Region.HERNIA])
    return {
        "cavity_share": float(view.get_region_weights(Region.CAVITY).sum()) / body,
        "lumen_share": float(view.get_region_weights(Region.CAVITY, Region.ICM).sum()) / body,
        "icm_share": float(icm.sum()) / body,
        "icm_compactness": _compute_compactness(icm),
        "te_cells": float(density.sum()),
        "te_evenness": _compute_evenness(_sum_along_rays(view, density)),
        "hernia_share": float(hernia.sum()) / body,
    }


def _keep_largest_component(weights: FloatArray) -> FloatArray:
    _, labels = cv2.connectedComponents((weights > 0).astype(np.uint8))
    largest: FloatArray = weights * (
        labels == np.bincount(labels.ravel().astype(np.intp), weights.ravel()).argmax()
    )
    return largest


def _sum_along_rays(view: AnySegmentation, values: FloatArray) -> FloatArray:
    """Return the sum of `values` along each ray from the centre that leaves the embryo in view."""
    centre = view.inner_circle.centre if view.inner_circle else view.blob.centre
    origin = centre + (len(values) - 1) / 2 * (1 + 1j)
    x, y = _get_ray_offsets(len(values) if view.is_truncated else len(values) // 2)
    x, y = x + float(origin.real), y + float(origin.imag)
    sums: FloatArray = cv2.remap(values, x, y, cv2.INTER_LINEAR).sum(axis=1)
    if not view.is_truncated:
        return sums
    background = cv2.remap(view.output.regions[Region.BACKGROUND], x, y, cv2.INTER_LINEAR)
    is_complete = background.max(axis=1) > 0.5
    return sums[is_complete] if is_complete.any() else sums


@cache
def _get_ray_offsets(length: int) -> FloatArray:
    directions = np.exp(2j * np.pi * np.arange(_RAY_COUNT) / _RAY_COUNT)[:, None]
    points = directions * np.arange(0, length, _RAY_STEP_PX)
    return np.array([points.real, points.imag], np.float32)


def _compute_compactness(weights: FloatArray) -> float:
    """Return 1 for a solid disc, and less the more the same area is elongated or scattered."""
    area = float(weights.sum())
    if area < 1:
        return 0.0
    offsets = get_pixel_offsets(len(weights))
    centroid = (weights * offsets).sum() / area
    variance = float((weights * np.abs(offsets - centroid) ** 2).sum()) / area
    return min(1.0, area / (2 * np.pi * (variance + 1 / 6)))


def _compute_evenness(cells_by_ray: FloatArray) -> float:
    """Return one minus the coefficient of variation of the cell count over arcs of 60°."""
    arc = min(_RAY_COUNT // 6, len(cells_by_ray))
    counts = np.convolve(np.r_[cells_by_ray, cells_by_ray[: arc - 1]], np.ones(arc), "valid")
    return max(0.0, 1 - float(counts.std() / (counts.mean() + 1e-9)))
