"""Detection of candidate embryos in a low-resolution view of an image."""

from dataclasses import dataclass

import cv2
import numpy as np

from ivfkit.domain.embryo import Disc, Region
from ivfkit.domain.typing import FloatArray
from ivfkit.imaging.network import RegionNetwork, RegionOutput
from ivfkit.imaging.transforms import OUTPUT_STRIDE, CropFrame, get_pixel_offsets

INSIDE_ZONA = [r for r in Region if r not in (Region.BACKGROUND, Region.ZONA, Region.HERNIA)]

_MIN_RADIUS_PX = (4.5, 3.0)  # in the coarse and in the fine view
_MAX_CANDIDATES = 6
_MIN_VISIBLE_OUTLINE = 0.2  # as a share of the perimeter of the visible part


@dataclass(frozen=True)
class Blob:
    """One embryo in a region map. `mask` includes its zona, and lengths are in map pixels.

    `centre` is the centroid's offset from the map's centre; `radius` gives a disc of equal area.
    """

    mask: FloatArray
    centre: complex
    radius: float


def apply_soft_threshold(probability: FloatArray) -> FloatArray:
    """Return a ramp around one half, so that low probabilities do not sum to a structure."""
    return np.asarray(np.clip((probability - 0.15) / 0.7, 0, 1))


def find_blobs(output: RegionOutput) -> list[Blob]:
    """Return the embryos in `output`, largest first. Touching zonas are split by distance."""
    inside = output.regions[INSIDE_ZONA].sum(axis=0)
    whole = apply_soft_threshold(inside + output.regions[Region.ZONA])
    cores = cv2.morphologyEx((inside > 0.5).astype(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3)))
    _, labels, stats, _ = cv2.connectedComponentsWithStats(cores, connectivity=4)
    areas = stats[1:, cv2.CC_STAT_AREA]
    order = np.argsort(-areas, kind="stable")[:_MAX_CANDIDATES]
    distances = [
        cv2.distanceTransform((labels != i + 1).astype(np.uint8), cv2.DIST_L2, 5) for i in order
    ]
    blobs = []
    for index, distance in zip(order, distances, strict=True):
        max_distance = 0.6 * np.sqrt(areas[index] / np.pi) + 1
        mask = (distance < max_distance) & (distance <= np.min(distances, axis=0))
        weight = whole * mask
        area = float(weight.sum())
        centre = complex((weight * get_pixel_offsets(len(weight))).sum()) / area
        blobs.append(Blob(mask, centre, float(np.sqrt(area / np.pi))))
    return blobs


def fit_circle(mask: FloatArray, coverage: FloatArray) -> Disc | None:
    """Return the least-squares circle through the outline of `mask`, in its pixels.

    Outline pixels at the edge of `coverage` are left out. `None` means that too few remain.
    """
    contours, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    if not contours:
        return None
    outline = max(contours, key=len)[:, 0].astype(np.intp)
    interior = cv2.erode(coverage.astype(np.uint8), np.ones((5, 5)), borderValue=(0,))
    points = outline[interior[outline[:, 1], outline[:, 0]] > 0].astype(np.float64)
    if len(points) < max(8, _MIN_VISIBLE_OUTLINE * len(outline)):
        return None
    design = np.column_stack([2 * points, np.ones(len(points))])
    x, y, offset = np.linalg.lstsq(design, (points**2).sum(axis=1))[0]
    # Contours run through pixel centres, half a pixel inside the edge.
    return Disc(complex(x, y), float(np.sqrt(max(offset + x * x + y * y, 0))) + 0.5)


def fit_crop_frame(blob: Blob, frame: CropFrame) -> CropFrame:
    """Return the standard crop of `blob`, which was found in `frame`, with the same rotation."""
    centre = frame.centre + OUTPUT_STRIDE * frame.map_offset(blob.centre)
    radius = blob.radius * OUTPUT_STRIDE * abs(frame.x_step)
    return CropFrame.from_disc(centre, radius, frame.x_step / abs(frame.x_step), frame.mirror)


def detect_candidates(
    grey: FloatArray,
    network: RegionNetwork[RegionOutput],
    level: int,
    square: tuple[complex, float] | None = None,
) -> list[CropFrame]:
    """Return a crop for each candidate in the image, or in a `square` (centre, side) of it.

    `level` 0 is the coarse view, which finds most embryos; 1 finds those that are small.
    """
    rows, columns = grey.shape
    centre, side = square or (complex(columns - 1, rows - 1) / 2, max(rows, columns))
    size = network.detection_sizes_px[level]
    frame = CropFrame(centre, side / size, side / size * 1j, size)
    frame, view = _canonicalize_orientation(frame, network.extract_view(grey, frame))
    output = network.predict(view)
    output.regions[1:] *= frame.resize(size // OUTPUT_STRIDE).compute_coverage(grey.shape)
    blobs = (blob for blob in find_blobs(output) if blob.radius >= _MIN_RADIUS_PX[level])
    return [fit_crop_frame(blob, frame) for blob in blobs]


def _canonicalize_orientation(frame: CropFrame, view: FloatArray) -> tuple[CropFrame, FloatArray]:
    """Return the same one of the eight symmetries of `view`, however the file was oriented."""
    moment = complex((view * view * get_pixel_offsets(len(view))).sum())
    x_step, y_step = frame.x_step, frame.y_step
    if moment.real < 0:
        view, x_step = view[:, ::-1], -x_step
    if moment.imag < 0:
        view, y_step = view[::-1], -y_step
    if abs(moment.real) < abs(moment.imag):
        view, x_step, y_step = view.T, y_step, x_step
    return CropFrame(frame.centre, x_step, y_step, frame.size), np.ascontiguousarray(view)
