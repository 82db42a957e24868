"""Kromp's graded images as training samples, with outlines model-labelled by the segmenter."""

import csv
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from ivfkit.domain.embryo import Disc, Region, Stage
from ivfkit.imaging.detection import fit_circle
from ivfkit.imaging.network import get_shipped_segmenter
from ivfkit.imaging.training.samples import UNKNOWN, SegmentationSample, encode_regions
from ivfkit.imaging.transforms import (
    CropFrame,
    extract_crop,
    get_pixel_offsets,
    standardize_contrast,
)

DIRECTORY = Path("blastocysts", "kromp-graded")
FOLD_COUNT = 5
RADIUS_PX = 120.0
_LETTERS = {"": -1, "C": 0, "B": 1, "A": 2}
_MIN_REGION_PROBABILITY = 0.25


@dataclass(frozen=True)
class GradedSample:
    """`grade` is expansion, ICM and TE as indices from the worst, or -1 where not graded.

    `completed` is `sample` with the parts outside the image filled in, where that is possible.
    """

    sample: SegmentationSample
    completed: SegmentationSample | None
    grade: tuple[int, int, int]


def read_labels(data: Path, split: str) -> list[dict]:
    """Return the rows of `split`, each with the `fold` of its patient."""
    with (data / DIRECTORY / "labels.csv").open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == split]
    patients = np.random.default_rng(0).permutation(sorted({row["patient"] for row in rows}))
    folds = {patient: index % FOLD_COUNT for index, patient in enumerate(patients)}
    return [row | {"fold": folds[row["patient"]]} for row in rows]


def encode_grade(row: dict, prefix: str = "") -> tuple[int, int, int]:
    """Return the grade in the columns of `row` that start with `prefix`, as in `GradedSample`."""
    expansion, icm, te = (row[prefix + part] for part in ("expansion", "icm", "te"))
    return int(expansion or 0) - 1, _LETTERS[icm], _LETTERS[te]


def create_sample(data: Path, row: dict) -> GradedSample:
    """Return the image of `row`, scaled to `RADIUS_PX`, with its model-labelled regions."""
    grey = cv2.imread(str(data / DIRECTORY / row["image"]), cv2.IMREAD_GRAYSCALE)
    rows, columns = grey.shape
    disc = Disc(complex(columns - 1, rows - 1) / 2, 0.57 * rows)
    for view_count in (1, 3):
        probabilities = _predict_regions(grey, disc, view_count)
        embryo = probabilities[[Region.BACKGROUND, Region.HERNIA]].sum(axis=0) < 0.5
        visible = _measure_disc(embryo) if embryo.mean() > 0.1 else disc
        circle = fit_circle(embryo, np.ones_like(embryo))
        is_plausible = circle is not None and 0.9 < circle.radius / visible.radius < 1.3
        disc = circle if is_plausible else visible

    scale, grade = RADIUS_PX / visible.radius, encode_grade(row)
    image = cv2.resize(grey, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    probabilities = np.array([cv2.resize(p, image.shape[::-1]) for p in probabilities])
    allowed = _encode_probabilities(probabilities, expansion=grade[0] + 1)
    sample = SegmentationSample(image, allowed, visible.centre * scale, RADIUS_PX, Stage.BLASTOCYST)
    completed = None
    if is_plausible:
        mask = probabilities[[Region.BACKGROUND, Region.HERNIA]].sum(axis=0) < 0.5
        completed = _complete_embryo(sample, mask, Disc(disc.centre * scale, disc.radius * scale))
    return GradedSample(sample, completed, grade)


def _predict_regions(grey: np.ndarray, disc: Disc, view_count: int) -> np.ndarray:
    """Return `[region, row, column]` probabilities, averaged over rotated and scaled crops."""
    side, total = max(grey.shape), 0
    square = CropFrame((side - 1) / 2 * (1 + 1j), 2, 2j, side // 2)
    for index in range(view_count):
        rotation = np.exp(2j * np.pi * index / view_count)
        radius = disc.radius * (0.95 + 0.05 * (index % 3))
        frame = CropFrame.from_disc(disc.centre, radius, rotation, (-1) ** index)
        view = standardize_contrast(extract_crop(grey, frame), frame.compute_coverage(grey.shape))
        regions = get_shipped_segmenter().predict(view).regions
        total += np.array([square.resample_map(r, frame.resize(len(r))) for r in regions])
    full_size = np.array([cv2.resize(p, (side, side)) for p in total / view_count])
    return full_size[:, : grey.shape[0], : grey.shape[1]]


def _measure_disc(mask: np.ndarray) -> Disc:
    rows, columns = np.nonzero(mask)
    return Disc(complex(columns.mean(), rows.mean()), float(np.sqrt(len(rows) / np.pi)))


def _encode_probabilities(probabilities: np.ndarray, expansion: int) -> np.ndarray:
    """Return each pixel's set of plausible regions, widened where the grade contradicts it."""
    bits = (1 << np.arange(len(Region)))[:, None, None]
    allowed = ((probabilities >= _MIN_REGION_PROBABILITY) * bits).sum(axis=0).astype(np.uint16)
    allowed[allowed == 0] = UNKNOWN
    regions = probabilities.argmax(axis=0)
    body = np.isin(regions, [Region.CELLS, Region.CAVITY, Region.ICM]).astype(np.uint8)
    if (regions == Region.CAVITY).sum() < 0.03 * body.sum():  # a blastocyst has a cavity
        interior = cv2.erode(body, np.ones((3, 3)), iterations=5) > 0
        allowed[interior] |= encode_regions(Region.CAVITY, Region.ICM)
    if expansion < 3:
        allowed[regions == Region.ICM] |= encode_regions(Region.CELLS)
    if expansion < 5:
        allowed[regions == Region.HERNIA] = encode_regions(Region.BACKGROUND, Region.ZONA)
    else:
        allowed[regions <= Region.ZONA] |= encode_regions(Region.HERNIA)
    return allowed


def _complete_embryo(
    sample: SegmentationSample, mask: np.ndarray, circle: Disc
) -> SegmentationSample | None:
    """Return the embryo with each missing sector reflected from its neighbour, or `None`.

    Expanded embryos overflow this camera's frame and early ones do not. Without whole examples
    of both, a network would learn expansion from the framing.
    """
    rows, columns = mask.shape

    def compute_margin(points: np.ndarray) -> np.ndarray:
        x, y = points.real, points.imag
        return np.minimum(np.minimum(x, columns - 1 - x), np.minimum(y, rows - 1 - y))

    def remap(values: np.ndarray, points: np.ndarray, interpolation: int) -> np.ndarray:
        x, y = points.real.astype(np.float32), points.imag.astype(np.float32)
        return cv2.remap(values, x, y, interpolation, borderMode=cv2.BORDER_REPLICATE)

    angles = np.linspace(-np.pi, np.pi, 360, endpoint=False)
    rays = circle.centre + np.exp(1j * angles)[:, None] * np.arange(1.4 * circle.radius)
    lengths = (remap(mask.astype(np.float32), rays, cv2.INTER_LINEAR) > 0.5).sum(axis=1)
    is_whole = compute_margin(circle.centre + 1.04 * lengths * np.exp(1j * angles)) > 0
    is_whole &= lengths > 0.7 * circle.radius
    whole = np.flatnonzero(is_whole)
    if len(whole) < 90 or np.diff(whole, append=whole[0] + 360).max() > 170:
        return None
    lengths = np.interp(angles, angles[is_whole], lengths[is_whole], period=2 * np.pi)

    # Each cut angle takes the whole angle nearest to its reflection in the edge of its gap.
    def find_nearest_whole(indices: np.ndarray) -> np.ndarray:
        return whole[np.abs((indices[:, None] - whole + 180) % 360 - 180).argmin(axis=1)]

    indices = np.arange(360)
    sources = find_nearest_whole(2 * find_nearest_whole(indices) - indices)
    factors = lengths[sources] / lengths * np.exp(1j * angles[sources])

    size = round(3.3 * RADIUS_PX)
    offsets = get_pixel_offsets(size) * np.float32(circle.radius / RADIUS_PX)
    sector = np.round((np.angle(offsets) + np.pi) * 180 / np.pi).astype(int) % 360
    direct, reflected = circle.centre + offsets, circle.centre + np.abs(offsets) * factors[sector]
    outside = np.abs(offsets) / lengths[sector]
    background = np.median(sample.image[~mask]) if (~mask).sum() > 50 else sample.image.mean()
    fade = np.clip((outside - 1.02) / 0.08, 0, 1)
    filler = remap(sample.image, reflected, cv2.INTER_CUBIC) * (1 - fade) + background * fade
    weight = np.clip(compute_margin(direct) / (8 + 22 * fade), 0, 1)
    image = remap(sample.image, direct, cv2.INTER_CUBIC) * weight + filler * (1 - weight)
    filled = np.where(fade > 0.5, 1, remap(sample.allowed, reflected, cv2.INTER_NEAREST))
    allowed = np.where(weight > 0.5, remap(sample.allowed, direct, cv2.INTER_NEAREST), filled)
    centre = (size - 1) / 2 * (1 + 1j)
    return SegmentationSample(
        image.astype(np.uint8), allowed.astype(np.uint16), centre, RADIUS_PX, Stage.BLASTOCYST
    )
