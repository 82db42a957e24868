"""Soft-body packing of cells inside the zona."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from ivfkit.domain.typing import FloatArray

_DEPTHS = np.linspace(-0.997, 0.997, 300)
_RAYS_XY = np.sqrt(1 - _DEPTHS**2) * np.exp(2.39996j * np.arange(len(_DEPTHS)))
_RAYS = np.column_stack([_RAYS_XY.real, _RAYS_XY.imag, _DEPTHS])  # evenly over a sphere
_ANGLES = np.linspace(-np.pi, np.pi, 49)


@dataclass(frozen=True)
class PackedCell:
    """A deformed cell; `radius` is that of a sphere of equal volume.

    `outline` is its projected extent from `centre`, in radii, at equal angles from -π to π.
    """

    centre: complex
    depth: float
    radius: float
    outline: FloatArray


def sample_cell_volumes(cell_count: int, unevenness: float, rng: Generator) -> list[float]:
    """Return `cell_count` volume fractions, from repeated division of the largest cell."""
    volumes = [1.0]
    while len(volumes) < cell_count:
        volumes.sort()
        parent, fraction = volumes.pop(), np.clip(rng.normal(0.5, unevenness / 2), 0.25, 0.75)
        volumes += [parent * fraction, parent * (1 - fraction)]
    return volumes


def pack_cells(radii: FloatArray, max_radius: float, rng: Generator) -> list[PackedCell]:
    """Return cells of `radii` packed into a sphere, flattened where they are in contact."""
    points = rng.normal(0, 0.2, (len(radii), 3)) * [1, 1, rng.uniform(0.1, 1)]
    for _ in range(25):
        offsets = points[:, None] - points
        distances = np.linalg.norm(offsets, axis=2) + 1e-6
        repulsion = np.maximum(radii[:, None] + radii - distances, 0) / distances
        points += 0.3 * (offsets * repulsion[..., None]).sum(axis=1)
        extent = np.linalg.norm(points, axis=1) + 1e-6
        points *= np.minimum(1, np.maximum(max_radius - 0.78 * radii, 0.05) / extent)[:, None]
    softness, overlap = rng.uniform(3, 7), rng.uniform(1.1, 1.9)
    return [
        _deform_cell(i, points, radii, max_radius, softness, overlap) for i in range(len(radii))
    ]


def _deform_cell(
    index: int,
    points: FloatArray,
    radii: FloatArray,
    max_radius: float,
    softness: float,
    overlap: float,
) -> PackedCell:
    point, radius = points[index], float(radii[index])
    offsets = np.delete(points, index, axis=0) - point
    distances = np.linalg.norm(offsets, axis=1) + 1e-6
    contact_distances = distances * radius / (radius + np.delete(radii, index)) * overlap
    projection = _RAYS @ point
    wall_limit = np.sqrt(projection**2 + max_radius**2 - point @ point) - projection
    inverse_distances = np.maximum(_RAYS @ offsets.T / (distances * contact_distances), 0)
    crowding = (inverse_distances**softness).sum(axis=1)
    free_radius = radius
    for _ in range(3):  # restore the volume where space allows
        soft_limit = (free_radius**-softness + crowding + wall_limit**-softness / 3) ** (
            -1 / softness
        )
        extent = np.minimum(soft_limit, wall_limit)
        growth = ((radius * overlap**0.1) ** 3 / np.mean(extent**3)) ** 0.5
        free_radius = min(free_radius * growth, 1.3 * radius)
    hull = cv2.convexHull((_RAYS[:, :2] * extent[:, None]).astype(np.float32))[:, 0]
    edge = hull[:, 0] + 1j * hull[:, 1]
    outline = np.interp(_ANGLES, np.angle(edge), np.abs(edge), period=2 * np.pi) / radius
    return PackedCell(complex(*point[:2]), float(point[2]) / max_radius, radius, outline)
