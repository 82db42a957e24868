"""A transparent specimen as depth layers, with a ground-truth label for each pixel."""

import cv2
import numpy as np
from numpy.random import Generator

from ivfkit.domain.embryo import Disc, Region
from ivfkit.domain.typing import FloatArray

DEPTHS = (-0.7, -0.35, 0.0, 0.35, 0.7)
EQUATOR = 2


def sample_smooth_noise(rng: Generator, size: int, scale: float) -> FloatArray:
    """Return a square random field of about unit variance, with features of `scale` pixels."""
    side = max(2, min(size, round(size / scale)))
    coarse = rng.standard_normal((side, side), dtype=np.float32)
    return cv2.resize(coarse, (size, size), interpolation=cv2.INTER_CUBIC)


def compute_dome_height(mask: FloatArray, roundness: float = 1.0) -> FloatArray:
    """Return the half-thickness of a rounded body with outline `mask`; a disc gives a sphere."""
    edge_distance = cv2.distanceTransform(mask.astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    radius = float(edge_distance.max()) * roundness
    edge_distance = np.minimum(cv2.GaussianBlur(edge_distance, (0, 0), 0.8), radius)
    height: FloatArray = np.sqrt(edge_distance * (2 * radius - edge_distance))
    return height


class Specimen:
    """Coordinates are in embryo radii from the embryo's centre; `thickness` is in pixels."""

    def __init__(self, rng: Generator, size: int, centre: complex, radius: float) -> None:
        self.rng, self.size, self.radius = rng, size, radius
        self.thickness = np.zeros((len(DEPTHS), size, size), np.float32)
        self.granules = np.zeros_like(self.thickness)
        self.pigment = np.zeros((size, size), np.float32)
        self.regions = np.zeros((size, size), np.uint8)
        self.te_cells: list[complex] = []
        self.blastomeres: list[Disc] = []
        self.pronuclei: list[complex] = []
        self.fragment_cluster: Disc | None = None
        self.centre = centre
        rows, columns = np.indices((size, size), dtype=np.float32)
        grid = ((columns - centre.real + 1j * (rows - centre.imag)) / radius).astype(np.complex64)
        # A small linear distortion makes outlines elliptical.
        eccentricity = rng.uniform(0, 0.045) * np.exp(1j * rng.uniform(0, 2 * np.pi))
        self.plane: FloatArray = grid + np.complex64(eccentricity) * grid.conj()
        self._eccentricity = complex(eccentricity)
        self.warped_plane: FloatArray = self.plane + sum(
            rng.uniform(0.1, 1)
            * amount
            * (self.sample_noise(scale) + 1j * self.sample_noise(scale))
            for scale, amount in ((0.45, 0.022), (0.15, 0.007))
        )

    def sample_noise(self, scale: float) -> FloatArray:
        return sample_smooth_noise(self.rng, self.size, scale * self.radius)

    def sample_roughness(self, amplitude: float, scales: tuple[float, float]) -> FloatArray:
        """Return a height field in pixels; `amplitude` and the range `scales` are in radii."""
        return self.radius * amplitude * self.sample_noise(self.rng.uniform(*scales))

    def sample_direction(self) -> complex:
        return complex(np.exp(1j * self.rng.uniform(0, 2 * np.pi)))

    def to_pixels(self, point: complex) -> complex:
        return self.centre + self.radius * (point - self._eccentricity * point.conjugate())

    def add_ball(
        self,
        centre: complex,
        radius: float,
        *,
        depth: float = 0.0,
        density: float = 1.0,
        granules: float = 1.0,
        region: Region | None = None,
        mask: FloatArray | None = None,
        ellipticity: float = 0.1,
        outline: FloatArray | None = None,
        membrane: float = 0.0,
    ) -> None:
        """Add a cell, or a vacuole if `density` is negative, clipped to `mask`.

        `outline` is as in `PackedCell`. `membrane` is a thickness step at the edge, which renders
        as a line even under other cells.
        """
        max_radius = radius * (1 if outline is None else outline.max())
        centre_px = self.to_pixels(centre)
        half_width_px = (max_radius * (1 + 1.5 * ellipticity) + 0.1) * self.radius
        rows, columns = (
            slice(max(0, int(c - half_width_px)), max(0, int(c + half_width_px) + 2))
            for c in (centre_px.imag, centre_px.real)
        )
        box = rows, columns
        offset = self.warped_plane[box] - centre
        offset = offset + self.rng.uniform(0, ellipticity) * self.sample_direction() * offset.conj()
        distance = np.abs(offset)
        if outline is not None:
            angles = np.linspace(-np.pi, np.pi, len(outline))
            distance /= np.interp(np.angle(offset), angles, outline)
        height = np.sqrt(np.maximum(radius**2 - distance**2, 0))
        if mask is not None:
            height *= mask[box]
        step = membrane * np.clip((radius - distance) * 70, 0, 1) * (height > 0) if membrane else 0
        layer = int(np.argmin(np.abs(np.subtract(DEPTHS, depth))))
        self.thickness[layer][box] += self.radius * (density * height + step)
        self.granules[layer][box] += granules * np.minimum(height / radius * 2, 1)
        self.pigment[box] += max(density, 0) * height
        if region is not None:
            self.regions[box][height > 0] = region

    def add_tissue(self, height: FloatArray, granules: FloatArray, layer: int = EQUATOR) -> None:
        self.thickness[layer] += height
        self.granules[layer] += granules
        self.pigment += np.maximum(height, 0) / self.radius
