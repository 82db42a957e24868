"""Named features of a crop: the paper's texture features for each region, and our measurements.

None depends on the camera's magnification, exposure or tint.
"""

from collections.abc import Iterator

import cv2
import numpy as np

from ivfkit.domain.typing import FloatArray
from ivfkit.grading.models import texture
from ivfkit.grading.models.preprocessing import (
    NORMALIZED_CROP_PX,
    RADIUS_PX,
    NormalizedCrop,
    get_pixel_radii,
)
from ivfkit.grading.models.texture import compute_region_means
from ivfkit.imaging.transforms import get_pixel_offsets

REGIONS = ("whole embryo", "ICM", "TE")
GLCM_DISTANCES_PX = {"near": 1, "far": 4}

LATENT_FEATURES = tuple(
    f"shipped grader: {part}" for part in ("expansion", "hatching", "ICM", "TE")
)
_MEASUREMENTS = {
    "zona_ratio": "zona thickness",
    "zona_cover": "zona cover",
    "fill": "filling of the zona",
    "cavity_share": "cavity share",
    "lumen_share": "share inside the TE",
    "icm_share": "ICM share",
    "icm_compactness": "ICM compactness",
    "te_cells": "TE cell count",
    "te_evenness": "TE evenness",
    "hernia_share": "hernia share",
}


def compute_named_features(crop: NormalizedCrop) -> dict[str, float]:
    """Return the features by name. Model files store these names, in this order."""
    measured = {n: getattr(crop.measurements, key) or 0 for key, n in _MEASUREMENTS.items()}
    grey = texture.stretch_contrast(crop.view, get_pixel_radii() < 1)
    whole = texture.create_soft_disc(
        NORMALIZED_CROP_PX, *texture.find_hough_circle(grey, RADIUS_PX)
    )
    # Seen from above, the trophectoderm covers the cavity as well as ringing it.
    regions = np.stack([whole, crop.icm, np.maximum(crop.body - crop.icm, 0)])
    textures = {
        f"{region}: {name}": value
        for name, values in _compute_texture_features(grey, regions)
        for region, value in zip(REGIONS, values, strict=True)
    }
    features = measured | textures | dict(_compute_shading_features(crop))
    if crop.latents is not None:
        features |= dict(zip(LATENT_FEATURES, crop.latents, strict=True))
    return {name: float(value) for name, value in features.items()}


def _compute_texture_features(
    grey: FloatArray, regions: FloatArray
) -> Iterator[tuple[str, FloatArray]]:
    centred = grey - 128
    mean = compute_region_means(regions, centred)
    yield "brightness", mean
    yield (
        "spread of brightness",
        np.sqrt(np.maximum(compute_region_means(regions, centred**2) - mean**2, 0)),
    )
    for distance_name, distance in GLCM_DISTANCES_PX.items():
        properties = texture.compute_glcm_properties(grey, regions, distance).T
        for name, values in zip(texture.GLCM_PROPERTIES, properties, strict=True):
            yield f"GLCM {name}, {distance_name}", values
    for period_name, by_angle in zip(
        texture.GABOR_PERIODS_PX, texture.compute_gabor_responses(grey), strict=True
    ):
        strength = by_angle.mean(axis=0)
        yield f"Gabor strength, {period_name}", compute_region_means(regions, strength)
        yield (
            f"Gabor one-sidedness, {period_name}",
            compute_region_means(regions, by_angle.std(0) / (strength + 1)),
        )
    areas = texture.compute_watershed_areas(grey)
    yield "watershed patch size", compute_region_means(regions, np.log1p(areas))
    yield "watershed ridge share", compute_region_means(regions, (areas == 0).astype(np.float32))


def _compute_shading_features(crop: NormalizedCrop) -> Iterator[tuple[str, float]]:
    """Yield features of the dark mass, which hold even where the ICM is outlined wrongly."""
    view, inside = crop.view, get_pixel_radii() < 0.9
    smooth = cv2.GaussianBlur(view, (0, 0), 3)
    darkest, middle, lightest = np.quantile(smooth[inside], [0.05, 0.5, 0.9])
    depth = np.clip((lightest - smooth) / (lightest - darkest + 1e-3), 0, 1) * inside
    dark = np.clip((depth - 0.5) / 0.3, 0, 1)
    offsets, area = get_pixel_offsets(NORMALIZED_CROP_PX) / RADIUS_PX, dark.sum() + 1
    centre = (dark * offsets).sum() / area
    slope = np.hypot(*np.gradient(smooth))
    edge = dark * (1 - dark) * (get_pixel_radii() < 0.7)
    yield "dark mass: depth", darkest
    yield "dark mass: contrast with the rest", middle - darkest
    yield "dark mass: share", area / inside.sum()
    yield "dark mass: distance from the middle", abs(centre)
    yield "dark mass: scatter", np.sqrt((dark * np.abs(offsets - centre) ** 2).sum() / area)
    yield "dark mass: steepness of its edge", (edge * slope).sum() / (edge.sum() + 1)
    yield "half-dark share", (4 * depth * (1 - depth))[inside].mean()
    sides = {
        "dark side": offsets.real < -0.4,
        "middle": np.abs(offsets.real) <= 0.4,
        "light side": offsets.real > 0.4,
    }
    parts = {name: side & (get_pixel_radii() < 0.8) for name, side in sides.items()}
    parts["rim"] = (get_pixel_radii() >= 0.8) & (get_pixel_radii() < 0.95)
    fine = view - smooth
    for name, part in parts.items():
        yield f"{name}: brightness", smooth[part].mean()
        yield f"{name}: blotchiness", smooth[part].std()
        yield f"{name}: grain", np.log(fine[part].std() + 1e-3)
