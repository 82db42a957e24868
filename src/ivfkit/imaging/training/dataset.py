"""Segmentation samples from outlined images, and a network's overlap with the outlines."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from ivfkit.domain.embryo import Region, Stage
from ivfkit.domain.errors import InputError
from ivfkit.domain.typing import FloatArray
from ivfkit.imaging.detection import INSIDE_ZONA
from ivfkit.imaging.measurements import BODY
from ivfkit.imaging.network import Segmenter
from ivfkit.imaging.overlays import compute_region_map
from ivfkit.imaging.segmentation import average_stage_probabilities, find_embryos_in_image
from ivfkit.imaging.training.samples import (
    UNKNOWN,
    SegmentationSample,
    encode_region_map,
    encode_regions,
)
from ivfkit.imaging.transforms import CropFrame


def assign_image_groups(
    embryos: dict[Path, str], root: Path, pattern: str | None, notes: list[str]
) -> list[str]:
    """Return each image's group: the match of `pattern`, else its directory, else its embryo.

    In the last case a note is appended to `notes`.
    """
    if pattern is None:
        if len({path.parent for path in embryos}) > 1:
            return [str(path.parent) for path in embryos]
        notes.append(
            "Each embryo's image was taken as its own group. If several show one embryo or "
            "patient, the results flatter: give each patient a subfolder, or use --group."
        )
        return list(embryos.values())
    try:
        matches = {p: re.search(pattern, p.relative_to(root).as_posix()) for p in embryos}
    except re.error as error:
        raise InputError(f"--group is not a regular expression: {error}.") from error
    if unmatched := [path.name for path, match in matches.items() if match is None]:
        raise InputError(f"--group finds nothing in {', '.join(unmatched[:5])}.")
    return [match.group() for match in matches.values() if match]


LABELS = {
    "embryo": encode_regions(Region.ZONA, *INSIDE_ZONA),
    "zona": encode_regions(Region.ZONA),
    "zona_inner": encode_regions(*INSIDE_ZONA),
    "body": encode_regions(*BODY),
    "cells": encode_regions(Region.CELLS, Region.NUCLEUS),
    "te": encode_regions(Region.CELLS),
    "cavity": encode_regions(Region.CAVITY),
    "icm": encode_regions(Region.ICM),
    "hernia": encode_regions(Region.HERNIA),
    "fragment": encode_regions(Region.FRAGMENT),
    "nucleus": encode_regions(Region.NUCLEUS),
}
RADIUS_PX = 110.0
_MAX_SIDE_PX = 640


@dataclass(frozen=True)
class OutlinedImage:
    """`truth` has only the outlined labels; `scene` adds the base network's predictions."""

    scene: SegmentationSample
    truth: FloatArray
    structures: tuple[str, ...]


def build_outlined_image(
    grey: FloatArray, masks: Mapping[str, FloatArray], base_network: Segmenter
) -> OutlinedImage | None:
    """Return the sample for `masks`, ordered outermost first, or `None` if no embryo is located."""
    truth: FloatArray = np.full(grey.shape, UNKNOWN, np.uint16)
    for name, mask in masks.items():
        expected = np.where(mask, LABELS[name], UNKNOWN & ~LABELS[name]).astype(np.uint16)
        # Where outlines conflict, the inner one takes precedence.
        truth = np.where(truth & expected, truth & expected, np.where(mask, expected, truth))
    detection = next(iter(find_embryos_in_image(grey, base_network)), None)
    embryo_mask = next((masks[name] for name in ("embryo", "zona") if name in masks), None)
    if embryo_mask is not None:
        hull = cv2.moments(cv2.convexHull(cv2.findNonZero(embryo_mask.astype(np.uint8))))
        area = hull["m00"] + 1e-6
        centre, radius = complex(hull["m10"], hull["m01"]) / area, float(np.sqrt(area / np.pi))
    elif detection is not None:
        centre, radius = detection.fitted_frame.centre, detection.radius
    if (embryo_mask is None and detection is None) or radius < 10:
        return None

    probabilities = average_stage_probabilities([detection]) if detection else {}
    stage = max(Stage, key=lambda key: probabilities.get(key, key is Stage.BLASTOCYST))
    if masks.keys() & {"te", "cavity", "icm"}:
        stage = Stage.BLASTOCYST
    scale = RADIUS_PX / radius
    image = cv2.resize(grey, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    truth = cv2.resize(truth, image.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    centre = (centre + 0.5 + 0.5j) * scale - 0.5 - 0.5j
    left, top = (
        max(0, round(position) - _MAX_SIDE_PX // 2) for position in (centre.real, centre.imag)
    )
    window = np.s_[top : top + _MAX_SIDE_PX, left : left + _MAX_SIDE_PX]
    image, truth = image[window].copy(), truth[window].copy()
    predicted = encode_region_map(_predict_regions(image, base_network))
    allowed = np.where(predicted & truth, predicted, truth) if detection else truth
    sample = SegmentationSample(image, allowed, centre - complex(left, top), RADIUS_PX, stage)
    return OutlinedImage(sample, truth, tuple(masks))


def _predict_regions(grey: FloatArray, network: Segmenter) -> FloatArray:
    """Return the region map of the first embryo detected, or all background if there is none."""
    side = max(grey.shape)
    frame = CropFrame((side - 1) / 2 * (1 + 1j), 1, 1j, side)
    regions = compute_region_map(find_embryos_in_image(grey, network)[:1], frame)
    return regions[: grey.shape[0], : grey.shape[1]]


def compute_overlaps(outlined: OutlinedImage, network: Segmenter) -> dict[str, float]:
    """Return the intersection over union of each outlined structure, detecting as `grade` does."""
    predicted, results = encode_region_map(_predict_regions(outlined.scene.image, network)), {}
    for name in outlined.structures:
        true_mask, predicted_mask = (
            (labels | LABELS[name]) == LABELS[name] for labels in (outlined.truth, predicted)
        )
        if true_mask.any():
            intersection, union = true_mask & predicted_mask, true_mask | predicted_mask
            results[name] = float(intersection.sum() / union.sum())
    return results
